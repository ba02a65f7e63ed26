"""The DataModule for a problem of one's own."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_choice, listing
from dagplan.core.schema import SPLITS
from dagplan.data.base import DataModule
from dagplan.problems.history import Series
from dagplan.problems.outline import Outline
from dagplan.problems.problem import Problem
from dagplan.problems.task import ProblemTask


class ProblemDataModule(DataModule):
    """A `Problem` on a time series.

    Args:
        problem: An instance.
        path: A table or a folder of them; or, oldest row first, a pandas frame or a mapping from names to columns; or
            a list of `Series`.
        split: What to validate, test or predict on, in place of the usual: train, val, test or all.
        batch_size: Episodes in a training step, over all processes. By default 2 to 64, by their unrolled size.
        num_workers: DataLoader workers for each process.
        options: Those of `ProblemTask`, such as `time`, `test_share` and `lookahead`.
    """

    def __init__(
        self,
        problem: Problem,
        path: Any,
        split: str | None = None,
        batch_size: int | None = None,
        num_workers: int = 0,
        **options: Any,
    ) -> None:
        Outline.of(problem)
        for option in options:
            check_choice("option of a problem", option, [each.name for each in fields(ProblemTask)])
        if isinstance(path, str | os.PathLike):
            task = GivenProblem(instance=problem, path=os.fspath(path), **options)
        else:
            task = GivenProblem(instance=problem, table=path, **options)
        super().__init__(task, split, batch_size, num_workers)


@dataclass(frozen=True, kw_only=True)
class GivenProblem(ProblemTask):
    instance: Problem
    table: Any = field(default=None, compare=False, repr=False)  # the series, if they are in memory

    def problem(self) -> Problem:
        return self.instance

    def read(self, columns: Sequence[str]) -> list[Series]:
        if self.table is None:
            return super().read(columns)
        if isinstance(self.table, list | tuple) and self.table and all(isinstance(one, Series) for one in self.table):
            return list(self.table)
        return [series_of(self.table, columns, self.time or "time")]

    def settings(self) -> dict[str, Any]:
        options = {name: value for name, value in super().settings().items() if name not in ("instance", "table")}
        return options | {"task": type(self.instance).__name__}


def series_of(table: Any, columns: Sequence[str], time: str = "time") -> Series:
    """From a pandas frame or a mapping from names to columns. An empty cell is NaN."""
    if not hasattr(table, "keys"):
        raise InputError(f"A problem's series is a path, a frame or a mapping of columns, not {type(table).__name__}.")
    values = {}
    for name in columns:
        check_choice("column", name, map(str, table.keys()))
        try:
            values[name] = np.asarray(table[name], dtype=np.float64)
        except TypeError, ValueError:
            raise InputError(f"Column {name!r} must hold numbers.") from None
        if np.isinf(values[name]).any():
            raise InputError(f"Column {name!r} has a value that is not finite.")
    shapes = {column.shape for column in values.values()}
    if len(shapes) > 1 or values[columns[0]].ndim != 1 or not len(values[columns[0]]):
        raise InputError(f"The columns {listing(columns)} must each have one number for each row, and at least one.")
    split = None
    if "split" in table:
        split = np.asarray(table["split"]).astype(str)
        for label in np.unique(split):
            check_choice("split", str(label), SPLITS)
    if time not in table:
        return Series("series", values, split=split)
    times = np.asarray(table[time])
    seconds = None
    if times.dtype.kind == "M":
        seconds = (times - times[0]) / np.timedelta64(1, "s")
        times = times.astype("datetime64[s]")
    elif times.dtype.kind in "iuf":
        seconds = times.astype(np.float64)
    if seconds is not None and (np.diff(seconds) < 0).any():
        raise InputError(f"The rows must be oldest first, but column {time!r} goes back. Sort them.")
    return Series("series", values, seconds, pa.array(times.astype(str).tolist(), pa.large_string()), split)
