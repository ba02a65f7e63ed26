"""What the growth benchmarks share: timing the same jobs on an input and on one of ten times the size."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import fitting
import harness
import lightning as L

import dagplan

FACTOR = 10
TRAINING_STEPS = 10

Jobs = dict[str, Callable[[], object]]  # by title, in the order in which they must run
Shape = tuple[int, Callable[[int], Jobs]]  # the smaller size, and what makes an input of any size


def stages(
    config: str, options: Sequence[str], data: Callable[[], Any], decide: Callable[[Any], None] | None = None
) -> Jobs:
    """Fit, test and predict: as commands with these `options`, and from Python on a new `data()` each time."""
    fitted = {}

    def fit_command() -> None:
        fitted["run"] = fitting.fit(f"--config={config}", *options, f"--trainer.max_steps={TRAINING_STEPS}")

    def command(name: str, out: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            fitting.command(name, f"--pretrained={fitted['run'].checkpoint}", *options, f"--out={folder}/{out}")

    def trainer() -> L.Trainer:
        return L.Trainer(max_steps=TRAINING_STEPS, accelerator="cpu", **fitting.QUIET)

    def fit() -> None:
        fitted["model"] = dagplan.OASS()
        trainer().fit(fitted["model"], data())

    jobs: Jobs = {
        "`dagplan fit`": fit_command,
        "`dagplan test`": partial(command, "test", "metrics.json"),
        "`dagplan predict`": partial(command, "predict", "out.csv"),
        "`trainer.fit`": fit,
        "`trainer.test`": lambda: trainer().test(fitted["model"], data(), verbose=False),
        "`trainer.predict`": lambda: trainer().predict(fitted["model"], data()),
    }
    if decide is not None:
        jobs["`next_action`"] = lambda: decide(fitted["model"])
    return jobs


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def table(shapes: Mapping[str, Shape], rounds: int) -> str:
    fitting.silence()
    rows = []
    for what, (size, jobs_at) in shapes.items():
        small = jobs_at(size)
        large = jobs_at(FACTOR * size)
        if not rows:
            for job in small.values():  # The first run of each imports what it needs and loads its kernels.
                job()
        for title in small:
            sides = {"small": partial(cpu_seconds, small[title]), "large": partial(cpu_seconds, large[title])}
            times = harness.paired(sides, rounds)
            seconds = [f"{times.median(side):.2f}" for side in sides]
            rows.append([f"{size:,} to {FACTOR * size:,} {what}", title, *seconds, times.ratio("large", "small")])
    return harness.table(["Size", "Job", "Small, CPU s", "Large, CPU s", "Ratio"], rows)
