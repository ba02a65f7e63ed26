"""Nodes grouped into levels, within which a sweep may take them all at once.

A node's level is the most edges on a path from it to an end, so every edge leads to a lower level.
"""

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.recurrences import edge_range


@kernel
def sort_by_level(offsets: np.ndarray, target: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, ...]:
    """The nodes that have out-edges, by graph and then by rising level.

    Returns them, `level_ptr` [L + 1] into them, and `graph_ptr` [G + 1] into the levels.
    """
    node_count = len(offsets) - 1
    height = np.zeros(node_count, dtype=np.int64)
    for u in range(node_count - 1, -1, -1):
        for e in edge_range(offsets[u], offsets[u + 1]):
            height[u] = max(height[u], height[np.uint64(target[e])] + 1)

    node_ptr = np.append(roots, node_count)
    graph_ptr = np.zeros(len(node_ptr), dtype=np.int64)
    level = np.full(node_count, -1)  # counted across all the graphs
    for g in range(len(roots)):
        graph_ptr[g + 1] = graph_ptr[g] + height[node_ptr[g] : node_ptr[g + 1]].max()
        for u in range(node_ptr[g], node_ptr[g + 1]):
            if height[u] > 0:
                level[u] = graph_ptr[g] + height[u] - 1

    inner = np.flatnonzero(height)
    level_ptr = np.zeros(graph_ptr[-1] + 1, dtype=np.int64)
    for node in inner:
        level_ptr[level[node] + 1] += 1
    level_ptr = level_ptr.cumsum()
    nodes = np.empty_like(inner)
    free = level_ptr.copy()
    for node in inner:
        nodes[free[level[node]]] = node
        free[level[node]] += 1
    return nodes, level_ptr, graph_ptr
