"""Acting by the plan, on DAGs and in mazes, and keeping what comes of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagplan.collect.game import Rollouts, Situations, play
from dagplan.collect.mazes import Mazes
from dagplan.collect.network import MazeModel
from dagplan.collect.records import Plans
from dagplan.core.errors import InputError
from dagplan.encoders.observation import Observation
from dagplan.graph.attributes import array
from dagplan.vpn.dag_model import DagModel
from dagplan.vpn.learning import Decisions, Experience, decide, joined, search
from dagplan.vpn.planner import Level, best_few, best_lines


class Actor(NamedTuple):
    branching: Sequence[int]  # one entry for each level of the plan
    gamma: float
    epsilon: float = 0.0


def nodes_with(seen: Observation, actions: int) -> Tensor:
    """The nodes that have at least this many out-edges."""
    return torch.as_tensor(np.flatnonzero(np.diff(seen.topology.offsets) >= actions), device=seen.batch.device)


def plan_edges(model: DagModel, seen: Observation, nodes: Tensor, actor: Actor) -> tuple[Tensor, Decisions]:
    """[E] Q_d as planned from each of `nodes`, with 0 on the edges of any other; and a decision at each."""
    q, decisions = seen.edge_known.new_zeros(seen.edge_index.shape[1]), []
    roots = model.encode(seen, nodes, len(actor.branching))
    for top, *_ in search(model, roots, actor.branching, actor.gamma):
        q[top.children.action] = top.q
        decisions.append(decide(top, actor.epsilon))
    return q, joined(decisions)


def walk(model: DagModel, seen: Observation, reward: Tensor, actor: Actor) -> tuple[Tensor, Experience, Experience]:
    """Q_d [E], an episode from every node that has an action, and a second that begins with another, if there is one.

    Where episodes meet they go on together. Of `reward` [E], only that of the edges taken is read.
    """
    nodes = nodes_with(seen, 1)
    q, decisions = plan_edges(model, seen, nodes, actor)
    row = torch.full_like(seen.batch, -1).index_copy(0, nodes, torch.arange(len(nodes), device=nodes.device))
    other = best_few(torch.rand_like(q).index_fill(0, decisions.action, -1.0), seen.edge_index[0], 1)

    def taking(edges: Tensor) -> Experience:
        paid = reward[edges]
        return Experience(decisions._replace(action=edges), paid, torch.ones_like(paid), row[seen.edge_index[1, edges]])

    return q, taking(decisions.action), taking(other)


def explore(model: MazeModel, mazes: Mazes, stochastic: bool, actor: Actor) -> tuple[Rollouts, Experience]:
    episodes, decisions, _ = _play(model, mazes, stochastic, actor, traced=False)
    reward, steps, following = (
        torch.as_tensor(part, device=decisions.action.device)
        for part in (episodes.reward, episodes.steps, episodes.following)
    )
    return episodes, Experience(decisions, reward.float(), steps.float(), following)


def play_traced(model: MazeModel, mazes: Mazes, stochastic: bool, actor: Actor) -> tuple[Rollouts, Plans]:
    episodes, _, plans = _play(model, mazes, stochastic, actor, traced=True)
    return episodes, Plans(*map(np.concatenate, zip(*plans, strict=True)))


def _play(
    model: MazeModel, mazes: Mazes, stochastic: bool, actor: Actor, traced: bool
) -> tuple[Rollouts, Decisions, list[Plans]]:
    terrain = model.encode.survey(mazes)
    decisions: list[Decisions] = []
    plans: list[Plans] = []

    def player(now: Situations) -> np.ndarray:
        parts = []
        for levels in search(model, model.encode(terrain, now), actor.branching, actor.gamma):
            parts.append(decide(levels[0], actor.epsilon))
            if traced:
                plans.append(_trace(levels, terrain.square))
        decisions.append(joined(parts))
        return array(decisions[-1].action)

    episodes = play(mazes, player, stochastic)
    made = joined(decisions)
    if traced and not made.planned.isfinite().all():
        raise InputError("The model's values are not finite: its training has diverged.")
    return episodes, made, plans


def _trace(levels: list[Level], square: Tensor) -> Plans:
    lines, going = [], torch.ones_like(levels[0].q, dtype=torch.bool)
    for (children, *_), rows in zip(levels, best_lines(levels), strict=True):
        going = going & (rows >= 0)
        lines.append(square[children.state.node[rows]].where(going, -1))
        going = going & (children.discount[rows] > 0.5)  # Otherwise the model expects the episode to be over.
    return Plans(array(levels[0].q).reshape(-1, 4), array(torch.stack(lines, dim=1)).reshape(-1, 4, len(levels)))
