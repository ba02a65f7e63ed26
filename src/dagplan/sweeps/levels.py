"""The shape of a batch as the GPU kernels take it. It is worked out on the CPU and moved once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dagplan.core.levels import sort_by_level
from dagplan.core.recurrences import Topology
from dagplan.graph.dag import DAG, arrays_of
from dagplan.graph.moving import original, send

_PLACED = WeakIdKeyDictionary()  # levels on a device, by a topology's `offsets` and by a moved batch's `edge_index`


class Shape(NamedTuple):
    """All int64."""

    offsets: Tensor  # [N + 1]
    source: Tensor  # [E]
    target: Tensor  # [E]
    roots: Tensor  # [G]
    nodes: Tensor  # those with out-edges, by graph and then by level; see `dagplan.core.levels`
    level_ptr: Tensor  # [L + 1] into `nodes`
    graph_ptr: Tensor  # [G + 1] into the levels


class Levels(NamedTuple):
    shape: Shape
    largest_graph: int  # its nodes
    longest_edge: int  # the most that a target lies after its source

    @staticmethod
    def of(topology: Topology) -> Levels:
        """On the CPU."""
        offsets, target, roots = topology
        source = topology.source
        arrays = (offsets, source, target, roots, *sort_by_level(offsets, target, roots))
        return Levels(
            shape=Shape(*(torch.from_numpy(values.copy()) for values in arrays)),
            largest_graph=int(np.diff(roots, append=len(offsets) - 1).max()),
            longest_edge=int((target - source).max(initial=0)),
        )

    def without_edges(self) -> Levels:
        """To travel beside an `edge_index`, which `to` must then be given."""
        nothing = self.shape.target.new_empty(0)
        return self._replace(shape=self.shape._replace(source=nothing, target=nothing))

    @property
    def graph_count(self) -> int:
        return self.shape.roots.numel()

    @property
    def node_count(self) -> int:
        return self.shape.offsets.numel() - 1

    @property
    def edge_count(self) -> int:
        return self.shape.target.numel()

    def to(self, device: torch.device, edge_index: Tensor | None = None) -> Levels:
        """Give `edge_index` if it is there already."""
        shape = self.shape
        if edge_index is not None:
            source, target = edge_index.contiguous()
            shape = shape._replace(source=source, target=target)
        return self._replace(shape=Shape(*(send(values, device) for values in shape)))


def keep_levels(levels: Levels, topology: Topology, batch: DAG) -> None:
    """Have the sweeps over this topology, and over the moved batch that has it, use these levels."""
    _PLACED[topology.offsets] = levels
    _PLACED[batch.edge_index] = levels


def levels_of(topology: Topology, device: torch.device) -> Levels:
    levels = _PLACED.get(topology.offsets)
    if levels is None or levels.shape.target.device != device:
        levels = _on_device(topology, device)
        _PLACED[topology.offsets] = levels
    return levels


def levels_of_batch(batch: DAG, device: torch.device) -> Levels:
    """They are worked out once if `batch.to(device)` was called, and otherwise every time."""
    edge_index = batch.edge_index
    unchanged = original(edge_index) is not None and edge_index.device == device
    if unchanged and edge_index in _PLACED:
        return _PLACED[edge_index]
    graphs = arrays_of(batch)
    levels = _on_device(Topology.of(graphs.edge_index, graphs.node_ptr), device)
    if unchanged:
        _PLACED[edge_index] = levels
    return levels


@torch.inference_mode(False)  # They are kept, and a later sweep may need gradients.
def _on_device(topology: Topology, device: torch.device) -> Levels:
    return Levels.of(topology).to(device)
