"""The `DAG` type, and graphs handed over as Python objects."""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.loader import DataLoader

import dagplan
from dagplan import DAG, InputError
from dagplan.core.build import RawGraphs, pack
from dagplan.graph.dag import to_batch, to_packed
from enumeration import dags
from samples import trainer, trips


@given(st.lists(dags(), min_size=1, max_size=4))
def test_our_batches_are_pygs(some):
    theirs = Batch.from_data_list(some)
    ours = to_batch(to_packed(theirs))
    for one, other in [(ours, theirs), *zip(ours.to_data_list(), some, strict=True)]:
        assert set(one.keys()) == set(other.keys())
        for key in one.keys():  # noqa: SIM118
            assert torch.equal(one[key], other[key]) if torch.is_tensor(one[key]) else one[key] == other[key]


def test_pygs_loader_batches_dags():
    read = dagplan.read_dags(trips(5))
    found = [path for batch in DataLoader(read, batch_size=2) for path in dagplan.solve(batch)]
    assert found == dagplan.solve(read)


def test_features_follow_their_nodes_and_edges():
    dag = DAG([[1, 2, 2], [0, 1, 0]], edge_cost=[1, 2, 9], edge_attr=[10, 21, 20], x=[[0], [1], [2]])
    assert dag.x[:, 0].tolist() == dag.node_row.tolist() == [2, 1, 0]
    assert (10 * dag.x[dag.edge_index[0]] + dag.x[dag.edge_index[1]]).tolist() == dag.edge_attr.tolist()
    (path,) = dagplan.solve(dag)
    assert (path.nodes, path.edges, path.cost) == ([2, 1, 0], [1, 0], 3)


def test_a_root_and_a_terminal_are_added_only_where_needed():
    edges = {"edge_index": [[0, 1], [1, 2]], "edge_reward": [1, 1]}
    assert DAG(**edges).num_nodes == 3
    assert DAG(**edges, start=[0, 1]).node_row.tolist() == [-1, 0, 1, 2]
    assert -1 in DAG(**edges, end=[1, 2]).node_row.tolist()[1:]


def as_networkx(frame):
    return [nx.from_pandas_edgelist(own, edge_attr=["cost", "length", "live", "road"], create_using=nx.MultiDiGraph)
            for _, own in frame.groupby("graph", sort=False)]  # fmt: skip


def as_data(frame):
    return [
        Data(
            edge_index=torch.tensor(np.stack([own[end].str[1:].astype(int) for end in ("source", "target")])),
            edge_cost=torch.tensor(own["cost"].to_numpy()),
            edge_attr=torch.tensor(own[["length", "live"]].to_numpy()),
            edge_columns=["length", "live"],
        )
        for _, own in frame.groupby("graph", sort=False)
    ]


class Trips(InMemoryDataset):
    def __init__(self, frame):
        super().__init__()
        self.data, self.slices = self.collate(as_data(frame))


@pytest.mark.parametrize("convert", [lambda frame: frame, dagplan.read_dags, as_networkx, as_data, Trips])
def test_every_kind_of_input_is_solved_and_trained_on(convert):
    frame = trips(10)
    graphs = convert(frame)
    shortest = [nx.shortest_path_length(g, "n0", f"n{len(g) - 1}", "cost") for g in as_networkx(frame)]
    assert [path.cost for path in dagplan.solve(graphs)] == pytest.approx(shortest)

    model, data = dagplan.OASS(), dagplan.GraphDataModule(graphs, horizon=1, known=["length"], split="all")
    trainer(2).fit(model, data)
    (scores,) = trainer().test(model, data, verbose=False)
    assert scores["test/optimum"] == pytest.approx(-np.mean(shortest))
    assert scores["test/reward"] == pytest.approx(np.mean([path.reward for path in model.plan(graphs)]))


def test_networkx_nodes_come_back_as_they_were():
    graph = nx.DiGraph([((0, 0), 7, {"weight": 1}), (7, "z", {"weight": 1}), ((0, 0), "z", {"weight": 5})])
    assert dagplan.solve(DAG.from_networkx(graph, {"cost": "weight"}))[0].nodes == [(0, 0), 7, "z"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": [[0, 1, 2, 3], [1, 2, 3, 1]], "node_name": list("sabc")}, "cycle: a, b, c"),
        ({"edge_index": [[0, 1], [1, 1]]}, "self-loop at node 1"),
        ({"edge_reward": [1, np.nan]}, "edge 1 has a reward that is missing"),
        ({"edge_reward": [1]}, "2 rows are needed"),
        ({"edge_reward": [1, 1], "node_cost": [0, 0, 0]}, "not both"),
        ({"edge_rewards": [1, 1]}, "Did you mean 'edge_reward'"),
        ({"start": [2], "end": [0]}, "no path leads from 2 to 0"),
        ({"num_nodes": 2}, "not one of the graph's nodes"),
        ({"num_nodes": 10**12}, "limit"),
    ],
)
def test_faults_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        DAG(**{"edge_index": [[0, 1], [1, 2]]} | arguments)


def test_partial_graphs_keep_their_unobserved_rewards():
    raw = RawGraphs([2], [2], np.array([0, 0]), np.array([1, 1]), edge_reward=np.array([1, np.nan]), partial=True)
    np.testing.assert_array_equal(to_packed(to_batch(pack(raw))).edge_reward, [1, np.nan])
    raw.edge_reward[0] = np.inf
    with pytest.raises(InputError, match="edge 0"):
        pack(raw)


def test_a_fault_in_a_list_is_found_before_training():
    graphs = as_data(trips(10))
    graphs[7].edge_cost[3] = torch.inf
    with pytest.raises(InputError, match=r"position 7.*edge 3"):
        dagplan.GraphDataModule(graphs, horizon=1).setup("fit")
