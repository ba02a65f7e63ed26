"""Columns of dates and times, as people and programs spell them.

Arrow reads ISO 8601. Any other text is cut into its date, its time of day and its UTC offset. Each of these has few
distinct values in a column, so dateutil is asked once for each.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from dagplan.tables.text import join, matches

SECOND = 1_000_000  # Times are int64 microseconds from 1970.
HOUR = 3600 * SECOND
DAY = 24 * HOUR
EPOCH = datetime(1970, 1, 1)

_MICROSECOND = timedelta(microseconds=1)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_UNKNOWN = "is not a date or time in a known spelling. Correct it, or state the spelling with date_format"
_AMBIGUOUS = "may have the day or the month first. Say which with date_format, such as '%d/%m/%Y %H:%M'"
_ORDERS = (("day", "month"), ("month", "day"), ("year", "month"))  # of the first two numbers in a date

_RESPELLINGS = (
    (r"[^\P{Z} ]|[^\S ]", " "),  # any other kind of space
    (r"  +", " "),
    (r"^(\d{8})((\d\d){1,3})$", r"\1 \2"),  # 202310281300
    (r"^(.*[a-z] \d\d?) (\d\d?:\d\d.*) (\d{4})$", r"\1 \3 \2"),  # Oct 28 13:00:00 2023
)
_FIELD = r"(?:\d{1,2}(?:st|nd|rd|th)?|[a-z]{3,9})"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+"
_DATE = rf"(?:\d{{4}}|{_FIELD})[-/., ]+{_FIELD}[-/., ]+(?:\d{{4}}|\d\d?)|\d{{8}}|\d\d[a-z]{{3}}\d{{4}}"
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h]?(?P<minute>\d\d)(?:[:.]?(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"(?:utc|gmt)? ?(?P<offset>z|[+-]\d\d?(?::?\d\d)?)? ?\(?(?:utc|[a-z]{1,3}t)?\)?"
_PERIOD_END = r" (?:-|\x{2013}|to) .*"  # A period is known by its start.
_STAMP = rf"^(?:{_WEEKDAY})?(?P<date>{_DATE})(?:(?:,? at |[t, _:]+){_CLOCK})? ?{_ZONE}(?:{_PERIOD_END})?$"


class StampError(ValueError):
    """The text at position `at` is at fault. The message follows it as its subject."""

    def __init__(self, at: int, problem: str = _UNKNOWN) -> None:
        super().__init__(problem)
        self.at = at
        self.ambiguous = problem == _AMBIGUOUS


class Times(NamedTuple):
    wall: np.ndarray  # as the clock on the wall showed it
    utc_offset: np.ndarray | None  # None unless every row states one
    has_clock: bool  # whether the texts give a time of day


class _Calendar(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Two-digit years run from 1969, as for `strptime`. dateutil's own window moves with today's date."""
        if year >= 100:
            return year
        return year + (1900 if year >= 69 else 2000)


_PARSER = parser.parser(_Calendar())


def parse_times(texts: pa.Array, date_format: str | None = None) -> Times:
    """Read a whole column of text with no nulls, as `date_format` (for `strptime`) says or as the column shows."""
    if date_format is not None:
        return _formatted(texts, date_format)
    with suppress(pa.ArrowInvalid):
        return _iso(texts)
    try:
        return _spelt(texts)
    except StampError:
        counted = _counted(texts)
        if counted is None:
            raise
        return counted


def are_dates(texts: pa.Array) -> np.ndarray:
    """[len(texts)] bool: which texts are dates, with or without a time of day, in any order of day and month."""
    parts = _cut(texts)
    dates = parts.field("date").fill_null("").dictionary_encode()
    # Short numbers joined by dots, commas or spaces are more often versions or lists.
    plausible = ~matches(dates.dictionary, r"^\d\.\d+\.\d\d?$|^\d+\.\d\.\d\d?$|^\d+[, ]+\d+[, ]")
    valid = np.array([_is_date(text) for text in dates.dictionary.to_pylist()], dtype=bool)
    return np.asarray(parts.is_valid()) & (plausible & valid)[dates.indices.to_numpy()]


def _is_date(text: str) -> bool:
    for order in _ORDERS:
        with suppress(ValueError, OverflowError):
            _date(text, order)
            return True
    return False


def _each(texts: pa.Array, read: Callable[[str], int], problem: str = _UNKNOWN) -> np.ndarray:
    """[len(texts)] int64: `read` of every text, called once for each distinct one. Refuses the first that fails."""
    encoded = texts.dictionary_encode()
    codes = encoded.indices.to_numpy()
    values: list[int] = []
    for text in encoded.dictionary.to_pylist():
        try:
            values.append(read(text))
        except ValueError, OverflowError, re.error:  # The last is a directive repeated in a format.
            raise StampError(int(np.argmax(codes == len(values))), problem) from None
    return np.array(values, dtype=np.int64)[codes]


def _refuse(faulty: np.ndarray, problem: str = _UNKNOWN) -> None:
    if faulty.any():
        raise StampError(int(faulty.argmax()), problem)


def _microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=None) - EPOCH) // _MICROSECOND


def _utc_offset(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta()) // _MICROSECOND


def _iso(texts: pa.Array) -> Times:
    """ISO 8601 with no UTC offset, which is the quick and usual case."""
    texts[:64].cast(pa.timestamp("us"))  # A cast that fails is slow, so fail early.
    wall = texts.cast(pa.timestamp("us")).cast(pa.int64())
    has_clock = np.asarray(pc.binary_length(texts)) > len("2023-10-28")
    return Times(np.array(wall), None, bool(has_clock.any()))


def _formatted(texts: pa.Array, date_format: str) -> Times:
    problem = f"does not match the date_format {date_format!r}"
    wall = _each(texts, lambda text: _microseconds(datetime.strptime(text, date_format)), problem)
    offsets = None
    if "%z" in date_format:
        offsets = _each(texts, lambda text: _utc_offset(datetime.strptime(text, date_format)))
    return Times(wall, offsets, has_clock=bool(re.search("%[HIXc]", date_format)))


def _counted(texts: pa.Array) -> Times | None:
    """Unix times, whose size shows the unit of each from seconds to nanoseconds, or a spreadsheet's count of days."""
    if not matches(texts, r"^\d+(\.\d+)?$").all():
        return None
    numbers = np.asarray(texts.cast(pa.float64()))
    per_second = np.select([numbers < 1e10, numbers < 1e13, numbers < 1e16], [1, 1e3, 1e6], 1e9)
    seconds = numbers / per_second
    if seconds.min() >= 1e8 and seconds.max() < 1e10:
        wall = (seconds * SECOND).round().astype(np.int64)
        return Times(wall, np.zeros_like(wall), has_clock=True)
    if numbers.min() >= 20_000 and numbers.max() < 80_000:
        wall = _microseconds(_SPREADSHEET_EPOCH) + (numbers * 86400).round().astype(np.int64) * SECOND
        return Times(wall, None, has_clock=bool((numbers % 1).any()))
    return None


def _cut(texts: pa.Array) -> pa.StructArray:
    """The named parts of `_STAMP` in each text, or null where it does not match."""
    texts = pc.utf8_lower(texts)
    for pattern, replacement in _RESPELLINGS:
        if matches(texts, pattern).any():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pc.extract_regex(texts, _STAMP)


def _spelt(texts: pa.Array) -> Times:
    parts = _cut(texts)
    _refuse(np.asarray(parts.is_null()))
    clock = _time_of_day(parts)
    offsets = _offsets(parts.field("offset"), clock)
    has_clock = matches(parts.field("hour"), ".").any()
    return Times(_dates(parts.field("date")) + clock, offsets, bool(has_clock))


def _time_of_day(parts: pa.StructArray) -> np.ndarray:
    hours = pc.utf8_lpad(parts.field("hour"), 2, "0")
    minutes = pc.utf8_lpad(parts.field("minute"), 2, "0")
    whole_minutes = _each(join(hours, ":", minutes, parts.field("half")), _clock)
    fraction = pc.utf8_rpad(pc.utf8_slice_codeunits(parts.field("fraction"), 0, 6), 6, "0")
    microseconds = join(parts.field("second"), fraction).cast(pa.int64())
    return whole_minutes + np.asarray(microseconds)


def _clock(text: str) -> int:
    if text == "24:00":
        return DAY
    return _microseconds(_PARSER.parse(text, default=EPOCH))


def _offsets(texts: pa.Array, clock: np.ndarray) -> np.ndarray | None:
    stated = matches(texts, ".")
    if not stated.any():
        return None
    _refuse(~stated, "has no UTC offset, and other rows have one")
    offsets = _each(texts, lambda text: _utc_offset(_PARSER.parse(f"00:00{text.upper()}")))
    # In 13:00-14:00 what looks like an offset is the end of a period.
    period = (-offsets - clock) % DAY
    if len(np.unique(offsets)) > 2 and (period <= 4 * HOUR).all():
        return None
    return offsets


def _dates(texts: pa.Array) -> np.ndarray:
    """The midnight of each date, in the one order of day, month and year that fits the whole column."""
    orders: tuple[tuple[str, str], ...] = _ORDERS
    if not matches(texts, r"^\d\d?\W+\d").any():  # The year or a month's name shows the order.
        orders = _ORDERS[:1]
    readings = {}
    faults = []
    for order in orders:
        try:
            readings[order[0]] = _each(texts, partial(_date, order=order))
        except StampError as fault:
            faults.append(fault)
    if not readings:
        raise max(faults, key=lambda fault: fault.at)
    # Wherever dates are written with dots and end in the year, the day comes first.
    if "day" in readings and matches(texts, r"^\d\d?\.\d\d?\.\d{4}$").all():
        return readings["day"]
    likely = [dates for dates in readings.values() if _is_sorted(dates)] or list(readings.values())
    likely = [dates for dates in likely if _fills_days(dates)] or likely
    for other in likely[1:]:
        _refuse(other != likely[0], _AMBIGUOUS)
    return likely[0]


def _fills_days(dates: np.ndarray) -> bool:
    """Whether the days follow one another, with many rows each. Read in the wrong order, they are a month apart."""
    days = np.unique(dates)
    return len(days) > 1 and len(dates) >= 12 * len(days) and bool((np.diff(days) == DAY).all())


def _is_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _date(text: str, order: tuple[str, str]) -> int:
    """The midnight of a date. `order` counts only where the text leaves it open, as 01/02/03 does."""
    numbers = re.match(r"(\d\d?)\W+(\d\d?)\W", text)
    if numbers is None:
        date = _PARSER.parse(text, default=datetime.min)
    else:
        date = _PARSER.parse(text, default=datetime.min, dayfirst=order[0] == "day", yearfirst=order[0] == "year")
        # dateutil turns to another order where this one does not fit.
        if [getattr(date, field) % 100 for field in order] != [int(number) for number in numbers.groups()]:
            raise ValueError(text)
    if date.year < 1000 or (text.isdigit() and not text.startswith(("19", "20"))):
        raise ValueError(text)
    return _microseconds(date)
