"""Telling odd values, such as 9999 for a closed road, from the rest of a column."""

import numpy as np

CORE = (0.1, 0.9)  # the quantiles between which no value is odd
FENCE = 50.0  # widths of that core, past which a tail is too heavy to take as it is
GAP = 5.0  # an empty stretch of this many times the range so far cuts off what lies beyond it
MOST_SENTINELS = 3  # distinct values beyond a gap, if they are codes and not measurements


def usual_range(values: np.ndarray) -> tuple[float, float]:
    """The bounds outside which a value is odd. `values` hold no NaN; where they hardly vary, none is odd."""
    if not len(values):
        return -np.inf, np.inf
    ordered = np.sort(values)
    return -_upper_bound(-ordered[::-1]), _upper_bound(ordered)


def sentinel_range(values: np.ndarray) -> tuple[float, float]:
    """Like `usual_range`, but only for a few distinct values that lie far beyond all the others."""
    low, high = usual_range(values)
    usual = values[(low <= values) & (values <= high)]
    if not len(usual):
        return -np.inf, np.inf
    reach = GAP * np.ptp(usual)
    return -_sentinel_bound(-values[values < low], -usual.min(), reach), _sentinel_bound(
        values[values > high], usual.max(), reach
    )


def _upper_bound(ordered: np.ndarray) -> float:
    first, last = (int(share * (len(ordered) - 1) + 0.5) for share in CORE)
    tail = ordered[last:]
    reach = tail - ordered[first]  # the range so far, at each value of the tail
    if reach[0] == 0:  # A column that is mostly one value, as tolls are, says everything by its exceptions.
        return np.inf
    cuts = np.flatnonzero(np.diff(tail) > GAP * reach[:-1])
    end = cuts[0] if len(cuts) else len(tail) - 1
    return float(min(tail[end] + GAP * reach[end], tail[0] + FENCE * reach[0]))


def _sentinel_bound(odd: np.ndarray, largest_usual: float, reach: float) -> float:
    """Just short of the least of the `odd` values that are sentinels."""
    far = np.unique(odd[odd > largest_usual + reach])
    if not 0 < len(far) <= MOST_SENTINELS:
        return np.inf
    return float(far[0] - 0.01 * (far[0] - largest_usual))
