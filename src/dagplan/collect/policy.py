"""VPN in mazes: it plays by searching in the learned model, and never calls the game's rules to plan."""

from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.collect.game import Rollouts, Situations, play
from dagplan.collect.graphs import to_mazes
from dagplan.collect.mazes import Mazes
from dagplan.collect.network import MazeModel
from dagplan.collect.players import exact_values as optimal_values
from dagplan.collect.records import Plans
from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.graph.attributes import array
from dagplan.vpn.learning import Decisions, Experience, decide, joined, search
from dagplan.vpn.planner import Level, best_lines
from dagplan.vpn.policy import Actor, Architecture, SearchPolicy, Trajectories

NO_DAGS = "This model was trained on mazes, so it plans on no DAG. See its method `play`."


class MazePolicy(SearchPolicy):
    def build_network(self, architecture: Architecture) -> nn.Module:
        if architecture.encoder != "auto" or architecture.encoder_options:
            raise InputError("Mazes have an encoder of their own, so leave encoder and encoder_options unset.")
        return MazeModel(architecture.width)

    def encoders(self) -> list[nn.Module]:
        return [self.network.encode]

    def scores(self, graphs: Packed) -> NoReturn:
        raise InputError(NO_DAGS)

    def plan(self, dags: Any, **options: Any) -> NoReturn:
        raise InputError(NO_DAGS)

    @torch.no_grad()
    def play(self, mazes: Mazes, stochastic: bool = False) -> tuple[Rollouts, Plans]:
        """An episode in each maze, and what was considered at each of its decisions."""
        player = Planner(self.network, mazes, self.actor, traced=True)
        episodes = play(mazes, player, stochastic)
        if not joined(player.decisions).planned.isfinite().all():
            raise InputError("The model's values are not finite: its training has diverged.")
        worth = np.concatenate([plans.worth for plans in player.plans])
        lines = np.concatenate([plans.lines for plans in player.plans])
        return episodes, Plans(worth, lines)

    def batch_scores(self, graphs: Packed, task: Any) -> dict[str, float]:
        """By a plan of one level, since a deeper one would cost more than the training between."""
        mazes = to_mazes(graphs)
        player = Planner(self.network, mazes, self.actor._replace(branching=[1]))
        return {"reward": float(play(mazes, player, task.stochastic).scores.mean())}

    def check_exact_values(self, task: Any) -> None:
        if task.stochastic:
            raise InputError("Stochastic Collect has no exact values; leave exact_values off.")

    def explore(self, graphs: Packed, task: Any, actor: Actor, unroll: int, exact_values: bool) -> Trajectories:
        mazes = to_mazes(graphs)
        with torch.no_grad():
            player = Planner(self.target, mazes, actor)
            episodes = play(mazes, player, task.stochastic)
        decisions = joined(player.decisions)

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).float().to(decisions.action.device)

        following = torch.as_tensor(episodes.following, device=decisions.action.device)
        experience = Experience(decisions, tensor(episodes.reward), tensor(episodes.steps), following)
        values = tensor(optimal_values(mazes, episodes, actor.gamma)) if exact_values else None
        states = self.network.encode(self.network.encode.survey(mazes), episodes.before)
        return Trajectories(states, experience, exact_values=values)


class Planner:
    """A player that searches in `model`. It keeps its decisions and, if `traced`, the plans behind them."""

    def __init__(self, model: MazeModel, mazes: Mazes, actor: Actor, traced: bool = False) -> None:
        self.model = model
        self.terrain = model.encode.survey(mazes)
        self.actor = actor
        self.traced = traced
        self.decisions: list[Decisions] = []
        self.plans: list[Plans] = []

    def __call__(self, now: Situations) -> np.ndarray:
        roots = self.model.encode(self.terrain, now)
        parts = []
        for levels in search(self.model, roots, self.actor.branching, self.actor.gamma):
            parts.append(decide(levels[0], self.actor.epsilon))
            if self.traced:
                self.plans.append(_trace(levels, self.terrain.square))
        self.decisions.append(joined(parts))
        return array(self.decisions[-1].action)


def _trace(levels: list[Level], square: Tensor) -> Plans:
    lines = []
    going = torch.ones_like(levels[0].q, dtype=torch.bool)
    for (children, *_), rows in zip(levels, best_lines(levels), strict=True):
        going = going & (rows >= 0)
        lines.append(square[children.state.node[rows]].where(going, -1))
        going = going & (children.discount[rows] > 0.5)  # Otherwise the model expects the episode to be over.
    worth = array(levels[0].q).reshape(-1, 4)
    return Plans(worth, array(torch.stack(lines, dim=1)).reshape(-1, 4, len(levels)))
