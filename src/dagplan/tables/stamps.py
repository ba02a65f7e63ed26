"""Dates and times as people and programs spell them."""

import calendar
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SECOND = 1_000_000  # Times are int64 microseconds from 1970.
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_BAD = np.iinfo(np.int64).min
_UNKNOWN = "is not a date or time in a known spelling. Correct it, or state the spelling with date_format"
_AMBIGUOUS = "may have the day or the month first. Say which with date_format, such as '%d/%m/%Y %H:%M'"
_EPOCH = datetime(1970, 1, 1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY_OR_MONTH = r"(?:\d{1,2}(?:st|nd|rd|th)?|[a-z]{3,9})"
_STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
    rf"(?P<date>(?:\d{{4}}|{_DAY_OR_MONTH})[-/., ]+{_DAY_OR_MONTH}[-/., ]+(?:\d{{4}}|\d\d?)"
    r"|\d{8}|\d\d[a-z]{3}\d{4})"
    r"(?:(?:,? at |[t, _:]+)(?P<clock>\d\d?(?:[:.h]\d\d){0,2}|\d{4}|\d{6})"
    r"(?:[.,](?P<fraction>\d+))? ?(?P<half>[ap]\.?m\.?)?)?"
    r" ?(?P<zone>z|(?:utc|gmt)? ?[+-]\d\d?(?::?\d\d)?)? ?\(?(?:utc|[a-z]{1,3}t)?\)?"
    r"(?: (?:-|\x{2013}|to) .*)?$"  # A period is known by its start.
)


class StampError(ValueError):
    """The text at position `at` is at fault. The message follows it as its subject."""

    def __init__(self, at: int, problem: str) -> None:
        super().__init__(problem)
        self.at, self.ambiguous = at, problem == _AMBIGUOUS


class Times(NamedTuple):
    wall: np.ndarray  # as the clock on the wall showed it
    utc_offset: np.ndarray | None  # None unless every row states one
    has_clock: bool  # whether the texts give a time of day


def parse_times(texts: pa.Array, date_format: str | None = None) -> Times:
    """Read a whole column of text with no nulls, as `date_format` (for `strptime`) says or as the column shows."""
    if date_format is not None:
        return _formatted(texts, date_format)
    texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"[\s\p{Z}]+", " ")
    try:
        return _spelt(texts)
    except StampError:
        if pc.all(pc.match_substring_regex(texts, r"^\d+(\.\d+)?$")).as_py() and (counted := _counted(texts)):
            return counted
        raise


def _each(texts: pa.Array, read: Callable[[str], int]) -> np.ndarray:
    """`read` of every text, called once for each distinct one, and `_BAD` where it raises ValueError."""
    encoded = texts.dictionary_encode()
    values = np.full(len(encoded.dictionary), _BAD)
    for i, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            values[i] = read(text)
        except ValueError:
            continue
    return values[encoded.indices.to_numpy()]


def _refuse(faulty: Any, problem: str = _UNKNOWN) -> None:
    if np.any(faulty):
        raise StampError(int(np.argmax(faulty)), problem)


def _formatted(texts: pa.Array, date_format: str) -> Times:
    def wall(text: str) -> int:
        moment = datetime.strptime(text, date_format)
        return calendar.timegm(moment.timetuple()) * SECOND + moment.microsecond

    def offset(text: str) -> int:
        return _zone(datetime.strptime(text, date_format).strftime("%z"))

    try:
        times = _each(texts, wall)
    except re.error:  # A directive is repeated.
        times = np.full(len(texts), _BAD)
    _refuse(times == _BAD, f"does not match the date_format {date_format!r}")
    return Times(times, _each(texts, offset) if "%z" in date_format else None, bool(re.search("%[HIXc]", date_format)))


def _counted(texts: pa.Array) -> Times | None:
    """Unix times in any unit from seconds to nanoseconds, or a spreadsheet's count of days."""
    numbers = np.asarray(texts.cast(pa.float64()))
    for per_second in (1, 1e3, 1e6, 1e9):
        if numbers.min() >= 1e8 * per_second and numbers.max() < 1e10 * per_second:
            return Times((numbers / per_second * SECOND).round().astype(np.int64), np.zeros(len(texts), np.int64), True)
    if numbers.min() >= 20_000 and numbers.max() < 80_000:
        seconds = ((numbers - (_EPOCH - datetime(1899, 12, 30)).days) * 86400).round()
        return Times(seconds.astype(np.int64) * SECOND, None, bool((numbers % 1).any()))
    return None


def _spelt(texts: pa.Array) -> Times:
    parts = pc.extract_regex(pc.replace_substring_regex(texts, r"^(\d{8})((\d\d){1,3})$", r"\1 \2"), _STAMP)
    _refuse(np.asarray(parts.is_null()))
    dates, clocks, fractions, halves, zones = parts.flatten()
    clock = _each(pc.binary_join_element_wise(clocks, halves, pa.scalar(" ", clocks.type)), _clock)
    _refuse(clock == _BAD)
    clock += np.asarray(pc.utf8_rpad(pc.utf8_slice_codeunits(fractions, 0, 6), 6, "0").cast(pa.int64()))
    offsets = _each(zones, _zone)
    if (offsets != _BAD).any():
        _refuse(offsets == _BAD, "has no UTC offset, and other rows have one")
        if len(np.unique(offsets)) > 2 and ((-offsets - clock) % DAY <= 4 * HOUR).all():
            offsets[:] = _BAD  # In 13:00-14:00 it is the end of a period.
    has_clock = pc.any(pc.not_equal(clocks, "")).as_py()
    return Times(_days(dates) * DAY + clock, None if offsets[0] == _BAD else offsets, has_clock)


def _clock(text: str) -> int:
    digits, half = text.split(" ")
    hour, minute, second = [*map(int, re.findall(r"\d\d?", digits)), 0, 0, 0][:3]
    if hour > (12 if half else 23 if minute or second else 24) or minute > 59 or second > 59:
        raise ValueError(text)
    hour = hour % 12 + 12 * half.startswith("p") if half else hour
    return hour * HOUR + (minute * 60 + second) * SECOND


def _zone(text: str) -> int:
    if text == "z":
        return 0
    if not (found := re.search(r"([+-])(\d\d?):?(\d\d)?$", text)):
        raise ValueError(text)
    return int(f"{found[1]}1") * (int(found[2]) * 60 + int(found[3] or 0)) * 60 * SECOND


def _days(dates: pa.Array) -> np.ndarray:
    """Days from 1970, in the one order of day, month and year that fits the whole column."""
    readings = [_each(dates, lambda text: _day(text, order)) for order in ("dmy", "mdy", "ymd")]  # noqa: B023
    _refuse(min((days == _BAD for days in readings), key=np.count_nonzero))
    # Wherever dates are written with dots and end in the year, the day comes first.
    if (readings[0] != _BAD).all() and pc.all(pc.match_substring_regex(dates, r"^\d\d?\.\d\d?\.\d{4}$")).as_py():
        return readings[0]
    valid = [days for days in readings if (days != _BAD).all()]
    first, *others = [days for days in valid if (np.diff(days) >= 0).all() or (np.diff(days) <= 0).all()] or valid
    for days in others:
        _refuse(days != first, _AMBIGUOUS)
    return first


def _day(text: str, order: str) -> int:
    if text.isdigit():
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}" if text[:2] in ("19", "20") else ""
    fields = re.findall(r"\d+|[a-z]{3,}", text)
    if len(fields) == 3 and (len(fields[0]) == 4 and fields[0].isdigit()):
        order = "ymd"
    elif len(fields) == 3 and not "".join(fields).isdigit():
        order = "mdy" if fields[0].isalpha() else "dmy"
    year, month, day = (dict(zip(order, fields, strict=True))[letter] for letter in "ymd")
    if len(year) not in (2, 4):
        raise ValueError(text)
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    return (date(century + int(year), number, int(day)) - _EPOCH.date()).days
