"""Price files in the shapes that markets and brokers export."""

import re

import numpy as np
import pandas as pd
import pytest

from dagplan.core.errors import InputError
from dagplan.tables.prices import read_prices
from samples import CASES

EXPORTS = CASES / "exports"
THREE_DAYS = pd.date_range("2023-05-08", periods=72, freq="h")


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        (tmp_path / "prices.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return read_prices(tmp_path / "prices.csv", ["price"], **options)

    return read


def steps_a_day(table):
    return np.unique(table.time.astype("datetime64[D]"), return_counts=True)[1].tolist()


def assert_series(table, times, prices):
    np.testing.assert_array_equal(table.time, np.array(times, dtype="datetime64[s]"))
    np.testing.assert_array_equal(*table.values.values(), prices)


@pytest.mark.parametrize(
    ("case", "price", "where"),
    [
        ("header-names-a-zone", "Spot", None),
        ("from-to-in-german", "Musterland", None),
        ("a-row-for-each-zone", "Price", {"Zone": "NORTH"}),
    ],
)
def test_three_exports_of_the_same_days(case, price, where):
    north = pd.read_csv(EXPORTS / "a-row-for-each-zone.csv").query("Zone == 'NORTH'")
    assert_series(read_prices(EXPORTS / f"{case}.csv", [price], where=where, periods=True), THREE_DAYS, north.Price)


@pytest.mark.parametrize(
    ("case", "price", "options", "message"),
    [
        ("a-row-for-each-zone", "Price", {}, "Column 'Zone' tells such rows apart (NORTH, SOUTH)"),
        ("a-row-for-each-zone", "Price", {"where": {"Zone": "NROTH"}}, "Did you mean 'NORTH'?"),
        ("a-row-for-each-zone", "Price", {"where": {"Zone": ["north", "south"]}}, "Column 'Zone' tells"),
        ("a-row-for-each-zone", "Price", {"where": {"Zoen": "NORTH"}}, "no column 'Zoen'"),
        ("no-header", "close", {}, "the first line is data. Add a header"),
        ("one-more-cell-than-names", "Close", {}, "every row has 4 cells, and the header has 3"),
    ],
)
def test_refused_exports(case, price, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_prices(EXPORTS / f"{case}.csv", [price], **options)


def test_where_keeps_the_lines_of_the_file():
    table = read_prices(EXPORTS / "a-row-for-each-zone.csv", ["Price"], where={"zone": "south"})
    assert (table.lines[:2].tolist(), table.values["Price"][0]) == ([3, 5], 86)


def test_stamps_that_end_their_periods():
    path = EXPORTS / "stamps-end-the-period.csv"
    table = read_prices(path, ["RRP"], periods=True)
    assert_series(table, pd.date_range("2023-05-08", periods=144, freq="30min"), pd.read_csv(path).RRP)
    assert "period_ends to false" in table.notes[0]
    assert steps_a_day(read_prices(path, ["RRP"], periods=True, period_ends=False)) == [47, 48, 48, 1]


def test_ends_can_be_stated_and_the_spacing_can_change(read):
    ends = [
        *pd.date_range("2024-01-01 06:30", "2024-01-02", freq="30min"),
        *pd.date_range("2024-01-02 00:05", periods=20, freq="5min"),
    ]
    table = read("time,price", zip(ends, range(56), strict=True), periods=True, period_ends=True)
    assert_series(
        table, pd.date_range("2024-01-01 06:00", periods=236, freq="5min"), np.repeat(range(56), [6] * 36 + [1] * 20)
    )


def test_hour_25():
    table = read_prices(EXPORTS / "hour-25.csv", ["Price"], periods=True)
    hours = pd.date_range("2025-11-01", periods=73, freq="h", tz="America/New_York").tz_localize(None)
    assert_series(table, hours, pd.read_csv(EXPORTS / "hour-25.csv").Price)


@pytest.mark.parametrize("first", ["2023-03-25", "2023-10-28"])
@pytest.mark.parametrize(("name", "minutes"), [("Hora", 60), ("Settlement Period", 30), ("Interval", 15)])
@pytest.mark.parametrize("direction", [1, -1])
def test_numbered_periods_through_a_clock_change(read, first, name, minutes, direction):
    last = pd.Timestamp(first) + pd.Timedelta(days=3)
    times = pd.date_range(first, last, freq=f"{minutes}min", tz="Europe/Madrid", inclusive="left")
    dates = pd.Series(times.date)
    rows = list(zip(dates, dates.groupby(dates).cumcount() + 1, range(len(times)), strict=True))
    assert_series(
        read(f"date,{name},price", rows[::direction], periods=True), times.tz_localize(None), range(len(times))
    )


def test_hour_25_in_its_place_and_on_the_wrong_day(read):
    hours = [1, 2, 25, *range(3, 25)]
    assert read("date,hour,price", [("2025-11-02", h, i) for i, h in enumerate(hours)]).values["price"].tolist() == [
        *range(25)
    ]
    with pytest.raises(InputError, match="line 4, column 'hour': '25' is past the end of its day"):
        read("date,hour,price", [("2025-07-02", hour, 1) for hour in hours])


def test_hourly_then_quarter_hourly():
    path = EXPORTS / "hourly-then-quarter-hourly.csv"
    quarters = pd.read_csv(path, index_col="Time", parse_dates=True).Price.asfreq("15min", method="ffill")
    table = read_prices(path, ["Price"], periods=True)
    assert_series(table, quarters.index, quarters)
    assert (steps_a_day(table), len(table.stamps.unique())) == ([96] * 5, 480)
    assert "every 15 minutes" in table.notes[0]
    assert len(read_prices(path, ["Price"]).time) == len(pd.read_csv(path))


def test_missing_rows_are_not_filled(read):
    times = pd.date_range("2024-01-01", periods=200, freq="15min").delete([5, 20, 21, 22, 23, *range(60, 120)])
    assert_series(read("time,price", [(time, 1) for time in times], periods=True), times, np.ones(len(times)))


def test_three_header_rows():
    expected = pd.read_csv(EXPORTS / "three-header-rows.csv", skiprows=[1, 2], parse_dates=["Price"])
    assert len(expected) == 130
    assert_series(read_prices(EXPORTS / "three-header-rows.csv", ["Close"]), expected.Price, expected.Close)


def test_a_row_of_units_is_skipped_but_not_a_row_with_no_price(read):
    table = read("time,price", [("UTC+1", "EUR/MWh"), ("8 May 2023", "-"), ("9 May 2023", 2)])
    assert_series(table, ["2023-05-08", "2023-05-09"], [np.nan, 2])


def test_each_unix_time_shows_its_own_unit():
    path = EXPORTS / "milliseconds-then-microseconds.csv"
    assert_series(
        read_prices(path, ["close"]), pd.date_range("2024-12-29", periods=130, freq="h"), pd.read_csv(path).close
    )


@pytest.mark.parametrize("direction", [1, -1])
def test_the_earlier_of_two_time_columns_is_the_start(read, direction):
    starts = THREE_DAYS[::direction]
    ends = starts + pd.Timedelta(hours=1)
    prices = range(72)[::direction]
    assert_series(read("til,fra,price", zip(ends, starts, prices, strict=True)), THREE_DAYS, range(72))
    rows = zip(starts.date, ends.strftime("%H:%M"), starts.strftime("%H:%M"), prices, strict=True)
    assert_series(read("dato,til,fra,price", rows), THREE_DAYS, range(72))
    with pytest.raises(InputError, match="several time columns"):
        read("local,utc,price", zip(ends, starts, prices, strict=True))
