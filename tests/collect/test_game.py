"""Collect's mazes, rules and exact optimum, against a plain implementation on the grid."""

from functools import cache

import networkx as nx
import numpy as np
import pytest

from dagplan.collect import players
from dagplan.collect.game import play
from dagplan.collect.graphs import to_graphs, to_mazes
from dagplan.collect.mazes import AGENT, GOAL, WALL, Mazes, make_grid

UP, RIGHT, DOWN, LEFT = range(4)
MOVES = (-10, 1, 10, -1)


def generated(count, goals=8, openings=5):
    rng = np.random.default_rng(0)
    return Mazes.of(np.stack([make_grid(rng, goals, openings) for _ in range(count)]))


def drawn(*rows):
    """A maze from the top left of its interior."""
    text = "".join(row.ljust(10, "#") for row in ["", *("#" + row for row in rows)]).ljust(100, "#")
    return np.array(["#.*A".index(mark) for mark in text], dtype=np.int8)


def plain_action(grid, here, goals, time, action):
    total = 0.0
    while True:
        time -= 1
        if grid[here + MOVES[action]] == WALL:
            return here, goals, time, total - 0.5
        here += MOVES[action]
        if here in goals:
            return here, goals - {here}, time, total + 2
        total -= 0.2
        if not time or grid[here + MOVES[action]] == WALL or sum(grid[here + move] != WALL for move in MOVES) > 2:
            return here, goals, time, total


def plain_optimum(grid, gamma=1.0):
    @cache
    def best(here, goals, time):
        afters = [plain_action(grid, here, goals, time, action) for action in range(4) if time and goals]
        return max((paid + gamma ** (time - after[2]) * best(*after) for *after, paid in afters), default=0.0)

    return best


def plain_state(mazes, now, row):
    goals = now.goals[row]
    return int(mazes.square[now.cell[row]]), frozenset(mazes.square[goals[goals >= 0]].tolist()), int(now.time[row])


@pytest.mark.parametrize(("goals", "openings"), [(8, 5), (5, 0), (12, 2)])
def test_a_maze_is_connected_with_a_loop_for_each_wall_that_could_be_opened(goals, openings):
    mazes = generated(30, goals, openings)
    for grid, start in zip(mazes.grids, mazes.start, strict=True):
        square = grid.reshape(10, 10)
        assert (square[[0, -1]] == WALL).all()
        assert (square[:, [0, -1]] == WALL).all()
        assert ((grid == GOAL).sum(), (grid == AGENT).sum()) == (goals, 1)
        graph = nx.grid_2d_graph(10, 10).subgraph(map(tuple, np.argwhere(square != WALL).tolist()))
        inner_walls = np.argwhere(square[1:-1, 1:-1] == WALL) + 1
        sides = [[square[r + i, c + j] == WALL for i, j in ((-1, 0), (1, 0), (0, -1), (0, 1))] for r, c in inner_walls]
        spare = [True, True, False, False] in sides or [False, False, True, True] in sides
        loops = len(nx.cycle_basis(graph))
        assert loops == openings or (loops < openings and not spare)
        hops = nx.single_source_shortest_path_length(graph, divmod(mazes.square[start], 10))
        assert [hops[divmod(s, 10)] for s in np.flatnonzero(grid)] == mazes.hops[start, grid != WALL].tolist()
    np.testing.assert_array_equal(to_mazes(to_graphs(mazes.grids)).grids, mazes.grids)


def test_an_episode_worked_by_hand():
    script = iter([UP, RIGHT, RIGHT, RIGHT, LEFT, DOWN])
    episodes = play(Mazes.of(drawn("A...*..", "##.###.", "##*###.")[None]), lambda now: [next(script)])
    # It stops at a wall, a junction, a goal, a corner, the junction again and the last goal.
    assert episodes.steps.tolist() == [1, 2, 2, 2, 4, 2]
    assert episodes.reward == pytest.approx([-0.5, -0.4, 1.8, -0.4, -0.8, 1.8])
    assert episodes.following.tolist() == [1, 2, 3, 4, 5, -1]


def test_every_action_follows_the_rules():
    mazes = generated(100)
    episodes = play(mazes, players.at_random(mazes))
    for row, (maze, following) in enumerate(zip(episodes.before.maze, episodes.following, strict=True)):
        *after, paid = plain_action(mazes.grids[maze], *plain_state(mazes, episodes.before, row), episodes.action[row])
        assert episodes.reward[row] == pytest.approx(paid)
        if following < 0:
            assert not (after[1] and after[2])
        else:
            assert tuple(after) == plain_state(mazes, episodes.before, following)


def test_the_optimum_and_the_exact_values_equal_recursion():
    mazes = generated(6)
    wandering = play(mazes, players.at_random(mazes))
    states = [(maze, plain_state(mazes, wandering.before, row)) for row, maze in enumerate(wandering.before.maze)]
    plain, discounted = ([plain_optimum(grid.tolist(), gamma) for grid in mazes.grids] for gamma in (1.0, 0.9))
    assert play(mazes, players.optimal(mazes)).scores == pytest.approx([plain[m](*state) for m, state in states[:6]])
    assert players.exact_values(mazes, wandering, 0.9) == pytest.approx([discounted[m](*state) for m, state in states])


@pytest.mark.parametrize(
    ("player", "stochastic", "count", "goals", "openings", "published"),
    [
        (players.optimal, False, 1000, 8, 5, 9.72),
        (players.nearest_goal, False, 4000, 8, 5, 8.63),
        (players.nearest_goal, True, 4000, 5, 5, 4.51),
    ],
)
def test_mean_scores_are_the_reference_ones(player, stochastic, count, goals, openings, published):
    mazes = generated(count, goals, openings)
    scores = play(mazes, player(mazes), stochastic).scores
    assert scores.mean() == pytest.approx(published, abs=0.06 * np.sqrt(10_000 / count))


def test_chance_comes_three_times_in_ten():
    mazes = generated(3000)
    episodes = play(mazes, lambda now: (mazes.neighbours[now.cell] >= 0).argmax(1), stochastic=True)
    first = np.arange(3000)
    ahead = mazes.neighbours[mazes.start, episodes.action[first]]
    junction = ((mazes.neighbours[ahead] >= 0).sum(1) > 2) & (mazes.neighbours[ahead, episodes.action[first]] >= 0)
    junction &= (mazes.goals != ahead[:, None]).all(1)
    assert (episodes.steps[first][junction] > 1).mean() == pytest.approx(0.3, abs=0.06)

    rows = np.flatnonzero((episodes.steps == 1) & (episodes.following >= 0))
    before, after = episodes.before.goals[rows], episodes.before.goals[episodes.following[rows]]
    hops = mazes.hops[before, mazes.square[after]][after >= 0]
    assert hops.max() == 1
    assert 0.28 < hops.mean() <= 0.3  # A goal that is hemmed in stays.
    pieces = np.sort(np.column_stack([episodes.before.goals, episodes.before.cell]))
    assert ((np.diff(pieces) > 0) | (pieces[:, 1:] < 0)).all()


def test_a_stochastic_episode_is_the_same_alone_and_among_others():
    mazes = generated(20)
    alone = [Mazes.of(grid[None]) for grid in mazes.grids]
    scores = [play(maze, players.nearest_goal(maze), stochastic=True).scores[0] for maze in alone]
    assert play(mazes, players.nearest_goal(mazes), stochastic=True).scores.tolist() == scores


@pytest.mark.parametrize("actions", [[4], [-1], [0, 0]])
def test_an_action_that_does_not_exist_is_refused(actions):
    with pytest.raises(ValueError, match="from 0 to 3"):
        play(generated(1), lambda now: actions)
