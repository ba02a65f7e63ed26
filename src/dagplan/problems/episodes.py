"""A batch of episodes, and what a decision in one may see of its rows."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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
    ahead: np.ndarray  # [D, steps, known] beginning with that row
    step: np.ndarray  # [D] decisions made so far in the episode; 0 in a continuing problem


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

    def seen(self, begin: int, end: int) -> Seen:
        """The view of the decisions at steps `begin` to `end`: the first step of every episode, then the second.

        Policies, forecasters and rules get the series from here alone.
        """
        outline = self.outline
        step = np.arange(begin, end).repeat(len(self))
        recent = _windows(self.rows[:, begin : end + self.first, len(outline.hidden) :], self.first + 1)
        recent[:, -1, : len(outline.past)] = np.nan
        later = self.rows[:, self.first + begin : self.first + end + outline.steps - 1]
        ahead = _windows(later[:, :, len(outline.uncertain) :], outline.steps)
        if self.foresight is not None:
            known, place = self.foresight
            ahead = known[place[:, begin:end].T.reshape(-1, 1) + np.arange(outline.steps)]
        if outline.continuing:
            return Seen(recent, ahead, np.zeros_like(step))
        ahead[step[:, None] + np.arange(outline.steps) >= outline.steps] = np.nan
        return Seen(recent, ahead, step)


def _windows(rows: np.ndarray, size: int) -> np.ndarray:
    """[T * E, size, C] copies of every run of `size` rows in [E, T + size - 1, C].

    Each column's run is contiguous, since arithmetic along a last axis of two or three columns is slow.
    """
    columns = np.ascontiguousarray(rows.transpose(0, 2, 1))
    windows = sliding_window_view(columns, size, axis=2).transpose(2, 0, 1, 3).copy()
    return windows.reshape(windows.shape[0] * windows.shape[1], rows.shape[2], size).transpose(0, 2, 1)
