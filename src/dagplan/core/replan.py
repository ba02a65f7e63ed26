"""Re-planning: solving again at a node, with the estimates that the view from there allows.

`tiers` [3, E] estimates each edge's reward three times: for when it is out of view, for when its source is in view,
and for when its target is too.
"""

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, follow
from dagplan.core.recurrences import optimum

BASELINE_VIEW_EDGES = 20_000
# A path may leave the view and come back into it. Such detours are weighed where the stretch of graph that holds
# them has at most this many times the edges in view, or in a view of 64. That keeps the work at each node local.
DETOUR_LIMIT = 4


def replan(graphs: Packed, tiers: np.ndarray, horizon: int) -> Paths:
    """At each node on the way, take the first edge of the best path by the estimates."""
    offsets, target, roots = graphs.topology
    tiers = np.ascontiguousarray(tiers, dtype=np.float64)
    blind = optimum(offsets, target, tiers[0], 1.0)
    return follow(graphs, _replan(offsets, target, roots, tiers, blind, min(horizon, len(target))))


@kernel
def _look(
    offsets: np.ndarray, target: np.ndarray, here: int, horizon: int, most: int, seen_from: np.ndarray, work: np.ndarray
) -> np.ndarray:
    """Set `seen_from` to `here` on the nodes in view, nearest first while their out-edges number at most `most`.

    Returns, in topological order, the nodes whose values the view can change.
    """
    work[0], seen_from[here] = here, here
    done, size, edges, last = 0, 1, 0, here
    for _ in range(horizon):
        frontier = size
        for i in range(done, frontier):
            for e in range(offsets[work[i]], offsets[work[i] + 1]):
                v = target[e]
                if seen_from[v] != here and edges + offsets[v + 1] - offsets[v] <= most:
                    work[size], seen_from[v] = v, here
                    size, edges, last = size + 1, edges + offsets[v + 1] - offsets[v], max(last, v)
        done = frontier
        if done == size:
            break
    if offsets[last + 1] - offsets[here + 1] > DETOUR_LIMIT * max(edges, 64):
        work[:size].sort()
        return work[:size]
    for i in range(last + 1 - here):
        work[i] = here + i
    return work[: last + 1 - here]


@kernel
def _tier(seen_from: np.ndarray, here: int, u: int, v: int) -> int:
    return 0 if seen_from[u] != here else 1 if seen_from[v] != here else 2


@kernel
def _replan(
    offsets: np.ndarray, target: np.ndarray, roots: np.ndarray, tiers: np.ndarray, blind: np.ndarray, horizon: int
) -> np.ndarray:
    """[E] 1 on the edges taken."""
    taken, value = np.zeros(len(target)), blind.copy()
    seen_from, work = np.full(len(blind), -1), np.empty(len(blind), dtype=np.int64)
    for here in roots:
        while offsets[here] < offsets[here + 1]:
            choice = offsets[here]
            if offsets[here + 1] - choice > 1:
                nodes = _look(offsets, target, here, horizon, BASELINE_VIEW_EDGES, seen_from, work)
                for u in nodes[::-1]:
                    for e in range(offsets[u], offsets[u + 1]):
                        q = tiers[_tier(seen_from, here, u, target[e]), e] + value[target[e]]
                        if e == offsets[u] or q > value[u]:
                            value[u], choice = q, e
                for u in nodes:
                    value[u] = blind[u]
            taken[choice] = 1.0
            here = target[choice]
    return taken


@kernel
def soft_replan(
    offsets: np.ndarray, target: np.ndarray, tiers: np.ndarray, horizon: int, most: int, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[E] each edge's soft value as re-planned from its source, and [3, E] the gradient of `upstream` . those values.

    `tiers` are advantages under the plan that sees nothing, so that a node out of view is worth 0. The backward pass
    repeats the sweeps instead of storing them; with an empty `upstream` there is none.
    """
    nodes_in_all = len(offsets) - 1
    values, odds, gradient = np.zeros(len(target)), np.empty(len(target)), np.zeros((3, len(upstream)))
    gain, total, mass = np.zeros(nodes_in_all), np.ones(nodes_in_all), np.zeros(nodes_in_all)
    seen_from, work = np.full(nodes_in_all, -1), np.empty(nodes_in_all, dtype=np.int64)
    for here in range(nodes_in_all):
        if offsets[here + 1] - offsets[here] < 2:  # There is nothing to decide.
            continue
        nodes = _look(offsets, target, here, horizon, most, seen_from, work)[1:]
        for u in nodes[::-1]:
            first, last = offsets[u], offsets[u + 1]
            best, mass[u], total[u] = -np.inf, 0.0, 0.0
            for e in range(first, last):
                odds[e] = tiers[_tier(seen_from, here, u, target[e]), e] + gain[target[e]]
                best = max(best, odds[e])
            for e in range(first, last):
                odds[e] = np.exp(odds[e] - best)
                total[u] += odds[e]
            gain[u] = best + np.log(total[u]) if first < last else 0.0
        for e in range(offsets[here], offsets[here + 1]):
            tier = _tier(seen_from, here, here, target[e])
            values[e] = tiers[tier, e] + gain[target[e]]
            if len(upstream):
                gradient[tier, e] += upstream[e]
                mass[target[e]] += upstream[e]
        for u in nodes:
            gain[u] = 0.0
            for e in range(offsets[u], offsets[u + 1] if len(upstream) else 0):
                passing = mass[u] * odds[e] / total[u]
                gradient[_tier(seen_from, here, u, target[e]), e] += passing
                mass[target[e]] += passing
    return values, gradient
