"""CPU time to Pensieve's published score on its test traces, beside PPO on the same simulator, with learning curves.

A side gets to a score at the first scoring of its greedy policy that is at least as high. Both start from the files.
Imports, loading the kernels and scoring are not timed. PPO's settings are those that streaming_tuning.py found.
"""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import fitting
import harness
import lightning as L
import numpy as np
import torch
import yaml
from matplotlib.figure import Figure
from peers import ppo_streaming
from peers.ppo_streaming import Settings
from streaming_course import PUBLISHED, Course, Point, Stopwatch, data_options, time_to, unpacked

import dagplan
from dagplan.cli.stated import config_path

GOALS = (PUBLISHED, 0.95, 0.975)
TIMES = (0.5, 0.75, 1, 2, 5, 10, 20, 40, 100)
QUICKEST = Settings(128, 2048, 3, 0.01, 0.97, 0.8, 0.02, 64, True, -5.0, 10.0)
BEST = Settings(64, 512, 3, 0.003, 0.97, 0.95, 0.02, 64, False, -100.0, 10.0)
QUICK_SECONDS = 10.0  # for which the quickest settings are run
OURS = "`oass-streaming`"

Curves = dict[str, list[list[Point]]]  # by side, one for each seed


class Timed(L.Callback):
    def __init__(self, watch: Stopwatch) -> None:
        self.watch = watch

    def on_train_start(self, trainer: L.Trainer, model: Any) -> None:
        self.score(trainer, model)

    def on_train_batch_end(self, trainer: L.Trainer, model: Any, *args: Any) -> None:
        self.score(trainer, model)

    def score(self, trainer: L.Trainer, model: Any) -> None:
        def logits(fields: torch.Tensor, step: int) -> torch.Tensor:
            no_rows = torch.zeros(len(fields), 1, 0)
            return model.policy.network(fields, torch.full((len(fields),), step), no_rows, no_rows)

        if trainer.global_step == trainer.max_steps:
            self.watch.limit = 0  # The finished model is scored too.
        trainer.should_stop = not self.watch.goes_on(logits)


def oass(seed: int, watch: Stopwatch) -> list[Point]:
    """The shipped recipe, whose schedule does not depend on where the stopwatch ends it."""
    recipe = yaml.safe_load(config_path("oass-streaming").read_text())
    L.seed_everything(seed, verbose=False)
    data = dagplan.TaskDataModule(**recipe["data"], **data_options(watch.course.folder))
    steps = recipe["trainer"]["max_steps"]
    trainer = L.Trainer(
        max_steps=steps, limit_val_batches=0, callbacks=Timed(watch), accelerator="cpu", **fitting.QUIET
    )
    trainer.fit(dagplan.OASS(**recipe["model"]), data)
    return watch.curve


def race(course: Course, seconds: float) -> Curves:
    """The sides take turns. The better PPO gets as long as the recipe took."""
    quickest = partial(ppo_streaming.learn, QUICKEST)
    for learn in (oass, quickest):
        learn(0, Stopwatch(course, "test", limit=0))  # This loads the kernels.
    curves: Curves = {}

    def run(side: str, learn: Callable[[int, Stopwatch], list[Point]], seed: int, limit: float) -> float:
        curve = learn(seed, Stopwatch(course, "test", limit))
        curves.setdefault(side, []).append(curve)
        return curve[-1].seconds

    for seed in fitting.SEEDS:
        taken = run(OURS, oass, seed, seconds)
        run("PPO, tuned to get there soonest", quickest, seed, min(taken, QUICK_SECONDS))
        run("PPO, tuned for its final score", partial(ppo_streaming.learn, BEST), seed, taken)
    return curves


def score_at(seconds: float, curve: list[Point]) -> float:
    """At the last scoring up to then; NaN outside the run."""
    scores = [point.score for point in curve if point.seconds <= seconds]
    return scores[-1] if scores and seconds <= curve[-1].seconds else np.nan


def median_and_range(values: list[float], style: str) -> str:
    low, middle, high = (format(pick(values), style) for pick in (min, statistics.median, max))
    return f"{middle} ({low} to {high})".replace("inf", "never")


def goals_table(curves: Curves) -> str:
    rows = []
    for side, runs in curves.items():
        times = [median_and_range([time_to(goal, curve) for curve in runs], ".2f") for goal in GOALS]
        rows.append([side, *times])
    return harness.table(["Learner", *(f"CPU s to {goal}" for goal in GOALS)], rows)


def curves_table(curves: Curves) -> str:
    longest = max(curve[-1].seconds for runs in curves.values() for curve in runs)
    times = [seconds for seconds in TIMES if seconds <= longest]
    rows = []
    for side, runs in curves.items():
        medians = [np.median([score_at(seconds, curve) for curve in runs]) for seconds in times]
        rows.append([side, *("" if np.isnan(score) else f"{score:.3f}" for score in medians)])
    return harness.table(["Score after, CPU s", *map(str, times)], rows)


def draw(curves: Curves, path: Path) -> None:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for number, (side, runs) in enumerate(curves.items()):
        for curve in runs:
            axes.plot(*zip(*curve, strict=True), color=f"C{number}", alpha=0.25, linewidth=0.8)
        times = [point.seconds for point in runs[0]]
        medians = [np.median([score_at(seconds, curve) for curve in runs]) for seconds in times]
        axes.plot(times, medians, color=f"C{number}", label=side.strip("`"))
    axes.axhline(PUBLISHED, color="black", linestyle=":", label="Pensieve, published")
    axes.set(xscale="log", ylim=(0.6, 1.03), xlabel="CPU seconds", ylabel="Reward a chunk on the test traces")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=np.inf, help="end each run then, and not with the recipe")
    parser.add_argument("--plot", type=Path, help="a PNG to write, such as docs/images/streaming-race.png")
    options = parser.parse_args()
    fitting.silence()
    with tempfile.TemporaryDirectory() as scratch:
        curves = race(Course(unpacked(scratch)), options.seconds)
    print(goals_table(curves), curves_table(curves), sep="\n\n")
    if options.plot is not None:
        draw(curves, options.plot)


if __name__ == "__main__":
    main()
