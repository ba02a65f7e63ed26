"""Forecasts of a problem's unseen columns, by robust least squares on recent rows and on the known columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dagplan.core.packed import pointers
from dagplan.problems.episodes import Episodes, Seen, by_column
from dagplan.problems.outline import Outline
from dagplan.problems.pooling import pooled, pooling
from dagplan.problems.regression import huber_ridge, quantise
from dagplan.problems.scaling import centre_and_spread

TAIL = 3.0  # spreads from the median at which a column's scale turns from linear to logarithmic
FIRST_SCENARIOS = 15  # for the row being decided
LATER_SCENARIOS = 5
FEW_VALUES = 8  # a column with no more distinct values is a flag or a label, and is forecast as one of them
MOST_EXAMPLES = 20_000  # in one regression
HARMONICS = 3


class Scenarios(NamedTuple):
    """What the uncertain columns may hold, at the row of each of D decisions and at the H - 1 rows after it."""

    first: np.ndarray  # [D, K0, uncertain]
    first_weights: np.ndarray  # [K0]
    later: np.ndarray  # [D, H - 1, K, uncertain]
    later_weights: np.ndarray  # [K]


@dataclass(frozen=True, eq=False)
class Forecast:
    """It works on tamed values, which are standardised and logarithmic in their tails. U columns are uncertain.

    Each group of horizons has two regressions: one without the seasonal columns, for the start of a file, and one with.
    The scenarios for a later row are as wide as the error will be when that row is decided, and not as it is now.
    """

    outline: Outline
    centre: np.ndarray  # [columns], the seasonal ones included
    spread: np.ndarray  # [columns]
    bounds: np.ndarray  # [2, U] tamed: no forecast lies outside
    levels: np.ndarray  # [U, FEW_VALUES] the values of a column that has few, or NaN
    coefficients: np.ndarray  # [2, groups, inputs of the decision + inputs of the target row, U]
    widths: np.ndarray  # [U, 4] gives the size of the next row's error
    first_shocks: np.ndarray  # [K0, 1 + U] a weight, then errors in units of that size
    later_shocks: np.ndarray  # [K, 1 + U]

    @staticmethod
    def fit(episodes: Episodes) -> Forecast:
        """From whole training episodes, oldest first."""
        outline = episodes.outline
        rows = episodes.rows[:, episodes.first : episodes.first + outline.steps].reshape(-1, episodes.rows.shape[2])
        centre, spread = centre_and_spread(rows)
        uncertain = rows[:, : len(outline.uncertain)]
        unset = np.zeros(0)
        forecast = Forecast(outline, centre, spread, unset, _levels(uncertain), unset, unset, unset, unset)
        low = uncertain.min(axis=0)
        high = uncertain.max(axis=0)
        floor = np.where(low >= 0, 0.0, 2 * low - high)  # What was never negative will not be.
        forecast = replace(forecast, bounds=forecast.tame(np.stack([floor, 2 * high - low])))
        return forecast._fit_means(episodes)

    def tame(self, values: np.ndarray, first: int = 0) -> np.ndarray:
        """`values` has the columns from position `first` on."""
        columns = slice(first, first + values.shape[-1])
        standard = (values - self.centre[columns]) / (TAIL * self.spread[columns])
        return TAIL * np.arcsinh(standard.astype(np.float32))

    def restore(self, tamed: np.ndarray) -> np.ndarray:
        """[..., U] in the columns' own units."""
        count = tamed.shape[-1]
        standard = np.sinh(np.clip(tamed, *self.bounds).astype(np.float64) / TAIL)
        values = self.centre[:count] + TAIL * self.spread[:count] * standard
        values = np.where(np.abs(values) < 1e-6 * self.spread[:count], 0.0, values)  # Rounding must not cross 0.
        for column, levels in enumerate(self.levels):
            levels = levels[~np.isnan(levels)]
            if len(levels):
                values[..., column] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values[..., column])]
        return values

    def scenarios(self, seen: Seen, horizon: int) -> Scenarios:
        inputs = self._inputs(seen, horizon)
        mean = self._mean(inputs)
        size = self._error_size(mean, inputs.unrest)
        first = mean[:, 0, None] + size[:, 0, None] * self.first_shocks[:, 1:]
        later = mean[:, 1:, None] + size[:, 1:, None] * self.later_shocks[:, 1:]
        return Scenarios(self.restore(first), self.first_shocks[:, 0], self.restore(later), self.later_shocks[:, 0])

    def simulate(self, episodes: Episodes, donors: Episodes) -> Episodes:
        """The episodes as they might have gone: their forecast at the start, plus the errors that a donor's had."""
        steps = self.outline.steps
        own = (slice(None), slice(episodes.first, episodes.first + steps), slice(len(self.outline.uncertain)))
        means = []
        sizes = []
        for batch in (episodes, donors):
            inputs = self._inputs(batch.seen(0, 1), steps)
            means.append(self._mean(inputs))
            sizes.append(self._error_size(means[-1], inputs.unrest))
        errors = (self.tame(donors.rows[own]) - means[1]) * np.clip(sizes[0] / sizes[1], 0.5, 2)
        rows = episodes.rows.copy()
        rows[own] = self.restore(means[0] + errors)
        return replace(episodes, rows=rows)

    def filled(self, episodes: Episodes) -> Episodes:
        """With the gaps in the episodes' own rows forecast, one row after another, so that `step` can run."""
        uncertain = len(self.outline.uncertain)
        columns = len(self.outline.columns)
        episodes = replace(episodes, rows=episodes.rows.copy())
        gaps = episodes.gaps()
        for step in np.flatnonzero(gaps.any(axis=0)).tolist():
            guess = np.tile(self.centre[:columns], (len(episodes), 1))
            guess[:, :uncertain] = self.restore(self._mean(self._inputs(episodes.seen(step, step + 1), 1))[:, 0])
            row = episodes.rows[:, episodes.first + step, :columns]
            np.copyto(row, guess, where=np.isnan(row))
        return episodes

    def _inputs(self, seen: Seen, horizon: int) -> Inputs:
        outline = self.outline
        recent = self.tame(seen.recent, len(outline.hidden))
        # A known column says how unusual a reading was, so where the reading is missing it would mislead.
        readings = len(outline.past) + len(outline.current)
        recent[:, :-1, readings:][np.isnan(recent[:, :-1, :readings]).any(axis=2)] = np.nan
        known = self.tame(by_column(seen.ahead[:, :horizon], np.float64), len(outline.uncertain))
        # A known column that runs out, at the end of a file, is taken to stay as it was.
        for row in range(1, horizon):
            np.copyto(known[:, row], known[:, row - 1], where=np.isnan(known[:, row]))
        targets = [np.nan_to_num(known), np.ones((len(known), horizon, 1), dtype=np.float32)]
        if not outline.continuing:
            turns = np.arange(2 * outline.steps)[:, None] * np.arange(1, HARMONICS + 1) * (2 * np.pi / outline.steps)
            waves = np.concatenate([np.sin(turns), np.cos(turns)], axis=1).astype(np.float32)
            targets.append(waves[seen.step[:, None] + np.arange(horizon)])
        changes = np.abs(np.diff(recent[:, -14:-1, :readings], axis=1))
        unrest = np.pad(np.nan_to_num(changes).mean(axis=1), ((0, 0), (len(outline.hidden), 0)))
        seasoned = ~np.isnan(seen.ahead[:, 0, len(outline.known) :]).any(axis=1)
        return Inputs(pooled(recent[:, ::-1]), np.concatenate(targets, axis=2), unrest, seasoned)

    def _mean(self, inputs: Inputs) -> np.ndarray:
        """[D, H, U] tamed."""
        split = inputs.decision.shape[1]
        group = pooling(self.outline.steps).argmax(axis=1)[: inputs.target.shape[1]]
        mean = np.empty((*inputs.target.shape[:2], self.coefficients.shape[-1]), dtype=np.float32)
        for coefficients, chosen in zip(self.coefficients, (~inputs.seasoned, inputs.seasoned), strict=True):
            from_history = (inputs.decision[chosen] @ coefficients[:, :split])[group]
            from_known = inputs.target[chosen].transpose(1, 0, 2) @ coefficients[group, split:]
            mean[chosen] = (from_history + from_known).transpose(1, 0, 2)
        return mean

    def _error_size(self, mean: np.ndarray, unrest: np.ndarray) -> np.ndarray:
        constant, by_level, by_unrest, least = self.widths.T
        return np.maximum(constant + by_level * mean + by_unrest * unrest[:, None], least)

    def _fit_means(self, episodes: Episodes) -> Forecast:
        outline = self.outline
        # Errors are those of the nearest row that is not seen. Where every column is current, it is the next.
        ahead = int(outline.sees_its_row and outline.steps > 1)
        seen = episodes.seen(0, outline.steps, reach=ahead + 1)
        truth = self.tame(episodes.rows[:, episodes.first :, : len(outline.uncertain)])
        inputs = self._inputs(seen, ahead + 1)
        seen.recent[:, :, len(outline.columns) - len(outline.hidden) :] = np.nan
        seen = seen._replace(ahead=by_column(seen.ahead, np.float64))
        seen.ahead[:, :, len(outline.known) :] = np.nan
        plain = _regress(self._inputs(seen, 1), truth, np.ones_like(inputs.seasoned))
        seasonal = plain
        if seen.ahead.shape[2] > len(outline.known) and inputs.seasoned.mean() > 0.5:
            seasonal = _regress(inputs, truth, inputs.seasoned)
        forecast = replace(self, coefficients=np.stack([plain, seasonal]))

        step, episode = np.divmod(np.arange(len(seen.step)), len(episodes))
        inside = step + ahead < outline.steps
        mean = forecast._mean(inputs)[inside, ahead:]
        errors = truth[episode, step + ahead][inside] - mean[:, 0]
        return forecast._fit_errors(mean, inputs.unrest[inside], errors)

    def _fit_errors(self, mean: np.ndarray, unrest: np.ndarray, errors: np.ndarray) -> Forecast:
        """From forecasts of one row [D, 1, U], and their errors [D, U]."""
        widths = np.zeros((errors.shape[1], 4))
        for column, size in enumerate(np.abs(errors.T)):
            features = np.stack([np.ones(len(size)), mean[:, 0, column], unrest[:, column]], axis=1)
            widths[column, :3] = np.linalg.lstsq(features, size, rcond=None)[0]
            widths[column, 3] = max(0.3 * size.mean(), 1e-6)
        forecast = replace(self, widths=widths)
        shocks = errors / forecast._error_size(mean, unrest)[:, 0]
        unseen = shocks.copy()
        unseen[:, len(self.outline.hidden) + len(self.outline.past) :] = 0
        later = quantise(shocks if self.outline.sees_its_row else unseen, LATER_SCENARIOS)
        return replace(forecast, first_shocks=quantise(unseen, FIRST_SCENARIOS), later_shocks=later)


class Inputs(NamedTuple):
    decision: np.ndarray  # [D, inputs] the recent rows, pooled
    target: np.ndarray  # [D, H, inputs] what is known of each row to be forecast
    unrest: np.ndarray  # [D, U] the mean size of recent changes
    seasoned: np.ndarray  # [D] whether there is history for every seasonal column


def _regress(inputs: Inputs, truth: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """[groups, inputs, U] from the `usable` decisions of whole episodes, whose tamed rows are `truth` [E, T, U]."""
    episodes = len(truth)
    steps = len(usable) // episodes
    step, episode = np.divmod(np.arange(len(usable)), episodes)
    rng = np.random.default_rng(0)
    coefficients: list[np.ndarray] = []
    for members in pooling(steps).T:
        horizons = np.flatnonzero(members)
        # The pairs of a decision and a horizon within its episode are numbered, since they are too many to list.
        first_pair = pointers(usable * np.searchsorted(horizons, steps - step))
        pairs = first_pair[-1]
        if not pairs:  # No usable decision looks this far ahead.
            coefficients.append(coefficients[-1])
            continue
        drawn = rng.choice(pairs, min(pairs, MOST_EXAMPLES), replace=False)
        decision = np.searchsorted(first_pair, drawn, side="right") - 1
        row = step[decision] + horizons[drawn - first_pair[decision]]
        target = inputs.target[row * episodes + episode[decision], 0]
        features = np.concatenate([inputs.decision[decision], target], axis=1)
        age = (episode[decision] + row / steps) / episodes
        coefficients.append(huber_ridge(features, truth[episode[decision], row], age))
    return np.array(coefficients, dtype=np.float32)


def _levels(uncertain: np.ndarray) -> np.ndarray:
    levels = np.full((uncertain.shape[1], FEW_VALUES), np.nan)
    for column, values in enumerate(uncertain.T):
        distinct = np.unique(values)
        if len(distinct) <= FEW_VALUES:
            levels[column, : len(distinct)] = distinct
    return levels
