"""What the benchmark drivers share: running a peer in its own environment, and reporting."""

import argparse
import hashlib
import os
import pickle
import resource
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
from peers import exchange

from dagplan.core.files import atomic_path

HERE = Path(__file__).resolve().parent
CACHE = platformdirs.user_cache_path("dagplan") / "benchmarks"
TINY = HERE.parent / "tests/cases/worked-example"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# In a small new process glibc would hand a network's activations back at each step, and they would fault again.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def parser(description: str | None) -> argparse.ArgumentParser:
    """A driver's command line, with `--peers`."""
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = HERE.parent / ".venv-peers/bin/python"
    arguments.add_argument("--peers", type=Path, default=default, help="the Python that has the peers installed")
    return arguments


def run_peer(python: Path, script: str, /, **inputs: Any) -> dict[str, Any]:
    """Call the job that benchmarks/peers/`script` serves, on one thread. Values are arrays or what JSON can hold."""
    if shutil.which(python) is None:
        raise SystemExit(f"There is no Python at {python}. Run `make peers`, or name one with --peers.")
    with tempfile.TemporaryDirectory() as folder:
        sent, received = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        exchange.save(sent, inputs)
        environment = os.environ | ONE_THREAD | KEEP_MEMORY
        subprocess.run([python, HERE / "peers" / script, sent, received], env=environment, check=True)
        return exchange.load(received)


def cached_peer(python: Path, script: str, /, **inputs: Any) -> dict[str, Any]:
    """`run_peer`, run once for each script text and inputs. For long training runs, not for side-by-side timings."""
    key = hashlib.sha256((HERE / "peers" / script).read_bytes())
    for name in sorted(inputs):
        key.update(pickle.dumps((name, inputs[name])))
    path = CACHE / f"{Path(script).stem}-{key.hexdigest()[:16]}.npz"
    if not path.exists():
        outputs = run_peer(python, script, **inputs)
        with atomic_path(path) as partial:
            exchange.save(partial, outputs)
    return exchange.load(path)


def process_seconds(*command: object) -> float:
    """The CPU time of a whole process, all its threads together."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), env=os.environ | ONE_THREAD, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


class Rounds(NamedTuple):
    """Times of several sides that took turns, so that a drift in the machine's speed reaches them all."""

    seconds: dict[str, list[float]]  # by side, one for each round

    def median(self, side: str) -> float:
        return statistics.median(self.seconds[side])

    def ratios(self, slower: str, faster: str) -> list[float]:
        return [a / b for a, b in zip(self.seconds[slower], self.seconds[faster], strict=True)]

    def median_ratio(self, slower: str, faster: str) -> float:
        return statistics.median(self.ratios(slower, faster))

    def ratio(self, slower: str, faster: str, style: str = ".1f") -> str:
        """The median of the rounds' own ratios, with their range."""
        ratios = self.ratios(slower, faster)
        return f"{self.median_ratio(slower, faster):{style}} ({min(ratios):{style}} to {max(ratios):{style}})"


def paired(sides: Mapping[str, Callable[[], float]], rounds: int = 5) -> Rounds:
    """Each side returns its own time. Every other round runs them in the opposite order."""
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    order = list(sides)
    for _ in range(rounds):
        for side in order:
            seconds[side].append(sides[side]())
        order.reverse()
    return Rounds(seconds)


def spread(values: Iterable[float], style: str = ".2f") -> str:
    """Mean ± sample standard deviation, each in the format `style`."""
    values = [float(value) for value in values]
    mean = format(statistics.fmean(values), style)
    return mean if len(values) == 1 else f"{mean} ± {statistics.stdev(values):{style}}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
