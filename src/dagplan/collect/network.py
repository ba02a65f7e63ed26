"""The four modules for Collect.

The costly work, message passing over the maze, is done once a maze. An abstract state is then small enough to plan
with: a pointer to a cell, a clock, a weight on each goal, and a latent vector.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, relu, softplus
from torch_geometric.nn import SAGEConv

from dagplan.collect.game import STEPS, Situations
from dagplan.collect.mazes import LONGEST_MOVE, SQUARES, Mazes
from dagplan.encoders.lookahead import zero_linear
from dagplan.vpn.learning import Outcome

FAR = STEPS + 1  # hop counts stop here
NEAR = 4  # a goal this many hops from a cell neither stops a move there nor is collected
FILTERS = 8  # through which goals exchange messages
MESSAGE = 8  # the size of one


@dataclass(frozen=True)
class Terrain:
    """What the encoder makes of the walls, for N cells."""

    cells: Tensor  # [N, width]
    sites: Tensor  # [N, width] what it means for a goal to lie in each cell
    stops: Tensor  # [N] each cell's logit for a move stopping there
    lines: Tensor  # [N * 4, LONGEST_MOVE] the cells straight on in each direction, the last repeated at a wall
    square: Tensor  # [N]
    hops: Tensor  # [N * SQUARES]
    filters: Tensor  # [*, FILTERS] by the hops between two goals, and by how much further the one is than the other

    def between(self, cells: Tensor, squares: Tensor) -> Tensor:
        """[S, C, G] hops from `cells` [S, C] to `squares` [S, G]."""
        return self.hops.take(cells[:, :, None] * SQUARES + squares[:, None, :])


class MazeStates(NamedTuple):
    terrain: Terrain
    node: Tensor  # [S] the cell pointed at
    clock: Tensor  # [S] steps left, by the model's own count
    latent: Tensor  # [S, width]
    goals: Tensor  # [S, G] the cells where they were seen
    weight: Tensor  # [S, G] from 0 to 1: how much each still counts
    distance: Tensor  # [S, G, FAR + 1] a distribution over the hops to each


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


def _thermometer(values: Tensor, marks: Tensor) -> Tensor:
    """[..., marks] how far each value is past each mark, up to 1. One step more or less can win or lose a goal."""
    return (values[..., None] - marks).clamp(0.0, 1.0)


class MazeEncoder(nn.Module):
    """A GNN over the open cells, with hop counts as the relative positions of goals and agent."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(5, width)
        self.rounds = nn.ModuleList(SAGEConv(width, width, aggr="sum") for _ in range(2))
        self.site = nn.Linear(width, width, bias=False)
        self.stop = nn.Linear(width, 1)
        self.filters = _mlp(3 * (FAR + 1), width, FILTERS)
        self.latent = nn.Linear(width, width)

    def survey(self, mazes: Mazes) -> Terrain:
        device = self.stop.weight.device
        neighbours, square, hops = (
            torch.as_tensor(part, device=device).long()
            for part in (mazes.neighbours, mazes.square, np.minimum(mazes.hops, FAR))
        )
        source, direction = (neighbours >= 0).nonzero().T
        edge_index = torch.stack([neighbours[source, direction], source])
        cells = self.embed((neighbours >= 0).sum(1))
        for convolution in self.rounds:
            cells = cells + 0.3 * relu(convolution(cells, edge_index))
        ahead = neighbours.where(neighbours >= 0, torch.arange(len(square), device=device)[:, None])
        lines = [ahead]
        for _ in range(LONGEST_MOVE - 1):
            lines.append(ahead.gather(0, lines[-1]))

        marks = torch.arange(FAR + 1.0, device=device)
        apart, further = torch.cartesian_prod(marks, torch.arange(-FAR, FAR + 1.0, device=device)).T
        relation = torch.stack([apart, (apart + further) / 2, (apart - further) / 2], dim=1)
        filters = self.filters(1 - _thermometer(relation, marks).flatten(1))
        sites = 0.3 * self.site(cells)
        stops = self.stop(cells).squeeze(1)
        return Terrain(cells, sites, stops, torch.stack(lines, 2).flatten(0, 1), square, hops.flatten(), filters)

    def forward(self, terrain: Terrain, now: Situations) -> MazeStates:
        cell, goals, time = (torch.as_tensor(part, device=terrain.hops.device) for part in now[1:])
        weight = (goals >= 0).float()
        goals = goals.where(goals >= 0, cell[:, None])
        hops = terrain.between(cell[:, None], terrain.square[goals])[:, 0, :, None]
        distance = weight.new_zeros(*goals.shape, FAR + 1).scatter_(2, hops, 1.0)
        latent = self.latent(terrain.cells.index_select(0, cell)).float()
        return MazeStates(terrain, cell, time.float(), latent, goals, weight, distance)


class MazeValue(nn.Module):
    """Message passing between the goals, filtered by how they lie to each other and to the agent."""

    marks: Tensor

    def __init__(self, width: int, rounds: int) -> None:
        super().__init__()
        self.register_buffer("marks", torch.arange(-1.0, FAR), persistent=False)
        self.distance = nn.Parameter(0.1 * torch.randn(FAR + 1, width))
        self.slack = nn.Linear(FAR + 1, width)
        self.context = nn.Linear(width + FAR + 1, 2 * width)
        self.send = nn.ModuleList(nn.Linear(width, MESSAGE) for _ in range(rounds))
        self.receive = nn.ModuleList(nn.Linear(FILTERS * MESSAGE, width, bias=False) for _ in range(rounds))
        self.own = nn.ModuleList(nn.Linear(width, width) for _ in range(rounds))
        self.update = nn.ModuleList(nn.Linear(width, width) for _ in range(rounds))
        self.read = _mlp(3 * width, 2 * width, 1)

    def forward(self, states: MazeStates) -> Tensor:
        terrain = states.terrain
        count, goals = states.goals.shape
        width = states.latent.shape[1]
        hops = terrain.between(torch.cat([states.node[:, None], states.goals], 1), terrain.square[states.goals])
        relation = hops[:, 1:] * (2 * FAR + 1) + (hops[:, :1] + FAR) - hops[:, 0, :, None]
        filters = embedding(relation, terrain.filters).flatten(2)

        context = self.context(torch.cat([states.latent, _thermometer(states.clock, self.marks)], dim=1))
        slack = states.clock[:, None] - states.distance @ (self.marks + 1)
        hidden = self.slack(_thermometer(slack, self.marks)) + states.distance @ self.distance.cumsum(0)
        hidden = hidden + embedding(states.goals, terrain.sites)
        hidden = (hidden + context[:, None, :width]).flatten(0, 1)
        weight = states.weight[:, :, None]
        for send, receive, own, update in zip(self.send, self.receive, self.own, self.update, strict=True):
            # With the wide matrix on the right this is several times faster, even with the copy that follows.
            heard = (send(hidden).view(count, goals, MESSAGE) * weight).mT.bmm(filters)
            heard = heard.view(count, MESSAGE, goals, FILTERS).transpose(1, 2).reshape(count * goals, MESSAGE * FILTERS)
            mixed = own(hidden).addmm(heard, receive.weight.T)
            hidden = update(mixed.relu_()).add_(hidden)
        hidden = relu(hidden).view(count, goals, width) * weight
        pooled = torch.cat([hidden.amax(1), hidden.sum(1) / 4, context[:, width:]], dim=1)
        return self.read(pooled)[:, 0].float()


class MazeModel(nn.Module):
    """An action slides the pointer along the edges of its direction, and learned gates say where it stops.

    What stops a move, what becomes of a goal, what anything pays and when an episode ends are all learned, from the
    losses on value, reward and discount alone.

    Args:
        rounds: Of message passing between the goals, in the value module.
    """

    marks: Tensor
    at_once = 512

    def __init__(self, width: int, rounds: int = 3) -> None:
        super().__init__()
        self.register_buffer("marks", torch.arange(-2.0, LONGEST_MOVE + 1), persistent=False)
        self.encode = MazeEncoder(width)
        # Two gates by the hops to a goal: whether it stops a move, and whether it is gone afterwards. Where goals
        # wander, both also depend on how long ago they were seen, which the latent state and the move's length tell.
        self.near_goal = nn.Parameter(torch.zeros(2, 1, NEAR))
        self.drift = zero_linear(width, 2 * LONGEST_MOVE * NEAR)
        self.transition = _mlp(2 * width + LONGEST_MOVE + NEAR + 1, width, 2 * width)
        self.outcome = _mlp(width + LONGEST_MOVE + NEAR + 2 + 2 * len(self.marks), 2 * width, 2)
        self.value = MazeValue(width, rounds)

    def actions(self, states: MazeStates) -> tuple[Tensor, Tensor]:
        rows = torch.arange(4 * len(states.node), device=states.node.device)
        return rows // 4, rows % 4

    def step(self, states: MazeStates, action: Tensor) -> tuple[MazeStates, Outcome]:
        terrain = states.terrain
        line = terrain.lines.index_select(0, 4 * states.node + action)
        hops = terrain.between(line, terrain.square[states.goals])
        # The table is scaled up so that it can saturate a gate as soon as a layer of weights could.
        gates = 10 * self.near_goal + self.drift(states.latent).float().view(-1, 2, LONGEST_MOVE, NEAR)
        near = hops.clamp(max=NEAR)
        near_goals = pad(gates[:, 0], (0, 1)).gather(2, near) * states.weight[:, None, :]
        lasts = pad((3 - gates[:, 1]).sigmoid(), (0, 1), value=1.0).gather(2, near)
        stops = (terrain.stops.take(line) + near_goals.sum(2))[:, :-1]
        reached = pad((-softplus(stops)).cumsum(1).exp() * (line[:, 1:] != line[:, :-1]), (1, 0), value=1.0)
        landing = reached - pad(reached[:, 1:], (0, 1))
        steps = reached.sum(1)

        cell = line.gather(1, landing.argmax(1, keepdim=True))[:, 0]
        distance = torch.zeros_like(states.distance).scatter_add_(2, hops.mT, landing[:, None, :].expand_as(hops.mT))
        weight = states.weight * (landing[:, :, None] * lasts).sum(1)
        met = (states.weight[:, :, None] * distance[:, :, :NEAR]).sum(1)
        move = torch.cat([landing, met, (cell == states.node)[:, None]], dim=1)
        gate, change = self.transition(
            torch.cat([states.latent, terrain.cells.index_select(0, cell), move], dim=1)
        ).chunk(2, dim=1)
        latent = torch.addcmul(states.latent, gate.sigmoid(), change)

        clock = states.clock - steps.detach()
        times = _thermometer(torch.stack([states.clock, clock], dim=1), self.marks).flatten(1)
        reward, goes_on = self.outcome(torch.cat([latent, move, times, weight.sum(1, keepdim=True)], dim=1)).float().T
        after = MazeStates(terrain, cell, clock, latent, states.goals, weight, distance)
        return after, Outcome(reward, steps, 4 * goes_on)
