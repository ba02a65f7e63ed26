"""Planning on a forecast of the price's next change that will itself change.

The forecast f, in its own standard deviations, is taken to be a Gaussian AR(1) process. Dynamic programming over
(node, forecast) then prices what a plan on today's forecast misses: that one may wait, and decide again tomorrow.
For an edge e from u to v, where trading one unit costs c,

    Q(e, f, c) = held(v) f - traded(e) c + W(v, f, c)
    W(u, f, c) = the mean, over the forecast f' that follows f, of the best Q(e, f', c) out of u
"""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import inlined, kernel

REACH = 4.0  # the grid of forecasts runs from -REACH to REACH
FORECASTS = 41  # points on that grid
COSTS = np.array([0, 0.5, 1, 2, 4, 8, 16, 64])  # the grid of costs, in the same units
UNLIKELY = 1e-9  # A move of the forecast with less chance than this is left out.
ONE = np.uint64(1)  # Unsigned indices spare numba its test for negative ones.


class Shape(NamedTuple):
    """A trellis."""

    source: np.ndarray  # [E], sorted, and less than `target`
    target: np.ndarray  # [E]
    step: np.ndarray  # [E] of the source
    traded: np.ndarray  # [E]
    held: np.ndarray  # [N]


def prospects(shape: Shape, persistence: float) -> np.ndarray:
    """[N, FORECASTS, COSTS] W."""
    grid = np.linspace(-REACH, REACH, FORECASTS)
    moves = np.exp(-((grid - persistence * grid[:, None]) ** 2) / (2 - 2 * persistence**2))
    moves /= moves.sum(axis=1, keepdims=True)
    return _prospects(shape, grid, moves)


def advantages(shape: Shape, table: np.ndarray, forecast: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """[C, E] float32: each edge's Q less the best at its node, in C copies of the shape with these series [C, T].

    W is interpolated in `table`. A cost that is missing counts as the highest.
    """
    row = (np.nan_to_num(forecast).clip(-REACH, REACH) + REACH) / (2 * REACH) * (FORECASTS - 1)
    cost = np.fmin(cost, COSTS[-1])
    column = np.interp(cost, COSTS, range(len(COSTS)))
    return _advantages(shape, table, forecast, cost, row, column)


@kernel
def _prospects(shape: Shape, grid: np.ndarray, moves: np.ndarray) -> np.ndarray:
    source, target, _, traded, held = shape
    table = np.zeros((len(held), FORECASTS, len(COSTS)))
    best = np.full((FORECASTS, len(COSTS)), -np.inf)
    for e in range(len(source) - 1, -1, -1):
        u = source[e]
        v = target[e]
        for i in range(FORECASTS):
            for c in range(len(COSTS)):
                best[i, c] = max(best[i, c], held[v] * grid[i] - traded[e] * COSTS[c] + table[v, i, c])
        if e == 0 or source[e - 1] != u:
            _add_mean(moves, best, table[u])
            best[:] = -np.inf
    return table


@inlined
def _add_mean(moves: np.ndarray, best: np.ndarray, total: np.ndarray) -> None:
    """`total += moves @ best`, without the moves that are too long to happen."""
    for i in range(FORECASTS):
        for j in range(FORECASTS):
            if moves[i, j] > UNLIKELY:
                for c in range(len(COSTS)):
                    total[i, c] += moves[i, j] * best[j, c]


@kernel
def _advantages(
    shape: Shape, table: np.ndarray, forecast: np.ndarray, cost: np.ndarray, row: np.ndarray, column: np.ndarray
) -> np.ndarray:
    source, target, step, traded, held = shape
    advantage = np.empty((len(forecast), len(source)), np.float32)
    worth = np.empty(len(source))
    # Each node is done for all the copies at once, while its part of the table is in the cache.
    last = 0
    while last < len(source):
        first = last
        while last < len(source) and source[last] == source[first]:
            last += 1
        t = np.uint64(step[first])
        for copy in range(len(forecast)):
            i = np.uint64(min(row[copy, t], FORECASTS - 2))
            c = np.uint64(min(column[copy, t], len(COSTS) - 2))
            down = row[copy, t] - i
            across = column[copy, t] - c
            gain = forecast[copy, t]
            fee = cost[copy, t]
            best = -np.inf
            for e in range(np.uint64(first), np.uint64(last)):
                v = np.uint64(target[e])
                low = table[v, i, c] + across * (table[v, i, c + ONE] - table[v, i, c])
                high = table[v, i + ONE, c] + across * (table[v, i + ONE, c + ONE] - table[v, i + ONE, c])
                worth[e] = held[v] * gain - traded[e] * fee + low + down * (high - low)
                best = max(best, worth[e])
            for e in range(np.uint64(first), np.uint64(last)):
                advantage[copy, e] = worth[e] - best
    return advantage
