"""Prices cut into calendar days, with what the days before say about each one.

Every column here but the price and its miss is known at midnight, from earlier days and the user's known columns.
"""

from collections.abc import Mapping

import numpy as np

from dagplan.core.errors import InputError
from dagplan.prices.columns import ERROR, EXPECTED, FORECAST, MISS, PAST_MISSES, PRICE, SEVEN_DAY_MEAN
from dagplan.series.features import (
    DAY,
    Columns,
    calendar,
    coalesce,
    earlier,
    ratio,
    seconds_into_day,
    trailing_mean,
    weekday,
)

KNOWN_SLOTS = 4  # a model always has this many, so that it can take another market's forecasts, or none
SHORTEST_STEP = 300  # seconds; the lookahead's work grows with the square of a day's steps


class Days:
    """Rows, oldest first, laid out as [days, times of day]. A clock change's repeated hour has one place."""

    def __init__(self, time: np.ndarray) -> None:
        self.time = time
        date = time.astype("datetime64[D]")
        self.starts = np.flatnonzero(np.append(True, date[1:] != date[:-1]))
        self.stops = np.append(self.starts[1:], len(time))
        self.day = np.repeat(np.arange(len(self.starts)), self.stops - self.starts)
        self.seconds = self._step(date)
        self.slot = seconds_into_day(time) // self.seconds

    def _step(self, date: np.ndarray) -> int:
        """The seconds that a row stands for. Rows may be missing, but every day must keep the same beat."""
        gaps = np.diff(self.time).astype(np.int64)
        within = np.flatnonzero((date[1:] == date[:-1]) & (gaps > 0))
        if not len(within):
            raise InputError("A battery needs several prices a day, and no day here has more than one.")
        sizes, counts = np.unique(gaps[within], return_counts=True)
        step = int(sizes[counts.argmax()])
        if step < SHORTEST_STEP or DAY % step:
            raise InputError(
                f"Prices are {step:,} s apart; a step must divide a day and last {SHORTEST_STEP} s or more."
            )
        wide, steps = (
            np.bincount(self.day[within], weights)[self.day[within]] for weights in (gaps[within] > step, None)
        )
        if (odd := (gaps[within] % step > 0) | ((wide == steps) & (steps > 3))).any():
            at = within[odd.argmax()]
            raise InputError(
                f"Most prices are {step / 60:g} minutes apart, but those from {self.time[at]} are {gaps[at] / 60:g}. "
                "Resample the file to one spacing."
            )
        return step

    def grid(self, values: np.ndarray) -> np.ndarray:
        grid = np.full((len(self.starts), DAY // self.seconds), np.nan)
        grid[self.day, self.slot] = values
        return grid

    def rows(self, grid: np.ndarray) -> np.ndarray:
        """Back from [days, times of day], or from [days, 1]."""
        return grid[self.day, self.slot if grid.shape[1] > 1 else 0]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[days, 1] each day's mean, without what is missing."""
        present = ~np.isnan(values)
        return ratio(np.bincount(self.day, np.where(present, values, 0.0)), np.bincount(self.day, present))[:, None]

    def ago(self, values: np.ndarray, days: int) -> np.ndarray:
        return self.rows(earlier(self.grid(values), days))

    def usual(self, values: np.ndarray, span: float) -> np.ndarray:
        """The mean at the same time on earlier days, fading over about `span` of them."""
        return self.rows(earlier(trailing_mean(self.grid(values), span)))

    def level(self, values: np.ndarray, span: float) -> np.ndarray:
        """The same, over all times of day."""
        return self.rows(earlier(trailing_mean(self.mean(values), span)))

    def alike(self, values: np.ndarray) -> np.ndarray:
        """Like `usual`, but over earlier days of the same kind: weekday, Saturday or Sunday."""
        kind, grid = np.maximum(weekday(self.time[self.starts]), 4), self.grid(values)
        for days in (kind == 4, kind == 5, kind == 6):
            grid[days] = earlier(trailing_mean(grid[days], 5))
        return self.rows(grid)

    def beside(self, values: np.ndarray, steps: int) -> np.ndarray:
        """The value some steps on, stopping at the day's ends."""
        return values[np.clip(np.arange(len(values)) + steps, self.starts[self.day], self.stops[self.day] - 1)]

    def last_night(self, values: np.ndarray) -> np.ndarray:
        return earlier(values[self.stops - 1])[self.day]


def day_columns(days: Days, price: np.ndarray, known: Mapping[str, np.ndarray]) -> Columns:
    """The step columns. What a network reads is in units of the usual error, and has none of the user's names."""
    week = np.stack([days.ago(price, n) for n in range(1, 8)])
    seven_days = ratio(np.nansum(week, axis=0), (~np.isnan(week)).sum(axis=0))
    usual = days.usual(price, 7)
    guess = _blend(days, price, [usual, *(known[name] for name in sorted(known))])
    # Until the guesses have a record the blend may be far off, and that must not linger in the means.
    settled = np.where(days.day >= 2, guess, np.nan)
    miss = price - settled
    # On a file's first day there may be nothing to go on but the opening price, which every decision sees.
    expected = coalesce(guess, days.rows(days.mean(guess)), price[days.starts][days.day], 0.0)
    middle = days.rows(days.mean(expected))
    swing = days.rows(days.mean(np.abs(expected - middle)))
    errors = (days.level(np.abs(miss), 14), swing / 2, np.abs(middle) / 10)
    error = coalesce(*(np.where(values > 1e-6 * np.abs(middle), values, np.nan) for values in errors), 1.0)

    prices = {
        "yesterday": days.ago(price, 1),
        "a week ago": days.ago(price, 7),
        "lately": usual,
        "this month": days.usual(price, 28),
        "on like days": days.alike(price),
        "expected a step before": days.beside(expected, -1),
        "expected a step after": days.beside(expected, 1),
        "expected over the day": middle,
    }
    misses = {
        "miss yesterday": days.ago(miss, 1),
        "miss lately": days.usual(miss, 7),
        "miss this month": days.usual(miss, 28),
        "miss on like days": days.alike(miss),
        "miss last night": days.last_night(miss) * 0.8 ** (seconds_into_day(days.time) / 3600),
        "miss over yesterday": days.level(miss, 1),
    }
    # Forecasts miss by more where they are far from the usual level.
    unusual = coalesce(expected - days.level(price, 28), 0.0) / error
    doubt = error * (1 + (unusual / 4) ** 2) ** 0.25
    own = {PRICE: price, EXPECTED: expected, ERROR: doubt}
    own[MISS] = np.arcsinh((price - expected) / doubt)
    own[SEVEN_DAY_MEAN] = coalesce(seven_days, days.rows(days.mean(seven_days)))
    own[FORECAST] = coalesce(*list(known.values())[:1], own[SEVEN_DAY_MEAN])
    # Rounded, or without forecasts the rounding error in "lately" would be scaled up into a feature.
    own |= {name: ((values - expected) / error).round(9) for name, values in prices.items()}
    own |= {name: values / error for name, values in misses.items()}
    own["size of misses lately"] = np.log(0.1 + days.usual(np.abs(miss), 14) / error)
    own["size of the miss yesterday"] = np.log1p(np.abs(misses["miss yesterday"]) / error)
    own |= calendar(days.time, 4)
    # One wild day must not pass for the usual shape of the misses.
    tamed = miss / doubt / np.sqrt((1 + days.rows(days.mean((miss / doubt) ** 2))) / 2)
    own |= {name: days.ago(tamed, n) for n, name in enumerate(PAST_MISSES, 1)}

    # A forecast of the price keeps its distance from the blend. Any other column, such as a load, shrinks to that size.
    apart = {name: v - expected - coalesce(days.level(v - settled, 28), 0.0) for name, v in known.items()}
    size = {name: coalesce(days.level(np.abs(v), 28), days.rows(days.mean(np.abs(v)))) for name, v in apart.items()}
    slots = [apart[name] / np.fmax(error, size[name]) for name in sorted(known, key=str.lower)]
    slots += [np.zeros(len(price))] * (KNOWN_SLOTS - len(slots))
    return own | {f"known column {n}": values for n, values in enumerate(slots, 1)}


def _blend(days: Days, price: np.ndarray, guesses: list[np.ndarray]) -> np.ndarray:
    """A mean of the guesses that favours those that have been near the price, so that a load counts for nothing."""
    values = np.stack(guesses)
    misses = np.stack([days.level(np.abs(price - guess), 28) for guess in guesses])
    least = np.fmin.reduce(misses, axis=0)
    # A guess with no record yet counts only where there is no other.
    weights = np.where(misses == least, 1.0, coalesce(ratio(least, misses) ** 4, 1e-30)) * ~np.isnan(values)
    return ratio(np.nansum(weights * values, axis=0), weights.sum(axis=0))
