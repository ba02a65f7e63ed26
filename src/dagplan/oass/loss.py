"""The OASS loss (Duan et al., CIKM 2022), for anyone's network."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from dagplan.core.coefficients import BASELINES, EXTRA_FUNCTIONS, loss_and_gradient
from dagplan.core.errors import check_choice, check_range
from dagplan.foreign import array
from dagplan.graph import DAG, rewards_of, topology_of
from dagplan.sweeps import check_per_edge, tensor_like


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
    check_loss_options(gamma, baseline, extra_function, entropy)
    topology = topology_of(batch)
    values = array(check_per_edge("logits", logits, topology))
    values = np.ascontiguousarray(values, dtype=np.promote_types(values.dtype, np.float32))
    options = float(gamma), baseline, extra_function, visit_weighting, float(entropy)
    return _Solved.apply(logits, *loss_and_gradient(topology, *rewards_of(batch), values, *options))


def check_loss_options(gamma: float, baseline: str, extra_function: str, entropy: float) -> None:
    check_choice("baseline", baseline, BASELINES)
    check_choice("extra_function", extra_function, EXTRA_FUNCTIONS)
    check_range(0, 1, gamma=gamma)
    check_range(0, entropy=entropy)


class _Solved(torch.autograd.Function):
    """Joins a loss whose gradient is already known to the autograd graph."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, loss: float, gradient: np.ndarray) -> Tensor:
        ctx.gradient = tensor_like(gradient, logits)
        return ctx.gradient.new_tensor(loss)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient * grad, None, None
