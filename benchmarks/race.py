"""CPU time on the grid to the final quality of PyEPO's best method, which has its fastest solver.

A side's time runs to the first point at which its validation regret is that low. Scoring is not timed. Each seed is
one round, in which the sides take turns.
"""

import statistics
import time
from collections import defaultdict
from typing import Any

import fitting
import grid
import harness
import lightning as L
import torch
import yaml

import dagplan
from dagplan.cli.stated import config_path
from dagplan.core.packed import Packed

SEEDS = range(7)
# PyEPO's schedule was tuned for quality. These others aim at the same quality, sooner.
HURRIED = [
    {"epochs": 12, "lr": 0.03},
    {"epochs": 25, "lr": 0.02},
    {"epochs": 25, "lr": 0.05, "batch": 128},
    {"epochs": 50, "lr": 0.03, "batch": 128},
]


class Stopwatch(L.Callback):
    """Stops training once the regret on `graphs` is at most `goal`."""

    def __init__(self, graphs: Packed, goal: float) -> None:
        self.graphs = graphs
        self.goal = goal
        self.start = time.process_time()
        self.seconds = float("inf")

    def on_train_batch_end(self, trainer: L.Trainer, model: Any, *args: Any) -> None:
        paused = time.process_time()
        with torch.no_grad():
            found = fitting.regret(self.graphs, model.policy.choose(self.graphs))
        if found <= self.goal:
            self.seconds = paused - self.start
            trainer.should_stop = True
        self.start += time.process_time() - paused


def time_to(goal: float, graphs: Packed, seed: int) -> float:
    """The shipped recipe from a standing start, with its regressions. Like the peer, it is handed the graphs."""
    recipe = yaml.safe_load(config_path("oass-grid").read_text())
    L.seed_everything(seed, verbose=False)
    data = dagplan.TaskDataModule(**recipe["data"], seed=seed, val_graphs=0)
    data.setup("fit")
    watch = Stopwatch(graphs, goal)
    trainer = L.Trainer(max_steps=recipe["trainer"]["max_steps"], callbacks=watch, accelerator="cpu", **fitting.QUIET)
    trainer.fit(dagplan.OASS(**recipe["model"]), data)
    return watch.seconds


def first_at(goal: float, curve: list[list[float]]) -> float:
    return next((seconds for seconds, found in curve if found <= goal), float("inf"))


def main() -> None:
    python = harness.parser(__doc__).parse_args().peers
    fitting.silence()
    tuned = {name: grid.tune(python, name) for name in grid.PEERS if name.startswith("PyEPO")}
    best = min(tuned, key=lambda name: tuned[name][0])
    _, run = tuned[best]
    runs = [run, *(run | change for change in HURRIED)]

    time_to(float("inf"), grid.splits(0)["val"], 0)  # loads the kernels
    rounds = harness.Rounds(defaultdict(list))
    goals = []
    for seed in SEEDS:
        data = grid.splits(seed)
        warm_up = run | {"epochs": 1}
        _, *curves = grid.train_peers(python, [warm_up, *runs], seed, data, timed=True)["curves"]
        goal = min(found for _, found in curves[0])
        goals.append(goal)
        for each, curve in zip(runs, curves, strict=True):
            name = f"{best}: {each['epochs']} epochs in batches of {each.get('batch', 32)}, rate {each['lr']}"
            rounds.seconds[name].append(first_at(goal, curve))
        rounds.seconds["dagplan"].append(time_to(goal, data["val"], seed))

    rows = [[side, f"{rounds.median(side):.2f}", rounds.ratio(side, "dagplan")] for side in rounds.seconds]
    print(f"The goal is {statistics.fmean(goals):.2%} on average, with {run}.\n")
    print(harness.table(["On the grid", "CPU s", "Times dagplan's"], rows))


if __name__ == "__main__":
    main()
