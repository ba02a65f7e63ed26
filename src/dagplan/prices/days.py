"""Rows cut into calendar days, and what the days before say about each row."""

import numpy as np

from dagplan.core.errors import InputError
from dagplan.series.features import (
    DAY,
    FRIDAY,
    SATURDAY,
    SUNDAY,
    earlier,
    ratio,
    seconds_into_day,
    trailing_mean,
    weekday,
)

SHORTEST_STEP = 300  # seconds; the lookahead's work grows with the square of a day's steps


class Days:
    """T rows, oldest first, laid out as [days, times of day]. A clock change's repeated hour has one place.

    The methods take a value for each row [T], and give one unless they say otherwise.
    """

    def __init__(self, time: np.ndarray) -> None:
        date = time.astype("datetime64[D]")
        self.time = time
        self.starts = np.flatnonzero(np.append(True, date[1:] != date[:-1]))
        self.stops = np.append(self.starts[1:], len(time))
        self.day = np.repeat(np.arange(len(self.starts)), self.stops - self.starts)
        self.seconds = self._spacing()
        self.slot = seconds_into_day(time) // self.seconds

    def _spacing(self) -> int:
        """The seconds that a row stands for. Rows may be missing, but every day must keep the same beat."""
        gaps = np.diff(self.time).astype(np.int64)
        rows = np.flatnonzero((np.diff(self.day) == 0) & (gaps > 0))
        if len(rows) == 0:
            raise InputError("A battery needs several prices a day, and no day here has more than one.")
        gaps = gaps[rows]
        sizes, counts = np.unique(gaps, return_counts=True)
        step = int(sizes[counts.argmax()])
        if step < SHORTEST_STEP or DAY % step:
            raise InputError(
                f"Prices are {step:,} s apart; a step must divide a day and last {SHORTEST_STEP} s or more."
            )

        day = self.day[rows]
        gaps_in_day = np.bincount(day)
        slower_all_day = (np.bincount(day, gaps > step) == gaps_in_day) & (gaps_in_day > 3)
        off_beat = (gaps % step > 0) | slower_all_day[day]
        if off_beat.any():
            first = off_beat.argmax()
            raise InputError(
                f"Most prices are {step / 60:g} minutes apart, but those from {self.time[rows[first]]} are "
                f"{gaps[first] / 60:g}. Resample the file to one spacing."
            )
        return step

    def any(self, flags: np.ndarray) -> np.ndarray:
        """[days] whether any of the day's rows is flagged."""
        return np.logical_or.reduceat(flags, self.starts)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean over the row's day, without what is missing."""
        present = ~np.isnan(values)
        totals = np.bincount(self.day, np.where(present, values, 0.0))
        return ratio(totals, np.bincount(self.day, present))[self.day]

    def beside(self, values: np.ndarray, steps: int) -> np.ndarray:
        """The value some steps on, stopping at the day's ends."""
        rows = np.arange(len(values)) + steps
        return values[rows.clip(self.starts[self.day], self.stops[self.day] - 1)]

    def run_lengths(self, flags: np.ndarray) -> np.ndarray:
        """How many rows of the day in succession, up to and including each, are flagged."""
        rows = np.arange(len(flags))
        return rows - np.maximum.accumulate(np.where(flags, self.starts[self.day] - 1, rows))

    def interpolated(self, values: np.ndarray) -> np.ndarray:
        """Gaps bridged within each day, and the day's first and last values held to its ends."""
        missing = np.isnan(values)
        values = values.copy()
        for day in np.flatnonzero(self.any(missing) & self.any(~missing)):
            rows = np.arange(self.starts[day], self.stops[day])
            present = rows[~missing[rows]]
            values[rows] = np.interp(rows, present, values[present])
        return values


class History:
    """What is known at midnight of a value [T], from the earlier days less their `wild` rows [T]."""

    def __init__(self, days: Days, wild: np.ndarray) -> None:
        self.days = days
        self.wild = wild

    def trusted(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.wild, np.nan, values)

    def ago(self, values: np.ndarray, days: int) -> np.ndarray:
        """The value at the same time so many days ago."""
        return self._rows(earlier(self._grid(values), days))

    def usual(self, values: np.ndarray, span: float) -> np.ndarray:
        """The mean at the same time on earlier days, fading over about `span` of them."""
        return self._rows(earlier(trailing_mean(self._grid(values), span)))

    def level(self, values: np.ndarray, span: float) -> np.ndarray:
        """The same, over all times of day."""
        daily = self.days.mean(self.trusted(values))[self.days.starts]
        return earlier(trailing_mean(daily, span))[self.days.day]

    def alike(self, values: np.ndarray) -> np.ndarray:
        """Like `usual`, but over earlier days of the same kind: weekday, Saturday or Sunday."""
        day = weekday(self.days.time[self.days.starts])
        grid = self._grid(values)
        for kind in (day <= FRIDAY, day == SATURDAY, day == SUNDAY):
            grid[kind] = earlier(trailing_mean(grid[kind], 5))
        return self._rows(grid)

    def last_night(self, values: np.ndarray) -> np.ndarray:
        """The last value of the day before."""
        return earlier(self.trusted(values)[self.days.stops - 1])[self.days.day]

    def _grid(self, values: np.ndarray) -> np.ndarray:
        grid = np.full((len(self.days.starts), DAY // self.days.seconds), np.nan)
        grid[self.days.day, self.days.slot] = self.trusted(values)
        return grid

    def _rows(self, grid: np.ndarray) -> np.ndarray:
        return grid[self.days.day, self.days.slot]
