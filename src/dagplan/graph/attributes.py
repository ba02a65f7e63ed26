"""Reading tensors, PyG attributes and networkx graphs into raw arrays."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dagplan.core.build import RawGraphs, check_size
from dagplan.core.conform import union
from dagplan.core.errors import InputError, check_choice, listing
from dagplan.core.schema import MARKS, Column, Schema, Sense

FEATURES = {"edge": "edge_attr", "node": "x", "graph": "graph_attr"}
NESTED = (tuple, list, dict, set, np.ndarray)  # networkx attributes that are no features, such as a position
ATTRIBUTES = (
    *("edge_index", "num_nodes", "edge_reward", "edge_cost", "node_reward", "node_cost", "start", "end"),
    *("name", "node_name", *FEATURES.values(), *(f"{level}_columns" for level in FEATURES)),
)


def array(values: Any) -> np.ndarray:
    """A tensor on any device, or anything else that numpy reads, as an array."""
    if isinstance(values, torch.Tensor):
        if values.is_cpu and values.dtype is not torch.bfloat16 and not values.requires_grad:
            return values.numpy()
        return (values.float() if values.dtype is torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


def raw_graphs(graphs: Sequence[Mapping[str, Any]], *, strict: bool = False) -> RawGraphs:
    """Graphs given as the `DAG` constructor's attributes, with the same columns. `strict` refuses other attributes."""
    for key in graphs[0] if strict else ():
        check_choice("DAG attribute", key, ATTRIBUTES)
    parts = [_read({key: value for key, value in graph.items() if value is not None}) for graph in graphs]
    schemas = [part.pop("schema") for part in parts]
    if union(schemas) and len(set(schemas)) > 1:
        raise InputError("The graphs must list their columns in the same order.")
    joined: dict[str, Any] = parts[0]
    if len(parts) > 1:
        joined = {key: np.concatenate([part[key] for part in parts]) for key in joined}
    if all(graph.get("node_name") is not None for graph in graphs):
        names = [graph["node_name"] for graph in graphs]
        lists = [each.tolist() if hasattr(each, "tolist") else each for each in names]
        joined["node_name"] = pa.array([str(name) for each in lists for name in each], pa.large_string())
    if all(graph.get("name") is not None for graph in graphs):
        joined["graph_name"] = pa.array([str(graph["name"]) for graph in graphs], pa.large_string())
    return RawGraphs(schema=schemas[0], **joined)


def _read(given: Mapping[str, Any]) -> dict[str, Any]:
    if "edge_index" not in given:
        raise InputError("A graph needs an edge_index.")
    edge_index = array(given["edge_index"])
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}.")
    sized = [len(given[key]) for key in ("x", "node_reward", "node_cost", "node_name") if key in given]
    nodes = int(given.get("num_nodes", sized[0] if sized else edge_index.max(initial=-1) + 1))
    rows = {"edge": edge_index.shape[1], "node": nodes, "graph": 1}
    check_size("The graph", nodes, rows["edge"])
    if len(given.get("node_name", range(nodes))) != nodes:
        raise InputError(f"node_name has {len(given['node_name'])} names for {nodes} nodes.")

    words: list[Sense] = ["reward", "cost"]
    senses = [sense for sense in words if f"edge_{sense}" in given or f"node_{sense}" in given]
    if len(senses) > 1:
        raise InputError("Give rewards or costs, not both: a cost is a negated reward.")
    sense = senses[0] if senses else None
    source, target = edge_index if edge_index.size else edge_index.astype(np.int64)
    part = {"node_counts": [nodes], "edge_counts": [rows["edge"]], "source": source, "target": target}
    for level in ("edge", "node"):
        values = _table(given, f"{level}_{sense}", rows[level], np.float64)
        if values.shape[1] > 1:
            raise InputError(f"{level}_{sense} must have one value for each {level}, not {values.shape[1]}.")
        part[f"{level}_reward"] = values.sum(axis=1) * (-1 if sense == "cost" else 1)
    columns = {}
    for level, key in FEATURES.items():
        values = part[f"{level}_features"] = _table(given, key, rows[level], np.float32)
        names = given.get(f"{level}_columns", [f"{key}_{i}" for i in range(values.shape[1])])
        columns[level] = tuple(name if isinstance(name, Column) else Column(name) for name in names)
        if len({column.name.lower() for column in columns[level]}) != values.shape[1]:
            raise InputError(f"{level}_columns must give {values.shape[1]} distinct names, one for each of {key}'s.")
    marks = {key: _marks(given, key, nodes) for key in ("start", "end")}
    if "start" not in given and "end" not in given:
        _settle_lone_nodes(edge_index, marks, declared=bool(sized) or "num_nodes" in given)
    return part | marks | {"schema": Schema(**columns, sense=sense)}


def _settle_lone_nodes(edge_index: np.ndarray, marks: dict[str, np.ndarray], declared: bool) -> None:
    """By default a node with no edges is a start and an end, and so a whole path, which is seldom meant."""
    linked = np.zeros(len(marks["start"]), dtype=bool)
    if not edge_index.size or edge_index.dtype.kind not in "iu" or not len(linked):
        return
    linked.put(edge_index, True, mode="clip")  # Edges that are out of range are refused later.
    if linked.all():
        return
    if declared:
        lone = "A node with no edges counts as a path by itself. Remove it, or give the graph's start and end."
        return warnings.warn(lone, stacklevel=1)
    for key, ends in (("start", edge_index[1]), ("end", edge_index[0])):  # It is only a gap in the numbering.
        marks[key][:] = linked
        marks[key].put(ends, 0, mode="clip")


def _table(given: Mapping[str, Any], key: str, rows: int, dtype: type) -> np.ndarray:
    """[rows, *], with no columns if the attribute is absent."""
    if key not in given:
        return np.zeros((rows, 0), dtype=dtype)
    values = array(given[key])
    if values.dtype.kind not in "biuf":
        raise InputError(f"{key} must hold numbers, with NaN for a missing feature.")
    if values.ndim < 2:
        values = values.reshape((1, -1) if key == "graph_attr" else (-1, 1))
    if values.ndim != 2 or len(values) != rows:
        raise InputError(f"{key} has shape {list(array(given[key]).shape)}, where {rows} rows are needed.")
    return values.astype(dtype)


def _marks(given: Mapping[str, Any], key: str, nodes: int) -> np.ndarray:
    if key not in given:
        return np.full(nodes, -1, dtype=np.int8)
    chosen, marks = array(given[key]).reshape(-1), np.zeros(nodes, dtype=np.int8)
    if chosen.dtype == bool:
        fits = len(chosen) == nodes
    else:  # Repeats give away a mask of 0s and 1s, which would read as nodes 0 and 1.
        fits = chosen.dtype.kind in "iu" and len(set(chosen.tolist()) & set(range(nodes))) == len(chosen)
    if not fits:
        raise InputError(f"{key} must be a mask of {nodes} booleans, or distinct node positions below {nodes}.")
    marks[chosen] = 1
    return marks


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
