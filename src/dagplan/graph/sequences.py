"""Sequences of graphs: read from tables, or handed over as Python objects."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
import pyarrow as pa
from torch_geometric.data import Batch, Data

from dagplan.core.build import pack
from dagplan.core.conform import conform, union
from dagplan.core.errors import InputError, check_choice
from dagplan.core.packed import Packed
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Graphs, Positions, Subset, in_chunks
from dagplan.graph.attributes import networkx_attributes, raw_graphs
from dagplan.graph.dag import DAG, join, to_batch, to_dag, to_packed
from dagplan.tables.read import read_tables

KEPT_EDGES = 5_000_000


class DAGs(Sequence[DAG]):
    """A sequence that makes each `DAG` when asked for it, so that it may be larger than memory."""

    def __init__(self, graphs: Graphs, split: np.ndarray | None = None) -> None:
        self.graphs = graphs
        self.split = split  # [G] positions in SPLITS, when the tables have a split column

    def __len__(self) -> int:
        return len(self.graphs)

    @overload
    def __getitem__(self, at: int) -> DAG: ...
    @overload
    def __getitem__(self, at: slice) -> "DAGs": ...
    def __getitem__(self, at: int | slice) -> "DAG | DAGs":
        if isinstance(at, slice):
            positions = np.arange(*at.indices(len(self)))
            return DAGs(Subset(self.graphs, positions), None if self.split is None else self.split[at])
        dag = to_dag(self.graphs.take([range(len(self))[at]]))
        if self.split is not None:
            dag.split = SPLITS[self.split[at]]
        return dag

    def __repr__(self) -> str:
        return f"DAGs({len(self)})"


def read_dags(
    path: Any,
    *,
    features: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    categorical: Sequence[str] = (),
) -> DAGs:
    """The graphs in an edges file, a folder of tables, a pandas frame, or a mapping from table names to frames.

    `features` selects feature columns, `columns` maps our column names to yours, and `categorical` names columns of
    numbers that are really labels. Rewards may be absent, as for planning.
    """
    tables = read_tables(path, features=features, columns=columns, categorical=categorical, rewards="if present")
    return DAGs(tables.graphs, tables.split)


def is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | Mapping) or hasattr(source, "iloc")


def is_networkx(source: Any) -> bool:
    return hasattr(source, "adj") and hasattr(source, "is_multigraph")


class Objects:
    """A list or PyG dataset of `DAG`, `Data` or networkx graphs, converted on demand."""

    def __init__(
        self, items: Any, columns: Mapping[str, str] | None = None, aliases: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(items, Batch):
            items = items.to_data_list()
        elif isinstance(items, Data) or is_networkx(items):
            items = [items]
        elif isinstance(items, Iterable) and not hasattr(items, "__len__"):
            items = list(items)
        if not hasattr(items, "__getitem__"):
            raise InputError(f"Expected a path, a table, a graph or a list of graphs, not {type(items).__name__}.")
        if columns and len(items) and not is_networkx(items[0]):
            refuse_mapping(columns)
        self.items = items
        self.columns = columns or {}
        self.aliases = aliases or {}
        self._schema: Schema | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def schema(self) -> Schema:
        return self._schema or self.take([0]).schema

    def survey(self) -> tuple[Graphs, np.ndarray | None]:
        """Check every graph, so that faults show before training, and settle one schema for all.

        Returns the graphs, converted once and for all if they are few enough, and each one's position in `SPLITS` if
        they have a `split` attribute.
        """
        if not len(self):
            raise InputError("There are no graphs.")
        kept: list[Packed] = []
        schemas, edges = [], 0
        for chunk in in_chunks(self):
            schemas.append(chunk.schema)
            edges += chunk.edge_ptr[-1]
            kept = [*kept, chunk] if edges <= KEPT_EDGES else []
        self._schema = union(schemas)
        redrawn = getattr(self.items, "transform", None) is not None  # A transform may be random.
        return join(kept) if kept and not redrawn else self, self._splits()

    def _splits(self) -> np.ndarray | None:
        def label(item: Any) -> Any:
            if not is_networkx(item):
                return getattr(item, "split", None)
            return item.graph.get("split") or next((split for *_, split in item.edges(data="split")), None)

        stated = [label(self.items[position]) for position in range(len(self))]
        if None in stated:
            if stated.count(None) < len(stated):
                raise InputError(f"The graph at position {stated.index(None)} has no split, though others have.")
            return None
        labels = [str(name).lower() for name in stated]
        for name in set(labels):
            check_choice("split", name, SPLITS)
        return np.array([SPLITS.index(name) for name in labels])

    def take(self, graphs: Positions) -> Packed:
        positions = [int(position) for position in graphs]
        items = [self.items[position] for position in positions]
        try:
            packed = self._convert(items)
        except InputError:
            for position, item in zip(positions, items, strict=True):
                try:
                    self._convert([item])
                except InputError as error:
                    raise InputError(f"Graph at position {position}: {error}") from None
            raise
        if packed.graph_name is None:
            packed = replace(packed, graph_name=pa.array(map(str, positions), pa.large_string()))
        return packed if self._schema is None else conform(packed, self._schema)

    def _convert(self, items: list[Any]) -> Packed:
        if all(isinstance(item, Data) and not isinstance(item, DAG) for item in items):
            return pack(raw_graphs([item.to_dict() for item in items]))
        return join(to_packed(self._dag(item)) for item in items)

    def _dag(self, item: Any) -> DAG:
        if not (isinstance(item, Data) or is_networkx(item)):
            raise InputError(f"Expected a DAG, a PyG Data or a networkx graph, not {type(item).__name__}.")
        return (
            DAG.from_data(item)
            if isinstance(item, Data)
            else DAG(**networkx_attributes(item, self.columns, self.aliases))
        )

    def node_labels(self, position: int) -> Sequence[Any] | None:
        """The user's own objects for a graph's nodes, by `node_row`; packed arrays hold only their text."""
        item = self.items[position]
        if is_networkx(item):
            return list(item)
        if isinstance(item, DAG) and "node_name" in item:
            return dict(zip(item.node_row.tolist(), item.node_name, strict=True))  # type: ignore[return-value]
        return getattr(item, "node_name", None)


def graphs_of(
    dags: Any,
    columns: Mapping[str, str] | None = None,
    like: Schema | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Graphs:
    """Whatever a user passes for `dags`."""
    if is_table(dags):
        if like is None:
            return read_dags(dags, features=(), columns=columns).graphs
        return read_tables(dags, columns=columns, aliases=aliases, like=like, rewards="optional").graphs
    if not isinstance(dags, DAGs):
        return Objects(dags, columns, aliases)
    refuse_mapping(columns)
    return dags.graphs


def refuse_mapping(columns: Mapping[str, str] | None) -> None:
    if columns:
        raise InputError(
            "The option columns applies to tables and networkx graphs. Give it to read_dags, or name a Data's "
            "columns in its edge_columns, node_columns and graph_columns."
        )


def as_batch(dags: Any) -> DAG:
    """One DAG, or batch of them, that holds all of `dags`."""
    if isinstance(dags, DAG):
        return dags
    graphs = graphs_of(dags)
    return to_batch(graphs.take(np.arange(len(graphs))))
