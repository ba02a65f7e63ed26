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
TRAINING_STEPS = 5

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


def compared(small: Callable[[], object], large: Callable[[], object], rounds: int) -> str:
    times = harness.paired({"small": partial(cpu_seconds, small), "large": partial(cpu_seconds, large)}, rounds)
    return f"{times.median_ratio('large', 'small'):.1f} ({times.median('large'):.1f} s)"


def table(shapes: Mapping[str, Shape], rounds: int) -> str:
    """How many times as long each job takes on the larger input, and its CPU time there."""
    fitting.silence()
    rows = []
    for what, (size, jobs_at) in shapes.items():
        small = jobs_at(size)
        large = jobs_at(FACTOR * size)
        for job in small.values():  # The first run of each imports what it needs and loads its kernels.
            job()
        cells = [compared(small[title], large[title], rounds) for title in small]
        rows.append([f"{size:,} to {FACTOR * size:,} {what}", *cells])
    return harness.table(["Size", *small], rows)


def main(description: str | None, shapes_in: Callable[[str], Mapping[str, Shape]]) -> None:
    """`shapes_in` gets a folder for its files."""
    parser = harness.parser(description)
    parser.add_argument("--rounds", type=int, default=1, help="of which the median is taken")
    parser.add_argument("--only", default="", help="measure the sizes whose names hold this word")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        shapes = {what: shape for what, shape in shapes_in(scratch).items() if options.only in what}
        if not shapes:
            parser.error(f"No size has {options.only!r} in its name.")
        print(table(shapes, options.rounds))
