"""The back end that runs the compiled CPU kernels, for tensors on any device. Its arguments are already checked."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dagplan.core import recurrences, replan
from dagplan.core.coefficients import Rule, loss_and_gradient
from dagplan.core.recurrences import Topology
from dagplan.graph.attributes import array
from dagplan.graph.dag import DAG, Rewarded, arrays_of
from dagplan.sweeps.tensors import doubles, tensor_like

__all__ = ["expectation", "oass_loss", "optimum", "read", "soft_plan", "soft_replan"]


def read(batch: DAG, like: Tensor) -> Rewarded:
    """The shape and the rewards, checked, as this back end's sweeps take them for tensors on the device of `like`."""
    return arrays_of(batch)


def _step_rewards(graphs: Rewarded) -> tuple[np.ndarray, Topology]:
    """[E] r(u,v), which is the edge's reward plus its target's, and the shape."""
    topology = Topology.of(graphs.edge_index, graphs.node_ptr)
    return graphs.edge_reward + graphs.node_reward[topology.target], topology


def optimum(graphs: Rewarded, gamma: float, like: Tensor) -> Tensor:
    reward, topology = _step_rewards(graphs)
    value = recurrences.optimum(topology.offsets, topology.target, reward, gamma)
    return tensor_like(value, like)


class _Expectation(torch.autograd.Function):
    """dE/dpi(u,v) is q(u,v) times the gradient that flows down to u under the policy."""

    @staticmethod
    def forward(ctx: Any, policy: Tensor, graphs: Rewarded, gamma: float) -> Tensor:
        reward, topology = _step_rewards(graphs)
        ctx.topology = topology
        ctx.gamma = gamma
        ctx.policy = doubles(policy)
        value = recurrences.expectation(topology.offsets, topology.target, reward, ctx.policy, gamma)
        ctx.q = reward + gamma * value.take(topology.target)
        return tensor_like(value, policy)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        offsets, target, _ = ctx.topology
        mass = recurrences.flow(offsets, target, ctx.policy, doubles(grad), ctx.gamma)
        return tensor_like(mass.take(ctx.topology.source) * ctx.q, grad), None, None


def soft_advantages(reward: np.ndarray, topology: Topology) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """V [N], the advantages [E] and the soft policy [E]."""
    offsets, target, _ = topology
    value, policy = recurrences.soft_optimum(offsets, target, reward)
    advantage = reward + value.take(target) - value.repeat(offsets[1:] - offsets[:-1])
    return value, advantage, policy


class _SoftPlan(torch.autograd.Function):
    """dV/dr(u,v) is the soft policy at (u,v) times the gradient that flows down to u under that policy."""

    @staticmethod
    def forward(ctx: Any, reward: Tensor, topology: Topology) -> tuple[Tensor, Tensor]:
        ctx.topology = topology
        value, advantage, ctx.policy = soft_advantages(doubles(reward), topology)
        return tensor_like(value, reward), tensor_like(advantage, reward)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_value: Tensor, by_advantage: Tensor) -> tuple[Tensor, None]:
        offsets, target, _ = ctx.topology
        source = ctx.topology.source
        direct = doubles(by_advantage)
        inflow = doubles(by_value)
        np.add.at(inflow, target, direct)
        np.subtract.at(inflow, source, direct)
        mass = recurrences.flow(offsets, target, ctx.policy, inflow, 1.0)
        return tensor_like(direct + mass.take(source) * ctx.policy, by_advantage), None


class _SoftReplan(torch.autograd.Function):
    """The backward pass plans again, since storing every node's plan would take memory for each view."""

    @staticmethod
    def forward(ctx: Any, tiers: Tensor, topology: Topology, horizon: int, most: int) -> Tensor:
        ctx.sweep = partial(replan.soft_replan, topology.offsets, topology.target, doubles(tiers), horizon, most)
        values, _ = ctx.sweep(np.empty(0))
        return tensor_like(values, tiers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, gradient = ctx.sweep(doubles(grad))
        return tensor_like(gradient, grad), None, None, None


class _OASSLoss(torch.autograd.Function):
    """The sweep that finds the loss finds its gradient too."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, graphs: Rewarded, rule: Rule) -> Tensor:
        values = array(logits)
        if values.dtype == np.float16:
            values = values.astype(np.float32)
        loss, gradient = loss_and_gradient(*graphs, np.ascontiguousarray(values), rule)
        ctx.gradient = torch.from_numpy(gradient)
        result = torch.from_numpy(np.array(loss, gradient.dtype))
        if logits.is_cpu:
            return result
        ctx.gradient = ctx.gradient.to(logits.device)
        return result.to(logits.device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        if grad.is_cpu and grad.item() == 1:  # The usual case, which is spared a pass over the edges.
            return ctx.gradient, None, None
        return ctx.gradient * grad, None, None


expectation = _Expectation.apply
soft_plan = _SoftPlan.apply
soft_replan = _SoftReplan.apply
oass_loss = _OASSLoss.apply
