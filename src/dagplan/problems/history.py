"""A problem's series, their splits, and the episodes that are cut from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, printable
from dagplan.core.packed import pointers
from dagplan.core.schema import SPLITS
from dagplan.problems.episodes import Episodes, Foresight, window_of
from dagplan.problems.outline import Outline
from dagplan.problems.seasons import with_seasons
from dagplan.problems.simulator import Simulator, State
from dagplan.problems.timeline import Timeline
from dagplan.problems.unrolling import joined

SAMPLED_ROWS = 24
FEW_EPISODES = 4  # series that are mostly shorter go whole into one split

SplitByTime = Callable[[int], Mapping[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Series:
    """One time series, oldest row first.

    Args:
        name: What reports and schedules call it. Series whose names share a folder are also reported together.
        columns: [R] for each column that the problem names, with NaN for a gap.
        seconds: [R] each row's time. Only a problem with a clock needs it.
        stamps: [R] each row's time as text, for the schedule.
        split: "train", "val" or "test", for the whole series or [R] for each row. By default it is split by time.
        notes: Lines for the user on how it was read.
    """

    name: str
    columns: Mapping[str, np.ndarray]
    seconds: np.ndarray | None = None
    stamps: pa.Array | None = None
    split: str | np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def rows(self, outline: Outline) -> np.ndarray:
        """[R, columns]."""
        return np.stack([self.columns[name] for name in outline.columns], axis=1, dtype=np.float64)


class Spans(NamedTuple):
    """E runs of rows."""

    series: np.ndarray
    first: np.ndarray  # its position in its series
    length: np.ndarray

    @staticmethod
    def of(spans: Sequence[tuple[int, int, int]]) -> Spans:
        return Spans(*np.array(spans, dtype=np.int64).reshape(-1, 3).T)

    def take(self, chosen: np.ndarray) -> Spans:
        return Spans(self.series[chosen], self.first[chosen], self.length[chosen])

    def spaced(self, most: int) -> Spans:
        """At most that many of them, evenly spread."""
        count = len(self.first)
        return self.take(np.linspace(0, count - 1, min(most, count)).round().astype(np.int64))

    def pieces(self, size: int) -> Spans:
        """Pieces of that size from each span's first row on, and a shorter one for what is left."""
        padded = self._replace(length=self.length + size - 1)
        cut = padded.cut(size)
        ends = np.repeat(self.first + self.length, padded.length // size)
        return cut._replace(length=np.minimum(size, ends - cut.first))

    def cut(self, size: int, stride: int | None = None) -> Spans:
        """Every whole piece of that size, from each span's first row on."""
        stride = stride or size
        counts = np.maximum((self.length - size) // stride + 1, 0)
        whole = np.repeat(np.arange(len(counts)), counts)
        place = np.arange(len(whole)) - pointers(counts)[whole]
        return Spans(self.series[whole], self.first[whole] + stride * place, np.full(len(whole), size))


def stretches(outline: Outline, series: Sequence[Series], by_time: SplitByTime) -> dict[str, Spans]:
    """The runs of consecutive rows in each split, and in "all". Splits by time fall between episodes."""
    lengths = [len(one.columns[outline.columns[0]]) for one in series]
    labels = [one.split for one in series]
    unsplit = [number for number, label in enumerate(labels) if label is None]
    short = len(unsplit) > 1 and np.median([lengths[number] for number in unsplit]) < FEW_EPISODES * outline.steps
    if short or outline.clocked:
        for number, label in zip(unsplit, _labels(by_time, len(unsplit)), strict=True):
            labels[number] = label
    found: dict[str, list[tuple[int, int, int]]] = {name: [] for name in SPLITS}
    for number, (label, length) in enumerate(zip(labels, lengths, strict=True)):
        if label is None:
            count = max(length // outline.steps, 1)
            label = _labels(by_time, count)[np.minimum(np.arange(length) // outline.steps, count - 1)]
        each = np.broadcast_to(label, length)
        bounds = [0, *(np.flatnonzero(each[1:] != each[:-1]) + 1), length]
        if outline.clocked and len(bounds) > 2:
            raise InputError(f"{printable(series[number].name)} is one episode, so all its rows need the same split.")
        for first, end in pairwise(bounds):
            found[str(each[first])].append((number, first, end - first))
    found["all"] = [(number, 0, length) for number, length in enumerate(lengths)]
    return {name: Spans.of(spans) for name, spans in found.items()}


def _labels(by_time: SplitByTime, count: int) -> np.ndarray:
    positions = by_time(count)
    return np.repeat(SPLITS, [len(positions[name]) for name in SPLITS])


class History:
    """All the series end to end, with their seasonal columns."""

    def __init__(self, simulator: Simulator, series: Sequence[Series], seasons: np.ndarray) -> None:
        outline = simulator.outline
        self.simulator = simulator
        self.series = series
        self.seasons = seasons
        parts = [with_seasons(one.rows(outline), seasons, outline.steps) for one in series]
        # A row with a gap passes with no decision in a process that must go on.
        self.positions = [_usable(part, outline) for part in parts]  # of each series' rows in its file
        self._foresight = _foresight(outline, parts, self.positions)
        parts = [part[kept] for part, kept in zip(parts, self.positions, strict=True)]
        self.ptr = pointers([len(part) for part in parts])
        self.rows = np.concatenate(parts)
        self.gaps = np.isnan(self.rows[:, : len(outline.columns)]).any(axis=1)
        self.timeline = None
        if outline.clocked:
            self.timeline = Timeline.of([_clock(one, outline) for one in series], [one.columns for one in series])

    def located(self, spans: Spans) -> Spans:
        """Spans of the files' rows, as spans of those that are kept."""
        bounds = [
            np.searchsorted(self.positions[s], [first, first + length]) for s, first, length in zip(*spans, strict=True)
        ]
        first, end = np.array(bounds, dtype=np.int64).reshape(-1, 2).T
        return Spans(spans.series, first, end - first).take(np.flatnonzero(end > first))

    def measured(self, spans: Spans) -> Spans:
        """The spans that have no gap. Those of a continuing problem stop at their first."""
        if self.simulator.outline.continuing:
            first = self.ptr[spans.series] + spans.first
            gaps = np.append(np.flatnonzero(self.gaps), len(self.gaps))
            length = np.minimum(spans.length, gaps[np.searchsorted(gaps, first)] - first)
            return spans._replace(length=length).take(np.flatnonzero(length))
        before = pointers(self.gaps)
        first = self.ptr[spans.series] + spans.first
        return spans.take(np.flatnonzero(before[first + spans.length] == before[first]))

    def sizes(self, spans: Spans) -> np.ndarray:
        """[E, visible columns] the median magnitude of a sample of each span's values that are not 0, or else 0."""
        outline = self.simulator.outline
        offsets = (spans.length[:, None] - 1) * np.arange(SAMPLED_ROWS) // (SAMPLED_ROWS - 1)
        rows = self.rows[(self.ptr[spans.series] + spans.first)[:, None] + offsets]
        sizes = np.sort(np.nan_to_num(np.abs(rows[:, :, len(outline.hidden) : len(outline.columns)])), axis=1)
        middle = SAMPLED_ROWS - 1 - (sizes > 0).sum(axis=1, keepdims=True) // 2
        return np.take_along_axis(sizes, middle, axis=1)[:, 0]

    def episodes(self, spans: Spans, seeds: np.ndarray, training: bool = False) -> Episodes:
        """An episode for each span, from the problem's `start`."""
        outline = self.simulator.outline
        if self.timeline is not None:
            timeline = self.timeline.take(spans.series)
            rows = np.zeros((len(seeds), 2 * outline.steps, 0))
            start = self._begun(timeline, seeds if training else None)
            return Episodes(outline, start, np.full(len(seeds), outline.steps), rows, seeds, timeline)
        position = spans.first[:, None] + np.arange(1 - window_of(outline), spans.length.max() + outline.steps)
        inside = (position >= 0) & (position < np.diff(self.ptr)[spans.series, None])
        index = np.where(inside, self.ptr[spans.series, None] + position, 0)
        rows = self.rows[index]
        rows[~inside] = np.nan
        foresight = self._foresight
        if foresight is not None:
            foresight = foresight._replace(place=foresight.place[index[:, window_of(outline) - 1 :]])
        return Episodes(outline, self.simulator.start(len(seeds)), spans.length, rows, seeds, foresight=foresight)

    def _begun(self, timeline: Timeline, seeds: np.ndarray | None) -> State:
        simulator = self.simulator
        if seeds is None:
            count = len(timeline.series)
            return simulator.checked_state(
                simulator.problem.begin(simulator.start(count), timeline, None), count, "begin"
            )
        # One at a time, so that an episode does not depend on what else is in its batch.
        states = []
        for episode, seed in enumerate(seeds):
            state = simulator.problem.begin(
                simulator.start(1), timeline.take(np.array([episode])), np.random.default_rng(seed)
            )
            states.append(simulator.checked_state(state, 1, "begin"))
        return joined(states)


def _usable(rows: np.ndarray, outline: Outline) -> np.ndarray:
    """The positions of the rows to keep. Those after the last whole one are the future, and stay."""
    whole = np.flatnonzero(~np.isnan(rows[:, : len(outline.columns)]).any(axis=1))
    if not outline.continuing or not len(whole):
        return np.arange(len(rows))
    return np.append(whole, np.arange(whole[-1] + 1, len(rows)))


def _foresight(outline: Outline, parts: list[np.ndarray], positions: list[np.ndarray]) -> Foresight | None:
    """With a place for every row that is kept, if any is not."""
    if all(len(kept) == len(part) for part, kept in zip(parts, positions, strict=True)):
        return None
    padding = ((0, outline.steps), (0, 0))
    known = [np.pad(part[:, len(outline.uncertain) :], padding, constant_values=np.nan) for part in parts]
    firsts = pointers([len(part) for part in known])
    places = [first + kept for first, kept in zip(firsts, positions, strict=False)]
    return Foresight(np.concatenate(known), np.concatenate(places))


def _clock(series: Series, outline: Outline) -> np.ndarray:
    title = printable(series.name)
    if series.seconds is None:
        raise InputError(f"{title} has no time column, which a problem with a clock needs.")
    if len(series.seconds) < 2 or (np.diff(series.seconds) < 0).any() or series.seconds[-1] == series.seconds[0]:
        raise InputError(f"{title} needs at least two rows, with times that rise.")
    if not np.isfinite(series.rows(outline)).all():
        raise InputError(f"{title} has a gap. A problem with a clock needs every value.")
    return series.seconds
