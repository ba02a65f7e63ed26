"""Filling a gap with what the rest of its row, and what is known around it, lead one to expect."""

import math

import numpy as np
from torch import nn

from dagplan.core.jit import kernel
from dagplan.encoders.scaling import Fitted

MOST_ROWS = 50_000  # to fit on
MOST_TOGETHER = 64  # columns that inform each other; the work for a row grows with the cube of its gaps
MOST_CONTEXT = 2048  # channels that fill a lone column; of k columns, each takes the best 1 / sqrt(k) of as many
ODD_SCORE = 10.0  # standard deviations; a larger score counts for no more in fitting
RIDGE = 1.0


class GapFiller(nn.Module):
    """A Gaussian model of k standardised columns, whose mean is linear in some context.

    A gap gets its conditional mean. For a linear estimate of the reward, that is exactly the estimate of a regression
    that never had the column.
    """

    def __init__(self, context: int, columns: int) -> None:
        super().__init__()
        self.weight = Fitted(np.zeros((context, columns)))
        together = columns if columns <= MOST_TOGETHER else 0
        self.precision = Fitted(np.eye(together))  # of the columns, given the context

    def fit(self, context: np.ndarray, scores: np.ndarray, gaps: np.ndarray) -> None:
        """From `context` [rows, *], and `scores` and their `gaps` [rows, k]."""
        varying = np.flatnonzero(context.any(axis=0))
        given = context[:, varying].astype(np.float64)
        scores = scores.astype(np.float64)
        # An odd value would move the line for all the others.
        ordinary = (np.abs(given) < ODD_SCORE).all(axis=1, keepdims=True) & (np.abs(scores) < ODD_SCORE)
        usable = ordinary & ~gaps
        gram = given.T @ given + RIDGE * np.eye(len(varying))
        moments = (scores * usable).T @ given
        most = int(MOST_CONTEXT / math.sqrt(len(moments)))
        self.weight.values[:] = 0
        for k, (moment, own_rows) in enumerate(zip(moments, usable.T.copy(), strict=True)):
            best = np.argsort(-(moment**2) / gram.diagonal())[:most]
            left_out = given[np.ix_(~own_rows, best)]
            square = gram[np.ix_(best, best)] - left_out.T @ left_out
            self.weight.values[varying[best], k] = np.linalg.solve(square, moment[best])
        if len(self.precision.values):
            self.precision.values = _precision((scores - self.mean(context)) * usable, usable)

    def mean(self, context: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(self.weight.values.any(axis=1))
        return context.take(used, axis=1) @ self.weight.values[used]

    def forward(self, mean: np.ndarray, scores: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """`scores` [rows, k] with their gaps filled."""
        residual = np.where(gaps, 0.0, scores - mean)
        if len(self.precision.values) > 1:
            _condition(self.precision.values, gaps, residual)
        return np.where(gaps, mean + residual, scores)

    def doubt(self, gaps: np.ndarray) -> np.ndarray:
        """[rows, k] roughly the share of each value's variance that the rest of its row leaves open."""
        precision = self.precision.values
        if len(precision) < 2:
            return gaps.astype(np.float64)
        given_the_rest = 1 / (precision.diagonal() * np.linalg.inv(precision).diagonal())
        return gaps * np.where(gaps.all(axis=1, keepdims=True), 1.0, given_the_rest)


class Siblings(nn.Module):
    """Where the other edges from a node read higher than expected, as in a jam, so does an edge that has no reading.

    Left at its expected reading, that edge would look like the way out. Whoever sees one of them sees them all.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.correlation = Fitted(np.zeros(columns))  # between two siblings' surprises

    def fit(self, source: np.ndarray, surprise: np.ndarray, gaps: np.ndarray) -> None:
        """From each edge's `source` [E], and `surprise` [E, k], its reading less the expected one, over its size."""
        for k in range(surprise.shape[1]):
            own = surprise[~gaps[:, k], k].clip(-ODD_SCORE / 4, ODD_SCORE / 4)
            nodes = source[~gaps[:, k]]
            own = own - own.sum() / max(len(own), 1)
            squares = np.bincount(nodes, own**2)
            products = np.square(np.bincount(nodes, own)).sum() - squares.sum()
            most = ((np.bincount(nodes) - 1) * squares).sum()
            self.correlation.values[k] = np.clip(products / most, 0, 0.9) if most > 0 else 0.0

    def forward(self, source: np.ndarray, residual: np.ndarray, size: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """[E, k] the residual to expect of each edge, from those of its siblings. Each goes with the edge's `size`."""
        expected = np.zeros(residual.shape)
        for k, correlation in enumerate(self.correlation.values):
            present = ~gaps[:, k]
            count = np.bincount(source, present)
            total_size = np.bincount(source, present * size[:, k]).clip(1e-9)
            surprise = np.bincount(source, present * residual[:, k]) / total_size
            trust = count * correlation / (1 + (count - 1).clip(0) * correlation)
            expected[:, k] = (trust * surprise)[source] * size[:, k]
        return expected

    def discount(self, source: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """[E, k] the share of each residual to disregard, given each edge's `doubt` from 0 (read) to 1 (a gap).

        Much of a lone reading's surprise is shared by the unread edges all around. Taken in full, it would draw the
        path to whichever edges happen to be read, or drive it off them.
        """
        siblings = np.bincount(source).clip(1)
        share = np.zeros(doubt.shape)
        for k, correlation in enumerate(self.correlation.values):
            unread = np.bincount(source, doubt[:, k]) / siblings
            any_read = np.bincount(source, doubt[:, k] == 0) > 0
            share[:, k] = min(2 * correlation, 1) * (unread * any_read)[source]
        return share


def _precision(residual: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each covariance is taken over the rows that have both columns, so the whole must be made positive again."""
    counts = present.T.astype(np.float64) @ present
    covariance = residual.T @ residual / (counts + 10)
    variances, axes = np.linalg.eigh(covariance)
    least = max(1e-4, -2 * variances.min())
    return axes / np.maximum(variances, least) @ axes.T


@kernel
def _condition(precision: np.ndarray, gaps: np.ndarray, residual: np.ndarray) -> None:
    """In each row solve P[gaps, gaps] r[gaps] = -P[gaps, rest] r[rest], by elimination. `residual` is 0 in the gaps."""
    columns = len(precision)
    system = np.empty((columns, columns + 1))
    for row in range(len(gaps)):
        missing = np.flatnonzero(gaps[row])
        count = len(missing)
        if count == columns:
            continue
        for i in range(count):
            for j in range(count):
                system[i, j] = precision[missing[i], missing[j]]
            system[i, count] = 0.0
            for k in range(columns):
                system[i, count] -= precision[missing[i], k] * residual[row, k]
        for pivot in range(count):
            for i in range(count):
                if i != pivot:
                    factor = system[i, pivot] / system[pivot, pivot]
                    for j in range(pivot, count + 1):
                        system[i, j] -= factor * system[pivot, j]
        for i in range(count):
            residual[row, missing[i]] = system[i, count] / system[i, i]
