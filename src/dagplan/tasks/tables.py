"""The user's own graphs, as a task."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.schema import LEVELS, SPLITS, Schema
from dagplan.core.sources import Dataset, Graphs, split_by
from dagplan.core.spec import Spec
from dagplan.core.view import Horizon, View
from dagplan.evaluation.partial import with_coverage
from dagplan.evaluation.report import Results
from dagplan.graph.from_networkx import is_networkx
from dagplan.graph.objects import Objects, refuse_options
from dagplan.graph.sequences import DAGs, is_table
from dagplan.tables.read import read_tables
from dagplan.tasks.base import BaseTask, Chooser, Need
from dagplan.tasks.fingerprints import refuse_trained, remember_training
from dagplan.tasks.giveaways import refuse_giveaways


@dataclass(frozen=True, kw_only=True, eq=False)
class Tables(BaseTask):
    """Your own graphs.

    Args:
        path: An edges file, or a folder of tables.
        horizon: How many edges ahead a policy sees the columns that are not known: a whole number from 0, or all.
        known: Columns that are visible over the whole graph.
        features: The feature columns to take from tables or networkx graphs; by default, all.
        columns: Our column names mapped to yours, such as {source: from, cost: minutes}.
        categorical: Columns of numbers that are really labels.
        partial: Take an empty reward or cost for one that was not observed.
        where: Read only the rows with these values, such as {city: Leeds}.
        encoding: The encoding of text files that are not UTF-8, such as cp1252.
        cache_dir: Where large tables are kept once prepared.
    """

    path: str | None = None  # From Python it may be anything that `GraphDataModule` takes.
    horizon: Horizon | None = None
    known: Sequence[str] | None = None
    features: Sequence[str] | None = None
    columns: Mapping[str, str] | None = None
    categorical: Sequence[str] | None = None
    partial: bool = False
    where: Mapping[str, str] | None = None
    encoding: str | None = None
    cache_dir: str | None = None

    def __post_init__(self) -> None:
        if self.path is None:
            raise InputError("Name your graphs with --data.path, or a task with --data.task or --config oass-routing.")
        if self.horizon is not None:
            View(self.horizon)
        if not is_table(self.path) and (self.where or self.encoding):
            raise InputError("The options where and encoding apply to tables, not to graphs that are already built.")

    def settings(self) -> dict[str, Any]:
        """The model keeps the known columns in its view, and the mapping of names as its aliases."""
        options = super().settings()
        if not isinstance(self.path, str | os.PathLike):
            options["path"] = None
        return {name: value for name, value in options.items() if name not in ("known", "columns", "cache_dir")}

    @classmethod
    def still_apply(cls, stored: Mapping[str, Any], stated: Collection[str], fine_tuning: bool) -> dict[str, Any]:
        if "path" not in stated:
            return dict(stored)
        outdated = ["where", "encoding"]  # They describe the old file.
        if fine_tuning:  # What is visible in new graphs is for the user to say.
            outdated += ["features", "horizon"]
        return {name: value for name, value in stored.items() if name not in outdated}

    def spec(self, dataset: Dataset, schema: Schema, view: View) -> Spec:
        spec = super().spec(dataset, schema, view)
        return replace(spec, aliases=dict(self.columns or {}), memory=remember_training(dataset.splits))

    def check_training(self, sample: Packed, model: Spec | None) -> None:
        """Whoever builds tensors, lists `features` or calls a column known has said that it is visible."""
        if self.features is not None or not _takes_every_column(self.path):
            return
        known = [self.known] if isinstance(self.known, str) else self.known or ()
        named = [*known, *(self.columns or ())]
        if model is not None:
            named += model.schema.names
        refuse_giveaways(sample, named)

    def check_held_out(self, graphs: Graphs, split: str, model: Spec) -> None:
        refuse_trained(graphs, split, model.memory)

    def load(self) -> Dataset:
        return self.load_for(Need())

    def load_for(self, need: Need) -> Dataset:
        graphs, labels, notes, known = self._read(need)
        rule = "Split by the split column."
        if labels is None:
            rule = "Split 80/10/10 in the order that graphs first appear."
            labels = _split_in_order(len(graphs))
        return Dataset(split_by(graphs, labels), self._view(graphs.schema, known, need), (rule, *notes))

    def can_reuse(self, dataset: Dataset, loaded_for: Need, need: Need) -> bool:
        schema = dataset.splits["all"].schema
        if schema.sense is None and need.stage != "predict":
            return False
        if self._aliases(loaded_for) != self._aliases(need):
            return False
        if self.known is None and self._view(schema, None, need) != dataset.view:
            return False
        wanted = _wanted_columns(need)
        if wanted is None:
            return _wanted_columns(loaded_for) is None
        return _kinds(schema) == _kinds(wanted)

    def evaluate(self, policy: Chooser, graphs: Packed) -> Results:
        """With `partial`, only a graph whose every reward was observed has an optimum to be scored against."""
        if not self.partial:
            return super().evaluate(policy, graphs)
        zeros = {name: np.nan_to_num(getattr(graphs, name)) for name in ("edge_reward", "node_reward")}
        measures, paths = super().evaluate(policy, graphs.with_values(**zeros))
        gaps = np.isnan(graphs.node_reward)
        gaps[graphs.edge_index[0][np.isnan(graphs.edge_reward)]] = True
        incomplete = np.logical_or.reduceat(gaps, graphs.node_ptr[:-1])
        for arrays in measures.values():
            arrays["reward"] = np.where(incomplete, np.nan, arrays["reward"])
        regressions = policy.estimates(graphs) * policy.reward_scale
        estimates = {"model": policy.expected_rewards(graphs)}
        estimates |= {"predict_then_solve": regressions[:, 0], "replanning": regressions[:, -1]}
        return Results(with_coverage(measures, graphs, estimates), paths)

    def _read(self, need: Need) -> tuple[Graphs, np.ndarray | None, tuple[str, ...], Sequence[str] | None]:
        """The graphs, each one's position in `SPLITS` if they state it, notes for the user, and the known features."""
        source: Any = self.path
        if isinstance(source, DAGs):
            refuse_options(self.columns, self.features, self.categorical)
            return source.graphs, source.split, (), self.known
        like = _wanted_columns(need)
        if not is_table(source):
            options: dict[str, Any] = {"features": self.features, "categorical": self.categorical or ()}
            if like is not None:
                options = {"like": like}
            objects = Objects(source, self.columns, self._aliases(need), **options)
            graphs, labels = objects.survey()
            return graphs, labels, objects.notes, self.known
        tables = read_tables(
            source,
            features=self.features if like is None else None,
            columns=self.columns,
            aliases=self._aliases(need),
            categorical=self.categorical or (),
            like=like,
            trained=None if need.model is None else need.model.schema,
            rewards="optional" if need.stage == "predict" else "required",
            partial=self.partial,
            encoding=self.encoding,
            where=self.where,
            cache_dir=self.cache_dir,
        )
        known = None if self.known is None else tables.feature_names(self.known)
        return tables.graphs, tables.split, tables.notes, known

    def _aliases(self, need: Need) -> Mapping[str, str]:
        if self.columns is not None or need.model is None:
            return {}
        return need.model.aliases

    def _view(self, schema: Schema, known: Sequence[str] | None, need: Need) -> View | None:
        """Unless `known` is given, a trained model's known columns stay known."""
        if known is None and need.model is not None:
            present = {name.lower() for name in schema.names}
            known = [name for name in need.model.view.known if name.lower() in present]
        checked = View.of(schema, 0, known or ())
        if self.horizon is None:
            return None
        return View(self.horizon, checked.known)


def _takes_every_column(source: Any) -> bool:
    if isinstance(source, list | tuple) and source:
        source = source[0]
    return is_table(source) or is_networkx(source)


def _wanted_columns(need: Need) -> Schema | None:
    """Scoring and planning take the model's columns. Training takes every column, also when it fine-tunes."""
    if need.model is None or need.stage == "fit":
        return None
    return need.model.schema


def _kinds(schema: Schema) -> set[tuple[str, str, bool]]:
    return {(level, column.name, column.categories is None) for level in LEVELS for column in schema.columns(level)}


def _split_in_order(graphs: int) -> np.ndarray:
    """[G] positions in `SPLITS`."""
    held_out = (graphs + 5) // 10
    if graphs in (3, 4):
        held_out = 1
    return np.repeat(np.arange(len(SPLITS)), [graphs - 2 * held_out, held_out, held_out])
