"""The sweeps on tensors. Inputs may be on any device, and results are on the same one."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dagplan.core import replan
from dagplan.core.errors import InputError, check_range
from dagplan.core.recurrences import Topology
from dagplan.graph.attributes import array
from dagplan.graph.dag import arrays_of, topology_of
from dagplan.graph.sequences import as_batch
from dagplan.sweeps.backends import KernelSweeper, sweeper


def optimal_values(dags: Any, gamma: float = 1.0) -> Tensor:
    """[N] G*(u) = max over v of r(u,v) + gamma G*(v), in the DAG's node order, without u's own reward."""
    topology, reward, like = _unpack(dags, gamma)
    sweep = sweeper(topology, like.device)
    return tensor_like(sweep.optimum(sweep.load(reward), float(gamma)), like)


def expected_values(dags: Any, policy: Tensor, gamma: float = 1.0) -> Tensor:
    """[N] E(u) = sum over v of pi(v|u) (r(u,v) + gamma E(v)), differentiable in `policy` [E]."""
    topology, reward, _ = _unpack(dags, gamma)
    sweep = sweeper(topology, check_per_edge("policy", policy, len(reward)).device)
    return _Expectation.apply(policy, sweep, sweep.load(reward), float(gamma))


def soft_values(dags: Any, temperature: float = 1.0) -> Tensor:
    """[N] V(u) = T log sum over v of exp((r(u,v) + V(v)) / T), which falls to G* with the temperature T."""
    check_range(1e-30, temperature=temperature)
    topology, reward, like = _unpack(dags, 1.0)
    sweep = sweeper(topology, like.device)
    return tensor_like(temperature * sweep.soft_optimum(sweep.load(reward / temperature))[0], like)


def visit_probabilities(dags: Any, policy: Tensor, gamma: float = 1.0) -> Tensor:
    """[N] the probability that `policy` [E] passes each node, discounted by gamma for each edge on the way."""
    topology = topology_of(as_batch(dags))
    sweep = sweeper(topology, check_per_edge("policy", policy, len(topology.target)).device)
    return tensor_like(sweep.visits(sweep.load(policy), float(gamma)), policy)


def soft_plan(reward: Tensor, topology: Topology) -> tuple[Tensor, Tensor]:
    """The soft Bellman sweep at temperature 1 over any `reward` [E], differentiable in it.

    Returns V [N] and each edge's advantage r + V(v) - V(u) [E], which is the log of the soft policy. The difference
    is taken in float64, so it stays exact on long graphs.
    """
    return _SoftPlan.apply(check_per_edge("reward", reward, len(topology.target)), sweeper(topology, reward.device))


def soft_replan(tiers: Tensor, topology: Topology, horizon: int, most: int) -> Tensor:
    """[E] each edge's soft value, planned again from its source on what is in view there. Differentiable in `tiers`.

    `tiers` [3, E] are advantages, as `dagplan.core.replan` describes. A view takes in at most `most` edges besides
    the node's own, nearest first. It always runs in the CPU kernel.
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


def tensor_like(values: np.ndarray | Tensor, like: Tensor) -> Tensor:
    """On the device of `like`, and in its type or float32, whichever is wider."""
    return torch.as_tensor(values).to(like.device, torch.promote_types(like.dtype, torch.float32))


def _doubles(values: Tensor) -> np.ndarray:
    return np.ascontiguousarray(array(values), dtype=np.float64)


def _unpack(dags: Any, gamma: float) -> tuple[Topology, np.ndarray, Tensor]:
    check_range(0, 1, gamma=gamma)
    dag = as_batch(dags)
    edge_index, node_ptr, edge_reward, node_reward = arrays_of(dag)
    topology = Topology.of(edge_index, node_ptr)
    return topology, edge_reward + node_reward[topology.target], dag.edge_reward


class _Expectation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, policy: Tensor, sweep: KernelSweeper, reward: Tensor, gamma: float) -> Tensor:
        weights = sweep.load(policy).clone()
        values = sweep.expectation(reward, weights, gamma)
        ctx.sweep = sweep, weights, reward + gamma * values[sweep.target], gamma
        return tensor_like(values, policy)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        sweep, policy, q, gamma = ctx.sweep
        return tensor_like(sweep.flow(policy, sweep.load(grad), gamma)[sweep.source] * q, grad), None, None, None


class _SoftPlan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reward: Tensor, sweep: KernelSweeper) -> tuple[Tensor, Tensor]:
        values, policy = sweep.soft_optimum(rewards := sweep.load(reward))
        ctx.sweep = sweep, policy
        advantage = rewards + values.index_select(0, sweep.target) - values.index_select(0, sweep.source)
        return tensor_like(values, reward), tensor_like(advantage, reward)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_value: Tensor, by_advantage: Tensor) -> tuple[Tensor, None]:
        sweep, policy = ctx.sweep
        direct = sweep.load(by_advantage)
        inflow = sweep.load(by_value).index_add(0, sweep.target, direct).index_add_(0, sweep.source, -direct)
        mass = sweep.flow(policy, inflow, 1.0).index_select(0, sweep.source)
        return tensor_like(direct + mass * policy, by_advantage), None


class _SoftReplan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiers: Tensor, topology: Topology, horizon: int, most: int) -> Tensor:
        ctx.sweep = partial(
            replan.soft_replan, topology.offsets, topology.target, _doubles(tiers).copy(), horizon, most
        )
        return tensor_like(ctx.sweep(np.empty(0))[0], tiers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return tensor_like(ctx.sweep(_doubles(grad))[1], grad), None, None, None
