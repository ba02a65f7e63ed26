"""CSV and TSV files, as programs and spreadsheets write them."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dagplan.core.errors import InputError, printable
from dagplan.tables.sheet import IsHeader, Sheet, read_faults
from dagplan.tables.text import TEXT, single_spaced, trimmed, unusual_bytes

BLOCK_BYTES = 1 << 22  # of the file in one batch, and so the longest row
_SEPARATORS = ",;\t|"
_TITLE_LINES = 100  # the most that may stand above the header
_HEAD_LINES = 200
_NAME_LINES = 9  # that a header may take, with line breaks in its names


class CsvSheet(Sheet):
    separator: str

    def __init__(self, path: Path, is_header: IsHeader) -> None:
        self.path = path
        self.title = printable(path)
        with read_faults(self.title):
            head = self._head()
            sizes = [len(line.encode()) for line in head]
            if head:
                head[0] = head[0].removeprefix("\ufeff")
            first, self.separator = self._find_header(head, is_header)
            reader = csv.reader(head[first:], delimiter=self.separator, skipinitialspace=True)
            self.names = [single_spaced(name) for name in next(reader)]
            self._header_lines = first + reader.line_num
            self.sample = [row for row in reader if not _is_blank(row)]
        self._header_bytes = sum(sizes[: self._header_lines])
        self._width = self._row_width()
        del self.names[self._width :]

    def _open(self) -> pa.NativeFile:
        compression = "gzip" if self.path.suffix.lower() == ".gz" else None
        return pa.input_stream(self.path.resolve(), compression=compression)

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open(), encoding="utf-8", newline="")

    def _head(self) -> list[str]:
        with self._text() as text:
            lines = [text.readline(BLOCK_BYTES) for _ in range(_HEAD_LINES)]
        if "\0" in lines[0]:  # as in UTF-16
            raise UnicodeError
        return [line for line in lines if line]

    def _find_header(self, head: list[str], is_header: IsHeader) -> tuple[int, str]:
        """The line and separator that give a header, or failing that the most words."""
        merits = {}
        for first in range(min(len(head), _TITLE_LINES + 1)):
            for separator in _SEPARATORS:
                reader = csv.reader(head[first : first + _NAME_LINES], delimiter=separator, skipinitialspace=True)
                cells = [single_spaced(cell) for cell in next(reader)]
                if any(cells):
                    words = sum(any(map(str.isalpha, cell)) for cell in cells)
                    merits[first, separator] = (is_header(cells), words, -first, len(cells))
        if not merits:
            raise InputError(f"{self.title} is empty.")
        return max(merits, key=merits.__getitem__)

    def _row_width(self) -> int:
        """The cells in a row. Some programs end the header, or every row but the header, with a separator."""
        if not self.sample:
            return len(self.names)
        row = self.sample[0]
        if _is_blank(self.names[len(row) :]) and _is_blank(row[len(self.names) :]):
            return len(row)
        return len(self.names)

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line. This is slow, and only for finding lines and faults."""
        with read_faults(self.title), self._text() as text:
            reader = csv.reader(islice(text, self._header_lines, None), delimiter=self.separator, strict=strict)
            line = self._header_lines + 1
            try:
                for cells in reader:
                    if not _is_blank(cells):
                        yield line, cells
                    line = self._header_lines + reader.line_num + 1
            except csv.Error:
                raise InputError(f"{self.title}, line {line}: a quote is not closed, or a cell is too long.") from None

    def lines(self, count: int) -> np.ndarray:
        return np.fromiter((line for line, _ in self._records()), dtype=np.int64, count=count)

    def _check_rows(self) -> None:
        for line, cells in self._records(strict=True):
            if len(cells) != self._width or not _is_blank(cells[len(self.names) :]):
                raise self._wrong_width(line, len(cells))

    def _wrong_width(self, line: int, width: int) -> InputError:
        found = "1 cell" if width == 1 else f"{width} cells"
        message = f"{self.title}, line {line}: {found}, where the header has {len(self.names)}."
        if width > len(self.names):
            message += f" Put quotes around a cell that holds {self.separator!r}."
        return InputError(message)

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        checked = False
        with read_faults(self.title):
            for batch in self._parse():
                cells = [trimmed(column) for column in batch.columns]
                surplus = any(column.null_count < len(column) for column in cells[len(self.names) :])
                # A line break in a cell may be a quote left open, which has swallowed the rows after it.
                if surplus or (not checked and any(map(_has_line_break, batch.columns))):
                    self._check_rows()
                    checked = True
                yield _without_empty_rows(cells, columns)

    def _parse(self) -> Iterator[pa.RecordBatch]:
        names = [str(column) for column in range(self._width)]
        blank = f'{self.separator}" \t\xa0'
        read = pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False)
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
        )
        convert = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT), null_values=[""], strings_can_be_null=True
        )
        with self._open() as stream:
            stream.read(self._header_bytes)
            try:
                yield from pyarrow.csv.open_csv(stream, read, parse, convert)
            except pa.ArrowInvalid:
                self._check_rows()
                if self.sample:  # Otherwise Arrow's complaint is only that there are no rows.
                    raise


def _is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def _has_line_break(cells: pa.Array) -> bool:
    unusual = unusual_bytes(cells)
    return ord("\n") in unusual or ord("\r") in unusual


def _without_empty_rows(cells: list[pa.Array], columns: Sequence[int]) -> list[pa.Array]:
    if all(column.null_count for column in cells):
        filled = np.any([np.asarray(column.is_valid()) for column in cells], axis=0)
        return [cells[column].filter(filled) for column in columns]
    return [cells[column] for column in columns]
