"""Sequences of graphs: read from tables, or handed over as Python objects."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pyarrow as pa
from torch_geometric.data import Batch, Data

from dagplan.core.build import pack
from dagplan.core.conform import conform, union
from dagplan.core.errors import InputError, check_choice
from dagplan.core.packed import Packed
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Graphs, Positions, Subset
from dagplan.graph.attributes import array, as_list, raw_graphs
from dagplan.graph.dag import DAG, join, to_batch, to_dag, to_packed
from dagplan.graph.from_networkx import networkx_attributes
from dagplan.tables.read import read_tables

CHUNK_EDGES = 100_000
KEPT_EDGES = 5_000_000  # Python objects with no more edges than this in all are converted once, and kept.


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
            split = None if self.split is None else self.split[at]
            return DAGs(Subset(self.graphs, positions), split)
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

    def take(self, graphs: Positions) -> Packed:
        positions = [int(position) for position in graphs]
        return self._pack(positions, [self.items[position] for position in positions])

    def chunks(self) -> Iterator[tuple[Packed, list[Any]]]:
        """Every graph in order, in runs, beside the items themselves. A lazy dataset reads each item once."""
        positions: list[int] = []
        items = []
        size = 0
        for position in range(len(self)):
            positions.append(position)
            items.append(self.items[position])
            size += 1 + _edge_count(items[-1])
            if size >= CHUNK_EDGES or position == len(self) - 1:
                yield self._pack(positions, items), items
                positions = []
                items = []
                size = 0

    def survey(self) -> tuple[Graphs, np.ndarray | None]:
        """Check every graph, so that faults show before training, and settle one schema for all.

        Returns the graphs, converted once and for all if they are few enough, and each one's position in `SPLITS` if
        they have a `split` attribute.
        """
        if not len(self):
            raise InputError("There are no graphs.")
        keeping = getattr(self.items, "transform", None) is None  # A transform may be random.
        kept = []
        schemas = []
        splits = []
        edges = 0
        for chunk, items in self.chunks():
            schemas.append(chunk.schema)
            splits += [_stated_split(item) for item in items]
            edges += chunk.edge_ptr[-1]
            kept.append(chunk)
            if not keeping or edges > KEPT_EDGES:
                kept.clear()
        self._schema = union(schemas)
        graphs: Graphs = join(kept) if kept else self
        return graphs, _split_positions(splits)

    def _pack(self, positions: list[int], items: list[Any]) -> Packed:
        try:
            packed = self._convert(items)
        except InputError:
            for position, item in zip(positions, items, strict=True):  # Find the one to blame.
                try:
                    self._convert([item])
                except InputError as error:
                    raise InputError(f"Graph at position {position}: {error}") from None
            raise
        if packed.graph_name is None:
            packed = packed.with_values(graph_name=pa.array(list(map(str, positions)), pa.large_string()))
        if self._schema is None:
            return packed
        return conform(packed, self._schema)

    def _convert(self, items: list[Any]) -> Packed:
        if all(isinstance(item, Data) and not isinstance(item, DAG) for item in items):
            return pack(raw_graphs([item.to_dict() for item in items]))
        return join(self._convert_one(item) for item in items)

    def _convert_one(self, item: Any) -> Packed:
        if isinstance(item, Data):
            return to_packed(DAG.from_data(item))
        if is_networkx(item):
            return pack(raw_graphs([networkx_attributes(item, self.columns, self.aliases)]))
        raise InputError(f"Expected a DAG, a PyG Data or a networkx graph, not {type(item).__name__}.")


def node_labels(item: Any) -> Any:
    """The user's own objects for a graph's nodes, by `node_row`, or None. Packed arrays hold only their text."""
    if is_networkx(item):
        return list(item)
    if "node_name" not in item:
        return None
    if isinstance(item, DAG):
        return dict(zip(item.node_row.tolist(), item.node_name, strict=True))
    return as_list(item.node_name)


def _edge_count(item: Any) -> int:
    """0 for anything that is no graph, which converting will refuse."""
    if is_networkx(item):
        return item.number_of_edges()
    if isinstance(item, Data) and "edge_index" in item:
        return array(item.edge_index).size // 2
    return 0


def _stated_split(item: Any) -> Any:
    if not is_networkx(item):
        return getattr(item, "split", None)
    on_edges = (split for *_, split in item.edges(data="split"))
    return item.graph.get("split") or next(on_edges, None)


def _split_positions(stated: list[Any]) -> np.ndarray | None:
    """[G] positions in `SPLITS`, or None if no graph states its split."""
    if stated.count(None) == len(stated):
        return None
    if None in stated:
        raise InputError(f"The graph at position {stated.index(None)} has no split, though others have.")
    names = [str(name).lower() for name in stated]
    for name in set(names):
        check_choice("split", name, SPLITS)
    return np.array([SPLITS.index(name) for name in names])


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
