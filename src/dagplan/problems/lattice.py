"""A fixed grid of states, on which the lookahead keeps its values.

The unrolled graph's own nodes will not do: which of them exist depends on the future.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.problems.simulator import State

BUCKETS = 2048


@dataclass(frozen=True, eq=False)
class Lattice:
    """Every combination of the fields' knots. F fields are in the order of their names.

    A field that is hidden, or that only counts the steps, has no knots: it takes its usual value at each step.
    """

    fields: tuple[str, ...]
    knots: np.ndarray  # [F, most] rising, then NaN
    usual: np.ndarray  # [steps, F] the median before each step
    kinds: np.ndarray  # [F] each field's dtype, as the code of its character

    @staticmethod
    def fit(reached: State, step: np.ndarray, favoured: State, free: list[str], most: int) -> Lattice:
        """At most `most` points, spread over the `free` fields of the states `reached` [N] at each `step` [N].

        Knots are closer together among the `favoured` states, which good schedules pass through.
        """
        fields = tuple(sorted(reached))
        distinct = {name: _distinct(reached[name]) for name in free}
        counts = {name: min(len(values), most) for name, values in distinct.items()}
        while np.prod(list(counts.values()), dtype=np.float64) > most:
            counts[max(counts, key=counts.__getitem__)] -= 1
        knots = np.full((len(fields), max([1, *counts.values()])), np.nan)
        for name, count in counts.items():
            if count > 1:
                chosen = _knots(distinct[name], _distinct(favoured[name]), count)
                knots[fields.index(name), : len(chosen)] = chosen
        bounds = np.searchsorted(step, np.arange(1, step[-1] + 1))
        usual = np.zeros((step[-1] + 1, len(fields)))
        for field, name in enumerate(fields):
            usual[:, field] = [np.sort(values)[len(values) // 2] for values in np.split(reached[name], bounds)]
        return Lattice(fields, knots, usual, np.array([ord(reached[name].dtype.char) for name in fields]))

    @cached_property
    def counts(self) -> np.ndarray:
        """[F] knots."""
        return (~np.isnan(self.knots)).sum(axis=1)

    @cached_property
    def axes(self) -> tuple[str, ...]:
        """The fields that have knots."""
        return tuple(name for name, count in zip(self.fields, self.counts, strict=True) if count)

    @property
    def size(self) -> int:
        return int(self.counts[self.counts > 0].prod())

    def states(self, step: int) -> State:
        """[G] the points, before this step."""
        lines = []
        for knots, count, usual in zip(self.knots, self.counts, self.usual[step], strict=True):
            lines.append(knots[:count] if count else [usual])
        grids = np.meshgrid(*lines, indexing="ij")
        return {name: self._typed(name, grid.ravel()) for name, grid in zip(self.fields, grids, strict=True)}

    def completed(self, visible: State, step: np.ndarray) -> State:
        """Visible states [N], with usual values for their hidden fields."""
        hidden = [name for name in self.fields if name not in visible]
        return visible | {name: self._typed(name, self.usual[step, self.fields.index(name)]) for name in hidden}

    def _typed(self, name: str, values: np.ndarray) -> np.ndarray:
        return values.astype(chr(self.kinds[self.fields.index(name)]))

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        return self.knots[self.counts > 0], self.counts[self.counts > 0]

    @cached_property
    def _line(self) -> Line:
        return Line.of(self._grid[0][0, : self.size])

    def interpolate(self, values: np.ndarray, row: np.ndarray, state: State) -> np.ndarray:
        """[N] the value of each state in its `row` [N] of `values` [D, G]. Past the last knot it stays level."""
        if len(self.axes) == 1:
            line = state[self.axes[0]].astype(np.float64, copy=False)
            return _interpolate_line(self._line, values, row, line)
        points = np.empty((len(self.axes), len(row)))
        for axis, name in enumerate(self.axes):
            points[axis] = state[name]
        return _interpolate(*self._grid, values, row, points)


def _distinct(values: np.ndarray) -> np.ndarray:
    values = np.unique(values.astype(np.float64))
    return values[np.diff(values, prepend=-np.inf) > 1e-9 * np.abs(values).max()]


def _knots(distinct: np.ndarray, favoured: np.ndarray, count: int) -> np.ndarray:
    """Values from `distinct`, spaced half by distance and half by how many favoured ones lie between."""
    if len(distinct) <= count:
        return distinct
    place = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    low, high = np.percentile(favoured, [1, 99])
    if high > low:
        place = place + 2 * np.clip((distinct - low) / (high - low), 0, 1)
    position = np.interp(np.linspace(place[0], place[-1], count), place, np.arange(len(distinct)))
    return np.unique(distinct[position.round().astype(int)])


class Line(NamedTuple):
    """The knots of a lattice with one axis, and a table that finds the one below a value with no search."""

    knots: np.ndarray  # [G]
    slopes: np.ndarray  # [G] 1 over the distance to the next knot; 0 at the last
    below: np.ndarray  # [BUCKETS + 1] the last knot before each of the equal buckets between the first and last

    @staticmethod
    def of(knots: np.ndarray) -> Line:
        edges = np.linspace(knots[0], knots[-1], BUCKETS + 1)
        below = np.maximum(knots.searchsorted(edges) - 1, 0)
        return Line(knots.copy(), np.append(1 / np.diff(knots), 0.0), below.astype(np.uint64))


@kernel
def _interpolate_line(line: Line, values: np.ndarray, row: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`_interpolate` for the usual lattice, of one field."""
    knots, slopes, below = line
    last = np.uint64(len(knots) - 1)
    one = np.uint64(1)
    per_bucket = BUCKETS / (knots[-1] - knots[0])
    result = np.empty(len(row))
    low = high = np.uint64(0)
    share = 0.0
    for i in range(len(row)):
        if i == 0 or points[i] != points[i - 1]:
            point = min(points[i], knots[-1]) if points[i] > knots[0] else knots[0]
            low = below[np.uint64((point - knots[0]) * per_bucket)]
            while low < last and knots[low + one] <= point:
                low += one
            high = min(low + one, last)
            share = (point - knots[low]) * slopes[low]
        own = np.uint64(row[i])
        result[i] = (1 - share) * values[own, low] + share * values[own, high]
    return result


@kernel
def _interpolate(
    knots: np.ndarray, counts: np.ndarray, values: np.ndarray, row: np.ndarray, points: np.ndarray
) -> np.ndarray:
    result = np.empty(len(row))
    corner = np.zeros(2 ** len(counts), dtype=np.int64)
    weight = np.ones(2 ** len(counts))
    corners = 1
    for i in range(len(row)):
        # Where the next state does not depend on the row, neighbours are at one point.
        moved = i == 0
        for axis in range(len(counts)):
            moved |= points[axis, i] != points[axis, i - 1]
        if moved:
            corners = 1
            corner[0] = 0
            weight[0] = 1.0
            for axis in range(len(counts)):
                low = 0
                span = counts[axis]
                while span > 1:
                    half = span // 2
                    low += half * (knots[axis, low + half] <= points[axis, i])
                    span -= half
                for c in range(corners):
                    corner[c] = corner[c] * counts[axis] + low
                if low + 1 < counts[axis] and points[axis, i] > knots[axis, low]:
                    share = (points[axis, i] - knots[axis, low]) / (knots[axis, low + 1] - knots[axis, low])
                    for c in range(corners):
                        corner[corners + c] = corner[c] + 1
                        weight[corners + c] = weight[c] * share
                        weight[c] *= 1 - share
                    corners *= 2
        total = 0.0
        for c in range(corners):
            total += weight[c] * values[row[i], corner[c]]
        result[i] = total
    return result
