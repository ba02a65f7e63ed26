"""The players that need no training: at random, to the nearest goal, and the exact optimum."""

import zlib
from collections.abc import Iterator

import numpy as np

from dagplan.collect.game import STEPS, Player, Rollouts, Situations, act
from dagplan.collect.mazes import SQUARES, Mazes
from dagplan.core.jit import inlined, kernel
from dagplan.core.recurrences import optimum


def at_random(mazes: Mazes) -> Player:
    actions = np.array([np.random.default_rng(zlib.crc32(grid)).integers(4, size=STEPS + 1) for grid in mazes.grids])
    return lambda now: actions[now.maze, now.time]


def nearest_goal(mazes: Mazes) -> Player:
    """Heads for whichever goal is fewest steps away, deciding afresh at every action."""

    def player(now: Situations) -> np.ndarray:
        cells = mazes.neighbours[now.cell][:, :, None]
        goals = now.goals[:, None, :]
        hops = mazes.hops[cells, mazes.square[goals]]  # [S, 4, goals]
        hops[(cells < 0) | (goals < 0)] = SQUARES
        return hops.min(axis=2).argmin(axis=1)

    return player


def optimal(mazes: Mazes) -> Player:
    """Follows the best path through the deterministic form's DAG."""
    actions = np.zeros((len(mazes.grids), STEPS + 1), dtype=np.int64)
    for maze, (offsets, target, reward, time) in enumerate(_dags(mazes)):
        worth = reward + optimum(offsets, target, reward, 1.0)[target]
        node = 0
        while offsets[node] < offsets[node + 1]:
            action = worth[offsets[node] : offsets[node + 1]].argmax()
            actions[maze, time[node]] = action
            node = target[offsets[node] + action]
    return lambda now: actions[now.maze, now.time]


def exact_values(mazes: Mazes, episodes: Rollouts, gamma: float) -> np.ndarray:
    """[S] the optimal value before each action of deterministic `episodes`, discounted by `gamma` for each step."""
    values = np.empty(len(episodes.action))
    for maze, (offsets, target, reward, time) in enumerate(_dags(mazes)):
        discount = gamma ** (STEPS - time)  # Actions differ in length, so the rewards carry the discount.
        value = optimum(offsets, target, reward * discount.repeat(np.diff(offsets)), 1.0) / discount
        node = 0
        row = maze  # The first actions come first.
        while row >= 0:
            values[row] = value[node]
            node = target[offsets[node] + episodes.action[row]]
            row = episodes.following[row]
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
    # A state is a cell and a bit for each goal that is left. The slice gives numba the type of an empty list.
    everything = (start, (1 << len(goals)) - 1)
    layers = [[everything][:0] for _ in range(STEPS + 1)]
    layers[STEPS].append(everything)
    first_node = np.zeros(STEPS + 1, dtype=np.int64)  # of each layer
    offsets = [0]
    edges = []  # the layer that each leads to, the position in it, and the reward
    times: list[int] = []
    left = goals.copy()
    no_luck = np.zeros(1, dtype=np.uint64)
    for time in range(STEPS, -1, -1):
        first_node[time] = len(times)
        for cell, bits in layers[time]:
            known[time, bits * SQUARES + square[cell]] = -1
            if time > 0 and bits != 0:
                for action in range(4):
                    _unpack(bits, goals, left)
                    landing, later, reward = act(neighbours, cell, left, time, action, no_luck, 0.0)
                    rest = _pack(left)
                    key = rest * SQUARES + square[landing]
                    if known[later, key] < 0:
                        known[later, key] = len(layers[later])
                        layers[later].append((landing, rest))
                    edges.append((later, known[later, key], reward))
            offsets.append(len(edges))
            times.append(time)
    target = np.array([first_node[later] + position for later, position, _ in edges])
    return np.array(offsets), target, np.array([reward for _, _, reward in edges]), np.array(times)


@inlined
def _pack(goals: np.ndarray) -> int:
    """A bit for each goal that is left."""
    bits = 0
    for g in range(len(goals)):
        bits |= (goals[g] >= 0) << g
    return bits


@inlined
def _unpack(bits: int, goals: np.ndarray, left: np.ndarray) -> None:
    """Fill `left` with the goals whose bits are set, and -1 for the others."""
    for g in range(len(goals)):
        left[g] = goals[g] if bits >> g & 1 else -1
