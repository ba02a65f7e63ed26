"""A battery's step columns. All but the price and its miss are known at midnight, from earlier days and forecasts.

What a network reads is in units of the usual error, and has none of the user's names. Every array is [T].
"""

from collections.abc import Collection

import numpy as np

from dagplan.prices.columns import ERROR, EXPECTED, FORECAST, MISS, PAST_MISSES, PRICE, SEVEN_DAY_MEAN
from dagplan.prices.days import History
from dagplan.series.features import HOUR, Columns, calendar, coalesce, ratio, seconds_into_day

KNOWN_SLOTS = 4  # a model always has this many, so that it can take another market's forecasts, or none
LONGEST_GAP = 3 * HOUR  # in a known column, that is bridged
MOST_SUBSETS = 2**KNOWN_SLOTS  # of the known columns, each of which costs a pass over the file


def day_columns(history: History, price: np.ndarray, known: Columns) -> Columns:
    """A day on which a known column is empty gets its columns from a history that lacks that column throughout."""
    days = history.days
    known = {name: _bridged(history, values) for name, values in known.items()}
    columns = _columns(history, price, known)
    if not known:
        return columns

    empty = np.stack([np.isnan(values[days.starts]) for values in known.values()], axis=1)
    subsets, subset_of_day, counts = np.unique(empty, axis=0, return_inverse=True, return_counts=True)
    for subset in np.argsort(-counts, kind="stable")[:MOST_SUBSETS]:
        if not subsets[subset].any():
            continue
        lacking = {name for name, is_empty in zip(known, subsets[subset], strict=True) if is_empty}
        rows = (subset_of_day.ravel() == subset)[days.day]
        for name, values in _columns(history, price, known, lacking).items():
            columns[name] = np.where(rows, values, columns[name])
    return columns


def _bridged(history: History, values: np.ndarray) -> np.ndarray:
    """A short gap takes its usual shape, moved to meet the values beside it. A long one empties the column that day.

    A plan compares the steps of a day, and a forecast for some beside a guess for the rest is worse than no forecast.
    """
    days = history.days
    shape = coalesce(days.interpolated(history.usual(values, 7)), 0.0)
    bridged = coalesce(values, shape + days.interpolated(values - shape))
    too_long = days.run_lengths(np.isnan(values)) * days.seconds > LONGEST_GAP
    return np.where(days.any(too_long)[days.day], np.nan, bridged)


def _columns(history: History, price: np.ndarray, known: Columns, lacking: Collection[str] = ()) -> Columns:
    days = history.days
    given = {name: values for name, values in known.items() if name not in lacking}
    guesses = [history.usual(price, 7), *(given[name] for name in sorted(given))]
    if lacking:
        # A model that was fitted with forecasts has never had to learn that weekends differ.
        guesses.append(history.alike(price))
    guess = _blend(history, price, guesses)
    # Until the guesses have a record the blend may be far off, and that must not linger in the means.
    settled = np.where(days.day >= 2, guess, np.nan)
    miss = history.trusted(price - settled)
    # On a file's first day there may be nothing to go on but the opening price, which every decision sees.
    expected = coalesce(guess, days.mean(guess), price[days.starts][days.day], 0.0)
    error = _usual_error(history, expected, miss)
    # Forecasts miss by more where they are far from the usual level.
    unusual = coalesce(expected - history.level(price, 28), 0.0) / error
    doubt = error * (1 + (unusual / 4) ** 2) ** 0.25

    columns = {PRICE: price, EXPECTED: expected, ERROR: doubt}
    columns[MISS] = np.arcsinh((price - expected) / doubt)
    columns[SEVEN_DAY_MEAN] = _seven_day_mean(history, price)
    columns[FORECAST] = coalesce(*list(known.values())[:1], columns[SEVEN_DAY_MEAN])
    for name, values in _other_guesses(history, price, expected).items():
        # Rounded, or without forecasts the rounding error in "lately" would be scaled up into a feature.
        columns[name] = ((values - expected) / error).round(9)
    columns |= _recent_misses(history, miss, error)
    columns |= calendar(days.time, 4)
    columns |= _past_misses(history, miss / doubt)

    slots = np.zeros((max(KNOWN_SLOTS, len(known)), len(price)))
    for slot, name in enumerate(sorted(known, key=str.lower)):
        if name in given:
            # A forecast of the price keeps its distance from the blend. A load, say, shrinks to the size of an error.
            apart = given[name] - expected - coalesce(history.level(given[name] - settled, 28), 0.0)
            size = coalesce(history.level(np.abs(apart), 28), days.mean(np.abs(apart)))
            slots[slot] = apart / np.fmax(error, size)
    return columns | {f"known column {number}": values for number, values in enumerate(slots, 1)}


def _blend(history: History, price: np.ndarray, guesses: list[np.ndarray]) -> np.ndarray:
    """A mean of the guesses that favours those that have been near the price, so that a load counts for nothing."""
    values = np.stack(guesses)
    misses = np.stack([history.level(np.abs(price - guess), 28) for guess in guesses])
    least = np.fmin.reduce(misses, axis=0)
    # A guess with no record yet counts only where there is no other.
    weights = np.where(misses == least, 1.0, coalesce(ratio(least, misses) ** 4, 1e-30))
    weights[np.isnan(values)] = 0
    return ratio(np.nansum(weights * values, axis=0), weights.sum(axis=0))


def _usual_error(history: History, expected: np.ndarray, miss: np.ndarray) -> np.ndarray:
    """The size of recent misses. Until there are any, it is guessed from the day's swing or from its level."""
    middle = history.days.mean(expected)
    swing = history.days.mean(np.abs(expected - middle))
    sizes = np.stack([history.level(np.abs(miss), 14), swing / 2, np.abs(middle) / 10])
    sizes[sizes <= 1e-6 * np.abs(middle)] = np.nan
    return coalesce(*sizes, 1.0)


def _seven_day_mean(history: History, price: np.ndarray) -> np.ndarray:
    week = np.stack([history.ago(price, days) for days in range(1, 8)])
    mean = ratio(np.nansum(week, axis=0), (~np.isnan(week)).sum(axis=0))
    return coalesce(mean, history.days.mean(mean))


def _other_guesses(history: History, price: np.ndarray, expected: np.ndarray) -> Columns:
    return {
        "yesterday": history.ago(price, 1),
        "a week ago": history.ago(price, 7),
        "lately": history.usual(price, 7),
        "this month": history.usual(price, 28),
        "on like days": history.alike(price),
        "expected a step before": history.days.beside(expected, -1),
        "expected a step after": history.days.beside(expected, 1),
        "expected over the day": history.days.mean(expected),
    }


def _recent_misses(history: History, miss: np.ndarray, error: np.ndarray) -> Columns:
    hours = seconds_into_day(history.days.time) / HOUR
    return {
        "miss yesterday": history.ago(miss, 1) / error,
        "miss lately": history.usual(miss, 7) / error,
        "miss this month": history.usual(miss, 28) / error,
        "miss on like days": history.alike(miss) / error,
        "miss last night": history.last_night(miss) * 0.8**hours / error,
        "miss over yesterday": history.level(miss, 1) / error,
        "size of misses lately": np.log(0.1 + history.usual(np.abs(miss), 14) / error),
        "size of the miss yesterday": np.log1p(history.ago(np.abs(miss), 1) / error),
    }


def _past_misses(history: History, miss: np.ndarray) -> Columns:
    """Each day's misses are shrunk by their own size, so that one rough day does not pass for their usual shape."""
    shrunk = miss / np.sqrt((1 + history.days.mean(miss**2)) / 2)
    return {name: history.ago(shrunk, days) for days, name in enumerate(PAST_MISSES, 1)}
