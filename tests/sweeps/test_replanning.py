"""The baselines and the soft re-planning sweep, against planning by enumeration at every node."""

import math

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dagplan
from dagplan.core.replan import replan
from dagplan.evaluation.baselines import random_rewards
from dagplan.graph.dag import to_packed
from dagplan.sweeps import soft_plan, soft_replan
from enumeration import dags, expectation, walks
from samples import trainer, trips

HORIZONS = st.integers(0, 3)


def some_tiers(dag):
    return torch.from_numpy(np.random.default_rng(0).normal(size=(3, dag.num_edges)))


def worth(dag, tiers, horizon, here):
    """[(first edge, estimated reward)] of every walk from `here`."""
    edges = dag.edge_index.T.tolist()
    seen = nx.single_source_shortest_path_length(nx.DiGraph(edges), here, horizon)
    estimate = [tiers[(u in seen) + (u in seen and v in seen), e] for e, (u, v) in enumerate(edges)]
    return [(walk[0], sum(estimate[e] for e in walk)) for walk in walks(dag, here) if walk]


@given(dags(), HORIZONS)
def test_replanning_takes_the_first_edge_of_the_best_walk_in_view(dag, horizon):
    tiers, here, taken = some_tiers(dag), 0, []
    while options := worth(dag, tiers, horizon, here):
        taken.append(max(options, key=lambda option: option[1])[0])
        here = dag.edge_index[1, taken[-1]].item()
    assert replan(to_packed(dag), tiers.numpy(), horizon).edges.tolist() == taken


@given(dags(), HORIZONS)
def test_soft_replanning_is_a_softmax_over_walks(dag, horizon):
    tiers, topology = some_tiers(dag).requires_grad_(), to_packed(dag).topology

    def values(tiers):
        return soft_replan(tiers + soft_plan(tiers[0], topology)[1] - tiers[0], topology, horizon, 1000)

    for here in dag.edge_index[0].unique().tolist():
        odds = torch.zeros(dag.num_edges, dtype=torch.float64)
        for edge, total in worth(dag, tiers.detach(), horizon, here):
            odds[edge] += math.exp(total)
        out = dag.edge_index[0] == here
        torch.testing.assert_close(values(tiers)[out].softmax(0), odds[out] / odds.sum())
    assert torch.autograd.gradcheck(values, tiers, fast_mode=True)


@given(dags())
def test_the_random_baseline_is_the_exact_expectation(dag):
    uniform = 1 / dag.edge_index[0].bincount()[dag.edge_index[0]].double()
    assert random_rewards(to_packed(dag))[0] == pytest.approx(dag.node_reward[0] + expectation(dag, 0, uniform, 1))


def test_predict_then_solve_is_least_squares_on_the_known_columns_then_dijkstra():
    frame = trips(40)
    model, data = dagplan.OASS(), dagplan.GraphDataModule(frame, horizon=1, known=["length"], split="all")
    trainer().fit(model, data)
    trainer().test(model, data, verbose=False)

    training = frame[frame["graph"].str[1:].astype(int) < 32]
    frame["guess"] = np.polyval(np.polyfit(training["length"], training["cost"], 1), frame["length"])
    costs = []
    for _, own in frame.groupby("graph", sort=False):
        graph = nx.from_pandas_edgelist(own, edge_attr=True, create_using=nx.DiGraph)
        costs.append(nx.path_weight(graph, nx.dijkstra_path(graph, "n0", f"n{len(graph) - 1}", "guess"), "cost"))
    np.testing.assert_allclose(-model.report.rewards["predict_then_solve"], costs)


@pytest.mark.parametrize("size", [0.5, 300.0])
def test_a_long_view_of_large_advantages_does_not_overflow(size):
    """With the whole chain in view, an edge is worth its own advantage and the log-sum-exp of each later link."""
    links = 400
    source = torch.arange(links).repeat_interleave(2)
    topology = to_packed(dagplan.DAG(torch.stack([source, source + 1]))).topology
    generator = torch.Generator().manual_seed(0)
    tiers = (size * (1 + torch.rand(3, 2 * links, generator=generator, dtype=torch.float64))).requires_grad_()
    upstream = torch.randn(2 * links, generator=generator, dtype=torch.float64)

    by_link = tiers[2].view(links, 2).logsumexp(1)
    expected = tiers[2] + (by_link.sum() - by_link.cumsum(0))[source]
    found = soft_replan(tiers, topology, links, 10**6)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(values, tiers, upstream)[0] for values in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_the_baselines_multiply_per_graph_features_with_known_columns():
    data = dagplan.TaskDataModule("grid", size=3, degree=1, train_graphs=200, val_graphs=0, test_graphs=0)
    model = dagplan.OASS()
    model.adapt(data)
    graphs = data.training_sample()
    # A product with each link's one-hot channel is a regression for each link.
    features = np.column_stack([np.ones(len(graphs)), graphs.graph_features])
    expected = features @ np.linalg.lstsq(features, graphs.reward.reshape(len(graphs), -1))[0]
    found = model.policy.estimates(graphs)[:, 0] * model.policy.reward_scale
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-3)


@pytest.mark.parametrize("degree", [2, 4])
def test_the_baselines_find_the_power_by_which_costs_grow(degree):
    data = dagplan.TaskDataModule("grid", size=3, degree=degree, noise=0.1, val_graphs=0, test_graphs=0)
    model = dagplan.OASS()
    model.adapt(data)
    graphs = data.training_sample()
    true_means = data.task.mean_costs(graphs.graph_features)[:, graphs.edge_row[:12]]
    found = -model.policy.estimates(graphs)[:, 0] * model.policy.reward_scale
    assert np.abs(found - true_means.ravel()).mean() < 0.02 * true_means.mean()


def test_an_enormous_advantage_leaves_the_gradient_finite():
    topology = to_packed(dagplan.DAG([[0, 0, 1, 2], [1, 2, 3, 3]])).topology
    tiers = torch.tensor([[0.0, 0.0, -2e12, 0.0]]).repeat(3, 1).requires_grad_()
    values = soft_replan(tiers, topology, 2, 100)
    values.sum().backward()
    assert values[0] < -1e11
    assert tiers.grad[2].tolist() == [1, 1, 1, 1]
