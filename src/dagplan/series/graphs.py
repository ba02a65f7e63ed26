"""Packed graphs that have a time series: their columns by name, their time steps, and a schedule's first columns."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.packed import Packed
from dagplan.core.paths import Paths
from dagplan.core.schema import Column
from dagplan.series.features import Columns


def column(graphs: Packed, level: str, name: str) -> np.ndarray:
    """One feature column, as float64."""
    position = [column.name for column in graphs.schema.columns(level)].index(name)
    return getattr(graphs, f"{level}_features")[:, position].astype(np.float64)


def with_columns(graphs: Packed, level: str, columns: Columns, raw: Collection[str] = ()) -> Packed:
    """The graphs with these feature columns added. No network reads those that are named in `raw`."""
    features = getattr(graphs, f"{level}_features")
    features = np.column_stack([features, *columns.values()]).astype(features.dtype)
    added = tuple(Column(name, raw=name in raw) for name in columns)
    levels: dict[str, Any] = {level: graphs.schema.columns(level) + added}
    return replace(graphs, schema=replace(graphs.schema, **levels), **{f"{level}_features": features})


def node_steps(graphs: Packed) -> np.ndarray:
    """[N] each node's time step, counted across all the graphs."""
    return graphs.node_step + np.repeat(graphs.step_ptr[:-1], np.diff(graphs.node_ptr))


def edge_steps(graphs: Packed) -> np.ndarray:
    """[E] the time step at which each edge is chosen, counted across all the graphs."""
    return node_steps(graphs)[graphs.edge_index[0]]


def step_rewards(graphs: Packed, paths: Paths) -> np.ndarray:
    """For each of the paths' edges, what its time step adds: the reward of the node that it leaves, and its own."""
    return graphs.node_reward[graphs.edge_index[0, paths.edges]] + graphs.edge_reward[paths.edges]


def schedule(graphs: Packed, paths: Paths, columns: dict[str, Any]) -> pa.Table:
    """A row for each of the paths' edges: `graph`, `step`, `time` if the nodes are named by it, and then `columns`."""
    step = edge_steps(graphs)[paths.edges]
    rows = {"graph": graphs.graph_names().take(paths.graph), "step": step - graphs.step_ptr[paths.graph]}
    if graphs.node_name is None:
        return pa.table(rows | columns)
    rows["time"] = graphs.node_name.take(graphs.edge_index[0, paths.edges])
    # Steps with no timestamp lie past the end of the file.
    return pa.table(rows | columns).filter(rows["time"].is_valid())
