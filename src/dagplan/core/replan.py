"""Re-planning: solving again at a node, with the estimates that the view from there allows.

`tiers` [3, E] estimates each edge's reward three times: for when it is out of view, for when its source is in view,
and for when its target is too. `seen_from` [N] holds `here` at the nodes that are in view from the node `here`.
"""

import numpy as np

from dagplan.core.jit import inlined, kernel
from dagplan.core.odds import decay, rescaled, split
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, follow
from dagplan.core.recurrences import edge_range, maximum, optimum

BASELINE_VIEW_EDGES = 20_000
# A path may leave the view and come back into it. Such detours are weighed where the stretch of graph that holds
# them has at most this many times the edges in view, or in a small view. That keeps the work at each node local.
DETOUR_LIMIT = 4
SMALL_VIEW = 64  # edges
SORTING_COST = 32  # Sorting takes about as long for one node as scanning this many.
NEGLIGIBLE = 1e-10  # of the gradient that enters a plan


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

    Returns the nodes whose values the view can change, in topological order from `here`, as a slice of `work`,
    which has room for N + 1.
    """
    seen_from[here] = here
    work[0] = here
    found = np.uint64(1)
    expanded = np.uint64(0)
    edges = 0
    farthest = here
    for _ in range(horizon):
        frontier = found
        for i in range(expanded, frontier):
            for e in _out_edges(offsets, work[i]):
                v = np.uint64(target[e])
                degree = offsets[v + np.uint64(1)] - offsets[v]
                # No branch: whether a node is new cannot be predicted.
                new = (seen_from[v] != here) & (edges + degree <= most)
                seen_from[v] += new * (here - seen_from[v])
                work[found] = v
                found += np.uint64(new)
                edges += new * degree
                farthest = max(farthest, new * target[e])
        expanded = frontier
        if expanded == found:
            break

    stretch = farthest + 1 - here
    edges_in_stretch = offsets[farthest + 1] - offsets[here + 1]
    with_detours = edges_in_stretch <= DETOUR_LIMIT * max(edges, SMALL_VIEW)
    if not with_detours and stretch > SORTING_COST * found:
        work[:found].sort()
        return work[:found]
    found = np.uint64(0)
    for u in edge_range(here, farthest + 1):
        work[found] = u
        found += np.uint64(with_detours | (seen_from[u] == here))
    return work[:found]


@inlined
def _out_edges(offsets: np.ndarray, u: int) -> range:
    return edge_range(offsets[np.uint64(u)], offsets[np.uint64(u + 1)])


@inlined
def _tier(seen_from: np.ndarray, here: int, u: int, v: int) -> int:
    source_seen = seen_from[np.uint64(u)] == here
    target_seen = seen_from[np.uint64(v)] == here
    return np.uint64(source_seen) + np.uint64(source_seen & target_seen)  # type: ignore[return-value]


@kernel
def _replan(
    offsets: np.ndarray, target: np.ndarray, roots: np.ndarray, tiers: np.ndarray, blind: np.ndarray, horizon: int
) -> np.ndarray:
    """[E] 1 on the edges taken. `blind` [N] is the optimum by the estimates that see nothing."""
    taken = np.zeros(len(target))
    value = blind.copy()
    q = np.empty(len(target))
    seen_from = np.full(len(blind), -1)
    work = np.empty(len(blind) + 1, dtype=np.int64)
    for here in roots:
        while offsets[here] < offsets[here + 1]:
            choice = offsets[here]
            if offsets[here + 1] - offsets[here] > 1:
                nodes = _look(offsets, target, here, horizon, BASELINE_VIEW_EDGES, seen_from, work)
                for u in nodes[::-1]:
                    for e in _out_edges(offsets, u):
                        q[e] = tiers[_tier(seen_from, here, u, target[e]), e] + value[np.uint64(target[e])]
                    if u != here and offsets[u] < offsets[u + 1]:
                        value[u] = maximum(q, q, offsets[u], offsets[u + 1])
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
    repeats the sweeps instead of storing them; with an empty `upstream` there is none. An edge is in many views, so
    its exponential is taken only once, and values are held as `dagplan.core.odds` describes.
    """
    node_count = len(offsets) - 1
    replanned = np.zeros(len(target))
    gradient = np.zeros((3, len(upstream)))
    edge_whole, edge_odds = split(tiers)
    whole, odds = split(np.zeros(node_count))
    q_whole = np.empty(len(target), dtype=np.int64)
    policy = np.empty(len(target))  # before it is divided by its sum at the node
    mass = np.zeros(node_count)
    seen_from = np.full(node_count, -1)
    work = np.empty(node_count + 1, dtype=np.int64)
    for here in range(node_count):
        own_edges = _out_edges(offsets, here)
        if len(own_edges) < 2:  # There is nothing to decide.
            continue
        ahead = _look(offsets, target, here, horizon, most, seen_from, work)[1:]
        for u in ahead[::-1]:
            edges = _out_edges(offsets, u)
            top = np.iinfo(np.int64).min
            for e in edges:
                v = np.uint64(target[e])
                tier = _tier(seen_from, here, u, target[e])
                q_whole[e] = edge_whole[tier, e] + whole[v]
                policy[e] = edge_odds[tier, e] * odds[v]
                top = max(top, q_whole[e])
            total = 0.0
            for e in edges:
                policy[e] *= decay(top - q_whole[e])
                total += policy[e]
            if len(edges):
                whole[np.uint64(u)], odds[np.uint64(u)] = rescaled(top, total)

        for e in own_edges:
            v = np.uint64(target[e])
            replanned[e] = tiers[_tier(seen_from, here, here, target[e]), e] + whole[v] + np.log(odds[v])
        for u in ahead:
            whole[np.uint64(u)] = 0
            odds[np.uint64(u)] = 1.0
        if len(upstream):
            _pass_gradient(offsets, target, here, ahead, seen_from, policy, upstream, mass, gradient)
    return replanned, gradient


@inlined
def _pass_gradient(
    offsets: np.ndarray,
    target: np.ndarray,
    here: int,
    ahead: np.ndarray,
    seen_from: np.ndarray,
    policy: np.ndarray,
    upstream: np.ndarray,
    mass: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The gradient enters at the edges that leave `here`, and flows on as the soft policy would."""
    for u in ahead:
        mass[np.uint64(u)] = 0.0
    entering = 0.0
    for e in _out_edges(offsets, here):
        gradient[_tier(seen_from, here, here, target[e]), e] += upstream[e]
        mass[np.uint64(target[e])] += upstream[e]
        entering += abs(upstream[e])
    for u in ahead:
        arriving = mass[np.uint64(u)]
        if abs(arriving) <= NEGLIGIBLE * entering:
            continue
        total = 0.0
        for e in _out_edges(offsets, u):
            total += policy[e]
        share = arriving / total
        for e in _out_edges(offsets, u):
            gradient[_tier(seen_from, here, u, target[e]), e] += share * policy[e]
            mass[np.uint64(target[e])] += share * policy[e]
