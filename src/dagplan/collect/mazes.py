"""Making mazes, and finding the ways through them."""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import kernel

SIDE = 10
SQUARES = SIDE * SIDE
LONGEST_MOVE = SIDE - 3
STRIDES = (-SIDE, 1, SIDE, -1)  # of the actions: up, right, down, left
WALL, EMPTY, GOAL, AGENT = range(4)


@kernel
def make_grid(rng: np.random.Generator, goals: int, openings: int) -> np.ndarray:
    """[SQUARES] WALL, EMPTY, GOAL or AGENT, row by row."""
    grid = _carve(rng)
    while (grid == EMPTY).sum() <= goals:
        grid = _carve(rng)
    for _ in range(openings):
        thin = [square for square in range(SQUARES) if _is_thin_wall(grid, square)]
        if thin:
            grid[thin[_draw(rng, len(thin))]] = EMPTY
    for piece in [AGENT] + [GOAL] * goals:
        empty = np.flatnonzero(grid == EMPTY)
        grid[empty[_draw(rng, len(empty))]] = piece
    return grid


@kernel
def _draw(rng: np.random.Generator, count: int) -> int:
    """One of 0 to `count - 1`."""
    return int(rng.random() * count)


@kernel
def _is_inner_wall(grid: np.ndarray, square: int) -> bool:
    return 0 < square // SIDE < SIDE - 1 and 0 < square % SIDE < SIDE - 1 and grid[square] == WALL


@kernel
def _is_thin_wall(grid: np.ndarray, square: int) -> bool:
    """Whether it has corridors on two opposite sides, and walls on the other two."""
    if not _is_inner_wall(grid, square):
        return False
    return grid[square - 1] == grid[square + 1] != grid[square - SIDE] == grid[square + SIDE]


@kernel
def _carve(rng: np.random.Generator) -> np.ndarray:
    """A tree of corridors, by randomised depth-first search."""
    grid = np.full(SQUARES, WALL, dtype=np.int8)
    row = 1 + _draw(rng, SIDE - 2)
    column = 1 + _draw(rng, SIDE - 2)
    start = row * SIDE + column
    grid[start] = EMPTY
    trail = [(start, 0, False)]  # a square, the stride that entered it, and whether that was a turn
    while trail:
        square, entered, turned = trail[-1]
        ways = []
        for stride in STRIDES:
            if turned and stride != entered:  # A corridor never turns twice in a row.
                continue
            ahead = square + stride
            if _is_inner_wall(grid, ahead) and sum([grid[ahead + side] != WALL for side in STRIDES]) == 1:
                ways.append(stride)
        if ways:
            stride = ways[_draw(rng, len(ways))]
            grid[square + stride] = EMPTY
            trail.append((square + stride, stride, entered != 0 and stride != entered))
        else:
            trail.pop()
    return grid


class Mazes(NamedTuple):
    """Many mazes as one graph. Its N nodes are the open cells, and each edge is labelled with a direction."""

    grids: np.ndarray  # [M, SQUARES] as they are at the start
    square: np.ndarray  # [N] where in its grid each cell lies
    neighbours: np.ndarray  # [N, 4] the cell in each direction, or -1 for a wall
    hops: np.ndarray  # [N, SQUARES] edges on the shortest way to each open square of the same maze
    start: np.ndarray  # [M] the agent's cell
    goals: np.ndarray  # [M, goals] their cells

    @staticmethod
    def of(grids: np.ndarray) -> Mazes:
        """From connected mazes with a wall border, one agent each and equally many goals."""
        maze, square = np.nonzero(grids != WALL)
        cell = np.full(grids.shape, -1)
        cell[maze, square] = np.arange(len(square))
        neighbours = cell[maze[:, None], square[:, None] + STRIDES]
        goals = cell[grids == GOAL].reshape(len(grids), -1)
        return Mazes(grids, square, neighbours, _hops(neighbours, square), cell[grids == AGENT], goals)


@kernel
def _hops(neighbours: np.ndarray, square: np.ndarray) -> np.ndarray:
    """A breadth-first search from every cell."""
    hops = np.full((len(square), SQUARES), -1, dtype=np.int8)
    queue = np.empty(SQUARES, dtype=np.int64)
    for origin in range(len(square)):
        hops[origin, square[origin]] = 0
        queue[0] = origin
        done = 0
        size = 1
        while done < size:
            cell = queue[done]
            done += 1
            for direction in range(4):
                other = neighbours[cell, direction]
                if other >= 0 and hops[origin, square[other]] < 0:
                    hops[origin, square[other]] = hops[origin, square[cell]] + 1
                    queue[size] = other
                    size += 1
    return hops
