"""The `DAG` type, and how it converts to and from packed arrays."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from dagplan.core.build import pack
from dagplan.core.conform import conform, union
from dagplan.core.errors import InputError
from dagplan.core.packed import Packed, concatenate
from dagplan.core.recurrences import Topology
from dagplan.graph.attributes import array, networkx_attributes, raw_graphs

# A DAG's tensors, with the level that each has a row for and its name in `Packed`.
TENSORS = {
    "edge_reward": ("edge", "edge_reward"),
    "edge_row": ("edge", "edge_row"),
    "edge_attr": ("edge", "edge_features"),
    "node_reward": ("node", "node_reward"),
    "node_row": ("node", "node_row"),
    "node_step": ("node", "node_step"),
    "x": ("node", "node_features"),
    "graph_attr": ("graph", "graph_features"),
    "series": ("step", "step_features"),
}


class DAG(Data):
    """A checked graph in topological order. `Batch.from_data_list` joins several into one larger DAG.

    Nodes and edges are reordered, those on no start-to-end path are dropped, and a root or a terminal is added where
    one is needed. `node_row` and `edge_row` give each one's position as you gave it, or -1 if it was added. Costs are
    stored negated, as `edge_reward` and `node_reward`.

    Args:
        edge_index: [2, E] sources and targets. Parallel edges are distinct choices.
        **kwargs: Any of: `edge_reward` or `edge_cost` [E]; `node_reward` or `node_cost` [N]; features
            `edge_attr` [E, *], `x` [N, *] and `graph_attr` [*], with NaN for missing; their names, `edge_columns`,
            `node_columns` and `graph_columns`; `start` and `end`, as masks or node positions; `num_nodes`;
            `node_name` [N]; and the graph's `name`.
    """

    def __init__(self, edge_index: Any = None, **kwargs: Any) -> None:
        super().__init__()
        if edge_index is not None or kwargs:  # PyG makes empty ones to fill itself.
            graph = pack(raw_graphs([{"edge_index": edge_index, **kwargs}], strict=True))
            _fill(self, graph)
            if (names := kwargs.get("node_name")) is not None:
                names = names.tolist() if hasattr(names, "tolist") else list(names)
                self.node_name = [names[row] if row >= 0 else None for row in graph.node_row.tolist()]

    @classmethod
    def from_data(cls, data: Data) -> "DAG":
        """From a PyG `Data` with the attributes that the constructor takes. Others are left behind."""
        return data if isinstance(data, DAG) else to_dag(pack(raw_graphs([data.to_dict()])))

    @classmethod
    def from_networkx(cls, graph: Any, columns: Mapping[str, str] | None = None) -> "DAG":
        """From a `DiGraph` or `MultiDiGraph` whose attributes are named like the columns of the tables.

        `columns` maps our names to yours, such as `{"cost": "weight"}`.
        """
        return cls(**networkx_attributes(graph, columns or {}, {}))

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return self.num_nodes if key == "edge_index" else 0

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return -1 if key == "edge_index" else 0


def to_dag(graph: Packed) -> DAG:
    """The one graph in `graph`."""
    return _fill(DAG(), graph)


def _fill(dag: DAG, graph: Packed) -> DAG:
    for key, value in _tensors(graph).items():
        dag[key] = value
    dag.num_nodes = int(graph.node_ptr[-1])
    for key, (value,) in _labels(graph).items():
        dag[key] = value
    return dag


def _tensors(graphs: Packed) -> dict[str, Tensor]:
    arrays = {key: getattr(graphs, field) for key, (_, field) in TENSORS.items()}
    arrays = {key: values for key, values in arrays.items() if values is not None and values.shape[1:] != (0,)}
    arrays |= {"edge_index": graphs.edge_index, "steps": np.diff(graphs.step_ptr)}
    return {key: torch.from_numpy(np.require(values, requirements=["C", "W"])) for key, values in arrays.items()}


def _labels(graphs: Packed) -> dict[str, list[Any]]:
    """What is not a tensor: an entry for each graph."""
    labels: dict[str, list[Any]] = {"schema": [graphs.schema] * len(graphs)}
    if graphs.graph_name is not None:
        labels["name"] = graphs.graph_name.to_pylist()
    if graphs.node_name is not None:
        names, ptr = graphs.node_name.to_pylist(), graphs.node_ptr.tolist()
        labels["node_name"] = [names[ptr[g] : ptr[g + 1]] for g in range(len(graphs))]
    return labels


@cache
def _batch_class() -> Any:
    return type(Batch(_base_cls=DAG))


def to_batch(graphs: Packed) -> DAG:
    """What `Batch.from_data_list` would make of these graphs, without a loop over them."""
    batch = _batch_class().__new__(_batch_class())
    Data.__init__(batch)
    tensors, labels = _tensors(graphs), _labels(graphs)
    ptr = {level: torch.tensor(graphs.ptr(level)) for level in ("edge", "node", "graph", "step")}
    levels = {"edge_index": "edge"} | {key: level for key, (level, _) in TENSORS.items()}
    batch._slice_dict, batch._inc_dict = {}, {}
    no_offset = torch.zeros(len(graphs), dtype=torch.int64)
    for key, value in (tensors | labels).items():
        batch[key] = value
        batch._slice_dict[key] = ptr[levels.get(key, "graph")]
        batch._inc_dict[key] = None if key in labels else ptr["node"][:-1] if key == "edge_index" else no_offset
    sizes = np.diff(graphs.node_ptr)
    batch.ptr, batch.batch = ptr["node"], torch.from_numpy(np.repeat(np.arange(len(graphs)), sizes))
    batch.num_nodes, batch._store._num_nodes, batch._num_graphs = int(sizes.sum()), sizes.tolist(), len(graphs)
    return batch


def _shape(dag: DAG) -> tuple[np.ndarray, np.ndarray]:
    """`edge_index` [2, E] and `node_ptr` [G + 1]."""
    if not isinstance(dag, DAG):
        raise InputError(f"Expected a DAG or a Batch of them, not {type(dag).__name__}. See dagplan.DAG.from_data.")
    store = dag._store._mapping  # Going through `dag` itself costs more than a sweep over a small graph.
    node_ptr = array(store["ptr"]) if "ptr" in store else np.array([0, store["num_nodes"]])
    return np.ascontiguousarray(array(store["edge_index"]), dtype=np.int64), node_ptr


def topology_of(dag: DAG) -> Topology:
    return Topology.of(*_shape(dag))


def arrays_of(dag: DAG) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The shape, then edge [E] and node [N] rewards in float64, checked for size since kernels index them blindly."""
    (edge_index, node_ptr), store = _shape(dag), dag._store._mapping
    if (store["schema"][0] if "ptr" in store else store["schema"]).sense is None:
        raise InputError("These graphs have no rewards or costs.")
    edge = np.ascontiguousarray(array(store["edge_reward"]), dtype=np.float64)
    node = np.ascontiguousarray(array(store["node_reward"]), dtype=np.float64)
    if edge.ndim != 1 or edge_index.shape != (2, len(edge)) or node.shape != (node_ptr[-1],):
        raise InputError("edge_reward and node_reward must have one value for each edge and each node.")
    return edge_index, node_ptr, edge, node


def to_packed(dag: DAG, *, names: bool = True) -> Packed:
    """A DAG or a batch as arrays on the CPU."""
    store, batched = dag.to_dict(), isinstance(dag, Batch)
    labels = {key: store[key] if batched else [store[key]] for key in ("schema", "name", "node_name") if key in store}
    schema = labels["schema"][0]
    if any(other is not schema and other != schema for other in labels["schema"]):
        return join(to_packed(part) for part in dag.to_data_list())

    edge_index, node_ptr = _shape(dag)
    topology = Topology.of(edge_index, node_ptr)
    edge_ptr, step_ptr = topology.offsets[node_ptr], np.append(0, array(store["steps"]).cumsum())
    source, target = (edge_index - np.repeat(node_ptr[:-1], np.diff(edge_ptr))).astype(np.int32)
    rows = {"edge": edge_ptr[-1], "node": node_ptr[-1], "graph": len(node_ptr) - 1, "step": step_ptr[-1]}
    fields: dict[str, Any] = {f"{level}_features": np.zeros((n, 0), dtype=np.float32) for level, n in rows.items()}
    for key, (level, field) in TENSORS.items():
        if key in store:
            fields[field] = array(store[key])
            if len(fields[field]) != rows[level]:
                raise InputError(f"{key} has {len(fields[field])} rows, but there are {rows[level]} {level}s.")
    if names and "name" in labels:
        fields["graph_name"] = _text(labels["name"])
    if names and "node_name" in labels:
        fields["node_name"] = _text(name for graph in labels["node_name"] for name in graph)
    graphs = Packed(schema, node_ptr, edge_ptr, step_ptr, source, target, **fields)
    vars(graphs).update(edge_index=edge_index, topology=topology)  # Fills the cached properties.
    return graphs


def _text(names: Iterable[Any]) -> pa.Array:
    return pa.array([name if name is None else str(name) for name in names], pa.large_string())


def join(parts: Iterable[Packed]) -> Packed:
    """Graphs with the same columns, in any order and with any categories, as one."""
    listed: Sequence[Packed] = list(parts)
    schema = union([part.schema for part in listed])
    return listed[0] if len(listed) == 1 else concatenate([conform(part, schema) for part in listed])
