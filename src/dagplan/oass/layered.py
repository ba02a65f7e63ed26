"""OASS on graphs that are unrolled for each batch, where the policy reaches only a few of the nodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagplan.core.coefficients import Rule, loss_and_gradient
from dagplan.core.packed import Packed, pointers
from dagplan.core.recurrences import expectation, flow, optimum, softmax
from dagplan.graph.attributes import array
from dagplan.policy.base import Policy

LIGHTEST = 0.045  # A node of less weight is mostly left out of the backward pass, and otherwise has this weight.
CHUNK_NODES = 4096  # are scored together. Larger arrays are handed back to the system, and paged in again each time.
BARRIER = 0.3  # the weight of a blind policy's mean log probability, as a share of the entropy's


class Layered(NamedTuple):
    """A batch as one DAG of N nodes in topological order, and node N, which ends every path."""

    mask: np.ndarray  # [N, A] the actions that have an edge; the M edges are in this order
    source: np.ndarray  # [M]
    target: np.ndarray  # [M]
    reward: np.ndarray  # [M]
    starts: int  # the first so many nodes
    counted: np.ndarray  # [N] whether the node's own choice is learned from
    lots: np.ndarray  # [N] from 0 to 1: they decide which light nodes are left out
    blind: bool  # whether the policy starts with no plan to follow
    logits: Callable[[np.ndarray | slice], tuple[Tensor, Tensor]]  # of some nodes [n, A], and a penalty [n] on them


class LayeredPolicy(Policy):
    def layered(self, graphs: Packed, task: Any) -> Layered:
        raise NotImplementedError

    def warm_start(self, task: Any) -> None:
        """Set a new policy's weights from the task's training episodes."""


def layered_loss(graph: Layered, rule: Rule, scale: float, penalty: float) -> Tensor:
    """The loss of `oass_loss`, in units of `scale`, with each node weighted by the root of its visit probability.

    Most nodes are ones that no sensible policy reaches, so equal weights waste the network, while the probability
    itself never mends a state that the policy has learned to avoid. `rule.visit_weighting` does take the probability.
    """
    nodes = len(graph.mask)
    with torch.no_grad():
        parts = [graph.logits(slice(first, first + CHUNK_NODES))[0] for first in range(0, nodes, CHUNK_NODES)]
    logits = array(torch.cat(parts))[graph.mask]
    reward = graph.reward / scale
    offsets = pointers(np.append(graph.mask.sum(axis=1), 0))
    policy = softmax(offsets, logits)
    inflow = (np.arange(nodes + 1) < graph.starts).astype(np.float64)
    visits = flow(offsets, graph.target, policy, inflow, rule.gamma)[:nodes]
    weight = graph.counted * (visits if rule.visit_weighting else np.sqrt(visits))
    kept = np.flatnonzero(weight > LIGHTEST * graph.lots)

    edge_index = np.stack([graph.source, graph.target])
    unweighted = rule._replace(visit_weighting=False)
    gradient = np.zeros(graph.mask.shape, dtype=np.float32)
    _, gradient[graph.mask] = loss_and_gradient(
        edge_index, np.array([0, nodes + 1]), reward, np.zeros(nodes + 1), logits, unweighted
    )
    if graph.blind:
        # The entropy's gradient vanishes with an action's probability, so one that is harmful early would never return.
        gradient[graph.mask] += BARRIER * rule.entropy * (policy - 1 / np.diff(offsets)[graph.source])
    live, penalties = graph.logits(kept)
    weights = live.new_tensor(np.maximum(weight[kept], LIGHTEST))
    surrogate = (weights * ((live * live.new_tensor(gradient[kept])).sum(dim=1) + penalty * penalties)).sum()

    # The surrogate's gradient is right and its value means nothing. The logs read the value.
    regret = optimum(offsets, graph.target, reward, 1.0) - expectation(offsets, graph.target, reward, policy, 1.0)
    return surrogate - surrogate.detach() + float(regret[: graph.starts].sum())
