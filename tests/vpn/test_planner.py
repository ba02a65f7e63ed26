"""The batched planner, against recursion and against enumeration."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dagplan
from dagplan.collect.game import first_situations
from dagplan.collect.graphs import to_mazes
from dagplan.vpn.dag_policy import nodes_with
from dagplan.vpn.learning import search
from dagplan.vpn.planner import Children, best_lines, plan
from enumeration import dags, discounted, step_rewards, walks
from peeking import shaken
from recursion import action_values, one_action_at_a_time, root_values

DEPTHS = range(1, 6)


class At(NamedTuple):
    node: torch.Tensor


def true_dynamics(dag, values, gamma):
    source, target = dag.edge_index
    reward, values = (torch.tensor(part, dtype=torch.float64) for part in (step_rewards(dag), values))

    def expand(states):
        parent, edge = (states.node[:, None] == source).nonzero().T
        after = target[edge]
        return Children(parent, edge, reward[edge], torch.full_like(reward[edge], gamma), values[after], At(after))

    return expand


@pytest.mark.parametrize("depth", DEPTHS)
@settings(max_examples=20)
@given(dag=dags(), branching=st.lists(st.integers(1, 4), min_size=5, max_size=5), seed=st.integers(0, 99))
def test_it_equals_recursion_on_any_graph_and_values(depth, dag, branching, seed):
    values, rewards = np.random.default_rng(seed).normal(size=dag.num_nodes), step_rewards(dag)

    def successors(node):
        return [(rewards[e], 0.9, values[v], v) for e, (u, v) in enumerate(dag.edge_index.T.tolist()) if u == node]

    top = plan(At(torch.arange(dag.num_nodes)), true_dynamics(dag, values, 0.9), branching[:depth])[0]
    expected = [q for node in range(dag.num_nodes) for q in action_values(node, successors, branching[:depth])]
    assert top.q.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("depth", DEPTHS)
@settings(max_examples=20)
@given(dag=dags(), kept=st.integers(1, 4), gamma=st.sampled_from([1.0, 0.8]))
def test_with_true_dynamics_and_values_it_finds_the_optimum(depth, dag, kept, gamma):
    expand = true_dynamics(dag, dagplan.optimal_values(dag, gamma).tolist(), gamma)
    node, walk = 0, []
    while node in dag.edge_index[0]:
        top = plan(At(torch.tensor([node])), expand, [kept] * depth)[0]
        walk.append(top.children.action[top.q.argmax()].item())
        node = dag.edge_index[1, walk[-1]].item()
    best = max(discounted(dag, other, gamma) for other in walks(dag, 0))
    assert discounted(dag, walk, gamma) == pytest.approx(best, abs=1e-5)


def test_a_plan_worked_by_hand():
    """The value of node 1 flatters it, and a deeper plan finds that out."""
    dag = dagplan.DAG([[0, 0, 1, 1, 2], [1, 2, 3, 4, 4]], edge_reward=[1.0, 0.0, -6.0, -4.0, 2.0])
    expand = true_dynamics(dag, [0.0, 3.0, 2.0, 0.0, 0.0], 1.0)
    shallow, deep, narrow = (plan(At(torch.tensor([0])), expand, kept) for kept in ([2], [2, 2], [1, 2]))
    assert shallow[0].q.tolist() == [1 + 3, 0 + 2]
    assert deep[0].q.tolist() == [1 + (3 - 4) / 2, 0 + (2 + 2) / 2]
    assert narrow[0].q.tolist() == [1 + (3 - 4) / 2, -np.inf]
    stops = [level.children.state.node[rows].tolist() for level, rows in zip(deep, best_lines(deep), strict=True)]
    assert stops == [[1, 2], [4, 4]]


@pytest.mark.parametrize("task", ["routing", "collect"])
@pytest.mark.parametrize("depth", DEPTHS)
@torch.no_grad()
def test_it_equals_recursion_on_the_networks(task, depth):
    model, data = dagplan.VPN(gamma=0.95), dagplan.TaskDataModule(task, train_graphs=3, val_graphs=1)
    model.adapt(data)
    network, graphs, branching = shaken(model).policy.network, data.training_sample(), [3, 2, 2, 1, 1][:depth]
    network.at_once = 2 * int(np.prod(branching[:-1]))  # The three roots are searched in two runs.
    if task == "collect":
        mazes = to_mazes(graphs)
        roots = network.encode(network.encode.survey(mazes), first_situations(mazes))
    else:
        seen = model.policy.observe(graphs)
        roots = network.encode(seen, nodes_with(seen, 2)[:3], depth)
    batched = torch.cat([levels[0].q for levels in search(network, roots, branching, 0.95)])
    expected = root_values(roots, one_action_at_a_time(network, 0.95), branching)
    torch.testing.assert_close(batched, expected, rtol=1e-3, atol=1e-3)
