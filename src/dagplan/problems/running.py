"""Running `step` along a policy's choices. Every score and schedule comes from here."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dagplan.core.errors import InputError
from dagplan.problems.episodes import LONGEST_WINDOW, Episodes, Seen
from dagplan.problems.simulator import Simulator, State, take

BLOCK_CELLS = 1_000_000  # values of the series that are laid out as windows at one time
LOWEST = np.finfo(np.float64).min


class Moment(NamedTuple):
    """N decisions, one in each episode that is still going."""

    state: State  # [N] the visible fields
    mask: np.ndarray  # [N, A] the actions allowed
    decision: np.ndarray  # [N] positions in the `Seen` that was last shown
    episode: np.ndarray  # [N]
    step: int


# A player is shown a block of decisions' views, so that it can prepare for all of them at once. It returns the function
# that scores the actions [N, A] of each `Moment` in that block.
Scorer = Callable[[Moment], np.ndarray]
Player = Callable[[Seen], Scorer]


class Runs(NamedTuple):
    """What happened in E episodes. Past an episode's end everything is 0."""

    action: np.ndarray  # [E, T]
    reward: np.ndarray  # [E, T]
    state: State  # [E, T] after each step

    @property
    def total(self) -> np.ndarray:
        return self.reward.sum(axis=1)

    def take(self, episodes: np.ndarray) -> Runs:
        return Runs(self.action[episodes], self.reward[episodes], take(self.state, episodes))


def block_steps(episodes: Episodes) -> int:
    """How many steps' views to lay out together."""
    rows = episodes.first + min(episodes.outline.steps, LONGEST_WINDOW)  # Those further ahead are seldom copied.
    cells = len(episodes) * rows * max(episodes.rows.shape[2], 1)
    return max(1, BLOCK_CELLS // cells)


def run(simulator: Simulator, episodes: Episodes, player: Player) -> Runs:
    """At each step, take the allowed action that the player scores highest."""
    shape = (len(episodes), episodes.longest)
    runs = Runs(np.zeros(shape, dtype=np.int64), np.zeros(shape), {name: np.zeros(shape) for name in episodes.start})
    episode = np.arange(len(episodes))
    state = take(episodes.start, episode)
    going: np.ndarray | slice = slice(None)  # the same episodes, as the quickest index
    ends = set(episodes.length.tolist())
    block = block_steps(episodes)
    for step in range(episodes.longest):
        if step in ends:
            kept = np.flatnonzero(episodes.length[episode] > step)
            state = take(state, kept)
            episode = episode[kept]
            going = episode
        if step % block == 0:
            score = player(episodes.seen(step, min(step + block, episodes.longest)))
        mask = simulator.allowed(state, len(episode))
        decision = step % block * len(episodes) + episode
        action = best_allowed(score(Moment(simulator.visible(state), mask, decision, episode, step)), mask)
        state, runs.reward[going, step] = simulator.step(state, action, episodes.row(episode, step))
        runs.action[going, step] = action
        for name, values in runs.state.items():
            values[going, step] = state[name]
        # Two fields may be one array, which a `step` that works in place would change twice.
        state = {name: values.copy() for name, values in state.items()}
    for name, values in runs.state.items():
        typed = values.astype(state[name].dtype)
        if np.array_equal(typed, values):
            runs.state[name] = typed
    return runs


def best_allowed(scores: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """[N] the first of the best actions. One that is scored -inf is still taken before one that is not allowed."""
    if np.isnan(scores).any():
        raise InputError("A policy's scores are not numbers: its inputs are extreme, or its training has diverged.")
    return np.where(mask, np.maximum(scores, LOWEST), -np.inf).argmax(axis=1)


def following(actions: np.ndarray, count: int) -> Player:
    """The player that keeps to a schedule [E, T] of positions among `count` actions."""
    choices = np.eye(count)
    return lambda seen: lambda now: choices[actions[now.episode, now.step]]
