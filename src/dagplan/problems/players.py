"""The baselines, as players: each gets a decision's view and its visible state, and nothing else."""

from functools import partial

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.problems.episodes import Seen
from dagplan.problems.forecast import Scenarios
from dagplan.problems.outline import Outline
from dagplan.problems.problem import Forecaster, Rule
from dagplan.problems.running import Moment, Player, Scorer
from dagplan.problems.simulator import Named


def at_random(seeds: np.ndarray) -> Player:
    """Any allowed action, equally. Each episode has its own generator, from `seeds` [E]."""
    generators = [np.random.default_rng(seed) for seed in seeds]

    def score(now: Moment) -> np.ndarray:
        return np.array([generators[episode].random(now.mask.shape[1]) for episode in now.episode])

    return lambda seen: score


def nearest(outline: Outline, wanted: np.ndarray) -> np.ndarray:
    """[N, A] scores that choose each `wanted` number [N] or, where it is not allowed, the nearest one that is."""
    return -np.abs(np.array(outline.actions, dtype=np.float64) - wanted[:, None])


def constant(outline: Outline, actions: np.ndarray) -> Player:
    """One action [E] throughout each episode, by its position."""
    scores = nearest(outline, np.array(outline.actions)[actions])
    return lambda seen: lambda now: scores[now.episode]


def by_rule(outline: Outline, name: str, rule: Rule) -> Player:
    """A user's rule, which may answer with actions' numbers or their names."""

    def score(seen: Seen, now: Moment) -> np.ndarray:
        state = Named({field: values.copy() for field, values in now.state.items()}, _OUT_OF_VIEW)
        chosen = np.asarray(rule(state, *named_view(outline, seen.recent[now.decision], seen.ahead[now.decision])))
        if chosen.dtype.kind in "UO":
            numbers = dict(zip(outline.action_names, outline.actions, strict=False))
            chosen = np.array([numbers.get(label, np.nan) for label in chosen.ravel()]).reshape(chosen.shape)
        if chosen.shape not in ((), now.episode.shape) or not np.isfinite(chosen).all():
            known = outline.labels.tolist()
            raise InputError(f"The rule {name!r} must give each state one of the actions: {listing(known)}.")
        return nearest(outline, np.broadcast_to(chosen, now.episode.shape))

    def player(seen: Seen) -> Scorer:
        return partial(score, seen)

    return player


_OUT_OF_VIEW = "A rule or forecaster reads {name}, which is not in its view."


def named_view(outline: Outline, recent: np.ndarray, ahead: np.ndarray) -> tuple[Named, Named]:
    """The arrays of `Seen` by column, as rules and forecasters get them."""
    visible = outline.past + outline.current + outline.known
    return (
        Named({name: recent[:, :, column].copy() for column, name in enumerate(visible)}, _OUT_OF_VIEW),
        Named({name: ahead[:, :, column].copy() for column, name in enumerate(outline.known)}, _OUT_OF_VIEW),
    )


def users_scenarios(outline: Outline, name: str, forecaster: Forecaster, seen: Seen, horizon: int) -> Scenarios:
    """A user's forecasts, for the lookahead."""
    forecasts = forecaster(*named_view(outline, seen.recent, seen.ahead))
    shape = (len(seen.step), outline.steps)
    columns = []
    for column in outline.uncertain:
        values = np.asarray(forecasts.get(column, ()), dtype=np.float64)
        if values.shape[:2] != shape or values.ndim > 3:
            raise InputError(f"The forecaster {name!r} must give {column!r} the shape {shape}, not {values.shape}.")
        if not np.isfinite(values[:, 0]).all():
            raise InputError(f"The forecaster {name!r} gives values of {column!r} that are not finite.")
        columns.append(values.reshape(*shape, -1)[:, :horizon])
    if len({values.shape[2] for values in columns} - {1}) > 1:
        raise InputError(f"The forecaster {name!r} must give every column the same number of scenarios, or one.")
    rows = np.stack(np.broadcast_arrays(*columns), axis=3)
    weights = np.full(rows.shape[2], 1 / rows.shape[2])
    return Scenarios(rows[:, 0], weights, rows[:, 1:], weights)
