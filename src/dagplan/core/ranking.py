"""The K best paths through each graph, by any reward for each edge.

One backward sweep gives the optimum V. Taking the edge (u,v) then loses V(u) - (r(u,v) + V(v)), and a path falls short
of the best by the sum of its edges' losses. Every path but the best follows a better one for a while, turns off, and
goes on as well as it can. So each path that is found offers its turns as candidates, and the least loss comes next.
Time goes with the edges plus the length of the answer, and memory with the answer.
"""

import heapq
from numbers import Integral

import numpy as np

from dagplan.core.errors import InputError, printable
from dagplan.core.jit import inlined, kernel
from dagplan.core.packed import Packed
from dagplan.core.paths import Ranked, best_edge
from dagplan.core.recurrences import optimum

MAX_PATHS = 100_000  # listed for one graph
MAX_STEPS = 20_000_000  # in all of them together


def check_top(top: int | None) -> None:
    if top is not None and (isinstance(top, bool) or not isinstance(top, (int, Integral)) or top < 1):
        raise InputError(f"top must be a whole number from 1, not {top!r}.")


def top_paths(graphs: Packed, reward: np.ndarray, top: int) -> Ranked:
    """Each graph's `top` best paths, or all if it has fewer. `reward` [E] is what taking each edge adds.

    Rank 1 is the path of `best_paths`. A later path never takes an edge whose reward is -inf.
    """
    check_top(top)
    if reward.shape != graphs.target.shape:
        raise ValueError(f"Expected {len(graphs.target)} rewards, one for each edge, not shape {reward.shape}.")
    offsets, target, roots = graphs.topology
    reward = np.ascontiguousarray(reward, dtype=np.float64)
    value = optimum(offsets, target, reward, 1.0)
    fields, within_limits = _rank(offsets, target, roots, reward + value[target], min(int(top), MAX_PATHS + 1))
    ranked = Ranked(*fields)
    if not within_limits:
        name = graphs.graph_names()[ranked.owner[-1]].as_py()
        raise InputError(
            f"Graph '{printable(name)}' allows top up to {ranked.rank[-1] - 1:,}: "
            f"the limits for one graph are {MAX_PATHS:,} paths and {MAX_STEPS:,} steps in all."
        )
    return ranked


@inlined
def _go_on(offsets: np.ndarray, target: np.ndarray, q: np.ndarray, u: int, edges: list[int]) -> None:
    """Append the best way from u to an end."""
    while offsets[u] < offsets[u + 1]:
        edges.append(best_edge(offsets, q, u))
        u = target[edges[-1]]


@kernel
def _rank(
    offsets: np.ndarray, target: np.ndarray, roots: np.ndarray, q: np.ndarray, top: int
) -> tuple[tuple[np.ndarray, ...], bool]:
    """The fields of `Ranked`, and False if it stopped at the first path past a limit.

    `q` [E] is each edge's reward plus its target's optimum.
    """
    ptr = [0]
    edges = [0 for _ in range(0)]  # numba needs a type for an empty list
    owner = [0 for _ in range(0)]
    rank = [0 for _ in range(0)]
    for g, root in enumerate(roots):
        # A heap of (loss, where a found path begins in `edges`, where this one turns off it, the edge of the turn).
        candidates = [(0.0, 0, 0, 0) for _ in range(0)]
        cutoff = np.inf  # Enough candidates lose no more than this.
        loss = 0.0
        u = root
        most_edges = len(edges) + MAX_STEPS
        for found in range(1, top + 1):
            own = len(edges)
            _go_on(offsets, target, q, u, edges)
            begins = ptr[-1]
            ptr.append(len(edges))
            owner.append(g)
            rank.append(found)
            if found > MAX_PATHS or (found > 1 and len(edges) > most_edges):
                return (np.array(ptr), np.array(edges), np.array(owner), np.array(rank)), False
            wanted = top - found
            if wanted == 0:
                break

            # Turns before this path's own were offered by the path that it came from.
            for at in range(own, len(edges)):
                taken = edges[at]
                for e in range(offsets[u], offsets[u + 1]):
                    turn_loss = loss + (q[taken] - q[e])
                    if e != taken and turn_loss < cutoff:
                        heapq.heappush(candidates, (turn_loss, begins, at, e))
                if len(candidates) > 2 * wanted + 32:
                    candidates = [heapq.heappop(candidates) for _ in range(wanted)]  # A sorted list is a heap.
                    cutoff = candidates[-1][0]
                u = target[taken]
            if len(candidates) == 0:
                break

            loss, shared_from, shared_to, turn = heapq.heappop(candidates)
            for at in range(shared_from, shared_to):
                edges.append(edges[at])
            edges.append(turn)
            u = target[turn]
    return (np.array(ptr), np.array(edges), np.array(owner), np.array(rank)), True
