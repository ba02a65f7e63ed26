"""Names that the price tasks and the series encoders agree on, and the arithmetic of causal features."""

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.packed import Packed

Columns = dict[str, np.ndarray]

# A column with this prefix is in the data's own units, for rules, plots and schedules. No network takes it as an
# input, since a price level drifts out of the range that it was trained on.
RAW = "raw "
PRICE = RAW + "price"  # step: what is paid, or the mid price
HALF_SPREAD = RAW + "half spread"  # step
UNIT = RAW + "unit"  # step: what the rewards of a window that starts here are divided by
COST = RAW + "cost"  # step: the half spread and fee on one unit, over the usual size of a price change
EXPECTED = RAW + "expected price"  # step, known: a first guess at the price
ERROR = RAW + "usual error"  # step, known: how far off that guess tends to be; positive
PAST_MISS = RAW + "past miss "  # step, known, numbered from 1: how far off the guess was so many days ago
PAID = RAW + "paid"  # edge, known: the edge's reward is minus this times the price
CHANGE = "last change"  # step: in the price, over its usual size
BOUGHT = "bought"  # edge, known: what is bought, negative when sold, in units that `SeriesTask.amounts` converts
HELD = "held"  # node, known: what is held, in the same units

CLOSE = "close"  # in a schedule: not a trade, but the valuing of what is held at the end of a window


def column(graphs: Packed, level: str, name: str) -> np.ndarray:
    """One feature column, as float64."""
    position = [c.name for c in graphs.schema.columns(level)].index(name)
    return getattr(graphs, f"{level}_features")[:, position].astype(np.float64)


def trailing_mean(values: np.ndarray, span: float) -> np.ndarray:
    """The exponentially weighted mean along axis 0, up to and including each row. NaN is skipped."""
    table = np.ascontiguousarray(values, dtype=np.float64).reshape(len(values), int(np.prod(values.shape[1:])))
    return _trailing_mean(table, 1 - 1 / span).reshape(values.shape)


def earlier(values: np.ndarray, rows: int = 1) -> np.ndarray:
    """Each row's value from this many rows before; NaN where there is none."""
    shifted = np.full(values.shape, np.nan)
    shifted[rows:] = values[: max(len(values) - rows, 0)]
    return shifted


def ratio(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """`values / unit`, and NaN where the unit is zero, as it is while a price has never moved."""
    return values / np.where(unit > 0, unit, np.nan)


def weekday(time: np.ndarray) -> np.ndarray:
    """0 for Monday."""
    return (time.astype("datetime64[D]").astype(np.int64) + 3) % 7


def seconds_into_day(time: np.ndarray) -> np.ndarray:
    return time.astype("datetime64[s]").astype(np.int64) % 86400


def calendar(time: np.ndarray, harmonics: int) -> Columns:
    """The time of day as waves, and the days of the week that differ from the rest."""
    angle = 2 * np.pi * seconds_into_day(time) / 86400
    waves = {f"clock {f.__name__} {k}": f(k * angle) for k in range(1, harmonics + 1) for f in (np.sin, np.cos)}
    days = {
        name: 1.0 * (weekday(time) == day) for name, day in (("on Monday", 0), ("on Saturday", 5), ("on Sunday", 6))
    }
    # Rounded, or a daily file's sin(pi) of 1e-16 would be scaled up into a feature.
    return {name: wave.round(9) for name, wave in waves.items()} | days


@kernel
def _trailing_mean(values: np.ndarray, decay: float) -> np.ndarray:
    means = np.empty_like(values)
    mean, weight = np.zeros(values.shape[1]), np.zeros(values.shape[1])
    for t in range(len(values)):
        for k in range(values.shape[1]):
            if not np.isnan(values[t, k]):
                weight[k] = decay * weight[k] + 1
                mean[k] += (values[t, k] - mean[k]) / weight[k]
            means[t, k] = mean[k] if weight[k] else np.nan
    return means
