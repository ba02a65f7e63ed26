"""What someone who knew the generator could do with the generated prices: a Kalman filter, and DP over its belief."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dagplan.core.packed import Packed
from dagplan.prices.columns import BOUGHT
from dagplan.prices.execution import Execution
from dagplan.prices.trellis import held_after
from dagplan.prices.windows import PERSISTENCE, VOLATILITY, WARM_UP, WindowTask
from dagplan.series.graphs import column, edge_steps

CHUNK = 100
BELIEFS = np.linspace(-0.6, 0.6, 601)  # the next step's expected change, in volatilities


class Windows(NamedTuple):
    graphs: Packed
    belief: np.ndarray  # [G, T]


def gain(signal: float) -> float:
    """The filter's, in the steady state."""
    variance = signal**2
    for _ in range(1000):
        variance = PERSISTENCE**2 * variance / (1 + variance) + (1 - PERSISTENCE**2) * signal**2
    return variance / (1 + variance)


def windows(task: WindowTask, stream: int, count: int) -> Iterator[Windows]:
    """New windows, in chunks."""
    weight = gain(task.signal)
    for first in range(0, count, CHUNK):
        seeds = [[task.seed, stream, window, 2] for window in range(first, min(first + CHUNK, count))]
        price, graphs = (make(list(map(np.random.default_rng, seeds))) for make in (task.walk, task.generate))
        belief = np.zeros_like(price)
        for t, change in enumerate(np.diff(np.log(price), axis=0) / VOLATILITY + VOLATILITY / 2):
            belief[t + 1] = PERSISTENCE * (belief[t] + weight * (change - belief[t]))
        yield Windows(graphs, belief[WARM_UP:].T)


def shortfalls(task: WindowTask) -> np.ndarray:
    """[E, BELIEFS] what each edge of a window is expected to lose against its best rival, as a share of the price."""
    graph, weight = task.shape(task.window), gain(task.signal)
    exposure, cost = held_after(graph), np.abs(column(graph, "edge", BOUGHT)) * task.fee / VOLATILITY
    if isinstance(task, Execution):
        exposure = exposure - task.lots
    else:
        cost[edge_steps(graph) == task.window - 1] = 0
    spread = PERSISTENCE * weight / np.sqrt(1 - weight)
    moves = np.exp(-(((BELIEFS - PERSISTENCE * BELIEFS[:, None]) / spread) ** 2) / 2)
    moves /= moves.sum(axis=1, keepdims=True)
    values, later = exposure[:, None] * BELIEFS - cost[:, None], np.zeros((graph.node_ptr[-1], len(BELIEFS)))
    for node in np.unique(graph.source)[::-1]:
        out = graph.source == node
        values[out] += later[graph.target[out]]
        best = values[out].max(axis=0)
        later[node], values[out] = moves @ best, best - values[out]
    return VOLATILITY * values


def losses(table: np.ndarray, chunk: Windows) -> np.ndarray:
    """[E] from the table of `shortfalls`.

    Their sum over the path of a policy that cannot see ahead estimates, with little noise, how much less it earns on
    average than the best such policy.
    """
    nearest = np.searchsorted((BELIEFS[1:] + BELIEFS[:-1]) / 2, chunk.belief.ravel())[edge_steps(chunk.graphs)]
    return table[np.arange(len(nearest)) % len(table), nearest]
