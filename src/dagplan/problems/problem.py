"""A sequential problem, as its user states it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

# An array for each field or column. All have one length: an entry for each of many states and episodes.
Arrays = Mapping[str, np.ndarray]

# rule(state, recent, ahead) gives [N] actions. `recent` has [N, window] arrays, oldest first, which end with the row
# being decided; `ahead` has [N, steps] arrays of the known columns, which begin with it. What is out of view is NaN.
Rule = Callable[[Arrays, Arrays, Arrays], Any]

# forecaster(recent, ahead) gives, for each column that is not known, [N, steps] values from the row being decided on,
# or [N, steps, K] equally likely ones.
Forecaster = Callable[[Arrays, Arrays], Arrays]


class Problem:
    """A state, a few actions and a time series. Subclass it, set the first three attributes, and write `step`.

    Attributes:
        actions: Numbers, which `step` receives, or a mapping from names to numbers.
        start: The first state: a number for each field.
        steps: Decisions in an episode, which is that many consecutive rows.
        past: Columns that a policy sees up to the row before.
        current: Columns that it sees up to and including this row.
        known: Columns that it sees ahead, to the episode's end.
        hidden: Columns and state fields that `step` uses and no policy sees.
        merge: A bin width for a field. States of one step that share all their bins become one node in training.
            0 keeps a field's values apart, and `math.inf` ignores the field.
        continuing: The process never ends. Episodes are only training windows, `known` reaches `steps` rows ahead,
            and testing and predicting run through without a reset.
        clock: The field that holds the time in seconds, if that passes as the actions decide and not by a row a step.
            `step` then gets a `Timeline` in place of a row, every column is hidden, and each series is one episode.
    """

    actions: Sequence[float] | Mapping[str, float]
    start: Mapping[str, float]
    steps: int
    past: Sequence[str] = ()
    current: Sequence[str] = ()
    known: Sequence[str] = ()
    hidden: Sequence[str] = ()
    merge: Mapping[str, float] | None = None
    continuing: bool = False
    clock: str | None = None

    def step(self, state: Arrays, action: np.ndarray, row: Any) -> tuple[Arrays, np.ndarray]:
        """The next state and the reward. It may read all of `row`, since it only runs on history or on forecasts."""
        raise NotImplementedError

    def allowed(self, state: Arrays, action: np.ndarray) -> np.ndarray:
        """Whether each action may be taken in its state, of which it gets the visible fields."""
        return np.ones(len(action), dtype=bool)

    def begin(self, state: Arrays, timeline: Any, rng: np.random.Generator | None) -> Arrays:
        """With a `clock`, the state at the first decision, from `start`. `rng` is given in training only."""
        return state

    def rules(self) -> Mapping[str, Rule]:
        """Your own rules, by name. Each is scored beside the model."""
        return {}

    def forecasters(self) -> Mapping[str, Forecaster]:
        """Your own forecasters, by name. Re-planning on each is scored beside the model."""
        return {}

    @classmethod
    def as_task(cls) -> type:
        """The task whose problem is `cls()`. This is how `--data.task` takes a problem."""
        from dagplan.problems.task import task_of

        return task_of(cls)
