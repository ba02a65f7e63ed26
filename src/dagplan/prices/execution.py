"""Buying a fixed number of lots within a window."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dagplan.core.errors import InputError, check_range
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths
from dagplan.prices.columns import BOUGHT, HALF_SPREAD, HELD, PRICE, TREND
from dagplan.prices.trellis import towards, trellis
from dagplan.prices.windows import WindowTask
from dagplan.series.features import Columns, ratio
from dagplan.series.graphs import column, edge_steps, node_steps, with_columns

MAX_STATES = 100_000  # the lookahead keeps a table for each


@dataclass(frozen=True, kw_only=True)
class Execution(WindowTask):
    """At each step, wait or buy one lot, which pays the window's mean mid price less the ask and any fee.

    Args:
        lots: How many must be bought by the end of the window.
    """

    window: int = 60
    lots: int = 5

    holding: ClassVar[str] = "lots"
    actions: ClassVar[tuple[str, str, str]] = ("sell", "wait", "buy")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(1, lots=self.lots)

    def shape(self, steps: int) -> Packed:
        if self.lots > steps:
            raise InputError(f"{self.lots:,} lots cannot be bought, one a step, in a window of {steps:,}.")
        if steps * self.lots > MAX_STATES:
            raise InputError(f"window times lots must be at most {MAX_STATES:,}. Use larger lots or longer steps.")
        graph = trellis(steps, range(self.lots + 1), (0, 1), final=self.lots)
        left = steps - node_steps(graph)
        urgency = (self.lots - column(graph, "node", HELD)) / left
        return with_columns(graph, "node", {"urgency": np.sqrt(urgency), "time left": left / steps})

    def rewarded(self, graphs: Packed, quotes: Columns) -> Packed:
        price = quotes[PRICE]
        firsts = graphs.step_ptr[:-1]
        mean = ratio(np.add.reduceat(np.nan_to_num(price), firsts), np.add.reduceat(~np.isnan(price), firsts))
        saving = np.repeat(mean, np.diff(graphs.step_ptr)) - price - self.cost(price, quotes[HALF_SPREAD], 1)
        return replace(graphs, edge_reward=column(graphs, "edge", BOUGHT) * np.nan_to_num(saving)[edge_steps(graphs)])

    def baselines(self, graphs: Packed) -> dict[str, Paths]:
        graph = np.repeat(np.arange(len(graphs)), np.diff(graphs.edge_ptr))
        step = edge_steps(graphs)
        done = (step - graphs.step_ptr[graph] + 1) / np.diff(graphs.step_ptr)[graph]
        rising = column(graphs, "step", TREND)[step] > 0
        return {
            "even_intervals": towards(graphs, np.ceil(self.lots * done - 0.5)),
            "momentum": towards(graphs, self.lots * rising),
        }
