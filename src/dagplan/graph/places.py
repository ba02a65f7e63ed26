"""One graph, with the way between the user's ids of its nodes and their positions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dagplan.core.errors import InputError, printable
from dagplan.core.packed import Packed
from dagplan.core.schema import Schema
from dagplan.graph.dag import DAG, to_packed
from dagplan.graph.objects import Objects, node_labels
from dagplan.graph.sequences import graphs_of


class Place(str):
    """A name that several nodes share, as the copies of a junction do. It remembers which one is meant."""

    row: int  # that node's `node_row`


class Places(NamedTuple):
    graph: Packed
    ids: list[Any]  # [N] as in `Path.nodes`; None for an added node

    @staticmethod
    def of(given: Any, columns: Mapping[str, str] | None, like: Schema, aliases: Mapping[str, str]) -> Places:
        """From anything that `dagplan.solve` takes and that holds one graph."""
        if type(given) is DAG and not columns:  # It is checked already, and this way is several times quicker.
            graph = to_packed(given, names=False)
            return Places(graph, getattr(given, "node_name", None) or _rows(graph))

        source = graphs_of(given, columns, like, aliases)
        if len(source) != 1:
            raise InputError(f"A decision is made in one graph, and here are {len(source):,}. Pass one of them.")
        labels = None
        if isinstance(source, Objects):
            source.rewarded = False  # Halfway through a trip only some are known.
            graph, items = next(source.chunks())
            labels = node_labels(items[0])
        else:
            graph = source.take([0])
        if labels is not None:
            return Places(graph, [None if row is None else labels[row] for row in _rows(graph)])
        return Places(graph, _rows(graph) if graph.node_name is None else graph.node_name.to_pylist())

    def position(self, node: Any) -> int:
        """Of the node with this id, or of the start for None. Of a junction's copies, the first."""
        if node is None:
            return 0
        if isinstance(node, Place):
            for at in np.flatnonzero(self.graph.node_row == node.row).tolist():
                if _text(self.ids[at]) == node:
                    return at
        if isinstance(node, np.generic) or getattr(node, "shape", None) == ():
            node = node.item()
        if node not in self.ids and str(node) in self.ids:  # A table's ids are text.
            node = str(node)
        if node not in self.ids:
            raise InputError(f"Node {printable(repr(node))} is not in the graph, or is on no path to an end.")
        if self.graph.node_step is not None and self.ids.count(node) > 1:
            raise InputError(f"Several nodes are named {printable(repr(node))}. model.read names them apart.")
        return self.ids.index(node)

    def id(self, position: int) -> Any:
        """What `position` takes back to this very node. None for an added one."""
        name = self.ids[position]
        row = int(self.graph.node_row[position])
        if row < 0 or (name is not None and self.ids.count(name) == 1):
            return name
        place = Place(_text(name))
        place.row = row
        return place


def _text(name: Any) -> str:
    return "" if name is None else str(name)


def _rows(graph: Packed) -> list[int | None]:
    return [None if row < 0 else row for row in graph.node_row.tolist()]
