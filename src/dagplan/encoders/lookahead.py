"""Planning over the whole graph on the known columns."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dagplan.encoders.layers import NarrowLinear, SiLU
from dagplan.encoders.observation import Layout, Observation
from dagplan.sweeps import soft_plan


class Plan(NamedTuple):
    state: Tensor  # [E, width]
    reward: Tensor  # [E] predicted
    advantage: Tensor  # [E] r + V(v) - V(u) under the predicted rewards
    to_go: Tensor  # [N] V


def zero_linear(inputs: int, outputs: int = 1, bias: bool = True) -> nn.Linear:
    """A layer for a correction, which starts at nothing."""
    layer = nn.Linear(inputs, outputs, bias)
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


class Lookahead(nn.Module):
    """Predicts each edge's reward from what is known, and runs a soft Bellman sweep over the predictions."""

    typical: Tensor  # [2] the mean and the standard deviation of the least-squares estimate in training

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        # Least squares finds the direction that matters from far fewer graphs than a network does.
        self.guess = nn.Linear(1, width, bias=False)
        self.register_buffer("typical", torch.tensor([0.0, 1.0]))
        self.embed = NarrowLinear(layout.tiers[0], width)
        # Per-graph features matter through how they act on each edge, which a sum cannot express.
        self.by_edge = nn.Linear(layout.tiers[0] - layout.graph, width) if layout.graph else None
        self.by_graph = nn.Linear(layout.graph, width) if layout.graph else None
        known = layout.tier_channels[0]
        self.input_channels = {"embed.weight": known}
        if layout.graph:
            self.input_channels |= {"by_edge.weight": known[: -layout.graph], "by_graph.weight": known[-layout.graph :]}
        self.hidden = nn.Sequential(SiLU(), nn.Linear(width, width))
        self.correction = nn.Sequential(SiLU(), zero_linear(width))

    def prime(self, linear: Tensor) -> None:
        spread = linear.std(correction=0).nan_to_num()
        self.typical.copy_(torch.stack([linear.mean().nan_to_num(), spread.where(spread > 1e-3, 1.0)]))

    def forward(self, seen: Observation, linear: Tensor, error: Tensor, temperature: Tensor) -> Plan:
        """`linear` [E] is the least-squares estimate, and `error` its typical error."""
        known = seen.tiers[0]
        state = self.embed(known) + self.guess((linear[:, None] - self.typical[0]) / self.typical[1])
        if self.by_edge is not None and self.by_graph is not None:
            graph = self.by_graph(seen.graph).index_select(0, seen.batch[seen.edge_index[0]])
            state = torch.addcmul(state, self.by_edge(known[:, : self.by_edge.in_features]), graph)
        state = self.hidden(state)
        reward = linear + error * self.correction(state)[:, 0].float()
        to_go, advantage = soft_plan(reward / temperature, seen.topology)
        return Plan(state, reward, advantage * temperature, to_go * temperature)
