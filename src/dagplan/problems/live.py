"""One decision in a problem, from a state and the rows around it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.policy.live import Odds, shares
from dagplan.policy.units import CERTAIN, FAR, GO_ON
from dagplan.problems.episodes import Seen
from dagplan.problems.fitted import Fitted
from dagplan.problems.live_rows import seen_at
from dagplan.problems.problem import Problem
from dagplan.problems.simulator import Simulator

if TYPE_CHECKING:
    from dagplan.problems.policy import ProblemPolicy

MOST_CHECKED = 16  # problems whose check is remembered
FEWEST_JUDGED = 8  # values of a column. With fewer, a spike could pass for a change of units.


@dataclass(frozen=True, kw_only=True)
class ActionDecision(Odds):
    """`probabilities` are by action, for those that are allowed."""

    action: Any  # its name or, if it has none, its number, as in a schedule
    number: float  # what `Problem.step` takes


def next_action(
    policy: ProblemPolicy,
    problem: Problem,
    state: Mapping[str, float],
    rows: Any,
    row: int | None,
    step: int | None,
    check_units: bool,
) -> ActionDecision:
    """See `ProblemPolicy.next_action`."""
    fitted = policy.fitted
    simulator = _simulator(problem, fitted)
    outline = simulator.outline
    values = _state_values(state, outline.fields)
    seen = seen_at(fitted, rows, row, _checked_step(step, fitted))
    if check_units:
        _check_state_units(fitted, values)
        _check_row_units(fitted, seen)

    # Each field keeps its type, since the problem's code may index by it.
    fields = {}
    if simulator.restricted or fitted.figures.plans:
        fields = {name: np.array(state[name]).reshape(1) for name in outline.fields}
    mask = simulator.allowed(fields, 1)
    scores, to_go = policy.weigh(simulator, fields, values[None], mask, seen)
    allowed = mask[0].nonzero()[0].tolist()
    odds = shares(scores[0].take(allowed).tolist())
    if math.isnan(odds[0]):
        raise InputError("The policy's scores are not numbers: its inputs are extreme, or its training has diverged.")
    best = allowed[odds.index(max(odds))]

    labels = outline.action_names or outline.actions
    expected = None
    if to_go is not None and not outline.continuing and np.isfinite(to_go[0, best]):
        expected = float(to_go[0, best])
    return ActionDecision(
        action=labels[best],
        number=outline.actions[best],
        probabilities={labels[action]: share for action, share in zip(allowed, odds, strict=True)},
        expected_reward=expected,
    )


_checked: dict[tuple[int, int], tuple[Simulator, Fitted]] = {}  # Holding both keeps their ids from being reused.


def _simulator(problem: Problem, fitted: Fitted) -> Simulator:
    """Checking a problem takes longer than deciding, so it is done once."""
    key = (id(problem), id(fitted))
    found = _checked.get(key)
    if found is None:
        found = (Simulator(problem), fitted)
        found[0].outline.check_fits(fitted.outline)
        if len(_checked) >= MOST_CHECKED:
            _checked.clear()
        _checked[key] = found
    return found[0]


def _state_values(state: Mapping[str, float], fields: tuple[str, ...]) -> np.ndarray:
    """[F] float64"""
    try:
        values = np.array([state[name] for name in fields], dtype=np.float64).reshape(len(fields))
    except KeyError:
        raise InputError(f"The state lacks: {listing([name for name in fields if name not in state])}.") from None
    except TypeError, ValueError, IndexError:
        raise InputError(f"The state must map each of these to one number: {listing(fields)}.") from None
    if not np.isfinite(values).all():
        faulty = np.isfinite(values).argmin()
        raise InputError(f"The state's {fields[faulty]!r} must be a finite number, not {values[faulty]}.")
    return values


def _checked_step(step: int | None, fitted: Fitted) -> int:
    outline = fitted.outline
    if outline.continuing:
        return 0
    if not isinstance(step, int | Integral) or not 0 <= step < outline.steps:
        raise InputError(
            f"Give step, the decisions made so far in the episode: from 0 to {outline.steps - 1:,}, not {step!r}."
        )
    return int(step)


def _check_state_units(fitted: Fitted, values: np.ndarray) -> None:
    """One value may well be extreme, so only a certain mistake is refused, such as milliseconds for seconds."""
    count = len(values)
    usual = np.abs(fitted.scaling.state_centre[:count]) + fitted.scaling.state_spread[:count]
    far = np.abs(values) > FAR * CERTAIN * usual
    if far.any():
        field = far.argmax()
        raise _other_units(f"The state's {fitted.outline.fields[field]!r}", values[field], usual[field])


def _check_row_units(fitted: Fitted, seen: Seen) -> None:
    outline = fitted.outline
    for at, name in enumerate(outline.columns[len(outline.hidden) :]):
        sizes = np.abs(seen.recent[0, :, at])
        sizes = sizes[sizes > 0]
        if len(sizes) < FEWEST_JUDGED or np.count_nonzero(seen.recent[0, :, at] == 0) > len(sizes):
            continue
        size = np.median(sizes)
        centre = abs(fitted.scaling.row_centre[at])
        spread = fitted.scaling.row_spread[at]
        # A column that is often near 0 by itself cannot be too small.
        if size > FAR * (centre + spread) or (centre > 2 * spread and size < centre / FAR):
            raise _other_units(f"Column {name!r}", size, max(centre, spread))


def _other_units(what: str, size: float, usual: float) -> InputError:
    return InputError(
        f"{what} looks to be in other units: it is about {size:.3g}, and was about {usual:.3g} in training. "
        f"Convert it. {GO_ON}"
    )
