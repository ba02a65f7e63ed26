"""The kernels that put raw graphs in topological order and settle their starts and ends.

Within one graph, the out-edges of node u are `out[nodes[u]["first"]:nodes[u + 1]["first"]]`. What is read together is
kept in one record, since a large shuffled graph spends its time waiting for memory.
"""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import fused_part, inlined, kernel

FINE, CYCLE, NO_START, NO_END, NO_PATH = range(5)
ADDED = -1  # the row of a node or an edge that was not given

# Unsigned fields spare numba its test for negative positions.
_NODE = np.dtype([("first", np.uint32), ("waiting", np.uint32), ("position", np.uint32)], align=True)
_OUT_EDGE = np.dtype([("head", np.uint32), ("row", np.uint32)], align=True)


class Room(NamedTuple):
    """Where one graph at a time is worked on. numpy allocates it, since it asks the system for large pages."""

    nodes: np.ndarray  # `waiting` counts the in-edges from nodes that are not yet ordered
    out: np.ndarray  # `row` is the edge's position as given
    order: np.ndarray

    @staticmethod
    def of(nodes: int, edges: int) -> Room:
        return Room(np.empty(nodes + 2, _NODE), np.zeros(edges + 1, _OUT_EDGE), np.empty(nodes, np.uint32))


@kernel
def arrange(
    node_ptr: np.ndarray,
    edge_ptr: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    room: Room,
    counts: np.ndarray,
    node_rows: np.ndarray,
    edges: np.ndarray,
) -> tuple[int, int]:
    """Order every graph, drop what lies on no start-to-end path, and add a root or terminal where one is needed.

    `source` and `target` are uint32. Fills `counts` [2, G] (nodes, edges), `node_rows` and `edges` [3, *] (source,
    target, row). Returns a fault and the graph that has it.
    """
    nodes_written = 0
    edges_written = 0
    for g in range(len(node_ptr) - 1):
        nodes = slice(node_ptr[g], node_ptr[g + 1])
        own = slice(edge_ptr[g], edge_ptr[g + 1])
        fault, node_count, edge_count = _arrange_one(
            source[own], target[own], start[nodes], end[nodes], room, node_rows[nodes_written:], edges, edges_written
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
    room: Room,
    node_rows: np.ndarray,
    edges: np.ndarray,
    first_edge: int,
) -> tuple[int, int, int]:
    """Write one graph to `node_rows`, and to `edges` from `first_edge`. Returns a fault and the two counts."""
    count = len(start)
    nodes = room.nodes
    out = room.out
    order = room.order[:count]
    is_start = np.empty(count, dtype=np.bool_)
    is_end = np.empty(count, dtype=np.bool_)
    kept = np.ones(count, dtype=np.bool_)

    ordered = _link(count, source, target, room)
    starts_stated = start.max() >= 0
    ends_stated = end.max() >= 0
    for u in range(count):
        order[u] = u
        is_start[u] = start[u] > 0 if starts_stated else nodes[u]["waiting"] == 0
        is_end[u] = end[u] > 0 if ends_stated else nodes[u]["first"] == nodes[u + 1]["first"]
    if not ordered and _kahn(count, room) < count:
        return CYCLE, 0, 0
    if not is_start.any():
        return NO_START, 0, 0
    if not is_end.any():
        return NO_END, 0, 0

    # With the default starts and ends every node is on a path, and a large graph is spared two passes.
    pruned = starts_stated or ends_stated
    if pruned:
        _keep_paths(nodes, out, order, is_start, is_end, kept)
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
        if not pruned or kept[u]:
            nodes[u]["position"] = node_count
            node_rows[node_count] = u
            if needs_root and is_start[u]:
                _write_edge(edges, next_edge, 0, node_count, ADDED)
                next_edge += 1
            node_count += 1

    # A path may stop at an end that has out-edges. It does so by an edge to a terminal, which is the last node.
    needs_terminal = False
    for u in order:
        if not pruned or kept[u]:
            first_own = next_edge
            position = nodes[u]["position"]
            for e in _out_edges(nodes, u):
                v = out[e]["head"]
                if not pruned or kept[v]:
                    _write_edge(edges, next_edge, position, nodes[v]["position"], out[e]["row"])
                    next_edge += 1
            if ends_stated and is_end[u] and next_edge > first_own:
                _write_edge(edges, next_edge, position, node_count, ADDED)
                next_edge += 1
                needs_terminal = True
    if needs_terminal:
        node_rows[node_count] = ADDED
        node_count += 1
    return FINE, node_count, next_edge - first_edge


@fused_part
def _out_edges(nodes: np.ndarray, u: int) -> range:
    return range(np.uint64(nodes[u]["first"]), np.uint64(nodes[u + 1]["first"]))


@inlined
def _write_edge(edges: np.ndarray, at: int, source: int, target: int, row: int) -> None:
    edges[0, np.uint64(at)] = source
    edges[1, np.uint64(at)] = target
    edges[2, np.uint64(at)] = row


@kernel
def _link(count: int, source: np.ndarray, target: np.ndarray, room: Room) -> bool:
    """Group the edges by source, in a stable counting sort. Returns whether each leads to a later node already."""
    nodes = room.nodes
    for u in range(count + 2):
        nodes[u]["first"] = 0
        nodes[u]["waiting"] = 0
    ordered = True
    for e in range(len(source)):
        nodes[source[e] + 2]["first"] += 1
        nodes[target[e]]["waiting"] += 1
        ordered &= source[e] < target[e]
    for u in range(count):
        nodes[u + 2]["first"] += nodes[u + 1]["first"]
    for e in range(len(source)):
        free = nodes[source[e] + 1]["first"]
        nodes[source[e] + 1]["first"] = free + 1
        room.out[free]["head"] = target[e]
        room.out[free]["row"] = e
    return ordered


@kernel
def _kahn(count: int, room: Room) -> int:
    """Fill `order`, and return how many nodes it took. Those on or behind a cycle are left waiting."""
    nodes, out, order = room
    queued = 0
    for u in range(count):
        if nodes[u]["waiting"] == 0:
            order[queued] = u
            queued += 1
    done = 0
    prefetched = 0
    while done < queued:
        u = order[np.uint64(done)]
        done += 1
        for e in _out_edges(nodes, u):
            v = out[e]["head"]
            waiting = nodes[v]["waiting"] - 1
            nodes[v]["waiting"] = waiting
            # This read only brings v's own edges into the cache, ahead of its turn.
            prefetched |= out[nodes[v]["first"]]["head"]
            if waiting == 0:
                order[np.uint64(queued)] = v
                queued += 1
    if prefetched >= 1 << 31:  # It never is, but a result that nothing uses would not be read.
        return 0
    return queued


@kernel
def _keep_paths(
    nodes: np.ndarray, out: np.ndarray, order: np.ndarray, is_start: np.ndarray, is_end: np.ndarray, kept: np.ndarray
) -> None:
    """Leave set, in `kept` and `is_start`, only the nodes that lie on a path from a start to an end."""
    reaches_end = is_end.copy()
    for u in order[::-1]:
        for e in _out_edges(nodes, u):
            if reaches_end[u]:
                break
            reaches_end[u] = reaches_end[out[e]["head"]]
        is_start[u] = is_start[u] and reaches_end[u]
        kept[u] = is_start[u]
    for u in order:
        if kept[u]:
            for e in _out_edges(nodes, u):
                kept[out[e]["head"]] = reaches_end[out[e]["head"]]


@kernel
def find_cycle(count: int, source: np.ndarray, target: np.ndarray, room: Room) -> np.ndarray:
    """The rows of the edges of one cycle, in path order, in a graph that has one."""
    _link(count, source, target, room)
    _kahn(count, room)
    # Every node still waiting has a waiting predecessor, so going backwards must come round.
    entry = np.zeros(count, dtype=np.int64)
    u = 0
    for e in range(len(source)):
        if room.nodes[source[e]]["waiting"] > 0:
            u = target[e]
            entry[u] = e
    for _ in range(count):
        u = source[entry[u]]
    cycle = [entry[u]]
    while source[cycle[-1]] != u:
        cycle.append(entry[source[cycle[-1]]])
    return np.array(cycle[::-1])
