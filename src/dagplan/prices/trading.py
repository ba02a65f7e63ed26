"""Holding one unit long, one short or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dagplan.core.errors import InputError, check_range
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths
from dagplan.core.sources import Dataset
from dagplan.prices.columns import BOUGHT, CLOSE, HALF_SPREAD, HELD, PRICE, TREND, UNIT, YEARS
from dagplan.prices.trellis import towards, trellis
from dagplan.prices.windows import WindowTask
from dagplan.series.episodes import Episodes
from dagplan.series.features import Columns, earlier, ratio
from dagplan.series.graphs import column, edge_steps, node_steps, step_rewards, with_columns


@dataclass(frozen=True, kw_only=True)
class Trading(WindowTask):
    """A window starts flat, and what is held at its last step is valued at the closing bid or ask, with no fee.

    A path's reward is the cash of its trades over the window's first mid price. It is booked as it accrues: a node
    has the step's gain on what is held, and an edge the trade's spread and fee.

    Args:
        head: Steps at the start of a window with no trading.
        tail: Steps at its end with no trading.
        ramp: The share of training over which fees and spread rise from zero to full.
    """

    fee: float = 0.0001
    head: int = 20
    tail: int = 20
    ramp: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(0, head=self.head, tail=self.tail)
        check_range(0, 1, ramp=self.ramp)
        if not self.archived:
            self._check_room(self.window)

    def _check_room(self, steps: int) -> None:
        if self.head + max(self.tail, 1) >= steps:
            raise InputError(
                f"A head of {self.head} and a tail of {self.tail} leave no trading in a window of {steps}."
            )

    @property
    def history(self) -> int:
        return self.head

    def columns(self, bid: np.ndarray, ask: np.ndarray, time: np.ndarray | None) -> Columns:
        columns = super().columns(bid, ask, time)
        return columns | {UNIT: columns[PRICE] if columns[PRICE].min() > 0 else np.ones(bid.shape)}

    def load(self) -> Dataset:
        dataset = super().load()
        if isinstance(every := dataset.splits.get("predict"), Episodes) and (every.steps.outcomes[PRICE] <= 0).any():
            note = "Some prices are not above zero, so rewards are in the price's units, not shares of the first price."
            return replace(dataset, notes=(*dataset.notes, note))
        return dataset

    def shape(self, steps: int) -> Packed:
        self._check_room(steps)

        def allowed(step: np.ndarray, held: np.ndarray, move: np.ndarray) -> np.ndarray:
            return (move == 0) | (step < steps - self.tail) | (step == steps - 1)

        graph = trellis(steps, (-1, 0, 1), (0, -1, 1, -2, 2), first=self.head, allowed=allowed)
        graph = with_columns(graph, "edge", {"traded": np.abs(column(graph, "edge", BOUGHT))})
        return with_columns(graph, "node", {"near the end": 1 / np.sqrt(steps - node_steps(graph))})

    def rewarded(self, graphs: Packed, quotes: Columns) -> Packed:
        price, half_spread = quotes[PRICE], quotes[HALF_SPREAD]
        unit = np.repeat(quotes[UNIT][graphs.step_ptr[:-1]], np.diff(graphs.step_ptr))
        gain = column(graphs, "node", HELD) * np.nan_to_num((price - earlier(price)) / unit)[node_steps(graphs)]
        costs = np.stack([self.cost(price, half_spread, side) for side in (-1, 1)])
        costs[:, graphs.step_ptr[1:] - 1] = half_spread[graphs.step_ptr[1:] - 1]
        (sell, buy), bought, step = np.nan_to_num(costs / unit), column(graphs, "edge", BOUGHT), edge_steps(graphs)
        paid = np.stack([sell, -buy], axis=1).take(2 * step + (bought > 0))
        return graphs.with_values(node_reward=gain, edge_reward=bought * paid)

    def curriculum(self, graphs: Packed, progress: float) -> Packed:
        if progress >= self.ramp:
            return graphs
        return graphs.with_values(edge_reward=graphs.edge_reward * (progress / self.ramp))

    def baselines(self, graphs: Packed) -> dict[str, Paths]:
        trend = np.nan_to_num(column(graphs, "step", TREND))[edge_steps(graphs)]
        held = column(graphs, "node", HELD)[graphs.edge_index[0]]
        # Turning only at half a standard deviation keeps fees from eating the rule.
        momentum = np.where(np.abs(trend) > 0.5, np.sign(trend), held)
        return {"flat": towards(graphs, 0), "buy_and_hold": towards(graphs, 1), "momentum": towards(graphs, momentum)}

    def action_names(self, graphs: Packed, paths: Paths) -> np.ndarray:
        names, last = super().action_names(graphs, paths), paths.ptr[1:] - 1
        names[last[column(graphs, "edge", BOUGHT)[paths.edges[last]] != 0]] = CLOSE
        return names

    def measure(self, graphs: Packed, paths: Paths) -> dict[str, np.ndarray]:
        return {
            "profit": step_rewards(graphs, paths),
            "traded": column(graphs, "edge", "traded")[paths.edges],
            "years": column(graphs, "step", YEARS)[edge_steps(graphs)[paths.edges]],
        }

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Over the split's windows end to end, with no compounding. Without timestamps there is no yearly figure."""
        profit = measures["profit"]
        equity = np.cumsum(np.append(0.0, profit))
        sharpe = float(ratio(profit.mean(), profit.std()))
        return {
            "return": float(equity[-1]),
            "sharpe": sharpe * float(np.sqrt(ratio(np.array(len(profit)), np.nansum(measures["years"])))),
            "step_sharpe": sharpe,
            "drawdown": float((np.maximum.accumulate(equity) - equity).max()),
            "turnover": float(measures["traded"].sum() / len(measures["reward"])),
        }
