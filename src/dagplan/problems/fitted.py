"""What is learned of a problem from its training split before any network is trained. A checkpoint keeps it."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.packed import pointers
from dagplan.core.recurrences import optimum
from dagplan.problems import players
from dagplan.problems.episodes import Episodes, Seen
from dagplan.problems.forecast import Forecast
from dagplan.problems.history import History, Spans
from dagplan.problems.imitation import Demonstrations
from dagplan.problems.lattice import Lattice
from dagplan.problems.lookahead import Lookahead, usual_values
from dagplan.problems.outline import Outline
from dagplan.problems.running import Runs, following, run
from dagplan.problems.scaling import Scaling
from dagplan.problems.simulator import Simulator, State, stacked, take
from dagplan.problems.unrolling import Unrolled, hindsight, training_states, unroll

PROBED_EPISODES = 64  # are unrolled to see what states and rewards there are, or fewer if they are long
PROBED_DECISIONS = 3500
SCALED_STATES = 10_000  # of theirs, from which the scaling is fitted
FORECAST_CELLS = 6_000_000  # decisions times steps, on which the forecast is fitted
CONSTANT_DECISIONS = 50_000  # that are run side by side, to find the best constant action
WARM_UPS = 3  # windows through which a continuing process runs to find its usual states

# The lookahead's work is counted in entries of `step`'s arrays, each of which takes some 15 ns.
WORK = 700_000_000  # for all the rows
LEAST_WORK = 2500  # for one decision
MOST_WORK = 40_000
LEAST_POINTS = 16  # of the lattice
MOST_POINTS = 256
LONG_HORIZON = 48  # rows; one that is longer is cut back if that changes no plan
SHORTEST_HORIZON = 12
PROBED_HORIZONS = 12  # episodes, and steps in each, at which that is tried
NEGLIGIBLE = 0.01  # of a typical wrong turn


class Figures(NamedTuple):
    reward_scale: float  # what a typical wrong turn loses
    constant: int  # the position of the best constant action
    decisions: int  # in the training split
    nodes: int  # in an unrolled episode
    counts_steps: bool  # whether some field only counts the steps, so that windows must keep their phase
    horizon: int  # rows that the lookahead forecasts; 0 if there is none
    plans: bool  # whether the lookahead is the policy's first guess, and not only a baseline


@dataclass(frozen=True, eq=False)
class Fitted:
    outline: Outline
    figures: Figures
    seasons: np.ndarray
    scaling: Scaling
    starts: State  # the states in which a continuing problem's training windows begin
    forecast: Forecast | None = None  # These three are the lookahead's. A problem with a clock has none.
    lattice: Lattice | None = None
    tail: np.ndarray | None = None

    def lookahead(self, simulator: Simulator) -> Lookahead | None:
        if self.forecast is None or self.lattice is None or self.tail is None:
            return None
        return Lookahead(simulator, self.lattice, self.figures.horizon, self.tail, self.forecast.scenarios)

    def to_memory(self) -> dict[str, np.ndarray]:
        memory = {"outline": self.outline.to_array(), "seasons": self.seasons}
        groups = {"figures": self.figures._asdict(), "scaling": _arrays(self.scaling), "starts": self.starts}
        if self.tail is not None:
            groups |= {"forecast": _arrays(self.forecast), "lattice": _arrays(self.lattice)}
            memory["tail"] = self.tail
        for group, values in groups.items():
            memory |= {f"{group}.{name}": np.array(value) for name, value in values.items()}
        return memory

    @staticmethod
    def from_memory(memory: Mapping[str, np.ndarray]) -> Fitted:
        def group(name: str) -> dict[str, Any]:
            return {key.partition(".")[2]: value for key, value in memory.items() if key.startswith(f"{name}.")}

        try:
            outline = Outline.from_array(memory["outline"])
            figures = Figures(**{name: value.item() for name, value in group("figures").items()})
            fitted = Fitted(outline, figures, memory["seasons"], Scaling(**group("scaling")), group("starts"))
            if "tail" not in memory:
                return fitted
            lattice = Lattice(tuple(sorted(outline.fields + outline.hidden_fields)), **group("lattice"))
            return replace(
                fitted, forecast=Forecast(outline, **group("forecast")), lattice=lattice, tail=memory["tail"]
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The checkpoint's description of its problem is damaged ({error}).") from None


def _arrays(record: Any) -> dict[str, np.ndarray]:
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def fit(history: History, training: Spans, lookahead: int | None) -> tuple[Fitted, Demonstrations | None]:
    """From the training episodes. `lookahead` is the task's option. A policy with no plan gets demonstrations."""
    simulator = history.simulator
    outline = simulator.outline
    probe = _episodes(history, training.spaced(min(PROBED_EPISODES, max(PROBED_DECISIONS // outline.steps, 4))))
    graph = unroll(simulator, probe)
    counters = _counters(graph)
    if outline.continuing:
        for _ in range(WARM_UPS):
            probe = replace(probe, start=_carried_over(_best_runs(simulator, probe), bool(counters)))
        graph = unroll(simulator, probe)

    examples = probe
    if not outline.clocked:
        examples = _episodes(history, training.spaced(max(FORECAST_CELLS // outline.steps**2, 4)))
    rows = examples.rows[:, examples.first : examples.first + outline.steps, len(outline.hidden) :]
    sampled = np.random.default_rng(0).permutation(len(graph.step))[:SCALED_STATES]
    states = stacked(take(graph.state, sampled), outline.fields, len(sampled)).astype(np.float64)
    figures = Figures(
        reward_scale=_typical_wrong_turn(graph),
        constant=_best_constant(simulator, _episodes(history, training.spaced(256))),
        decisions=len(training.first) * outline.steps,
        nodes=len(graph.step) // len(probe),
        counts_steps=bool(counters),
        horizon=0,
        plans=False,
    )
    fitted = Fitted(outline, figures, history.seasons, Scaling.fit(states, np.concatenate(rows)), probe.start)
    shown = None
    if outline.clocked or lookahead == 0:
        shown = Demonstrations.of(probe, graph, figures.reward_scale)
    if outline.clocked:
        return fitted, shown

    forecast = Forecast.fit(examples)
    work = np.clip(WORK // len(history.rows), LEAST_WORK, MOST_WORK)
    free = [name for name in outline.fields if outline.continuing or name not in counters]
    # Where a row is not seen, a fine lattice is worth more than a long view. Where it is, a long view comes first,
    # and scenarios only if there is work to spare.
    wanted = min(outline.steps, LONG_HORIZON if outline.sees_its_row else SHORTEST_HORIZON)
    best = _best_runs(simulator, probe)
    coarse = Lattice.fit(graph.state, graph.step, best.state, free, 2 * LEAST_POINTS)
    if outline.sees_its_row and coarse.size * len(outline.actions) * len(forecast.later_shocks) * wanted > work:
        forecast = replace(forecast, later_shocks=forecast.first_shocks)
    per_point = len(outline.actions) * len(forecast.later_shocks)
    points = int(np.clip(work // (per_point * wanted), LEAST_POINTS, MOST_POINTS))
    lattice = Lattice.fit(graph.state, graph.step, best.state, free, points)
    if outline.continuing:
        lattice.usual[:] = lattice.usual[-1]
    horizon = min(lookahead or max(int(work // (per_point * lattice.size)), 4), outline.steps)
    tail = usual_values(simulator, lattice, probe)
    if not lookahead:
        longest = Lookahead(simulator, lattice, horizon, tail, forecast.scenarios)
        horizon = _sufficient_horizon(longest, probe, figures.reward_scale)
    figures = figures._replace(horizon=horizon, plans=lookahead != 0)
    return replace(fitted, figures=figures, forecast=forecast, lattice=lattice, tail=tail), shown


def _sufficient_horizon(longest: Lookahead, probe: Episodes, reward_scale: float) -> int:
    """The shortest at which states compare as they do at the longest. Most problems forget their state in time."""
    if longest.horizon <= LONG_HORIZON:
        return longest.horizon
    few = probe.take(np.arange(min(len(probe), PROBED_HORIZONS)))
    steps = np.linspace(0, probe.longest, PROBED_HORIZONS, endpoint=False).astype(int)
    views = [few.seen(step, step + 1) for step in steps]
    seen = Seen(*map(np.concatenate, zip(*views, strict=True)))
    values = longest.outlook(seen).values

    def suffices(horizon: int) -> bool:
        shorter = replace(longest, horizon=horizon).outlook(seen).values
        return bool(np.ptp(shorter - values, axis=1).max() <= NEGLIGIBLE * reward_scale)

    least = enough = SHORTEST_HORIZON
    while enough < longest.horizon and not suffices(enough):
        least = enough + 1
        enough = min(enough + enough // 2, longest.horizon)
    return least + bisect_left(range(least, enough), True, key=suffices)


def _episodes(history: History, spans: Spans) -> Episodes:
    return history.episodes(spans, np.arange(len(spans.first), dtype=np.uint64), training=True)


def _best_runs(simulator: Simulator, episodes: Episodes) -> Runs:
    actions = hindsight(simulator, episodes, training_states(simulator)).actions
    return run(simulator, episodes, following(actions, len(simulator.actions)))


def _carried_over(runs: Runs, keep_phase: bool) -> State:
    """Each run's state goes to the next episode. It is taken from before the end, where a schedule sells up."""
    step = -1 if keep_phase else runs.action.shape[1] // 2
    return {name: np.roll(values[:, step], 1) for name, values in runs.state.items()}


def _counters(graph: Unrolled) -> list[str]:
    """The fields that change from step to step, and never between the states of one step."""
    first = np.searchsorted(graph.step, graph.step)
    return [
        name for name, values in graph.state.items() if (values == values[first]).all() and (values != values[0]).any()
    ]


def _typical_wrong_turn(graph: Unrolled) -> float:
    """The median, over nodes, of what a random action loses against the best one."""
    counts = graph.mask.sum(axis=1)
    offsets = pointers(np.append(counts, 0))
    best = optimum(offsets, graph.target, graph.reward, 1.0)
    lost = best[:-1] - np.bincount(graph.source, graph.reward + best[graph.target]) / counts
    lost = lost[lost > 1e-9 * np.abs(best).max()]
    return float(np.median(lost)) if len(lost) else 1.0


def _best_constant(simulator: Simulator, episodes: Episodes) -> int:
    actions = np.arange(len(simulator.actions))
    together = max(1, CONSTANT_DECISIONS // (len(episodes) * episodes.longest))
    totals: list[float] = []
    for first in range(0, len(actions), together):
        tried = actions[first : first + together]
        copies = episodes.take(np.tile(np.arange(len(episodes)), len(tried)))
        runs = run(simulator, copies, players.constant(simulator.outline, tried.repeat(len(episodes))))
        totals.extend(runs.total.reshape(len(tried), -1).sum(axis=1))
    return int(np.argmax(totals))
