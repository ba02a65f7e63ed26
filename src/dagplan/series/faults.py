"""Sentinels, wild values and gaps in a series.

A sentinel such as -9999 stands for no value. Any other wild value may be a real spike, so it stands, and is only kept
out of what is remembered.
"""

from collections.abc import Callable

import numpy as np

from dagplan.core.jit import kernel
from dagplan.series.features import coalesce, earlier, ratio, trailing_mean

WILD = 50  # usual distances from the level. Belgian power at 696 EUR/MWh was 38 away
MEMORY = 200  # rows over which the usual distance fades
EVIDENCE = 8  # so many values show a usual distance, or a new level
OPENING = 12  # rows at the start of a series, which have too little before them and are judged by each other
NINES = [10**digits - rest for digits in range(4, 13) for rest in (1, 0.1, 0.01)]  # 9999, 9999.9, 9999.99, 99999...


def sentinels(values: np.ndarray) -> np.ndarray:
    """[T] which values are four or more nines, unless the last other value was near enough for them to be real."""
    nines = np.isin(np.abs(values).round(2), NINES)
    last = trailing_mean(np.where(nines, np.nan, values), 1)
    return nines & ~(np.abs(values - last) < np.abs(values) / 2)


def wild_values(values: np.ndarray, span: float, opening: int = OPENING) -> np.ndarray:
    """[T] which values lie outside the range of all earlier ones, and very far from their mean over `span` rows.

    Only the verdicts on the first `opening` rows depend on later rows, and on none but those.
    """
    return _wild_values(np.ascontiguousarray(values, dtype=np.float64), float(span), opening)


def without_wild(statistic: Callable[[np.ndarray], np.ndarray], values: np.ndarray, wild: np.ndarray) -> np.ndarray:
    """A trailing `statistic` that skips the `wild` values, once the opening rows have shown which those are."""
    if not wild.any():
        return statistic(values)
    result = statistic(np.where(wild, np.nan, values))
    result[:OPENING] = statistic(values[:OPENING])
    return result


def gaps_filled(values: np.ndarray) -> np.ndarray:
    """[T] with each gap's best guess from earlier rows: the last value, fading to the mean as the series tends to."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    mean = trailing_mean(values, 5 * MEMORY)
    excess = values - mean
    covariance = trailing_mean(excess * earlier(excess), 5 * MEMORY)
    persistence = coalesce(ratio(covariance, trailing_mean(excess**2, 5 * MEMORY)), 0.0).clip(0, 1)
    rows = np.arange(len(values))
    last = np.maximum.accumulate(np.where(missing, 0, rows))
    return coalesce(values, mean + excess[last] * persistence ** (rows - last))


@kernel
def _wild_values(values: np.ndarray, span: float, opening: int) -> np.ndarray:
    wild = np.zeros(len(values), dtype=np.bool_)
    level, usual, weight = _typical(values[:opening])
    lowest = highest = level
    run = np.empty(EVIDENCE)  # the different values in the current run of wild ones
    count = 0
    for t, value in enumerate(values):
        if np.isnan(value):
            continue
        if np.isnan(level):
            level = lowest = highest = value
        distance = abs(value - level)
        wild[t] = weight >= EVIDENCE and distance > WILD * usual and not lowest <= value <= highest
        if not wild[t]:
            count = 0
            lowest = min(lowest, value)
            highest = max(highest, value)
            level = value / span + level * (1 - 1 / span)
            if distance > 0:
                weight = (1 - 1 / MEMORY) * weight + 1
                usual += (distance - usual) / weight
        elif value not in run[:count]:
            run[count] = value
            count += 1
            # A fault repeats itself. Values that stay far away and keep moving are a new level.
            if count == EVIDENCE:
                level, usual, weight = _typical(run)
                count = 0
    return wild


@kernel
def _typical(values: np.ndarray) -> tuple[float, float, float]:
    """The median, the median distance from it of the values that differ, and how many those are."""
    present = values[~np.isnan(values)]
    if len(present) == 0:
        return np.nan, 0.0, 0.0
    level = np.sort(present)[len(present) // 2]
    distances = np.sort(np.abs(present[present != level] - level))
    if len(distances) == 0:
        return level, 0.0, 0.0
    return level, distances[len(distances) // 2], float(len(distances))
