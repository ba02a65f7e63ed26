"""Which columns of a series hold its time, and what they say."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.tables.rows import Rows, quoted_names
from dagplan.tables.sheet import Sheet
from dagplan.tables.stamps import DAY, HOUR, StampError, Times, parse_times
from dagplan.tables.text import join, matches

_SAMPLE_ROWS = 24
_TIME_NAME = re.compile(r"time|date|day|stamp|epoch|unix|utc|period|when|^(t|ts|ds|dt|)$", re.IGNORECASE)
_END_NAME = re.compile(r"(\b|_)(end|ende|close|to|until)(\b|_|date|time)", re.IGNORECASE)
_CLOCK_NAME = re.compile(r"(\b|_)(time|hour|he|uhrzeit|zeit|heure|hora)(\b|_)", re.IGNORECASE)


def find_time_columns(head: Rows, spare: Sequence[int], named: int | None, date_format: str | None) -> list[int]:
    """The column of dates, then that of the time of day if it stands apart. Empty if there is neither.

    Args:
        head: The first rows of the table, which decide.
        spare: The columns that have no other use.
        named: The column that the user chose, if any.
    """
    names = head.sheet.names
    samples = {column: head.text(column).combine_chunks().drop_null()[:_SAMPLE_ROWS] for column in spare}
    clocks = [column for column in spare if _is_time_of_day(names[column], samples[column])]
    kinds = {column: _date_kind(names[column], samples[column], date_format) for column in spare}
    dates = {column: kind for column, kind in kinds.items() if kind is not None}
    if named in clocks and dates:
        clocks = [named]
        named = None
    if named is None:
        if not dates:
            return []
        named = _start_column(head.sheet, dates, samples)
    if dates.get(named) != "date" or not clocks:
        return [named]
    return [named, min(clocks, key=lambda column: _names_an_end(names[column]))]


def named_like_time(sheet: Sheet, columns: Collection[int]) -> list[int]:
    return [column for column in columns if sheet.names[column] and _TIME_NAME.search(sheet.names[column])]


def _names_an_end(name: str) -> bool:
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


def _start_column(sheet: Sheet, dates: dict[int, str], samples: dict[int, pa.Array]) -> int:
    """Of several columns of dates, the one with the start of each period and the time of day."""
    ranks = {column: (_names_an_end(sheet.names[column]), kind == "date") for column, kind in dates.items()}
    best = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) == 1:
        return best[0]
    with suppress(StampError):
        first, *others = [parse_times(samples[column]).wall for column in best]
        if all(np.array_equal(first, other) for other in others):
            return best[0]
    names = quoted_names(sheet, best)
    raise InputError(f"{sheet.title} has several time columns: {names}. Choose one with the option time.")


def read_times(rows: Rows, columns: list[int], date_format: str | None) -> tuple[pa.Array, Times]:
    """The file's own text for each row's time, and that time, from the columns that `find_time_columns` gave."""
    for column in columns:
        rows.refuse(np.asarray(rows[column].is_null()), column, "is not a time")
    texts = [rows.text(column).combine_chunks() for column in columns]
    stamps = join(*texts, between=" ")
    try:
        if len(texts) == 1 or re.search("%[HIX]", date_format or ""):
            return stamps, parse_times(stamps, date_format)
        midnights = parse_times(texts[0], date_format).wall
    except StampError as error:
        raise rows.fault(error.at, columns[0], str(error)) from None
    try:
        times = parse_times(join("1970-01-01 ", texts[1]))
    except StampError as error:
        raise rows.fault(error.at, columns[1], "is not a time of day") from None
    clock = times.wall
    if clock.min() == HOUR and clock.max() == DAY:  # Hours are numbered from 1.
        clock = clock - HOUR
    return stamps, times._replace(wall=midnights + clock)
