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

from dagplan.core.jit import kernel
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
    reads_to_the_end: bool = False  # whether `scenarios` may read the known columns beyond the horizon
    _remembered: dict[bytes, Outlook] = field(default_factory=dict)

    def recall(self, seen: Seen) -> Outlook:
        """`outlook`, kept by the view's contents: the model, `replanning` and every validation ask for the same."""
        if not self.reads_to_the_end:
            seen = seen._replace(ahead=seen.ahead[:, : self.horizon])
        key = b"".join(hashlib.sha1(part.ravel("K").data, usedforsecurity=False).digest() for part in seen)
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
    points = lattice.states(stage)
    point, action = simulator.mask(points, lattice.size).nonzero()
    if not len(values) or not len(point):
        return values
    choices = take(points, point)
    size = max(1, CALL_SIZE // (len(point) * len(weights)))
    before = np.empty(values.shape)
    for first in range(0, len(values), size):
        part = slice(first, first + size)
        own = rows[part].reshape(-1, rows.shape[2])
        state = {name: column.repeat(len(own)) for name, column in choices.items()}
        decision = np.tile(np.arange(len(own)) // len(weights), len(point))
        row = np.tile(own.T, len(point))
        totals = _totals(simulator, lattice, state, action.repeat(len(own)), row, values[part], decision)
        if simulator.outline.sees_its_row:
            best = _best_at_points(totals.reshape(len(point), -1), point, lattice.size)
            before[part] = _mean(best, weights).reshape(lattice.size, -1).T
        else:
            before[part] = _best_at_points(_mean(totals, weights).reshape(len(point), -1), point, lattice.size).T
    return before


@kernel
def _best_at_points(q: np.ndarray, point: np.ndarray, points: int) -> np.ndarray:
    """[G, N] the best finite value in q [M, N] among each point's actions. `point` [M] says whose they are."""
    best = np.full((points, q.shape[1]), -np.inf)
    for choice in range(len(q)):
        own = best[point[choice]]
        for i, value in enumerate(q[choice]):
            own[i] = value if own[i] < value < np.inf else own[i]
    # A point from which nothing works is a combination that never occurs. It must not swamp its neighbours.
    worst = np.full(q.shape[1], np.inf)
    for own in best:
        for i, value in enumerate(own):
            worst[i] = value if -np.inf < value < worst[i] else worst[i]
    worst[worst == np.inf] = 0.0
    for own in best:
        for i, value in enumerate(own):
            own[i] = value if value > -np.inf else worst[i]
    return best


def _expected(
    simulator: Simulator, lattice: Lattice, state: State, action: np.ndarray, decision: np.ndarray, outlook: Outlook
) -> np.ndarray:
    """[M] the mean over its decision's scenarios of each action's reward and the value that follows."""
    scenarios = len(outlook.weights)
    size = max(1, CALL_SIZE // scenarios)
    q = np.empty(len(action))
    for first in range(0, len(action), size):
        part = slice(first, first + size)
        row = outlook.rows.take(decision[part], axis=0).reshape(-1, outlook.rows.shape[2]).T.copy()
        before = {name: values[part].repeat(scenarios) for name, values in state.items()}
        taken = action[part].repeat(scenarios)
        totals = _totals(simulator, lattice, before, taken, row, outlook.values, decision[part].repeat(scenarios))
        q[part] = _mean(totals, outlook.weights)
    q[~np.isfinite(q)] = -np.inf
    return q


@np.errstate(all="ignore")  # Made-up states and rows may be ones that `step` was never meant for.
def _totals(
    simulator: Simulator,
    lattice: Lattice,
    state: State,
    action: np.ndarray,
    row: np.ndarray,
    values: np.ndarray,
    decision: np.ndarray,
) -> np.ndarray:
    """[N] each action's reward on its `row` [columns, N], plus the `values` [D, G] of where it leads."""
    after, reward = simulator.imagine(state, action, dict(zip(simulator.outline.columns, row, strict=True)))
    return reward + lattice.interpolate(values, decision, after)


@np.errstate(all="ignore")
def _mean(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[N] over the scenarios of [N * K]."""
    return totals.reshape(-1, len(weights)) @ weights


def _whole_rows(uncertain: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[D, K, columns] from scenarios [D, K, uncertain] and the known columns [D, known]."""
    return np.concatenate([uncertain, known[:, None].repeat(uncertain.shape[1], axis=1)], axis=2)
