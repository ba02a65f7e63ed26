"""The arithmetic of causal features. Time runs along axis 0, NaN is a missing value, and no row reads a later one."""

import math

import numpy as np

from dagplan.core.jit import kernel

Columns = dict[str, np.ndarray]

HOUR = 3600
DAY = 24 * HOUR
MONDAY, FRIDAY, SATURDAY, SUNDAY = 0, 4, 5, 6


def trailing_mean(values: np.ndarray, span: float) -> np.ndarray:
    """The mean up to and including each row, fading over about `span` rows. Missing values are skipped."""
    table = np.ascontiguousarray(values, dtype=np.float64).reshape(len(values), math.prod(values.shape[1:]))
    return _trailing_mean(table, 1 - 1 / span).reshape(values.shape)


def trailing_size(values: np.ndarray, span: float) -> np.ndarray:
    """The root of the trailing mean square."""
    return np.sqrt(trailing_mean(values**2, span))


def earlier(values: np.ndarray, rows: int = 1) -> np.ndarray:
    """Each row's value from this many rows before; NaN where there is none."""
    shifted = np.full(values.shape, np.nan)
    shifted[rows:] = values[: max(len(values) - rows, 0)]
    return shifted


def ratio(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """`values / unit`, and NaN where the unit is zero, as it is while a series has never moved."""
    return values / np.where(unit > 0, unit, np.nan)


def coalesce(values: np.ndarray, *fallbacks: np.ndarray | float) -> np.ndarray:
    """At each row, the first value that is not missing."""
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values


def weekday(time: np.ndarray) -> np.ndarray:
    """0 for Monday."""
    days_since_a_thursday = time.astype("datetime64[D]").astype(np.int64)
    return (days_since_a_thursday + 3) % 7


def seconds_into_day(time: np.ndarray) -> np.ndarray:
    return time.astype("datetime64[s]").astype(np.int64) % DAY


def calendar(time: np.ndarray, harmonics: int) -> Columns:
    """The time of day as waves, and the days of the week that differ from the rest."""
    columns = {}
    angle = 2 * np.pi * seconds_into_day(time) / DAY
    for k in range(1, harmonics + 1):
        # Rounded, or a daily file's sin(pi) of 1e-16 would be scaled up into a feature.
        columns[f"clock sin {k}"] = np.sin(k * angle).round(9)
        columns[f"clock cos {k}"] = np.cos(k * angle).round(9)
    day = weekday(time)
    columns["on Monday"] = (day == MONDAY).astype(float)
    columns["on Saturday"] = (day == SATURDAY).astype(float)
    columns["on Sunday"] = (day == SUNDAY).astype(float)
    return columns


@kernel
def _trailing_mean(values: np.ndarray, decay: float) -> np.ndarray:
    means = np.full_like(values, np.nan)
    mean = np.zeros(values.shape[1])
    weight = np.zeros(values.shape[1])
    for t in range(len(values)):
        for k in range(values.shape[1]):
            if not np.isnan(values[t, k]):
                weight[k] = decay * weight[k] + 1
                mean[k] += (values[t, k] - mean[k]) / weight[k]
            if weight[k]:
                means[t, k] = mean[k]
    return means
