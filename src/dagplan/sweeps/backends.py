"""Two ways to run a sweep on tensors: in the CPU kernels, or in torch on the tensors' own device.

Both take and return float64 tensors on their `device`, and mean what `dagplan.core.recurrences` says.
"""

import os
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from dagplan.core import recurrences as sweeps
from dagplan.core.errors import check_choice
from dagplan.core.recurrences import Topology


@cache
def in_torch() -> bool:
    """Whether $DAGPLAN_SWEEPS asks for the sweeps to stay on the tensors' device. It is read once."""
    if (way := os.environ.get("DAGPLAN_SWEEPS", "kernels")) != "kernels":
        check_choice("value of DAGPLAN_SWEEPS", way, ("kernels", "torch"))
    return way == "torch"


def sweeper(topology: Topology, device: torch.device) -> "KernelSweeper":
    return TorchSweeper(topology, device) if in_torch() else KernelSweeper(topology)


class KernelSweeper:
    """Copies to the CPU. Its time goes with the edges, whatever the graphs' depth."""

    def __init__(self, topology: Topology) -> None:
        self.topology, self.shape, self.device = topology, topology[:2], torch.device("cpu")
        self.nodes = len(topology.offsets) - 1

    def load(self, values: Tensor | np.ndarray) -> Tensor:
        return torch.as_tensor(values).detach().to(self.device).double().contiguous()

    @cached_property
    def source(self) -> Tensor:
        return torch.from_numpy(np.repeat(np.arange(self.nodes), np.diff(self.topology.offsets))).to(self.device)

    @cached_property
    def target(self) -> Tensor:
        return torch.from_numpy(self.topology.target).to(self.device)

    def visits(self, policy: Tensor, gamma: float) -> Tensor:
        inflow = np.zeros(self.nodes)
        inflow[self.topology.roots] = 1.0
        return self.flow(policy, self.load(inflow), gamma)

    def optimum(self, reward: Tensor, gamma: float) -> Tensor:
        return torch.from_numpy(sweeps.optimum(*self.shape, reward.numpy(), gamma))

    def expectation(self, reward: Tensor, policy: Tensor, gamma: float) -> Tensor:
        return torch.from_numpy(sweeps.expectation(*self.shape, reward.numpy(), policy.numpy(), gamma))

    def soft_optimum(self, reward: Tensor) -> tuple[Tensor, Tensor]:
        values, policy = sweeps.soft_optimum(*self.shape, reward.numpy())
        return torch.from_numpy(values), torch.from_numpy(policy)

    def flow(self, policy: Tensor, inflow: Tensor, gamma: float) -> Tensor:
        return torch.from_numpy(sweeps.flow(*self.shape, policy.numpy(), inflow.numpy(), gamma))


class TorchSweeper(KernelSweeper):
    """Takes at once every node that is equally many edges from an end, so it suits wide, shallow batches."""

    def __init__(self, topology: Topology, device: torch.device) -> None:
        super().__init__(topology)
        self.device = device
        heights = sweeps.optimum(*self.shape, np.ones(len(topology.target)), 1.0).astype(np.int64)
        by_edge = np.repeat(heights, np.diff(topology.offsets))
        self.sizes = np.bincount(by_edge)[1:].tolist()
        self.order = torch.from_numpy(by_edge).to(device).argsort(stable=True)

    def _levels(self, *values: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """The sources, targets and `values` of each level's edges, from the ends backwards."""
        parts = (part[self.order].split(self.sizes) for part in (self.source, self.target, *values))
        return zip(*parts, strict=True) if self.sizes else iter(())

    def optimum(self, reward: Tensor, gamma: float) -> Tensor:
        value = reward.new_zeros(self.nodes)
        for source, target, paid in self._levels(reward):
            value.scatter_reduce_(0, source, paid + gamma * value[target], "amax", include_self=False)
        return value

    def expectation(self, reward: Tensor, policy: Tensor, gamma: float) -> Tensor:
        value = reward.new_zeros(self.nodes).index_add_(0, self.source, policy * reward)
        for source, target, share in self._levels(gamma * policy):
            value.index_add_(0, source, share * value[target])
        return value

    def soft_optimum(self, reward: Tensor) -> tuple[Tensor, Tensor]:
        value, total = reward.new_zeros(2, self.nodes)
        for source, target, paid in self._levels(reward):
            q = paid + value[target]
            best = value.scatter_reduce_(0, source, q, "amax", include_self=False)[source]
            value[source] = best + total.index_add_(0, source, (q - best).exp())[source].log()
        return value, (reward + value[self.target] - value[self.source]).exp()

    def flow(self, policy: Tensor, inflow: Tensor, gamma: float) -> Tensor:
        mass = inflow.clone()
        for source, target, share in reversed(list(self._levels(gamma * policy))):
            mass.index_add_(0, target, share * mass[source])
        return mass
