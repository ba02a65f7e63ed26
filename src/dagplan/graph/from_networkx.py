"""Reading a networkx graph's attributes as the columns of tables."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, check_choice, listing
from dagplan.core.schema import MARKS, Column
from dagplan.graph.attributes import FEATURES

NESTED = (tuple, list, dict, set, np.ndarray)  # attributes that are no features, such as a position


def networkx_attributes(graph: Any, columns: Mapping[str, str], aliases: Mapping[str, str]) -> dict[str, Any]:
    """The `DAG` constructor's attributes for a networkx graph. Edges are counted in the order of `graph.edges`."""
    if not graph.is_directed():
        raise InputError("The networkx graph must be directed: a DiGraph or a MultiDiGraph.")
    position = {node: i for i, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    given: dict[str, Any] = {"node_name": list(graph), "name": graph.name or None}
    given["edge_index"] = np.array([[position[edge[side]] for edge in edges] for side in (0, 1)], dtype=np.int64)
    records = {
        "edge": [data for _, _, data in edges],
        "node": [data for _, data in graph.nodes(data=True)],
        "graph": [{key: value for key, value in graph.graph.items() if key not in ("name", "split")}],
    }
    present = {key for rows in records.values() for row in rows for key in row}
    for theirs in columns.values():
        check_choice("attribute", theirs, map(str, present))
    ours = {theirs: name for name, theirs in {**aliases, **columns}.items() if theirs in present}
    unread = {"split", "graph", *(name.lower() for name in ours.values())}
    for level, rows in records.items():
        features = {}
        for key in sorted({key for row in rows for key in row}, key=str):
            name, cells = str(ours.get(key, key)), [row.get(key) for row in rows]
            if (key not in ours and name.lower() in unread) or any(isinstance(cell, NESTED) for cell in cells):
                continue
            if name.lower() in ("reward", "cost"):
                if level != "graph":  # As in the tables, a node that states no reward has none.
                    blank = 0.0 if level == "node" else np.nan
                    given[f"{level}_{name.lower()}"] = [blank if cell is None else cell for cell in cells]
            elif level == "node" and name.lower() in ("start", "end"):
                given[name.lower()] = np.array([_mark(name, cell) for cell in cells])
            else:
                column, values = _feature(name, cells)
                features[column] = values
        if features:
            given[f"{level}_columns"], given[FEATURES[level]] = list(features), np.array(list(features.values())).T
    return given


def _mark(name: str, cell: Any) -> bool:
    word = "0" if cell is None or cell != cell else str(cell).strip().lower()
    if word not in MARKS:
        raise InputError(f"Node attribute {name!r} marks the {name}s, so it must be true or false, not {cell!r}.")
    return bool(MARKS[word])


def _feature(name: str, cells: list[Any]) -> tuple[Column, list[float]]:
    present = [cell for cell in cells if cell is not None and not (isinstance(cell, float) and np.isnan(cell))]
    if all(isinstance(cell, Real | np.bool_) for cell in present):
        return Column(name), [np.nan if cell is None else float(cell) for cell in cells]
    if not all(isinstance(cell, str) for cell in present):
        kinds = listing(sorted({type(cell).__name__ for cell in present}))
        raise InputError(f"Attribute {name!r} must hold all numbers or all text, but it holds: {kinds}.")
    codes = {label: float(code) for code, label in enumerate(sorted(set(present)))}
    return Column(name, tuple(codes)), [codes.get(cell, np.nan) for cell in cells]
