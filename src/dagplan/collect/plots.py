"""Drawing an episode, with the plans that were considered."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dagplan.collect.mazes import SIDE, WALL
from dagplan.collect.records import Record
from dagplan.evaluation.plots import colours

ARROWS = "↑→↓←"
DECISIONS = 6  # whose plans are drawn
GOAL_COLOUR = "#e6a800"
REJECTED_COLOUR = "#56b4e9"


def draw_episode(figure: Figure, grid: np.ndarray, records: Mapping[str, Record]) -> None:
    """The model's episode, one other to compare it with, and the model's plans at its closest decisions."""
    panels = figure.add_gridspec(2, 2 + DECISIONS // 2, width_ratios=[1.7, 1.7] + [1] * (DECISIONS // 2))
    colour = colours(list(records))
    for column, (name, record) in enumerate(records.items()):
        axes = figure.add_subplot(panels[:, column])
        _draw_maze(axes, grid, record, 0, 1.6)
        # The drift keeps a way back from hiding the way there.
        _draw_line(axes, record.squares, np.linspace(-0.22, 0.22, len(record.squares)), colour[name], 2.0)
        axes.set_title(f"{name}: {record.reward.sum():.1f}", color=colour[name])
        axes.set_xlabel("● start    ★ goals at the start", fontsize=8)

    record = records["model"]
    plans = record.plans
    if plans is None:
        return
    second, best = np.sort(plans.worth, axis=1)[:, -2:].T
    closest = np.argsort(best - second, kind="stable")[:DECISIONS]
    for panel, turn in enumerate(np.sort(closest)):
        row, column = divmod(panel, DECISIONS // 2)
        axes = figure.add_subplot(panels[row, 2 + column])
        _draw_maze(axes, grid, record, turn, 1.0)
        for action, line in enumerate(plans.lines[turn]):
            squares = np.append(record.squares[turn], line[line >= 0])
            if (squares == squares[0]).all():
                continue
            drift = np.linspace(0, 0.25, len(squares))
            if action == record.action[turn]:
                _draw_line(axes, squares, -drift, colour["model"], 2.0)
            else:
                _draw_line(axes, squares, drift, REJECTED_COLOUR, 1.2)
        axes.set_title(f"plan with {record.time[turn]} steps left", fontsize=9)
        worths = [f"{arrow}{q:.1f}" for arrow, q in zip(ARROWS, plans.worth[turn], strict=True) if np.isfinite(q)]
        axes.set_xlabel("  ".join(worths), fontsize=8)


def _points(squares: np.ndarray) -> np.ndarray:
    return np.stack([squares % SIDE, squares // SIDE])


def _draw_maze(axes: Axes, grid: np.ndarray, record: Record, turn: int, size: float) -> None:
    axes.imshow((grid == WALL).reshape(SIDE, SIDE), cmap="Greys", vmax=1.5)
    goals = record.goals[turn]
    axes.plot(*_points(goals[goals >= 0]), "*", markersize=9 * size, color=GOAL_COLOUR, markeredgewidth=0)
    axes.plot(*_points(record.squares[turn]), "o", markersize=5 * size, color="black", zorder=4)
    axes.set(xticks=[], yticks=[])


def _draw_line(axes: Axes, squares: np.ndarray, drift: np.ndarray, colour: str, width: float) -> None:
    points = _points(squares) + drift
    axes.plot(*points, ".-", color=colour, lw=width, markersize=2.5 * width)
    axes.plot(*points[:, -1], "s", color=colour, markersize=2.5 * width)


def draw_scores(figure: Figure, rewards: Mapping[str, np.ndarray]) -> None:
    """For each player, the share of mazes in which it scores more than a given amount."""
    axes = figure.subplots()
    colour = colours(list(rewards))
    shares = np.linspace(0, 1, 201)
    for name, scores in rewards.items():
        if np.isfinite(scores).all():
            axes.plot(np.quantile(scores, 1 - shares), shares, color=colour[name], label=f"{name}: {scores.mean():.2f}")
    axes.set(xlabel="score", ylabel="share of mazes with a higher score")
    axes.legend()
