"""The `DAG` type, and how it converts to and from packed arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data

from dagplan.core.build import pack
from dagplan.core.conform import conform, union
from dagplan.core.errors import InputError
from dagplan.core.packed import FEATURE_TYPE, Packed, concatenate, pointers
from dagplan.core.recurrences import Topology
from dagplan.core.schema import LEVELS, Column, Schema
from dagplan.graph.attributes import array, as_list, raw_graphs
from dagplan.graph.cells import Survey
from dagplan.graph.changes import RESHAPED, current_features, fingerprints, has_shape
from dagplan.graph.from_networkx import check_not_merged, read_network
from dagplan.graph.moving import move
from dagplan.graph.pyg_batch import batch_of

# The arrays that a DAG and `Packed` hold under one name, with the level that each has a row for.
SHARED = {"edge_reward": "edge", "edge_row": "edge", "node_reward": "node", "node_row": "node", "node_step": "node"}
FEATURES = {"edge": "edge_attr", "node": "x", "graph": "graph_attr", "step": "series"}
STAYING = ("schema", "name", "node_name", "fingerprint", *(f"{key}_exact" for key in FEATURES.values()))  # on the CPU


class DAG(Data):
    """A checked graph in topological order. `Batch.from_data_list` joins several into one larger DAG.

    Nodes and edges are reordered, those on no start-to-end path are dropped, and a root or a terminal is added where
    one is needed. `node_row` and `edge_row` give each one's position as you gave it, or -1 if it was added. Costs are
    stored negated, as `edge_reward` and `node_reward`. Features are float32, ready for a network; `edge_attr_exact`,
    `x_exact` and `graph_attr_exact` keep them as given.

    Args:
        edge_index: [2, E] sources and targets. Parallel edges are distinct choices.
        **kwargs: Any of: `edge_reward` or `edge_cost` [E]; `node_reward` or `node_cost` [N]; features
            `edge_attr` [E, *], `x` [N, *] and `graph_attr` [*], with NaN for missing; their names, `edge_columns`,
            `node_columns` and `graph_columns`; `start` and `end`, as masks or node positions; `num_nodes`;
            `node_name` [N]; and the graph's `name`.
    """

    def __init__(self, edge_index: Any = None, **kwargs: Any) -> None:
        super().__init__()
        if edge_index is None and not kwargs:  # PyG makes empty ones to fill itself.
            return
        graph = pack(raw_graphs([{"edge_index": edge_index, **kwargs}], strict=True))
        _fill(self, graph)
        if kwargs.get("node_name") is not None:  # Packed arrays hold only the names' text.
            names = dict(enumerate(as_list(kwargs["node_name"])))
            self.node_name = [names.get(row) for row in graph.node_row.tolist()]

    @classmethod
    def from_data(cls, data: Data) -> DAG:
        """From a PyG `Data` with the attributes that the constructor takes. Others are left behind."""
        if isinstance(data, DAG):
            return data
        return to_dag(pack(raw_graphs([data.to_dict()])))

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        columns: Mapping[str, str] | None = None,
        *,
        features: Sequence[str] | None = None,
        categorical: Sequence[str] = (),
    ) -> DAG:
        """From a `DiGraph` or `MultiDiGraph` whose attributes are named like the columns of the tables.

        `columns` maps our names to yours, such as `{"cost": "weight"}`. `features` selects the feature attributes, and
        `categorical` names those whose numbers are really labels.
        """
        network = read_network(graph, columns or {}, {})
        survey = Survey(features, categorical)
        check_not_merged(graph, network, columns or {}, survey.named)
        survey.add(network.cells)
        return cls(**network.attributes(survey.schema()))

    @classmethod
    def from_dict(cls, mapping: dict[str, Any]) -> DAG:
        """From the constructor's arguments, or from what `to_dict` gave, as `InMemoryDataset.load` does."""
        if "schema" not in mapping:
            return cls(**mapping)
        dag = cls()
        for key, value in mapping.items():
            setattr(dag, key, value)
        return dag

    def to(self, device: Any, *keys: str, non_blocking: bool = False) -> DAG:
        """Move it in place, as PyG does. The CPU keeps its copy, so that the graphs are never read back.

        The `*_exact` features, which no network reads, do not move. On a device with no float64, such as Apple's, the
        rewards become float32.
        """
        if isinstance(device, torch.dtype):
            return super().to(device, *keys)
        device = torch.device(device)
        if not keys:
            staying = () if device.type == "cpu" else STAYING
            keys = tuple(key for key in self.to_dict() if key not in staying)
        return self.apply(lambda values: move(values, device), *keys)

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return self.num_nodes if key == "edge_index" else 0

    def __cat_dim__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return -1 if key == "edge_index" else 0


# They hold plain data, so a saved dataset of DAGs may load with `weights_only=True`.
torch.serialization.add_safe_globals([DAG, Schema, Column])


def to_dag(graph: Packed) -> DAG:
    """The one graph in `graph`."""
    dag = DAG()
    _fill(dag, graph)
    return dag


def to_batch(graphs: Packed) -> DAG:
    """What `Batch.from_data_list` would make of these graphs, without a loop over them."""
    attributes: dict[str, Any] = {}
    ptr = {}
    by_level = {level: torch.tensor(graphs.ptr(level)) for level in LEVELS}
    for key, level, values in _arrays(graphs):
        attributes[key] = _tensor(values)
        ptr[key] = by_level[level]
    for key, labels in _labels(graphs).items():
        attributes[key] = labels
        ptr[key] = by_level["graph"]
    return batch_of(DAG, attributes, ptr, by_level["node"])


def _fill(dag: DAG, graph: Packed) -> None:
    for key, _, values in _arrays(graph):
        dag[key] = _tensor(values)
    dag.num_nodes = int(graph.node_ptr[-1])
    for key, (label,) in _labels(graph).items():
        dag[key] = label


def _arrays(graphs: Packed) -> Iterable[tuple[str, str, np.ndarray]]:
    """The name, level and values of each of a DAG's tensors."""
    yield "edge_index", "edge", graphs.edge_index
    yield "steps", "graph", np.diff(graphs.step_ptr)
    yield "fingerprint", "graph", fingerprints(graphs.edge_index, graphs.node_ptr, graphs.edge_ptr)
    for key, level in SHARED.items():
        if getattr(graphs, key) is not None:
            yield key, level, getattr(graphs, key)
    for level, key in FEATURES.items():
        if graphs.schema.columns(level):
            exact = getattr(graphs, f"{level}_features")
            yield key, level, exact.astype(np.float32)
            yield f"{key}_exact", level, exact


def _tensor(values: np.ndarray) -> Tensor:
    if not (values.flags.c_contiguous and values.flags.writeable):
        values = values.copy()
    return torch.from_numpy(values)


def _labels(graphs: Packed) -> dict[str, list[Any]]:
    """What is not a tensor: an entry for each graph."""
    labels: dict[str, list[Any]] = {"schema": [graphs.schema] * len(graphs)}
    if graphs.graph_name is not None:
        labels["name"] = graphs.graph_name.to_pylist()
    if graphs.node_name is not None:
        names = graphs.node_name.to_pylist()
        ptr = graphs.node_ptr.tolist()
        labels["node_name"] = [names[ptr[g] : ptr[g + 1]] for g in range(len(graphs))]
    return labels


class Rewarded(NamedTuple):
    """The shape and the rewards of a batch, checked for order and size, since kernels index them blindly."""

    edge_index: np.ndarray  # [2, E] int64
    node_ptr: np.ndarray  # [G + 1] int64
    edge_reward: np.ndarray  # [E] float64
    node_reward: np.ndarray  # [N] float64


def arrays_of(dag: DAG) -> Rewarded:
    """What the loss and the sweeps need of a DAG or a batch. It is much quicker than `to_packed`."""
    store = _attributes(dag)
    edge_index, node_ptr = _shape(store)
    edge_reward = np.ascontiguousarray(array(store["edge_reward"]), dtype=np.float64)
    node_reward = np.ascontiguousarray(array(store["node_reward"]), dtype=np.float64)
    _check_rewards(store, (edge_reward.shape, node_reward.shape), edge_index.shape[1], node_ptr[-1])
    return Rewarded(edge_index, node_ptr, edge_reward, node_reward)


def rewards_of(dag: DAG, edges: int, nodes: int) -> tuple[Tensor, Tensor]:
    """`edge_reward` and `node_reward`, checked for size, wherever they are."""
    store = _attributes(dag)
    edge_reward = torch.as_tensor(store["edge_reward"])
    node_reward = torch.as_tensor(store["node_reward"])
    _check_rewards(store, (edge_reward.shape, node_reward.shape), edges, nodes)
    return edge_reward, node_reward


def _check_rewards(store: Mapping[str, Any], shapes: tuple[Any, Any], edges: int, nodes: int) -> None:
    if _for_each_graph(store, "schema")[0].sense is None:
        raise InputError("These graphs have no rewards or costs.")
    if shapes != ((edges,), (nodes,)):
        raise InputError("edge_reward and node_reward must have one value for each edge and each node.")


def to_packed(dag: DAG, *, names: bool = True, node_names: bool = True, features: bool = True) -> Packed:
    """A DAG or a batch as arrays on the CPU. It is quicker without all names, the nodes' names or the features."""
    store = _attributes(dag)
    schema, *others = _for_each_graph(store, "schema")
    if any(other is not schema and other != schema for other in others):
        return join(to_packed(part, features=features) for part in dag.to_data_list())

    edge_index, node_ptr = _shape(store)
    topology = Topology.of(edge_index, node_ptr)
    edge_ptr = topology.offsets[node_ptr]
    step_ptr = pointers(array(store["steps"]))
    local = edge_index - node_ptr[:-1].repeat(edge_ptr[1:] - edge_ptr[:-1])
    source = local[0].astype(np.int32)
    target = local[1].astype(np.int32)
    rows = {"edge": edge_ptr[-1], "node": node_ptr[-1], "graph": len(node_ptr) - 1, "step": step_ptr[-1]}

    fields: dict[str, Any] = {}
    for key, level in SHARED.items():
        if key in store:
            fields[key] = _rows(store, key, rows[level], level)
    if not features:
        schema = Schema(sense=schema.sense)
    for level in FEATURES:
        if not features:
            fields[f"{level}_features"] = np.zeros((rows[level], 0), dtype=FEATURE_TYPE)
            continue
        fields[f"{level}_features"], columns = _features(store, level, rows[level], schema.columns(level))
        if columns != schema.columns(level):
            schema = replace(schema, **{level: columns})
    if names and "name" in store:
        fields["graph_name"] = _text(_for_each_graph(store, "name"))
    if names and node_names and "node_name" in store:
        fields["node_name"] = _text(name for graph in _for_each_graph(store, "node_name") for name in graph)
    graphs = Packed(schema, node_ptr, edge_ptr, step_ptr, source, target, **fields)
    vars(graphs).update(edge_index=edge_index, topology=topology)  # Fills the cached properties.
    return graphs


def _attributes(dag: DAG) -> dict[str, Any]:
    """Reading them from `dag` one by one costs more than a sweep over a small graph."""
    if not isinstance(dag, DAG):
        raise InputError(f"Expected a DAG or a Batch of them, not {type(dag).__name__}. See dagplan.DAG.from_data.")
    store = dag.to_dict()
    if "edge_cost" in store or "node_cost" in store:
        raise InputError("A DAG keeps its costs negated, in edge_reward and node_reward. Change those instead.")
    return store


def _for_each_graph(store: Mapping[str, Any], key: str) -> list[Any]:
    """An attribute that is no tensor, which a batch holds as a list."""
    return store[key] if "ptr" in store else [store[key]]


def _shape(store: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """`edge_index` [2, E] and `node_ptr` [G + 1]."""
    if "edge_index" not in store or "num_nodes" not in store:
        raise InputError(RESHAPED)
    edge_index = np.ascontiguousarray(array(store["edge_index"]), dtype=np.int64)
    node_ptr = array(store["ptr"]) if "ptr" in store else np.array([0, store["num_nodes"]])
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError(RESHAPED)
    if "fingerprint" not in store:  # A DAG that version 0.1 saved has none.
        Topology.of(edge_index, node_ptr)
    elif not has_shape(edge_index, node_ptr, array(store["fingerprint"])):
        raise InputError(RESHAPED)
    return edge_index, node_ptr


def _rows(store: Mapping[str, Any], key: str, rows: int, level: str) -> np.ndarray:
    values = array(store[key])
    if len(values) != rows:
        raise InputError(f"{key} has {len(values)} rows, but there are {rows} {level}s.")
    return values


def _features(
    store: Mapping[str, Any], level: str, rows: int, columns: tuple[Column, ...]
) -> tuple[np.ndarray, tuple[Column, ...]]:
    """The features of one level and their columns, which a transform may have changed."""
    key = FEATURES[level]
    values = np.zeros((rows, 0), dtype=FEATURE_TYPE)
    if key in store:
        values = _rows(store, key, rows, level)
    elif not columns:
        return values, columns
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2:
        raise InputError(f"{key} must have shape [{level}s, columns], not {list(values.shape)}.")
    exact = values[:, : len(columns)]
    if f"{key}_exact" in store:
        exact = _rows(store, f"{key}_exact", rows, level)
    names = None
    if f"{level}_columns" in store:
        names, *others = _for_each_graph(store, f"{level}_columns")
        if any(other != names for other in others):
            raise InputError(f"The graphs of a batch must have the same {level}_columns, in the same order.")
    return current_features(level, key, values, exact, columns, names)


def _text(names: Iterable[Any]) -> pa.Array:
    return pa.array([name if name is None else str(name) for name in names], pa.large_string())


def join(parts: Iterable[Packed]) -> Packed:
    """Graphs with the same columns, in any order and with any categories, as one."""
    listed = list(parts)
    if len(listed) == 1:
        return listed[0]
    schema = union([part.schema for part in listed])
    return concatenate([conform(part, schema) for part in listed])
