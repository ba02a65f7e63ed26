"""Train the `oass` package on windows of prices, as its tutorial does: a 3-layer LSTM of width 16, and Adam.

Trading is the package's own trainer, with its rising `difficulty`. It ships none for order execution, so that is its
graph and its gradient calculator in the same loop.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from exchange import median_seconds, serve
from oass.AlgorithmicTrading import TrainerOASS
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from oass import GradientCalculator, StaticDirectedAcyclicGraph

Step = Callable[[list[Tensor], float], None]  # trains on a batch, given the share of training that is done


class Network(nn.Module):
    """[G, T, holdings, moves] the probability of each move from each holding."""

    def __init__(self, inputs: int, choices: tuple[int, int], layers: int = 3, width: int = 16) -> None:
        super().__init__()
        self.choices = choices
        self.lstm = nn.LSTM(inputs, width, layers, batch_first=True)
        self.head = nn.Linear(width, choices[0] * choices[1])

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.lstm(inputs)[0]).unflatten(2, self.choices).softmax(3)


def trading(model: Network, optimizer: torch.optim.Optimizer, steps: int, fee: float, ramp: float) -> Step:
    trainer = TrainerOASS(0, steps, steps, fee, fee, device=torch.device("cpu"))

    def step(batch: list[Tensor], progress: float) -> None:
        trainer.difficulty = min(1.0, progress / ramp) if ramp else 1.0
        trainer.train_epoch(model, [batch], optimizer)

    return step


def execution(model: Network, optimizer: torch.optim.Optimizer, steps: int) -> Step:
    """Only nodes from which every lot can still be bought are made, and a forced move has probability 1."""
    lots, graph, calculator = model.choices[0] - 1, StaticDirectedAcyclicGraph(), GradientCalculator()
    nodes = [(t, held) for t in range(steps + 1) for held in range(max(0, lots - steps + t), min(t, lots) + 1)]
    moves = [[move for move in (0, 1) if (t + 1, held + move) in nodes] for t, held in nodes]
    for node in nodes:
        graph.add_node(node)
    for (t, held), allowed in zip(nodes, moves, strict=True):
        for move in allowed:
            graph.add_edge((t, held), (t + 1, held + move))
    free = [i for i, allowed in enumerate(moves) if len(allowed) == 2]
    at, holding = np.array(nodes)[free].T

    def step(batch: list[Tensor], progress: float) -> None:
        inputs, price = batch[0], batch[1].numpy().T
        saving, chosen = price.mean(axis=0) - price, model(inputs)[:, at, holding].movedim(0, -1)
        policy = [np.ones((len(allowed), len(inputs))) for allowed in moves]
        for i, probabilities in zip(free, chosen.detach().numpy(), strict=True):
            policy[i] = probabilities
        rewards = [np.outer(allowed, saving[min(t, steps - 1)]) for (t, _), allowed in zip(nodes, moves, strict=True)]
        slopes = calculator.calculate_gradient(graph, policy, np.zeros((len(nodes), len(inputs))), rewards)[1]
        optimizer.zero_grad()
        chosen.backward(-torch.from_numpy(np.stack([slopes[i] for i in free])).float())
        optimizer.step()

    return step


def batches(inputs: np.ndarray, price: np.ndarray, size: int = 32) -> Iterator[list[Tensor]]:
    """The inputs, asks and bids, for ever."""
    data = TensorDataset(*(torch.from_numpy(values).float() for values in (inputs, price, price)))
    while True:
        yield from DataLoader(data, size, shuffle=True, drop_last=True)


def train(run: dict, inputs: np.ndarray, price: np.ndarray, held_out: np.ndarray) -> tuple[np.ndarray, int]:
    """The likeliest move [G, T, holdings] on `held_out` after `seconds` of CPU time, and the steps taken."""
    torch.manual_seed(run["seed"])
    choices = (3, 3) if run["task"] == "trading" else (run["lots"] + 1, 2)
    model = Network(inputs.shape[2], choices, run["layers"])
    optimizer, steps = torch.optim.Adam(model.parameters()), inputs.shape[1]
    if run["task"] == "trading":
        step = trading(model, optimizer, steps, run["fee"], run["ramp"])
    else:
        step = execution(model, optimizer, steps)
    start, taken, stream = time.process_time(), 0, batches(inputs, price, run["batch"])
    while (progress := (time.process_time() - start) / run["seconds"]) < 1:
        optimizer.param_groups[0]["lr"] = run["lr"] * (1 - progress * run["decay"])
        step(next(stream), progress)
        taken += 1
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise SystemExit(f"Training diverged: {run}")
    with torch.no_grad():
        moves = [model(part).argmax(3).to(torch.int8) for part in torch.from_numpy(held_out).split(256)]
    return torch.cat(moves).numpy(), taken


def time_step(part: str, steps: int, inputs: np.ndarray, price: np.ndarray) -> float:
    """Seconds for a whole trading "step", loading included, or for the "network"'s forward and backward pass alone."""
    model = Network(inputs.shape[2], (3, 3))
    stream = batches(inputs, price)
    if part == "network":
        batch = next(stream)[0]
        return median_seconds(lambda: model(batch)[..., 0].sum().backward(), budget=0, least=steps)
    step = trading(model, torch.optim.Adam(model.parameters()), inputs.shape[1], 0.0001, 0.0)
    return median_seconds(lambda: step(next(stream), 1.0), budget=0, least=steps)


def job(runs: list[dict] | None = None, **given: Any) -> dict:
    if runs is None:
        return {"seconds": time_step(**given)}
    moves, steps = zip(*(train(run, **given) for run in runs), strict=True)
    return {"moves": np.stack(moves), "steps": steps}


if __name__ == "__main__":
    serve(job)
