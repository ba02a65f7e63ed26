"""The rules of Collect, for many mazes at once."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dagplan.collect.mazes import Mazes
from dagplan.core.jit import inlined, kernel

STEPS = 20
STEP_REWARD = -0.2
GOAL_REWARD = 2.0
WALL_REWARD = -0.5
NOISE = 0.3  # in the stochastic form, the chance that a goal moves, and that an action runs through a junction


class Situations(NamedTuple):
    """All that an agent sees, besides the walls."""

    maze: np.ndarray  # [S]
    cell: np.ndarray  # [S]
    goals: np.ndarray  # [S, goals] their cells; -1 once collected
    time: np.ndarray  # [S] steps left

    def take(self, rows: np.ndarray) -> Situations:
        return Situations(*(field[rows] for field in self))


class Rollouts(NamedTuple):
    """One episode in each maze: a row for each action, with all the first actions first, and so on."""

    before: Situations
    action: np.ndarray  # [S]
    reward: np.ndarray  # [S] summed over the action's steps
    steps: np.ndarray  # [S]
    landing: np.ndarray  # [S] the cell where the action stopped
    following: np.ndarray  # [S] the row of the next action, or -1 after the last

    @property
    def scores(self) -> np.ndarray:
        """[M]"""
        return np.bincount(self.before.maze, self.reward)


Player = Callable[[Situations], np.ndarray]  # an action for each situation


def first_situations(mazes: Mazes) -> Situations:
    return Situations(np.arange(len(mazes.start)), mazes.start, mazes.goals, np.full(len(mazes.start), STEPS))


def play(mazes: Mazes, player: Player, stochastic: bool = False) -> Rollouts:
    """Chance is seeded by each maze's grid, so an episode does not depend on which others are played beside it."""
    luck = np.array([zlib.crc32(grid.tobytes()) for grid in mazes.grids], dtype=np.uint64)
    now = first_situations(mazes)
    situations = []
    outcomes = []
    rows = 0
    while len(now.maze):
        action = np.asarray(player(now), dtype=np.int64)
        if action.shape != now.maze.shape or ((action < 0) | (action > 3)).any():
            raise ValueError("A player must give an action from 0 to 3 for each situation.")
        after = Situations(*(field.copy() for field in now))
        reward = _act_all(mazes.neighbours, *after, action, luck, NOISE * stochastic)
        going = (after.time > 0) & (after.goals >= 0).any(axis=1)
        rows += len(action)
        following = np.where(going, rows + going.cumsum() - 1, -1)
        situations.append(now)
        outcomes.append((action, reward, now.time - after.time, after.cell, following))
        now = after.take(going)
    return Rollouts(Situations(*_joined(situations)), *_joined(outcomes))


def _joined(turns: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Each field, over all the turns."""
    return [np.concatenate(field) for field in zip(*turns, strict=True)]


@kernel
def _act_all(
    neighbours: np.ndarray,
    maze: np.ndarray,
    cell: np.ndarray,
    goals: np.ndarray,
    time: np.ndarray,
    action: np.ndarray,
    luck: np.ndarray,
    noise: float,
) -> np.ndarray:
    """[S] the rewards. It updates `cell`, `goals`, `time` and `luck`."""
    reward = np.empty(len(maze))
    for i, m in enumerate(maze):
        cell[i], time[i], reward[i] = act(neighbours, cell[i], goals[i], time[i], action[i], luck[m : m + 1], noise)
    return reward


@kernel
def act(
    neighbours: np.ndarray, cell: int, goals: np.ndarray, time: int, action: int, luck: np.ndarray, noise: float
) -> tuple[int, int, float]:
    """One action in one maze: the new cell, the time left and the reward. It updates `goals` and `luck` [1]."""
    reward = 0.0
    going = True
    while going and time > 0:
        time -= 1
        if neighbours[cell, action] < 0:
            reward += WALL_REWARD
            going = False
        else:
            cell = neighbours[cell, action]
            if _collect(goals, cell):
                reward += GOAL_REWARD
                going = False
            else:
                reward += STEP_REWARD
                going = _runs_on(neighbours, cell, action, luck, noise)
        if noise:
            _move_goals(neighbours, cell, goals, luck, noise)
    return cell, time, reward


@inlined
def _collect(goals: np.ndarray, cell: int) -> bool:
    """Take the goal in the cell, if there is one."""
    found = False
    for g in range(len(goals)):
        if goals[g] == cell:
            goals[g] = -1
            found = True
    return found


@inlined
def _runs_on(neighbours: np.ndarray, cell: int, action: int, luck: np.ndarray, noise: float) -> bool:
    """A move stops before a wall and, but for chance, at a junction."""
    exits = 0
    for direction in range(4):
        exits += neighbours[cell, direction] >= 0
    return neighbours[cell, action] >= 0 and (exits <= 2 or _uniform(luck) < noise)


@kernel
def _move_goals(neighbours: np.ndarray, agent: int, goals: np.ndarray, luck: np.ndarray, noise: float) -> None:
    for g in range(len(goals)):
        if goals[g] >= 0 and _uniform(luck) < noise:
            empty = [cell for cell in neighbours[goals[g]] if cell >= 0 and cell != agent and cell not in goals]
            if empty:
                goals[g] = empty[int(_uniform(luck) * len(empty))]


@kernel
def _uniform(luck: np.ndarray) -> float:
    """SplitMix64, whose whole state is one number, so that every maze can have a stream of its own."""
    luck[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = (luck[0] ^ (luck[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
