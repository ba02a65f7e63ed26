"""A problem with its data and what was fitted to it: where episodes are cut, run and scored."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.problems import players
from dagplan.problems.episodes import Episodes
from dagplan.problems.fitted import Fitted
from dagplan.problems.history import History, Spans
from dagplan.problems.pool import Pool
from dagplan.problems.running import Player, Runs, following, run
from dagplan.problems.unrolling import hindsight

OWN_NAMES = ("model", "optimum", "random", "constant", "replanning")
KEPT_DECISIONS = 500_000


class Rivals(NamedTuple):
    runs: dict[str, Runs]  # the baselines, then "optimum"
    exact: np.ndarray  # [E] whether the optimum is known to be the best there is


def episodes_of(history: History, stretches: Spans) -> Spans:
    """The whole episodes, or training windows, that follow one another in these stretches and have no gap."""
    outline = history.simulator.outline
    if outline.clocked:
        return stretches
    if outline.continuing:
        return history.measured(stretches).cut(outline.steps)
    return history.measured(stretches.cut(outline.steps))


class Bench:
    """`stretches` has each split's runs of rows."""

    def __init__(self, history: History, stretches: dict[str, Spans], fitted: Fitted) -> None:
        self.history = history
        self.stretches = stretches
        self.fitted = fitted
        self.simulator = history.simulator
        self.outline = history.simulator.outline
        self.lookahead = fitted.lookahead(self.simulator)
        self._rivals: dict[bytes, Rivals] = {}

    @cached_property
    def pool(self) -> Pool:
        real = episodes_of(self.history, self.stretches["train"])
        if self.outline.continuing and not self.fitted.figures.counts_steps:
            stride = max(1, int(self.outline.learned_steps))
            real = self.history.measured(self.stretches["train"]).cut(self.outline.steps, stride)
        return Pool(self.history, real, self.fitted, self.lookahead)

    def episodes(self, spans: Spans) -> Episodes:
        return self.history.episodes(spans, (spans.series << 40 | spans.first).astype(np.uint64))

    def baselines(self, episodes: Episodes) -> dict[str, Player]:
        problem = self.simulator.problem
        rules = problem.rules()
        forecasters = problem.forecasters()
        names = [*OWN_NAMES, *rules, *forecasters]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"A report already has a row called {name!r}. Rename that rule or forecaster.")
        found = {
            "random": players.at_random(episodes.seeds),
            "constant": players.constant(self.outline, np.full(len(episodes), self.fitted.figures.constant)),
        }
        if self.lookahead is not None:
            found["replanning"] = self.lookahead
        for name, forecaster in forecasters.items():
            if self.lookahead is None or not self.outline.uncertain:
                raise InputError(f"The forecaster {name!r} has no use: this problem has no rows to forecast.")
            scenarios = partial(players.users_scenarios, self.outline, name, forecaster)
            found[name] = replace(self.lookahead, scenarios=scenarios, reads_to_the_end=True, _remembered={})
        return found | {name: players.by_rule(self.outline, name, rule) for name, rule in rules.items()}

    def rivals(self, spans: Spans) -> Rivals:
        """The first ones are kept, since every validation scores the same episodes."""
        key = np.stack(spans).tobytes()
        if key in self._rivals:
            return self._rivals[key]
        episodes = self.episodes(spans)
        best = hindsight(self.simulator, episodes)
        contenders = self.baselines(episodes) | {"optimum": following(best.actions, len(self.outline.actions))}
        rivals = Rivals(
            {name: run(self.simulator, episodes, player) for name, player in contenders.items()}, best.exact
        )
        if sum(kept.runs["optimum"].action.size for kept in self._rivals.values()) < KEPT_DECISIONS:
            self._rivals[key] = rivals
        return rivals

    def schedule(self, spans: Spans, names: pa.Array, player: Player) -> pa.Table:
        """A row for each decision. From an episode's first gap on, `step` runs on forecasts and no reward is shown."""
        episodes = self.episodes(spans)
        gaps = episodes.gaps()
        if gaps.any() and self.fitted.forecast is not None:
            episodes = self.fitted.forecast.filled(episodes)
        runs = run(self.simulator, episodes, player)
        decided = np.arange(episodes.longest) < episodes.length[:, None]
        episode, step = decided.nonzero()
        columns = {"graph": names.take(episode), "step": step}
        if not self.outline.clocked:
            columns |= self._places(spans)
        columns["action"] = self.outline.labels[runs.action[decided]]
        columns |= {
            name: runs.state[name][decided] for name in self.simulator.problem.start if name in self.outline.fields
        }
        columns["reward"] = pa.array(runs.reward[decided] + 0.0, mask=gaps.cumsum(axis=1)[decided] > 0)
        return pa.table(columns)

    def _places(self, spans: Spans) -> dict[str, pa.Array]:
        """The columns `row` and, if every series has one, `time`."""
        series = self.history.series
        rows = [self.history.positions[s][first : first + length] for s, first, length in zip(*spans, strict=True)]
        places = {"row": pa.array(np.concatenate(rows))}
        stamps = [one.stamps for one in series if one.stamps is not None]
        if len(stamps) == len(series):
            places["time"] = pa.concat_arrays([stamps[s].take(own) for s, own in zip(spans.series, rows, strict=True)])
        return places

    def names(self, spans: Spans, numbers: np.ndarray) -> list[str]:
        """Its first time or its number, after its series' name if there are several. With a clock, that name."""
        names = []
        for number, series, first in zip(numbers, spans.series, spans.first, strict=True):
            one = self.history.series[series]
            if self.outline.clocked:
                names.append(one.name)
                continue
            start = str(number) if one.stamps is None else one.stamps[self.history.positions[series][first]].as_py()
            names.append(start if len(self.history.series) == 1 else f"{one.name} {start}")
        return names


def best_of(runs: dict[str, Runs]) -> Runs:
    """In each episode, the run that earned most. Where states were merged, a policy may beat the hindsight search."""
    every = list(runs.values())
    winner = np.argmax([one.total for one in every], axis=0)
    chosen = (winner, np.arange(len(winner)))
    state = {name: np.stack([one.state[name] for one in every])[chosen] for name in every[0].state}
    return Runs(np.stack([one.action for one in every])[chosen], np.stack([one.reward for one in every])[chosen], state)
