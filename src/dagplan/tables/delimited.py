"""CSV and TSV files, as programs and spreadsheets write them."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dagplan.core.errors import InputError, listing, printable
from dagplan.tables.plain import NotPlain, PlainReader, blocks
from dagplan.tables.sheet import TITLE_LINES, IsHeader, Sheet, count_words, read_faults
from dagplan.tables.text import TEXT, null_if_empty, single_spaced, trimmed, unusual_bytes

BLOCK_BYTES = 1 << 22  # of the file in one batch of a narrow table, and so the longest row
PLAIN_FROM_BYTES = 1 << 22  # A smaller file is not worth compiling `PlainReader` for.
_COLUMNS_A_BLOCK = 128
_MOST_BLOCKS = 16
_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_NAME_LINES = 9  # that a header may take, with line breaks in its names
_SLOW_BATCH_ROWS = 1 << 14
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,:/ eET+-]*")  # or a date


class CsvSheet(Sheet):
    separator: str

    def __init__(self, path: Path, is_header: IsHeader, encoding: str | None) -> None:
        self.path = path
        self.title = printable(path)
        self._encoding = _checked(encoding or "UTF-8")
        with read_faults(self.title, self._encoding):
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
        if not is_header(self.names):
            self._check_has_header(head)
        self._width = self._row_width()
        bare = [name for name in self.names[self._width :] if name]
        if bare:
            self.notes = [f"{self.title}: the rows have no cells under the header's last names: {listing(bare)}."]
        else:
            del self.names[self._width :]

    def _open(self) -> pa.NativeFile:
        compression = "gzip" if self.path.suffix.lower() == ".gz" else None
        return pa.input_stream(self.path.resolve(), compression=compression)

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open(), encoding=self._encoding, newline="")

    def _head(self) -> list[str]:
        with self._text() as text:
            lines = [text.readline(BLOCK_BYTES) for _ in range(_HEAD_LINES)]
        if "\0" in lines[0]:  # as in UTF-16
            raise UnicodeError
        return [line for line in lines if line]

    def _find_header(self, head: list[str], is_header: IsHeader) -> tuple[int, str]:
        """The line and separator that give a header, or failing that the most words."""
        merits = {}
        for first in range(min(len(head), TITLE_LINES + 1)):
            for separator in _SEPARATORS:
                reader = csv.reader(head[first : first + _NAME_LINES], delimiter=separator, skipinitialspace=True)
                cells = [single_spaced(cell) for cell in next(reader)]
                if any(cells):
                    merits[first, separator] = (is_header(cells), count_words(cells), -first, len(cells))
        if not merits:
            raise InputError(f"{self.title} is empty.")
        return max(merits, key=merits.__getitem__)

    def _check_has_header(self, head: list[str]) -> None:
        """Refuse a file whose first line has numbers just where the next has."""
        rows = (row for row in csv.reader(head, delimiter=self.separator) if not _is_blank(row))
        numbers = [[bool(_NUMBER.fullmatch(cell.strip())) for cell in row] for row in islice(rows, 2)]
        if len(numbers) == 2 and any(numbers[0]) and numbers[0] == numbers[1]:
            raise InputError(f"{self.title}: the first line is data. Add a header above it, with the columns' names.")

    def _row_width(self) -> int:
        """The cells in a row. Some programs end the header, or every row, with a separator or a remark."""
        if not self.sample:
            return len(self.names)
        row = self.sample[0]
        if len(row) >= len(self.names):
            fits = _is_blank(row[len(self.names) :])
        else:
            all_alike = all(len(other) == len(row) for other in self.sample)
            fits = _is_blank(self.names[len(row) :]) or (all_alike and len(row) > 1)
        return len(row) if fits else len(self.names)

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line. This is slower than Arrow, but it counts lines and takes any file."""
        with read_faults(self.title, self._encoding), self._text() as text:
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

    def _checked_rows(self) -> Iterator[list[str]]:
        named = len(self.names)
        for line, cells in self._records(strict=True):
            if len(cells) != self._width or (self._width > named and not _is_blank(cells[named:])):
                raise self._wrong_width(line, len(cells))
            yield cells

    def _wrong_width(self, line: int, width: int) -> InputError:
        names = len(self.names)
        found = "1 cell" if width == 1 else f"{width} cells"
        message = f"{self.title}, line {line}: {found}, where the header has {names}."
        if width <= names and self._width != names:
            return InputError(f"{self.title}, line {line}: {found}, where the rows above have {self._width}.")
        if width < names:
            return InputError(message)
        fix = f"Put quotes around a cell that holds {self.separator!r}."
        all_alike = self._width == names and all(len(cells) == width for _, cells in self._records())
        if all_alike and len(self.sample) > 1:
            message = f"{self.title}: every row has {width} cells, and the header has {names}."
            fix = f"Give each column a name, or put quotes around cells that hold {self.separator!r}."
        return InputError(f"{message} {fix}")

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        with read_faults(self.title, self._encoding):
            for cells in self._all_columns():
                cells += [pa.nulls(len(cells[0]), TEXT) for _ in self.names[self._width :]]
                yield [cells[column] for column in columns]

    def converted_batches(
        self, columns: Sequence[int], ids: Collection[int], numbers: Collection[int]
    ) -> Iterator[list[pa.Array]]:
        if self._encoding != "UTF-8" or self._width != len(self.names) or self.path.stat().st_size < PLAIN_FROM_BYTES:
            yield from self.batches(columns)
            return
        if self.separator != ",":  # There 1.234 may be a thousand and more, which only the whole column can show.
            numbers = ()
        reader = PlainReader(self.separator, self._width, columns, ids, numbers)
        try:
            with self._open() as stream:
                stream.read(self._header_bytes)
                yield from map(reader, blocks(stream, _block_bytes(len(columns))))
        except OSError, pa.ArrowException:
            raise NotPlain from None

    def _all_columns(self) -> Iterator[list[pa.Array]]:
        """Arrow reads for as long as it can, and Python's csv module the rest.

        Arrow could skip blank rows and decode other encodings itself, but only by calling Python from its own
        threads, which aborts a process that is exiting.
        """
        done = 0
        if self._encoding == "UTF-8":
            with suppress(pa.ArrowInvalid):
                for cells in self._by_arrow():
                    done += len(cells[0])
                    yield cells
                return
        rows = islice(self._checked_rows(), done, None)
        while True:
            # One flat list, since a list for each row would keep the garbage collector busy.
            flat = list(chain.from_iterable(islice(rows, _SLOW_BATCH_ROWS)))
            if not flat:
                return
            columns = [pa.array(flat[column :: self._width], TEXT) for column in range(self._width)]
            yield [trimmed(null_if_empty(cells)) for cells in columns]

    def _by_arrow(self) -> Iterator[list[pa.Array]]:
        names = [str(column) for column in range(self._width)]
        read = pyarrow.csv.ReadOptions(column_names=names, block_size=_block_bytes(self._width), use_threads=False)
        parse = pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True)
        convert = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT), null_values=[""], strings_can_be_null=True
        )
        stream = self._open()  # Arrow reads ahead in a thread, and closes the stream once that is done with it.
        stream.read(self._header_bytes)
        checked = False
        for batch in pyarrow.csv.open_csv(stream, read, parse, convert):
            cells = [trimmed(column) for column in batch.columns]
            surplus = any(column.null_count < len(column) for column in cells[len(self.names) :])
            # A line break in a cell may be a quote left open, which has swallowed the rows after it.
            if not checked and (surplus or any(map(_has_line_break, batch.columns))):
                for _ in self._checked_rows():
                    pass
                checked = True
            yield _without_empty_rows(cells)


def _block_bytes(columns: int) -> int:
    """Each column of a batch has a fixed cost, so a wide table gets larger blocks, to keep them as many rows long."""
    return BLOCK_BYTES * min(1 + columns // _COLUMNS_A_BLOCK, _MOST_BLOCKS)


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError, ValueError, TypeError:
        raise InputError(
            f"Unknown encoding {encoding!r}. Examples are cp1252, latin-1, utf-16 and shift_jis."
        ) from None
    # The byte-order mark is skipped in any case, and must count among the header's bytes.
    return "UTF-8" if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") else encoding


def _is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def _has_line_break(cells: pa.Array) -> bool:
    unusual = unusual_bytes(cells)
    return ord("\n") in unusual or ord("\r") in unusual


def _without_empty_rows(cells: list[pa.Array]) -> list[pa.Array]:
    if not all(column.null_count for column in cells):
        return cells
    filled = np.any([np.asarray(column.is_valid()) for column in cells], axis=0)
    return [column.filter(filled) for column in cells]
