"""Columns of labels as channels: one for each label or, where there are many, the label's effect on the reward."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import nn

from dagplan.core.schema import LEVELS, Schema
from dagplan.encoders.scaling import Fitted

MOST_ONE_HOT = 256  # channels, over all columns
ROUNDS = 12  # of backfitting


def columns_to_code(schema: Schema, one_hot: Sequence[str] = ()) -> tuple[str, ...]:
    """The columns that do not fit in `MOST_ONE_HOT` channels. Those in `one_hot` get them first, then the smallest."""
    columns = [column for level in LEVELS[:3] for column in schema.columns(level) if column.categories]
    coded = []
    channels = 0
    for column in sorted(columns, key=lambda column: (column.name not in one_hot, len(column.categories or ()))):
        labels = len(column.categories or ())
        if channels + labels <= MOST_ONE_HOT or (column.name in one_hot and labels <= MOST_ONE_HOT):
            channels += labels
        else:
            coded.append(column.name)
    return tuple(coded)


class OneHot(nn.Module):
    """A label that is missing, or that training never met, is the average one."""

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.width = labels
        self.shares = Fitted(np.zeros(labels))  # of the training rows

    def fit(self, codes: np.ndarray) -> None:
        present = codes[~np.isnan(codes)].astype(np.int64)
        self.shares.values = np.bincount(present, minlength=self.width) / max(len(codes), 1)

    def forward(self, codes: np.ndarray, channels: np.ndarray) -> None:
        """Fill `channels` [rows, width], which are 0."""
        missing = np.isnan(codes)
        rows = np.flatnonzero(~missing)
        channels[rows, codes[rows].astype(np.int64)] = 1
        channels[missing] = self.shares.values


class Effects(nn.Module):
    """What each label adds to an edge's reward, over the spread of that. An unknown label adds nothing.

    A node's label has two: on the edges that leave it, and on those that enter it.
    """

    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.table = Fitted(np.zeros((labels + 1, width)))  # The last row is for a missing label.

    def forward(self, codes: np.ndarray, channels: np.ndarray) -> None:
        channels[:] = self.table.values[np.nan_to_num(codes, nan=-1).astype(np.int64)]


class Factor(NamedTuple):
    """One column of an `Effects` table to be fitted, with the label of each of E edges."""

    table: np.ndarray  # [labels + 1], a view that is written to
    codes: np.ndarray  # [E]; `labels` where there is none


def fit_effects(factors: Sequence[Factor], design: np.ndarray, reward: np.ndarray, half: np.ndarray) -> None:
    """Fit `reward` [E] as linear in `design` [E, *] plus an effect from each factor, by backfitting.

    `half` [E] parts the graphs in two. Effects are shrunk as far as the halves disagree, so labels that mean nothing
    get none.
    """
    gram = (design.T @ design).astype(np.float64) + 1e-3 * np.eye(design.shape[1])
    residual = reward.astype(np.float64)
    effects = [np.zeros(len(factor.table)) for factor in factors]
    for _ in range(ROUNDS):
        step = np.linalg.solve(gram, design.T @ residual.astype(design.dtype))
        residual -= design @ step.astype(design.dtype)
        for factor, effect in zip(factors, effects, strict=True):
            residual += effect[factor.codes]
            effect[:] = _shrunk_means(factor.codes, residual, half, len(effect))
            residual -= effect[factor.codes]
    for factor, effect in zip(factors, effects, strict=True):
        spread = effect[factor.codes].std()
        factor.table[:] = effect / spread if spread > 0 else 0.0


def _shrunk_means(codes: np.ndarray, values: np.ndarray, half: np.ndarray, labels: int) -> np.ndarray:
    """[labels] the posterior mean of each label's effect, whose variance is what the two halves have in common."""
    cells = 2 * codes + half
    sums = np.bincount(cells, values, 2 * labels).reshape(labels, 2)
    counts = np.bincount(cells, minlength=2 * labels).reshape(labels, 2)
    in_both = counts.all(axis=1)
    products = (sums[in_both] / counts[in_both]).prod(axis=1)
    if len(products) < 2 or products.sum() <= 3 * np.sqrt(np.square(products).sum()):
        return np.zeros(labels)
    total = sums.sum(axis=1)
    count = counts.sum(axis=1)
    means = total / np.maximum(count, 1)
    noise = np.square(values - means[codes]).sum() / max(1, len(values) - np.count_nonzero(count))
    prior_rows = noise / products.mean()
    # Whatever is fitted on the effects next undoes their shrinking, so a mean that is mostly noise must count as none.
    return np.where(count > prior_rows, total / np.maximum(count + prior_rows, 1), 0.0)
