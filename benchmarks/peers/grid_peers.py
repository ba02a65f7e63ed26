"""The grid benchmark's peers: PyEPO's SPO+ and PFYL, regression then an exact solver, and the `oass` package.

They share one training loop, and each keeps its best epoch on the validation graphs.
"""

import contextlib
import copy
import io
import time

import numpy as np
import pyepo
import torch
from exchange import serve
from pyepo.model.bases import shortestPathBase

from oass import GradientCalculator, StaticDirectedAcyclicGraph

BATCH = 32  # As in PyEPO's own experiments.


class Enumerated(shortestPathBase):
    """PyEPO's grid, solved exactly by listing its paths: several times quicker than OR-Tools."""

    def _getModel(self) -> tuple:
        routes = {0: [[]]}
        for edge, (source, target) in enumerate(self.arcs):
            routes.setdefault(target, []).extend([*route, edge] for route in routes[source])
        self.paths = np.array([np.bincount(route, minlength=self.num_cost) for route in routes[max(routes)]], "float32")
        return None, self.arcs

    def setObj(self, c: np.ndarray) -> None:
        self.totals = self.paths @ np.asarray(c)

    def solve(self) -> tuple[np.ndarray, float]:
        best = self.totals.argmin()
        return self.paths[best], self.totals[best]

    def cheapest(self, cost: np.ndarray) -> np.ndarray:
        """[G, E] 1 on each graph's best path."""
        return self.paths[(cost @ self.paths.T).argmin(1)]


class PackageOASS:
    """The `oass` package on the grid, with a batch of graphs along its last axis. Outputs are logits."""

    def __init__(self, arcs: list[tuple[int, int]], extra_function: str) -> None:
        self.arcs, self.graph = arcs, StaticDirectedAcyclicGraph()
        for node in range(arcs[-1][1] + 1):
            self.graph.add_node(node)
        for arc in arcs:
            self.graph.add_edge(*arc)
        self.out = [[e for e, arc in enumerate(arcs) if arc[0] == node] for node in range(self.graph.n - 1)]
        self.by_node = torch.from_numpy(np.concatenate(self.out))
        self.calculator = GradientCalculator(extra_function=extra_function)

    def __call__(self, logits: torch.Tensor, cost: torch.Tensor) -> torch.Tensor:
        policy = [part.softmax(0) for part in logits.T[self.by_node].split(list(map(len, self.out)))]
        reward = [-cost.numpy().T[edges] for edges in self.out]
        _, slopes = self.calculator.calculate_gradient(
            self.graph, [p.detach().numpy() for p in policy], np.zeros(self.graph.n), reward
        )
        return -(torch.from_numpy(np.concatenate(slopes[:-1])) * torch.cat(policy)).sum() / len(cost)

    def follow(self, logits: np.ndarray) -> np.ndarray:
        """[G, E] 1 on the path that takes the likeliest edge at each node."""
        chosen, at = np.zeros_like(logits), np.zeros(len(logits), dtype=int)
        for node, edges in enumerate(self.out):
            here = np.flatnonzero(at == node)
            taken = np.array(edges)[logits[here][:, edges].argmax(1)]
            chosen[here, taken], at[here] = 1, np.array(self.arcs)[taken, 1]
        return chosen


def network(inputs: int, hidden: list[int], outputs: int) -> torch.nn.Module:
    layers: list[torch.nn.Module] = []
    for width in hidden:
        layers += [torch.nn.Linear(inputs, width), torch.nn.SiLU()]
        inputs = width
    return torch.nn.Sequential(*layers, torch.nn.Linear(inputs, outputs))


def objective(run: dict, grid: Enumerated, x: np.ndarray, cost: np.ndarray) -> tuple:
    """The tensors that the method learns from, its loss(outputs, *tensors), and its rule from outputs to paths."""
    method, costs = run["method"], torch.from_numpy(cost)
    if method == "regression":
        return [costs], torch.nn.functional.mse_loss, grid.cheapest
    if method == "log regression":
        return [costs.log()], torch.nn.functional.mse_loss, lambda outputs: grid.cheapest(np.exp(outputs))
    if method == "oass":
        package = PackageOASS(grid.arcs, run["extra_function"])
        return [costs], package, package.follow
    with contextlib.redirect_stderr(io.StringIO()):  # Its progress bar has no switch.
        solved = pyepo.data.dataset.optDataset(grid, x, cost)
    if method == "SPO+":
        return [costs, solved.sols, solved.objs], pyepo.func.SPOPlus(grid), grid.cheapest
    return [solved.sols], pyepo.func.perturbedFenchelYoung(grid, sigma=run["sigma"]), grid.cheapest


def train(run: dict, grid: Enumerated, seed: int, data: dict[str, np.ndarray]) -> tuple[np.ndarray, list]:
    """The test paths, and (CPU seconds of training, validation regret) after each epoch."""
    torch.manual_seed(seed)
    x, val_x, test_x = (torch.from_numpy(data[f"{split}_x"]) for split in ("train", "val", "test"))
    optimum = (grid.cheapest(data["val_cost"]) * data["val_cost"]).sum()
    model = network(x.shape[1], run["hidden"], grid.num_cost)
    optimizer = torch.optim.AdamW(model.parameters(), run["lr"], weight_decay=run.get("decay", 0.0), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, run["epochs"])

    start, seconds, curve = time.process_time(), 0.0, []
    targets, loss, decide = objective(run, grid, data["train_x"], data["train_cost"])
    for _ in range(run["epochs"]):
        for rows in torch.randperm(len(x)).split(run.get("batch", BATCH)):
            optimizer.zero_grad()
            loss(model(x[rows]), *(target[rows] for target in targets)).backward()
            optimizer.step()
        schedule.step()
        seconds += time.process_time() - start
        regret = float((decide(model(val_x).detach().numpy()) * data["val_cost"]).sum() / optimum - 1)
        if all(regret < earlier for _, earlier in curve):
            best = copy.deepcopy(model)
        curve.append((seconds, regret))
        start = time.process_time()
    return decide(best(test_x).detach().numpy()).astype(bool), curve


def job(runs: list[dict], size: int, seed: int, **data: np.ndarray) -> dict:
    """Train each of `runs`. `data` has x [G, features] and cost [G, E] for train and val, and x alone for test."""
    grid = Enumerated((size, size))
    paths, curves = zip(*(train(run, grid, seed, data) for run in runs), strict=True)
    return {"paths": np.stack(paths), "curves": curves}


if __name__ == "__main__":
    serve(job)
