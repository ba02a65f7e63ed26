"""The start of a policy that has no plan: a few small steps towards the actions that did best in hindsight.

Hindsight teaches too little caution, since it always knows what is coming. OASS mends that, and it is spared the first
steps of a policy that acts at random.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.packed import pointers
from dagplan.core.recurrences import flow, optimum_and_q, softmax
from dagplan.oass.layered import BARRIER
from dagplan.problems.episodes import Episodes
from dagplan.problems.simulator import stacked, take
from dagplan.problems.unrolling import Unrolled

STEPS = 80
BATCH = 256  # nodes
LEARNING_RATE = 0.02  # for the first half of the steps, after which it falls to 0
BETAS = (0.9, 0.9)
WORST = 5.0  # typical wrong turns: no action counts as losing more, or a few ruinous states would decide everything
ENTROPY = 0.15  # in typical wrong turns


class Demonstrations(NamedTuple):
    """N nodes of some unrolled training episodes, in random order."""

    episodes: Episodes
    decision: np.ndarray  # [N] positions in the episodes' `Seen`
    state: np.ndarray  # [N, F] the visible fields
    mask: np.ndarray  # [N, A] the actions allowed
    shortfall: np.ndarray  # [N, A] what each loses against the best in hindsight, in typical wrong turns

    @staticmethod
    def of(episodes: Episodes, graph: Unrolled, reward_scale: float) -> Demonstrations:
        """Nodes are drawn by the root of how often a policy visits them that mostly follows hindsight."""
        offsets = pointers(np.append(graph.mask.sum(axis=1), 0))
        value, q = optimum_and_q(offsets, graph.target, graph.reward / reward_scale, 1.0)
        inflow = (np.arange(len(value)) < len(episodes)).astype(np.float64)
        visits = flow(offsets, graph.target, softmax(offsets, q), inflow, 1.0)[:-1]
        weight = np.sqrt(visits) * (graph.step < episodes.outline.learned_steps)
        rng = np.random.default_rng(0)
        drawn = rng.multinomial(STEPS * BATCH, weight / weight.sum())
        nodes = rng.permutation(np.arange(len(weight)).repeat(drawn))

        shortfall = np.zeros(graph.mask.shape, dtype=np.float32)
        shortfall[graph.mask] = np.minimum(value[graph.source] - q, WORST)
        decision = graph.step[nodes] * len(episodes) + graph.episode[nodes]
        state = stacked(take(graph.state, nodes), episodes.outline.fields, len(nodes))
        return Demonstrations(episodes, decision, state, graph.mask[nodes], shortfall[nodes])


@torch.enable_grad()
def imitate(network: nn.Module, shown: Demonstrations, tensor: Callable[[np.ndarray], Tensor]) -> None:
    """Lower the shortfall that an `ActionNetwork` expects. It is given only what each decision may see."""
    seen = shown.episodes.seen(0, shown.episodes.longest)
    trained = [weights for weights in network.parameters() if weights.requires_grad]
    optimizer = torch.optim.Adam(trained, betas=BETAS, fused=True)
    for step in range(STEPS):
        nodes = slice(step * BATCH, (step + 1) * BATCH)
        inputs = (shown.state[nodes], *seen.inputs(shown.decision[nodes]))
        logits = network(*map(tensor, inputs))
        _loss(logits, tensor(shown.mask[nodes]), tensor(shown.shortfall[nodes])).backward()
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / STEPS))
        optimizer.step()
        optimizer.zero_grad()


def _loss(logits: Tensor, allowed: Tensor, shortfall: Tensor) -> Tensor:
    """From three tables [N, A], of which `allowed` holds 0 or 1. The two bonuses keep every action alive."""
    barred = allowed == 0
    log_policy = logits.masked_fill(barred, -torch.inf).log_softmax(dim=1).masked_fill(barred, 0)
    expected = (allowed * log_policy.exp() * (shortfall + ENTROPY * log_policy)).sum(dim=1)
    mean_log = log_policy.sum(dim=1) / allowed.sum(dim=1)
    return (expected - BARRIER * ENTROPY * mean_log).mean()
