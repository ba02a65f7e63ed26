"""A lookahead for any problem: run its own `step` on forecasts, and sweep back over a lattice of states.

    V_s(x) = max over allowed a of  E[ r(x, a, row_s) + V_(s+1)(x') ]

The expectation is over a few scenarios for each row, so a reward that bends is valued at its mean and not at the mean
forecast. Where a row is seen before it is decided, the expectation is outside the maximum. Each decision has a sweep of
its own, on what it can see.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dagplan.problems.episodes import Episodes, Seen
from dagplan.problems.forecast import Scenarios
from dagplan.problems.lattice import Lattice
from dagplan.problems.running import Moment, Scorer
from dagplan.problems.simulator import Simulator, State, take

CALL_SIZE = 30_000  # entries in one call of `step`: more fall out of the cache, and fewer leave Python's overhead
REMEMBERED = 20_000_000  # numbers in the outlooks that are kept


class Outlook(NamedTuple):
    """What the lookahead made of D decisions' views. It holds for whatever state each is in."""

    rows: np.ndarray  # [D, K, columns] scenarios for the row being decided
    weights: np.ndarray  # [K]
    values: np.ndarray  # [D, G] of the lattice's points after that row
    step: np.ndarray  # [D]


@dataclass(frozen=True, eq=False)
class Lookahead:
    simulator: Simulator
    lattice: Lattice
    horizon: int  # rows that are forecast, the decision's own included
    tail: np.ndarray  # [steps + 1, G] what the points are usually worth before each step, for the horizon's end
    scenarios: Callable[[Seen, int], Scenarios]
    _remembered: dict[bytes, Outlook] = field(default_factory=dict)

    def recall(self, seen: Seen) -> Outlook:
        """`outlook`, kept by the view's contents: the model, `replanning` and every validation ask for the same."""
        key = b"".join(hashlib.sha1(part.data, usedforsecurity=False).digest() for part in seen)
        if key in self._remembered:
            return self._remembered[key]
        outlook = self.outlook(seen)
        if sum(kept.rows.size + kept.values.size for kept in self._remembered.values()) < REMEMBERED:
            self._remembered[key] = outlook
        return outlook

    def outlook(self, seen: Seen) -> Outlook:
        outline = self.simulator.outline
        scenarios = self.scenarios(seen, self.horizon)
        known = seen.ahead[:, : self.horizon, : len(outline.known)]
        values = self.tail[np.minimum(seen.step + self.horizon, outline.steps)]
        for stage in reversed(range(seen.step.min() + 1, min(seen.step.max() + self.horizon, outline.steps))):
            ahead = stage - seen.step
            swept = np.flatnonzero((ahead > 0) & (ahead < self.horizon))
            rows = _whole_rows(scenarios.later[swept, ahead[swept] - 1], known[swept, ahead[swept]])
            # Past the end of a file nothing is known, and nothing more can be earned.
            there = ~np.isnan(rows).any(axis=(1, 2))
            swept = swept[there]
            values[swept] = backup(
                self.simulator, self.lattice, stage, rows[there], scenarios.later_weights, values[swept]
            )
        rows = _whole_rows(scenarios.first, known[:, 0])
        current = seen.recent[:, None, -1, len(outline.past) : len(outline.past) + len(outline.current)]
        seen_now = rows[:, :, len(outline.uncertain) - len(outline.current) : len(outline.uncertain)]
        np.copyto(seen_now, current, where=~np.isnan(current))
        return Outlook(rows, scenarios.first_weights, values, seen.step)

    def action_values(self, outlook: Outlook, state: State, mask: np.ndarray, decision: np.ndarray) -> np.ndarray:
        """[N, A] for visible states, each at one `decision` of the outlook. What is not allowed gets -inf."""
        state = self.lattice.completed(state, outlook.step[decision])
        source, action = mask.nonzero()
        q = np.full(mask.shape, -np.inf)
        q[mask] = _expected(self.simulator, self.lattice, take(state, source), action, decision[source], outlook)
        return q

    def __call__(self, seen: Seen) -> Scorer:
        """Re-planning, as a player."""
        outlook = self.recall(seen)

        def score(now: Moment) -> np.ndarray:
            return self.action_values(outlook, now.state, now.mask, now.decision)

        return score


def usual_values(simulator: Simulator, lattice: Lattice, episodes: Episodes) -> np.ndarray:
    """[steps + 1, G] the lattice's values in hindsight, averaged over training episodes."""
    outline = simulator.outline
    tail = np.zeros((outline.steps + 1, lattice.size))
    values = np.zeros((len(episodes), lattice.size))
    for stage in reversed(range(outline.steps)):
        rows = episodes.rows[:, episodes.first + stage, None, : len(outline.columns)]
        values = backup(simulator, lattice, stage, rows, np.ones(1), values)
        tail[stage] = values.mean(axis=0)
    if outline.continuing:
        tail[:] = tail[0]
    return tail


def backup(
    simulator: Simulator, lattice: Lattice, stage: int, rows: np.ndarray, weights: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """[D, G] the lattice's values before a stage, from its scenarios [D, K, columns] and the values after it."""
    if len(weights) > 1 and simulator.outline.sees_its_row:
        apart = rows.reshape(len(values) * len(weights), 1, rows.shape[2])
        each = backup(simulator, lattice, stage, apart, np.ones(1), values.repeat(len(weights), axis=0))
        return weights @ each.reshape(len(values), len(weights), lattice.size)
    points = lattice.states(stage)
    point, action = simulator.mask(points, lattice.size).nonzero()
    count = len(values)
    if not count or not len(point):
        return values
    outlook = Outlook(rows, weights, values, np.zeros(0))
    decision = np.tile(np.arange(count), len(point))
    state = {name: column[point].repeat(count) for name, column in points.items()}
    q = _expected(simulator, lattice, state, action.repeat(count), decision, outlook).reshape(len(point), count)
    every = np.full((lattice.size, len(simulator.actions), count), -np.inf)
    every[point, action] = q
    best = every.max(axis=1)
    # A point from which nothing works is a combination that never occurs. It must not swamp its neighbours.
    works = best > -np.inf
    worst = np.where(works, best, np.inf).min(axis=0)
    return np.where(works, best, np.where(worst < np.inf, worst, 0.0)).T


def _expected(
    simulator: Simulator, lattice: Lattice, state: State, action: np.ndarray, decision: np.ndarray, outlook: Outlook
) -> np.ndarray:
    """[M] the mean over its decision's scenarios of each action's reward and the value that follows."""
    scenarios = len(outlook.weights)
    size = max(1, CALL_SIZE // scenarios)
    q = np.empty(len(action))
    for first in range(0, len(action), size):
        part = slice(first, first + size)
        row = {
            name: outlook.rows[:, :, column][decision[part]].ravel()
            for column, name in enumerate(simulator.outline.columns)
        }
        before = {name: values[part].repeat(scenarios) for name, values in state.items()}
        with np.errstate(all="ignore"):  # Made-up states and rows may be ones that `step` was never meant for.
            after, reward = simulator.imagine(before, action[part].repeat(scenarios), row)
            total = reward + lattice.interpolate(outlook.values, decision[part].repeat(scenarios), after)
            q[part] = total.reshape(-1, scenarios) @ outlook.weights
    q[~np.isfinite(q)] = -np.inf
    return q


def _whole_rows(uncertain: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[D, K, columns] from scenarios [D, K, uncertain] and the known columns [D, known]."""
    return np.concatenate([uncertain, known[:, None].repeat(uncertain.shape[1], axis=1)], axis=2)
