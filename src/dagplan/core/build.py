"""From raw arrays to checked, ordered graphs. Every way into dagplan passes through `pack`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from dagplan.core import order
from dagplan.core.errors import InputError, listing, printable
from dagplan.core.packed import Packed, pointers
from dagplan.core.schema import Schema

MAX_GRAPH_SIZE = 50_000_000  # nodes, and edges, in one graph


class GraphError(InputError):
    """A fault in one graph. `graph` is its position, and `edges` the rows within it that are to blame, if any."""

    def __init__(self, message: str, graph: int = 0, edges: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.graph, self.edges = graph, edges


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


def check_size(graph: str, nodes: int, edges: int) -> None:
    """Refuse a graph past the size limit; `graph` is how the message refers to it."""
    if max(nodes, edges) > MAX_GRAPH_SIZE:
        size = f"{edges:,} edges" if edges >= nodes else f"{nodes:,} nodes"
        raise InputError(f"{graph} has {size}; the limit for one graph is {MAX_GRAPH_SIZE:,}.")


def pack(raw: RawGraphs) -> Packed:
    """Check the graphs, order them, and settle their starts and ends."""
    given = _Given(raw)
    nodes, edges, graphs = given.node_ptr[-1], given.edge_ptr[-1], len(raw.node_counts)
    counts = np.zeros((2, graphs), dtype=np.int64)
    node_rows = np.empty(nodes + 2 * graphs, dtype=np.int32)
    arranged = np.empty((3, edges + 2 * nodes), dtype=np.int32)
    fault, graph = order.arrange(
        given.node_ptr, given.edge_ptr, given.source, given.target, given.start, given.end, counts, node_rows, arranged
    )
    if fault:
        raise given.explain(fault, graph)

    node_ptr, edge_ptr = pointers(counts[0]), pointers(counts[1])
    node_row = node_rows[: node_ptr[-1]]
    source, target, edge_row = arranged[:, : edge_ptr[-1]]
    node = _Gather(node_row, given.node_ptr, counts[0])
    edge = _Gather(edge_row, given.edge_ptr, counts[1])
    step_ptr = pointers(np.zeros(graphs, dtype=np.int64) if raw.step_counts is None else raw.step_counts)
    return Packed(
        raw.schema,
        node_ptr,
        edge_ptr,
        step_ptr,
        source,
        target,
        edge_reward=edge(given.rewards("edge")),
        edge_row=edge_row,
        edge_features=edge(given.features("edge", edges)),
        node_reward=node(given.rewards("node")),
        node_row=node_row,
        node_features=node(given.features("node", nodes)),
        graph_features=given.features("graph", graphs),
        step_features=given.features("step", step_ptr[-1]),
        node_step=None if raw.node_step is None else node(np.asarray(raw.node_step, dtype=np.int32)),
        node_name=None if raw.node_name is None else node.names(raw.node_name),
        graph_name=None if raw.graph_name is None else raw.graph_name.cast(pa.large_string()),
    )


class _Gather:
    """Moves arrays from the given order to the arranged one, with zeros for what was added."""

    def __init__(self, rows: np.ndarray, given_ptr: np.ndarray, counts: np.ndarray) -> None:
        self.added = rows < 0
        self.index = np.maximum(rows, 0) + np.repeat(given_ptr[:-1], counts)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if values.size == 0:
            return np.zeros((len(self.index), *values.shape[1:]), dtype=values.dtype)
        gathered = values.take(self.index, axis=0, mode="clip")
        gathered[self.added] = 0
        return gathered

    def names(self, names: pa.Array) -> pa.Array:
        return names.cast(pa.large_string()).take(pa.array(self.index, mask=self.added))


class _Given:
    """The raw graphs, checked far enough for the kernels, and the wording of their faults."""

    def __init__(self, raw: RawGraphs) -> None:
        self.raw = raw
        self.node_ptr, self.edge_ptr = pointers(raw.node_counts), pointers(raw.edge_counts)
        nodes, edges = np.diff(self.node_ptr), np.diff(self.edge_ptr)
        if len(nodes):
            largest, smallest = int(np.maximum(nodes, edges).argmax()), int(nodes.argmin())
            check_size(self.title(largest), nodes[largest], edges[largest])
            if nodes[smallest] == 0:
                raise GraphError(f"{self.title(smallest)} has no nodes.", smallest)
        limit = np.repeat(nodes, edges)
        self.source, self.target = (self.endpoints(name, limit) for name in ("source", "target"))
        self.start, self.end = (self.marks(name) for name in ("start", "end"))

    def title(self, graph: int) -> str:
        if self.raw.graph_name is not None:
            return f"Graph '{printable(self.raw.graph_name[graph].as_py())}'"
        return "The graph" if len(self.node_ptr) == 2 else f"Graph {graph}"

    def names(self, graph: int, nodes: np.ndarray) -> list[str]:
        names = self.raw.node_name
        return nodes.tolist() if names is None else names.take(nodes + self.node_ptr[graph]).to_pylist()

    def shaped(self, name: str, dtype: type | None, *shape: int) -> np.ndarray:
        with np.errstate(over="ignore"):  # What overflows is refused as infinite.
            values = np.ascontiguousarray(getattr(self.raw, name), dtype=dtype)
        if values.shape != shape:
            raise InputError(f"{name} has shape {list(values.shape)}, where {[int(n) for n in shape]} is needed.")
        return values

    def refuse(self, level: str, faulty: np.ndarray, problem: str) -> None:
        """Raise for the first row that `faulty` marks, if there is one."""
        if faulty.any():
            row = int(faulty.argmax())
            if level not in ("node", "edge"):
                raise InputError(f"Row {row} of the {level} features {problem}.")
            ptr = getattr(self, f"{level}_ptr")
            graph = int(np.searchsorted(ptr, row, "right")) - 1
            row -= int(ptr[graph])
            what = f"edge {row}" if level == "edge" else f"node {listing(self.names(graph, np.array([row])))}"
            raise GraphError(f"{self.title(graph)}: {what} {problem}.", graph, [row] if level == "edge" else [])

    def endpoints(self, name: str, limit: np.ndarray) -> np.ndarray:
        nodes = self.shaped(name, None, len(limit))
        if nodes.size and nodes.dtype.kind not in "iu":
            raise InputError(f"Edges must name their nodes by whole numbers, not {nodes.dtype}.")
        self.refuse("edge", (nodes < 0) | (nodes >= limit), f"has a {name} that is not one of the graph's nodes")
        return nodes.astype(np.int32)

    def marks(self, name: str) -> np.ndarray:
        if getattr(self.raw, name) is None:
            return np.full(self.node_ptr[-1], -1, dtype=np.int8)
        return self.shaped(name, np.int8, self.node_ptr[-1]).copy()

    def rewards(self, level: str) -> np.ndarray:
        if getattr(self.raw, f"{level}_reward") is None:
            return np.zeros(0)
        values = self.shaped(f"{level}_reward", np.float64, getattr(self, f"{level}_ptr")[-1])
        self.refuse(level, ~np.isfinite(values), f"has a {self.raw.schema.sense} that is missing, NaN or infinite")
        return values

    def features(self, level: str, rows: int) -> np.ndarray:
        columns = self.raw.schema.columns(level)
        if not columns:
            return np.zeros((rows, 0), dtype=np.float32)
        values = self.shaped(f"{level}_features", np.float32, rows, len(columns))
        if (infinite := np.isinf(values)).any():
            at = int(infinite.any(axis=0).argmax())
            self.refuse(level, infinite[:, at], f"has a value of {columns[at].name!r} that is infinite or past 3e38")
        return values

    def explain(self, fault: int, graph: int) -> GraphError:
        edges, nodes = slice(*self.edge_ptr[graph : graph + 2]), slice(*self.node_ptr[graph : graph + 2])
        source, target, size = self.source[edges], self.target[edges], nodes.stop - nodes.start
        title = self.title(graph)
        if fault == order.CYCLE:
            cycle = order.find_cycle(size, source, target)
            cycle = np.roll(cycle, -cycle.argmin())
            names = self.names(graph, source[cycle])
            problem = "a self-loop at node " if len(cycle) == 1 else "a cycle: "
            return GraphError(f"{title} has {problem}{listing(names)}.", graph, cycle.tolist())
        if fault != order.NO_PATH:
            return GraphError(f"{title} has no node marked {'start' if fault == order.NO_START else 'end'}.", graph)
        starts, ends = (
            np.flatnonzero(marks > 0) if (marks >= 0).any() else np.setdiff1d(np.arange(size), linked)
            for marks, linked in ((self.start[nodes], target), (self.end[nodes], source))
        )
        route = f"from {listing(self.names(graph, starts))} to {listing(self.names(graph, ends))}"
        return GraphError(f"{title}: no path leads {route}.", graph)
