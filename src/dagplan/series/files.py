"""The options of a task that reads time series from a file or a folder, and splits them by time."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dagplan.core.errors import InputError, check_range, listing, printable
from dagplan.series.faults import sentinels
from dagplan.tables.prices import PriceTable, read_prices
from dagplan.tables.sheet import SUFFIXES, is_parquet_folder


@dataclass(frozen=True, kw_only=True)
class SeriesFiles:
    """A task inherits these options beside its own.

    Args:
        path: A table with a row for each time. Only its time and the columns that are named are read.
        time: The column of timestamps, where it is not found unaided.
        date_format: How the timestamps are written, as for strptime, where that is ambiguous.
        period_ends: Whether a timestamp is the end of its period. By default the file shows it.
        where: Read only the rows with these values, such as {Zone: NORTH}.
        encoding: The file's text encoding, such as cp1252, if it is not UTF-8.
        val_share: The share of the file, before the test split, to validate on.
        test_share: The share of the file, at its end, to test on.
    """

    path: str | None = None
    time: str | None = None
    date_format: str | None = None
    period_ends: bool | None = None
    where: Mapping[str, str] | None = None
    encoding: str | None = None
    val_share: float = 0.1
    test_share: float = 0.25

    file_options: ClassVar[tuple[str, ...]] = ("time", "date_format", "period_ends", "where", "encoding")

    def __post_init__(self) -> None:
        check_range(0, 1, val_share=self.val_share, test_share=self.test_share)
        check_range(0, 1, **{"val_share + test_share": self.val_share + self.test_share})
        if self.path is not None:
            object.__setattr__(self, "path", os.fspath(self.path))

    def read_file(self, path: str | os.PathLike[str], columns: Sequence[str], **options: Any) -> PriceTable:
        """These columns of one file, oldest first. `options` are further ones of `read_prices`."""
        stated = {name: getattr(self, name) for name in SeriesFiles.file_options}
        return read_prices(path, columns, **stated, **options)

    def split_by_time(self, count: int) -> dict[str, np.ndarray]:
        """The positions in "train", "val", "test" and "all" of `count` episodes or rows, oldest first."""
        test = max(count - _at_least_one(self.test_share, count), 0)
        val = max(test - _at_least_one(self.val_share, count), 0)
        positions = np.arange(count)
        return {"train": positions[:val], "val": positions[val:test], "test": positions[test:], "all": positions}

    @property
    def split_rule(self) -> str:
        return f"Split by time: the last {self.test_share:.0%} tests, and the {self.val_share:.0%} before it validates."


def series_files(path: str | os.PathLike[str]) -> list[Path]:
    """The file, or the tables in the folder by name."""
    given = Path(path).expanduser()
    if not given.is_dir() or is_parquet_folder(given):
        return [given]
    visible = [file for file in sorted(given.iterdir()) if not file.name.startswith((".", "~$"))]
    tables = [file for file in visible if file.name.lower().endswith(SUFFIXES)]
    if not tables:
        raise InputError(f"The folder {printable(path)} has no file whose name ends in one of {listing(SUFFIXES)}.")
    return tables


def without_sentinels(table: PriceTable) -> PriceTable:
    """The table with a gap in place of each sentinel, and a note on them."""
    values = {}
    notes = list(table.notes)
    for name, cells in table.values.items():
        found = sentinels(cells)
        values[name] = np.where(found, np.nan, cells)
        if found.any():
            first = found.argmax()
            notes.append(
                f"Sentinels in {name!r} are read as empty: {found.sum():,}, "
                f"such as {cells[first]:.15g} in line {table.lines[first]}."
            )
    return replace(table, values=values, notes=tuple(notes))


def _at_least_one(share: float, count: int) -> int:
    if share == 0:
        return 0
    return max(round(share * count), 1)
