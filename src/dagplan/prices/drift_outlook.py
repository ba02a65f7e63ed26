"""What the drift lookahead expects a trade and all that follows it to earn, in the task's own rewards."""

from typing import NamedTuple

import numpy as np

from dagplan.encoders.observation import Observation
from dagplan.graph.attributes import array
from dagplan.prices.columns import CHANGE, COST, PRICE, UNIT
from dagplan.prices.drift import COSTS, FORECASTS, REACH, Shape

LEAST_CHANGE = 0.05  # in usual changes; a smaller one is too rounded to show their size


class Belief(NamedTuple):
    """The lookahead on one graph; see `dagplan.prices.drift`."""

    shape: Shape
    table: np.ndarray  # [N, FORECASTS, COSTS] W
    forecast: np.ndarray  # [T] in usual changes
    spread: float  # of the forecast
    persistence: float


def expected_profit(seen: Observation, belief: Belief, node: int) -> np.ndarray | None:
    """[E] for the node's edges, in units of `reward_scale`. None until the window has shown how large a change is."""
    shape = belief.shape
    edges = np.flatnonzero(shape.source == node)
    now = int(shape.step[edges[0]])
    price, change, cost = (
        array(seen.raw["step", name])[: now + 1].astype(np.float64) for name in (PRICE, CHANGE, COST)
    )
    shown = np.flatnonzero(np.abs(change[1:]) > LEAST_CHANGE)
    if not len(shown) or np.isnan(price).any() or np.isnan(cost[now]):
        return None
    usual = np.diff(price)[shown[-1]] / change[1 + shown[-1]]

    forecast = belief.forecast[now]
    profit = np.zeros(len(shape.source))
    for edge in edges:
        after = shape.target[edge]
        later = _interpolate(belief.table[after], forecast / belief.spread, cost[now] / belief.spread)
        profit[edge] = usual * (shape.held[after] * forecast - shape.traded[edge] * cost[now] + belief.spread * later)
    if ("step", UNIT) in seen.raw:  # Trading's rewards are shares of the window's first price.
        return profit / (seen.raw["step", UNIT][0] * seen.reward_scale).item()

    # A lot is paid the window's mean price less its own. So far each has been credited with the rise after it instead.
    rises = usual * forecast * belief.persistence ** np.arange(len(belief.forecast) - now)
    ahead = price[now] + rises.cumsum()
    mean = np.append(price, ahead[:-1]).mean()
    lots = shape.held.max()
    held = shape.held[node]
    profit += (lots - held) * (mean - price[now]) - lots * rises.sum()
    return profit / seen.reward_scale.item()


def _interpolate(table: np.ndarray, forecast: float, cost: float) -> float:
    """In [FORECASTS, COSTS]."""
    by_cost = [np.interp(forecast, np.linspace(-REACH, REACH, FORECASTS), column) for column in table.T]
    return float(np.interp(cost, COSTS, by_cost))
