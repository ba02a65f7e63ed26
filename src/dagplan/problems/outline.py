"""What a problem declares, checked. It is all that a checkpoint knows of the problem."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, check_choice, check_range, listing
from dagplan.problems.problem import Problem

MOST_ACTIONS = 256
MOST_STEPS = 10_000
LEARNED_SHARE = 0.75  # of a continuing problem's window: its end is not real
SCHEDULE_COLUMNS = ("graph", "step", "row", "time", "action", "reward")


@dataclass(frozen=True)
class Outline:
    """A problem's actions, fields and columns. Arrays of rows have the `columns` in that order."""

    actions: tuple[float, ...]
    action_names: tuple[str, ...]  # empty where the actions are only numbers
    fields: tuple[str, ...]  # the visible ones
    hidden_fields: tuple[str, ...]
    past: tuple[str, ...]
    current: tuple[str, ...]
    known: tuple[str, ...]
    hidden: tuple[str, ...]  # the hidden columns
    steps: int
    continuing: bool
    clocked: bool

    @staticmethod
    def of(problem: Problem) -> Outline:
        _check_complete(problem)
        hidden = _names(problem, "hidden")
        actions = problem.actions
        names: tuple[str, ...] = ()
        if isinstance(actions, Mapping):
            names = tuple(str(name) for name in actions)
            actions = list(actions.values())
        outline = Outline(
            actions=_action_numbers(actions),
            action_names=names,
            fields=tuple(sorted(name for name in problem.start if name not in hidden)),
            hidden_fields=tuple(sorted(name for name in problem.start if name in hidden)),
            past=_names(problem, "past"),
            current=_names(problem, "current"),
            known=_names(problem, "known"),
            hidden=tuple(name for name in hidden if name not in problem.start),
            steps=int(problem.steps),
            continuing=bool(problem.continuing),
            clocked=problem.clock is not None,
        )
        _check_columns(outline)
        _check_fields(problem, outline)
        return outline

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.hidden + self.past + self.current + self.known

    @property
    def uncertain(self) -> tuple[str, ...]:
        """The columns that have to be forecast. They come first."""
        return self.hidden + self.past + self.current

    @property
    def learned_steps(self) -> float:
        """The steps of a training episode that come before this one are learned from."""
        return LEARNED_SHARE * self.steps if self.continuing else self.steps

    @property
    def sees_its_row(self) -> bool:
        """Whether a decision knows all of its own row."""
        return not (self.hidden or self.past)

    @property
    def labels(self) -> np.ndarray:
        """[A] each action as a schedule shows it."""
        return np.array(self.action_names or self.actions)

    def to_array(self) -> np.ndarray:
        """As bytes of JSON, since a checkpoint's memory holds arrays alone."""
        return np.frombuffer(json.dumps(asdict(self)).encode(), dtype=np.uint8).copy()

    @staticmethod
    def from_array(array: np.ndarray) -> Outline:
        stored = json.loads(array.tobytes())
        stored.update({name: tuple(value) for name, value in stored.items() if isinstance(value, list)})
        return Outline(**stored)

    def check_fits(self, trained: Outline) -> None:
        """Refuse a problem that a model trained on another cannot decide."""
        for name, value in asdict(self).items():
            theirs = getattr(trained, name)
            if value != theirs and name not in ("action_names", "hidden_fields"):
                raise InputError(
                    f"This problem does not fit the model. The model was trained with {name} = {_shown(theirs)}, "
                    f"and the problem has {_shown(value)}."
                )


def _shown(value: Any) -> str:
    return f"({listing(value)})" if isinstance(value, tuple) else str(value)


def _check_complete(problem: Problem) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"A problem must be an instance of a subclass of dagplan.Problem, not {problem!r}.")
    title = type(problem).__name__
    for name in ("actions", "start", "steps"):
        if not hasattr(problem, name):
            raise InputError(f"{title} must set `{name}`.")
    if type(problem).step is Problem.step:
        raise InputError(f"{title} must define step(self, state, action, row).")
    if not isinstance(problem.start, Mapping) or not all(isinstance(name, str) for name in problem.start):
        raise InputError(f'{title}.start must map the names of fields to numbers, as in {{"stock": 0}}.')
    if not isinstance(problem.steps, Integral):
        raise InputError(f"{title}.steps must be a whole number, not {problem.steps!r}.")
    check_range(1, MOST_STEPS, steps=problem.steps)


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real | np.bool_) and math.isfinite(value)


def _action_numbers(actions: Any) -> tuple[float, ...]:
    if not np.iterable(actions) or not all(_is_finite(action) for action in actions):
        raise InputError("actions must be finite numbers, or a mapping from names to them.")
    numbers = np.array(list(actions)).tolist()
    check_range(1, MOST_ACTIONS, **{"The number of actions": len(numbers)})
    if len(set(numbers)) < len(numbers):
        raise InputError(f"actions must differ from each other: {listing(numbers)}.")
    return tuple(numbers)


def _names(problem: Problem, attribute: str) -> tuple[str, ...]:
    names = getattr(problem, attribute)
    if isinstance(names, str):
        return (names,)
    if not np.iterable(names) or not all(isinstance(name, str) for name in names):
        raise InputError(f'{attribute} must be names, as in ("load",), not {names!r}.')
    return tuple(sorted(names))


def _check_columns(outline: Outline) -> None:
    for name in outline.columns:
        if outline.columns.count(name) > 1:
            raise InputError(f"Column {name!r} is named twice. Put it in one of past, current, known and hidden.")
    if not outline.columns:
        raise InputError("The problem names no column. List those that it reads in past, current, known or hidden.")
    if outline.clocked and outline.columns != outline.hidden:
        raise InputError("A problem with a clock has only hidden columns. Keep what its policy may see in the state.")
    if outline.clocked and outline.continuing:
        raise InputError("A problem with a clock cannot be continuing.")


def _check_fields(problem: Problem, outline: Outline) -> None:
    for name, value in problem.start.items():
        if not _is_finite(value):
            raise InputError(f"start[{name!r}] must be a finite number, not {value!r}.")
        if name in SCHEDULE_COLUMNS and name in outline.fields:
            raise InputError(f"A schedule has a column {name!r} of its own. Give that state field another name.")
    if problem.clock is None and type(problem).begin is not Problem.begin:
        raise InputError("begin is only for a problem with a clock. Any other begins at start.")
    if problem.clock is not None:
        check_choice("field for clock", problem.clock, problem.start)
    if not isinstance(problem.merge or {}, Mapping):
        raise InputError('merge must map fields to bin widths, as in {"charge": 0.1}.')
    for name, width in (problem.merge or {}).items():
        check_choice("field in merge", name, problem.start)
        check_range(0, **{f"merge[{name!r}]": width})
