"""Least-squares estimates of each edge's reward: the baselines' model, and where the lookahead starts."""

from collections.abc import Iterable
from itertools import accumulate, chain, product

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.outliers import usual_range
from dagplan.encoders.observation import Layout, Observation
from dagplan.encoders.scaling import LARGEST_SCORE, UNBOUNDED
from dagplan.graph.attributes import array

MAX_PRODUCTS = 1024
RIDGE = 1e-3
ODD_SCORE = 8.0  # A regressor that stays within this has no odd values to look for.
RARE = 0.01  # the largest share of rewards that can be odd, unless they are all one penalty
FORESEEABLE = 0.3  # the share of the variance in where odd rewards lie that the columns must explain
PENALTY = 100.0  # what a foreseeable odd reward counts for beyond the estimate, in typical wrong turns
TAMED = 3.0  # what any odd reward counts for in a loss, in typical errors

# With each edge's reward [E], in units of `reward_scale`, or NaN. They can be gone through more than once.
Examples = Iterable[tuple[Observation, Tensor]]


class LinearRewards(nn.Module):
    """Three linear regressions, on the first one, two and three of `Observation.tiers`.

    A per-graph feature alone would move every edge alike, so its products with the known edge columns are
    regressors too, unless there are more than `MAX_PRODUCTS`.

    Rows with an odd reward or an odd regressor are left out. If the columns say where the odd rewards lie, as a mark
    for a closed road does, those rows count after all, with a bounded reward.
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
        parts = [seen.edge_known.new_ones(source.shape[0], 1)]
        if self.products:
            parts.append((seen.edge_known[:, :, None] * seen.graph[seen.batch[source]][:, None, :]).flatten(1))
        stops = seen.node_known[target, :1]  # An edge to an added terminal pays nothing.
        return torch.cat([*parts, *seen.tiers], dim=1) * (1 - stops)

    def fit(self, examples: Examples) -> None:
        low, high = usual_rewards(np.concatenate([array(reward) for _, reward in examples]))
        bounds = _usual_regressors(self._regressors(seen) for seen, _ in examples)
        # The columns of these tables are the regressors, the reward, and whether that is odd.
        size = self.widths[-1] + 2
        gram = torch.zeros(size, size, dtype=torch.float64)
        odd_rows = []
        rows = 0
        for seen, reward in examples:
            regressors = self._regressors(seen)
            odd = (reward < low) | (reward > high)
            table = torch.cat([regressors, reward[:, None], odd[:, None]], dim=1).cpu().double()
            table = table[_within(regressors.cpu(), bounds) & ~reward.isnan().cpu()]
            odd_rows.append(table[table[:, -1] > 0])
            table = table[table[:, -1] == 0]
            gram += table.T @ table
            rows += len(table)
        self._solve(gram, rows)

        table = torch.cat(odd_rows)
        if len(table):
            estimate = table[:, :-2] @ self.weight[:, -1].cpu().double()
            table[:, -2] = table[:, -2].clamp(estimate - PENALTY, estimate + PENALTY)
            gram += table.T @ table
            rows += len(table)
            unexplained = _least_squares(gram, self.widths[-1], target=-1)[1]
            if unexplained < (1 - FORESEEABLE) * len(table) * (1 - len(table) / rows) and len(table) >= 10:
                self._solve(gram, rows)

    def _solve(self, gram: Tensor, rows: int) -> None:
        for tier, width in enumerate(self.widths):
            weight, squared_error = _least_squares(gram, width, target=-2)
            self.weight[:width, tier] = weight
            self.error[tier] = (squared_error / max(rows, 1)).sqrt()

    def forward(self, seen: Observation) -> Tensor:
        """[E, 3] in units of `reward_scale`."""
        with torch.autocast(self.weight.device.type, enabled=False):
            return self._regressors(seen) @ self.weight

    def tamed(self, seen: Observation, reward: np.ndarray) -> np.ndarray:
        """[E] `reward`, brought to within a few typical errors of the estimate. It is for the odd ones."""
        estimate = array(self(seen)[:, -1]).astype(np.float64)
        reach = TAMED * max(self.error[-1].item(), 1.0)
        return reward.clip(estimate - reach, estimate + reach)


def usual_rewards(rewards: np.ndarray) -> tuple[float, float]:
    """The bounds outside which a reward is odd. Large rewards that are not rare are the point of the problem."""
    rewards = rewards[~np.isnan(rewards)].astype(np.float64)
    low, high = usual_range(rewards)
    penalties = rewards[rewards < low]
    if len(penalties) > RARE * len(rewards) and np.ptp(penalties) > high - low:
        low = -np.inf
    if np.count_nonzero(rewards > high) > RARE * len(rewards):
        high = np.inf
    return max(low, -UNBOUNDED), min(high, UNBOUNDED)


def _least_squares(gram: Tensor, width: int, target: int) -> tuple[Tensor, Tensor]:
    """The weights of the first `width` columns for column `target`, and the sum of the squared errors."""
    square = gram[:width, :width]
    moment = gram[:width, target]
    weight = torch.linalg.solve(square + RIDGE * torch.eye(width), moment)
    squared_error = gram[target, target] - 2 * weight @ moment + weight @ square @ weight
    return weight, squared_error.clamp(min=0)


def _usual_regressors(chunks: Iterable[Tensor]) -> dict[int, tuple[float, float]]:
    """By column, the `usual_range` in the first chunk of those that have large values in any."""
    bounds: dict[int, tuple[float, float]] = {}
    first = None
    for chunk in chunks:
        if first is None:
            first = array(chunk)
        for column in (chunk.abs() > ODD_SCORE).any(dim=0).nonzero()[:, 0].tolist():
            if column not in bounds:
                bounds[column] = usual_range(first[:, column].astype(np.float64))
    return bounds


def _within(regressors: Tensor, bounds: dict[int, tuple[float, float]]) -> Tensor:
    within = torch.ones(len(regressors), dtype=torch.bool)
    for column, (low, high) in bounds.items():
        values = regressors[:, column]
        within &= (values.abs() <= ODD_SCORE) | ((low <= values) & (values <= high) & (values.abs() < LARGEST_SCORE))
    return within
