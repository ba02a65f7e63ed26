from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dagplan
from dagplan.core.schema import Column
from dagplan.encoders.gnn import GNN
from peeking import peeks, shaken

MODELS = {
    "oass": dagplan.OASS,
    "oass-deep": lambda: dagplan.OASS(encoder_options={"rounds": 5, "view_edges": 6}),
    "oass-local": lambda: dagplan.OASS(encoder_options={"rounds": 5, "lookahead": False}),
}
TASKS = {
    "routing": {},
    "random": {},
    "grid": {},
    "trading": {"window": 30, "head": 4, "tail": 4},
    "execution": {"window": 12, "lots": 3},
    "battery": {},
}


@dagplan.register_encoder("one edge too far")
class TooFar(GNN):
    def forward(self, seen):
        return super().forward(replace(seen, horizon=seen.horizon + 1))


@dagplan.register_encoder("batch norm")
class BatchNorm(torch.nn.Module):
    def __init__(self, layout, width):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(layout.edge_local, width), torch.nn.BatchNorm1d(width))

    def forward(self, seen):
        return self.layers(seen.edge_local)


def every_kind_of_column(rng):
    """A graph with several starts and ends, parallel edges, and known and local columns at every level."""
    source = np.arange(15).repeat(2)
    return dagplan.DAG(
        np.stack([source, np.minimum(source + rng.integers(1, 4, 30), 15)]),
        end=[12, 15],
        edge_reward=rng.normal(size=30),
        node_reward=rng.normal(size=16),
        edge_attr=np.column_stack([rng.normal(size=(30, 2)), rng.integers(2, size=30)]),
        edge_columns=["length", "live", Column("road", ("lane", "main"))],
        x=np.where(rng.random((16, 2)) < 0.1, np.nan, rng.normal(size=(16, 2))),
        node_columns=["height", "queue"],
        graph_attr=rng.normal(size=2),
    )


def leaks(model, data, seed=0):
    torch.manual_seed(seed)
    model.adapt(data)
    return peeks(shaken(model), data.graphs("train").take([0, 1]), seed)


def own_graphs(seed, horizon):
    rng = np.random.default_rng(seed)
    return dagplan.GraphDataModule([every_kind_of_column(rng) for _ in range(4)], horizon, ["length", "height"])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("horizon", [0, 1, 2, 3, "all"])
@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_no_model_peeks_on_any_graph(model, horizon, seed):
    assert leaks(MODELS[model](), own_graphs(seed, horizon), seed) == []


@pytest.mark.parametrize("task", TASKS)
def test_no_task_shows_too_much(task):
    data = dagplan.TaskDataModule(task, train_graphs=20, val_graphs=2, test_graphs=2, **TASKS[task])
    assert leaks(dagplan.OASS(), data) == []


@pytest.mark.parametrize("horizon", [0, 1, 2])
@pytest.mark.parametrize("encoder", ["one edge too far", "batch norm"])
def test_a_leak_is_caught(encoder, horizon):
    assert leaks(dagplan.OASS(encoder), own_graphs(0, horizon))
