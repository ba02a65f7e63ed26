"""Seasonal columns: what a column usually was at this point of its cycle, found without a calendar."""

from collections.abc import Sequence

import numpy as np

from dagplan.problems.outline import Outline

LONGEST_PERIOD = 2100  # rows: a week of five-minute readings
SHORT_CYCLES = 14  # averaged for the shorter period, such as a day
LONG_CYCLES = 4  # for the longer, such as a week
LEAST_RISE = 0.1  # of the autocorrelation, from its trough to a period's peak


def find_seasons(outline: Outline, training: Sequence[np.ndarray]) -> np.ndarray:
    """[seasons, 3] a column's position, a period in rows, and the cycles to average, from stretches [R, columns]."""
    seasons = []
    for column in range(len(outline.hidden), len(outline.uncertain) if training else 0):
        correlation = _autocorrelation([rows[:, column] for rows in training])
        periods = _periods(correlation, sum(len(rows) for rows in training))
        seasons += [(column, *pair) for pair in zip(periods, (SHORT_CYCLES, LONG_CYCLES), strict=False)]
    return np.array(seasons, dtype=np.int64).reshape(-1, 3)


def season_lags(season: np.ndarray, steps: int) -> np.ndarray:
    """The rows back that a season averages. None is under `steps`, so its column is known that far ahead."""
    _, period, cycles = season
    return period * (-(-steps // period) + np.arange(cycles))


def with_seasons(rows: np.ndarray, seasons: np.ndarray, steps: int) -> np.ndarray:
    """One series' rows [R, columns], with a column more for each season. It is NaN where there is no history."""
    added = np.full((len(rows), len(seasons)), np.nan)
    for position, season in enumerate(seasons):
        values = rows[:, season[0]]
        present = ~np.isnan(values)
        filled = np.where(present, values, 0.0)
        total = np.zeros(len(rows))
        count = np.zeros(len(rows))
        for lag in season_lags(season, steps):
            total[lag:] += filled[:-lag]
            count[lag:] += present[:-lag]
        np.divide(total, count, out=added[:, position], where=count > 0)
    return np.concatenate([rows, added], axis=1)


def _autocorrelation(stretches: Sequence[np.ndarray]) -> np.ndarray:
    """Of the values' ranks, so that spikes do not decide it, up to a quarter of the longest stretch."""
    lags = min(LONGEST_PERIOD + 1, max(len(values) for values in stretches) // 4 + 1)
    products = np.zeros(lags)
    pairs = np.zeros(lags)
    for values in stretches:
        present = ~np.isnan(values)
        if present.any():
            ranks = np.searchsorted(np.sort(values[present]), values).astype(np.float64)
            products += _lagged_products(np.where(present, ranks - ranks[present].mean(), 0.0), lags)
            pairs += _lagged_products(present.astype(np.float64), lags)
    covariance = products / np.maximum(pairs, 1)
    return covariance / max(covariance[0], 1e-9)


def _lagged_products(values: np.ndarray, lags: int) -> np.ndarray:
    size = 1 << (len(values) + lags).bit_length()
    return np.fft.irfft(np.abs(np.fft.rfft(values, size)) ** 2)[:lags]


def _periods(correlation: np.ndarray, rows: int) -> list[int]:
    """The first clear peak, and a multiple of it whose peak is clearly higher."""
    rise = correlation - np.minimum.accumulate(correlation)
    if rise.max() < max(LEAST_RISE, 6 / np.sqrt(rows)):
        return []
    first = int(np.argmax(rise >= 0.6 * rise.max()))
    near = np.arange(first, min(first + first // 2 + 1, len(rise)))
    # A smooth peak hardly shows its top, but a lag that is slightly off misses its multiples by more and more.
    multiples = np.arange(1, min(8, (len(rise) - 1) // near[-1]) + 1)
    short = int(near[correlation[near[:, None] * multiples].mean(axis=1).argmax()])
    peaks = correlation[short::short][:8]
    for cycles in range(3, len(peaks) + 1):
        if peaks[cycles - 1] > peaks[: cycles - 1].min() + 0.03 and peaks[cycles - 1] == peaks[2:].max():
            return [short, short * cycles]
    return [short]
