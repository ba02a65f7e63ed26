"""The scales of a problem's fields and columns, from its training data."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Scaling:
    state_unit: np.ndarray  # [F] the size below which a field's logarithm flattens out
    state_centre: np.ndarray  # [2F] of the fields, then of their logarithms
    state_spread: np.ndarray  # [2F]
    row_centre: np.ndarray  # [visible columns]
    row_spread: np.ndarray

    @staticmethod
    def fit(states: np.ndarray, rows: np.ndarray) -> Scaling:
        """From visible states [N, F] and visible rows [R, columns]."""
        unit = np.ones(states.shape[1])
        for field, sizes in enumerate(np.abs(states.T)):
            if sizes.any():
                unit[field] = np.percentile(sizes[sizes > 1e-9 * sizes.max()], 10) / 4
        logged = np.sign(states) * np.log1p(np.abs(states) / unit)
        return Scaling(unit, *centre_and_spread(np.hstack([states, logged])), *centre_and_spread(rows))


def centre_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[C] each column's median, and a standard deviation that spikes do not move, from [N, C] with gaps."""
    if not values.shape[1]:
        return np.zeros(0), np.ones(0)
    values = np.where(np.isnan(values).all(axis=0), 0.0, values)
    low, centre, high = np.nanpercentile(values, [10, 50, 90], axis=0)
    spread = (high - low) / 2.563
    deviation = np.nanstd(values, axis=0)
    spread = np.where(spread > 0.01 * deviation, spread, deviation)  # The column may be mostly one value.
    return centre, np.where(spread > 1e-9 * np.abs(centre), spread, np.maximum(np.abs(centre), 1.0))
