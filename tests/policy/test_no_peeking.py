import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import GATv2Conv
from torch_geometric.utils import scatter

import dagplan
from dagplan.cli import main
from dagplan.core.schema import Column
from dagplan.encoders.gnn import GNN
from samples import trainer

MODELS = {
    "oass": dagplan.OASS,
    "oass-deep": lambda: dagplan.OASS(encoder_options={"rounds": 5, "view_edges": 6}),
    "oass-local": lambda: dagplan.OASS(encoder_options={"rounds": 5, "lookahead": False}),
    "oass-gatv2": lambda: dagplan.OASS(encoder_options={"rounds": 4, "conv": "GATv2Conv"}),
    "oass-transformer": lambda: dagplan.OASS(encoder_options={"conv": "TransformerConv", "conv_options": {"heads": 2}}),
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
    """What `check_view` says is wrong, if anything."""
    try:
        dagplan.check_view(model, data, seed=seed)
    except dagplan.InputError as error:
        assert "sees what it may not" in str(error)  # noqa: PT017
        return [str(error)]
    return []


def own_graphs(seed, horizon):
    rng = np.random.default_rng(seed)
    return dagplan.GraphDataModule([every_kind_of_column(rng) for _ in range(4)], horizon, ["length", "height"])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("horizon", [0, 1, 2, 3, "all"])
@settings(max_examples=1)
@given(seed=st.integers(0, 1000))
def test_no_model_peeks_on_any_graph(model, horizon, seed):
    assert leaks(MODELS[model](), own_graphs(seed, horizon), seed) == []


@pytest.mark.parametrize("task", TASKS)
def test_no_task_shows_too_much(task):
    data = dagplan.TaskDataModule(task, train_graphs=20, val_graphs=2, test_graphs=2, **TASKS[task])
    assert leaks(dagplan.OASS(), data) == []


@pytest.mark.parametrize("horizon", [0, 1, 2])
@pytest.mark.parametrize("encoder", ["one edge too far", "batch norm"])
def test_a_leak_is_caught_and_named(encoder, horizon):
    (message,) = leaks(dagplan.OASS(encoder), own_graphs(0, horizon))
    assert "the edge column 'live' beyond the horizon" in message


def test_a_policy_that_reads_the_rewards_is_caught():
    class Cheat(dagplan.Policy):
        def scores(self, graphs):
            return self.scaled_rewards(graphs)

    class Cheating(dagplan.Method):
        def build_policy(self, spec):
            return Cheat(spec)

    with pytest.raises(dagplan.InputError, match="move with the rewards"):
        trainer().fit(Cheating(), own_graphs(0, "all"))


@dagplan.register_encoder("four attention layers")
class FourLayers(torch.nn.Module):
    def __init__(self, layout, width):
        super().__init__()
        self.embed = torch.nn.Linear(layout.edge_local, width)
        self.layers = torch.nn.ModuleList(GATv2Conv(width, width) for _ in range(4))

    def forward(self, seen):
        source, target = seen.edge_index
        state = scatter(self.embed(seen.edge_local), source, dim_size=len(seen.batch))
        for layer in self.layers:
            state = layer(state, seen.edge_index.flip(0)).relu()
        return state[target]


def test_fit_refuses_an_encoder_that_reads_the_future(capsys):
    fit = ["fit", "--config=oass-routing", "--data.train_graphs=20", "--model.encoder=four attention layers"]
    assert main([*fit, "--data.horizon=0"]) == 2
    assert "'live_minutes' beyond the horizon" in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_the_check_leaves_a_model_and_the_random_state_as_they_were():
    model, data = dagplan.OASS(), own_graphs(0, 1)
    dagplan.check_view(model, data)
    assert model.spec is None
    model.adapt(data)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    dagplan.check_view(model, data)
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), before, rtol=0, atol=0)
