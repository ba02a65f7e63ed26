"""Reading tensors and PyG attributes into raw arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dagplan.core.build import RawGraphs, check_size
from dagplan.core.conform import union
from dagplan.core.errors import InputError, check_choice
from dagplan.core.schema import Column, Schema, Sense
from dagplan.graph.moving import on_cpu

FEATURES = {"edge": "edge_attr", "node": "x", "graph": "graph_attr"}
ATTRIBUTES = (
    *("edge_index", "num_nodes", "edge_reward", "edge_cost", "node_reward", "node_cost", "start", "end"),
    *("name", "node_name", "edge_attr", "x", "graph_attr", "edge_columns", "node_columns", "graph_columns"),
)
BY_NODE = ("x", "node_reward", "node_cost", "node_name")  # the attributes whose length is the number of nodes
SEVERAL = "This is a Batch of several graphs, where one is expected. Take them apart with to_data_list()."

Attributes = Mapping[str, Any]


def array(values: Any) -> np.ndarray:
    """A tensor on any device, or anything else that numpy reads, as an array."""
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    if not values.is_cpu:
        values = on_cpu(values)
    if values.dtype is torch.bfloat16:  # numpy has no such type
        values = values.float()
    if values.is_cpu and not values.requires_grad:  # `force` would take twice as long.
        return values.numpy()
    return values.numpy(force=True)


def as_list(values: Any) -> list[Any]:
    """Python's own objects, also from a tensor or an array."""
    return values.tolist() if hasattr(values, "tolist") else list(values)


def without_features(given: Attributes) -> dict[str, Any]:
    dropped = {*FEATURES.values(), *(f"{level}_columns" for level in FEATURES)}
    kept = {key: value for key, value in given.items() if key not in dropped}
    if "x" in given:
        kept.setdefault("num_nodes", len(given["x"]))
    return kept


def without_rewards(given: Attributes) -> dict[str, Any]:
    dropped = {f"{level}{sense}" for level in ("", "edge_", "node_") for sense in ("reward", "cost")}
    return {key: value for key, value in given.items() if key not in dropped}


def raw_graphs(graphs: Sequence[Attributes], *, strict: bool = False) -> RawGraphs:
    """Graphs given as the `DAG` constructor's attributes, with the same columns. `strict` refuses other attributes."""
    if strict:
        for key in graphs[0]:
            check_choice("DAG attribute", key, ATTRIBUTES)
    graphs = [{key: value for key, value in graph.items() if value is not None} for graph in graphs]
    schemas, parts = zip(*map(_read, graphs), strict=True)
    if len(set(schemas)) > 1:
        union(schemas)  # It names the columns that only some have.
        raise InputError("The graphs must list their columns in the same order.")

    fields = parts[0]
    if len(parts) > 1:
        fields = {key: np.concatenate([part[key] for part in parts]) for key in fields}
    if all("node_name" in graph for graph in graphs):
        names = [str(name) for graph in graphs for name in as_list(graph["node_name"])]
        fields["node_name"] = pa.array(names, pa.large_string())
    if all("name" in graph for graph in graphs):
        fields["graph_name"] = pa.array([str(graph["name"]) for graph in graphs], pa.large_string())
    return RawGraphs(schema=schemas[0], **fields)


def _read(given: Attributes) -> tuple[Schema, dict[str, Any]]:
    """One graph's schema, and its other fields of `RawGraphs`."""
    if "ptr" in given and "batch" in given and len(given["ptr"]) > 2:
        raise InputError(SEVERAL)
    edge_index = _edge_index(given)
    nodes = _node_count(given, edge_index)
    rows = {"edge": edge_index.shape[1], "node": nodes, "graph": 1}
    check_size("The graph", nodes, rows["edge"])
    fields = {"node_counts": [nodes], "edge_counts": [rows["edge"]], "source": edge_index[0], "target": edge_index[1]}

    given = _place_bare_rewards(given, rows)
    sense = _sense(given)
    for level in ("edge", "node"):
        values = _table(given, f"{level}_{sense}", rows[level])
        if values.shape[1] > 1:
            raise InputError(f"{level}_{sense} must have one value for each {level}, not {values.shape[1]}.")
        total = values.sum(axis=1)  # zeros, if the attribute is absent
        fields[f"{level}_reward"] = -total if sense == "cost" else total

    columns = {}
    for level, key in FEATURES.items():
        values = _table(given, key, rows[level])
        fields[f"{level}_features"] = values
        columns[level] = _columns(given, level, values.shape[1])

    marks = {key: _marks(given, key, nodes) for key in ("start", "end")}
    _rule_out_lone_nodes(edge_index, marks["start"], marks["end"])
    return Schema(**columns, sense=sense), fields | marks


def _edge_index(given: Attributes) -> np.ndarray:
    if "edge_index" not in given:
        raise InputError("A graph needs an edge_index.")
    edge_index = array(given["edge_index"])
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}.")
    if edge_index.size == 0:  # numpy reads empty lists as floats.
        return edge_index.astype(np.int64)
    if edge_index.dtype.kind not in "iu":
        raise InputError(f"Edges must name their nodes by whole numbers, not {edge_index.dtype}.")
    return edge_index


def _node_count(given: Attributes, edge_index: np.ndarray) -> int:
    lengths = [len(given[key]) for key in BY_NODE if key in given]
    if "num_nodes" in given:
        nodes = int(given["num_nodes"])
    elif lengths:
        nodes = lengths[0]
    else:
        nodes = int(edge_index.max(initial=-1)) + 1
    if "node_name" in given and len(given["node_name"]) != nodes:
        raise InputError(f"node_name has {len(given['node_name'])} names for {nodes} nodes.")
    return nodes


def _sense(given: Attributes) -> Sense | None:
    rewards = "edge_reward" in given or "node_reward" in given
    costs = "edge_cost" in given or "node_cost" in given
    if rewards and costs:
        raise InputError("Give rewards or costs, not both: a cost is a negated reward.")
    if rewards:
        return "reward"
    if costs:
        return "cost"
    return None


def _columns(given: Attributes, level: str, width: int) -> tuple[Column, ...]:
    key = FEATURES[level]
    names = given.get(f"{level}_columns", [f"{key}_{at}" for at in range(width)])
    columns = tuple(name if isinstance(name, Column) else Column(name) for name in names)
    if len({column.name.lower() for column in columns}) != width or len(columns) != width:
        raise InputError(f"{level}_columns must give {width} distinct names, one for each of {key}'s.")
    return columns


def _rule_out_lone_nodes(edge_index: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
    """Change the marks so that a node with no edges is on no path, unless it is stated to be a start and an end.

    By default it would be both, and so a whole path, which beats every real one that has a cost.
    """
    if len(start) < 2:
        return
    leaves = np.zeros(len(start), dtype=bool)
    entered = np.zeros(len(start), dtype=bool)
    leaves.put(edge_index[0], True, mode="clip")  # Edges that are out of range are refused later.
    entered.put(edge_index[1], True, mode="clip")
    linked = leaves | entered
    if linked.all():
        return
    lone = ~linked & ~((start > 0) & (end > 0))
    if lone.all():
        raise InputError(f"The graph has {len(start):,} nodes and no edges.")
    if start[0] < 0:
        start[:] = ~entered & ~lone
    if end[0] < 0:
        end[:] = ~leaves & ~lone


def _place_bare_rewards(given: Attributes, rows: Mapping[str, int]) -> Attributes:
    """Take a `Data`'s `reward` or `cost` for the edges' or the nodes'.

    PyG's `from_networkx` keeps that name, except that the edges' becomes `edge_cost` if the nodes have one too.
    """
    placed = dict(given)
    for sense in ("reward", "cost"):
        if sense not in given:
            continue
        size = array(given[sense]).size
        levels = [level for level in ("edge", "node") if f"{level}_{sense}" not in given and rows[level] == size]
        if len(levels) == 2:
            raise InputError(
                f"{sense} could belong to the {size} edges or the {size} nodes. Name it edge_{sense} or node_{sense}."
            )
        if levels:
            placed[f"{levels[0]}_{sense}"] = given[sense]
    return placed


def _table(given: Attributes, key: str, rows: int) -> np.ndarray:
    """[rows, *] float64, with no columns if the attribute is absent."""
    if key not in given:
        return np.zeros((rows, 0))
    values = array(given[key])
    if values.dtype.kind not in "biuf":
        raise InputError(f"{key} must hold numbers, with NaN for a missing feature.")
    table = values
    if values.ndim < 2:
        table = values.reshape((1, -1) if key == "graph_attr" else (-1, 1))
    if table.ndim != 2 or len(table) != rows:
        raise InputError(f"{key} has shape {list(values.shape)}, where {rows} rows are needed.")
    return table.astype(np.float64)


def _marks(given: Attributes, key: str, nodes: int) -> np.ndarray:
    """[nodes] 1 or 0, or -1 throughout if the attribute is absent."""
    if key not in given:
        return np.full(nodes, -1, dtype=np.int8)
    chosen = array(given[key]).reshape(-1)
    if len(chosen) == nodes > 2 and np.isin(chosen, (0, 1)).all():  # They cannot be distinct positions.
        chosen = chosen.astype(bool)
    if chosen.dtype == bool:
        fits = len(chosen) == nodes
    else:
        fits = chosen.dtype.kind in "iu" and len(np.unique(chosen[(chosen >= 0) & (chosen < nodes)])) == len(chosen)
    if not fits:
        raise InputError(f"{key} must be a mask of {nodes} booleans, or distinct node positions below {nodes}.")
    marks = np.zeros(nodes, dtype=np.int8)
    marks[chosen] = 1
    return marks
