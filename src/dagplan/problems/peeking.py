"""The central promise, checked for a problem: change what a decision may not see, and its scores stay the same."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dagplan.core.errors import InputError, printable
from dagplan.problems.bench import Bench
from dagplan.problems.episodes import Episodes, Seen
from dagplan.problems.history import History, Series, Spans
from dagplan.problems.running import Moment, Player, Runs, Scorer, run
from dagplan.problems.simulator import State, take
from dagplan.problems.timeline import Timeline

EPISODES = 3  # checked together, so that a leak between episodes shows too
DECISIONS = 4
TOLERANCE = 1e-4


def check_problem(bench: Bench, policy: Any, seed: int) -> None:
    """Raise `InputError` if the policy, a baseline or the problem's own code lets the future through."""
    rng = np.random.default_rng(seed)
    spans = bench.stretches["all"]
    if not bench.outline.clocked:
        spans = bench.history.measured(spans.pieces(bench.outline.steps))
    spans = spans.take(np.flatnonzero(bench.outline.clocked | (spans.length == spans.length.max(initial=0))))
    if not len(spans.first):
        raise InputError("There is no episode without a gap, on which to check the view.")
    spans = spans.take(rng.permutation(len(spans.first))[:EPISODES])
    episodes = bench.episodes(spans)
    steps = sorted({0, *rng.integers(episodes.longest, size=DECISIONS - 1).tolist()})

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        probe = copy.deepcopy(policy).cpu().eval()
        for weights in probe.parameters():  # A correction that starts at zero would hide a leak.
            weights += 0.1 * torch.randn_like(weights)
        players = {"model": probe.player(bench.lookahead)} | bench.baselines(episodes)
        del players["random"]
        runs, moments = _run_and_keep(bench, episodes, players["model"])
        for step in steps:
            _check_step(bench, episodes, runs, step, rng)
            if not bench.outline.clocked:
                _check_scores(bench, spans, players, moments[step], rng)


def _run_and_keep(bench: Bench, episodes: Episodes, player: Player) -> tuple[Runs, list[Moment]]:
    moments = []

    def keeping(seen: Seen) -> Scorer:
        score = player(seen)

        def keep(now: Moment) -> np.ndarray:
            moments.append(now._replace(state=take(now.state, np.arange(len(now.mask))), decision=now.episode))
            return score(now)

        return keep

    return run(bench.simulator, episodes, keeping), moments


def _check_scores(
    bench: Bench, spans: Spans, players: dict[str, Player], now: Moment, rng: np.random.Generator
) -> None:
    """From the series as it was read, so that whatever is derived from it is checked too."""

    def scores(history: History) -> dict[str, np.ndarray]:
        seen = history.episodes(spans, np.zeros(len(spans.first), dtype=np.uint64)).seen(now.step, now.step + 1)
        return {name: player(seen)(now)[0] for name, player in players.items()}

    before = scores(bench.history)
    for secret, series in _disguises(bench, spans, now.step, rng):
        for name, after in scores(History(bench.simulator, series, bench.fitted.seasons)).items():
            if not np.allclose(before[name], after, TOLERANCE, TOLERANCE):
                who = "The model" if name == "model" else f"The baseline {name!r}"
                raise InputError(f"{who} sees what it may not: its scores at step {now.step} move with {secret}.")


def _disguises(bench: Bench, spans: Spans, step: int, rng: np.random.Generator) -> Iterator[tuple[str, list[Series]]]:
    """For each column, the series with other values where the first episode's decision may not see them."""
    outline = bench.outline
    number = spans.series[0]
    positions = bench.history.positions[number]
    row = spans.first[0] + step
    end = spans.first[0] + outline.steps
    if outline.continuing:
        end = np.searchsorted(positions, positions[row] + outline.steps)
    secrets = dict.fromkeys(outline.hidden, (0, "anywhere"))
    secrets |= dict.fromkeys(outline.past, (row, "in its own row or later"))
    secrets |= dict.fromkeys(outline.current, (row + 1, "in later rows"))
    secrets |= dict.fromkeys(outline.known, (end, "beyond what is known ahead"))
    for name, (first, where) in secrets.items():
        series = list(bench.history.series)
        values = np.array(series[number].columns[name], dtype=np.float64)
        changed = positions[first:]
        values[changed] = _other_values(values[changed], rng)
        series[number] = replace(series[number], columns={**series[number].columns, name: values})
        yield f"the column {printable(name)!r} {where}", series


def _other_values(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values * rng.uniform(0.5, 2, len(values)) + rng.random(len(values))


def _check_step(bench: Bench, episodes: Episodes, runs: Runs, step: int, rng: np.random.Generator) -> None:
    """The problem's own code can carry the future into the visible state."""
    simulator = bench.simulator
    state = episodes.start if step == 0 else {name: values[:, step - 1] for name, values in runs.state.items()}

    def outcome(among: np.ndarray, source: Episodes) -> State:
        after, reward = simulator.step(take(state, among), runs.action[among, step], source.row(among, step))
        return {name: values[:1] for name, values in (after | {"reward": reward}).items()}

    first = np.zeros(1, dtype=np.int64)
    alone = outcome(first, episodes)
    moved = _moved(alone, outcome(np.arange(len(episodes)), episodes))
    if moved:
        raise InputError(
            f"step's {moved[0]!r} for one episode moves with the other entries of its arrays, which belong to other "
            "episodes, or is random. Work entry by entry, with no sum, mean or shift along an array."
        )
    clock = simulator.problem.clock
    if clock is None or episodes.timeline is None:
        return
    later = _changed_after(episodes.timeline.only(0), alone[clock][0], rng)
    moved = _moved(simulator.visible(alone), outcome(first, replace(episodes, timeline=later)))
    if moved:
        raise InputError(
            f"The policy sees what it may not: after step {step}, the field {moved[0]!r} moves with the series later "
            f"than {clock!r}. List that field in hidden, or read the timeline only up to the clock."
        )


def _moved(before: State, after: State) -> list[str]:
    return [name for name in before if not np.allclose(before[name], after[name], 1e-7, 1e-9)]


def _changed_after(timeline: Timeline, time: float, rng: np.random.Generator) -> Timeline:
    future = np.append(False, timeline.seconds[:-1] > time)
    values = {name: np.where(future, _other_values(own, rng), own) for name, own in timeline.values.items()}
    return Timeline.of([timeline.seconds], [values])
