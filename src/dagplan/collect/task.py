"""Collect, the maze of the VPN paper. Its episodes are played, so it is scored and drawn by rules of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from dagplan.collect import players
from dagplan.collect.game import play
from dagplan.collect.graphs import to_graphs, to_mazes
from dagplan.collect.mazes import make_grid
from dagplan.collect.records import Record, square_name
from dagplan.core.errors import check_range
from dagplan.core.packed import Packed
from dagplan.core.view import View
from dagplan.evaluation.report import Results
from dagplan.tasks.base import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_GOALS = 12  # the exact optimum's table doubles with each


@dataclass(frozen=True, kw_only=True)
class Collect(Task):
    """Collect as many goals as possible in 20 steps of a 10 by 10 maze.

    Args:
        stochastic: Goals wander, and an action may run on through a junction. This form has no exact optimum.
        goals: In each maze.
        openings: Walls opened after the maze is carved, while any can be. Each makes a loop.
    """

    val_graphs: int = 1000
    test_graphs: int = 10_000
    stochastic: bool = False
    goals: int = 8
    openings: int = 5

    world: ClassVar[str] = "maze"
    played: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(1, MOST_GOALS, goals=self.goals)
        check_range(0, 30, openings=self.openings)

    @property
    def view(self) -> View:
        return View("all")

    def generate(self, generators: Sequence[np.random.Generator]) -> Packed:
        return to_graphs(np.stack([make_grid(rng, self.goals, self.openings) for rng in generators]))

    def evaluate(self, policy: Any, graphs: Packed) -> Results:
        """The policy's episodes beside those of the baselines and, where there is one, the optimum."""
        mazes = to_mazes(graphs)
        episodes, plans = policy.play(mazes, self.stochastic)
        others = {"nearest_goal": players.nearest_goal, "random": players.at_random}
        if not self.stochastic:
            others["optimum"] = players.optimal
        played = {name: play(mazes, player(mazes), self.stochastic) for name, player in others.items()}
        scores = {"model": episodes.scores, "optimum": np.full(len(mazes.grids), np.nan)}
        scores |= {name: theirs.scores for name, theirs in played.items()}
        rival = "nearest_goal" if self.stochastic else "optimum"

        def records(maze: int) -> dict[str, Record]:
            return {"model": Record.of(mazes, episodes, maze, plans), rival: Record.of(mazes, played[rival], maze)}

        return Results({name: {"reward": score} for name, score in scores.items()}, records)

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        scores = measures["reward"]
        if len(scores) < 2:
            return {"standard_error": np.nan}
        return {"standard_error": float(scores.std(ddof=1) / np.sqrt(len(scores)))}

    def route(self, graph: Packed, path: Any) -> list[str]:
        return [square_name(square) for square in path.squares]

    def draw(self, figure: Figure, graph: Packed, paths: Mapping[str, Any]) -> None:
        from dagplan.collect.plots import draw_episode

        figure.suptitle(f"Maze {graph.graph_names()[0].as_py()}")
        draw_episode(figure, to_mazes(graph).grids[0], paths)

    def draw_split(self, figure: Figure, rewards: Mapping[str, np.ndarray]) -> None:
        from dagplan.collect.plots import draw_scores

        draw_scores(figure, rewards)

    def predict(self, policy: Any, graphs: Packed) -> pa.Table:
        """`edge` is the action that led to a cell: 0 to 3 for up, right, down, left."""
        mazes = to_mazes(graphs)
        episodes, _ = policy.play(mazes, self.stochastic)
        count = len(graphs)
        maze = np.append(np.arange(count), episodes.before.maze)
        order = maze.argsort(kind="stable")
        cell = np.append(mazes.start, episodes.landing)[order]
        action = np.append(np.full(count, -1), episodes.action)[order]
        return pa.table(
            {
                "graph": graphs.graph_names().take(maze[order]),
                "step": np.arange(len(maze)) - np.flatnonzero(action < 0)[maze[order]],
                "node": [square_name(square) for square in mazes.square[cell]],
                "edge": pa.array(action, mask=action < 0),
                "reward": np.append(np.zeros(count), episodes.reward)[order].round(9),
            }
        )
