"""Log-sum-exp with no exponential or logarithm in the inner loop.

A value x is held as a whole number and odds, x = whole + log(odds). To add two values, add their wholes and multiply
their odds. To take their log-sum-exp, bring the odds to the larger whole, from a table, and add them. Odds alone would
overflow on a long path.
"""

import numpy as np

from dagplan.core.jit import inlined, kernel

DECAY = np.exp(-np.arange(256.0))  # The last entry stands for all that are smaller.
MOST_ODDS = 1e30
LARGEST_WHOLE = 1e12  # A million of them still add up within int64.


@kernel
def split(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wholes and the odds, each in the shape of `values`. Only what is not finite escapes `LARGEST_WHOLE`."""
    bounded = np.minimum(np.maximum(values, -LARGEST_WHOLE), LARGEST_WHOLE)
    whole = np.where(np.isnan(values), 0.0, bounded).astype(np.int64)
    return whole, np.exp(np.where(np.isfinite(values), bounded, values) - whole)


@inlined
def decay(wholes: int) -> float:
    """exp(-wholes), for `wholes` from 0."""
    return DECAY[min(np.uint64(wholes), np.uint64(len(DECAY) - 1))]


@inlined
def rescaled(whole: int, odds: float) -> tuple[int, float]:
    """The same value, with odds that are in no danger of overflowing."""
    if 0 < odds < 1 / MOST_ODDS or MOST_ODDS < odds < np.inf:
        shift = int(np.log(odds))
        return whole + shift, odds * np.exp(-shift)
    return whole, odds
