"""The default `dagplan fit` on la-trips beside the first release's: wall time on all cores, less libraries' imports.

Each run is a new process with a seed of its own. The release is taken from git, and runs in this environment.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import fitting
import harness

RELEASE = "2abd5be"
TRIPS = fitting.SHARED_DATA / "la-trips"
TIMED = """
import gc, sys, time
import jsonargparse, lightning, matplotlib.figure, numba, omegaconf, pyarrow, torch_geometric, wandb
gc.freeze()
start = time.perf_counter()
from dagplan.cli import main
assert main(sys.argv[1:]) == 0
print(time.perf_counter() - start)
"""
SHORT = ("--trainer.max_steps=300", "--model.learning_rate=0.02")
LONG = ("--trainer.max_steps=1000", "--model.learning_rate=0.005")


def released_checkout() -> Path:
    folder = harness.CACHE / RELEASE
    if not folder.exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=harness.HERE.parent, check=True, capture_output=True)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


def fit(checkout: Path, options: tuple[str, ...], regrets: list[float]) -> float:
    """Seconds. The run's test regret is added to `regrets`, whose length is the seed."""
    environment = {name: value for name, value in os.environ.items() if name not in harness.ONE_THREAD}
    environment["PYTHONPATH"] = str(checkout / "src")
    if checkout.name != RELEASE:  # The command sets this before it imports torch, which here is imported first.
        environment["OMP_WAIT_POLICY"] = "PASSIVE"
    with tempfile.TemporaryDirectory() as folder:
        words = ["fit", "--config=oass", f"--data.path={TRIPS}", *fitting.TRIPS, *options]
        words += [f"--seed_everything={len(regrets)}", f"--run_dir={folder}/run", f"--data.cache_dir={folder}/cache"]
        done = subprocess.run([sys.executable, "-c", TIMED, *words], env=environment, check=True, capture_output=True)
        regrets.append(json.loads(Path(folder, "run/metrics.json").read_text())["relative_regret"])
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if not TRIPS.exists():
        print(f"Skipped: there is no {TRIPS}. docs/zoo.md says where it comes from.")
        return
    today = harness.HERE.parent
    release = released_checkout()
    for checkout in (today, release):  # compiles the kernels
        fit(checkout, ("--trainer.max_steps=1",), [])
    sides = {
        "0.1.0": (release, ()),
        "dagplan": (today, ()),
        "0.1.0 with today's 300 steps": (release, SHORT),
        "dagplan with 0.1.0's 1,000 steps": (today, LONG),
    }
    regrets: dict[str, list[float]] = defaultdict(list)
    times = harness.paired({name: partial(fit, *side, regrets[name]) for name, side in sides.items()}, rounds)
    rows = [
        [name, fitting.percent(regrets[name]), f"{times.median(name):.1f}", times.ratio("0.1.0", name)]
        for name in sides
    ]
    print(harness.table(["`fit` on la-trips", "Test regret, %", "Wall s", "Times faster than 0.1.0"], rows))


if __name__ == "__main__":
    main()
