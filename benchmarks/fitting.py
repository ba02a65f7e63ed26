"""Running dagplan's own commands for a benchmark: in this process, on one thread."""

import contextlib
import io
import json
import logging
import tempfile
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import harness
import torch

from dagplan.cli import commands
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths, path_rewards

SHARED_DATA = harness.HERE.parents[1] / "shared" / "data"
SEEDS = (0, 1, 2)
QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
TRIPS = ("--data.horizon=2", "--data.known=[length_km, usual_minutes]")  # the view of la-trips


class Fit(NamedTuple):
    metrics: dict[str, Any]  # the run's metrics.json: the best checkpoint on the test split
    seconds: float  # CPU time of the whole command, less the imports
    checkpoint: Path  # best.ckpt, which lasts until this process ends


_RUNS = tempfile.TemporaryDirectory(prefix="dagplan-benchmark-")


def silence() -> None:
    """For a Trainer that is called directly: one thread, and no notices."""
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")


def command(name: str, *options: object) -> float:
    """Run a command silently, and return its CPU time."""
    torch.set_num_threads(1)
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        commands.run(name, [*map(str, options), "--trainer.enable_progress_bar=false"])
    return time.process_time() - start


def fit(*options: object) -> Fit:
    folder = Path(tempfile.mkdtemp(dir=_RUNS.name))
    seconds = command("fit", *options, "--logger=none", f"--run_dir={folder}")
    return Fit(json.loads((folder / "metrics.json").read_text()), seconds, folder / "best.ckpt")


def score(name: str, *options: object) -> dict[str, Any]:
    """The metrics of `dagplan test` or `dagplan validate`."""
    command(name, *options, f"--out={(out := Path(_RUNS.name, 'metrics.json'))}")
    return json.loads(out.read_text())


def regret(graphs: Packed, paths: Paths) -> float:
    """The relative regret of `paths`, on graphs of costs."""
    return path_rewards(graphs, paths).sum() / path_rewards(graphs, best_paths(graphs)).sum() - 1


def percent(fractions: Iterable[float]) -> str:
    return harness.spread(100 * fraction for fraction in fractions)
