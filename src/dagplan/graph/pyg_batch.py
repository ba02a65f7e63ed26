"""A PyG `Batch` from tensors that are already joined. This is the only use of PyG's private names.

`Batch.from_data_list` takes 24 to 53 microseconds a graph, several times as long as slicing packed arrays.
tests/graph/test_dag.py compares the two, and pyproject.toml bounds PyG's version for it.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data


def batch_of(kind: Any, attributes: Mapping[str, Any], ptr: Mapping[str, Tensor], node_ptr: Tensor) -> Any:
    """A batch of graphs of this `kind`. Graph g has rows `ptr[key][g]` to `ptr[key][g + 1]` of each attribute."""
    batch_class = _batch_class(kind)
    batch = batch_class.__new__(batch_class)
    Data.__init__(batch)
    sizes = np.diff(node_ptr.numpy())
    no_offset = torch.zeros(len(sizes), dtype=torch.int64)
    increments = {}
    for key, value in attributes.items():
        batch[key] = value
        increments[key] = no_offset if isinstance(value, Tensor) else None
    increments["edge_index"] = node_ptr[:-1]

    batch.ptr = node_ptr
    batch.batch = torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes))
    batch.num_nodes = int(sizes.sum())
    batch._slice_dict = dict(ptr)
    batch._inc_dict = increments
    batch._num_graphs = len(sizes)
    batch._store._num_nodes = sizes.tolist()
    return batch


@cache
def _batch_class(kind: type[Data]) -> Any:
    return type(Batch(_base_cls=kind))
