"""Paths through a batch of graphs: choosing them, and what they collect."""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import inlined, kernel
from dagplan.core.packed import Packed
from dagplan.core.recurrences import optimum_and_q


class Paths(NamedTuple):
    """One path for each graph of a `Packed`: graph g takes `edges[ptr[g]:ptr[g + 1]]`, from its start."""

    ptr: np.ndarray  # [G + 1] int64
    edges: np.ndarray  # int64, counted across all the graphs

    @property
    def graph(self) -> np.ndarray:
        """The graph of each of `edges`."""
        return np.repeat(np.arange(len(self.ptr) - 1), np.diff(self.ptr))

    @property
    def owner(self) -> np.ndarray:
        """The graph of each path."""
        return np.arange(len(self.ptr) - 1)

    @property
    def rank(self) -> np.ndarray:
        return np.ones(len(self.ptr) - 1, dtype=np.int64)


class Ranked(NamedTuple):
    """One or more paths for each graph, graph by graph and best first: path p takes `edges[ptr[p]:ptr[p + 1]]`."""

    ptr: np.ndarray  # [P + 1] int64
    edges: np.ndarray  # int64, counted across all the graphs
    owner: np.ndarray  # [P] the graph of each path
    rank: np.ndarray  # [P] from 1 in each graph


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
    _, q = optimum_and_q(offsets, target, reward, 1.0)
    return follow(graphs, q)


def path_rewards(graphs: Packed, paths: Paths | Ranked) -> np.ndarray:
    """[P] the undiscounted sum over each path's nodes and edges."""
    starts = graphs.topology.roots[paths.owner]
    return graphs.node_reward[starts] + _sums(paths.ptr, graphs.reward[paths.edges])


class Visits(NamedTuple):
    """The paths in the user's terms: a row for each visited node of their own, without added roots or terminals."""

    graph: np.ndarray  # position of the graph
    step: np.ndarray  # from 0 in each path
    node: np.ndarray  # position of the node, counted across all the graphs
    edge: np.ndarray  # `edge_row` of the edge that led here; -1 at step 0
    reward: np.ndarray  # what this step adds
    path: np.ndarray  # position of the path


def visited(graphs: Packed, paths: Paths | Ranked) -> Visits:
    _, target, roots = graphs.topology
    arrays = (target, roots, graphs.node_row, graphs.edge_row, graphs.node_reward, graphs.reward)
    return Visits(*_walk(*arrays, paths.ptr, paths.edges, paths.owner))


@inlined
def best_edge(offsets: np.ndarray, scores: np.ndarray, u: int) -> int:
    """The out-edge of u with the highest score, the first among equals."""
    best = offsets[u]
    for e in range(best + 1, offsets[u + 1]):
        if scores[e] > scores[best]:
            best = e
    return best


@kernel
def _follow(
    offsets: np.ndarray, target: np.ndarray, roots: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    ptr = np.zeros(len(roots) + 1, dtype=np.int64)
    edges = np.empty(len(offsets), dtype=np.int64)
    count = 0
    for g, u in enumerate(roots):
        while offsets[u] < offsets[u + 1] and count < len(edges):
            edges[count] = best_edge(offsets, scores, u)
            u = target[edges[count]]
            count += 1
        ptr[g + 1] = count
    return ptr, edges[:count].copy()


@kernel
def _sums(ptr: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[P] the sum of each run of `values`, some of which may be empty."""
    sums = np.zeros(len(ptr) - 1)
    for run in range(len(sums)):
        sums[run] = values[ptr[run] : ptr[run + 1]].sum()
    return sums


@kernel
def _walk(
    target: np.ndarray,
    roots: np.ndarray,
    node_row: np.ndarray,
    edge_row: np.ndarray,
    node_reward: np.ndarray,
    step_reward: np.ndarray,
    ptr: np.ndarray,
    edges: np.ndarray,
    owner: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The fields of `Visits`."""
    most = len(owner) + len(edges)
    graph = np.empty(most, dtype=np.int64)
    step = np.empty(most, dtype=np.int64)
    node = np.empty(most, dtype=np.int64)
    edge = np.empty(most, dtype=np.int32)
    reward = np.empty(most)
    path = np.empty(most, dtype=np.int64)
    count = 0
    for p, g in enumerate(owner):
        first = count
        if node_row[roots[g]] >= 0:
            node[count] = roots[g]
            edge[count] = -1
            reward[count] = node_reward[roots[g]]
            count += 1
        for e in edges[ptr[p] : ptr[p + 1]]:
            if node_row[target[e]] >= 0:
                node[count] = target[e]
                edge[count] = edge_row[e]
                reward[count] = step_reward[e]
                count += 1
        for at in range(first, count):
            graph[at] = g
            step[at] = at - first
            path[at] = p
    return graph[:count], step[:count], node[:count], edge[:count], reward[:count], path[:count]
