"""Least-squares estimates of each edge's reward: the baselines' model, and where the lookahead starts."""

import copy
import math
from collections.abc import Iterable
from itertools import accumulate, chain, product

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.outliers import usual_range
from dagplan.encoders.design import Design
from dagplan.encoders.observation import Layout, Observation
from dagplan.encoders.scaling import UNBOUNDED
from dagplan.graph.attributes import array

MAX_PRODUCTS = 1024
RIDGE = 1e-3
DEGREES = (1, 2, 4, 8)
CLEARLY_LESS = 0.95  # of the typical error, for the next degree to be taken
ROWS_TO_BEND = 20  # for each regressor
RARE = 0.01  # the largest share of rewards that can be odd, unless they are all one penalty
FORESEEABLE = 0.3  # the share of the variance in where odd rewards lie that the columns must explain
PENALTY = 100.0  # what a foreseeable odd reward counts for beyond the estimate, in typical wrong turns
TAMED = 3.0  # what any odd reward counts for in a loss, in typical errors


class Examples(Iterable[tuple[Observation, Tensor]]):
    """With each edge's reward [E], in units of `reward_scale`, or NaN. They can be gone through more than once."""

    regression: dict[str, Tensor] | None = None  # The baselines and the encoder each have one, which is fitted once.


class LinearRewards(nn.Module):
    """Three linear regressions, on the first one, two and three of `Observation.tiers`.

    A per-graph feature alone would move every edge alike, so its products with the known edge columns are
    regressors too, unless there are more than `MAX_PRODUCTS`.

    Where effects multiply, a root of the reward is nearer to linear than the reward is. So the regressions may be on
    the root of one of `DEGREES`, and their estimates raised to that power (Box and Cox, 1964).

    Rows with an odd reward or an odd regressor are left out. If the columns say where the odd rewards lie, as a mark
    for a closed road does, those rows count after all, with a bounded reward.
    """

    weight: Tensor  # [regressors, 3]
    error: Tensor  # [3] root mean square, on the training sample
    bend: Tensor  # the degree, less 1
    largest_root: Tensor  # of the training rewards; beyond it an estimate grows in proportion

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        products = layout.edge_known * layout.graph
        self.products = products if products <= MAX_PRODUCTS else 0
        self.known_channels = layout.edge_known
        self.widths = list(accumulate(layout.tiers, initial=1 + self.products))[1:]
        pairs = list(product(layout.channels("edge_known"), layout.channels("graph"))) if self.products else []
        self.input_channels = {"weight": ["constant", *pairs, *chain(*layout.tier_channels)]}
        self.register_buffer("weight", torch.zeros(self.widths[-1], 3))
        self.register_buffer("error", torch.ones(3))
        self.register_buffer("bend", torch.zeros(()))
        self.register_buffer("largest_root", torch.zeros(()))

    def forward(self, seen: Observation) -> Tensor:
        """[E, 3] in units of `reward_scale`."""
        source, target = seen.edge_index
        constant, by_product, *by_tier = self.weight.tensor_split([1, 1 + self.products, *self.widths[:-1]])
        with torch.autocast(self.weight.device.type, enabled=False):
            estimates = constant
            for tier, weight in zip(seen.tiers, by_tier, strict=True):
                if len(weight):
                    estimates = estimates + tier @ weight
            if self.products:
                slopes = seen.edge_known @ by_product.view(self.known_channels, -1)  # [E, graph channels * 3]
                graph = seen.graph.index_select(0, seen.batch[source])
                estimates = estimates + (slopes.reshape(-1, graph.shape[1], 3) * graph[:, :, None]).sum(1)
        estimates = estimates * estimates.abs().minimum(self.largest_root) ** self.bend
        stops = seen.node_known[:, :1].index_select(0, target)  # An edge to an added terminal pays nothing.
        return estimates * (1 - stops)

    def fit(self, examples: Examples) -> None:
        if examples.regression is None:
            self._fit(examples)
            examples.regression = copy.deepcopy(self.state_dict())
        self.load_state_dict(examples.regression)

    def _fit(self, examples: Examples) -> None:
        design = Design(examples, with_products=self.products > 0)
        width = len(design.used)
        low, high = usual_rewards(np.concatenate([array(reward) for _, reward in examples]))
        # The columns of these tables are the regressors, the reward, its roots, and whether it is odd.
        size = width + len(DEGREES) + 1
        gram = np.zeros((size, size))
        odd_rows = []
        ordinary = []
        for seen, rewards in examples:
            reward = array(rewards)
            odd = (reward < low) | (reward > high)
            roots = [np.copysign(np.abs(reward) ** (1 / degree), reward) for degree in DEGREES]
            table = design.table(seen, *roots, odd)
            counted = design.is_usual(table) & ~np.isnan(reward)
            odd_rows.append(table[counted & odd])
            ordinary.append(counted & ~odd)
            table[~ordinary[-1]] = 0
            gram += table.T @ table
        rows = int(np.concatenate(ordinary).sum())
        self.bend.zero_()
        weight = self._solve(gram, rows, design.used, target=width)

        table = np.concatenate(odd_rows)
        if len(table) >= 10:
            estimate = table[:, :width] @ weight
            table[:, width] = table[:, width].clip(estimate - PENALTY, estimate + PENALTY)
            with_odd = gram + table.T @ table
            all_rows = rows + len(table)
            _, unexplained = _least_squares(with_odd, width, target=-1)
            if unexplained < (1 - FORESEEABLE) * len(table) * (1 - len(table) / all_rows):
                self._solve(with_odd, all_rows, design.used, target=width)
                return
        if rows >= ROWS_TO_BEND * width:
            self._fit_bend(examples, ordinary, gram, design.used)

    def _fit_bend(self, examples: Examples, ordinary: list[np.ndarray], gram: np.ndarray, used: np.ndarray) -> None:
        """Go up through `DEGREES` while each is clearly better in every tier, on the examples' `ordinary` rows."""
        reward = torch.cat([reward[rows] for (_, reward), rows in zip(examples, ordinary, strict=True)])
        for column, degree in enumerate(DEGREES[1:], len(used) + 1):
            before = copy.deepcopy(self.state_dict())
            self._solve(gram, len(reward), used, target=column)
            self.bend.fill_(degree - 1)
            self.largest_root.copy_(reward.abs().max() ** (1 / degree))
            estimates = torch.cat([self(seen)[rows] for (seen, _), rows in zip(examples, ordinary, strict=True)])
            # The power of a root's mean is short of the mean.
            scale = reward @ estimates / estimates.square().sum(dim=0)
            self.weight *= scale ** (1 / degree)
            self.error.copy_((scale * estimates - reward[:, None]).square().mean(dim=0).sqrt())
            if not (self.error < CLEARLY_LESS * before["error"]).all():
                self.load_state_dict(before)
                return

    def _solve(self, gram: np.ndarray, rows: int, used: np.ndarray, target: int) -> np.ndarray:
        """Set the weights of the `used` regressors for column `target`, and return the last tier's."""
        weights = np.zeros(self.weight.shape, dtype=np.float32)
        solved = {}  # by the number of regressors, since a tier may add none
        for tier, width in enumerate(self.widths):
            count = int(np.searchsorted(used, width))
            if count not in solved:
                solved[count] = _least_squares(gram, count, target)
            weights[used[:count], tier], squared_error = solved[count]
            self.error[tier] = math.sqrt(squared_error / max(rows, 1))
        self.weight.copy_(torch.from_numpy(weights))
        return weights[used, -1]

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


def _least_squares(gram: np.ndarray, width: int, target: int) -> tuple[np.ndarray, float]:
    """The weights of the first `width` columns for column `target`, and the sum of the squared errors."""
    square = gram[:width, :width]
    moment = gram[:width, target]
    weight = np.linalg.solve(square + RIDGE * np.eye(width), moment)
    squared_error = gram[target, target] - 2 * weight @ moment + weight @ square @ weight
    return weight, max(float(squared_error), 0.0)
