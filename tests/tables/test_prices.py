"""Price files as exported."""

import re
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagplan.core.errors import InputError
from dagplan.tables.prices import read_prices

EXPORT = Path(__file__).parents[1] / "cases/price-export/prices.csv"


@pytest.fixture
def read(tmp_path):
    def read(text, columns=("price",), **options):
        (tmp_path / "prices.csv").write_text(text, "utf-8")
        return read_prices(tmp_path / "prices.csv", columns, **options)

    return read


def test_the_export_case():
    table = read_prices(EXPORT, ["Zone A"])
    assert np.unique(table.time.astype("datetime64[D]"), return_counts=True)[1].tolist() == [24, 25, 24]
    assert table.values["Zone A"][[0, 26, 27]].tolist() == [0, -6.97, -8.97]
    assert (table.stamps[13].as_py(), table.lines[13]) == ("Oct 28, 2023 1:00 PM", 15)
    with pytest.raises(InputError, match=r"'Zone B.*has no numbers"):
        read_prices(EXPORT, ["Zone B"])


SPELLINGS = [
    *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.000%z", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d/%m/%y %H:%M"),
    *("%b %d, %Y %I:%M %p", "%a, %d %b %Y %H:%M:%S %z", "%d-%b-%y %H:%M", "%Y%m%d %H%M%S", "%Y%m%d%H%M"),
    *("%Y.%m.%d;%H:%M", "%A %d %B %Y;%I:%M%p", "%Y/%m/%d %H:%M %Z", "%d.%m.%Y %H:%M - later"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([("Europe/Berlin", 10, 28), ("Europe/London", 3, 24), ("America/New_York", 10, 31)]),
    st.sampled_from([30, 60]),
    st.sampled_from([1, -1]),
)
def test_any_spelling_through_a_clock_change(spelling, start, minutes, direction):
    first = datetime(2023, *start[1:], tzinfo=UTC)
    moments = [(first + timedelta(minutes=m)).astimezone(ZoneInfo(start[0])) for m in range(0, 9 * 1440, minutes)]
    lines = [f"{moment.strftime(spelling)};{i}" for i, moment in enumerate(moments)][::direction]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "prices.csv")
        path.write_text("\n".join(["Date;Time;Price" if ";" in spelling else "When;Price", *lines]))
        table = read_prices(path, ["price"])
    assert table.values["price"].tolist() == list(range(len(moments)))
    assert table.time.tolist() == [moment.replace(tzinfo=None) for moment in moments]


@pytest.mark.parametrize(
    ("text", "options", "times"),
    [
        ("volume,timestamp,price\n1700000001,1700000000,1\n", {}, ["2023-11-14T22:13:20"]),
        ("open_time,close_time,price\n1700000000000,1700000059999,1\n", {}, ["2023-11-14T22:13:20"]),
        ("unix,date,price\n1700000000,2023-11-14 22:13:20,1\n", {}, ["2023-11-14T22:13:20"]),
        ("date,price\n01.02.2024,1\n02.02.2024,2\n", {}, ["2024-02-01", "2024-02-02"]),
        ("date,price\n31/12/75,1\n", {}, ["1975-12-31"]),
        ("date,price\nSat Oct 28 13:00:05 2023,1\n", {}, ["2023-10-28T13:00:05"]),
        ("date,price\n28Oct2023 1 p.m.,1\n28Oct2023 24:00,2\n", {}, ["2023-10-28T13:00", "2023-10-29"]),
        ("date,price\n2023-10-28 13.30 UTC+2,1\n2023-10-28 13h00 UTC+1,2\n", {}, ["2023-10-28T13:30", "2023-10-28T13"]),
        ("date,price\n45000.25,1\n", {}, ["2023-03-15T06:00"]),
        ("End date,Start date,price\n2024-01-02,2024-01-01,1\n", {}, ["2024-01-01"]),
        ("a,b,price\n2024-01-02,2024-01-01,1\n", {"time": "B"}, ["2024-01-01"]),
        ("date,price\n01/02/2024,1\n", {"date_format": "%d/%m/%Y"}, ["2024-02-01"]),
        ("date,time,price\n01/02/2024,13:00,1\n", {"date_format": "%m/%d/%Y"}, ["2024-01-02T13:00"]),
        ("date,time,price\n01/02/2024,13:00,1\n", {"date_format": "%m/%d/%Y %H:%M"}, ["2024-01-02T13:00"]),
        ("date,hour,price\n2024-01-01,1,1\n2024-01-01,24,2\n", {}, ["2024-01-01T00:00", "2024-01-01T23:00"]),
        ("date,price\n2024-01-03,3\n2024-01-01,1\n2024-01-02,2\n", {}, ["2024-01-01", "2024-01-02", "2024-01-03"]),
        ("t,price\n2024-01-01 10:00:00.7,2\n2024-01-01 10:00:00.25,1\n", {}, ["2024-01-01T10:00"] * 2),
        ('Price,EUR\n\ndate,high,price\n"March 3rd, 2024",oops,1\n', {}, ["2024-03-03"]),
    ],
)
def test_times(read, text, options, times):
    table = read(text, **options)
    np.testing.assert_array_equal(table.time, np.array(times, dtype="datetime64[s]"))
    assert table.values["price"].tolist() == list(range(1, len(times) + 1))


def test_the_end_of_a_period_is_not_a_utc_offset(read):
    table = read("date,hours,price\n" + "".join(f"2024-01-01,{h:02}:00-{(h + 1) % 24:02}:00,{h}\n" for h in range(24)))
    assert table.values["price"].tolist() == [time.hour for time in table.time.tolist()] == list(range(24))


def test_a_series_with_no_time_keeps_its_order(read):
    table = read("day,split,price\n3,train,5\n1,Validation,6\n2,test,7\n", needs_time=False, splits=True)
    assert (table.has_time, table.values["price"].tolist(), table.split.tolist()) == (False, [5, 6, 7], [0, 1, 2])
    with pytest.raises(InputError, match="'2024-02-30' is not a date"):
        read("date,price\n2024-02-30,1\n", needs_time=False)


def test_splits_follow_their_rows(read):
    table = read("date,split,price\n2024-01-02,test,2\n2024-01-01,train,1\n", needs_time=False, splits=True)
    assert (table.has_time, table.split.tolist()) == (True, [0, 2])


def test_parquet_keeps_its_own_clock(tmp_path):
    index = pd.date_range("2023-10-29 01:00", periods=4, freq="h", tz="Europe/Berlin")
    pd.DataFrame({"price": [1, None, 3, 4]}, index=index).to_parquet(tmp_path / "prices.parquet")
    table = read_prices(tmp_path / "prices.parquet", ["price"])
    assert [time.hour for time in table.time.tolist()] == [1, 2, 2, 3]
    np.testing.assert_array_equal(table.values["price"], [1, np.nan, 3, 4])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("date,price\n01/02/2024,1\n01/03/2024,2\n", {}, "day or the month first. Say which with date_format"),
        ("date,price\n13/02/2024,1\n14/02/2024,1\n02/15/2024,2\n", {}, "line 4, column 'date': '02/15/2024' is not a"),
        ("date,price\n13/02/202,1\n", {}, "'13/02/202' is not a date"),
        ("date,price\n2024-02-30,1\n", {}, "line 2, column 'date': '2024-02-30' is not a date"),
        ("date,price\n2024-01-01,1\n", {"date_format": "%d.%m.%Y"}, "does not match the date_format"),
        (
            "date,price\n2023-10-22 02:00,1\n2023-10-22 02:00,2\n",
            {},
            "line 3, column 'date': '2023-10-22 02:00' is a dup",
        ),
        ("date,price\n2023-10-29 14:00,1\n2023-10-29 14:00,2\n", {}, "is a duplicate"),
        ("date,price\n" + "2023-10-29 02:00,1\n" * 3, {}, "is a duplicate"),
        ("date,price\n2023-11-05,1\n2023-11-05,2\n", {}, "is a duplicate"),
        ("date,price\n2024-01-01 02:00+01:00,1\n2024-01-01 01:00Z,2\n", {}, "is a duplicate"),
        ("date,price\n2024-01-01 02:00+01:00,1\n2024-01-01 03:00,2\n", {}, "has no UTC offset"),
        ("date,price\n2024-01-01,1\n,2\n", {}, "line 3, column 'date': an empty cell is not a time"),
        ("date,price\n2024-01-01,1\n2024-01-02,closed\n", {}, "line 3, column 'price': 'closed' is not a number"),
        ("date,prize\n2024-01-01,1\n", {}, "no column 'price'. Did you mean 'prize'?"),
        ("date,price [EUR],price [USD]\n2024-01-01,1,2\n", {}, "several columns for 'price'"),
        ("utc,local,price\n2024-01-01 00:00,2024-01-01 01:00,1\n", {}, "several time columns: 'utc', 'local'"),
        (",price\n0,1\n1,2\n", {}, "has no column of dates or times"),
        ("date,price\n", {}, "has no rows"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text, **options)
