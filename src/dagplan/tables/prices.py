"""Price files as exported. Nothing is taken from them but the time and the columns that the user names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError, listing, suggestion
from dagplan.tables.cells import Survey
from dagplan.tables.layout import column_key
from dagplan.tables.rows import Rows, hold, quoted, read_rows
from dagplan.tables.sheet import TEXT, Sheet, open_sheet
from dagplan.tables.stamps import HOUR, SECOND, StampError, Times, parse_times

_TIME_NAME = re.compile(r"time|date|day|stamp|epoch|unix|utc|period|when|^(t|ts|ds|dt|)$")
_END_NAME = re.compile(r"(\b|_)(end|ende|close|to|until)(\b|_|date|time)")
_CLOCK_NAME = re.compile(r"\b(time|hour|he|uhrzeit|zeit|heure|hora)\b")
# Between them these have the clock changes of the markets that have any.
_ZONES = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Mexico_City"),
    *(
        "America/Sao_Paulo",
        "America/Santiago",
        "Australia/Sydney",
        "Pacific/Auckland",
        "Asia/Jerusalem",
        "Africa/Cairo",
    ),
)


@dataclass(frozen=True, eq=False)
class PriceTable:
    """A row for each time, oldest first. An hour that a clock change repeats is there twice, in its true order."""

    time: np.ndarray  # [T] datetime64[s], as the file's clock showed it
    stamps: pa.Array  # [T] the file's own text for the time
    values: dict[str, np.ndarray]  # [T] float64 for each name asked for, NaN for an empty cell
    lines: np.ndarray  # [T] the line of the file; in Parquet the row, from 0


def read_prices(
    path: str | os.PathLike[str], columns: Sequence[str], *, time: str | None = None, date_format: str | None = None
) -> PriceTable:
    """Read these columns of a CSV, TSV or Parquet file, in order of time.

    Args:
        columns: Names in any letter case. A unit in brackets may be left off.
        time: The column of dates, where the file has several. A column with the time of day is joined to it.
        date_format: How times are spelt, as for `strptime`, where the file does not show it.
    """
    named = [*columns, *([] if time is None else [time])]
    sheet = open_sheet(Path(path).expanduser(), lambda cells: all(_matching(name, cells) for name in named))
    positions = {name: _find(sheet, name) for name in columns}
    if len(set(positions.values())) < len(columns):
        twice = max(positions.values(), key=[positions[name] for name in columns].count)
        raise InputError(
            f"{sheet.title}: column {_names(sheet, [twice])} is named twice. Give each column one use; "
            "a price that was also known in advance would give false results."
        )
    clocks = _time_columns(sheet, set(positions.values()), time, date_format)
    rows = hold(read_rows(sheet, [*clocks, *positions.values()], ids=clocks))
    stamps, times = _read_times(rows, clocks, date_format)
    order = _chronological(rows, clocks[0], times)
    values = {name: _read_numbers(rows, position)[order] for name, position in positions.items()}
    wall = (times.wall[order] // SECOND).astype("datetime64[s]")
    return PriceTable(wall, stamps.take(order), values, sheet.lines(len(rows))[order])


def _matching(name: str, header: Sequence[str]) -> list[int]:
    keys, with_unit = [column_key(cell) for cell in header], re.compile(re.escape(column_key(name)) + r" ?[\[(]")
    exact = [i for i, key in enumerate(keys) if key == column_key(name)]
    return exact or [i for i, key in enumerate(keys) if with_unit.match(key)]


def _find(sheet: Sheet, name: str) -> int:
    found = _matching(name, sheet.names)
    if not found:
        raise InputError(f"{sheet.title} has no column {quoted(name)}. {suggestion(name, filter(None, sheet.names))}")
    if len(found) > 1:
        raise InputError(f"{sheet.title} has several columns for {quoted(name)}: {_names(sheet, found)}.")
    return found[0]


def _names(sheet: Sheet, columns: Sequence[int]) -> str:
    return listing([quoted(sheet.names[column]) for column in columns])


def _read_numbers(rows: Rows, column: int) -> np.ndarray:
    survey = Survey(rows, column)
    if not survey.numbers and not survey.words:
        raise InputError(f"{rows.sheet.title}: column {_names(rows.sheet, [column])} has no numbers.")
    values = survey.as_numbers()(rows)
    rows.refuse(np.isinf(values), column, "is not finite")
    return values


def _time_columns(sheet: Sheet, prices: set[int], time: str | None, date_format: str | None) -> list[int]:
    """The column of dates, then that of the time of day if it stands apart. The first rows decide."""
    spare = [column for column in range(len(sheet.names)) if column not in prices and column not in sheet.nested]
    named = None if time is None else _find(sheet, time)
    first = next(read_rows(sheet, [*spare, *prices]))
    if not len(first):
        raise InputError(f"{sheet.title} has no rows.")
    samples = {column: first.text(column).combine_chunks().drop_null()[:24] for column in spare}
    hours = [column for column in spare if _is_time_of_day(sheet.names[column], samples[column])]
    dates = {
        column: kind for column in spare if (kind := _date_kind(sheet.names[column], samples[column], date_format))
    }
    if named is None or (named in hours and dates):
        hours = hours if named is None else [named]
        named = _best(sheet, dates, samples) if dates else _by_name(sheet, [c for c in spare if c not in hours])
    if dates.get(named) != "date" or not hours:
        return [named]
    return [named, min(hours, key=lambda column: bool(_END_NAME.search(column_key(sheet.names[column]))))]


def _is_time_of_day(name: str, sample: pa.Array) -> bool:
    pattern = (
        r"^\d\d?(:\d\d|$| ?[aApP]\.?[mM])" if _CLOCK_NAME.search(column_key(name).replace("_", " ")) else r"^\d\d?:\d\d"
    )
    return bool(pc.all(pc.match_substring_regex(sample, pattern)).as_py())


def _date_kind(name: str, sample: pa.Array, date_format: str | None) -> str | None:
    """Whether the last of a column's first cells is a "date", a "moment" with a time of day, or neither."""
    if not len(sample) or (sample[-1].as_py().replace(".", "", 1).isdigit() and not _TIME_NAME.search(name.lower())):
        return None  # A volume can look like a Unix time.
    for spelling in (date_format, None):
        try:
            return "moment" if parse_times(sample[-1:], spelling).has_clock else "date"
        except StampError as error:
            if error.ambiguous:
                return "moment" if ":" in sample[-1].as_py() else "date"
    return None


def _best(sheet: Sheet, dates: dict[int, str], samples: dict[int, pa.Array]) -> int:
    """Of several columns of dates, the one with the start of each period and the time of day."""
    ranks = {c: (bool(_END_NAME.search(column_key(sheet.names[c]))), kind == "date") for c, kind in dates.items()}
    best = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    try:
        if len(best) == 1 or len({parse_times(samples[column]).wall.tobytes() for column in best}) == 1:
            return best[0]
    except StampError:
        pass
    raise InputError(f"{sheet.title} has several time columns: {_names(sheet, best)}. Choose one with the option time.")


def _by_name(sheet: Sheet, columns: Sequence[int]) -> int:
    """The column that should hold the time, although it cannot be read, so that the message can show a cell of it."""
    for column in columns:
        if sheet.names[column] and _TIME_NAME.search(sheet.names[column].lower()):
            return column
    raise InputError(f"{sheet.title} has no column of dates or times. Name it with the options time and date_format.")


def _read_times(rows: Rows, columns: list[int], date_format: str | None) -> tuple[pa.Array, Times]:
    for column in columns:
        rows.refuse(np.asarray(rows[column].is_null()), column, "is not a time")
    texts = [rows.text(column).combine_chunks() for column in columns]
    stamps = pc.binary_join_element_wise(*texts, pa.scalar(" ", TEXT))
    try:
        if len(texts) == 1 or (date_format is not None and re.search("%[HIX]", date_format)):
            return stamps, parse_times(stamps, date_format)
        days = parse_times(texts[0], date_format).wall
    except StampError as error:
        raise rows.fault(error.at, columns[0], str(error)) from None
    try:
        times = parse_times(pc.utf8_replace_slice(texts[1], 0, 0, "1970-01-01 "))
    except StampError as error:
        raise rows.fault(error.at, columns[1], "is not a time of day") from None
    numbered_from_one = times.wall.min() == HOUR and times.wall.max() == 24 * HOUR
    return stamps, times._replace(wall=days + times.wall - HOUR * numbered_from_one)


def _chronological(rows: Rows, column: int, times: Times) -> np.ndarray:
    """The rows' positions from oldest to newest. Refuses a time that is there twice."""
    moment = times.wall if times.utc_offset is None else times.wall - times.utc_offset
    order = np.arange(len(moment))[:: -1 if np.sign(np.diff(moment)).sum() < 0 else 1]
    moment = moment[order]
    second = _second_pass(moment) if times.utc_offset is None and times.has_clock else np.zeros(len(moment), bool)
    by_time = np.lexsort((moment, second, moment // HOUR))
    order, moment, second = order[by_time], moment[by_time], second[by_time]
    if (same := (moment[1:] == moment[:-1]) & (second[1:] == second[:-1])).any():
        earlier, later = sorted(order[same.argmax() :][:2].tolist())
        raise rows.fault(later, column, f"is a duplicate of the time in {rows.sheet.place(earlier)}")
    return order


def _second_pass(wall: np.ndarray) -> np.ndarray:
    """Which rows, oldest first as the file has them, lie in the second of two hours that a clock change names alike."""
    second, hour = np.zeros(len(wall), dtype=bool), wall // HOUR
    if (np.diff(hour) < 0).any():  # In a shuffled file nothing tells the two hours apart.
        return second
    for repeated in np.unique(hour[1:][np.diff(wall) <= 0]):
        first, last = hour.searchsorted([repeated, repeated + 1])
        if _clocks_go_back(int(repeated)):
            steps = np.diff(wall[first:last])
            second[first + 1 : last] = np.cumsum(steps < 0) > 0 if (steps < 0).any() else steps == 0
    return second


def _clocks_go_back(hour: int) -> bool:
    moment = datetime(1970, 1, 1) + timedelta(hours=hour, minutes=30)
    # An hour may also be named by its end.
    moments = (m.replace(tzinfo=ZoneInfo(zone)) for zone in _ZONES for m in (moment, moment - timedelta(hours=1)))
    return any(m.replace(fold=1).timestamp() > m.timestamp() for m in moments)
