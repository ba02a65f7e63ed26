"""The CPU's share of a training step on another device. The loader does it, in its workers if it has any."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from dagplan.core.packed import Packed
from dagplan.encoders.observation import Observation
from dagplan.graph.dag import DAG
from dagplan.graph.moving import Snapshot, send
from dagplan.sweeps.levels import Levels, keep_levels


class Prepared(NamedTuple):
    """What was worked out from a batch, on the CPU. It travels with the batch."""

    made_from: Snapshot
    graphs: Packed
    seen: Observation  # but for its shape, which `load` takes from the batch
    scaled_rewards: Tensor
    reward_scale: float
    levels: Levels | None  # if the device has kernels

    def attach_to(self, batch: DAG) -> None:
        batch._prepared = self  # PyG does not count a name with an underscore among the graph's attributes.

    @staticmethod
    def of(batch: DAG) -> Prepared | None:
        """What is attached to the batch, unless that has changed since in more than its device."""
        prepared = getattr(batch, "_prepared", None)
        if prepared is None or not prepared.made_from.matches(batch.to_dict()):
            return None
        return prepared

    def load(self, batch: DAG) -> Loaded:
        """On the device to which `batch` has moved. What that holds does not move again."""
        device = batch.edge_index.device
        graphs = self.graphs
        if self.levels is not None:
            keep_levels(self.levels.to(device, batch.edge_index), graphs.topology, batch)
        seen = replace(self.seen, topology=graphs.topology, edge_index=batch.edge_index, batch=batch.batch)
        return Loaded(self.made_from, graphs, seen.to(device), send(self.scaled_rewards, device), self.reward_scale)


class Loaded(NamedTuple):
    """What a policy would work out from the batch in hand, with the tensors on its device."""

    made_from: Snapshot
    graphs: Packed
    seen: Observation
    scaled_rewards: Tensor
    reward_scale: float
