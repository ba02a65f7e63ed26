"""Reading a networkx graph's attributes as the columns of tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.conform import check_present
from dagplan.core.errors import InputError, check_choice, listing
from dagplan.core.schema import MARKS, Schema
from dagplan.graph.attributes import FEATURES
from dagplan.graph.cells import Cells, encode, label, number, plain
from dagplan.tables.layout import Header, Options, column_key
from dagplan.tables.merged import check_one_graph
from dagplan.tables.typed import FrameSheet

Records = Mapping[str, list[Mapping[Any, Any]]]  # by level: the attributes of each edge, of each node, of the graph


@dataclass(frozen=True)
class Network:
    """What a networkx graph holds. Edges are counted in the order of `graph.edges`."""

    structure: dict[str, Any]  # the `DAG` constructor's arguments, but for the features
    cells: Cells
    split: Any = None

    def attributes(self, schema: Schema) -> dict[str, Any]:
        """The `DAG` constructor's arguments, with the columns of `schema` as features."""
        given = dict(self.structure)
        rows = {"edge": given["edge_index"].shape[1], "node": len(given["node_name"]), "graph": 1}
        for level, key in FEATURES.items():
            columns = schema.columns(level)
            if not columns:
                continue
            check_present(level, list(self.cells[level]), columns)
            by_name = {name.lower(): cells for name, cells in self.cells[level].items()}
            absent = [None] * rows[level]
            given[key] = np.array([encode(by_name.get(column.name.lower(), absent), column) for column in columns]).T
            given[f"{level}_columns"] = columns
        return given


def is_networkx(source: Any) -> bool:
    return hasattr(type(source), "is_multigraph")


def read_network(
    graph: Any, columns: Mapping[str, str], aliases: Mapping[str, str], wanted: Schema | None = None
) -> Network:
    """`columns` and `aliases` map our names to the graph's. Features that `wanted` lacks are not read."""
    if not graph.is_directed():
        raise InputError("The networkx graph must be directed: a DiGraph or a MultiDiGraph.")
    position = {node: at for at, node in enumerate(graph)}
    edges = [*graph.edges(data=True)]  # `list` would first count them, which is as slow.
    sources = [position[source] for source, _, _ in edges]
    targets = [position[target] for _, target, _ in edges]
    structure = {"edge_index": np.array([sources, targets], dtype=np.int64), "node_name": list(graph)}
    if graph.name:
        structure["name"] = graph.name
    records: Records = {
        "edge": [data for _, _, data in edges],
        "node": [data for _, data in graph.nodes(data=True)],
        "graph": [{key: value for key, value in graph.graph.items() if key != "name"}],
    }

    cells: Cells = {level: {} for level in records}
    stated: dict[str, set[Any]] = {"graph": set(), "split": set()}
    for level, key, name in _names(records, columns, aliases):
        word = name.lower()
        values = [row.get(key) for row in records[level]]
        if word in ("reward", "cost"):
            if level != "graph":
                structure[f"{level}_{word}"] = _rewards(level, key, values)
        elif word in ("start", "end") and level == "node":
            structure[word] = np.array([_mark(name, value) for value in values])
        elif word in stated:
            stated[word].update(plain(value) for value in values)
        elif wanted is None or any(column.name.lower() == word for column in wanted.columns(level)):
            cells[level][name] = values
        else:
            cells[level][name] = []  # Only its name is needed, for messages.
    _only_value("graph", stated["graph"])
    return Network(structure, cells, _only_value("split", stated["split"]))


def check_not_merged(graph: Any, network: Network, columns: Mapping[str, str], features: Iterable[str]) -> None:
    """Refuse a graph whose edges are those of many, such as all the trips of a frame, by the rule for tables.

    `features` are the attributes that the user or a model calls features.
    """
    source, target = network.structure["edge_index"]
    if not network.cells["edge"] or "graph" in columns:
        return
    # Merged graphs either repeat each other's edges or lie apart. Others are spared the slower look at their labels.
    pairs = len(np.unique(source * len(graph) + target))
    starts = len(np.setdiff1d(source, target))
    if pairs >= 0.95 * len(source) and starts < 2:
        return
    table = {"source": pa.array(source), "target": pa.array(target)}
    for name in network.cells["edge"]:
        values = graph.edges(data=columns.get(name, name))
        table.setdefault(name, pa.array([label(value) for *_, value in values], pa.string()))
    header = Header("edges", FrameSheet(pa.table(table), "The networkx graph"), Options(), [])
    try:
        check_one_graph(header, {column_key(name) for name in features}, [])
    except InputError as error:
        raise InputError(f"{error} Several networkx graphs are passed as a list.") from None


def _names(records: Records, columns: Mapping[str, str], aliases: Mapping[str, str]) -> list[tuple[str, Any, str]]:
    """Each attribute's level, its key, and our name for it. One whose name is taken by a mapped one is left out."""
    keys = {level: set().union(*rows) for level, rows in records.items()}
    present = set().union(*keys.values())
    for theirs in filter(None, columns.values()):  # An empty name says that there is no such attribute.
        check_choice("attribute", theirs, map(str, present))
    ours = {theirs: name for name, theirs in {**aliases, **columns}.items() if theirs in present}
    absent = [name for name, theirs in columns.items() if not theirs]
    taken = {name.lower() for name in (*ours.values(), *absent)}
    names = []
    for level in records:
        for key in sorted(keys[level], key=str):
            if key in ours:
                names.append((level, key, ours[key]))
            elif str(key).lower() not in taken:
                names.append((level, key, str(key)))
    return names


def _rewards(level: str, key: Any, values: list[Any]) -> np.ndarray:
    """As in the tables, a node that states no reward has none, and an edge must state one."""
    if set(map(type, values)) <= {int, float}:
        return np.array(values, dtype=np.float64)
    blank = 0.0 if level == "node" else np.nan
    rewards = []
    for value in values:
        reward = blank if value is None else number(plain(value))
        if reward is None:
            raise InputError(f"The {level} attribute {key!r} must hold numbers, not {value!r}.")
        rewards.append(reward)
    return np.array(rewards, dtype=np.float64)


def _mark(name: str, value: Any) -> bool:
    cell = plain(value)
    word = "0" if cell is None else str(cell).lower()
    if word not in MARKS:
        raise InputError(f"Node attribute {name!r} marks the {name}s, so it must be true or false, not {value!r}.")
    return bool(MARKS[word])


def _only_value(name: str, values: set[Any]) -> Any:
    values.discard(None)
    if len(values) > 1:
        raise InputError(
            f"This networkx graph holds several graphs, as its attribute {name!r} has the values "
            f"{listing(sorted(values, key=str))}. Pass a list with one graph for each."
        )
    return next(iter(values), None)
