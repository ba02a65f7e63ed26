"""Sentinels, wild values and gaps in a plain series."""

import numpy as np
import pytest

from dagplan.series.faults import OPENING, gaps_filled, sentinels, wild_values


def walk(rows=500):
    return 100 + np.random.default_rng(0).normal(size=rows).cumsum()


def test_nines_are_sentinels_unless_the_series_is_near_them():
    values = np.array([9999, 40, -9999, -9999, 999999, 9999.99, 999.99, 9000, 9999, 15000])
    assert np.flatnonzero(sentinels(values)).tolist() == [0, 2, 3, 4, 5]


@pytest.mark.parametrize("span", [1, 168])
@pytest.mark.parametrize("rows", [[0], [5], [300], [100, 200, 300], list(range(200, 260))])
def test_wild_values_are_found_wherever_they_lie_and_however_long_they_last(rows, span):
    values = walk()
    values[rows] = -999
    assert np.flatnonzero(wild_values(values, span)).tolist() == rows


def test_a_new_level_is_soon_believed():
    values = walk()
    values[200:] *= 100
    assert np.flatnonzero(wild_values(values, 1)).tolist() == list(range(200, 208))


@pytest.mark.parametrize("span", [1, 168])
def test_heavy_tails_a_rare_flag_and_a_constant_are_not_wild(span):
    heavy = np.random.default_rng(0).standard_t(4, size=5000)
    flag = np.arange(5000) % 2000 // 24 == 10
    for values in (heavy, flag, np.zeros(100), np.full(100, np.nan)):
        assert not wild_values(values, span).any()


def test_after_the_opening_no_verdict_or_guess_reads_a_later_row():
    values = walk()
    values[::7] = np.nan
    values[[3, 40]] = 1e6
    for rows in (OPENING, 41, 99):
        np.testing.assert_array_equal(wild_values(values[:rows], 1), wild_values(values, 1)[:rows])
        np.testing.assert_array_equal(gaps_filled(values[:rows]), gaps_filled(values)[:rows])


@pytest.mark.parametrize("persistence", [0, 0.6, 0.98])
def test_a_gap_is_filled_as_well_as_by_the_true_process(persistence):
    rng = np.random.default_rng(0)
    values = rng.normal(size=5000)
    for row in range(1, len(values)):
        values[row] += persistence * values[row - 1]
    gaps = np.arange(1000, 5000, 5)
    holed = values.copy()
    holed[gaps] = np.nan
    best = np.std(values[gaps] - persistence * values[gaps - 1])
    assert np.std(values[gaps] - gaps_filled(holed)[gaps]) < 1.02 * best
