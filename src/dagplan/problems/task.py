"""A problem as a task: its options, its splits, and its reports."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range, listing, printable
from dagplan.core.packed import Packed
from dagplan.core.schema import SPLITS
from dagplan.core.sources import Dataset, Graphs
from dagplan.core.spec import Spec
from dagplan.core.view import View
from dagplan.evaluation.report import Results
from dagplan.problems.bench import Bench, best_of, episodes_of
from dagplan.problems.fitted import Fitted, fit
from dagplan.problems.history import History, Series, Spans, stretches
from dagplan.problems.imitation import Demonstrations
from dagplan.problems.problem import Problem
from dagplan.problems.records import Record
from dagplan.problems.running import run
from dagplan.problems.seasons import find_seasons
from dagplan.problems.simulator import Simulator
from dagplan.problems.tickets import Tickets, read_tickets
from dagplan.problems.unrolling import training_states
from dagplan.series.files import SeriesFiles, series_files, without_sentinels
from dagplan.tasks.base import MOST_LISTED_NODES, BaseTask, Need

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WATCHED_RUNS = 24  # a continuing problem is validated in about this many runs, side by side, while it trains


@dataclass(frozen=True, kw_only=True)
class ProblemTask(SeriesFiles, BaseTask):
    """A `Problem` on its series. Subclass it for a problem with options or files of its own.

    Args:
        lookahead: Rows that the policy plans ahead on a forecast; by default as many as are affordable. With 0 the
            policy is only a network.
    """

    lookahead: int | None = None

    encoder: ClassVar[str] = "problem"
    world: ClassVar[str] = "problem"
    free_reward_unit: ClassVar[bool] = True

    def __post_init__(self) -> None:
        SeriesFiles.__post_init__(self)
        check_range(0, lookahead=self.lookahead)

    def problem(self) -> Problem:
        raise NotImplementedError

    def read(self, columns: Sequence[str]) -> list[Series]:
        """The series, with these columns: by default those of the file, or of each file in the folder."""
        if self.path is None:
            raise InputError(f"Give the series, with the columns {listing(columns)}, in --data.path.")
        series = []
        for file in series_files(self.path):
            table = without_sentinels(self.read_file(file, columns, needs_time=False, splits=True))
            split = None if table.split is None else np.array(SPLITS)[table.split]
            one = Series(Path(file).name, table.values, split=split, notes=table.notes)
            if table.has_time:
                one = replace(one, seconds=(table.time - table.time[0]).astype(np.float64), stamps=table.stamps)
            series.append(one)
        return series

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.problem())

    @cached_property
    def series(self) -> list[Series]:
        return self.read(self.simulator.outline.columns)

    # Splits

    def load(self) -> Dataset:
        return self.load_for(Need("fit"))

    def can_reuse(self, dataset: Dataset, loaded_for: Need, need: Need) -> bool:
        if (need.stage == "fit") != (loaded_for.stage == "fit"):
            return False
        if need.model is None:
            return loaded_for.model is None
        if need.stage == "fit" and need.model is loaded_for.model:
            return True
        return _fingerprint(need.model.memory) == _fingerprint(dataset.memory)

    def load_for(self, need: Need) -> Dataset:
        trained = None
        if need.model is not None:
            trained = Fitted.from_memory(need.model.memory)
            self.simulator.outline.check_fits(trained.outline)
        memory = need.model.memory if need.model and need.stage != "fit" else self._fit(trained).to_memory()
        bench = self._bench(memory)
        spans = {name: self._scored(bench, name, need.stage == "fit") for name in (*SPLITS, "all")}
        spans["predict"] = bench.stretches["all"]
        if not bench.outline.clocked and not bench.outline.continuing:
            spans["predict"] = spans["predict"].pieces(bench.outline.steps)
        splits: dict[str, Graphs] = {name: Tickets(len(own.first), own.take, bench) for name, own in spans.items()}
        notes = self._notes(bench)
        if need.stage != "fit":
            return Dataset(splits, View(0), notes, memory=memory)
        pool = bench.pool
        splits["train"] = Tickets(len(pool), pool.spans, bench)
        if pool.simulated:
            notes += (f"{len(pool.real.first):,} of the training episodes are real, and the rest are simulated.",)
        return Dataset(splits, View(0), notes, endless=True, memory=memory, batch_size=pool.batch_size)

    def _scored(self, bench: Bench, split: str, fitting: bool) -> Spans:
        if not bench.outline.continuing:
            return episodes_of(bench.history, bench.stretches[split])
        runs = bench.history.measured(bench.stretches[split])
        if split == "val" and fitting:
            windows = runs.length.sum() // (WATCHED_RUNS * bench.outline.steps)
            return runs.pieces(bench.outline.steps * max(int(windows), 2))
        return runs

    @cached_property
    def _stretches(self) -> dict[str, Spans]:
        return stretches(self.simulator.outline, self.series, self.split_by_time)

    def _fit(self, trained: Fitted | None) -> Fitted:
        """Fine-tuning keeps what shapes the networks, and fits the rest again."""
        outline = self.simulator.outline
        training = self._stretches["train"]
        lookahead = self.lookahead
        if trained is not None and not outline.clocked:
            if lookahead is not None and (lookahead > 0) != trained.figures.plans:
                raise InputError("A trained model cannot gain or lose its lookahead. Train a new one.")
            lookahead = lookahead if trained.figures.plans else 0
        if trained is not None:
            seasons = trained.seasons
        else:
            parts = [self.series[s].rows(outline)[first : first + n] for s, first, n in zip(*training, strict=True)]
            seasons = find_seasons(outline, parts)
        history = self._history(seasons)
        episodes = episodes_of(history, history.located(training))
        if not len(episodes.first):
            raise InputError(
                f"The train split has no episode: it needs {outline.steps:,} rows in a row with no empty cell, "
                f"and has {training.length.sum():,} rows in all. {self._split_note()}"
            )
        fitted, vars(self)["_demonstrations"] = fit(history, episodes, lookahead)
        return fitted

    @property
    def demonstrations(self) -> Demonstrations:
        """For a policy with no plan, from the latest fit."""
        return vars(self)["_demonstrations"]

    def bench(self, spec: Spec) -> Bench:
        """This task's data, with what was fitted for that model."""
        return self._bench(spec.memory)

    def _bench(self, memory: Mapping[str, np.ndarray]) -> Bench:
        key = _fingerprint(memory)
        if key not in self._benches:
            fitted = Fitted.from_memory(memory)
            self.simulator.outline.check_fits(fitted.outline)
            history = self._history(fitted.seasons)
            located = {name: history.located(spans) for name, spans in self._stretches.items()}
            self._benches.clear()
            self._benches[key] = Bench(history, located, fitted)
        return self._benches[key]

    def _history(self, seasons: np.ndarray) -> History:
        kept = vars(self).get("_kept_history")
        if kept is None or not np.array_equal(kept.seasons, seasons):
            kept = History(self.simulator, self.series, seasons)
            vars(self)["_kept_history"] = kept
        return kept

    @cached_property
    def _benches(self) -> dict[int, Bench]:
        return {}

    def _split_note(self) -> str:
        if all(one.split is None for one in self.series):
            return self.split_rule
        return "Split as the data says."

    def _notes(self, bench: Bench) -> tuple[str, ...]:
        notes = [self._split_note(), *dict.fromkeys(note for one in self.series for note in one.notes)]
        outline = bench.outline
        gaps = sum(int(np.isnan(one.rows(outline)).any(axis=1).sum()) for one in self.series)
        if gaps:
            fate = "They pass with no decision" if outline.continuing else "Their episodes are not trained on or scored"
            notes.append(f"{gaps:,} rows have an empty cell. {fate}.")
        if bench.lookahead is not None:
            size = bench.lookahead.lattice.size
            notes.append(f"The lookahead forecasts {bench.lookahead.horizon:,} rows, for {size:,} states.")
        notes.append(f"Training merges states so as to keep at most {training_states(self.simulator)} a step.")
        return tuple(notes)

    def describe(self) -> list[str]:
        outline = self.simulator.outline
        groups = {
            "the state": outline.fields,
            "up to the row before": outline.past,
            "up to this row": outline.current,
            "ahead": outline.known,
            "never": outline.hidden + outline.hidden_fields,
        }
        return ["A policy sees", *(f"  {when}: {listing(names)}" for when, names in groups.items() if names)]

    # Scores and schedules

    def evaluate(self, policy: Any, graphs: Packed) -> Results:
        bench = self.bench(policy.spec)
        spans, _ = read_tickets(graphs)
        episodes = bench.episodes(spans)
        rivals = bench.rivals(spans)
        runs = {"model": run(self.simulator, episodes, policy.player(bench.lookahead))} | rivals.runs
        runs["optimum"] = best_of({"optimum": runs["optimum"]} | runs)
        measures = {name: {"reward": own.total, "series": spans.series} for name, own in runs.items()}
        measures["optimum"]["exact"] = rivals.exact

        def records(episode: int) -> dict[str, Record]:
            return {name: Record.of(episodes, runs[name], episode) for name in ("model", "optimum")}

        return Results(measures, records)

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        """The mean reward in each subfolder."""
        folders = np.array([_subfolder(self.series[series].name) for series in measures["series"]])
        named = [folder for folder in np.unique(folders) if folder]
        return {f"reward_{printable(folder)}": float(measures["reward"][folders == folder].mean()) for folder in named}

    def predict(self, policy: Any, graphs: Packed) -> pa.Table:
        bench = self.bench(policy.spec)
        return bench.schedule(read_tickets(graphs)[0], graphs.graph_names(), policy.player(bench.lookahead))

    def own_view_check(self, policy: Any, seed: int) -> bool:
        from dagplan.problems.peeking import check_problem

        check_problem(self.bench(policy.spec), policy, seed)
        return True

    def route(self, graph: Packed, path: Any) -> list[str]:
        labels = [str(label) for label in self.simulator.outline.labels[path.action[:MOST_LISTED_NODES]]]
        return labels + ["…"] * (len(path.action) > MOST_LISTED_NODES)

    def draw(self, figure: Figure, graph: Packed, paths: Mapping[str, Any]) -> None:
        from dagplan.problems.plots import draw_episode

        draw_episode(figure, self.simulator.problem, graph.graph_names()[0].as_py(), paths)

    def draw_split(self, figure: Figure, rewards: Mapping[str, np.ndarray]) -> None:
        from dagplan.problems.plots import draw_scores

        draw_scores(figure, rewards)


def task_of(kind: type[Problem]) -> type[ProblemTask]:
    """A task with the problem's name, which is the name that a checkpoint keeps."""

    def problem(self: ProblemTask) -> Problem:
        try:
            inspect.signature(kind).bind()
        except TypeError:
            raise InputError(f"{kind.__name__} must be made with no arguments. Give them defaults.") from None
        return kind()

    return type(kind.__name__, (ProblemTask,), {"problem": problem, "__doc__": ProblemTask.__doc__})


def _fingerprint(memory: Mapping[str, np.ndarray]) -> int:
    return hash(tuple((name, memory[name].tobytes()) for name in sorted(memory)))


def _subfolder(name: str) -> str:
    return "/".join(part for part in PurePosixPath(name).parent.parts if part.lower() not in SPLITS)
