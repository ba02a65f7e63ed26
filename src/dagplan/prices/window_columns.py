"""The step columns of trading and execution. What a network reads depends on no later row, and on no unit."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dagplan.prices.columns import CHANGE, COST, HALF_SPREAD, PRICE, YEARS
from dagplan.series.faults import gaps_filled, wild_values, without_wild
from dagplan.series.features import DAY, Columns, calendar, coalesce, earlier, ratio, trailing_mean, trailing_size

CHANGE_IN = "change in "  # before the name of a user's column
SPAN = 100  # rows over which the usual size of a move fades
LARGEST_MOVE = SPAN**0.5  # in usual sizes. A move that counts towards its own usual size is always smaller


class Moves:
    """Differences [T] or [T, windows], with trailing statistics that skip the `wild` ones."""

    def __init__(self, moves: np.ndarray, wild: np.ndarray) -> None:
        self.moves = moves
        self.wild = wild
        self.usual = self.size(SPAN)

    @staticmethod
    def of(values: np.ndarray, wild: np.ndarray) -> Moves:
        """From each row to the next. A wild value makes two wild moves."""
        touched = wild.copy()
        touched[1:] |= wild[:-1]
        return Moves(values - earlier(values), touched)

    def mean(self, span: float) -> np.ndarray:
        return without_wild(partial(trailing_mean, span=span), self.moves, self.wild)

    def size(self, span: float) -> np.ndarray:
        return without_wild(partial(trailing_size, span=span), self.moves, self.wild)

    def scaled(self) -> np.ndarray:
        """Each over the usual size."""
        return ratio(self.moves, self.usual).clip(-LARGEST_MOVE, LARGEST_MOVE)


def wild_quotes(values: np.ndarray) -> np.ndarray:
    """[T] A quote wanders, so it is judged against the one before."""
    return wild_values(values, span=1)


def quote_columns(
    price: np.ndarray, half_spread: np.ndarray, cost: np.ndarray, wild: np.ndarray, time: np.ndarray | None
) -> Columns:
    """From arrays [T] or [T, windows]. `cost` is that of trading one unit."""
    change = Moves.of(price, wild)
    columns = {PRICE: price, HALF_SPREAD: half_spread, YEARS: np.full(price.shape, np.nan), CHANGE: change.scaled()}
    for span in (4, 16, 64):
        columns[f"trend {span}"] = ratio(change.mean(span) * np.sqrt(2 * span), change.usual)
    columns["recent volatility"] = ratio(change.size(10), change.usual)
    columns[COST] = ratio(cost, change.usual)
    if time is not None:
        seconds = time.astype(np.float64)
        columns[YEARS] = (seconds - earlier(seconds)) / (365.25 * DAY)
        columns |= calendar(time, 1)
    return columns


def user_columns(given: Columns, known: Sequence[str], price: np.ndarray, wild: np.ndarray) -> tuple[Columns, Columns]:
    """What is derived from the user's columns [T], and those columns with their gaps filled."""
    odd = {name: wild_quotes(values) for name, values in given.items()}
    filled = {name: coalesce(given[name], without_wild(gaps_filled, given[name], odd[name])) for name in sorted(given)}
    derived = {CHANGE_IN + name: Moves.of(values, odd[name]).scaled() for name, values in filled.items()}
    # No network reads the level of the price, so a forecast of it says little until the two are compared.
    for name in sorted(known):
        lead = Moves(np.append(given[name][1:], np.nan) - price, np.append(odd[name][1:], False) | wild)
        derived[f"next {name} less the price"] = lead.scaled()
    return derived, filled
