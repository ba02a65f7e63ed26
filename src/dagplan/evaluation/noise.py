"""Whether one policy beats another by more than luck."""

import math

import numpy as np

CHANCE = 0.01  # of taking luck for a gain. It is small since a run looks at many checkpoints
WILDEST = 0.01  # the share of the gains, at each end, that count as no larger than the next


def beyond_noise(gains: np.ndarray) -> bool:
    """A one-sided t-test of the `gains` [G] on the same graphs, NaN where there is none. One graph proves nothing."""
    gains = gains[~np.isnan(gains)]
    if len(gains) < 2:
        return False
    differing = gains[gains != 0]
    if len(differing) > 1 / WILDEST:  # One closed road would hide any gain on the others.
        gains = gains.clip(*np.quantile(np.append(differing, 0.0), [WILDEST, 1 - WILDEST]))
    if gains.mean() <= 0:
        return False
    error = gains.std(ddof=1) / math.sqrt(len(gains))
    return _t_tail(math.atan2(gains.mean(), error * math.sqrt(len(gains) - 1)), len(gains) - 1) < CHANCE


def _t_tail(angle: float, degrees: int) -> float:
    """P(T > t) for Student's T, where t = sqrt(degrees) tan(angle). In that angle the density is cos^(degrees - 1)."""
    angles = np.linspace(0, math.pi / 2, 20_001)
    density = np.cos(angles) ** (degrees - 1)
    return float(density[angles > angle].sum() / density.sum() / 2)
