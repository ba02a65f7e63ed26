"""Re-planning: at each node, solve again with the estimates that the view from there allows."""

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, follow
from dagplan.core.sweeps import optimum

# A path may leave the view and come back into it. Such detours are weighed wherever the stretch of graph that
# holds them is at most this many times the size of the view (or of 64 edges), which keeps each step's work local.
DETOUR_LIMIT = 16


def replan(graphs: Packed, estimates: np.ndarray, horizon: int) -> Paths:
    """Follow `estimates` [E, 3] of each edge's reward: for when it is out of view, its source is in, both ends are."""
    offsets, target, roots = graphs.topology
    tiers = np.ascontiguousarray(estimates.T, dtype=np.float64)
    return follow(graphs, _replan(offsets, target, roots, tiers, optimum(offsets, target, tiers[0], 1.0), horizon))


@kernel
def _replan(
    offsets: np.ndarray, target: np.ndarray, roots: np.ndarray, tiers: np.ndarray, blind: np.ndarray, horizon: int
) -> np.ndarray:
    """[E] 1 on the edges taken."""
    taken, value = np.zeros(len(target)), blind.copy()
    seen_from = np.full(len(blind), -1)
    view = np.empty(len(blind), dtype=np.int64)
    for here in roots:
        while offsets[here] < offsets[here + 1]:
            if offsets[here + 1] - offsets[here] == 1:
                here = target[offsets[here]]
                continue
            view[0], seen_from[here] = here, here
            done, size = 0, 1
            for _ in range(horizon):
                frontier = view[done:size]
                done = size
                for u in frontier:
                    for v in target[offsets[u] : offsets[u + 1]]:
                        if seen_from[v] != here:
                            view[size], seen_from[v] = v, here
                            size += 1
                if done == size:
                    break

            nodes = np.sort(view[:size])
            in_view = (offsets[nodes + 1] - offsets[nodes]).sum()
            if offsets[nodes[-1] + 1] - offsets[here] <= DETOUR_LIMIT * max(in_view, 64):
                nodes = np.arange(here, nodes[-1] + 1)
            choice = offsets[here]
            for u in nodes[::-1]:
                for e in range(offsets[u], offsets[u + 1]):
                    tier = 0 if seen_from[u] != here else 1 if seen_from[target[e]] != here else 2
                    q = tiers[tier, e] + value[target[e]]
                    if e == offsets[u] or q > value[u]:
                        value[u], choice = q, e
            value[nodes] = blind[nodes]
            taken[choice] = 1.0
            here = target[choice]
    return taken
