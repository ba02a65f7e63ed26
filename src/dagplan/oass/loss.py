"""The OASS loss (Duan et al., CIKM 2022), for anyone's network."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagplan.core.coefficients import BASELINES, EXTRA_FUNCTIONS, LOWEST_LOG, SMALLEST_DIVISOR, Rule, loss_and_gradient
from dagplan.core.errors import check_choice, check_range
from dagplan.core.recurrences import Topology
from dagplan.graph.attributes import array
from dagplan.graph.dag import DAG, arrays_of
from dagplan.sweeps import check_per_edge, tensor_like
from dagplan.sweeps.backends import TorchSweeper, in_torch


def oass_loss(
    logits: Tensor,
    batch: DAG,
    gamma: float = 1.0,
    baseline: str = "random",
    extra_function: str = "none",
    *,
    visit_weighting: bool = False,
    entropy: float = 0.0,
) -> Tensor:
    """L = - sum over u of w(u) [ sum over v of (q(u,v) - b(u)) f(pi(v|u)) + entropy H(pi(.|u)) ].

    pi is the softmax of `logits` over each node's out-edges, and q(u,v) = r(u,v) + gamma E(v). q, b and w are held
    constant. The sum runs over every graph, so a graph's gradient is the same alone and in a batch.

    Args:
        logits: [E], one for each column of `batch.edge_index`, on any device; -inf masks an edge.
        batch: A `DAG`, or a PyG `Batch` of them.
        gamma: The discount for each edge.
        baseline: b(u): "zero", "random" (the plain mean of q over u's out-edges) or "self" (E(u)).
        extra_function: f: "none" (p) or "log" (log p, whose gradient is taken as 1 / max(p, 0.01)).
        visit_weighting: Make w(u) the discounted visit probability instead of 1. With "none", the gradient is then
            exactly that of the expected return.
        entropy: The weight of the entropy bonus, in the units of the rewards.
    """
    rule = _rule(gamma, baseline, extra_function, visit_weighting, entropy)
    return _on_device(logits, batch, rule) if in_torch() else _solve(logits, batch, rule)


@lru_cache(maxsize=8)
def _rule(gamma: float, baseline: str, extra_function: str, visit_weighting: bool, entropy: float) -> Rule:
    check_loss_options(gamma, baseline, extra_function, entropy)
    return Rule(float(gamma), BASELINES.index(baseline), extra_function == "log", visit_weighting, float(entropy))


def check_loss_options(gamma: float, baseline: str, extra_function: str, entropy: float) -> None:
    check_choice("baseline", baseline, BASELINES)
    check_choice("extra_function", extra_function, EXTRA_FUNCTIONS)
    check_range(0, 1, gamma=gamma)
    check_range(0, entropy=entropy)


def _on_device(logits: Tensor, batch: DAG, rule: Rule) -> Tensor:
    """The formula as it is written, for autograd to differentiate."""
    edge_index, node_ptr, edge_reward, node_reward = arrays_of(batch)
    sweep = TorchSweeper(Topology.of(edge_index, node_ptr), check_per_edge("logits", logits, len(edge_reward)).device)
    source, reward = sweep.source, sweep.load(edge_reward) + sweep.load(node_reward)[sweep.target]

    def over_siblings(values: Tensor, how: str) -> Tensor:
        return values.new_zeros(sweep.nodes).scatter_reduce(0, source, values, how, include_self=False)[source]

    scores = logits.double().clamp(min=-1e300)  # A node with every edge masked chooses uniformly.
    scores = scores - over_siblings(scores.detach(), "amax")
    log_p = scores - over_siblings(scores.exp(), "sum").log()
    p, log_p = log_p.exp(), log_p.clamp(min=LOWEST_LOG)
    policy = p.detach()
    expected = sweep.expectation(reward, policy, rule.gamma)
    q = reward + rule.gamma * expected[sweep.target]
    b = over_siblings(q, "mean") if rule.baseline == 1 else expected[source] if rule.baseline else 0.0
    f = log_p.detach() + (p - policy) / policy.clamp(min=SMALLEST_DIVISOR) if rule.log else p
    weight = sweep.visits(policy, rule.gamma)[source] if rule.visit_weighting else 1.0
    return tensor_like(-(weight * ((q - b) * f - rule.entropy * p * log_p)).sum(), logits)


class _Solved(torch.autograd.Function):
    """The sweep that finds the loss finds its gradient too."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: DAG, rule: Rule) -> Tensor:
        graphs = arrays_of(batch)
        values = array(check_per_edge("logits", logits, len(graphs[2])))
        values = np.ascontiguousarray(values, dtype=np.float32 if values.itemsize < 4 else None)
        loss, gradient = loss_and_gradient(*graphs, values, rule)
        ctx.gradient, result = torch.from_numpy(gradient), torch.from_numpy(np.array(loss, gradient.dtype))
        if not logits.is_cpu:
            ctx.gradient, result = ctx.gradient.to(logits.device), result.to(logits.device)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient if grad.is_cpu and grad.item() == 1 else ctx.gradient * grad, None, None


# `_Solved.apply` wraps this in Python for the sake of torch.func, which cannot trace a kernel anyway.
_solve = super(torch.autograd.Function, _Solved).apply
