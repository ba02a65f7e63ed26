"""A batch of episodes, and what a decision in one may see of its rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from dagplan.problems.outline import Outline
from dagplan.problems.simulator import State, take
from dagplan.problems.timeline import Timeline

SHORTEST_WINDOW = 24
LONGEST_WINDOW = 288


def window_of(outline: Outline) -> int:
    """How many recent rows a decision sees, its own included."""
    if outline.clocked:
        return 1
    return 1 + min(max(outline.steps, SHORTEST_WINDOW), LONGEST_WINDOW)


class Seen(NamedTuple):
    """All that D decisions may know of the series. What is out of view or missing is NaN.

    The known columns are followed by the seasonal ones, which are known as far ahead.
    """

    recent: np.ndarray  # [D, window, past + current + known] oldest first, ending with the decision's own row
    ahead: np.ndarray  # [D, steps, known] beginning with that row; it may be read-only
    step: np.ndarray  # [D] decisions made so far in the episode; 0 in a continuing problem

    def inputs(self, decisions: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`step`, `recent` and `ahead` in float32, as the networks take them."""
        step = self.step[decisions].astype(np.float32)
        return step, by_column(self.recent[decisions], np.float32), by_column(self.ahead[decisions], np.float32)


class Foresight(NamedTuple):
    """The known columns of a series from which rows with gaps were dropped. Nobody knew that those were coming."""

    known: np.ndarray  # [R, known] of every row, with `steps` rows of NaN after each series
    place: np.ndarray  # [E, T] each decision's row in that


@dataclass(frozen=True, eq=False)
class Episodes:
    """E episodes of at most T decisions."""

    outline: Outline
    start: State  # [E]
    length: np.ndarray  # [E] decisions
    rows: np.ndarray  # [E, window - 1 + T + steps, columns]: the history, the episode, then what follows it
    seeds: np.ndarray  # [E] uint64, for whatever is drawn at random in an episode
    timeline: Timeline | None = None  # in place of the rows, if the problem is clocked
    foresight: Foresight | None = None

    def __len__(self) -> int:
        return len(self.length)

    @property
    def first(self) -> int:
        """The position in `rows` of the first decision."""
        return window_of(self.outline) - 1

    @property
    def longest(self) -> int:
        return int(self.length.max())

    def take(self, episodes: np.ndarray) -> Episodes:
        return replace(
            self,
            start=take(self.start, episodes),
            length=self.length[episodes],
            rows=self.rows[episodes],
            seeds=self.seeds[episodes],
            timeline=None if self.timeline is None else self.timeline.take(episodes),
            foresight=self.foresight and self.foresight._replace(place=self.foresight.place[episodes]),
        )

    def gaps(self) -> np.ndarray:
        """[E, T] which decisions' rows lack a value."""
        own = self.rows[:, self.first : self.first + self.longest, : len(self.outline.columns)]
        return np.isnan(own).any(axis=2) & (np.arange(self.longest) < self.length[:, None])

    def row(self, episode: np.ndarray, step: int | np.ndarray) -> Any:
        """What `Problem.step` gets, for states in these episodes [N], at one step or each at its own."""
        if self.timeline is not None:
            return self.timeline.take(episode)
        return {name: self.rows[episode, self.first + step, at] for at, name in enumerate(self.outline.columns)}

    def seen(self, begin: int, end: int, reach: int | None = None) -> Seen:
        """The view of the decisions at steps `begin` to `end`: the first step of every episode, then the second.

        Policies, forecasters and rules get the series from here alone. `reach` keeps only that many rows of `ahead`.
        """
        outline = self.outline
        recent = _windows(self.rows[:, begin : end + self.first, len(outline.hidden) :], self.first + 1)
        recent = by_column(recent, recent.dtype)
        recent[:, -1, : len(outline.past)] = np.nan
        step = np.arange(begin, end).repeat(len(self))
        if outline.continuing:
            step = np.zeros_like(step)
        return Seen(recent, self._ahead(begin, end, reach or outline.steps), step)

    def _ahead(self, begin: int, end: int, reach: int) -> np.ndarray:
        if self.foresight is not None:
            known, place = self.foresight
            return known[place[:, begin:end].T.reshape(-1, 1) + np.arange(reach)]
        later = self.rows[:, self.first + begin : self.first + end + reach - 1, len(self.outline.uncertain) :].copy()
        if not self.outline.continuing:
            later[:, self.outline.steps - begin :] = np.nan
        return _windows(later, reach)


def by_column(windows: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A copy of [D, size, C] in which each column's run is contiguous. Arithmetic along a short last axis is slow."""
    return windows.transpose(0, 2, 1).astype(dtype, order="C").transpose(0, 2, 1)


def _windows(rows: np.ndarray, size: int) -> np.ndarray:
    """[T * E, size, C] every run of `size` rows in [E, T + size - 1, C]. They share memory, and are read-only."""
    episodes, length, columns = rows.shape
    by_step = rows.transpose(2, 1, 0).reshape(columns, length * episodes)
    spans = sliding_window_view(by_step, (size - 1) * episodes + 1, axis=1)
    return spans[:, :, ::episodes].transpose(1, 2, 0)
