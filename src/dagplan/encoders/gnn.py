"""The default encoder: message passing estimates the rewards in view, and each node plans again on them."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.nn import MessagePassing

from dagplan.core.errors import InputError, check_range
from dagplan.encoders import Encoding, register_encoder
from dagplan.encoders.lookahead import Lookahead, Plan, zero_linear
from dagplan.encoders.observation import Layout, Observation
from dagplan.encoders.regression import Examples, LinearRewards
from dagplan.sweeps import soft_plan, soft_replan


class Backup(MessagePassing):
    """Gathers each node's out-edges into a state, so that what was seen moves one edge towards the start."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum", flow="target_to_source")
        self.combine = nn.Linear(width, width)

    def forward(self, edge_index: Tensor, nodes: int, state: Tensor, share: Tensor) -> Tensor:
        """[N, width] from each edge's `state` [E, width] and its `share` [E] of its source's attention."""
        return silu(self.combine(self.propagate(edge_index, size=(nodes, nodes), state=state, share=share)))

    def message(self, state: Tensor, share: Tensor) -> Tensor:
        return state * share[:, None]

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        # PyG's own sum expands the index to every channel, which is several times slower on a CPU.
        return inputs.new_zeros(dim_size, inputs.shape[1]).index_add_(0, index, inputs)


@register_encoder("gnn")
class GNN(nn.Module):
    """Estimates each edge's reward three times: out of view, with its source in view, and with both ends in view.

    Each node then plans on the best estimate that its own view allows of every edge. The estimates start as least
    squares, so the untrained encoder is the re-planning baseline. Further rounds of message passing, which share
    their weights and stop at the horizon, give the head what a plan leaves out.

    Args:
        rounds: The most rounds of message passing; fewer if the horizon is shorter.
        lookahead: Plan. Without it the encoder is local, and an edge's value is its own estimated reward.
        view_edges: The most edges that a node's plan takes in, nearest first. The rest count as out of view.
    """

    def __init__(
        self, layout: Layout, width: int, rounds: int = 2, lookahead: bool = True, view_edges: int = 2048
    ) -> None:
        super().__init__()
        check_range(1, 64, rounds=rounds)
        check_range(0, 10**6, view_edges=view_edges)
        if layout.schema.step:
            raise InputError("The gnn encoder does not read time series; use the series encoder.")
        self.rounds, self.plans, self.view_edges = rounds, lookahead, view_edges
        self.linear = LinearRewards(layout)
        self.lookahead = Lookahead(layout, width)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.1)), requires_grad=lookahead)
        self.near = nn.Linear(layout.tiers[1] + 2, width)
        self.far = nn.Linear(layout.tiers[2], width, bias=False) if layout.tiers[2] else None
        _, near, far = layout.tier_channels
        self.input_channels = {"near.weight": [*near, "planned", "surprise"]} | ({"far.weight": far} if far else {})
        self.mix = nn.Linear(width, width)
        self.backup = Backup(width)
        self.from_source, self.from_target = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.rewards = nn.ModuleList(zero_linear(width) for _ in range(2))
        self.standing = nn.Linear(2, width, bias=False)

    def prime(self, examples: Examples) -> None:
        """Start at least squares. Corrections that were learned under another scaling would only mislead."""
        for weights in (*self.rewards.parameters(), *self.lookahead.correction.parameters()):
            nn.init.zeros_(weights)
        self.linear.fit(examples := list(examples))
        self.lookahead.prime(torch.cat([self.linear(seen)[:, 0] for seen, _ in examples]))

    def forward(self, seen: Observation) -> Encoding:
        """Horizon -1 sees no local column, as from an edge just out of view."""
        (source, target), nodes = seen.edge_index, len(seen.batch)
        linear, error, temperature = self.linear(seen), self.linear.error, self.log_temperature.exp()
        plan = self.lookahead(seen, linear[:, 0], error[0], temperature)
        share = 1 / torch.bincount(source, minlength=nodes)[source]
        if self.plans:  # The edges that the plan favours say most about what a node is worth.
            share = (share + (plan.advantage / temperature).detach().exp()) / 2

        local = torch.stack([plan.reward, linear[:, 1] - linear[:, 0]], dim=1).asinh()
        hidden = self.mix(silu(plan.state + self.near(torch.cat([seen.tiers[1], local], dim=1))))
        around = self.backup(seen.edge_index, nodes, silu(hidden), share)
        near = hidden + self.from_source(around).index_select(0, source)
        far = near if self.far is None else near + self.far(seen.tiers[2])
        states = [plan.state, near, far + self.from_target(around).index_select(0, target)]
        estimates = [plan.reward]
        for tier, correction in enumerate(self.rewards, 1):
            states[tier] = silu(states[tier])
            estimates.append(linear[:, tier] + error[tier] * correction(states[tier])[:, 0].float())

        depth = self.rounds if seen.horizon == "all" else min(self.rounds, seen.horizon)
        state, own = states[min(depth, 1) + 1], estimates[min(depth, 1) + 1]
        for _ in range(depth - 1):
            around = self.backup(seen.edge_index, nodes, state, share)
            state = silu(far + self.from_target(around).index_select(0, target))
        tiers = torch.stack(estimates)
        value = self._replan(seen, plan, tiers, temperature) if self.plans else own
        blind = plan.advantage if self.plans else plan.reward
        state = silu(state + self.standing(torch.stack([value, value - blind], dim=1).asinh()))
        return Encoding(state, value, tiers.T)

    def _replan(self, seen: Observation, plan: Plan, tiers: Tensor, temperature: Tensor) -> Tensor:
        if seen.horizon == "all":
            return temperature * soft_plan(tiers[2] / temperature, seen.topology)[1]
        if seen.horizon < 0:
            return plan.advantage
        advantages = (tiers + (plan.advantage - plan.reward)) / temperature
        return temperature * soft_replan(advantages, seen.topology, seen.horizon, self.view_edges)
