"""Price files and other series, as exported. Nothing is taken but the time and the columns that the user names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError, listing, suggestion
from dagplan.tables.cells import Survey, read_splits
from dagplan.tables.clock_changes import second_pass
from dagplan.tables.layout import column_key
from dagplan.tables.periods import at_one_spacing, begins_a_step_late, ends_at_midnight, starts_from_ends
from dagplan.tables.rows import Rows, Where, hold, quoted, quoted_names, read_rows, wanted_texts
from dagplan.tables.sheet import Sheet, open_sheet
from dagplan.tables.stamps import HOUR, SECOND, Times
from dagplan.tables.text import TEXT, as_text, matches
from dagplan.tables.time_columns import find_time_columns, named_like_time, names_an_end, read_times

_HEADER_ROWS = 4  # that may follow the row of names, with units or a ticker


@dataclass(frozen=True, eq=False)
class PriceTable:
    """A row for each time, oldest first. An hour that a clock change repeats is there twice, in its true order."""

    time: np.ndarray  # [T] datetime64[s], as the file's clock showed it; NaT with no time column
    stamps: pa.Array  # [T] the file's own text for the time; null with no time column
    values: dict[str, np.ndarray]  # [T] float64 for each name asked for, NaN for an empty cell
    lines: np.ndarray  # [T] the line of the file; in Parquet the row, from 0
    split: np.ndarray | None = None  # [T] int8, an index into `SPLITS`
    notes: tuple[str, ...] = ()  # lines for the user on how the file was read
    period_ends: bool = False  # whether the file's stamps were taken for ends, and `time` moved to the starts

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
    encoding: str | None = None,
    where: Where | None = None,
    period_ends: bool | None = None,
    periods: bool = False,
) -> PriceTable:
    """Read these columns of a table, in order of time.

    Args:
        columns: Names in any letter case. A unit in brackets may be left off.
        time: The column of dates, where the file has several. A column with the time of day is joined to it.
        date_format: How times are spelt, as for `strptime`, where the file does not show it.
        needs_time: If not, a file with no time column is read in its own order.
        splits: Whether to read the column `split`, if there is one.
        encoding: That of a text file, if it is not UTF-8.
        where: The values of the rows to keep, by column: `{"Zone": "NORTH"}`.
        period_ends: Whether a stamp is the end of its row's period, and not the start.
        periods: Whether rows are periods that fill the day, as a power market's are. Then the file may show
            `period_ends` by itself, and where the spacing changes a long period's values hold for each short one in it.
    """
    named = list(columns) if time is None else [*columns, time]

    def is_header(cells: list[str]) -> bool:
        return all(_matching(name, cells) for name in named)

    sheet = open_sheet(Path(path).expanduser(), is_header, encoding, worksheet="prices")
    sheet.where = {_find(sheet, name): texts for name, texts in wanted_texts(where).items()}
    positions = _find_each(sheet, columns)
    used = list(positions.values())
    split_column = None
    if splits and _matching("split", sheet.names):
        split_column = _find(sheet, "split")
        used.append(split_column)
    time_columns = _time_columns(sheet, used, time, date_format, needs_time)
    rows = hold(read_rows(sheet, [*time_columns, *used], ids=time_columns))
    if time_columns:
        rows = _below_header(rows, time_columns[0], used)
    positions_in_sheet = rows.table["row"].to_numpy()
    table = PriceTable(
        time=np.full(len(rows), "NaT", dtype="datetime64[s]"),
        stamps=pa.nulls(len(rows), TEXT),
        values={name: _read_numbers(rows, position) for name, position in positions.items()},
        lines=sheet.lines(positions_in_sheet[-1] + 1)[positions_in_sheet],
        split=None if split_column is None else _read_split(rows, split_column),
        notes=tuple(sheet.notes),
    )
    if not time_columns:
        return table

    stamped = read_times(rows, time_columns, date_format)
    table = replace(table, time=(stamped.times.wall // SECOND).astype("datetime64[s]"), stamps=stamped.texts)
    table = _take(table, _chronological(rows, time_columns[0], stamped.times))
    if not stamped.are_starts:
        if period_ends is None and periods:
            table = _with_ends_found(table, sheet, time_columns[-1])
        elif period_ends:
            table = _from_ends(table)
    return _at_one_spacing(table, sheet) if periods else table


def _take(table: PriceTable, rows: np.ndarray) -> PriceTable:
    return replace(
        table,
        time=table.time[rows],
        stamps=table.stamps.take(rows),
        values={name: values[rows] for name, values in table.values.items()},
        lines=table.lines[rows],
        split=None if table.split is None else table.split[rows],
    )


def _noted(table: PriceTable, note: str) -> PriceTable:
    return replace(table, notes=(*table.notes, note))


def _from_ends(table: PriceTable) -> PriceTable:
    starts = starts_from_ends(table.time.astype(np.int64))
    return replace(table, time=starts.astype("datetime64[s]"), period_ends=True)


def _with_ends_found(table: PriceTable, sheet: Sheet, column: int) -> PriceTable:
    """The table with its times moved to the periods' starts, if it shows that they are the ends."""
    seconds = table.time.astype(np.int64)
    if not begins_a_step_late(seconds):
        return table
    sign = f"{sheet.title} begins one step past midnight"
    if ends_at_midnight(seconds) or names_an_end(sheet.names[column]):
        note = f"{sign}, so each stamp is taken as the end of its period. If it is the start, set period_ends to false."
        return _noted(_from_ends(table), note)
    return _noted(table, f"{sign}. If each stamp is the end of its period, and not the start, set period_ends to true.")


def _at_one_spacing(table: PriceTable, sheet: Sheet) -> PriceTable:
    rows, seconds = at_one_spacing(table.time.astype(np.int64))
    added = seconds > 0
    if not added.any():
        return table
    table = _take(table, rows)
    time = table.time + seconds
    step = seconds[added].min()
    shown = time + step * table.period_ends
    is_cut = np.bincount(rows)[rows] > 1
    stamps = pc.if_else(is_cut, pa.array(shown).cast(TEXT), table.stamps)
    note = (
        f"{sheet.title}: the spacing of the rows changes. Each of {len(np.unique(rows[added])):,} longer periods, "
        f"the first at {time[is_cut][0]}, holds its values for every {step / 60:g} minutes in it."
    )
    return _noted(replace(table, time=time, stamps=stamps), note)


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


def _below_header(rows: Rows, time_column: int, used: list[int]) -> Rows:
    """The rows without those first ones that have neither a time nor a number, and so belong to the header."""
    head = replace(rows, table=rows.table[: _HEADER_ROWS + 1])
    is_data = matches(head.text(time_column), r"^\W*\d|\d{4}|\d\W+\d")
    for column in used:
        is_data = is_data | matches(head.text(column), r"^\W*\d[^a-zA-Z]*$")
    return replace(rows, table=rows.table[int(is_data.argmax()) :])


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
        problem = f"is a duplicate of the time in {rows.sheet.place(rows.row(earlier))}"
        raise rows.fault(later, column, problem + _advice_on_repeats(rows, moment))
    return order


def _advice_on_repeats(rows: Rows, moment: np.ndarray) -> str:
    """The end of a message that names the column that tells rows of one time apart, if there is one."""
    sheet = rows.sheet
    unread = [column for column in range(len(sheet.names)) if str(column) not in rows.table.column_names]
    columns = [column for column in [*unread, *sheet.where] if column not in sheet.nested]
    if not columns:
        return ""
    others = hold(read_rows(sheet, columns)).table[-len(rows) :]
    _, time = np.unique(moment, return_inverse=True)
    labels = {}
    for column in columns:
        encoded = others[str(column)].combine_chunks().dictionary_encode(null_encoding="encode")
        count = len(encoded.dictionary)
        distinct = len(np.unique(time * count + encoded.indices.to_numpy()))
        # Clock changes leave a few repeats.
        if 1 < count <= max(2, len(rows) / 2) and len(rows) - distinct <= (len(rows) - time.max() - 1) / 20:
            labels[column] = as_text(encoded.dictionary).fill_null("").to_pylist()
    if not labels:
        return ""
    column = min(labels, key=lambda column: len(labels[column]))
    name = quoted(sheet.names[column])
    return (
        f". Column {name} tells such rows apart ({listing(labels[column])}). "
        f"Choose among them with the option where, such as {{{name}: {quoted(labels[column][0])}}}"
    )
