"""The sweeps on tensors. Inputs may be on any device; the kernels run on the CPU and results go back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dagplan.core import replan, sweeps
from dagplan.core.errors import InputError, check_range
from dagplan.core.sweeps import Topology
from dagplan.dags import as_batch
from dagplan.foreign import array
from dagplan.graph import arrays_of, topology_of


def optimal_values(dags: Any, gamma: float = 1.0) -> Tensor:
    """[N] G*(u) = max over v of r(u,v) + gamma G*(v), in the DAG's node order, without u's own reward."""
    topology, reward, like = _unpack(dags, gamma)
    return tensor_like(sweeps.optimum(topology.offsets, topology.target, reward, float(gamma)), like)


def expected_values(dags: Any, policy: Tensor, gamma: float = 1.0) -> Tensor:
    """[N] E(u) = sum over v of pi(v|u) (r(u,v) + gamma E(v)), differentiable in `policy` [E]."""
    topology, reward, _ = _unpack(dags, gamma)
    return _Expectation.apply(check_per_edge("policy", policy, len(topology.target)), topology, reward, float(gamma))


def soft_values(dags: Any, temperature: float = 1.0) -> Tensor:
    """[N] V(u) = T log sum over v of exp((r(u,v) + V(v)) / T), which falls to G* with the temperature T."""
    check_range(1e-30, temperature=temperature)
    topology, reward, like = _unpack(dags, 1.0)
    values, _ = sweeps.soft_optimum(topology.offsets, topology.target, reward / temperature)
    return tensor_like(temperature * values, like)


def visit_probabilities(dags: Any, policy: Tensor, gamma: float = 1.0) -> Tensor:
    """[N] the probability that `policy` [E] passes each node, discounted by gamma for each edge on the way."""
    topology = topology_of(as_batch(dags))
    return tensor_like(
        sweeps.visits(topology, _doubles(check_per_edge("policy", policy, len(topology.target))), gamma), policy
    )


def soft_plan(reward: Tensor, topology: Topology) -> tuple[Tensor, Tensor]:
    """The soft Bellman sweep at temperature 1 over any `reward` [E], differentiable in it.

    Returns V [N] and each edge's advantage r + V(v) - V(u) [E], which is the log of the soft policy. The difference
    is taken in float64, so it stays exact on long graphs.
    """
    return _SoftPlan.apply(check_per_edge("reward", reward, len(topology.target)), topology)


def soft_replan(tiers: Tensor, topology: Topology, horizon: int, most: int) -> Tensor:
    """[E] each edge's soft value, planned again from its source on what is in view there. Differentiable in `tiers`.

    `tiers` [3, E] are advantages, as `dagplan.core.replan` describes. A view takes in at most `most` edges besides
    the node's own, nearest first.
    """
    check_per_edge("each of 3 tiers", tiers.reshape(3, -1)[0], len(topology.target))
    return _SoftReplan.apply(tiers, topology, min(horizon, len(topology.target)), most)


def check_per_edge(name: str, values: Tensor, edges: int) -> Tensor:
    if values.shape != (edges,) or not values.is_floating_point():
        raise InputError(
            f"{name} must be {edges} floats, one for each column of edge_index, "
            f"not {values.dtype} of shape {list(values.shape)}."
        )
    return values


def tensor_like(values: np.ndarray, like: Tensor) -> Tensor:
    """On the device of `like`, and in its type or float32, whichever is wider."""
    return torch.from_numpy(values).to(like.device, torch.promote_types(like.dtype, torch.float32))


def _doubles(values: Tensor) -> np.ndarray:
    return np.ascontiguousarray(array(values), dtype=np.float64)


def _unpack(dags: Any, gamma: float) -> tuple[Topology, np.ndarray, Tensor]:
    check_range(0, 1, gamma=gamma)
    dag = as_batch(dags)
    edge_index, node_ptr, edge_reward, node_reward = arrays_of(dag)
    topology = Topology.of(edge_index, node_ptr)
    return topology, edge_reward + node_reward[topology.target], dag.edge_reward


def _sources(topology: Topology) -> np.ndarray:
    return np.repeat(np.arange(len(topology.offsets) - 1), np.diff(topology.offsets))


class _Expectation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, policy: Tensor, topology: Topology, reward: np.ndarray, gamma: float) -> Tensor:
        weights = _doubles(policy).copy()
        values = sweeps.expectation(topology.offsets, topology.target, reward, weights, gamma)
        ctx.sweep = topology, weights, reward + gamma * values[topology.target], gamma
        return tensor_like(values, policy)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        topology, policy, q, gamma = ctx.sweep
        mass = sweeps.flow(topology.offsets, topology.target, policy, _doubles(grad), gamma)
        return tensor_like(mass[_sources(topology)] * q, grad), None, None, None


class _SoftPlan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reward: Tensor, topology: Topology) -> tuple[Tensor, Tensor]:
        rewards, source = _doubles(reward), _sources(topology)
        values, policy = sweeps.soft_optimum(topology.offsets, topology.target, rewards)
        ctx.sweep = topology, source, policy
        return tensor_like(values, reward), tensor_like(rewards + values[topology.target] - values[source], reward)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_value: Tensor, by_advantage: Tensor) -> tuple[Tensor, None]:
        (offsets, target, _), source, policy = ctx.sweep
        direct, nodes = _doubles(by_advantage), len(by_value)
        inflow = _doubles(by_value) + np.bincount(target, direct, nodes) - np.bincount(source, direct, nodes)
        mass = sweeps.flow(offsets, target, policy, inflow, 1.0)
        return tensor_like(direct + mass[source] * policy, by_advantage), None


class _SoftReplan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiers: Tensor, topology: Topology, horizon: int, most: int) -> Tensor:
        ctx.sweep = topology.offsets, topology.target, _doubles(tiers).copy(), horizon, most
        return tensor_like(replan.soft_replan(*ctx.sweep, np.empty(0))[0], tiers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return tensor_like(replan.soft_replan(*ctx.sweep, _doubles(grad))[1], grad), None, None, None
