"""Paths through a batch of graphs: choosing them, and what they collect."""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.recurrences import optimum


class Paths(NamedTuple):
    """One path for each graph of a `Packed`: graph g takes `edges[ptr[g]:ptr[g + 1]]`, from its start."""

    ptr: np.ndarray  # [G + 1] int64
    edges: np.ndarray  # int64, counted across all the graphs

    @property
    def graph(self) -> np.ndarray:
        """The graph of each of `edges`."""
        return np.repeat(np.arange(len(self.ptr) - 1), np.diff(self.ptr))


def follow(graphs: Packed, scores: np.ndarray) -> Paths:
    """Take the out-edge with the highest of `scores` [E] at each node, the first among equals."""
    if scores.shape != graphs.target.shape:
        raise ValueError(f"Expected {len(graphs.target)} scores, one for each edge, not shape {scores.shape}.")
    return Paths(*_follow(*graphs.topology, np.ascontiguousarray(scores, dtype=np.float64)))


def best_paths(graphs: Packed, reward: np.ndarray | None = None) -> Paths:
    """The optimum by dynamic programming, on the true rewards or on another `reward` [E] for each step."""
    if reward is None:
        reward = graphs.reward
    reward = np.ascontiguousarray(reward, dtype=np.float64)
    offsets, target, _ = graphs.topology
    value = optimum(offsets, target, reward, 1.0)
    return follow(graphs, reward + value[target])


def path_rewards(graphs: Packed, paths: Paths) -> np.ndarray:
    """[G] the undiscounted sum over each path's nodes and edges."""
    collected = np.bincount(paths.graph, graphs.reward[paths.edges], minlength=len(graphs))
    return graphs.node_reward[graphs.topology.roots] + collected


class Visits(NamedTuple):
    """The paths in the user's terms: a row for each visited node of their own, without added roots or terminals."""

    graph: np.ndarray  # position of the graph
    step: np.ndarray  # from 0 in each graph
    node: np.ndarray  # position of the node, counted across all the graphs
    edge: np.ndarray  # `edge_row` of the edge that led here; -1 at step 0
    reward: np.ndarray  # what this step adds


def visited(graphs: Packed, paths: Paths) -> Visits:
    _, target, roots = graphs.topology
    firsts = paths.ptr[:-1]
    node = np.insert(target[paths.edges], firsts, roots)
    own = graphs.node_row[node] >= 0
    graph = np.insert(paths.graph, firsts, np.arange(len(graphs)))[own]
    edge = np.insert(graphs.edge_row[paths.edges], firsts, -1)[own]
    reward = np.insert(graphs.reward[paths.edges], firsts, graphs.node_reward[roots])[own]
    step = np.arange(len(graph)) - np.flatnonzero(edge < 0)[graph]
    return Visits(graph, step, node[own], edge, reward)


@kernel
def _follow(
    offsets: np.ndarray, target: np.ndarray, roots: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    ptr = np.zeros(len(roots) + 1, dtype=np.int64)
    edges = np.empty(len(offsets), dtype=np.int64)
    count = 0
    for g, u in enumerate(roots):
        while offsets[u] < offsets[u + 1] and count < len(edges):
            best = offsets[u]
            for e in range(best + 1, offsets[u + 1]):
                if scores[e] > scores[best]:
                    best = e
            edges[count] = best
            count += 1
            u = target[best]
        ptr[g + 1] = count
    return ptr, edges[:count].copy()
