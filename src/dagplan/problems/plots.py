"""Drawings of a problem's episodes and scores."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dagplan.evaluation.plots import COLOURS, colours, label
from dagplan.problems.outline import Outline
from dagplan.problems.problem import Problem
from dagplan.problems.records import Record

MOST_LINES = 4  # columns
MOST_FIELDS = 2
MOST_TICKS = 8


def draw_episode(figure: Figure, problem: Problem, name: str, records: Mapping[str, Record]) -> None:
    """The series, the first fields of the state, and the actions: the model's beside the best in hindsight."""
    outline = Outline.of(problem)
    model = records["model"]
    fields = [field for field in problem.start if field in outline.fields][:MOST_FIELDS]
    top, *middle, bottom = figure.subplots(2 + len(fields), 1, sharex=True)
    figure.suptitle(f"Episode {label(name, 60)}")
    times = {who: _times(problem, record) for who, record in records.items()}
    _draw_series(top, model, max(own[-1] for own in times.values()))
    for who, record in records.items():
        style = {"color": COLOURS[who], "linewidth": 1.6 if who == "model" else 1.0, "where": "post"}
        for axes, field in zip(middle, fields, strict=True):
            axes.step(times[who], record.state[field], **style)
            axes.set_ylabel(label(field, 12))
        actions = np.array(outline.actions)[record.action]
        who_is = "hindsight" if who == "optimum" else who
        bottom.step(times[who], actions, label=f"{who_is}: reward {record.total:.5g}", **style)
    if len(outline.actions) <= MOST_TICKS and outline.action_names:
        bottom.set_yticks(outline.actions, [label(action, 12) for action in outline.action_names])
    bottom.set(xlabel="seconds" if outline.clocked else "step", ylabel="action")
    bottom.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)


def _times(problem: Problem, record: Record) -> np.ndarray:
    if problem.clock is None:
        return np.arange(len(record.action))
    return record.state[problem.clock]


def _draw_series(axes: Axes, record: Record, end: float) -> None:
    times = np.arange(len(record.action), dtype=np.float64)
    columns = record.columns
    if record.timeline is not None:
        times = np.linspace(0, end, 600)
        timeline = record.timeline.take(np.zeros(len(times), dtype=np.int64))
        columns = {name: timeline.at(name, times) for name in timeline.values}
    shown = list(columns)[:MOST_LINES]
    greys = ("#222222", "#009e73", "#999999", "#cc79a7")
    lines = [
        axes.step(times, columns[name], where="post", color=grey, linewidth=1)[0]
        for name, grey in zip(shown, greys, strict=False)
    ]
    axes.legend(lines, [label(name) for name in shown], loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)


def draw_scores(figure: Figure, rewards: Mapping[str, np.ndarray]) -> None:
    """Each policy's mean regret against hindsight, with its standard error over the episodes."""
    axes = figure.subplots()
    names = [name for name in rewards if name != "optimum"]
    regrets = np.array([rewards["optimum"] - rewards[name] for name in names])
    means = regrets.mean(axis=1)
    errors = regrets.std(axis=1) / np.sqrt(regrets.shape[1])
    colour = colours(names)
    bars = axes.barh(range(len(names)), means, xerr=errors, color=[colour[name] for name in names])
    axes.bar_label(bars, [f"{mean:.4g}" for mean in means], padding=4)
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.invert_yaxis()
    axes.set_xlabel("mean regret against the best schedule in hindsight")
