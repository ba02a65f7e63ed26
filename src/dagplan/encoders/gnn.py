"""The default encoder: the lookahead's plan, corrected by message passing over what is in view."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter

from dagplan.core.errors import InputError, check_range
from dagplan.encoders import Encoding, register_encoder
from dagplan.encoders.lookahead import Lookahead, zero_linear
from dagplan.observation import Layout, Observation
from dagplan.regression import Examples, LinearRewards


class Backup(MessagePassing):
    """Gathers each node's out-edges into a state, so that what was seen moves one edge towards the start."""

    def __init__(self, width: int) -> None:
        super().__init__(aggr="sum", flow="target_to_source")
        self.combine = nn.Linear(2 * width + 1, width)

    def forward(
        self, edge_index: Tensor, nodes: int, state: Tensor, value: Tensor, temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From each edge's `state` [E, width] and `value` [E], each node's state and soft maximum."""
        source = edge_index[0]
        logits = value / temperature
        best = scatter(logits.detach(), source, dim_size=nodes, reduce="max")
        odds = (logits - best[source]).exp()
        total = scatter(odds, source, dim_size=nodes).clamp(min=1.0)  # Only an end's total is below 1.
        gain = temperature * (best + total.log())
        degree = torch.bincount(source, minlength=nodes)
        weight = torch.stack([odds / total.index_select(0, source), 1 / degree[source]], dim=1)
        gathered = self.propagate(edge_index, size=(nodes, nodes), state=state, weight=weight)
        return self.combine(torch.cat([gathered, gain.asinh()[:, None]], dim=1)), gain

    def message(self, state: Tensor, weight: Tensor) -> Tensor:
        """Twice over: weighted by how likely the edge is to be taken, and plainly averaged."""
        return (weight[:, :, None] * state[:, None, :]).flatten(1)


@register_encoder("gnn")
class GNN(nn.Module):
    """Value iteration with learned corrections.

    Each round moves the local columns one edge back, and with them the gain that they show over the lookahead's
    plan. Edge (u, v) is scored from v's state one round short of the horizon, since v at full depth sees further than
    u may. The rounds share their weights, so a model can be fine-tuned at another horizon.

    Args:
        rounds: The most rounds to run; fewer if the horizon is shorter.
        lookahead: Plan on the known columns. Without it the encoder is local.
    """

    def __init__(self, layout: Layout, width: int, rounds: int = 3, lookahead: bool = True) -> None:
        super().__init__()
        check_range(0, 64, rounds=rounds)
        if layout.schema.step:
            raise InputError("The gnn encoder does not read time series; use the series encoder.")
        self.rounds, self.plans = rounds, lookahead
        self.linear = LinearRewards(layout)
        self.lookahead = Lookahead(layout, width)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.1)))
        self.near = nn.Linear(layout.tiers[1] + 4, width)
        self.far = nn.Linear(layout.tiers[2], width, bias=False) if layout.tiers[2] else None
        self.mix = nn.Linear(width, width)
        self.reward, self.value = zero_linear(width), zero_linear(width)
        self.backup = Backup(width)
        self.siblings = nn.Linear(width, width, bias=False)

    def prime(self, examples: Examples) -> None:
        self.linear.fit(examples)

    def depth(self, seen: Observation) -> int:
        return self.rounds if seen.horizon == "all" else min(self.rounds, seen.horizon)

    def forward(self, seen: Observation) -> Encoding:
        (source, target), nodes = seen.edge_index, len(seen.batch)
        linear, error, temperature = self.linear(seen), self.linear.error, self.log_temperature.exp()
        plan = self.lookahead(seen, linear[:, 0], error[0], temperature)
        advantage, to_go = (plan.advantage, plan.to_go) if self.plans else (plan.reward, torch.zeros_like(plan.to_go))
        summary = torch.stack([advantage, to_go.index_select(0, target), plan.reward, linear[:, 1] - linear[:, 0]], 1)
        near = plan.state + self.near(torch.cat([seen.tiers[1], summary.asinh()], dim=1))
        estimates = [plan.reward]

        def edges(inputs: Tensor, tier: int) -> tuple[Tensor, Tensor]:
            hidden = self.mix(silu(inputs))
            estimates.append(linear[:, tier] + error[tier] * self.reward(silu(hidden))[:, 0].float())
            return hidden, advantage + estimates[-1] - plan.reward

        hidden, own = edges(near, 1)
        node_state, gain = hidden.new_zeros(nodes, hidden.shape[1]), own.new_zeros(nodes)
        for step in range(self.depth(seen) + 1):
            if step == 1 and self.far is not None:  # The target's own columns come into view.
                hidden, own = edges(near + self.far(seen.tiers[2]), 2)
            state = silu(hidden + node_state.index_select(0, target))
            value = own + gain.index_select(0, target) + self.value(state)[:, 0].float()
            node_state, gain = self.backup(seen.edge_index, nodes, state, value, temperature)

        state = silu(hidden + state + self.siblings(silu(node_state)).index_select(0, source))
        if self.far is not None and len(estimates) < 3:  # DDP needs every weight in the graph, even at horizon 0.
            state = state + 0 * self.far.weight.sum()
        return Encoding(state, value, torch.stack(estimates, dim=1))
