"""From raw arrays to checked, ordered graphs. Every way into dagplan passes through `pack`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dagplan.core import order
from dagplan.core.errors import InputError, listing, printable
from dagplan.core.packed import FEATURE_TYPE, Packed, pointers, shifted
from dagplan.core.schema import Schema

MAX_GRAPH_SIZE = 50_000_000  # nodes, and edges, in one graph
MAX_FEATURE = np.finfo(np.float32).max  # Networks work in float32.


class GraphError(InputError):
    """A fault in one graph. `graph` is its position, and `edges` the rows within it that are to blame, if any."""

    def __init__(self, message: str, graph: int = 0, edges: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.graph = graph
        self.edges = edges


@dataclass
class RawGraphs:
    """Graphs as given, end to end, with nodes and edges in any order. Fields are as in `Packed`."""

    node_counts: Sequence[int] | np.ndarray
    edge_counts: Sequence[int] | np.ndarray
    source: np.ndarray  # counted within the graph
    target: np.ndarray
    schema: Schema = field(default_factory=Schema)
    edge_reward: np.ndarray | None = None  # rewards: negate costs first
    node_reward: np.ndarray | None = None
    start: np.ndarray | None = None  # [N] 1, 0, or -1 for "not stated"; a graph that states none gets the default
    end: np.ndarray | None = None
    edge_features: np.ndarray | None = None
    node_features: np.ndarray | None = None
    graph_features: np.ndarray | None = None
    step_counts: Sequence[int] | np.ndarray | None = None
    step_features: np.ndarray | None = None
    node_step: np.ndarray | None = None
    node_name: pa.Array | None = None
    graph_name: pa.Array | None = None
    partial: bool = False  # whether a reward may be NaN, for one that was not observed


def check_size(graph: str, nodes: int, edges: int) -> None:
    """Refuse a graph past the size limit; `graph` is how the message refers to it."""
    if max(nodes, edges) > MAX_GRAPH_SIZE:
        size = f"{edges:,} edges" if edges >= nodes else f"{nodes:,} nodes"
        raise InputError(f"{graph} has {size}; the limit for one graph is {MAX_GRAPH_SIZE:,}.")


def pack(raw: RawGraphs) -> Packed:
    """Check the graphs, order them, and settle their starts and ends."""
    given = _Given(raw)
    graphs = len(raw.node_counts)
    nodes = given.node_ptr[-1]
    edges = given.edge_ptr[-1]

    # There is room for a root and a terminal in each graph, and for their edges to and from every node.
    counts = np.zeros((2, graphs), dtype=np.int64)
    node_rows = np.empty(nodes + 2 * graphs, dtype=np.int32)
    arranged = np.empty((3, edges + 2 * nodes), dtype=np.int32)
    shapes = (given.node_ptr, given.edge_ptr, given.source, given.target, given.start, given.end)
    fault, graph = order.arrange(*shapes, given.room(), counts, node_rows, arranged)
    if fault != order.FINE:
        raise given.explain(fault, graph)

    node_counts, edge_counts = counts
    node_ptr = pointers(node_counts)
    edge_ptr = pointers(edge_counts)
    step_ptr = np.zeros(graphs + 1, dtype=np.int64)
    if raw.step_counts is not None:
        step_ptr = pointers(raw.step_counts)
    node_row = node_rows[: node_ptr[-1]]
    source, target, edge_row = arranged[:, : edge_ptr[-1]]
    by_node = _Reordering(node_row, given.node_ptr, node_ptr)
    by_edge = _Reordering(edge_row, given.edge_ptr, edge_ptr)

    optional = {}
    if raw.node_step is not None:
        optional["node_step"] = by_node.numbers(np.asarray(raw.node_step, dtype=np.int32))
    if raw.node_name is not None:
        optional["node_name"] = by_node.names(raw.node_name)
    if raw.graph_name is not None:
        optional["graph_name"] = raw.graph_name.cast(pa.large_string())
    return Packed(
        raw.schema,
        node_ptr,
        edge_ptr,
        step_ptr,
        source,
        target,
        edge_reward=by_edge.numbers(given.rewards("edge", edges)),
        edge_row=edge_row,
        edge_features=by_edge.numbers(given.features("edge", edges)),
        node_reward=by_node.numbers(given.rewards("node", nodes)),
        node_row=node_row,
        node_features=by_node.numbers(given.features("node", nodes)),
        graph_features=given.features("graph", graphs),
        step_features=given.features("step", step_ptr[-1]),
        **optional,
    )


class _Reordering:
    """Moves arrays from the given order to the arranged one, with zeros or nulls for what was added."""

    def __init__(self, rows: np.ndarray, given_ptr: np.ndarray, ptr: np.ndarray) -> None:
        self.added = np.flatnonzero(rows == order.ADDED)
        self.index = shifted(rows, ptr, given_ptr)
        self.index[self.added] = 0

    def numbers(self, values: np.ndarray) -> np.ndarray:
        if values.size == 0:
            return np.zeros((len(self.index), *values.shape[1:]), dtype=values.dtype)
        gathered = values.take(self.index, axis=0, mode="clip")
        gathered[self.added] = 0
        return gathered

    def names(self, names: pa.Array) -> pa.Array:
        missing = np.zeros(len(self.index), dtype=bool)
        missing[self.added] = True
        taken = names.take(pa.array(self.index, mask=missing if len(self.added) else None))
        return taken if pa.types.is_integer(names.type) else taken.cast(pa.large_string())


class _Given:
    """The raw graphs, checked far enough for the kernels, and the wording of their faults."""

    def __init__(self, raw: RawGraphs) -> None:
        self.raw = raw
        self.node_ptr = pointers(raw.node_counts)
        self.edge_ptr = pointers(raw.edge_counts)
        nodes = np.asarray(raw.node_counts, dtype=np.int64)
        edges = np.asarray(raw.edge_counts, dtype=np.int64)
        if len(nodes):
            largest = int(np.maximum(nodes, edges).argmax())
            check_size(self.title(largest), nodes[largest], edges[largest])
            smallest = int(nodes.argmin())
            if nodes[smallest] == 0:
                raise GraphError(f"{self.title(smallest)} has no nodes.", smallest)
        self.node_counts = nodes
        self.edge_counts = edges
        self.source = self.endpoints("source")
        self.target = self.endpoints("target")
        self.start = self.marks("start")
        self.end = self.marks("end")

    def title(self, graph: int) -> str:
        if self.raw.graph_name is not None:
            return f"Graph '{printable(self.raw.graph_name[graph].as_py())}'"
        if len(self.raw.node_counts) == 1:
            return "The graph"
        return f"Graph {graph}"

    def names(self, graph: int, nodes: np.ndarray) -> str:
        """These nodes of one graph, as the user calls them."""
        if self.raw.node_name is None:
            return listing(nodes.tolist())
        return listing(self.raw.node_name.take(nodes + self.node_ptr[graph]).cast(pa.large_string()).to_pylist())

    def shaped(self, name: str, dtype: type | None, *shape: int) -> np.ndarray:
        with np.errstate(over="ignore"):  # What overflows is refused as infinite.
            values = np.ascontiguousarray(getattr(self.raw, name), dtype=dtype)
        if values.shape != shape:
            raise InputError(f"{name} has shape {list(values.shape)}, where {[int(n) for n in shape]} is needed.")
        return values

    def refuse(self, level: str, faulty: np.ndarray, problem: str) -> None:
        """Raise for the first row that `faulty` marks, if there is one."""
        if not faulty.any():
            return
        row = int(faulty.argmax())
        if level not in ("node", "edge"):
            raise InputError(f"Row {row} of the {level} features {problem}.")
        ptr = getattr(self, f"{level}_ptr")
        graph = int(np.searchsorted(ptr, row, "right")) - 1
        row -= int(ptr[graph])
        if level == "edge":
            raise GraphError(f"{self.title(graph)}: edge {row} {problem}.", graph, [row])
        raise GraphError(f"{self.title(graph)}: node {self.names(graph, np.array([row]))} {problem}.", graph)

    def endpoints(self, name: str) -> np.ndarray:
        nodes = self.shaped(name, None, self.edge_ptr[-1])
        if not nodes.size:
            return np.zeros(0, dtype=np.uint32)
        if nodes.dtype.kind not in "iu":
            raise InputError(f"Edges must name their nodes by whole numbers, not {nodes.dtype}.")
        linked = self.edge_counts > 0
        highest = np.maximum.reduceat(nodes, self.edge_ptr[:-1][linked])
        if nodes.min() < 0 or (highest >= self.node_counts[linked]).any():
            faulty = (nodes < 0) | (nodes >= self.node_counts.repeat(self.edge_counts))
            self.refuse("edge", faulty, f"has a {name} that is not one of the graph's nodes")
        return np.require(nodes, np.int32, "W").view(np.uint32)

    def room(self) -> order.Room:
        return order.Room.of(int(self.node_counts.max(initial=0)), int(self.edge_counts.max(initial=0)))

    def marks(self, name: str) -> np.ndarray:
        if getattr(self.raw, name) is None:
            return np.full(self.node_ptr[-1], -1, dtype=np.int8)
        return self.shaped(name, np.int8, self.node_ptr[-1]).copy()

    def rewards(self, level: str, rows: int) -> np.ndarray:
        if getattr(self.raw, f"{level}_reward") is None:
            return np.zeros(0)
        values = self.shaped(f"{level}_reward", np.float64, rows)
        faulty = np.isinf(values) if self.raw.partial else ~np.isfinite(values)
        self.refuse(level, faulty, f"has a {self.raw.schema.sense} that is missing, NaN or infinite")
        return values

    def features(self, level: str, rows: int) -> np.ndarray:
        columns = self.raw.schema.columns(level)
        if not columns:
            return np.zeros((rows, 0), dtype=FEATURE_TYPE)
        values = self.shaped(f"{level}_features", FEATURE_TYPE, rows, len(columns))
        too_large = (values > MAX_FEATURE) | (values < -MAX_FEATURE)
        if too_large.any():
            at = int(too_large.any(axis=0).argmax())
            self.refuse(level, too_large[:, at], f"has a value of {columns[at].name!r} that is infinite or past 3e38")
        return values

    def explain(self, fault: int, graph: int) -> GraphError:
        """The error for what `order.arrange` found."""
        title = self.title(graph)
        if fault == order.NO_START:
            return GraphError(f"{title} has no node marked start.", graph)
        if fault == order.NO_END:
            return GraphError(f"{title} has no node marked end.", graph)
        edges = slice(self.edge_ptr[graph], self.edge_ptr[graph + 1])
        nodes = slice(self.node_ptr[graph], self.node_ptr[graph + 1])
        source = self.source[edges]
        target = self.target[edges]
        if fault == order.NO_PATH:
            starts = self.names(graph, _marked(self.start[nodes], target))
            ends = self.names(graph, _marked(self.end[nodes], source))
            return GraphError(f"{title}: no path leads from {starts} to {ends}.", graph)
        cycle = order.find_cycle(nodes.stop - nodes.start, source, target, self.room())
        cycle = np.roll(cycle, -cycle.argmin())
        problem = "a self-loop at node" if len(cycle) == 1 else "a cycle:"
        return GraphError(f"{title} has {problem} {self.names(graph, source[cycle])}.", graph, cycle.tolist())


def _marked(marks: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """The nodes that `marks` names or, if it states nothing, those that are not among `linked`."""
    if (marks >= 0).any():
        return np.flatnonzero(marks > 0)
    return np.setdiff1d(np.arange(len(marks)), linked)
