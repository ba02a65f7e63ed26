"""The players that need no training: at random, to the nearest goal, and the exact optimum."""

import zlib
from collections.abc import Iterator

import numpy as np

from dagplan.collect.game import STEPS, Player, Rollouts, Situations, act
from dagplan.collect.mazes import SQUARES, Mazes
from dagplan.core.jit import kernel
from dagplan.core.recurrences import optimum


def at_random(mazes: Mazes) -> Player:
    actions = np.array([np.random.default_rng(zlib.crc32(grid)).integers(4, size=STEPS + 1) for grid in mazes.grids])
    return lambda now: actions[now.maze, now.time]


def nearest_goal(mazes: Mazes) -> Player:
    """Heads for whichever goal is fewest steps away, deciding afresh at every action."""

    def player(now: Situations) -> np.ndarray:
        cells, goals = mazes.neighbours[now.cell][:, :, None], now.goals[:, None, :]
        return np.where((cells < 0) | (goals < 0), SQUARES, mazes.hops[cells, mazes.square[goals]]).min(2).argmin(1)

    return player


def optimal(mazes: Mazes) -> Player:
    """Follows the best path through the deterministic form's DAG."""
    actions = np.zeros((len(mazes.grids), STEPS + 1), dtype=np.int64)
    for maze, (offsets, target, reward, time) in enumerate(_dags(mazes)):
        worth, node = reward + optimum(offsets, target, reward, 1.0)[target], 0
        while offsets[node] < offsets[node + 1]:
            actions[maze, time[node]] = action = worth[offsets[node] : offsets[node + 1]].argmax()
            node = target[offsets[node] + action]
    return lambda now: actions[now.maze, now.time]


def exact_values(mazes: Mazes, episodes: Rollouts, gamma: float) -> np.ndarray:
    """[S] the optimal value before each action of deterministic `episodes`, discounted by `gamma` for each step."""
    values = np.empty(len(episodes.action))
    for row, (offsets, target, reward, time) in enumerate(_dags(mazes)):
        discount = gamma ** (STEPS - time)  # Actions differ in length, so the rewards carry the discount.
        value, node = optimum(offsets, target, reward * discount.repeat(np.diff(offsets)), 1.0) / discount, 0
        while row >= 0:
            values[row], node, row = value[node], target[offsets[node] + episodes.action[row]], episodes.following[row]
    return values


def _dags(mazes: Mazes) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Each maze's DAG, whose nodes are (time, cell, goals left), as `_unfold` gives it."""
    known = np.full((STEPS + 1, SQUARES << mazes.goals.shape[1]), -1, dtype=np.int32)
    for start, goals in zip(mazes.start, mazes.goals, strict=True):
        yield _unfold(mazes.neighbours, mazes.square, start, goals, known)


@kernel
def _unfold(
    neighbours: np.ndarray, square: np.ndarray, start: int, goals: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The reachable DAG in order of time: `offsets`, `target`, `reward`, and each node's time left.

    `known` is working space, all -1 before and after.
    """
    layers = [[(start, (1 << len(goals)) - 1)][: int(time == STEPS)] for time in range(STEPS + 1)]
    first = np.zeros(STEPS + 1, dtype=np.int64)
    offsets, edges = [0], []
    times: list[int] = []
    left, luck = goals.copy(), np.zeros(1, dtype=np.uint64)
    for time in range(STEPS, -1, -1):
        first[time] = len(times)
        for cell, mask in layers[time]:
            known[time, mask * SQUARES + square[cell]] = -1
            for action in range(4 if time and mask else 0):
                for g in range(len(goals)):
                    left[g] = goals[g] if mask >> g & 1 else -1
                landing, later, reward = act(neighbours, cell, left, time, action, luck, 0.0)
                rest = 0
                for g in range(len(goals)):
                    rest |= (left[g] >= 0) << g
                key = rest * SQUARES + square[landing]
                if known[later, key] < 0:
                    known[later, key] = len(layers[later])
                    layers[later].append((landing, rest))
                edges.append((later, known[later, key], reward))
            offsets.append(len(edges))
            times.append(time)
    target = np.array([first[later] + position for later, position, _ in edges])
    return np.array(offsets), target, np.array([edge[2] for edge in edges]), np.array(times)
