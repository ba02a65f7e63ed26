"""The back end that runs the Triton kernels, on the tensors' own device and in float64. It reads nothing back."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dagplan.core.coefficients import Rule
from dagplan.core.recurrences import Topology
from dagplan.graph.dag import DAG, rewards_of
from dagplan.graph.moving import send
from dagplan.sweeps.kernels import launch
from dagplan.sweeps.levels import Levels, levels_of, levels_of_batch
from dagplan.sweeps.tensors import at_least_float32, tensor_like

__all__ = ["expectation", "expected_regret", "oass_loss", "optimum", "read", "soft_plan", "soft_replan"]


class Graphs(NamedTuple):
    levels: Levels
    edge_reward: Tensor  # [E] float64
    node_reward: Tensor  # [N] float64

    def step_rewards(self) -> Tensor:
        """[E] r(u,v), which is the edge's reward plus its target's."""
        return self.edge_reward + self.node_reward.index_select(0, self.levels.shape.target)

    def given(self, logits: Tensor) -> launch.Given:
        return launch.Given(self.edge_reward, self.node_reward, at_least_float32(logits).contiguous())


def read(batch: DAG, like: Tensor) -> Graphs:
    levels = levels_of_batch(batch, like.device)
    edge_reward, node_reward = rewards_of(batch, levels.edge_count, levels.node_count)
    edge_reward = _doubles(send(edge_reward.detach(), like.device))
    node_reward = _doubles(send(node_reward.detach(), like.device))
    return Graphs(levels, edge_reward, node_reward)


def optimum(graphs: Graphs, gamma: float, like: Tensor) -> Tensor:
    return tensor_like(launch.optimum(graphs.levels, graphs.step_rewards(), gamma), like)


def expectation(policy: Tensor, graphs: Graphs, gamma: float) -> Tensor:
    return tensor_like(_Expectation.apply(_doubles(policy), graphs, gamma), policy)


def soft_plan(reward: Tensor, topology: Topology) -> tuple[Tensor, Tensor]:
    """`reward` may be [..., E], for several plans over one shape."""
    levels = levels_of(topology, reward.device)
    exact = _doubles(reward)
    value = _SoftOptimum.apply(exact, levels)
    return tensor_like(value, reward), tensor_like(_advantages(exact, value, levels), reward)


def soft_replan(tiers: Tensor, topology: Topology, horizon: int, most: int) -> Tensor:
    levels = levels_of(topology, tiers.device)
    return tensor_like(_SoftReplan.apply(_doubles(tiers), levels, horizon, most), tiers)


def oass_loss(logits: Tensor, graphs: Graphs, rule: Rule) -> Tensor:
    return _OASSLoss.apply(logits, graphs, rule)


def expected_regret(logits: Tensor, batch: DAG) -> Tensor:
    """What drawing paths from the policy loses against the optimum, summed over the graphs. It has no gradient."""
    graphs = read(batch, logits)
    return launch.expected_regret(graphs.levels, graphs.given(logits))


def _doubles(values: Tensor) -> Tensor:
    return values.double().contiguous()


def _advantages(reward: Tensor, value: Tensor, levels: Levels) -> Tensor:
    """[..., E] r + V(v) - V(u)"""
    return reward + value.index_select(-1, levels.shape.target) - value.index_select(-1, levels.shape.source)


class _Expectation(torch.autograd.Function):
    """dE/dpi(u,v) is q(u,v) times the gradient that flows down to u under the policy."""

    @staticmethod
    def forward(ctx: Any, policy: Tensor, graphs: Graphs, gamma: float) -> Tensor:
        reward = graphs.step_rewards()
        value = launch.expectation(graphs.levels, reward, policy, gamma)
        ctx.save_for_backward(reward, policy, value)
        ctx.levels = graphs.levels
        ctx.gamma = gamma
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        reward, policy, value = ctx.saved_tensors
        levels = ctx.levels
        q = reward + ctx.gamma * value.index_select(0, levels.shape.target)
        mass = launch.flow(levels, policy, grad, ctx.gamma)
        return mass.index_select(0, levels.shape.source) * q, None, None


class _SoftOptimum(torch.autograd.Function):
    """dV/dr(u,v) is the soft policy at (u,v) times the gradient that flows down to u under that policy."""

    @staticmethod
    def forward(ctx: Any, reward: Tensor, levels: Levels) -> Tensor:
        value = launch.soft_optimum(levels, reward)
        ctx.save_for_backward(reward, value)
        ctx.levels = levels
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        reward, value = ctx.saved_tensors
        policy = _advantages(reward, value, ctx.levels).exp().nan_to_num()  # NaN at a node that is worth -inf
        mass = launch.flow(ctx.levels, policy, grad, 1.0)
        return mass.index_select(-1, ctx.levels.shape.source) * policy, None


class _SoftReplan(torch.autograd.Function):
    """The backward pass plans again, as on the CPU."""

    @staticmethod
    def forward(ctx: Any, tiers: Tensor, levels: Levels, horizon: int, most: int) -> Tensor:
        ctx.save_for_backward(tiers)
        ctx.sweep = partial(launch.soft_replan, levels, horizon=horizon, most=most)
        return ctx.sweep(tiers)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.sweep(*ctx.saved_tensors, upstream=grad.contiguous()), None, None, None


class _OASSLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, graphs: Graphs, rule: Rule) -> Tensor:
        loss, ctx.gradient = launch.loss_and_gradient(graphs.levels, graphs.given(logits), rule)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient * grad, None, None
