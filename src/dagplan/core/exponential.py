"""exp of a whole vector. In float32 numpy takes three times as long, and numba's own is not vectorised."""

import numpy as np

from dagplan.core.jit import fused_kernel

SMALLEST = np.float32(-87)  # exp of anything less counts as 0,
LARGEST = np.float32(88)  # and exp of anything more as infinite.
PER_DOUBLING = np.float32(1 / np.log(2))
LOG_2_HEAD = np.float32(355 / 512)  # It has few bits, so its multiples are exact.
LOG_2_TAIL = np.float32(np.log(2) - 355 / 512)
TAYLOR = (1 / np.array([5040, 720, 120, 24, 6, 2, 1, 1])).astype(np.float32)  # from the highest power down
MANTISSA_BITS = 23
EXPONENT_BIAS = 127


def exp(values: np.ndarray) -> np.ndarray:
    """Of a float32 or float64 vector, to within two roundings. Overflow gives no warning."""
    if values.dtype == np.float32:
        return _exp(values)
    with np.errstate(over="ignore"):
        return np.exp(values)


@fused_kernel
def _exp(values: np.ndarray) -> np.ndarray:
    """exp(x) = 2^n exp(x - n log 2), where n is the whole number that leaves the least. The loop is vectorised."""
    result = np.empty_like(values)
    for i in range(len(values)):
        x = values[i]
        if x < SMALLEST:
            result[i] = 0
        elif x <= LARGEST:
            n = np.rint(x * PER_DOUBLING)
            rest = x - n * LOG_2_HEAD - n * LOG_2_TAIL
            series = TAYLOR[0]
            for power in range(1, len(TAYLOR)):
                series = series * rest + TAYLOR[power]
            bits = np.int32((np.int32(n) + EXPONENT_BIAS) << MANTISSA_BITS)
            result[i] = series * bits.view(np.float32)
        else:
            result[i] = x * np.float32(np.inf)  # A NaN stays one.
    return result
