"""Planning afresh at every time step, on the prices that are then expected for the rest of the graph."""

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.recurrences import Topology, flow, soft_optimum


def padded_rows(step_ptr: np.ndarray) -> np.ndarray:
    """[G, T] the rows of each graph's time steps, its last repeated to the length of the longest."""
    return np.minimum(step_ptr[:-1, None] + np.arange(np.diff(step_ptr).max()), step_ptr[1:, None] - 1)


class Replanner:
    """Soft Bellman sweeps at temperature 1, one from each time step, where an edge pays `-paid` times a price.

    An outlook is [G, T, T]: at [g, t, s], the price of graph g's step s as it is expected at step t. Nodes must be in
    order of time, as in a trellis.

    Args:
        step: [E] the time step of each edge's source, counted across all the graphs.
        paid: [E]
    """

    def __init__(self, topology: Topology, step_ptr: np.ndarray, step: np.ndarray, paid: np.ndarray) -> None:
        offsets, target, roots = topology
        self.graph = np.searchsorted(step_ptr, step, "right") - 1
        self.step = step - step_ptr[self.graph]
        if (np.diff(step) < 0).any() or (self.graph >= len(roots)).any() or (self.graph < 0).any():
            raise ValueError("The edges are not in order of time.")
        firsts = np.flatnonzero(np.diff(step, prepend=-1))
        source = np.searchsorted(offsets, firsts, "right") - 1
        ends = np.append(roots[1:], len(offsets) - 1)[np.searchsorted(roots, source, "right") - 1]
        # A row for each sweep: the nodes that it covers, and where the edges of its first step stop.
        sweeps = np.column_stack([source, ends, np.append(firsts[1:], len(step))])
        self._shape = offsets, target, sweeps, self.graph, self.step, np.ascontiguousarray(paid, dtype=np.float64)

    def advantages(self, outlook: np.ndarray) -> np.ndarray:
        """[E] r + V(v) - V(u), by the plan made at the edge's own step."""
        return _replan(*self._shape, np.ascontiguousarray(outlook, dtype=np.float64), np.zeros(0))[0]

    def gradient(self, outlook: np.ndarray, by_advantage: np.ndarray) -> np.ndarray:
        """[G, T, T] the backward pass. It sweeps again, since the policies of all the plans would fill the memory."""
        return _replan(*self._shape, *(np.ascontiguousarray(a, dtype=np.float64) for a in (outlook, by_advantage)))[1]


@kernel
def _replan(
    offsets: np.ndarray,
    target: np.ndarray,
    sweeps: np.ndarray,
    graph: np.ndarray,
    step: np.ndarray,
    paid: np.ndarray,
    outlook: np.ndarray,
    by_advantage: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    advantage, gradient = np.zeros(len(target)), np.zeros_like(outlook)
    for first_node, end_node, end_now in sweeps:
        first, end = offsets[first_node], offsets[end_node]
        ptr, heads = offsets[first_node : end_node + 1] - first, target[first:end] - first_node
        g, now = graph[first], step[first]
        reward = -paid[first:end] * outlook[g, now][step[first:end]]
        value, policy = soft_optimum(ptr, heads, reward)
        inflow = np.zeros(len(value))
        for u in range(len(value)):
            for e in range(ptr[u], min(ptr[u + 1], end_now - first)):
                advantage[first + e] = reward[e] + value[heads[e]] - value[u]
                if len(by_advantage):
                    inflow[heads[e]] += by_advantage[first + e]
                    inflow[u] -= by_advantage[first + e]
                    gradient[g, now, now] -= by_advantage[first + e] * paid[first + e]
        if len(by_advantage):
            mass = flow(ptr, heads, policy, inflow, 1.0)
            for u in range(len(value)):
                for e in range(ptr[u], ptr[u + 1]):
                    gradient[g, now, step[first + e]] -= mass[u] * policy[e] * paid[first + e]
    return advantage, gradient
