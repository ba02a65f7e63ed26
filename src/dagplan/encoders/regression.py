"""Least-squares estimates of each edge's reward: the baselines' model, and where the lookahead starts."""

from collections.abc import Iterable
from itertools import accumulate, chain, product

import torch
from torch import Tensor, nn

from dagplan.encoders.observation import Layout, Observation

MAX_PRODUCTS = 1024
RIDGE = 1e-3

Examples = Iterable[tuple[Observation, Tensor]]  # with each edge's reward [E], in units of `reward_scale`


class LinearRewards(nn.Module):
    """Three linear regressions, on the first one, two and three of `Observation.tiers`.

    A per-graph feature alone would move every edge alike, so its products with the known edge columns are
    regressors too, unless there are more than `MAX_PRODUCTS`.
    """

    weight: Tensor  # [regressors, 3]
    error: Tensor  # [3] root mean square, on the training sample

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        products = layout.edge_known * layout.graph
        self.products = products if products <= MAX_PRODUCTS else 0
        self.widths = list(accumulate(layout.tiers, initial=1 + self.products))[1:]
        pairs = list(product(layout.channels("edge_known"), layout.channels("graph"))) if self.products else []
        self.input_channels = {"weight": ["constant", *pairs, *chain(*layout.tier_channels)]}
        self.register_buffer("weight", torch.zeros(self.widths[-1], 3))
        self.register_buffer("error", torch.ones(3))

    def _regressors(self, seen: Observation) -> Tensor:
        source, target = seen.edge_index
        parts = [seen.edge_known.new_ones(len(source), 1)]
        if self.products:
            parts.append((seen.edge_known[:, :, None] * seen.graph[seen.batch[source]][:, None, :]).flatten(1))
        stops = seen.node_known[target, :1]  # An edge to an added terminal pays nothing.
        return torch.cat([*parts, *seen.tiers], dim=1) * (1 - stops)

    def fit(self, examples: Examples) -> None:
        gram = torch.zeros(self.widths[-1] + 1, self.widths[-1] + 1, dtype=torch.float64)
        rows = 0
        for seen, reward in examples:
            table = torch.cat([self._regressors(seen), reward[:, None]], dim=1).cpu().double()
            gram += table.T @ table
            rows += len(table)
        for tier, width in enumerate(self.widths):
            square, moment = gram[:width, :width], gram[:width, -1]
            weight = torch.linalg.solve(square + RIDGE * torch.eye(width), moment)
            error = gram[-1, -1] - 2 * weight @ moment + weight @ square @ weight
            self.weight[:width, tier] = weight
            self.error[tier] = (error.clamp(min=0) / max(rows, 1)).sqrt()

    def forward(self, seen: Observation) -> Tensor:
        """[E, 3] in units of `reward_scale`."""
        with torch.autocast(self.weight.device.type, enabled=False):
            return self._regressors(seen) @ self.weight
