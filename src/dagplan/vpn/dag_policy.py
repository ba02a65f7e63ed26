"""VPN on DAGs: an action is an out-edge."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.packed import Packed
from dagplan.core.recurrences import optimum
from dagplan.encoders.base import Encoding, build_encoder, encode
from dagplan.encoders.observation import Observation
from dagplan.encoders.regression import Examples
from dagplan.graph.attributes import array
from dagplan.vpn.dag_model import DagModel
from dagplan.vpn.learning import Decisions, Experience, decide, joined, search
from dagplan.vpn.planner import best_few
from dagplan.vpn.policy import Actor, Architecture, SearchPolicy, Trajectories


class DagPolicy(SearchPolicy):
    def build_network(self, architecture: Architecture) -> nn.Module:
        name, width, options = architecture
        layout = self.observer.layout
        encoder = build_encoder(name, layout, width, options, self.spec.encoder)
        return DagModel(layout, encoder, width, self.actor.gamma)

    def prime(self, examples: Examples) -> None:
        self.network.prime(examples)
        self.target.load_state_dict(self.network.state_dict())

    def encoders(self) -> list[nn.Module]:
        return [self.network.encoder]

    def encode(self, graphs: Packed) -> Encoding:
        return encode(self.network.encoder, self.observe(graphs), self.network.width)

    def scores(self, graphs: Packed) -> Tensor:
        """[E] Q_d, less a constant for each source; -inf for an edge that the plan dropped at its first level."""
        seen = self.observe(graphs)
        q, _ = plan_edges(self.network, seen, nodes_with(seen, 2), self.actor)
        return q

    def consider(self, graph: Packed, node: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Search from this node alone."""
        with self.deciding():
            seen = self.observe(graph)
            roots = self.network.encode(seen, seen.batch.new_tensor([node]), len(self.actor.branching))
            top = next(iter(search(self.network, roots, self.actor.branching, self.actor.gamma)))[0]
            q = top.q.new_zeros(seen.edge_index.shape[1]).index_copy(0, top.children.action, top.q)
            return array(q), self.to_go(graph, node, roots.edges.encoding)

    def forecast_errors(self, graphs: Packed) -> np.ndarray | None:
        encoding = encode(self.network.encoder, self.observe(graphs), self.network.width)
        return encoding.forecast_errors(self.scaled_rewards(graphs), graphs.edge_ptr)

    def explore(self, graphs: Packed, task: Any, actor: Actor, unroll: int, exact_values: bool) -> Trajectories:
        seen = self.observe(graphs)
        states = self.network.encode(seen, nodes_with(seen, 1), unroll)
        encoder_loss = states.edges.encoding.own_loss(self.scaled_rewards(graphs))
        if graphs.partial:
            graphs = graphs.completed(self.expected_rewards(graphs, states.edges.encoding))
        shaped_rewards = graphs.reward / self.reward_scale + states.scene.shaping
        with torch.no_grad():
            experience, second_try = walk(self.target, seen, _like(shaped_rewards, states.latent), actor)
        values = None
        if exact_values:
            optimal = optimum(graphs.topology.offsets, graphs.topology.target, shaped_rewards, actor.gamma)
            values = _like(optimal, states.latent)[states.node]
        return Trajectories(states, experience, second_try, values, encoder_loss)


def nodes_with(seen: Observation, actions: int) -> Tensor:
    """The nodes that have at least this many out-edges."""
    nodes = np.flatnonzero(np.diff(seen.topology.offsets) >= actions)
    return torch.as_tensor(nodes, device=seen.batch.device)


def plan_edges(model: DagModel, seen: Observation, nodes: Tensor, actor: Actor) -> tuple[Tensor, Decisions]:
    """[E] Q_d as planned from each of `nodes`, with 0 on the edges of any other; and a decision at each."""
    q = seen.edge_known.new_zeros(seen.edge_index.shape[1])
    decisions = []
    roots = model.encode(seen, nodes, len(actor.branching))
    for top, *_ in search(model, roots, actor.branching, actor.gamma):
        q[top.children.action] = top.q
        decisions.append(decide(top, actor.epsilon))
    return q, joined(decisions)


def walk(model: DagModel, seen: Observation, reward: Tensor, actor: Actor) -> tuple[Experience, Experience]:
    """An episode from every node that has an action, and a second that begins with another, if there is one.

    Where episodes meet they go on together. Of `reward` [E], only that of the edges taken is read.
    """
    source, target = seen.edge_index
    nodes = nodes_with(seen, 1)
    q, decisions = plan_edges(model, seen, nodes, actor)
    row_of_node = torch.full_like(seen.batch, -1).index_copy(0, nodes, torch.arange(len(nodes), device=nodes.device))
    other_actions = best_few(torch.rand_like(q).index_fill(0, decisions.action, -1.0), source, 1)

    def taking(edges: Tensor) -> Experience:
        paid = reward[edges]
        return Experience(decisions._replace(action=edges), paid, torch.ones_like(paid), row_of_node[target[edges]])

    return taking(decisions.action), taking(other_actions)


def _like(values: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(values).float().to(like.device)
