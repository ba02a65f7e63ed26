"""Which columns of a series hold its time, and what they say."""

import re
from collections.abc import Collection, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError
from dagplan.tables.clock_changes import changed_hour
from dagplan.tables.rows import Rows, quoted_names
from dagplan.tables.sheet import Sheet
from dagplan.tables.stamps import DAY, HOUR, StampError, Times, parse_times
from dagplan.tables.text import join, matches

_SAMPLE_ROWS = 24
_TIME_NAME = re.compile(r"time|date|day|stamp|epoch|unix|utc|period|when|^(t|ts|ds|dt|)$", re.IGNORECASE)
_END_NAME = re.compile(r"(\b|_)(end|ending|ende|bis|close|to|until|he)(\b|_|date|time)", re.IGNORECASE)
_CLOCK_NAME = re.compile(r"(\b|_)(time|hour|hourending|he|hr|uhrzeit|zeit|stunde|heure|h?ora)(\b|_)", re.IGNORECASE)
_PERIOD_NAME = re.compile(r"period|interval", re.IGNORECASE)
_UTC_NAME = re.compile(r"utc|gmt", re.IGNORECASE)
_PERIODS_A_DAY = (24, 48, 96, 288)


class Stamped(NamedTuple):
    texts: pa.Array  # the file's own, for each row
    times: Times
    are_starts: bool  # whether periods were numbered from 1, and `times` has their starts


def find_time_columns(head: Rows, spare: Sequence[int], named: int | None, date_format: str | None) -> list[int]:
    """The column of dates, then that of the time of day if it stands apart. Empty if there is neither.

    Args:
        head: The first rows of the table, which decide.
        spare: The columns that have no other use.
        named: The column that the user chose, if any.
    """
    names = head.sheet.names
    samples = {column: _with_digits(head, column)[:_SAMPLE_ROWS] for column in spare}
    kinds = {column: _date_kind(names[column], samples[column], date_format) for column in spare}
    dates = {column: kind for column, kind in kinds.items() if kind is not None}
    clocks = [column for column in spare if _is_time_of_day(names[column], samples[column])]
    # Periods are numbered within days that repeat. In a row for each day such a column counts something else.
    if any(len(samples[column].unique()) < len(samples[column]) for column in dates):
        numbered = [column for column in spare if len(samples[column]) and matches(samples[column], r"^\d{1,3}$").all()]
        clocks += [column for column in numbered if column == named or _PERIOD_NAME.search(names[column])]
    if named in clocks and dates:
        clocks = [named]
        named = None
    if named is None:
        if not dates:
            return []
        named = _start_column(head, dates, date_format)
    if dates.get(named) != "date" or not clocks:
        return [named]
    pair = {column: join("1970-01-01 ", _with_digits(head, column)) for column in clocks}
    start = _earlier_of_pair(pair, None)
    if start is None:
        start = min(clocks, key=lambda column: names_an_end(names[column]))
    return [named, start]


def _with_digits(head: Rows, column: int) -> pa.Array:
    """A column's cells, without any further rows of the header."""
    texts = head.text(column).combine_chunks()
    return texts.filter(matches(texts, r"\d"))


def named_like_time(sheet: Sheet, columns: Collection[int]) -> list[int]:
    return [column for column in columns if sheet.names[column] and _TIME_NAME.search(sheet.names[column])]


def names_an_end(name: str) -> bool:
    return bool(_END_NAME.search(name))


def _is_time_of_day(name: str, sample: pa.Array) -> bool:
    pattern = r"^\d\d?:\d\d"
    if _CLOCK_NAME.search(name):
        pattern = r"^\d\d?(:\d\d|$| ?[aApP]\.?[mM])"
    return len(sample) > 0 and bool(matches(sample, pattern).all())


def _date_kind(name: str, sample: pa.Array, date_format: str | None) -> str | None:
    """Whether the last of a column's first cells is a "date", a "moment" with a time of day, or neither."""
    if not len(sample):
        return None
    last = sample[-1:]
    if matches(last, r"^\d+\.?\d*$").all() and not _TIME_NAME.search(name):
        return None  # A volume can look like a Unix time.
    for spelling in (date_format, None):
        try:
            has_clock = parse_times(last, spelling).has_clock
        except StampError as error:
            if not error.ambiguous:
                continue
            has_clock = bool(matches(last, ":").all())
        return "moment" if has_clock else "date"
    return None


def _start_column(head: Rows, dates: dict[int, str], date_format: str | None) -> int:
    """Of several columns of dates, the one with the start of each period and the time of day."""
    names = head.sheet.names
    if len(dates) == 1:
        return next(iter(dates))
    ranks = {column: (names_an_end(names[column]), kind == "date") for column, kind in dates.items()}
    best = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    texts = {column: _with_digits(head, column) for column in best}
    if len(best) == 1 or _are_the_same(list(texts.values())):
        return best[0]
    # UTC and a local time may also be a period apart.
    if len({bool(_UTC_NAME.search(names[column])) for column in best}) == 1:
        start = _earlier_of_pair(texts, date_format)
        if start is not None:
            return start
    choices = quoted_names(head.sheet, best)
    raise InputError(f"{head.sheet.title} has several time columns: {choices}. Choose one with the option time.")


def _are_the_same(columns: list[pa.Array]) -> bool:
    try:
        first, *others = [parse_times(texts).wall for texts in columns]
    except StampError:
        return False
    return all(np.array_equal(first, other) for other in others)


def _earlier_of_pair(columns: dict[int, pa.Array], date_format: str | None) -> int | None:
    """The column of starts, if there are just two and a row's end is the start of the row next to it."""
    if len(columns) != 2:
        return None
    try:
        times = {column: parse_times(texts, date_format).wall for column, texts in columns.items()}
    except StampError:
        return None
    for (column, start), (_, end) in permutations(times.items()):
        if len(start) != len(end) or len(start) < 2:
            return None
        meets = max(np.mean(end[:-1] == start[1:]), np.mean(end[1:] == start[:-1]))
        if np.median(end - start) > 0 and meets >= 0.9:  # Clock changes and midnights break the chain.
            return column
    return None


def read_times(rows: Rows, columns: list[int], date_format: str | None) -> Stamped:
    """The time of each row, from the columns that `find_time_columns` gave."""
    for column in columns:
        rows.refuse(np.asarray(rows[column].is_null()), column, "is not a time")
    texts = [rows.text(column).combine_chunks() for column in columns]
    stamps = join(*texts, between=" ")
    try:
        if len(texts) == 1 or re.search("%[HIX]", date_format or ""):
            return Stamped(stamps, parse_times(stamps, date_format), are_starts=False)
        midnights = parse_times(texts[0], date_format).wall
    except StampError as error:
        raise rows.fault(error.at, columns[0], str(error)) from None

    if matches(texts[1], r"^\d{1,3}(:00)?$").all():
        numbers = np.asarray(pc.replace_substring(texts[1], ":00", "").cast(pa.int64()))
        clock, from_one = _numbered_periods(rows, columns[1], numbers, midnights)
        return Stamped(stamps, Times(midnights + clock, None, has_clock=True), from_one)
    try:
        times = parse_times(join("1970-01-01 ", texts[1]))
    except StampError as error:
        raise rows.fault(error.at, columns[1], "is not a time of day") from None
    clock = times.wall
    ends_at_24 = bool(0 < clock.min() <= HOUR and clock.max() == DAY)
    if ends_at_24:
        clock = clock - clock.min()
    return Stamped(stamps, times._replace(wall=midnights + clock), ends_at_24)


def _numbered_periods(rows: Rows, column: int, numbers: np.ndarray, midnights: np.ndarray) -> tuple[np.ndarray, bool]:
    """The time of day at which each numbered hour, half hour or quarter starts, and whether they count from 1.

    The numbers run on through a clock change, so that such a day has 23 or 25 hours' worth.
    """
    name = rows.sheet.names[column]
    sizes: Sequence[int] = _PERIODS_A_DAY
    if not _PERIOD_NAME.search(name) and numbers.max() < 46:  # A stray hour is a fault, and no sign of half hours.
        sizes = _PERIODS_A_DAY[:1]
    a_day = next((size for size in sizes if numbers.max() <= size * 25 // 24), sizes[-1])
    an_hour = a_day // 24
    from_one = bool(numbers.min() >= 1 and (numbers.max() >= 24 or names_an_end(name) or _PERIOD_NAME.search(name)))
    period = numbers - from_one

    days, day, counts = np.unique(midnights, return_inverse=True, return_counts=True)
    last = np.zeros(len(days), dtype=np.int64)
    np.maximum.at(last, day, period)
    for long in np.flatnonzero(last >= a_day):
        today = day == long
        hour = changed_hour(int(days[long]), "repeated")
        if hour is None or last[long] >= a_day + an_hour:
            rows.refuse(today & (period >= a_day), column, "is past the end of its day")
            continue
        usual = period[today & (period < a_day)]
        if counts[long] == a_day + an_hour and (np.diff(usual) > 0).all():
            period[today] = np.arange(counts[long])  # Some markets call the repeated hour 25, and list it in its place.
        period[today & (period >= (hour + 1) * an_hour)] -= an_hour
    is_short = (counts == a_day - an_hour) & (last == counts - 1) & (last.max() >= a_day - 1)
    for short in np.flatnonzero(is_short[:-1]):  # The file's last day may only be unfinished.
        hour = changed_hour(int(days[short]), "skipped")
        if hour is not None:
            period[(day == short) & (period >= hour * an_hour)] += an_hour
    return period * (DAY // a_day), from_one
