"""Re-planning: solving again at a node, with the estimates that the view from there allows.

`tiers` [3, E] estimates each edge's reward three times: for when it is out of view, for when its source is in view,
and for when its target is too. `seen_from` [N] holds `here` at the nodes that are in view from the node `here`.
"""

import numpy as np

from dagplan.core.jit import inlined, kernel
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, follow
from dagplan.core.recurrences import Reduction, edge_range, log_sum_exp, maximum, optimum

BASELINE_VIEW_EDGES = 20_000
# A path may leave the view and come back into it. Such detours are weighed where the stretch of graph that holds
# them has at most this many times the edges in view, or in a view of 64. That keeps the work at each node local.
DETOUR_LIMIT = 4


def replan(graphs: Packed, tiers: np.ndarray, horizon: int) -> Paths:
    """At each node on the way, take the first edge of the best path by the estimates."""
    offsets, target, roots = graphs.topology
    tiers = np.ascontiguousarray(tiers, dtype=np.float64)
    blind = optimum(offsets, target, tiers[0], 1.0)
    taken = _replan(offsets, target, roots, tiers, blind, min(horizon, len(target)))
    return follow(graphs, taken)


@kernel
def _look(
    offsets: np.ndarray, target: np.ndarray, here: int, horizon: int, most: int, seen_from: np.ndarray, work: np.ndarray
) -> np.ndarray:
    """Mark the nodes in view, nearest first while their out-edges number at most `most`.

    Returns the nodes whose values the view can change, in topological order from `here`, as a slice of `work` [N].
    """
    seen_from[here] = here
    work[0] = here
    found = 1
    expanded = 0
    edges = 0
    farthest = here
    for _ in range(horizon):
        frontier = found
        for i in range(expanded, frontier):
            for e in edge_range(offsets[work[i]], offsets[work[i] + 1]):
                v = target[e]
                degree = offsets[v + 1] - offsets[v]
                if seen_from[v] != here and edges + degree <= most:
                    seen_from[v] = here
                    work[found] = v
                    found += 1
                    edges += degree
                    farthest = max(farthest, v)
        expanded = frontier
        if expanded == found:
            break

    edges_in_stretch = offsets[farthest + 1] - offsets[here + 1]
    if edges_in_stretch > DETOUR_LIMIT * max(edges, 64):
        work[:found].sort()
        return work[:found]
    stretch = farthest + 1 - here
    for i in range(stretch):
        work[i] = here + i
    return work[:stretch]


@inlined
def _tier(seen_from: np.ndarray, here: int, u: int, v: int) -> int:
    source_seen = seen_from[np.uint64(u)] == here
    target_seen = seen_from[np.uint64(v)] == here
    return np.uint64(source_seen) + np.uint64(source_seen & target_seen)  # type: ignore[return-value]


@inlined
def _backward_in_view(
    offsets: np.ndarray,
    target: np.ndarray,
    tiers: np.ndarray,
    nodes: np.ndarray,
    seen_from: np.ndarray,
    reduce: Reduction,
    value: np.ndarray,
    q: np.ndarray,
    policy: np.ndarray,
) -> None:
    """The backward recurrence over `nodes` alone, in place. The first of them, which is deciding, gets only its q."""
    here = nodes[0]
    for i in range(len(nodes) - 1, -1, -1):
        u = nodes[i]
        first = offsets[np.uint64(u)]
        last = offsets[np.uint64(u + 1)]
        for e in edge_range(first, last):
            q[e] = tiers[_tier(seen_from, here, u, target[e]), e] + value[np.uint64(target[e])]
        if first < last and u != here:
            value[u] = reduce(q, policy, first, last)


@kernel
def _replan(
    offsets: np.ndarray, target: np.ndarray, roots: np.ndarray, tiers: np.ndarray, blind: np.ndarray, horizon: int
) -> np.ndarray:
    """[E] 1 on the edges taken. `blind` [N] is the optimum by the estimates that see nothing."""
    taken = np.zeros(len(target))
    value = blind.copy()
    q = np.empty(len(target))
    seen_from = np.full(len(blind), -1)
    work = np.empty(len(blind), dtype=np.int64)
    for here in roots:
        while offsets[here] < offsets[here + 1]:
            choice = offsets[here]
            if offsets[here + 1] - offsets[here] > 1:
                nodes = _look(offsets, target, here, horizon, BASELINE_VIEW_EDGES, seen_from, work)
                _backward_in_view(offsets, target, tiers, nodes, seen_from, maximum, value, q, q)
                choice += q[offsets[here] : offsets[here + 1]].argmax()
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
    node_count = len(offsets) - 1
    replanned = np.zeros(len(target))
    gradient = np.zeros((3, len(upstream)))
    value = np.zeros(node_count)
    mass = np.zeros(node_count)
    q = np.empty(len(target))
    policy = np.empty(len(target))
    seen_from = np.full(node_count, -1)
    work = np.empty(node_count, dtype=np.int64)
    for here in range(node_count):
        if offsets[here + 1] - offsets[here] < 2:  # There is nothing to decide.
            continue
        nodes = _look(offsets, target, here, horizon, most, seen_from, work)
        _backward_in_view(offsets, target, tiers, nodes, seen_from, log_sum_exp, value, q, policy)
        for e in edge_range(offsets[here], offsets[here + 1]):
            replanned[e] = q[e]
        for u in nodes:
            value[u] = 0.0
            mass[u] = 0.0
        if len(upstream) == 0:
            continue

        # The gradient enters at the edges that leave `here`, and flows on as the soft policy would.
        mass[here] = 1.0
        for e in edge_range(offsets[here], offsets[here + 1]):
            policy[e] = upstream[e]
        for u in nodes:
            for e in edge_range(offsets[u], offsets[u + 1]):
                passing = mass[u] * policy[e]
                gradient[_tier(seen_from, here, u, target[e]), e] += passing
                mass[np.uint64(target[e])] += passing
    return replanned, gradient
