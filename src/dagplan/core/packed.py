"""Many checked graphs, end to end in flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.jit import kernel
from dagplan.core.recurrences import Topology, edge_range
from dagplan.core.schema import Schema

FEATURE_TYPE = np.float64  # float32 would round Unix seconds to two minutes, before they could be centred.

# The arrays that have a row for each edge, node, graph or time step.
FIELDS = {
    "edge": ("source", "target", "edge_reward", "edge_row", "edge_features"),
    "node": ("node_reward", "node_row", "node_step", "node_features", "node_name"),
    "graph": ("graph_features", "graph_name"),
    "step": ("step_features",),
}


@dataclass(frozen=True, eq=False)
class Packed:
    """Graphs as `dagplan.core.build.pack` leaves them.

    In each graph, nodes are in topological order, node 0 is the only start, the ends are the nodes with no
    out-edge, and edges are sorted by source. Arrays may be read-only memory maps.
    """

    schema: Schema
    node_ptr: np.ndarray  # [G + 1] int64: graph g has nodes node_ptr[g] to node_ptr[g + 1]
    edge_ptr: np.ndarray  # [G + 1] int64
    step_ptr: np.ndarray  # [G + 1] int64; all zero without a time series
    source: np.ndarray  # [E] int32, counted within the graph
    target: np.ndarray  # [E] int32
    edge_reward: np.ndarray  # [E] float64; zeros when `schema.sense` is None, NaN where it was not observed
    edge_row: np.ndarray  # [E] int32: position among the graph's edges as given; -1 for an added edge
    edge_features: np.ndarray  # [E, len(schema.edge)] float64
    node_reward: np.ndarray  # [N] float64
    node_row: np.ndarray  # [N] int32: position among the graph's nodes as given; -1 for an added node
    node_features: np.ndarray  # [N, len(schema.node)] float64
    graph_features: np.ndarray  # [G, len(schema.graph)] float64
    step_features: np.ndarray  # [S, len(schema.step)] float64
    node_step: np.ndarray | None = None  # [N] int32: each node's time step, counted within the graph
    node_name: pa.Array | None = None  # [N] text or int64, null for an added node; None names nodes by `node_row`
    graph_name: pa.Array | None = None  # [G] text; None names graphs by position

    def __len__(self) -> int:
        return len(self.node_ptr) - 1

    def ptr(self, level: str) -> np.ndarray:
        """[G + 1] where each graph's rows begin, in the arrays of this level."""
        if level == "graph":
            return np.arange(len(self) + 1)
        return getattr(self, f"{level}_ptr")

    @cached_property
    def edge_index(self) -> np.ndarray:
        """[2, E] int64, with nodes counted across all the graphs."""
        index = np.empty((2, len(self.source)), dtype=np.int64)
        shifted(self.source, self.edge_ptr, self.node_ptr, out=index[0])
        shifted(self.target, self.edge_ptr, self.node_ptr, out=index[1])
        return index

    @cached_property
    def topology(self) -> Topology:
        return Topology.of(self.edge_index, self.node_ptr)

    @cached_property
    def reward(self) -> np.ndarray:
        """[E] what taking each edge adds: its own reward and its target's."""
        if not self.node_reward.any():
            return self.edge_reward + 0.0
        return self.edge_reward + self.node_reward[self.edge_index[1]]

    def with_values(self, **fields: Any) -> Packed:
        """Like `replace`, for fields that are no part of the shape, so that what was worked out from it is kept."""
        changed = replace(self, **fields)
        for cached in ("edge_index", "topology"):
            if cached in vars(self):
                vars(changed)[cached] = vars(self)[cached]
        return changed

    @property
    def partial(self) -> bool:
        """Whether the reward of some edge was not observed."""
        return bool(np.isnan(self.reward).any())

    def completed(self, estimates: np.ndarray | float) -> Packed:
        """With `estimates` [E] standing in for each `reward` that was not observed. It is for training alone."""
        reward = np.where(np.isnan(self.reward), estimates, self.reward)
        return self.with_values(edge_reward=reward, node_reward=np.zeros_like(self.node_reward))

    def graph_names(self) -> pa.Array:
        if self.graph_name is not None:
            return self.graph_name
        return pa.array(np.arange(len(self))).cast(pa.large_string())

    def node_names(self, nodes: np.ndarray) -> pa.Array:
        """The user's ids of these nodes; null for an added one."""
        if self.node_name is not None:
            return self.node_name.take(nodes).cast(pa.large_string())
        rows = self.node_row[nodes]
        return pa.array(rows, mask=rows < 0).cast(pa.large_string())

    def take(self, graphs: Sequence[int] | np.ndarray) -> Packed:
        """A copy, in memory, of the graphs at these positions. Unnamed graphs are named by those positions."""
        graphs = np.asarray(graphs, dtype=np.int64)
        taken: dict[str, Any] = {}
        for level, names in FIELDS.items():
            rows = graphs
            if level != "graph":
                ptr = self.ptr(level)
                taken[f"{level}_ptr"], rows = spans(ptr[graphs], ptr[graphs + 1])
            for name in names:
                taken[name] = take_rows(getattr(self, name), rows)
        if self.graph_name is None:
            taken["graph_name"] = pa.array(graphs).cast(pa.large_string())
        return Packed(self.schema, **taken)

    def repeated(self, times: int) -> Packed:
        """Unnamed graphs, all of them over and over. It is several times quicker than `take`."""
        fields: dict[str, Any] = {}
        for level, names in FIELDS.items():
            if level != "graph":
                fields[f"{level}_ptr"] = pointers(np.tile(np.diff(self.ptr(level)), times))
            for name in names:
                values = getattr(self, name)
                if isinstance(values, np.ndarray):
                    fields[name] = np.concatenate([values] * times)
        return Packed(self.schema, **fields)

    def chunks(self, edges: int = 1_000_000) -> Iterator[Packed]:
        """Every graph in order, in runs of about this many edges."""
        first = 0
        while first < len(self):
            fitting = int(np.searchsorted(self.edge_ptr, self.edge_ptr[first] + edges, "right")) - 1
            last = max(first + 1, fitting)
            if last - first == len(self):
                yield self
            else:
                yield self.take(np.arange(first, last))
            first = last


def pointers(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """[len(counts) + 1] int64: where each run begins, then the total."""
    ptr = np.zeros(len(counts) + 1, dtype=np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=ptr[1:])  # It starts several times quicker than `cumsum`.
    return ptr


def shifted(values: np.ndarray, ptr: np.ndarray, by: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """int64: each run `values[ptr[g]:ptr[g + 1]]`, plus `by[g]`."""
    if out is None:
        out = np.empty(len(values), dtype=np.int64)
    _shift(np.asarray(values), np.array(ptr), np.array(by), out)
    return out


@kernel
def _shift(values: np.ndarray, ptr: np.ndarray, by: np.ndarray, out: np.ndarray) -> None:
    if ptr[-1] != len(values):
        raise ValueError("The runs do not cover the values.")
    for run in range(len(ptr) - 1):
        shift = by[run]
        for at in edge_range(ptr[run], ptr[run + 1]):
            out[at] = values[at] + shift


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ranges `starts[i]:stops[i]` end to end: their pointers, and the positions."""
    ptr = pointers(stops - starts)
    return ptr, np.arange(ptr[-1]) + np.repeat(starts - ptr[:-1], stops - starts)


def take_rows(values: Any, rows: np.ndarray) -> Any:
    if values is None:
        return None
    if isinstance(values, np.ndarray):
        return np.asarray(values).take(rows, axis=0)  # `asarray` makes a memory map's rows a plain array.
    return values.take(rows)


def concatenate(parts: Sequence[Packed]) -> Packed:
    """The graphs of all the parts, which share a schema. Names are kept where every part has them."""
    joined: dict[str, Any] = {}
    for level, names in FIELDS.items():
        if level != "graph":
            joined[f"{level}_ptr"] = pointers(np.concatenate([np.diff(part.ptr(level)) for part in parts]))
        for name in names:
            arrays = [getattr(part, name) for part in parts]
            if any(array is None for array in arrays):
                continue
            if isinstance(arrays[0], np.ndarray):
                joined[name] = np.concatenate(arrays)
            else:
                joined[name] = pa.concat_arrays(arrays)
    return Packed(parts[0].schema, **joined)
