"""CPU time to a peer's final quality: beside MaskablePPO on routing, and beside PyEPO's SPO+ on the grid.

Each side's time is to the first point at which it is as good as the peer ends up. Scoring is not timed.
"""

import logging
import time
import warnings
from pathlib import Path
from typing import Any

import grid
import harness
import lightning as L
import numpy as np
import torch
import yaml
from fitting import QUIET, regret

import dagplan
from dagplan.cli.stated import config_path
from dagplan.core.packed import Packed
from dagplan.core.paths import follow
from dagplan.core.recurrences import optimum
from dagplan.roads.routing import LINKS, Routing
from dagplan.tasks.generated import Generated

PPO_SETTINGS = [
    {"learning_rate": rate, "gamma": 1.0, "gae_lambda": trace, "batch_size": 1024, "n_epochs": 4}
    for rate in (1e-3, 4e-3)
    for trace in (0.5, 0.95)
]


class Stopwatch(L.Callback):
    """Stops training once the regret on `graphs` is at most `goal`."""

    def __init__(self, graphs: Packed, goal: float) -> None:
        self.graphs, self.goal = graphs, goal
        self.start, self.seconds = time.process_time(), float("inf")

    def on_train_batch_end(self, trainer: L.Trainer, model: Any, *args: Any) -> None:
        if trainer.global_step % 10 == 1:
            paused = time.process_time()
            with torch.no_grad():
                if regret(self.graphs, model.policy.choose(self.graphs)) <= self.goal:
                    self.seconds, trainer.should_stop = paused - self.start, True
            self.start += time.process_time() - paused


def time_to(goal: float, graphs: Packed, config: str, seed: int) -> float:
    """The shipped recipe from a standing start, making the training data and fitting the scaling included."""
    recipe = yaml.safe_load(config_path(config).read_text())
    for target in (np.inf, goal):  # The first round loads the kernels.
        torch.manual_seed(seed)
        watch = Stopwatch(graphs, target)
        trainer = L.Trainer(max_steps=recipe["trainer"]["max_steps"], callbacks=watch, accelerator="cpu", **QUIET)
        data = dagplan.TaskDataModule(**recipe["data"], seed=seed, val_graphs=0)
        trainer.fit(dagplan.OASS(**recipe.get("model", {})), data)
    return watch.seconds


def for_ppo(graphs: Packed) -> dict[str, np.ndarray]:
    """Each node's roads, described from within the view of horizon 2.

    Besides a road's own columns, PPO is given the planning that it would otherwise have to learn: the time lost by
    taking the road, on the usual times and then with live times for one, two and three roads ahead.
    """
    offsets, target, roots = graphs.topology
    source, (length, usual, live) = graphs.edge_index[0], graphs.edge_features.T.astype(np.float64)
    to_go = optimum(offsets, target, -usual, 1.0)

    def at_best(worth: np.ndarray) -> np.ndarray:
        best = np.where(np.diff(offsets) > 0, -np.inf, 0.0)
        np.maximum.at(best, source, worth)
        return best

    worths = [to_go[target] - usual, to_go[target] - live]
    for _ in range(2):
        worths.append(at_best(worths[-1])[target] - live)
    features = [np.ones(len(target)), length, usual, live, *(3 * (w - at_best(w)[source]) for w in worths)]
    place = source, np.arange(len(source)) - offsets[source]
    view = np.zeros((len(to_go), LINKS + 1, len(features)), dtype=np.float32)
    heads, reward = np.full(view.shape[:2], -1), np.zeros(view.shape[:2], dtype=np.float32)
    view[place], heads[place] = np.arcsinh(np.stack(features, axis=1)), target
    reward[place] = graphs.reward + to_go[target] - to_go[source]  # shaped by the usual times, which changes no optimum
    return {"view": view, "target": heads, "reward": reward, "roots": roots}


def ppo_curve(python: Path, seconds: float, settings: dict, split: str) -> tuple[Packed, list[float], list[float]]:
    train, graphs = (Generated(Routing(), *at).take(np.arange(at[1])) for at in (("train", 30_000), (split, 1000)))
    scored = for_ppo(graphs)
    held_out = {"test_view": scored["view"], "test_target": scored["target"]}
    run = harness.cached_peer(
        python, "ppo_routing.py", seconds=seconds, settings=settings, **for_ppo(train), **held_out
    )
    source = graphs.edge_index[0]
    road = np.arange(len(source)) - graphs.topology.offsets[source]
    return graphs, run["seconds"], [regret(graphs, follow(graphs, at[source] == road)) for at in run["choices"]]


def routing(python: Path, seconds: float) -> list[float]:
    settings = min(PPO_SETTINGS, key=lambda trial: ppo_curve(python, seconds / 20, trial, "val")[2][-1])
    graphs, times, regrets = ppo_curve(python, seconds, settings, "test")
    peer = next(when for when, found in zip(times, regrets, strict=True) if found <= regrets[-1])
    return [regrets[-1], time_to(regrets[-1], graphs, "oass-routing", 0), peer]


def on_grid(python: Path, name: str) -> list[float]:
    """Means over three seeds, on the validation graphs, by which the peer keeps its best epoch."""
    run, results = grid.tune(python)[name] | {"ortools": True}, []
    for seed in range(3):
        data = grid.splits(seed)
        peer, goal = min(grid.train_peers(python, [run], seed, data)["curves"][0], key=lambda point: point[1])
        results.append([goal, time_to(goal, data["val"], "oass-grid", seed), peer])
    return list(np.mean(results, axis=0))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--ppo_seconds", type=float, default=600)
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    results = {
        "Grid, PyEPO SPO+ with OR-Tools, linear": on_grid(args.peers, "PyEPO SPO+, linear"),
        "Routing, MaskablePPO": routing(args.peers, args.ppo_seconds),
    }
    rows = [
        [job, f"{goal:.2%}", f"{ours:.2f}", f"{peer:.1f}", f"{peer / ours:.0f}x"]
        for job, (goal, ours, peer) in results.items()
    ]
    print(harness.table(["Job and peer", "Peer's final regret", "dagplan, s", "Peer, s", "Ratio"], rows))


if __name__ == "__main__":
    main()
