"""The tasks, by name. Each is one file; `register_task` adds another."""

import importlib
from collections.abc import Callable
from typing import TypeVar

from dagplan.core.errors import check_choice
from dagplan.tasks.base import Task

SHIPPED = ("battery", "collect", "execution", "grid", "random", "routing", "trading")

_TASKS: dict[str, type[Task]] = {}
T = TypeVar("T", bound=type[Task])


def register_task(name: str) -> Callable[[T], T]:
    """A class decorator that makes a `Task` available as `TaskDataModule(name)` and `--data.task name`."""

    def register(task: T) -> T:
        _TASKS[name] = task
        return task

    return register


def task_class(name: str) -> type[Task]:
    check_choice("task", name, sorted({*SHIPPED, *_TASKS}))
    if name not in _TASKS:
        importlib.import_module(f"dagplan.tasks.{name}")
    return _TASKS[name]
