"""exp and tanh in float32, in loops that are vectorised. numba's own are not, and numpy takes three times as long."""

import numpy as np

from dagplan.core.jit import fused_kernel, fused_part

SMALLEST = np.float32(-87)  # exp of anything less counts as 0,
LARGEST = np.float32(88)  # and exp of anything more as infinite.
PER_DOUBLING = np.float32(1 / np.log(2))
LOG_2_HEAD = np.float32(355 / 512)  # It has few bits, so its multiples are exact.
LOG_2_TAIL = np.float32(np.log(2) - 355 / 512)
TAYLOR = (1 / np.array([5040, 720, 120, 24, 6, 2, 1, 1])).astype(np.float32)  # from the highest power down
MANTISSA_BITS = 23
EXPONENT_BIAS = 127

# tanh(x) = x P(x^2) / Q(x^2), a minimax fit up to SATURATED with a relative error of 2e-8. The highest power is first.
P = np.array([1.34199223e-08, 2.0661341e-05, 0.00349900109, 0.133839846, 1.0], dtype=np.float32)
Q = np.array([7.80477226e-07, 0.00032910464, 0.0258902257, 0.46717306, 1.0], dtype=np.float32)
SATURATED = np.float32(9)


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


@fused_part
def tanh(x: np.float32) -> np.float32:
    if abs(x) > SATURATED:
        return np.copysign(np.float32(1), x)
    square = x * x
    numerator = P[0]
    denominator = Q[0]
    for power in range(1, len(P)):
        numerator = numerator * square + P[power]
        denominator = denominator * square + Q[power]
    return x * numerator / denominator
