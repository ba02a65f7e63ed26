"""The two DataModules: the user's own graphs, and tasks."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, check_choice
from dagplan.core.registry import TASKS
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Dataset, Graphs, split_by
from dagplan.core.view import Horizon, View
from dagplan.data.base import DataModule
from dagplan.graph.sequences import DAGs, Objects, is_table, refuse_mapping
from dagplan.tables.read import read_tables
from dagplan.tasks.base import Rules


class GraphDataModule(DataModule):
    """Your own graphs.

    Args:
        path: An edges file or a folder of tables. In Python also a pandas frame, a mapping from table names to
            frames, or a list or PyG dataset of `DAG`, `Data` or networkx graphs.
        horizon: How many edges ahead a policy sees the columns that are not known, or "all". Training needs it.
        known: Columns that are visible over the whole graph.
        features: The feature columns to take from tables; by default, all.
        columns: Our column names mapped to yours, such as {source: from, cost: minutes}.
        categorical: Columns of numbers that are really labels.
        split: What to validate, test or predict on, in place of the usual: train, val, test or all.
        batch_size: Graphs in a training step, over all processes. By default 32, or fewer if they are large.
        num_workers: DataLoader workers for each process.
        cache_dir: Where large tables are kept once prepared.
    """

    rules = Rules()
    aliases: Any = None

    def __init__(
        self,
        path: Any,
        horizon: Horizon | None = None,
        known: Sequence[str] | str | None = None,
        features: Sequence[str] | str | None = None,
        columns: Mapping[str, str] | None = None,
        categorical: Sequence[str] | str | None = None,
        split: str | None = None,
        batch_size: int | None = None,
        num_workers: int = 0,
        cache_dir: str | None = None,
    ) -> None:
        super().__init__(batch_size, num_workers, split)
        if horizon is not None:
            View(horizon := int(horizon) if isinstance(horizon, np.integer) else horizon)
        if not is_table(path) and (features is not None or categorical):
            raise InputError("features and categorical apply to tables; these graphs bring their columns with them.")
        self.path, self.horizon, self.known, self.cache_dir = path, horizon, known, cache_dir
        self.reading: dict[str, Any] = {"features": features, "columns": columns, "categorical": categorical or ()}

    def settings(self) -> dict[str, Any]:
        path = Path(self.path).expanduser().resolve() if isinstance(self.path, str | os.PathLike) else None
        return super().settings() | self.reading | {"path": path, "columns": self.reading["columns"] or self.aliases}

    def inherit(self, model: Any) -> tuple[str, ...]:
        if self.reading["columns"] is None and model.columns:
            self.aliases = model.columns
        return model.view.known if self.known is None else ()

    def load(self, like: Schema | None, known: tuple[str, ...], needs_rewards: bool) -> Dataset:
        graphs: Graphs
        notes: tuple[str, ...] = ()
        if is_table(self.path):
            reading = self.reading.copy()
            if like is not None:
                reading.update(features=None, like=like)
            reading["rewards"] = "required" if needs_rewards else "optional"
            tables = read_tables(self.path, **reading, aliases=self.aliases, cache_dir=self.cache_dir)
            graphs, labels, notes = tables.graphs, tables.split, tables.notes
        elif isinstance(self.path, DAGs):
            refuse_mapping(self.reading["columns"])
            graphs, labels = self.path.graphs, self.path.split
        else:
            objects = Objects(self.path, self.reading["columns"], self.aliases)
            graphs, labels = objects.survey()

        rule = "Split by the split column."
        if labels is None:
            rule = "Split 80/10/10 in the order that graphs first appear."
            held_out = (len(graphs) + 5) // 10 if len(graphs) >= 5 else int(len(graphs) >= 3)
            labels = np.repeat(np.arange(len(SPLITS)), [len(graphs) - 2 * held_out, held_out, held_out])
        known = tuple(name for name in known if name.lower() in map(str.lower, graphs.schema.names))
        stated = View.of(graphs.schema, 0, known if self.known is None else self.known)
        view = None if self.horizon is None else View(self.horizon, stated.known)
        return Dataset(split_by(graphs, labels), view, (rule, *notes))


class TaskDataModule(DataModule):
    """A task's graphs: generated, or made from a price file if the task takes a `path`.

    Args:
        task: routing, random, grid, trading, execution, battery, collect, or one that you have registered.
        split: What to validate, test or predict on, in place of the usual: train, val, test or all.
        batch_size: Graphs in a training step, over all processes. By default 32, or fewer if they are large.
        num_workers: DataLoader workers for each process.
        options: The task's own.
    """

    def __init__(
        self,
        task: str = "routing",
        split: str | None = None,
        batch_size: int | None = None,
        num_workers: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(batch_size, num_workers, split)
        kind = TASKS[task]
        for option in options:
            check_choice(f"option of the {task} task", option, [field.name for field in dataclasses.fields(kind)])
        self.name = task
        self.task = self.rules = kind(**options)

    def settings(self) -> dict[str, Any]:
        options = dataclasses.asdict(self.task)
        if options.get("path") is not None:
            options["path"] = Path(options["path"]).expanduser().resolve()
        return super().settings() | options | {"task": self.name}

    def load(self, like: Schema | None, known: tuple[str, ...], needs_rewards: bool) -> Dataset:
        return self.task.load()
