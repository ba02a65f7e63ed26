"""Graphs that come as Python objects, with the untidiness that they bring."""

import networkx as nx
import pytest

import dagplan
from samples import trips


def triangle(**nodes):
    graph = nx.DiGraph(
        [("a", "b", {"cost": 1, "km": 5}), ("b", "c", {"cost": 1, "km": 5}), ("a", "c", {"cost": 3, "km": 1})]
    )
    for name, values in nodes.items():
        nx.set_node_attributes(graph, dict(zip("abc", values, strict=True)), name)
    return graph


def test_a_gap_in_the_numbering_is_no_node_but_a_declared_one_is_a_path():
    assert dagplan.solve(dagplan.DAG([[1, 2], [2, 3]], edge_cost=[1, 1]))[0].nodes == [1, 2, 3]
    with pytest.warns(UserWarning, match="path by itself"):
        assert dagplan.solve(dagplan.DAG([[1, 2], [2, 3]], edge_cost=[1, 1], num_nodes=4))[0].nodes == [0]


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
