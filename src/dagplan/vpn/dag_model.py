"""The four modules for DAGs, over the encoders that OASS uses too.

Rewards and values are counted against a fixed potential, the value of each node's best path by least squares on the
known columns: a reward is r + gamma potential(v) - potential(u), and a value is V - potential. That changes no plan,
and leaves the networks numbers of the size of one wrong turn however long the paths are.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from dagplan.core.recurrences import optimum
from dagplan.encoders.base import Encoding, encode
from dagplan.encoders.lookahead import zero_linear
from dagplan.encoders.observation import Layout, Observation
from dagplan.encoders.regression import Examples, LinearRewards
from dagplan.graph.attributes import array
from dagplan.vpn.learning import Outcome
from dagplan.vpn.planner import best_few

OBSERVED_LEVELS = 3  # each costs a pass of the encoder; below these the planner sees the known columns alone
MOST_ACTIONS = 16  # below the root, a node's best by first guess; without a limit a hub makes planning quadratic
CERTAIN = 1e4  # a logit


class EdgeStates(NamedTuple):
    """Every edge as the root may see it when the edge's source lies some number of edges below."""

    encoding: Encoding
    state: Tensor  # [E, width]
    reward: Tensor  # [E] by least squares
    worth: Tensor  # [E] the encoder's first guess
    regret: Tensor  # [E] `worth` less that of the best edge from the same source
    offsets: Tensor  # [N + 1] into `actions`
    actions: Tensor  # the edges that the planner considers; below the root, the best come first


@dataclass(frozen=True)
class Scene:
    """What the encoder makes of a batch of graphs."""

    levels: list[EdgeStates]  # by the number of edges below the root; the last serves for all that are deeper
    target: Tensor  # [E]
    goes_on: Tensor  # [E] a logit: the graph's shape says where paths end
    shaping: np.ndarray  # [E] what the potential adds to each reward, in float64


class DagStates(NamedTuple):
    scene: Scene
    level: int  # edges below the root
    node: Tensor  # [S]
    latent: Tensor  # [S, width]
    guess: Tensor  # [S] at the value: the root's, less the regrets and rewards on the way here

    @property
    def edges(self) -> EdgeStates:
        return self.scene.levels[min(self.level, len(self.scene.levels) - 1)]


class DagModel(nn.Module):
    """An action is an out-edge. Before any training, every depth of plan makes the encoder's own first choice."""

    at_once = 16_384

    def __init__(self, layout: Layout, encoder: nn.Module, width: int, gamma: float) -> None:
        super().__init__()
        self.width = width
        self.gamma = gamma
        self.view = layout.view
        self.encoder = encoder
        self.linear = LinearRewards(layout)
        self.begin = nn.Linear(width, width)
        self.action = nn.Linear(width + 3, width)
        self.levels = nn.Parameter(torch.zeros(OBSERVED_LEVELS + 1, width))
        self.mix = nn.Linear(width, width, bias=False)
        self.transition = nn.Linear(width, 2 * width)
        self.outcome = zero_linear(width)
        self.correction = nn.Sequential(nn.Linear(width, width), nn.SiLU(), zero_linear(width))

    def prime(self, examples: Examples) -> None:
        self.linear.fit(examples)
        prime = getattr(self.encoder, "prime", None)
        if callable(prime):
            prime(examples)

    def encode(self, seen: Observation, nodes: Tensor, depth: int) -> DagStates:
        """Root states at `nodes`, from which up to `depth` actions can be taken."""
        source, target = seen.edge_index
        offsets, heads, _ = seen.topology
        linear = array(self.linear(seen)).astype(np.float64)
        potential = optimum(offsets, heads, linear[:, 0].copy(), self.gamma)
        shaping = self.gamma * potential[heads] - potential[array(source)]
        rewards = torch.from_numpy(linear + shaping[:, None]).float().to(source.device)

        count = 1 if seen.horizon == "all" else min(depth, OBSERVED_LEVELS + 1, seen.horizon + 2)
        levels = [self._edge_states(self._narrowed(seen, level), level, rewards) for level in range(count)]
        # A root weighs every one of its edges.
        every_edge = torch.arange(len(source), device=source.device)
        top = levels[0]._replace(offsets=torch.as_tensor(offsets, device=source.device), actions=every_edge)
        below = levels[1:] or levels
        goes_on = torch.where(top.offsets.diff()[target] > 0, CERTAIN, -CERTAIN)
        scene = Scene([top, *below], target, goes_on, shaping)

        best = levels[0].actions[levels[0].offsets[nodes]]
        latent = self.begin(top.state.index_select(0, best)).float()
        return DagStates(scene, 0, nodes, latent, top.worth[best])

    def _edge_states(self, seen: Observation, level: int, rewards: Tensor) -> EdgeStates:
        """`rewards` [E, 3] are the least-squares estimates, for each of `Observation.tiers`."""
        source = seen.edge_index[0]
        encoding = encode(self.encoder, seen, self.width)
        reward = rewards[:, seen.own_tier]
        worth = reward if encoding.value is None else encoding.value.float()
        actions = best_few(worth, source, MOST_ACTIONS)
        offsets = torch.searchsorted(source[actions], torch.arange(len(seen.batch) + 1, device=source.device))
        regret = worth - worth.index_select(0, actions[offsets[source]])
        guesses = torch.stack([reward, worth, regret], dim=1).detach().asinh()
        state = self.action(torch.cat([encoding.dense_state(), guesses], dim=1)) + self.levels[level]
        return EdgeStates(encoding, state, reward, worth, regret, offsets, actions)

    def _narrowed(self, seen: Observation, level: int) -> Observation:
        """What the root may see, as a view from `level` edges below it: a shorter horizon, and no later time step."""
        if level == 0 or seen.horizon == "all":
            return seen
        horizon = seen.horizon - level if level < OBSERVED_LEVELS else -1
        hidden = ["step"]
        if horizon < 0:
            hidden += ["edge", "node"]
        blank: dict[str, Any] = {f"{kind}_local": torch.zeros_like(getattr(seen, f"{kind}_local")) for kind in hidden}
        raw = dict(seen.raw)
        for (kind, name), values in seen.raw.items():
            if kind in hidden and not self.view.knows(kind, name):
                raw[kind, name] = torch.full_like(values, torch.nan)
        return replace(seen, horizon=horizon, raw=raw, **blank)

    def actions(self, states: DagStates) -> tuple[Tensor, Tensor]:
        edges = states.edges
        first = edges.offsets[states.node]
        count = edges.offsets[states.node + 1] - first
        parent = torch.repeat_interleave(count)
        place = torch.arange(len(parent), device=parent.device) + (first + count - count.cumsum(0))[parent]
        return parent, edges.actions[place]

    def step(self, states: DagStates, action: Tensor) -> tuple[DagStates, Outcome]:
        scene = states.scene
        edges = states.edges
        hidden = silu(self.mix(states.latent) + edges.state.index_select(0, action))
        gate, change = self.transition(hidden).chunk(2, dim=1)
        latent = torch.addcmul(states.latent, gate.sigmoid(), change)
        reward = edges.reward[action] + self.outcome(hidden).squeeze(1).float()
        guess = states.guess + edges.regret.index_select(0, action) - reward.detach()
        after = DagStates(scene, states.level + 1, scene.target[action], latent, guess)
        return after, Outcome(reward, torch.ones_like(reward), scene.goes_on[action])

    def value(self, states: DagStates) -> Tensor:
        return states.guess + self.correction(states.latent).squeeze(1).float()
