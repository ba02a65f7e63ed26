"""The grid benchmark: dagplan beside PyEPO, regression and the `oass` package, on the same graphs."""

import itertools
from pathlib import Path
from typing import Any

import harness
import numpy as np

from dagplan.core.packed import Packed
from dagplan.core.paths import best_paths, path_rewards
from dagplan.core.schema import SPLITS
from dagplan.tasks.base import Generated
from dagplan.tasks.grid import Grid

SEEDS = range(5)
TUNING_SEEDS = (100, 101)
TEST_GRAPHS = 10_000

Run = dict[str, Any]


def settings(method: str, **choices: list[Any]) -> list[Run]:
    return [
        {"method": method, **dict(zip(choices, chosen, strict=True))} for chosen in itertools.product(*choices.values())
    ]


LINEAR = {"hidden": [[]], "lr": [0.01, 0.03, 0.1], "epochs": [50]}
MLP = {"hidden": [[64], [64, 64]], "lr": [0.01, 0.03], "decay": [0.03, 0.1, 0.3], "epochs": [100]}
PEERS = {
    "Linear regression, then DP": settings("regression", **LINEAR),
    "MLP regression, then DP": settings("regression", **MLP),
    "MLP regression on log costs, then DP": settings("log regression", **MLP),
    "PyEPO SPO+, linear": settings("SPO+", **LINEAR),
    "PyEPO SPO+, MLP": settings("SPO+", **MLP),
    "PyEPO PFYL, linear": settings("PFYL", **LINEAR, sigma=[0.3, 1.0]),
    "PyEPO PFYL, MLP": settings("PFYL", **MLP | {"epochs": [50]}, sigma=[0.3, 1.0]),
    "`oass` package, linear": settings("oass", **LINEAR, extra_function=["none", "log"]),
    "`oass` package, MLP": settings("oass", **MLP | {"epochs": [50]}, extra_function=["none"]),
}


def splits(seed: int) -> dict[str, Packed]:
    task = Grid(seed=seed, test_graphs=TEST_GRAPHS)
    sizes = {name: getattr(task, f"{name}_graphs") for name in SPLITS}
    return {name: Generated(task, name, size).take(np.arange(size)) for name, size in sizes.items()}


def costs(graphs: Packed) -> np.ndarray:
    """[G, E] in PyEPO's edge order."""
    rows = graphs.edge_row.reshape(len(graphs), -1)
    return -graphs.edge_reward.reshape(rows.shape)[:, rows[0].argsort()]


def train_peers(python: Path, runs: list[Run], seed: int, data: dict[str, Packed]) -> dict[str, Any]:
    """The peers never get the test costs."""
    arrays = {f"{name}_x": graphs.graph_features for name, graphs in data.items()}
    arrays |= {f"{name}_cost": costs(data[name]).astype(np.float32) for name in ("train", "val")}
    return harness.cached_peer(python, "grid_peers.py", runs=runs, size=Grid.size, seed=seed, **arrays)


def regret(paths: np.ndarray, graphs: Packed) -> np.ndarray:
    """[...] the relative regret of `paths` [..., G, E], which mark the edges taken."""
    optimum = -path_rewards(graphs, best_paths(graphs)).sum()
    return np.einsum("...ge,ge->...", paths, costs(graphs)) / optimum - 1


def tune(python: Path) -> dict[str, Run]:
    """Each peer's settings with the least regret on held-out graphs of the tuning seeds."""
    chosen, data = {}, {seed: splits(seed) for seed in TUNING_SEEDS}
    for name, runs in PEERS.items():
        regrets = [regret(train_peers(python, runs, seed, data[seed])["paths"], data[seed]["test"]) for seed in data]
        chosen[name] = runs[np.mean(regrets, axis=0).argmin()]
    return chosen
