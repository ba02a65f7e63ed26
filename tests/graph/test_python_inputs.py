"""Graphs that come as Python objects, with the untidiness that they bring."""

import networkx as nx
import pytest
import torch
from torch_geometric.data import Batch, Data

import dagplan
from dagplan.graph.dag import to_batch, to_packed
from samples import trips


def triangle(**nodes):
    graph = nx.DiGraph(
        [("a", "b", {"cost": 1, "km": 5}), ("b", "c", {"cost": 1, "km": 5}), ("a", "c", {"cost": 3, "km": 1})]
    )
    for name, values in nodes.items():
        nx.set_node_attributes(graph, dict(zip("abc", values, strict=True)), name)
    return graph


@pytest.mark.parametrize(
    "stated",
    [{}, {"num_nodes": 5}, {"x": [0] * 4}, {"start": [0, 1]}, {"end": [0, 3]}, {"start": [0, 1, 0, 0]}],
)
def test_a_node_with_no_edges_is_on_no_path(stated):
    assert dagplan.solve(dagplan.DAG([[1, 2], [2, 3]], edge_cost=[1, 1], **stated))[0].nodes == [1, 2, 3]


def test_a_node_with_no_edges_is_a_path_only_if_it_is_marked_as_one():
    graph = triangle()
    graph.add_node("lone")
    assert [path.nodes for path in dagplan.solve(graph, top=9)] == [["a", "b", "c"], ["a", "c"]]
    assert dagplan.solve(dagplan.DAG([[1], [2]], edge_cost=[1], start=[0, 1], end=[0, 2]))[0].nodes == [0]
    with pytest.raises(dagplan.InputError, match="3 nodes and no edges"):
        dagplan.DAG([[], []], node_cost=[1, 2, 3])


def test_a_batch_is_not_taken_for_one_graph():
    plain = Data(edge_index=torch.tensor([[0], [1]]), edge_cost=torch.ones(1), num_nodes=2)
    for graph in (plain, dagplan.DAG.from_data(plain)):
        with pytest.raises(dagplan.InputError, match="Batch of several graphs"):
            dagplan.solve([Batch.from_data_list([graph, graph])])


def test_large_numbers_keep_their_precision_and_networks_get_float32():
    exact = [[1_700_000_001.0, 1299097.82], [1_700_000_002.0, 0.1]]
    dag = dagplan.DAG([[0, 0], [1, 1]], edge_cost=[1, 2], edge_attr=exact, x=exact, graph_attr=exact[0])
    batch = to_batch(to_packed(Batch.from_data_list([dag, dag])))
    assert torch.nn.Linear(2, 1)(batch.edge_attr).shape == (4, 1)
    graphs = to_packed(batch)
    assert graphs.edge_features.tolist() == graphs.node_features.tolist() == exact * 2
    assert graphs.graph_features.tolist() == [exact[0]] * 2

    dag.edge_attr[1, 1] = 4
    assert to_packed(dag).edge_features.tolist() == [exact[0], [exact[1][0], 4]]
    stamped = triangle(seen=[1_700_000_001, 1_700_000_002, 1_700_000_003])
    assert to_packed(dagplan.DAG.from_networkx(stamped)).node_features[:, 0].tolist()[2] == 1_700_000_003


def test_networkx_attributes_follow_the_rules_of_the_tables():
    graph = triangle(start=["yes", "no", float("nan")], end=["no", None, True], pos=[(0, 0), (1, 1), (2, 0)])
    assert dagplan.solve(graph)[0].nodes == ["a", "b", "c"]
    assert dagplan.solve(graph, columns={"cost": "km"})[0].nodes == ["a", "c"]
    with pytest.raises(dagplan.InputError, match="Did you mean 'km'"):
        dagplan.solve(graph, columns={"cost": "kms"})
    with pytest.raises(dagplan.InputError, match="true or false, not 3"):
        dagplan.solve(triangle(start=[0, 3, 5]))


def test_a_stated_split_survives_a_list():
    frame = trips(6)
    frame["split"] = frame["graph"].map(lambda name: "test" if name < "g3" else "train")
    by_edge = [
        nx.from_pandas_edgelist(rows, edge_attr=True, create_using=nx.DiGraph) for _, rows in frame.groupby("graph")
    ]
    for graphs in (list(dagplan.read_dags(frame)), by_edge):
        data = dagplan.GraphDataModule(graphs, 0)
        assert [len(data.graphs(split)) for split in ("train", "val", "test")] == [3, 0, 3]
        assert sorted(data.schema.names) == ["length", "live", "road"]
    with pytest.raises(dagplan.InputError, match="position 0 has no split"):
        dagplan.GraphDataModule([*dagplan.read_dags(trips(1)), *dagplan.read_dags(frame)], 0).graphs("train")


def test_a_lazy_dataset_is_read_once_for_its_graphs_splits_and_node_names():
    reads = []

    class Lazy:
        def __len__(self):
            return 6

        def __getitem__(self, position):
            reads.append(position)
            graph = triangle()
            graph.graph["split"] = ("train", "val", "test")[position % 3]
            return graph

    assert len(dagplan.GraphDataModule(Lazy(), 0).graphs("val")) == 2
    assert reads == [0, 1, 2, 3, 4, 5]
    dagplan.solve(Lazy())
    assert reads == [0, 1, 2, 3, 4, 5] * 2
