"""The table on which `LinearRewards` is fitted."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from dagplan.core.outliers import usual_range
from dagplan.encoders.observation import Observation
from dagplan.encoders.scaling import LARGEST_SCORE
from dagplan.graph.attributes import array

ODD_SCORE = 8.0  # A regressor that stays within this has no odd values to look for.


class Design:
    """The regressors are a constant, the products of known edge channels with per-graph ones, and the three tiers.

    One that is 0 throughout, as most flags for a gap are, is left out, since the work grows with their square.
    """

    def __init__(self, examples: Iterable[tuple[Observation, Tensor]], with_products: bool) -> None:
        by_example = [[_peaks(part) for part in (seen.edge_known, seen.graph, *seen.tiers)] for seen, _ in examples]
        known, graph, *tiers = (np.max(part, axis=0) for part in zip(*by_example, strict=True))
        if not with_products:
            graph = graph[:0]
        self.known = np.flatnonzero(known)
        self.graph = np.flatnonzero(graph)
        self.tiers = [np.flatnonzero(tier) for tier in tiers]
        peaks = np.concatenate([[1.0], np.outer(known, graph).ravel(), *tiers])
        self.used = np.flatnonzero(peaks)  # positions among all the regressors

        self.bounds: dict[int, tuple[float, float]] = {}  # by column of the table, from the first example
        large = np.flatnonzero(peaks[self.used] > ODD_SCORE)
        if len(large):
            first, _ = next(iter(examples))
            table = self.table(first)
            self.bounds = {column: usual_range(table[:, column]) for column in large.tolist()}

    def table(self, seen: Observation, *last: np.ndarray) -> np.ndarray:
        """[E, used + last] float64: the regressors that are used, and then the columns `last`."""
        source, target = array(seen.edge_index)
        known = array(seen.edge_known).take(self.known, axis=1)
        graph = array(seen.graph).take(self.graph, axis=1)[array(seen.batch)[source]]
        products = np.einsum("ek,eg->ekg", known, graph).reshape(len(source), len(self.known) * len(self.graph))
        tiers = [array(tier).take(used, axis=1) for tier, used in zip(seen.tiers, self.tiers, strict=True)]
        table = np.column_stack([np.ones(len(source)), products, *tiers, *last])
        stops = array(seen.node_known)[target, 0] > 0
        table[stops, : len(self.used)] = 0
        return table

    def is_usual(self, table: np.ndarray) -> np.ndarray:
        """[E] whether none of a row's regressors is odd."""
        usual = np.ones(len(table), dtype=bool)
        for column, (low, high) in self.bounds.items():
            values = table[:, column]
            size = np.abs(values)
            usual &= (size <= ODD_SCORE) | ((low <= values) & (values <= high) & (size < LARGEST_SCORE))
        return usual


def _peaks(channels: Tensor) -> np.ndarray:
    """[width] the largest magnitude in each channel."""
    if not len(channels):
        return np.zeros(channels.shape[1], dtype=np.float32)
    return array(channels.abs().amax(dim=0))
