"""The kernels that put raw graphs in topological order and settle their starts and ends.

Within one graph, the out-edges of node u lead to `heads[offsets[u]:offsets[u + 1]]`, and `rows` are their positions as
given.
"""

import numpy as np

from dagplan.core.jit import inlined, kernel

FINE, CYCLE, NO_START, NO_END, NO_PATH = range(5)
ADDED = -1  # the row of a node or an edge that was not given


@kernel
def arrange(
    node_ptr: np.ndarray,
    edge_ptr: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    counts: np.ndarray,
    node_rows: np.ndarray,
    edges: np.ndarray,
) -> tuple[int, int]:
    """Order every graph, drop what lies on no start-to-end path, and add a root or terminal where one is needed.

    Fills `counts` [2, G] (nodes, edges), `node_rows` and `edges` [3, *] (source, target, row). Returns a fault and the
    graph that has it.
    """
    nodes_written = 0
    edges_written = 0
    for g in range(len(node_ptr) - 1):
        nodes = slice(node_ptr[g], node_ptr[g + 1])
        own = slice(edge_ptr[g], edge_ptr[g + 1])
        fault, node_count, edge_count = _arrange_one(
            source[own], target[own], start[nodes], end[nodes], node_rows[nodes_written:], edges, edges_written
        )
        if fault != FINE:
            return fault, g
        counts[0, g] = node_count
        counts[1, g] = edge_count
        nodes_written += node_count
        edges_written += edge_count
    return FINE, 0


@kernel
def _arrange_one(
    source: np.ndarray,
    target: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    node_rows: np.ndarray,
    edges: np.ndarray,
    first_edge: int,
) -> tuple[int, int, int]:
    """Write one graph to `node_rows`, and to `edges` from `first_edge`. Returns a fault and the two counts."""
    nodes = len(start)
    offsets, rows, heads = _group_by_source(nodes, source, target)
    in_degree = np.zeros(nodes, dtype=np.int32)
    order: np.ndarray = np.empty(nodes, dtype=np.int32)
    position: np.ndarray = np.empty(nodes, dtype=np.int32)
    is_start = np.empty(nodes, dtype=np.bool_)
    is_end = np.empty(nodes, dtype=np.bool_)
    kept = np.ones(nodes, dtype=np.bool_)

    ordered = True
    for e in range(len(source)):
        in_degree[target[e]] += 1
        ordered &= source[e] < target[e]
    starts_stated = start.max() >= 0
    ends_stated = end.max() >= 0
    for u in range(nodes):
        order[u] = u
        is_start[u] = start[u] > 0 if starts_stated else in_degree[u] == 0
        is_end[u] = end[u] > 0 if ends_stated else offsets[u] == offsets[u + 1]
    if not ordered and _kahn(offsets, heads, in_degree, order) < nodes:
        return CYCLE, 0, 0
    if not is_start.any():
        return NO_START, 0, 0
    if not is_end.any():
        return NO_END, 0, 0

    # With the default starts and ends every node is on a path, and a large graph is spared two passes.
    pruned = starts_stated or ends_stated
    if pruned:
        _keep_paths(offsets, heads, order, is_start, is_end, kept)
    starts = is_start.sum()
    if starts == 0:
        return NO_PATH, 0, 0

    node_count = 0
    next_edge = first_edge
    needs_root = starts > 1
    if needs_root:
        node_rows[0] = ADDED
        node_count += 1
    for u in order:
        if kept[u]:
            position[u] = node_count
            node_rows[node_count] = u
            if needs_root and is_start[u]:
                _write_edge(edges, next_edge, 0, node_count, ADDED)
                next_edge += 1
            node_count += 1

    # A path may stop at an end that has out-edges. It does so by an edge to a terminal, which is the last node.
    needs_terminal = False
    for u in order:
        if kept[u]:
            first_own = next_edge
            for e in range(offsets[u], offsets[u + 1]):
                if not pruned or kept[heads[e]]:
                    _write_edge(edges, next_edge, position[u], position[heads[e]], rows[e])
                    next_edge += 1
            if is_end[u] and next_edge > first_own:
                _write_edge(edges, next_edge, position[u], node_count, ADDED)
                next_edge += 1
                needs_terminal = True
    if needs_terminal:
        node_rows[node_count] = ADDED
        node_count += 1
    return FINE, node_count, next_edge - first_edge


@inlined
def _write_edge(edges: np.ndarray, at: int, source: int, target: int, row: int) -> None:
    edges[0, at] = source
    edges[1, at] = target
    edges[2, at] = row


@kernel
def _group_by_source(nodes: int, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A stable counting sort: `offsets`, `rows` and `heads`."""
    offsets = np.zeros(nodes + 2, dtype=np.int32)
    for u in source:
        offsets[u + 2] += 1
    for u in range(nodes):
        offsets[u + 2] += offsets[u + 1]
    rows = np.empty(len(source), dtype=np.int32)
    heads = np.empty(len(source), dtype=np.int32)
    for e, u in enumerate(source):
        rows[offsets[u + 1]] = e
        heads[offsets[u + 1]] = target[e]
        offsets[u + 1] += 1
    return offsets, rows, heads


@kernel
def _kahn(offsets: np.ndarray, heads: np.ndarray, waiting: np.ndarray, order: np.ndarray) -> int:
    """Fill `order`, counting down the in-degrees in `waiting`, and return how many nodes it took.

    Those on or behind a cycle are left waiting.
    """
    queued = 0
    for u in range(len(waiting)):
        if waiting[u] == 0:
            order[queued] = u
            queued += 1
    done = 0
    prefetched = 0
    while done < queued:
        u = order[done]
        done += 1
        for e in range(offsets[u], offsets[u + 1]):
            v = heads[e]
            waiting[v] -= 1
            # This read only brings v's own edges into the cache, ahead of its turn.
            prefetched |= heads[min(offsets[v], len(heads) - 1)]
            if waiting[v] == 0:
                order[queued] = v
                queued += 1
    if prefetched < 0:  # It never is, but a result that nothing uses would not be read.
        return 0
    return queued


@kernel
def _keep_paths(
    offsets: np.ndarray,
    heads: np.ndarray,
    order: np.ndarray,
    is_start: np.ndarray,
    is_end: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Leave set, in `kept` and `is_start`, only the nodes that lie on a path from a start to an end."""
    reaches_end = is_end.copy()
    for u in order[::-1]:
        for e in range(offsets[u], offsets[u + 1]):
            if reaches_end[u]:
                break
            reaches_end[u] = reaches_end[heads[e]]
        is_start[u] = is_start[u] and reaches_end[u]
        kept[u] = is_start[u]
    for u in order:
        if kept[u]:
            for e in range(offsets[u], offsets[u + 1]):
                kept[heads[e]] = reaches_end[heads[e]]


@kernel
def find_cycle(nodes: int, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The rows of the edges of one cycle, in path order, in a graph that has one."""
    offsets, _, heads = _group_by_source(nodes, source, target)
    waiting = np.zeros(nodes, dtype=np.int32)
    for v in target:
        waiting[v] += 1
    _kahn(offsets, heads, waiting, np.empty(nodes, dtype=np.int32))
    # Every node still waiting has a waiting predecessor, so going backwards must come round.
    entry = np.zeros(nodes, dtype=np.int64)
    u = 0
    for e in range(len(source)):
        if waiting[source[e]] > 0:
            u = target[e]
            entry[u] = e
    for _ in range(nodes):
        u = source[entry[u]]
    cycle = [entry[u]]
    while source[cycle[-1]] != u:
        cycle.append(entry[source[cycle[-1]]])
    return np.array(cycle[::-1])
