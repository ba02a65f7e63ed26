"""One table, whatever its format: its header, its cells, and where each row stands."""

import csv
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, printable
from dagplan.tables.text import TEXT

__all__ = ["SUFFIXES", "TEXT", "Sheet", "is_parquet_folder", "open_sheet"]

WRITABLE = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (*WRITABLE, *WORKBOOKS)
BATCH_ROWS = 1 << 17
TITLE_LINES = 100  # the most that may stand above the header

IsHeader = Callable[[list[str]], bool]


class Sheet:
    """A table. Its rows are counted from 0, leaving out empty ones."""

    title: str  # how messages refer to it
    names: list[str]
    separator: str | None = None
    sample: Sequence[Sequence[str]] = ()  # the first rows of a text file
    nested: Sequence[int] = ()  # columns of lists or records, which cannot be read
    categorical: Sequence[int] = ()  # columns whose type says that they hold categories
    binary: Sequence[int] = ()  # columns of bytes that are not text
    vectors: Mapping[int, range] = {}  # for a column of equally long lists, the columns that hold its numbers
    where: Mapping[int, Sequence[str]] = {}  # `read_rows` keeps the rows with one of these texts in each such column
    notes: Sequence[str] = ()  # lines for the user on how it was read

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These columns, as numbers or as trimmed text, with null for an empty cell."""
        raise NotImplementedError

    def converted_batches(
        self, columns: Sequence[int], ids: Collection[int], numbers: Collection[int]
    ) -> Iterator[list[pa.Array]]:
        """`batches`, in which a text file may give `ids` as whole numbers and `numbers` as floats.

        It may raise `NotPlain` at any batch. Then start again with `batches`.
        """
        return self.batches(columns)

    def lines(self, count: int) -> np.ndarray:
        """The number by which the user knows each of the first `count` rows."""
        return np.arange(count)

    def place(self, *rows: int) -> str:
        """The table and these rows of it, to begin a message."""
        numbers = self.lines(max(rows) + 1)[list(rows)]
        word = "line" if self.separator else "row"
        if len(rows) > 1:
            word += "s"
        return f"{self.title}, {word} {', '.join(map(str, numbers))}"


def open_sheet(
    path: str | os.PathLike[str], is_header: IsHeader, encoding: str | None = None, worksheet: str | None = None
) -> Sheet:
    """Open a file, or a folder of Parquet parts.

    Args:
        is_header: Tells the row of column names from any titles above it.
        encoding: That of a text file, if it is not UTF-8.
        worksheet: The sheet of a workbook to prefer, in lower case.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{printable(path)} does not exist.")
    suffix = path.suffix.lower()
    # A format's reader is imported when it is needed, for the start-up time.
    if suffix == ".parquet" or is_parquet_folder(path):
        from dagplan.tables.parquet import ParquetSheet

        return ParquetSheet(path)
    if not path.is_file():
        raise InputError(f"{printable(path)} is not a file.")
    if suffix in (".zip", ".bz2", ".xz", ".zst"):
        raise InputError(f"{printable(path)} is an archive. Unpack it first.")
    if suffix in WORKBOOKS:
        from dagplan.tables.workbook import WorkbookSheet

        return WorkbookSheet(path, is_header, worksheet)
    from dagplan.tables.delimited import CsvSheet

    return CsvSheet(path, is_header, encoding)


def is_parquet_folder(path: Path) -> bool:
    """Whether a folder is one table in parts, as Spark writes it."""
    if not path.is_dir():
        return False
    parts = (part for pattern in ("part[-.]*.parquet", "*=*/**/*.parquet") for part in path.glob(pattern))
    return path.suffix.lower() == ".parquet" or any(parts)


def data_files(path: Path) -> list[Path]:
    """The file itself, or the parts of a Parquet folder in order, without its writer's markers and checksums."""
    if not path.is_dir():
        return [path]
    files = [file for file in path.rglob("*.parquet") if file.is_file()]
    parts = [file for file in files if not any(name.startswith(("_", ".")) for name in file.relative_to(path).parts)]
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


def count_words(cells: Sequence[str]) -> int:
    """The cells that have a letter, of which a header has more than the rows around it."""
    return sum(any(map(str.isalpha, cell)) for cell in cells)


@contextmanager
def read_faults(title: str, encoding: str = "UTF-8") -> Iterator[None]:
    """Word a library's failure to read the table."""
    try:
        yield
    except UnicodeError:
        fix = "Save it as CSV UTF-8, or name its encoding with the option encoding, such as cp1252 or utf-16."
        raise InputError(f"{title} is not {printable(encoding)} text. {fix}") from None
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{title} cannot be read: {printable(str(error)[:200])}") from None
