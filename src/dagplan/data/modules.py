"""The two ways to make a DataModule: from one's own graphs, and from a task's name."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, check_choice
from dagplan.core.registry import TASKS
from dagplan.core.view import Horizon
from dagplan.data.base import DataModule
from dagplan.tasks.base import BaseTask
from dagplan.tasks.tables import Tables


class GraphDataModule(DataModule):
    """Your own graphs. The options are those of `dagplan.tasks.tables.Tables` and of `DataModule`.

    Args:
        path: An edges file or a folder of tables; a pandas frame, or a mapping from table names to frames; or a list
            or PyG dataset of `DAG`, `Data` or networkx graphs.
        horizon: How many edges ahead a policy sees the columns that are not known, or "all". Training needs it.
        known: Columns that are visible over the whole graph.
    """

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
        **options: Any,
    ) -> None:
        if isinstance(horizon, np.integer):
            horizon = int(horizon)
        options |= {"path": path, "horizon": horizon, "known": known, "features": features}
        options |= {"columns": columns, "categorical": categorical, "cache_dir": cache_dir}
        super().__init__(_make_task(Tables, options), split, batch_size, num_workers)


class TaskDataModule(DataModule):
    """A task's graphs: generated, or made from a file if the task takes a `path`.

    Args:
        task: The name of one that ships with dagplan, or of one that you have registered.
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
        super().__init__(_make_task(task_class(task), options), split, batch_size, num_workers)


def task_class(name: str) -> type[BaseTask]:
    kind = TASKS[name]
    if hasattr(kind, "as_task"):  # It is a Problem.
        kind = kind.as_task()
    if not (isinstance(kind, type) and issubclass(kind, BaseTask)):
        raise InputError(f"The task {name!r} must be a subclass of dagplan.Task or dagplan.Problem.")
    return kind


def _make_task(kind: type[BaseTask], options: Mapping[str, Any]) -> BaseTask:
    accepted = [field.name for field in dataclasses.fields(kind)]
    for option in options:
        check_choice(f"option of the {TASKS.stored_name(kind)} task", option, accepted)
    return kind(**options)
