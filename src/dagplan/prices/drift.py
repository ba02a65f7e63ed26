"""Planning on a forecast of the price's next change that will itself change.

The forecast, in its own standard deviations, is taken to be a Gaussian AR(1) process. Dynamic programming over
(node, forecast) then prices what a plan on today's forecast misses: that one may wait, and decide again tomorrow.
"""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel

REACH, FORECASTS = 4.0, 41  # the grid of forecasts runs from -REACH to REACH
COSTS = np.array([0, 0.5, 1, 2, 4, 8, 16, 64])  # the grid of what trading one unit costs, in the same units
ONE = np.uint64(1)  # Unsigned indices spare numba its test for negative ones.


class Shape(NamedTuple):
    """A trellis. An edge earns what is held at its target times the forecast, less `traded` times the cost."""

    source: np.ndarray  # [E], sorted, and less than `target`
    target: np.ndarray  # [E]
    step: np.ndarray  # [E] of the source
    traded: np.ndarray  # [E]
    held: np.ndarray  # [N]


def prospects(shape: Shape, persistence: float) -> np.ndarray:
    """[N, FORECASTS, COSTS] the expected worth of a node, given the forecast a step before and a cost that stays."""
    grid = np.linspace(-REACH, REACH, FORECASTS)
    moves = np.exp(-((grid - persistence * grid[:, None]) ** 2) / (2 - 2 * persistence**2))
    moves /= moves.sum(axis=1, keepdims=True)
    return _prospects(shape.source, shape.target, shape.traded, shape.held, grid, moves)


def advantages(shape: Shape, table: np.ndarray, forecast: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """[C, E] float32: each edge's worth less its best rival's, in C copies of the shape with these series [C, T].

    A cost that is missing counts as the highest.
    """
    row = (np.clip(np.nan_to_num(forecast), -REACH, REACH) + REACH) / (2 * REACH) * (FORECASTS - 1)
    cost = np.fmin(cost, COSTS[-1])
    return _advantages(*shape, table, forecast, cost, row, np.interp(cost, COSTS, range(len(COSTS))))


@kernel
def _prospects(
    source: np.ndarray, target: np.ndarray, traded: np.ndarray, held: np.ndarray, grid: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    table, best = np.zeros((len(held), FORECASTS, len(COSTS))), np.full((FORECASTS, len(COSTS)), -np.inf)
    for e in range(len(source) - 1, -1, -1):
        u, v = source[e], target[e]
        for i in range(FORECASTS):
            for c in range(len(COSTS)):
                best[i, c] = max(best[i, c], held[v] * grid[i] - traded[e] * COSTS[c] + table[v, i, c])
        if e == 0 or source[e - 1] != u:
            for i in range(FORECASTS):
                for j in range(FORECASTS):
                    if moves[i, j] > 1e-9:
                        for c in range(len(COSTS)):
                            table[u, i, c] += moves[i, j] * best[j, c]
            best[:] = -np.inf
    return table


@kernel
def _advantages(
    source: np.ndarray,
    target: np.ndarray,
    step: np.ndarray,
    traded: np.ndarray,
    held: np.ndarray,
    table: np.ndarray,
    forecast: np.ndarray,
    cost: np.ndarray,
    row: np.ndarray,
    column: np.ndarray,
) -> np.ndarray:
    advantage, worth = np.empty((len(forecast), len(source)), np.float32), np.empty(len(source))
    for copy in range(len(forecast)):
        first = np.int64(0)
        while first < len(source):
            t, e, best = step[first], np.uint64(first), -np.inf
            i, c = np.uint64(min(row[copy, t], FORECASTS - 2)), np.uint64(min(column[copy, t], len(COSTS) - 2))
            down, across, gain, fee = row[copy, t] - i, column[copy, t] - c, forecast[copy, t], cost[copy, t]
            while e < len(source) and source[e] == source[first]:
                v = np.uint64(target[e])
                low = table[v, i, c] + across * (table[v, i, c + ONE] - table[v, i, c])
                high = table[v, i + ONE, c] + across * (table[v, i + ONE, c + ONE] - table[v, i + ONE, c])
                worth[e] = held[v] * gain - traded[e] * fee + low + down * (high - low)
                best = max(best, worth[e])
                e += ONE
            for rival in range(np.uint64(first), e):
                advantage[copy, rival] = worth[rival] - best
            first = np.int64(e)
    return advantage
