"""What is kept of one episode, to list or draw it."""

from typing import NamedTuple

import numpy as np

from dagplan.problems.episodes import Episodes
from dagplan.problems.running import Runs
from dagplan.problems.simulator import State
from dagplan.problems.timeline import Timeline

MOST_STEPS = 2000  # that are kept of a long run


class Record(NamedTuple):
    """The first T steps."""

    action: np.ndarray  # [T]
    state: State  # [T] after each
    columns: dict[str, np.ndarray]  # [T] each step's row; empty where there is a timeline
    timeline: Timeline | None  # of this episode's series alone
    total: float  # the reward of the whole episode

    @staticmethod
    def of(episodes: Episodes, runs: Runs, episode: int) -> Record:
        steps = min(episodes.length[episode], MOST_STEPS)
        state = {name: values[episode, :steps].copy() for name, values in runs.state.items()}
        action = runs.action[episode, :steps].copy()
        total = float(runs.reward[episode].sum())
        if episodes.timeline is not None:
            return Record(action, state, {}, episodes.timeline.only(episode), total)
        rows = episodes.rows[episode, episodes.first : episodes.first + steps].T.copy()
        return Record(action, state, dict(zip(episodes.outline.columns, rows, strict=False)), None, total)
