"""Holding one unit long, one short or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dagplan.core.errors import InputError, check_range
from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths
from dagplan.core.sources import Dataset
from dagplan.prices.columns import BOUGHT, CLOSE, HALF_SPREAD, HELD, PRICE, TREND, UNIT, YEARS
from dagplan.prices.trellis import towards, trellis
from dagplan.prices.windows import WindowTask
from dagplan.series.episodes import Episodes
from dagplan.series.features import Columns, coalesce, earlier, ratio, trailing_mean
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

    def columns(self, bid: np.ndarray, ask: np.ndarray, wild: np.ndarray, time: np.ndarray | None) -> Columns:
        columns = super().columns(bid, ask, wild, time)
        unit = columns[PRICE]
        if wild.any():
            unit = coalesce(trailing_mean(np.where(wild, np.nan, unit), 1), 1.0)  # the last price that was not wild
        if unit.min() <= 0:
            unit = np.ones(unit.shape)
        return columns | {UNIT: unit}

    def load(self) -> Dataset:
        dataset = super().load()
        every = dataset.splits.get("predict")
        if not isinstance(every, Episodes):
            return dataset
        quotes = every.steps.outcomes
        if (quotes[PRICE] <= 0).any() and np.nanmin(quotes[UNIT]) == np.nanmax(quotes[UNIT]):
            note = "Some prices are not above zero, so rewards are in the price's units, not shares of the first price."
            return replace(dataset, notes=(*dataset.notes, note))
        return dataset

    def shape(self, steps: int) -> Packed:
        self._check_room(steps)

        def allowed(step: np.ndarray, move: np.ndarray) -> np.ndarray:
            return (move == 0) | (step < steps - self.tail) | (step == steps - 1)

        graph = trellis(steps, (-1, 0, 1), (0, -1, 1, -2, 2), first=self.head, allowed=allowed)
        graph = with_columns(graph, "edge", {"traded": np.abs(column(graph, "edge", BOUGHT))})
        return with_columns(graph, "node", {"near the end": 1 / np.sqrt(steps - node_steps(graph))})

    def rewarded(self, graphs: Packed, quotes: Columns) -> Packed:
        price = quotes[PRICE]
        half_spread = quotes[HALF_SPREAD]
        unit = np.repeat(quotes[UNIT][graphs.step_ptr[:-1]], np.diff(graphs.step_ptr))
        change = np.nan_to_num((price - earlier(price)) / unit)
        step = node_steps(graphs)
        gain = column(graphs, "node", HELD) * change[step]

        costs = np.stack([self.cost(price, half_spread, side) for side in (-1, 1)], axis=1)  # [S, 2] to sell, to buy
        closing = graphs.step_ptr[1:] - 1
        costs[closing] = half_spread[closing, None]
        costs = np.nan_to_num(costs / unit[:, None])
        paid = _trade_rewards(graphs.edge_index[0], column(graphs, "edge", BOUGHT), step, costs)
        return graphs.with_values(node_reward=gain, edge_reward=paid)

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
        names = super().action_names(graphs, paths)
        last = paths.ptr[1:] - 1
        still_held = column(graphs, "edge", BOUGHT)[paths.edges[last]] != 0
        names[last[still_held]] = CLOSE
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
        steps_a_year = ratio(np.array(len(profit)), np.nansum(measures["years"]))
        return {
            "return": float(equity[-1]),
            "sharpe": sharpe * float(np.sqrt(steps_a_year)),
            "step_sharpe": sharpe,
            "drawdown": float((np.maximum.accumulate(equity) - equity).max()),
            "turnover": float(measures["traded"].sum() / len(measures["reward"])),
        }


@kernel
def _trade_rewards(source: np.ndarray, bought: np.ndarray, node_step: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """[E] from the `costs` [S, 2] of selling and of buying one unit at each time step."""
    reward = np.empty(len(bought))
    for e in range(len(bought)):
        reward[e] = -abs(bought[e]) * costs[node_step[source[e]], int(bought[e] > 0)]
    return reward
