"""Spreadsheets' own files: .xlsx, .xls and .ods."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from dagplan.core.errors import InputError, listing, printable
from dagplan.tables.rows import quoted
from dagplan.tables.sheet import BATCH_ROWS, TITLE_LINES, IsHeader, Sheet, count_words
from dagplan.tables.text import TEXT, null_if_empty, single_spaced, spelt


@contextmanager
def _opened(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with CalamineWorkbook.from_path(str(path)) as book:
            yield book
    except (CalamineError, OSError) as error:
        raise InputError(f"{printable(path)} cannot be read: {printable(str(error)[:200])}") from None


def worksheet_names(path: Path) -> list[str]:
    with _opened(path) as book:
        return book.sheet_names


class WorkbookSheet(Sheet):
    """The worksheet of the given name, in any letter case, or else the one that has the header."""

    def __init__(self, path: Path, is_header: IsHeader, worksheet: str | None) -> None:
        with _opened(path) as book:
            named = [name for name in book.sheet_names if name.strip().lower() == worksheet]
            grids = {name: _grid(book, name) for name in named or book.sheet_names}
        merits = {
            (name, number): (is_header(cells), count_words(cells), -number)
            for name, grid in grids.items()
            for number, cells in enumerate([list(map(single_spaced, row)) for row in grid[: TITLE_LINES + 1]])
            if any(cells)
        }
        if not merits:
            raise InputError(f"{printable(path)} is empty.")
        fitting = list(dict.fromkeys(name for (name, _), merit in merits.items() if merit[0]))
        if len(fitting) > 1:
            fix = "Put their rows in one sheet"
            if worksheet is not None:
                fix += f", or name the one to read {worksheet!r}"
            raise InputError(f"{printable(path)} has several sheets with these columns: {listing(fitting)}. {fix}.")
        places = [place for place in merits if not fitting or place[0] == fitting[0]]
        name, header = max(places, key=merits.__getitem__)

        grid = grids[name]
        filled = [number for number in range(header + 1, len(grid)) if any(grid[number])]
        self.title = f"{printable(path)}, sheet {quoted(name)}"
        self.names = [single_spaced(cell) for cell in grid[header]]
        self._rows = [grid[number] for number in filled]
        self._lines = np.array(filled, dtype=np.int64) + 1

    def lines(self, count: int) -> np.ndarray:
        return self._lines[:count]

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        for first in range(0, len(self._rows), BATCH_ROWS):
            rows = self._rows[first : first + BATCH_ROWS]
            yield [null_if_empty(pa.array([row[column] for row in rows], TEXT)) for column in columns]


def _grid(book: CalamineWorkbook, name: str) -> list[list[str]]:
    """Every cell of a worksheet as text, from A1."""
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    return [[_text(cell) for cell in row] for row in rows]


def _text(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    return spelt(cell).strip()
