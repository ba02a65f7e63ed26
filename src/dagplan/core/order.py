"""The kernels that put raw graphs in topological order and settle their starts and ends."""

import numpy as np

from dagplan.core.jit import kernel

FINE, CYCLE, NO_START, NO_END, NO_PATH = range(5)


@kernel
def _group_by_source(nodes: int, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A stable counting sort: each node's offset, then the edges' rows and targets in that order."""
    offsets = np.zeros(nodes + 2, dtype=np.int32)
    for u in source:
        offsets[u + 2] += 1
    for u in range(nodes):
        offsets[u + 2] += offsets[u + 1]
    rows, heads = np.empty(len(source), dtype=np.int32), np.empty(len(source), dtype=np.int32)
    for e, u in enumerate(source):
        rows[offsets[u + 1]], heads[offsets[u + 1]] = e, target[e]
        offsets[u + 1] += 1
    return offsets, rows, heads


@kernel
def _kahn(offsets: np.ndarray, heads: np.ndarray, waiting: np.ndarray, order: np.ndarray) -> int:
    """Fill `order` and return how many nodes it took; those on or behind a cycle are left with `waiting` > 0."""
    count = done = fetched = 0
    for u in range(len(waiting)):
        if waiting[u] == 0:
            order[count] = u
            count += 1
    while done < count:
        u = order[done]
        done += 1
        for e in range(offsets[u], offsets[u + 1]):
            waiting[heads[e]] -= 1
            # This read only brings the target's own edges into the cache, ahead of its turn.
            fetched |= heads[min(offsets[heads[e]], len(heads) - 1)]
            if waiting[heads[e]] == 0:
                order[count] = heads[e]
                count += 1
    return count if fetched >= 0 else 0  # It always is, but the compiler must not know.


@kernel
def _marked(marks: np.ndarray, default: np.ndarray, chosen: np.ndarray) -> int:
    """Fill `chosen` from marks of 1, 0 or -1 (not stated), or from `default` if none is stated; return the count."""
    stated, count = False, 0
    for mark in marks:
        stated |= mark >= 0
    for u in range(len(marks)):
        chosen[u] = marks[u] > 0 if stated else default[u] == 0
        count += chosen[u]
    return count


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

    Fills `counts` [2, G] (nodes, edges), `node_rows` and `edges` [3, *] (source, target, row), where a row of -1 is
    an addition. Returns a fault and the graph that has it.
    """
    nodes_out = edges_out = 0
    for g in range(len(node_ptr) - 1):
        n = node_ptr[g + 1] - node_ptr[g]
        tails, tips = source[edge_ptr[g] : edge_ptr[g + 1]], target[edge_ptr[g] : edge_ptr[g + 1]]
        offsets, rows, heads = _group_by_source(n, tails, tips)
        work, flags = np.zeros((3, n), dtype=np.int32), np.zeros((4, n), dtype=np.bool_)
        degree, order, position = work[0], work[1], work[2]
        is_start, is_end, useful, reached = flags[0], flags[1], flags[2], flags[3]

        for u in range(n):
            degree[u] = offsets[u + 1] - offsets[u]
        ends = _marked(end[node_ptr[g] : node_ptr[g + 1]], degree, is_end)
        ordered = True
        for u in range(n):
            degree[u], order[u] = 0, u
        for e in range(len(tails)):
            degree[tips[e]] += 1
            ordered &= tails[e] < tips[e]
        starts = _marked(start[node_ptr[g] : node_ptr[g + 1]], degree, is_start)
        if not ordered and _kahn(offsets, heads, degree, order) < n:
            return CYCLE, g
        if starts == 0 or ends == 0:
            return (NO_START if starts == 0 else NO_END), g

        # With the default starts and ends every node is on a path, and a large graph is spared two passes.
        pruned = max(start[node_ptr[g] : node_ptr[g + 1]].max(), end[node_ptr[g] : node_ptr[g + 1]].max()) >= 0
        reached[:] = not pruned
        starts = 0 if pruned else starts
        for u in order[: n if pruned else 0][::-1]:
            useful[u] = is_end[u]
            e = offsets[u]
            while e < offsets[u + 1] and not useful[u]:
                useful[u] = useful[heads[e]]
                e += 1
            reached[u] = is_start[u] and useful[u]
            starts += reached[u]
        if starts == 0:
            return NO_PATH, g

        first_edge, kept = edges_out, 0
        if starts > 1:
            node_rows[nodes_out] = -1
            kept = 1
        for u in order:
            if reached[u]:
                position[u], node_rows[nodes_out + kept] = kept, u
                if starts > 1 and is_start[u]:
                    edges[0, edges_out], edges[1, edges_out], edges[2, edges_out] = 0, kept, -1
                    edges_out += 1
                kept += 1
                if pruned:
                    for e in range(offsets[u], offsets[u + 1]):
                        reached[heads[e]] = useful[heads[e]]

        terminal = False
        for u in order:
            if reached[u]:
                before = edges_out
                for e in range(offsets[u], offsets[u + 1]):
                    if not pruned or reached[heads[e]]:
                        edges[0, edges_out], edges[1, edges_out] = position[u], position[heads[e]]
                        edges[2, edges_out] = rows[e]
                        edges_out += 1
                if is_end[u] and edges_out > before:
                    edges[0, edges_out], edges[1, edges_out], edges[2, edges_out] = position[u], kept, -1
                    edges_out += 1
                    terminal = True
        if terminal:
            node_rows[nodes_out + kept] = -1
            kept += 1
        nodes_out += kept
        counts[0, g], counts[1, g] = kept, edges_out - first_edge
    return FINE, 0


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
