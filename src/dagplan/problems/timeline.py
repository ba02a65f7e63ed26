"""A series at any moment, for problems whose clock depends on their actions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.jit import kernel
from dagplan.core.packed import pointers
from dagplan.problems.simulator import Named


@dataclass(frozen=True, eq=False)
class Timeline:
    """What `step` gets in place of a row, with a clock. Arguments and results have an entry for each state.

    Time is in seconds from the series' first row. A row's value holds over the interval that ends at its time, and a
    series starts again when it runs out.
    """

    ptr: np.ndarray  # [S + 1]: series s has rows ptr[s] to ptr[s + 1]
    seconds: np.ndarray  # [R]
    values: Mapping[str, np.ndarray]  # [R] for each column
    totals: Mapping[str, np.ndarray]  # [R] its integral up to each row
    series: np.ndarray  # [N] the series that each state is in

    @staticmethod
    def of(seconds: Sequence[np.ndarray], values: Sequence[Mapping[str, np.ndarray]]) -> Timeline:
        """From each series' rising times and its columns, with one state in each."""
        totals: dict[str, list[np.ndarray]] = {name: [] for name in values[0]}
        for times, columns in zip(seconds, values, strict=True):
            intervals = np.diff(times, prepend=times[0])
            for name, parts in totals.items():
                parts.append(np.cumsum(columns[name] * intervals))
        complaint = "step reads the column {name}, which is not in hidden."
        return Timeline(
            pointers([len(times) for times in seconds]),
            np.concatenate([times - times[0] for times in seconds]),
            Named({name: np.concatenate([columns[name] for columns in values]) for name in totals}, complaint),
            Named({name: np.concatenate(parts) for name, parts in totals.items()}, complaint),
            np.arange(len(seconds)),
        )

    def take(self, states: np.ndarray) -> Timeline:
        return Timeline(self.ptr, self.seconds, self.values, self.totals, self.series[states])

    def only(self, state: int) -> Timeline:
        """A timeline that holds nothing but this state's series."""
        rows = slice(self.ptr[self.series[state]], self.ptr[self.series[state] + 1])
        return Timeline.of([self.seconds[rows]], [{name: values[rows] for name, values in self.values.items()}])

    @property
    def duration(self) -> np.ndarray:
        """Seconds from the first row to the last."""
        return self.seconds[self.ptr[self.series + 1] - 1]

    def at(self, column: str, time: np.ndarray) -> np.ndarray:
        """The column's value at that time."""
        return _value_at(self.seconds, self.values[column], self.ptr, self.series, self._each(time))

    def total(self, column: str, time: np.ndarray) -> np.ndarray:
        """The column's integral from time 0 to that time."""
        return _interpolate(self.seconds, self.totals[column], self.ptr, self.series, self._each(time))

    def time_of(self, column: str, total: np.ndarray) -> np.ndarray:
        """When the integral of a column that is never negative first reaches that total."""
        return _interpolate(self.totals[column], self.seconds, self.ptr, self.series, self._each(total))

    def _each(self, values: np.ndarray) -> np.ndarray:
        values = np.asarray(values, dtype=np.float64)
        if values.ndim == 0:
            return np.full(len(self.series), values)
        if values.shape != self.series.shape:
            raise InputError(f"A timeline takes an entry for each state: {self.series.shape}, not {values.shape}.")
        return values


@kernel
def _locate(x: np.ndarray, first: int, last: int, query: float) -> tuple[float, int]:
    """Whole laps of the rising x[first : last + 1] before `query`, and the row whose interval holds the rest."""
    laps = max(np.ceil(query / x[last]) - 1, 0.0)
    rest = query - laps * x[last]
    low = first + 1
    high = last
    while low < high:
        middle = (low + high) // 2
        if x[middle] < rest:
            low = middle + 1
        else:
            high = middle
    return laps, low


@kernel
def _value_at(x: np.ndarray, y: np.ndarray, ptr: np.ndarray, series: np.ndarray, queries: np.ndarray) -> np.ndarray:
    result = np.empty(len(queries))
    for i in range(len(queries)):
        _, row = _locate(x, ptr[series[i]], ptr[series[i] + 1] - 1, queries[i])
        result[i] = y[row]
    return result


@kernel
def _interpolate(x: np.ndarray, y: np.ndarray, ptr: np.ndarray, series: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """y as a function of x, where both start from 0 in each series and add up over its laps."""
    result = np.empty(len(queries))
    for i in range(len(queries)):
        if i and queries[i] == queries[i - 1] and series[i] == series[i - 1]:  # A state's actions often ask alike.
            result[i] = result[i - 1]
            continue
        last = ptr[series[i] + 1] - 1
        laps, row = _locate(x, ptr[series[i]], last, queries[i])
        result[i] = laps * y[last] + y[row - 1]
        if x[row] > x[row - 1]:
            share = (queries[i] - laps * x[last] - x[row - 1]) / (x[row] - x[row - 1])
            result[i] += share * (y[row] - y[row - 1])
    return result
