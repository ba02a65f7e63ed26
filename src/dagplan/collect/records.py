"""What is kept of an episode, to list or draw it."""

from typing import NamedTuple

import numpy as np

from dagplan.collect.game import Rollouts
from dagplan.collect.mazes import SIDE, Mazes


class Plans(NamedTuple):
    """What a planner considered at each of S decisions."""

    worth: np.ndarray  # [S, 4] of each action; -inf if it was not searched
    lines: np.ndarray  # [S, 4, depth] the squares where it expects to stop on the best line from each action, then -1


class Record(NamedTuple):
    """One episode of A actions. Places are squares of the grid."""

    squares: np.ndarray  # [A + 1] the start, then where each action stopped
    goals: np.ndarray  # [A, goals] before each action; -1 once collected
    time: np.ndarray  # [A] steps left before it
    action: np.ndarray  # [A]
    reward: np.ndarray  # [A]
    plans: Plans | None

    @staticmethod
    def of(mazes: Mazes, episodes: Rollouts, maze: int, plans: Plans | None = None) -> Record:
        rows = np.flatnonzero(episodes.before.maze == maze)
        before = episodes.before.take(rows)
        if plans is not None:
            plans = Plans(plans.worth[rows], plans.lines[rows])
        return Record(
            squares=mazes.square[np.append(before.cell[0], episodes.landing[rows])],
            goals=np.where(before.goals >= 0, mazes.square[before.goals], -1),
            time=before.time,
            action=episodes.action[rows],
            reward=episodes.reward[rows],
            plans=plans,
        )


def square_name(square: int) -> str:
    """Its row and column, from 0 at the top left of the border."""
    return f"r{square // SIDE}c{square % SIDE}"
