"""Every call of a problem's own code goes through here, and what it returns is checked."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.problems.outline import Outline
from dagplan.problems.problem import Problem

State = dict[str, np.ndarray]  # [N] for each field


def take(state: State, rows: np.ndarray) -> State:
    return {name: values[rows] for name, values in state.items()}


def stacked(state: State, fields: Sequence[str], count: int) -> np.ndarray:
    """[count, fields] float32, as the networks take it."""
    matrix = np.empty((count, len(fields)), dtype=np.float32)
    for position, name in enumerate(fields):
        matrix[:, position] = state[name]
    return matrix


class Named(dict):
    """Arrays by name, with an explanation for a name that is not there."""

    def __init__(self, arrays: Mapping[str, np.ndarray], complaint: str) -> None:
        super().__init__(arrays)
        self.complaint = complaint

    def __reduce__(self) -> tuple:
        return Named, (dict(self), self.complaint)

    def __missing__(self, name: str) -> NoReturn:
        raise InputError(f"{self.complaint.format(name=repr(name))} There are: {listing(list(self)) or 'none'}.")


class Simulator:
    """A problem's `allowed` and `step`, on actions that are counted from 0."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.outline = Outline.of(problem)
        self.actions = np.array(self.outline.actions)
        self.restricted = type(problem).allowed is not Problem.allowed

    def start(self, count: int) -> State:
        return {name: np.full(count, value) for name, value in self.problem.start.items()}

    def visible(self, state: State) -> State:
        return {name: state[name] for name in self.outline.fields}

    def mask(self, state: State, count: int) -> np.ndarray:
        """[count, A] which actions each state allows."""
        shape = (count, len(self.actions))
        if not self.restricted:
            return np.ones(shape, dtype=bool)
        # A mask that depended on a hidden field would show that field to the policy.
        repeated = {name: state[name].repeat(shape[1]) for name in self.outline.fields}
        visible = Named(repeated, "allowed reads {name}, which is not a visible state field.")
        action = self.actions[None].repeat(count, axis=0).ravel()
        mask = _one_each(self.problem.allowed(visible, action), len(action), "allowed's mask")
        if mask.dtype != bool:
            raise InputError(f"allowed must return true or false for each action, not numbers of type {mask.dtype}.")
        return mask.reshape(shape)

    def allowed(self, state: State, count: int) -> np.ndarray:
        """The mask for states that were really reached, each of which must allow something."""
        mask = self.mask(state, count)
        if self.restricted and not mask.any(axis=1).all():
            stuck = int(mask.any(axis=1).argmin())
            raise InputError(f"allowed leaves no action in the state {_shown(state, stuck)}.")
        return mask

    def imagine(self, state: State, action: np.ndarray, row: Any) -> tuple[State, np.ndarray]:
        """`step` on states or rows that are made up, where what is not finite is for the caller to discard."""
        if isinstance(row, dict):
            row = Named(row, "step reads the column {name}, which is not in past, current, known or hidden.")
        fields = Named(state, "step reads the field {name}, which is not in start.")
        result = self.problem.step(fields, self.actions[action], row)
        if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[0], Mapping):
            raise InputError('step must return the next state and the reward, as in `return {"stock": stock}, -cost`.')
        after = self.checked_state(result[0], len(action), "step")
        reward = _one_each(result[1], len(action), "step's reward")
        return after, reward.astype(np.float64, copy=False)

    def step(self, state: State, action: np.ndarray, row: Any) -> tuple[State, np.ndarray]:
        """The next states, and the rewards [N]. The problem may overwrite the arrays that it is given."""
        after, reward = self.imagine(state, action, row)
        if not np.isfinite(np.concatenate([reward, *after.values()])).all():
            self._refuse_not_finite({"the reward": reward} | after, state, action, row)
        return after, reward

    def checked_state(self, state: Mapping[str, Any], count: int, method: str) -> State:
        fields = self.problem.start
        if state.keys() != fields.keys():
            unknown = [name for name in state if name not in fields]
            if unknown:
                raise InputError(f"{method} returns fields that are not in start: {listing(unknown)}.")
            lacking = [name for name in fields if name not in state]
            raise InputError(f"{method} must return every field of start, and leaves out: {listing(lacking)}.")
        return {name: _one_each(state[name], count, f"{method}'s field {name!r}") for name in fields}

    def _refuse_not_finite(self, results: State, state: State, action: np.ndarray, row: Any) -> None:
        for name, values in results.items():
            faulty = np.flatnonzero(~np.isfinite(values))
            if len(faulty):
                at = faulty[0]
                where = f"the state {_shown(state, at)}"
                if isinstance(row, dict):
                    where += f" and the row {_shown(row, at)}"
                taken = self.outline.labels[action[at]]
                raise InputError(f"step returns {values[at]} for {name}, with the action {taken} in {where}.")


def _one_each(values: Any, count: int, what: str) -> np.ndarray:
    """[count] numbers. A single number stands for all of them."""
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{what} must be numbers, not of type {values.dtype}.")
    if values.shape == (count,):
        return values
    if values.ndim:
        raise InputError(f"{what} has shape {values.shape}, but needs an entry for each state: shape ({count},).")
    return np.full(count, values)


def _shown(arrays: Mapping[str, np.ndarray], at: int) -> str:
    return "(" + listing([f"{name}={values[at]:g}" for name, values in arrays.items()]) + ")"
