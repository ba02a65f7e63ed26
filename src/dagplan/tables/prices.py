"""Price files and other series, as exported. Nothing is taken but the time and the columns that the user names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, suggestion
from dagplan.tables.cells import Survey, read_splits
from dagplan.tables.clock_changes import second_pass
from dagplan.tables.layout import column_key
from dagplan.tables.rows import Rows, hold, quoted, quoted_names, read_rows
from dagplan.tables.sheet import Sheet, open_sheet
from dagplan.tables.stamps import HOUR, SECOND, Times
from dagplan.tables.text import TEXT, matches
from dagplan.tables.time_columns import find_time_columns, named_like_time, read_times


@dataclass(frozen=True, eq=False)
class PriceTable:
    """A row for each time, oldest first. An hour that a clock change repeats is there twice, in its true order."""

    time: np.ndarray  # [T] datetime64[s], as the file's clock showed it; NaT with no time column
    stamps: pa.Array  # [T] the file's own text for the time; null with no time column
    values: dict[str, np.ndarray]  # [T] float64 for each name asked for, NaN for an empty cell
    lines: np.ndarray  # [T] the line of the file; in Parquet the row, from 0
    split: np.ndarray | None = None  # [T] int8, an index into `SPLITS`
    notes: tuple[str, ...] = ()  # lines for the user on how the file was read

    @property
    def has_time(self) -> bool:
        return not np.isnat(self.time[:1]).any()


def read_prices(
    path: str | os.PathLike[str],
    columns: Sequence[str],
    *,
    time: str | None = None,
    date_format: str | None = None,
    needs_time: bool = True,
    splits: bool = False,
) -> PriceTable:
    """Read these columns of a table, in order of time.

    Args:
        columns: Names in any letter case. A unit in brackets may be left off.
        time: The column of dates, where the file has several. A column with the time of day is joined to it.
        date_format: How times are spelt, as for `strptime`, where the file does not show it.
        needs_time: If not, a file with no time column is read in its own order.
        splits: Whether to read the column `split`, if there is one.
    """
    named = list(columns) if time is None else [*columns, time]
    sheet = open_sheet(Path(path).expanduser(), lambda cells: all(_matching(name, cells) for name in named))
    positions = _find_each(sheet, columns)
    used = list(positions.values())
    split_column = None
    if splits and _matching("split", sheet.names):
        split_column = _find(sheet, "split")
        used.append(split_column)
    time_columns = _time_columns(sheet, used, time, date_format, needs_time)
    rows = hold(read_rows(sheet, [*time_columns, *used], ids=time_columns))

    if time_columns:
        stamps, times = read_times(rows, time_columns, date_format)
        order = _chronological(rows, time_columns[0], times)
        wall = (times.wall // SECOND).astype("datetime64[s]")
    else:
        stamps = pa.nulls(len(rows), TEXT)
        order = np.arange(len(rows))
        wall = np.full(len(rows), "NaT", dtype="datetime64[s]")
    return PriceTable(
        time=wall[order],
        stamps=stamps.take(order),
        values={name: _read_numbers(rows, position)[order] for name, position in positions.items()},
        lines=sheet.lines(len(rows))[order],
        split=None if split_column is None else _read_split(rows, split_column)[order],
    )


def _matching(name: str, header: Sequence[str]) -> list[int]:
    """The columns of this name, or else of this name and a unit."""
    keys = [column_key(cell) for cell in header]
    exact = [i for i, key in enumerate(keys) if key == column_key(name)]
    with_unit = re.compile(re.escape(column_key(name)) + r" ?[\[(]")
    return exact or [i for i, key in enumerate(keys) if with_unit.match(key)]


def _find(sheet: Sheet, name: str) -> int:
    found = _matching(name, sheet.names)
    if not found:
        raise InputError(f"{sheet.title} has no column {quoted(name)}. {suggestion(name, filter(None, sheet.names))}")
    if len(found) > 1:
        raise InputError(f"{sheet.title} has several columns for {quoted(name)}: {quoted_names(sheet, found)}.")
    return found[0]


def _find_each(sheet: Sheet, names: Sequence[str]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for name in names:
        position = _find(sheet, name)
        if position in positions.values():
            raise InputError(
                f"{sheet.title}: column {quoted(sheet.names[position])} is named twice. Give each column one use; "
                "a price that was also known in advance would give false results."
            )
        positions[name] = position
    return positions


def _time_columns(sheet: Sheet, used: list[int], time: str | None, date_format: str | None, needed: bool) -> list[int]:
    spare = [column for column in range(len(sheet.names)) if column not in used and column not in sheet.nested]
    named = None if time is None else _find(sheet, time)
    head = next(read_rows(sheet, [*spare, *used]))
    if not len(head):
        raise InputError(f"{sheet.title} has no rows.")
    found = find_time_columns(head, spare, named, date_format)
    if found:
        return found
    # A column that should hold the time is read although it cannot be, so that the message shows a cell of it.
    for column in named_like_time(sheet, spare):
        cells = head.text(column).combine_chunks()
        is_clock = matches(cells, r"^\d\d?(:\d\d|$)").all()
        is_date = matches(cells, r"^\d+[-/.]\w+[-/.]\d+").any()
        if is_date or (needed and not is_clock):
            return [column]
    if needed:
        fix = "Name it with the options time and date_format."
        raise InputError(f"{sheet.title} has no column of dates or times. {fix}")
    return []


def _read_numbers(rows: Rows, column: int) -> np.ndarray:
    survey = Survey(rows, column)
    if not survey.numbers and not survey.words:
        raise InputError(f"{rows.sheet.title}: column {quoted(rows.sheet.names[column])} has no numbers.")
    values = survey.as_numbers()(rows)
    rows.refuse(np.isinf(values), column, "is not finite")
    return values


def _read_split(rows: Rows, column: int) -> np.ndarray:
    split = read_splits(rows, column)
    rows.refuse(split < 0, column, "is not train, val or test")
    return split


def _chronological(rows: Rows, column: int, times: Times) -> np.ndarray:
    """The rows' positions from oldest to newest. Refuses a time that is there twice."""
    moment = times.wall
    if times.utc_offset is not None:
        moment = moment - times.utc_offset
    order = np.arange(len(moment))
    newest_first = np.sign(np.diff(moment)).sum() < 0
    if newest_first:
        order = order[::-1]
    second = np.zeros(len(moment), dtype=bool)
    if times.utc_offset is None and times.has_clock:
        second[order] = second_pass(moment[order])

    order = np.lexsort((moment, second, moment // HOUR))
    same = (np.diff(moment[order]) == 0) & ~np.diff(second[order])
    if same.any():
        earlier, later = order[same.argmax() :][:2].tolist()
        raise rows.fault(later, column, f"is a duplicate of the time in {rows.sheet.place(rows.row(earlier))}")
    return order
