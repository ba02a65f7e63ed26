"""Opening one table, from a CSV or Parquet file or a data frame: its header, its cells, and where each row stands."""

import csv
import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dagplan.core.errors import InputError, printable
from dagplan.tables.labels import text_buffers

TEXT = pa.large_string()
SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
BLOCK_BYTES = 1 << 22  # of a CSV file in one batch, and so the longest row
BATCH_ROWS = 1 << 17
_SEPARATORS = ",;\t|"
_HEAD_LINES = 200

IsHeader = Callable[[list[str]], bool]


class Sheet:
    """A table. Its rows are counted from 0, leaving out empty ones."""

    title: str  # how messages refer to it
    names: list[str]
    separator: str | None = None
    sample: Sequence[Sequence[str]] = ()  # the first rows of a text file
    nested: Sequence[int] = ()  # columns of lists or records, which cannot be read
    categorical: Sequence[int] = ()  # columns whose type says that they hold categories

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns, as numbers or as trimmed text, with null for an empty cell."""
        raise NotImplementedError

    def lines(self, count: int) -> np.ndarray:
        """The number by which the user knows each of the first `count` rows."""
        return np.arange(count)

    def place(self, *rows: int) -> str:
        """The table and these rows of it, to begin a message."""
        numbers = ", ".join(map(str, self.lines(max(rows) + 1)[list(rows)]))
        return f"{self.title}, {'line' if self.separator else 'row'}{'s' * (len(rows) > 1)} {numbers}"


def open_sheet(path: str | os.PathLike[str], is_header: IsHeader) -> Sheet:
    """Open a file. `is_header` tells the row of column names from any titles above it."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{printable(path)} {'is not a file' if path.exists() else 'does not exist'}.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip"):
        raise InputError(f"{printable(path)}: save the table as CSV, TSV or Parquet.")
    return ParquetSheet(path) if path.suffix.lower() == ".parquet" else CsvSheet(path, is_header)


@contextmanager
def _reading(title: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{title} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{title} cannot be read: {printable(str(error)[:200])}") from None


class CsvSheet(Sheet):
    separator: str

    def __init__(self, path: Path, is_header: IsHeader) -> None:
        self.path, self.title = path, printable(path)
        with _reading(self.title), self._text() as text:
            head = list(islice(iter(lambda: text.readline(BLOCK_BYTES), ""), _HEAD_LINES))
            if head and "\0" in head[0]:
                raise UnicodeError
            sizes = [len(line.encode()) for line in head]
            head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
            first, self.separator = self._find_header(head, is_header)
            reader = csv.reader(head[first:], delimiter=self.separator, skipinitialspace=True)
            self.names = [" ".join(name.split()) for name in next(reader)]
            self._header_lines = first + reader.line_num
            self.sample = [row for row in reader if "".join(row).strip()]
        self._header_bytes = sum(sizes[: self._header_lines])
        # Some programs end the header, or every row but the header, with a separator.
        self._width = len(self.sample[0]) if self.sample else len(self.names)
        if any(self.names[self._width :]) or (self.sample and "".join(self.sample[0][len(self.names) :]).strip()):
            self._width = len(self.names)
        del self.names[self._width :]

    def _find_header(self, head: list[str], is_header: IsHeader) -> tuple[int, str]:
        """The line and separator that give a header, or failing that the most words."""
        options = []
        for first in range(len(head) // 2 + 1 if len(head) == _HEAD_LINES else len(head)):
            for rank, separator in enumerate(_SEPARATORS):
                cells = next(csv.reader(head[first : first + 9], delimiter=separator, skipinitialspace=True))
                cells = [" ".join(cell.split()) for cell in cells]
                if any(cells):
                    words = sum(any(map(str.isalpha, cell)) for cell in cells)
                    options.append((is_header(cells), words, -first, len(cells), -rank))
        if not options:
            raise InputError(f"{self.title} is empty.")
        _, _, first, _, rank = max(options)
        return -first, _SEPARATORS[-rank]

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self.path.resolve(), compression="gzip" if self.path.suffix.lower() == ".gz" else None)

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open(), encoding="utf-8", newline="")

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line. This is slow, and only for finding lines and faults."""
        with _reading(self.title), self._text() as text:
            reader = csv.reader(islice(text, self._header_lines, None), delimiter=self.separator, strict=strict)
            line = self._header_lines + 1
            try:
                for cells in reader:
                    if "".join(cells).strip():
                        yield line, cells
                    line = self._header_lines + reader.line_num + 1
            except csv.Error:
                raise InputError(f"{self.title}, line {line}: a quote is not closed, or a cell is too long.") from None

    def lines(self, count: int) -> np.ndarray:
        return np.fromiter((line for line, _ in self._records()), dtype=np.int64, count=count)

    def _check_rows(self) -> None:
        for line, cells in self._records(strict=True):
            if len(cells) != self._width or "".join(cells[len(self.names) :]).strip():
                hint = f" Put quotes around a cell that holds {self.separator!r}." * (len(cells) > len(self.names))
                found = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
                raise InputError(f"{self.title}, line {line}: {found}, where the header has {len(self.names)}.{hint}")

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        checked = False
        with _reading(self.title):
            for batch in self._parse():
                # A line break in a cell may be a quote left open, which has swallowed the rows after it.
                broken = any(np.isin((10, 13), _unusual_bytes(cells)).any() for cells in batch.columns)
                cells = [_trimmed(column) for column in batch.columns]
                if (broken and not checked) or any(c.null_count < len(c) for c in cells[len(self.names) :]):
                    self._check_rows()
                    checked = True
                yield _without_empty_rows(cells, columns)

    def _parse(self) -> Iterator[pa.RecordBatch]:
        names = [str(column) for column in range(self._width)]
        blank = f'{self.separator}" \t\xa0'
        with self._open() as stream:
            stream.read(self._header_bytes)
            try:
                yield from pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=True,
                        invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(names, TEXT), null_values=[""], strings_can_be_null=True
                    ),
                )
            except pa.ArrowInvalid:
                self._check_rows()
                if self.sample:  # Otherwise Arrow's complaint is only that there are no rows.
                    raise


class _TypedSheet(Sheet):
    def _describe(self, schema: pa.Schema) -> None:
        self.names = [" ".join(name.split()) for name in schema.names]
        self.nested = [i for i, kind in enumerate(schema.types) if pa.types.is_nested(kind)]
        self.categorical = [i for i, kind in enumerate(schema.types) if pa.types.is_dictionary(kind)]

    def _batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        raise NotImplementedError

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        with _reading(self.title):
            for batch in self._batches(columns):
                yield [_plain(cells) for cells in batch]


class ParquetSheet(_TypedSheet):
    def __init__(self, path: Path) -> None:
        import pyarrow.parquet as pq  # Only here, for the start-up time.

        self.title = printable(path)
        with _reading(self.title):
            self._file = pq.ParquetFile(pa.OSFile(str(path)), pre_buffer=False, buffer_size=1 << 20)
        self._describe(self._file.schema_arrow)

    def _batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self._file.schema_arrow.names[column] for column in columns]
        for batch in self._file.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
            yield [batch[name] for name in names]


class FrameSheet(_TypedSheet):
    def __init__(self, frame: Any, title: str) -> None:
        self.title = title
        if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
            frame = frame.reset_index(named)
        arrays = [self._array(series) for _, series in frame.items()]
        self._table = pa.table(arrays, names=[str(name) for name in frame.columns])
        self._describe(self._table.schema)

    @staticmethod
    def _array(series: Any) -> pa.Array:
        """The column as Arrow has it, or as text if it mixes types or holds pandas' own, such as intervals."""
        with suppress(pa.ArrowException, OverflowError):
            array = pa.array(series, from_pandas=True)
            if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
                return array
        whole = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in series)
        return pa.array([str(cell) for cell in whole], TEXT, mask=series.isna().to_numpy())

    def _batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        return (batch.columns for batch in self._table.select(columns).to_batches(BATCH_ROWS))


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as text. A whole number is spelt one way, whether its column holds integers or floats."""
    if not pa.types.is_floating(cells.type):
        return cells.cast(TEXT)
    whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**63))
    return pc.if_else(whole, cells.cast(pa.int64(), safe=False).cast(TEXT), cells.cast(TEXT))


def _plain(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_duration(cells.type):  # In seconds, whatever unit the program that made it chose.
        return pc.divide(cells, pa.scalar(1, pa.duration("s")))
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
        return pc.if_else(pc.is_nan(cells), None, cells)
    return cells if pa.types.is_integer(cells.type) else _trimmed(_null_if_empty(cells.cast(TEXT)))


def _unusual_bytes(cells: pa.Array) -> np.ndarray:
    """The bytes that are spaces, control characters or not ASCII. Most columns have none, and need no more work."""
    data = text_buffers(cells)[1].view(np.int8)
    return data[data <= 32] if data.min(initial=33) <= 32 else data[:0]


def _trimmed(cells: pa.Array) -> pa.Array:
    if len(_unusual_bytes(cells)):
        if pc.any(pc.starts_with(cells, ' "')).as_py():  # After a space, Arrow takes a quote for part of the cell.
            cells = pc.replace_substring_regex(cells, r'^ "([^"]*)"\s*$', r"\1")
        return _null_if_empty(pc.utf8_trim_whitespace(cells))
    return cells


def _null_if_empty(cells: pa.Array) -> pa.Array:
    empty = pc.equal(cells, "")
    return pc.if_else(empty, None, cells) if empty.true_count else cells


def _without_empty_rows(cells: list[pa.Array], columns: Sequence[int]) -> list[pa.Array]:
    if all(column.null_count for column in cells):
        filled = np.any([np.asarray(column.is_valid()) for column in cells], axis=0)
        return [cells[column].filter(filled) for column in columns]
    return [cells[column] for column in columns]
