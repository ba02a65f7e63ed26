"""Planning afresh at every time step, on the prices that are then expected for the rest of the graph."""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.recurrences import Topology, flow, soft_optimum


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
        graph = np.searchsorted(step_ptr, step, "right") - 1
        if (np.diff(step) < 0).any() or (graph >= len(roots)).any() or (graph < 0).any():
            raise ValueError("The edges are not in order of time.")
        self.edges = _Edges(offsets, target, graph, step - step_ptr[graph], _doubles(paid))

        first_edge = np.flatnonzero(np.diff(step, prepend=-1))
        first_node = np.searchsorted(offsets, first_edge, "right") - 1
        end_node = np.append(roots[1:], len(offsets) - 1)[np.searchsorted(roots, first_node, "right") - 1]
        # A row for each sweep: the nodes that it covers, and how many edges leave its first time step.
        self.sweeps = np.column_stack([first_node, end_node, np.diff(first_edge, append=len(step))])

    def advantages(self, outlook: np.ndarray) -> np.ndarray:
        """[E] r + V(v) - V(u), by the plan made at the edge's own step."""
        return _advantages(self.edges, self.sweeps, _doubles(outlook))

    def gradient(self, outlook: np.ndarray, by_advantage: np.ndarray) -> np.ndarray:
        """[G, T, T] the backward pass. It sweeps again, since the policies of all the plans would fill the memory."""
        return _gradient(self.edges, self.sweeps, _doubles(outlook), _doubles(by_advantage))


class _Edges(NamedTuple):
    offsets: np.ndarray  # [N + 1]
    target: np.ndarray  # [E]
    graph: np.ndarray  # [E]
    step: np.ndarray  # [E] within the graph
    paid: np.ndarray  # [E]


def _doubles(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, dtype=np.float64)


@kernel
def _rest_of_graph(
    edges: _Edges, first_node: int, end_node: int, outlook: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These nodes as a graph of their own: its offsets, its targets, and its rewards as expected at its first step."""
    first = edges.offsets[first_node]
    end = edges.offsets[end_node]
    prices = outlook[edges.graph[first], edges.step[first]]
    reward = -edges.paid[first:end] * prices[edges.step[first:end]]
    return edges.offsets[first_node : end_node + 1] - first, edges.target[first:end] - first_node, reward


@kernel
def _advantages(edges: _Edges, sweeps: np.ndarray, outlook: np.ndarray) -> np.ndarray:
    advantage = np.zeros(len(edges.target))
    for first_node, end_node, choices in sweeps:
        first = edges.offsets[first_node]
        offsets, target, reward = _rest_of_graph(edges, first_node, end_node, outlook)
        value, _ = soft_optimum(offsets, target, reward)
        for u in range(len(value)):
            for e in range(offsets[u], min(offsets[u + 1], choices)):
                advantage[first + e] = reward[e] + value[target[e]] - value[u]
    return advantage


@kernel
def _gradient(edges: _Edges, sweeps: np.ndarray, outlook: np.ndarray, by_advantage: np.ndarray) -> np.ndarray:
    gradient = np.zeros_like(outlook)
    for first_node, end_node, choices in sweeps:
        first = edges.offsets[first_node]
        offsets, target, reward = _rest_of_graph(edges, first_node, end_node, outlook)
        value, policy = soft_optimum(offsets, target, reward)

        # An advantage depends on its edge's reward directly, and on later rewards through the values at both its ends.
        by_reward = np.zeros(len(reward))
        by_reward[:choices] = by_advantage[first : first + choices]
        by_value = np.zeros(len(value))
        for u in range(len(value)):
            for e in range(offsets[u], min(offsets[u + 1], choices)):
                by_value[target[e]] += by_reward[e]
                by_value[u] -= by_reward[e]
        mass = flow(offsets, target, policy, by_value, 1.0)

        by_price = gradient[edges.graph[first], edges.step[first]]
        for u in range(len(value)):
            for e in range(offsets[u], offsets[u + 1]):
                by_price[edges.step[first + e]] -= (by_reward[e] + mass[u] * policy[e]) * edges.paid[first + e]
    return gradient
