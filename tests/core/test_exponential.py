import numpy as np

from dagplan.core.exponential import exp


def test_float32_is_within_two_roundings():
    values = np.linspace(-87, 88, 100_001, dtype=np.float32)
    np.testing.assert_allclose(exp(values), np.exp(values.astype(np.float64)), rtol=2**-23)


def test_the_ends_of_the_range():
    values = np.float32([-np.inf, -1e30, -200, 0, 200, 1e30, np.inf, np.nan])
    np.testing.assert_array_equal(exp(values), [0, 0, 0, 1, np.inf, np.inf, np.inf, np.nan])
