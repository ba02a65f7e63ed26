"""One table, whatever its format: its header, its cells, and where each row stands."""

import csv
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, printable
from dagplan.tables.text import TEXT

__all__ = ["BATCH_ROWS", "SUFFIXES", "TEXT", "IsHeader", "Sheet", "open_sheet", "read_faults"]

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
BATCH_ROWS = 1 << 17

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
        numbers = self.lines(max(rows) + 1)[list(rows)]
        word = "line" if self.separator else "row"
        if len(rows) > 1:
            word += "s"
        return f"{self.title}, {word} {', '.join(map(str, numbers))}"


def open_sheet(path: str | os.PathLike[str], is_header: IsHeader) -> Sheet:
    """Open a file. `is_header` tells the row of column names from any titles above it."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{printable(path)} does not exist.")
    if not path.is_file():
        raise InputError(f"{printable(path)} is not a file.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".zip"):
        raise InputError(f"{printable(path)}: save the table as CSV, TSV or Parquet.")
    # A format's reader is imported when it is needed, for the start-up time.
    if suffix == ".parquet":
        from dagplan.tables.typed import ParquetSheet

        return ParquetSheet(path)
    from dagplan.tables.delimited import CsvSheet

    return CsvSheet(path, is_header)


@contextmanager
def read_faults(title: str) -> Iterator[None]:
    """Word a library's failure to read the table."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{title} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{title} cannot be read: {printable(str(error)[:200])}") from None
