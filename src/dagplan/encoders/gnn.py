"""The default encoder: message passing estimates the rewards in view, and each node plans again on them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dagplan.core.errors import InputError, check_range
from dagplan.encoders.backup import Backup, ConvBackup
from dagplan.encoders.base import Encoding
from dagplan.encoders.layers import NarrowLinear, silu
from dagplan.encoders.lookahead import Lookahead, Plan, zero_linear
from dagplan.encoders.observation import Layout, Observation
from dagplan.encoders.regression import Examples, LinearRewards
from dagplan.sweeps import soft_plan, soft_replan


class GNN(nn.Module):
    """Estimates each edge's reward three times: out of view, with its source in view, and with both ends in view.

    Each node then plans on the best estimate that its own view allows of every edge. The estimates start as least
    squares, so the untrained encoder is the re-planning baseline. Further rounds of message passing, which share
    their weights and stop at the horizon, give the head what a plan leaves out.

    Args:
        rounds: The most rounds of message passing; fewer if the horizon is shorter.
        lookahead: Plan. Without it the encoder is local, and an edge's value is its own estimated reward.
        view_edges: The most edges that a node's plan takes in, nearest first. The rest count as out of view.
        conv: One of PyG's convolutions, such as GATv2Conv, to use in each round.
        conv_options: Its further arguments, such as `heads`.
    """

    def __init__(
        self,
        layout: Layout,
        width: int,
        rounds: int = 2,
        lookahead: bool = True,
        view_edges: int = 2048,
        conv: str | None = None,
        conv_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_range(1, 64, rounds=rounds)
        check_range(0, 10**6, view_edges=view_edges)
        if layout.schema.step:
            raise InputError("The gnn encoder does not read time series; use the series encoder.")
        self.rounds = rounds
        self.plans = lookahead
        self.view_edges = view_edges

        _, near_channels, far_channels = layout.tier_channels
        self.linear = LinearRewards(layout)
        self.lookahead = Lookahead(layout, width)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.1)), requires_grad=lookahead)
        self.near = NarrowLinear(len(near_channels) + 2, width)
        self.input_channels = {"near.weight": [*near_channels, "planned", "surprise"]}
        self.far = None
        if far_channels:
            self.far = NarrowLinear(len(far_channels), width, bias=False)
            self.input_channels["far.weight"] = [*far_channels]
        self.mix = nn.Linear(width, width)
        self.backup = Backup(width) if conv is None else ConvBackup(width, conv, conv_options or {})
        self.from_source = nn.Linear(width, width, bias=False)
        self.from_target = nn.Linear(width, width, bias=False)
        self.rewards = nn.ModuleList([zero_linear(width), zero_linear(width)])  # for the two tiers in view
        self.standing = NarrowLinear(2, width, bias=False)

    def prime(self, examples: Examples) -> None:
        """Start at least squares. Corrections that were learned under another scaling would only mislead."""
        for weights in (*self.rewards.parameters(), *self.lookahead.correction.parameters()):
            nn.init.zeros_(weights)
        self.linear.fit(examples)
        self.lookahead.prime(torch.cat([self.linear(seen)[:, 0] for seen, _ in examples]))

    def forward(self, seen: Observation) -> Encoding:
        """Horizon -1 sees no local column, as from an edge just out of view."""
        source, target = seen.edge_index
        nodes = seen.batch.shape[0]
        temperature = self.log_temperature.exp()

        # Out of view: the known columns alone.
        linear = self.linear(seen)
        plan = self.lookahead(seen, linear[:, 0], self.linear.error[0], temperature)
        share = self._attention(seen, plan, temperature)

        # With the source in view: the edge's own local columns, and those of its siblings.
        surprise = linear[:, 1] - linear[:, 0]
        guesses = torch.stack([plan.reward, surprise], dim=1).asinh()
        hidden = self.mix(silu(plan.state + self.near(torch.cat([seen.tiers[1], guesses], dim=1))))
        around = self.backup(seen.edge_index, nodes, silu(hidden), share)
        near = hidden + self.from_source(around).index_select(0, source)

        # With the target in view too: its local columns, and those of the edges that leave it.
        far = near
        if self.far is not None:
            far = near + self.far(seen.tiers[2])
        states = [plan.state, silu(near), silu(far + self.from_target(around).index_select(0, target))]

        estimates = [plan.reward]
        for tier, layer in enumerate(self.rewards, 1):
            correction = layer(states[tier]).squeeze(1).float()
            estimates.append(linear[:, tier] + self.linear.error[tier] * correction)
        tiers = torch.stack(estimates)

        # What the edge's own source sees. Each further round reaches one edge further.
        rounds = self.rounds if seen.horizon == "all" else min(self.rounds, seen.horizon)
        state = states[seen.own_tier]
        for _ in range(rounds - 1):
            around = self.backup(seen.edge_index, nodes, state, share)
            state = silu(far + self.from_target(around).index_select(0, target))

        if self.plans:
            value = self._replan(seen, plan, tiers, temperature)
            gain = value - plan.advantage
        else:
            value = estimates[seen.own_tier]
            gain = value - plan.reward
        state = silu(state + self.standing(torch.stack([value, gain], dim=1).asinh()))
        return Encoding(state, value, tiers.T, tiered=True)

    def _attention(self, seen: Observation, plan: Plan, temperature: Tensor) -> Tensor:
        """[E] each edge's share of its source's attention."""
        source = seen.edge_index[0]
        ones = plan.reward.new_ones(source.shape[0])  # `bincount` would wait for a GPU, to size its result.
        uniform = 1 / ones.new_zeros(seen.batch.shape[0]).index_add_(0, source, ones).index_select(0, source)
        if not self.plans:
            return uniform
        # The edges that the plan favours say most about what a node is worth.
        planned = (plan.advantage / temperature).detach().exp()
        return (uniform + planned) / 2

    def _replan(self, seen: Observation, plan: Plan, tiers: Tensor, temperature: Tensor) -> Tensor:
        """[E] each edge's worth by the plan that its source makes on `tiers` [3, E]."""
        if seen.horizon == "all":
            _, advantage = soft_plan(tiers[2] / temperature, seen.topology)
            return temperature * advantage
        if seen.horizon < 0:
            return plan.advantage
        advantages = (tiers + (plan.advantage - plan.reward)) / temperature
        return temperature * soft_replan(advantages, seen.topology, seen.horizon, self.view_edges)
