"""The grid benchmark: dagplan beside PyEPO, regression and the `oass` package, on the same graphs."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import fitting
import harness
import numpy as np

from dagplan.core.packed import Packed
from dagplan.core.paths import best_paths, path_rewards
from dagplan.core.schema import SPLITS
from dagplan.tasks.generated import Generated
from dagplan.tasks.grid import Grid

SEEDS = range(5)
TUNING_SEED = 100
TEST_GRAPHS = 10_000
FLOOR = "The floor: DP on the true mean costs"

Run = dict[str, Any]


def settings(method: str, **choices: list[Any]) -> list[Run]:
    return [
        {"method": method, **dict(zip(choices, chosen, strict=True))} for chosen in itertools.product(*choices.values())
    ]


LINEAR = {"hidden": [[]], "lr": [0.01, 0.03, 0.1], "epochs": [50]}
MLP = {"hidden": [[64], [64, 64]], "lr": [0.01, 0.03], "decay": [0.03, 0.1, 0.3], "epochs": [100]}
SMALL_MLP = MLP | {"hidden": [[64]], "decay": [0.03, 0.3], "epochs": [50]}  # for the methods that call a solver
PEERS = {
    "Linear regression, then DP": settings("regression", **LINEAR),
    "MLP regression, then DP": settings("regression", **MLP),
    "MLP regression on log costs, then DP": settings("log regression", **MLP),
    "PyEPO SPO+, linear": settings("SPO+", **LINEAR),
    "PyEPO SPO+, MLP": settings("SPO+", **SMALL_MLP),
    "PyEPO PFYL, linear": settings("PFYL", **LINEAR, sigma=[0.3, 1.0]),
    "PyEPO PFYL, MLP": settings("PFYL", **SMALL_MLP, sigma=[0.3, 1.0]),
    "`oass` package, linear": settings("oass", **LINEAR, extra_function=["none", "log"]),
    "`oass` package, MLP": settings("oass", **SMALL_MLP, extra_function=["none"]),
}


def splits(seed: int) -> dict[str, Packed]:
    task = Grid(seed=seed, test_graphs=TEST_GRAPHS)
    sizes = {name: getattr(task, f"{name}_graphs") for name in SPLITS}
    return {name: Generated(task, name, size).take(np.arange(size)) for name, size in sizes.items()}


def costs(graphs: Packed) -> np.ndarray:
    """[G, E] in PyEPO's edge order."""
    rows = graphs.edge_row.reshape(len(graphs), -1)
    return -graphs.edge_reward.reshape(rows.shape)[:, rows[0].argsort()]


def train_peers(python: Path, runs: list[Run], seed: int, data: dict[str, Packed], timed: bool = False) -> dict:
    """The peers never get the test costs."""
    arrays = {f"{name}_x": graphs.graph_features.astype(np.float32) for name, graphs in data.items()}
    arrays |= {f"{name}_cost": costs(data[name]).astype(np.float32) for name in ("train", "val")}
    call = harness.run_peer if timed else harness.cached_peer
    return call(python, "grid_peers.py", runs=runs, size=Grid.size, seed=seed, **arrays)


def regret(paths: np.ndarray, graphs: Packed) -> np.ndarray:
    """[...] the relative regret of `paths` [..., G, E], which mark the edges taken."""
    optimum = -path_rewards(graphs, best_paths(graphs)).sum()
    return np.einsum("...ge,ge->...", paths, costs(graphs)) / optimum - 1


def tune(python: Path, name: str) -> tuple[float, Run]:
    """A peer's least regret on held-out graphs of a seed that is not reported, and the settings that gave it."""
    data = splits(TUNING_SEED)
    found = regret(train_peers(python, PEERS[name], TUNING_SEED, data)["paths"], data["test"])
    return found.min(), PEERS[name][found.argmin()]


def floor(seed: int, graphs: Packed) -> float:
    """The relative regret of planning on the true mean costs."""
    means = Grid(seed=seed).mean_costs(graphs.graph_features)
    in_order = np.take_along_axis(means, graphs.edge_row.reshape(means.shape), axis=1).ravel()
    return fitting.regret(graphs, best_paths(graphs, -in_order))


def main() -> None:
    python = harness.parser(__doc__).parse_args().peers
    chosen = {name: tune(python, name)[1] for name in PEERS}
    regrets, seconds = defaultdict(list), defaultdict(list)
    for seed in SEEDS:
        data = splits(seed)
        regrets[FLOOR].append(floor(seed, data["test"]))
        ours = fitting.fit(
            "--config=oass-grid",
            f"--data.seed={seed}",
            f"--seed_everything={seed}",
            f"--data.test_graphs={TEST_GRAPHS}",
        )
        regrets["**dagplan, `oass-grid`**"].append(ours.metrics["relative_regret"])
        seconds["**dagplan, `oass-grid`**"].append(ours.seconds)
        peers = train_peers(python, list(chosen.values()), seed, data, timed=True)
        for name, found, curve in zip(chosen, regret(peers["paths"], data["test"]), peers["curves"], strict=True):
            regrets[name].append(found)
            seconds[name].append(curve[-1][0])
        for name in ("predict_then_solve", "random"):
            regrets[f"Baseline `{name}`"].append(ours.metrics["baseline_relative_regret"][name])
    rows = [
        [
            name,
            fitting.percent(found),
            fitting.percent(np.subtract(found, regrets[FLOOR])),
            f"{np.mean(seconds[name]):.1f}" if name in seconds else "",
            ", ".join(f"{key} {value}" for key, value in chosen.get(name, {}).items() if key != "method"),
        ]
        for name, found in sorted(regrets.items(), key=lambda item: np.mean(item[1]))
    ]
    print(harness.table(["Method", "Relative regret, %", "Above the floor", "CPU s", "Tuned settings"], rows))


if __name__ == "__main__":
    main()
