"""networkx graphs as osmnx, GraphML and PyG's converter hand them over."""

import networkx as nx
import numpy as np
import pytest
from torch_geometric.utils import from_networkx

import dagplan
from dagplan import DAG, InputError
from dagplan.graph.objects import Objects
from samples import trainer

MINUTES = {"cost": "travel_time"}


class Geometry:
    def __init__(self, number):
        self.number = number

    def __str__(self):
        return f"LINESTRING ({self.number} 0, 1 1)"


def streets(seed):
    """A graph in the manner of osmnx. Only odd ones have a bridge, and only every third a `ref` that is no number."""
    rng = np.random.default_rng(seed)
    graph = nx.MultiDiGraph(crs="epsg:4326", simplified=True)
    graph.add_nodes_from((10**10 + node, {"x": rng.random(), "street_count": 3}) for node in range(5))
    for u, v in [(0, 1), (0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4)]:
        length = rng.uniform(50, 100) * (v - u)
        usual = {"highway": "residential", "lanes": "2", "oneway": u == 0, "ref": "7", "osmid": 5}
        graph.add_edge(10**10 + u, 10**10 + v, length=length, travel_time=length / 10 + rng.random(), **usual)
        graph.edges[10**10 + u, 10**10 + v, 0]["geometry"] = Geometry(length)
    first = graph.edges[10**10, 10**10 + 1, 0]
    first.update(osmid=[5, 6], highway=["residential", "service"], lanes=["1", "2"])
    if seed % 2:
        first["bridge"] = "yes"
    if seed % 3 == 2:
        first["ref"] = "A7"
    return graph


def through_graphml(graph):
    """osmnx writes every attribute as text."""
    graph = graph.copy()
    for *_, attributes in [*graph.nodes(data=True), *graph.edges(data=True)]:
        attributes.update({key: str(value) for key, value in attributes.items()})
    return nx.parse_graphml("".join(nx.generate_graphml(graph)), node_type=int, force_multigraph=True)


def edge_columns(graphs, **options):
    packed, _ = Objects(graphs, MINUTES, **options).survey()
    return {column.name: column.categories for column in packed.schema.edge}


@pytest.mark.parametrize("saved", [lambda graph: graph, through_graphml])
def test_osmnx_graphs_are_solved_and_read(saved):
    originals = [streets(seed) for seed in range(8)]
    graphs = [saved(graph) for graph in originals]
    shortest = [nx.shortest_path_length(graph, 10**10, 10**10 + 4, "travel_time") for graph in originals]
    assert [path.cost for path in dagplan.solve(graphs, columns=MINUTES)] == pytest.approx(shortest)
    numbers = dict.fromkeys(["lanes", "length", "oneway", "osmid"])
    assert edge_columns(graphs) == numbers | {"bridge": ("yes",), "highway": ("residential",), "ref": ("7", "A7")}

    dag = DAG.from_networkx(graphs[0], MINUTES, features=["lanes", "oneway"])
    np.testing.assert_array_equal(dag.edge_attr[:4], [[np.nan, 1], [2, 1], [2, 1], [2, 0]])


def test_a_model_reads_each_graph_for_its_own_columns(tmp_path):
    graphs = [streets(seed) for seed in range(10)]
    model = dagplan.OASS()
    run = trainer(2)
    run.fit(model, dagplan.GraphDataModule(graphs, 0, ["length"], columns=MINUTES))
    run.save_checkpoint(tmp_path / "model.ckpt")
    loaded = dagplan.load_pretrained(tmp_path / "model.ckpt")
    assert [loaded.plan(graph)[0].edges for graph in graphs] == [path.edges for path in model.plan(graphs)]
    bridgeless = dagplan.GraphDataModule(graphs[:1], 0, columns=MINUTES, split="all")
    (scores,) = trainer().test(loaded, bridgeless, verbose=False)
    assert scores["test/reward"] == pytest.approx(loaded.plan(graphs[0])[0].reward)

    for *_, attributes in graphs[0].edges(data=True):
        del attributes["length"]
    with pytest.raises(InputError, match="lack: length"):
        loaded.plan(graphs[0])


def test_features_and_categorical_choose_among_the_attributes():
    graphs = [streets(seed) for seed in range(3)]
    chosen = edge_columns(graphs, features=["Length", "lanes"], categorical=["lanes"])
    assert chosen == {"lanes": ("2",), "length": None}
    data = dagplan.GraphDataModule(graphs, 0, features=["length"], columns=MINUTES)
    assert data.graphs("train").schema.names == ["length"]
    with pytest.raises(InputError, match="Did you mean 'length'"):
        edge_columns(graphs, features=["lenght"])
    with pytest.raises(InputError, match="'geometry', which holds no single number or text"):
        edge_columns(graphs, features=["geometry"])


def test_a_stray_word_among_numbers_stops_training_but_not_solve():
    graph = nx.DiGraph([(0, 1, {"travel_time": 1, "km": 1.5}), (1, 2, {"travel_time": 2, "km": "far"})])
    assert dagplan.solve(graph, columns=MINUTES)[0].cost == 3
    with pytest.raises(InputError, match="'km' holds numbers, and also 'far'"):
        edge_columns([graph])


@pytest.mark.parametrize("sense", ["cost", "reward"])
@pytest.mark.parametrize("shortcut", [False, True])  # With it, edges outnumber nodes.
def test_pygs_converter_keeps_the_costs_of_nodes(sense, shortcut):
    sign = 1 if sense == "cost" else -1
    graph = nx.DiGraph()
    graph.add_nodes_from((node, {sense: sign * toll}) for node, toll in enumerate([0, 10, 1, 0]))
    graph.add_weighted_edges_from([(0, 1, sign), (1, 3, sign), (0, 2, 2 * sign), (2, 3, 2 * sign)], sense)
    if shortcut:
        graph.add_edge(0, 3, **{sense: 9 * sign})
    (path,) = dagplan.solve(from_networkx(graph))
    assert (path.nodes, path.cost) == ([0, 2, 3], 5)


def test_a_cost_on_the_edges_alone_is_theirs_unless_it_could_be_the_nodes():
    graph = nx.DiGraph([(0, 1, {"cost": 1}), (1, 2, {"cost": 1})])
    assert dagplan.solve(from_networkx(graph))[0].cost == 2
    graph.add_edge(0, 2, cost=5)
    with pytest.raises(InputError, match="Name it edge_cost or node_cost"):
        dagplan.solve(from_networkx(graph))


@pytest.mark.parametrize("name", ["graph", "split"])
def test_one_graph_that_holds_several_is_refused(name):
    graph = nx.MultiDiGraph()
    for label, costs in (("train", (1, 9)), ("test", (9, 1))):
        graph.add_edges_from((u, u + 1, {"cost": cost, name: label}) for u, cost in enumerate(costs))
    with pytest.raises(InputError, match=f"several graphs.*'{name}'"):
        dagplan.solve(graph)


@pytest.mark.parametrize("name", ["trip_id", "day"])
def test_trips_that_an_attribute_tells_apart_are_not_read_as_one_graph(name):
    graph = nx.MultiDiGraph()
    for trip, costs in enumerate([(1, 9), (9, 1)]):
        graph.add_edges_from((u, u + 1, {"cost": cost, name: trip}) for u, cost in enumerate(costs))
    for use in (dagplan.solve, DAG.from_networkx):
        with pytest.raises(InputError, match=f"'{name}' seems to tell several graphs apart"):
            use(graph)
    assert dagplan.solve(graph, columns={"graph": ""})[0].cost == 2


def test_parallel_edges_of_one_graph_are_no_fault():
    graph = nx.MultiDiGraph()
    for mode, costs in (("bus", (1, 9)), ("train", (9, 1))):
        graph.add_edges_from((u, u + 1, {"cost": cost, "mode": mode}) for u, cost in enumerate(costs))
    assert dagplan.solve(graph)[0].cost == 2
