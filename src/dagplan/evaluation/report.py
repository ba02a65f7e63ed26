"""Scoring paths against the optimum and the baselines."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, path_rewards
from dagplan.core.schema import Sense
from dagplan.evaluation.baselines import random_rewards
from dagplan.evaluation.partial import Coverage, Measures

WORST = 10  # graphs kept for the table
FIRST = 1  # graphs kept to draw as ordinary cases


class Measurer(Protocol):
    """The part of a task that adds figures of its own."""

    def measure(self, graphs: Packed, paths: Paths) -> dict[str, np.ndarray]: ...

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]: ...

    def remarks(self, statistics: Mapping[str, Mapping[str, float]]) -> list[str]: ...


class Example(NamedTuple):
    """One graph, with each policy's path through it and reward."""

    graph: Packed
    paths: dict[str, Any]  # `Paths`, or a played task's own records
    rewards: dict[str, float]

    @property
    def regret(self) -> float:
        return self.rewards["optimum"] - self.rewards["model"]


class Results(NamedTuple):
    """How "model", "optimum" and the baselines did on G graphs. Where there is no optimum its rewards are NaN."""

    measures: Measures
    paths: Callable[[int], dict[str, Any]]  # of one graph, for an `Example`

    @staticmethod
    def of(graphs: Packed, paths: Mapping[str, Paths], task: Measurer) -> Results:
        measures = {name: task.measure(graphs, p) | {"reward": path_rewards(graphs, p)} for name, p in paths.items()}

        def own(g: int) -> dict[str, Paths]:
            return {
                name: Paths(ptr[g : g + 2] - ptr[g], edges[ptr[g] : ptr[g + 1]] - graphs.edge_ptr[g])
                for name, (ptr, edges) in paths.items()
            }

        return Results(measures | {"random": {"reward": random_rewards(graphs)}}, own)


def _shortfall(rewards: Mapping[str, Any]) -> Any:
    """The model's regret or, where there is no optimum, its reward negated."""
    return np.nan_to_num(rewards["optimum"]) - rewards["model"]


@dataclass
class Tally:
    """The results on some graphs. Tallies from several processes join into exactly what one would have got."""

    parts: dict[tuple[int, int], Measures] = field(default_factory=dict)  # by (batch, rank)
    worst: list[Example] = field(default_factory=list)
    first: list[Example] = field(default_factory=list)

    def add(self, order: tuple[int, int], graphs: Packed, results: Results) -> None:
        self.parts[order] = results.measures
        rewards = {name: measures["reward"] for name, measures in results.measures.items()}

        def example(g: int) -> Example:
            return Example(graphs.take([g]), results.paths(g), {name: float(rewards[name][g]) for name in rewards})

        regret = _shortfall(rewards)
        bar = _shortfall(self.worst[-1].rewards) if len(self.worst) == WORST else -np.inf
        candidates = [example(g) for g in np.argsort(-regret, kind="stable")[:WORST] if regret[g] > bar]
        self.worst = _worst(self.worst + candidates)
        self.first += [example(g) for g in range(min(len(graphs), FIRST - len(self.first)))]


def _worst(examples: list[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: -_shortfall(example.rewards))[:WORST]


@dataclass(frozen=True)
class Report:
    """How every policy did on one split. Rewards are undiscounted, with costs negated."""

    sense: Sense
    rewards: dict[str, np.ndarray]  # [G] for "model", each baseline, then "optimum"
    statistics: dict[str, dict[str, float]]  # a task's own figures, by policy
    worst: list[Example]
    first: list[Example]
    bound: bool = False  # whether "optimum" is only the best that a search found: its measure "exact" is not all true
    coverage: Coverage | None = None  # where rewards may be unobserved; `rewards` is then of the graphs that it scores
    remarks: Sequence[str] = ()  # sentences to print below the scores

    @staticmethod
    def of(tallies: Sequence[Tally], task: Measurer) -> Report:
        by_order = {order: part for tally in tallies for order, part in tally.parts.items()}
        parts = [by_order[order] for order in sorted(by_order)]
        names = ["model", *(name for name in parts[0] if name not in ("model", "optimum")), "optimum"]
        measures = {
            name: {key: np.concatenate([part[name][key] for part in parts]) for key in parts[0][name]} for name in names
        }
        statistics = {name: task.summarise(measures[name]) for name in names if name != "random"}
        worst = _worst([example for tally in tallies for example in tally.worst])
        first = [example for tally in tallies for example in tally.first][:FIRST]
        sense = first[0].graph.schema.sense or "reward"
        rewards = {name: measures[name]["reward"] for name in names}
        statistics = {name: figures for name, figures in statistics.items() if figures}
        bound = not np.all(measures["optimum"].get("exact", True))
        coverage = Coverage.of(measures)
        if coverage is None:
            return Report(sense, rewards, statistics, worst, first, bound, remarks=task.remarks(statistics))
        remarks = [coverage.sentence(sense)]
        if not coverage.scored.any():
            unknown = {name: np.full(len(coverage.scored), np.nan) for name in names}
            errors = {name: {"estimate_error": coverage.error(name)} for name in coverage.errors}
            return Report(sense, unknown, errors, [], [], coverage=coverage, remarks=remarks)
        rewards = {name: values[coverage.scored] for name, values in rewards.items()}
        first = [example for example in first if not math.isnan(example.regret)]
        return Report(sense, rewards, statistics, worst, first, bound, coverage, remarks + task.remarks(statistics))

    @property
    def measured(self) -> bool:
        """Whether enough rewards were observed to say what the paths collect."""
        return self.coverage is None or bool(self.coverage.scored.any())

    @property
    def baselines(self) -> list[str]:
        return list(self.rewards)[1:-1]

    @property
    def has_optimum(self) -> bool:
        return not np.isnan(self.rewards["optimum"]).any()

    @property
    def shortfall(self) -> float:
        """What the best checkpoint has least of: mean regret or, with no optimum, the mean reward negated.

        Where too little was observed for either, it is the error of the model's estimates.
        """
        if not self.measured:
            return float(np.nan_to_num(self.statistics["model"]["estimate_error"]))
        return float(_shortfall(self.rewards).mean())

    def headline(self) -> str:
        if not self.measured:
            return f"estimate error {self.shortfall:.4g}"
        scores = self.scores()
        if self.has_optimum:
            return f"relative regret {scores['relative_regret']:.2%}"
        return f"reward {scores['reward']:.4g}"

    def scores(self, policy: str = "model") -> dict[str, float]:
        """Means over graphs. What is undefined is NaN."""
        reward = self.rewards[policy]
        optimum = self.rewards["optimum"]
        regret = np.maximum(optimum - reward, 0.0)
        size = np.abs(optimum).sum()
        comparable = self.has_optimum and policy != "random"  # "random" is an expectation, not a path.
        return {
            "reward": float(reward.mean()),
            "optimum": float(optimum.mean()),
            "regret": float(regret.mean()),
            "relative_regret": float(regret.sum() / size) if size else math.nan,
            "optimal_share": float((regret <= 1e-9 * np.abs(optimum)).mean()) if comparable else math.nan,
        }

    def scalars(self, split: str) -> dict[str, float]:
        """What is logged, each under "split/name"."""
        scalars = self.scores()
        if not self.has_optimum:
            scalars = {"reward": scalars["reward"]}
        scalars |= {f"baseline_{name}": self.rewards[name].mean() for name in self.baselines}
        if not self.measured:
            scalars = {}
        if self.coverage is not None:
            scalars |= {"observed_share": self.coverage.share, "estimate_error": self.coverage.error()}
        scalars |= self.statistics.get("model", {})
        return {f"{split}/{name}": float(value) for name, value in scalars.items()}

    def summary(self) -> dict[str, Any]:
        """The metrics file's contents. What is undefined is None."""
        summary: dict[str, Any] = {"graphs": len(self.rewards["model"]), **self.scores(), "sense": self.sense}
        for key, score in (("baselines", "reward"), ("baseline_relative_regret", "relative_regret")):
            summary[key] = {name: self.scores(name)[score] for name in self.baselines}
        if self.bound:
            summary["optimum_is_bound"] = True
        if self.coverage is not None:
            summary["graphs"] = len(self.coverage.scored)
            summary["scored_graphs"] = int(self.coverage.scored.sum())
            summary["observed_share"] = self.coverage.share
            summary["estimate_error"] = {name: self.coverage.error(name) for name in self.coverage.errors}
        if self.statistics:
            summary["statistics"] = self.statistics
        return _defined(summary)


def _defined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _defined(item) for key, item in value.items()}
    if not isinstance(value, float | np.floating):
        return value
    return float(value) if math.isfinite(value) else None
