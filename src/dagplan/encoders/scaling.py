"""Columns of numbers as channels of order one."""

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.jit import kernel
from dagplan.core.outliers import sentinel_range, usual_range

LARGEST_SCORE = 100.0  # standard deviations
LEAST_GAPS = 20  # in training, for a column's flag to be used; with fewer its weights would be noise
UNBOUNDED = 1e30  # Checkpoints hold only finite numbers.


class Fitted(nn.Module):
    """An array that is fitted once and saved with the weights. It stays float64, and on the CPU."""

    def __init__(self, values: np.ndarray) -> None:
        super().__init__()
        self.values = values.astype(np.float64)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self.values.copy())

    def set_extra_state(self, state: Tensor) -> None:
        if state.shape != self.values.shape:
            raise RuntimeError(
                f"Error in loading:\nthe scaling has shape {list(state.shape)}, not {self.values.shape}."
            )
        self.values = state.double().numpy(force=True).copy()


class Scaler(nn.Module):
    """A number gives two channels: its standard score, and a flag for missing.

    Odd values do not count in the mean or the deviation. A sentinel that training met, such as -999, reads as missing.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.centre = Fitted(np.zeros(columns))
        self.gain = Fitted(np.zeros(columns))  # 1 / standard deviation, or 0 for a column that was constant
        self.flagged = Fitted(np.zeros(columns))  # 1 if training had gaps from which to learn what the flag means
        self.bounds = Fitted(np.tile([-UNBOUNDED, UNBOUNDED], (columns, 1)))  # past which a value is a sentinel

    def fit(self, numbers: np.ndarray) -> None:
        """From [rows, columns] with NaN for missing."""
        for i, values in enumerate(numbers.T):
            present = values[~np.isnan(values)].astype(np.float64)
            low, high = sentinel_range(present)
            self.bounds.values[i] = np.clip([low, high], -UNBOUNDED, UNBOUNDED)
            present = present[(low <= present) & (present <= high)]
            self.flagged.values[i] = len(present) > 0 and len(values) - len(present) >= LEAST_GAPS
            low, high = usual_range(present)
            usual = present[(low <= present) & (present <= high)]
            if len(usual) and usual.min() < usual.max():
                self.centre.values[i] = usual.mean()
                self.gain.values[i] = 1 / usual.std()

    def copy_column(self, position: int, source: Scaler, origin: int) -> None:
        """Scale one column as `source` scales another."""
        self.centre.values[position] = source.centre.values[origin]
        self.gain.values[position] = source.gain.values[origin]
        self.flagged.values[position] = max(self.flagged.values[position], source.flagged.values[origin])

    def forward(self, features: np.ndarray, columns: np.ndarray, channels: np.ndarray, first: int) -> np.ndarray:
        """Write the scores and then the flags of these `columns` into `channels`, from channel `first`.

        Returns a mask [rows, columns] of the gaps, whose scores are left at 0.
        """
        gaps = np.zeros((len(features), len(columns)), dtype=bool)
        if len(columns):
            features = np.array(features, np.float64, order="C", copy=None if features.flags.writeable else True)
            fitted = (self.centre.values, self.gain.values, self.flagged.values, self.bounds.values)
            _standardise(features, columns, *fitted, first, channels, gaps)
        return gaps


@kernel
def _standardise(
    features: np.ndarray,
    columns: np.ndarray,
    centre: np.ndarray,
    gain: np.ndarray,
    flagged: np.ndarray,
    bounds: np.ndarray,
    first: int,
    channels: np.ndarray,
    gaps: np.ndarray,
) -> None:
    # Unsigned positions spare numba its test for negative ones.
    for row in range(len(features)):
        for k in range(len(columns)):
            value = features[row, np.uint64(columns[k])]
            if bounds[k, 0] <= value <= bounds[k, 1]:
                score = (value - centre[k]) * gain[k]
                channels[row, np.uint64(first + k)] = min(max(score, -LARGEST_SCORE), LARGEST_SCORE)
            else:
                channels[row, np.uint64(first + len(columns) + k)] = flagged[k]
                gaps[row, k] = True
