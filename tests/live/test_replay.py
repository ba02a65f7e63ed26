"""A network that is replayed on numpy gives what it gives in torch."""

import numpy as np
import pytest
import torch

import dagplan
from dagplan.graph.dag import to_packed


def random_dag(rng, nodes):
    """With features at every level, some missing, and several starts and ends."""
    pairs = np.argwhere(np.triu(rng.random((nodes, nodes)) < 0.5, 1)).T
    features = rng.normal(size=(pairs.shape[1], 2))
    reward = features.sum(axis=1) + rng.normal(size=len(features))
    features[rng.random(features.shape) < 0.1] = np.nan
    x = rng.normal(size=(nodes, 2))
    return dagplan.DAG(pairs, edge_reward=reward, edge_attr=features, x=x, graph_attr=rng.normal(size=2))


def assert_same_scores(model, dag):
    graph = to_packed(dag)
    with torch.no_grad():
        replayed, _ = model.policy.consider(graph, 0)
        np.testing.assert_allclose(replayed, model(dag), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("horizon", "options"),
    [(0, {}), (3, {"rounds": 3}), ("all", {}), (1, {"lookahead": False}), (2, {"conv": "GATv2Conv"})],
)
def test_scores_are_torchs_on_graphs_of_any_size_and_after_the_weights_change(horizon, options):
    rng = np.random.default_rng(0)
    model = dagplan.OASS(encoder_options=options).eval()
    graphs = [random_dag(rng, 9) for _ in range(20)]
    model.adapt(dagplan.GraphDataModule(graphs, horizon=horizon, known=["edge_attr_0", "x_0"]))
    assert_same_scores(model, graphs[0])

    for weights in model.parameters():
        weights.data.add_(0.2 * torch.randn_like(weights))
    model.policy.encoder.linear.error.mul_(2)
    assert_same_scores(model, random_dag(rng, 14))

    model.load_state_dict({name: 0.9 * values for name, values in model.state_dict().items()}, assign=True)
    assert_same_scores(model, random_dag(rng, 6))
