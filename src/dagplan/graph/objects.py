"""Graphs that are handed over as Python objects."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch_geometric.data import Batch, Data

from dagplan.core.build import pack
from dagplan.core.conform import conform, union
from dagplan.core.errors import InputError, check_choice
from dagplan.core.packed import Packed
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Graphs, Positions
from dagplan.graph.attributes import SEVERAL, as_list, raw_graphs, without_features, without_rewards
from dagplan.graph.cells import Survey
from dagplan.graph.dag import DAG, join, to_packed
from dagplan.graph.from_networkx import Network, check_not_merged, is_networkx, read_network

CHUNK_EDGES = 100_000
KEPT_EDGES = 5_000_000  # Graphs with no more edges than this in all are converted once, and kept.


class Objects:
    """A list or PyG dataset of `DAG`, `Data` or networkx graphs, converted on demand.

    Args:
        items: The graphs, a `Batch` of them, or one.
        columns: Our names mapped to those of networkx attributes.
        aliases: The same, for attributes that need not be present.
        features: The networkx attributes to take as features; by default, all. If empty, no graph has any.
        categorical: The networkx attributes whose numbers are really labels.
        like: A trained model's columns, which networkx graphs are then read for, in place of the last two.
    """

    def __init__(
        self,
        items: Any,
        columns: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
        *,
        features: Sequence[str] | None = None,
        categorical: Sequence[str] = (),
        like: Schema | None = None,
    ) -> None:
        if isinstance(items, Batch):
            items = items.to_data_list()
        elif isinstance(items, Data) or is_networkx(items):
            items = [items]
        elif isinstance(items, Iterable) and not hasattr(items, "__len__"):
            items = list(items)
        if not hasattr(items, "__getitem__"):
            raise InputError(f"Expected a path, a table, a graph or a list of graphs, not {type(items).__name__}.")
        if (columns or features or categorical) and len(items) and not is_networkx(items[0]):
            refuse_options(columns, features, categorical)
        self.items = items
        self.columns = columns or {}
        self.aliases = aliases or {}
        self.features = features
        self.categorical = categorical
        self.notes: tuple[str, ...] = ()  # the networkx attributes that were left out
        self.rewarded = True  # whether the rewards of `Data` and networkx graphs are read
        self._featureless = like is None and features is not None and not features and not categorical
        self._network_schema = Schema() if self._featureless else like
        self._schema: Schema | None = None

    def __len__(self) -> int:
        return len(self.items)

    @property
    def schema(self) -> Schema:
        return self._schema or self.take([0]).schema

    def take(self, graphs: Positions) -> Packed:
        positions = [int(position) for position in graphs]
        return self._pack(positions, [self._read(position) for position in positions])

    def chunks(self, bare: bool = False) -> Iterator[tuple[Packed, list[Any]]]:
        """Every graph in order, in runs, beside the items themselves. A lazy dataset reads each item once.

        `bare` saves time by leaving out the nodes' names, for a caller that takes them from the items.
        """
        positions: list[int] = []
        items = []
        size = 0
        for position in range(len(self)):
            positions.append(position)
            items.append(self._read(position))
            size += 1 + _edge_count(items[-1])
            if size >= CHUNK_EDGES or position == len(self) - 1:
                yield self._pack(positions, items, bare), items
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
        kept = []
        schemas = []
        splits = []
        edges = 0
        for chunk, items in self.chunks():
            schemas.append(chunk.schema)
            splits += [getattr(item, "split", None) for item in items]
            edges += chunk.edge_ptr[-1]
            kept.append(chunk)
            if self._redrawn or edges > KEPT_EDGES:
                kept.clear()
        self._schema = union(schemas)
        graphs: Graphs = join(kept) if kept else self
        return graphs, _split_positions(splits)

    def _read(self, position: int) -> Any:
        """The item, with a networkx graph read into a `Network`."""
        item = self.items[position]
        if not is_networkx(item):
            return item
        if self._network_schema is None:
            self._settle_networks(position, item)
        return self._network(position, item)

    def _network(self, position: int, graph: Any) -> Network:
        try:
            network = read_network(graph, self.columns, self.aliases, self._network_schema)
        except InputError as error:
            raise _at(position, error) from None
        if len(self) == 1:
            named = self._network_schema.names if self._network_schema else self.features
            check_not_merged(graph, network, {**self.aliases, **self.columns}, [*(named or ()), *self.categorical])
        return network

    def _settle_networks(self, known_position: int, known_item: Any) -> None:
        """What an attribute holds shows only in all the graphs together. What is read is kept, if it is small."""
        survey = Survey(self.features, self.categorical)
        kept = []
        edges = 0
        for position in range(len(self)):
            item = known_item if position == known_position else self.items[position]
            if is_networkx(item):
                item = self._network(position, item)
                survey.add(item.cells)
            edges += _edge_count(item)
            if edges <= KEPT_EDGES:
                kept.append(item)
        self._network_schema = survey.schema()
        self.notes = tuple(survey.notes)
        if len(kept) == len(self) and not self._redrawn:
            self.items = kept

    @property
    def _redrawn(self) -> bool:
        """A dataset's transform may be random, so what it gave once cannot be kept."""
        return getattr(self.items, "transform", None) is not None

    def _pack(self, positions: list[int], items: list[Any], bare: bool = False) -> Packed:
        try:
            packed = self._convert(items, bare)
        except InputError:
            for position, item in zip(positions, items, strict=True):  # Find the one to blame.
                try:
                    self._convert([item], bare=False)
                except InputError as error:
                    raise _at(position, error) from None
            raise
        if packed.graph_name is None:
            packed = packed.with_values(graph_name=pa.array(list(map(str, positions)), pa.large_string()))
        if self._schema is None:
            return packed
        return conform(packed, self._schema)

    def _convert(self, items: list[Any], bare: bool) -> Packed:
        if any(isinstance(item, DAG) for item in items):
            return join(self._convert_one(item, bare) for item in items)
        attributes = [self._attributes(item, bare) for item in items]
        if not self.rewarded:
            attributes = [without_rewards(given) for given in attributes]
        return pack(raw_graphs(attributes))

    def _convert_one(self, item: Any, bare: bool) -> Packed:
        if not isinstance(item, DAG):
            return self._convert([item], bare)
        packed = to_packed(item, node_names=not bare, features=not self._featureless)
        if len(packed) > 1:
            raise InputError(SEVERAL)
        return packed

    def _attributes(self, item: Any, bare: bool) -> dict[str, Any]:
        if isinstance(item, Network):
            given = item.attributes(self._network_schema or Schema())
            if bare:
                given["num_nodes"] = len(given.pop("node_name"))
            return given
        if not isinstance(item, Data):
            raise InputError(f"Expected a DAG, a PyG Data or a networkx graph, not {type(item).__name__}.")
        if self._featureless:
            return without_features(item.to_dict())
        return item.to_dict()


def node_labels(item: Any) -> Any:
    """The user's own objects for a graph's nodes, by `node_row`, or None. Packed arrays hold only their text."""
    if isinstance(item, Network):
        return item.structure["node_name"]
    names = getattr(item, "node_name", None)
    if names is None:
        return None
    if isinstance(item, DAG):
        return dict(zip(item.node_row.tolist(), names, strict=True))
    return as_list(names)


def refuse_options(columns: Any, features: Any = None, categorical: Any = None) -> None:
    """For graphs that bring their columns with them."""
    if columns:
        raise InputError(
            "The option columns applies to tables and networkx graphs. Give it to read_dags, or name a Data's "
            "columns in its edge_columns, node_columns and graph_columns."
        )
    if features is not None or categorical:
        raise InputError("features and categorical apply to tables and networkx graphs; these bring their own columns.")


def _at(position: int, error: InputError) -> InputError:
    return InputError(f"Graph at position {position}: {error}")


def _edge_count(item: Any) -> int:
    """0 for anything that is no graph, which converting will refuse."""
    if isinstance(item, Network):
        return item.structure["edge_index"].shape[1]
    return math.prod(np.shape(getattr(item, "edge_index", ()))) // 2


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
