"""Decisions and alternatives on one's own graphs."""

from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import dagplan
from cities import tangle
from dagplan.cli import main
from dagplan.graph.places import Places
from samples import trainer, trips
from stepping import walk


class Costly(dagplan.Policy):
    """A policy of one's own, with dropout and no encoder."""

    def __init__(self, spec):
        super().__init__(spec)
        self.layer = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(self.observer.layout.tiers[1], 1))

    def scores(self, graphs):
        return self.layer(self.observe(graphs).tiers[1])[:, 0]


class Own(dagplan.Method):
    def build_policy(self, spec):
        return Costly(spec)

    def loss(self, batch):
        return dagplan.oass_loss(self.policy(batch), batch)


def fitted(method, graphs, horizon=1, known=("length",)):
    model = method()
    trainer(2).fit(model, dagplan.GraphDataModule(graphs, horizon=horizon, known=known))
    return model


@pytest.fixture(scope="module")
def model(trips_run):
    return dagplan.load_pretrained(trips_run / "best.ckpt")


@pytest.fixture(scope="module")
def trip():
    return trips(1, seed=5)


@pytest.mark.parametrize("method", [dagplan.OASS, dagplan.VPN, Own])
def test_threads_that_share_a_model_in_training_all_follow_its_plan(method):
    model = fitted(method, trips(30)).train()
    dags = list(dagplan.read_dags(trips(12, seed=1)))
    with ThreadPoolExecutor(4) as pool:
        walks = list(pool.map(lambda dag: walk(model, dag), dags))
    assert [[decision.edge for decision in own] for own in walks] == [path.edges for path in model.plan(dags)]
    assert walks == [walk(model, dag) for dag in dags]
    assert model.policy.training


def test_every_form_of_a_graph_gives_the_same_decision_with_the_unseen_absent(model, trip):
    whole = model.next_edge(dagplan.read_dags(trip)[0], at="n2")
    leaving = trip.index[trip["source"] == "n2"]
    assert list(whole.probabilities) == leaving.tolist()
    assert whole.node == trip["target"][whole.edge]
    assert whole.edge == max(whole.probabilities, key=whole.probabilities.get)

    visible = trip["source"].isin(["n2", "n3", "n4", "n5"])
    sparse = trip.assign(live=trip["live"].where(visible), road=trip["road"].where(visible))
    sparse["cost"] = trip["cost"].where(trip["source"] < "n2")
    sparse.to_csv("edges.csv", index=False)
    network = nx.DiGraph()
    for row in sparse.drop(columns="graph").to_dict("records"):
        network.add_edge(row.pop("source"), row.pop("target"), **{k: v for k, v in row.items() if pd.notna(v)})
    for form in (sparse, "edges.csv", network, [network]):
        decision = model.next_edge(form, at="n2")
        assert decision.edge == whole.edge
        assert decision.probabilities == pytest.approx(whole.probabilities)
        assert decision.expected_cost == pytest.approx(whole.expected_cost)


def test_the_expected_cost_is_near_what_is_then_paid(model):
    dags = list(dagplan.read_dags(trips(300, seed=2)))
    expected = [model.next_edge(dag).expected_cost for dag in dags]
    paid = [path.cost for path in model.plan(dags)]
    assert np.mean(expected) == pytest.approx(np.mean(paid), rel=0.1)
    assert np.corrcoef(expected, paid)[0, 1] > 0.5


def test_the_expected_cost_follows_the_days_traffic_beyond_the_view():
    def days(levels, seed):
        table = trips(len(levels), seed=seed, nodes=30)
        level = np.array(levels)[table["graph"].str[1:].astype(int)]
        noise = np.random.default_rng(seed).uniform(0.9, 1.1, (2, len(table)))
        live, cost = table["length"].to_numpy() * level * noise
        return table.assign(live=live, cost=cost)

    model = fitted(dagplan.OASS, days(np.linspace(1, 3, 40), seed=0))
    light, heavy = (model.next_edge(days([level], seed=1)).expected_cost for level in (1, 3))
    assert heavy > 1.8 * light  # The edges in view alone would make it about 1.3.


def test_starts_and_stops_are_decisions_too():
    def graph(signs):
        edge_index = [[0, 1, 2], [2, 2, 3]]
        return dagplan.DAG(edge_index, edge_reward=signs, edge_attr=signs, end=[2, 3], node_name=["a", "b", "c", "d"])

    model = fitted(dagplan.OASS, [graph(signs) for signs in np.random.default_rng(0).normal(size=(40, 3))], "all", ())
    start = model.next_edge(graph([-1.0, 1.0, -1.0]))
    assert (start.edge, start.node, list(start.probabilities)) == (None, "b", ["a", "b"])
    assert start.expected_reward == pytest.approx(1, abs=0.1)
    stop = model.next_edge(graph([-1.0, 1.0, -1.0]), at="c")
    assert (stop.edge, stop.node, set(stop.probabilities)) == (None, None, {2, None})
    assert model.next_edge(graph([-1.0, 1.0, 1.0]), at="c").node == "d"
    end = model.next_edge(graph([-1.0, 1.0, 1.0]), at="d")
    assert (end.node, end.expected_reward) == (None, 0)


def test_a_name_that_nodes_share_leads_back_to_the_very_node():
    dag = dagplan.DAG([[0, 1, 2], [1, 2, 3]], node_name=["a", "b", "a", "c"])
    places = Places.of(dag, None, dag.schema, {})
    assert places.id(2) == "a"
    assert (places.position(places.id(2)), places.position("a")) == (2, 0)


@pytest.mark.parametrize("method", [dagplan.OASS, dagplan.VPN])
def test_a_trip_on_a_network_with_two_way_roads_goes_as_in_predict(method):
    model = method()
    trainer(1).fit(model, dagplan.TaskDataModule("network", side=4, days=5, trips=60))
    tables = tangle(0, junctions=12, links=18, trips=12)
    tables["links"]["two_way"] = True
    data = dagplan.TaskDataModule("network", path=tables)
    rows = pa.concat_tables(trainer().predict(model, data)).to_pandas().query("step > 0")
    decisions = [decision for dag in model.read(data) for decision in walk(model, dag)]
    assert [(each.edge, each.node) for each in decisions] == list(zip(rows["edge"], rows["node"], strict=True))
    assert all(each.expected_cost > 0 for each in decisions)

    model.top = 3
    ranked = pa.concat_tables(trainer().predict(model, data)).to_pandas().query("step > 0")
    assert ranked.query("rank == 1")["link"].tolist() == rows["link"].tolist()
    routes = ranked.groupby(["graph", "rank"])["link"].agg(tuple).reset_index()
    assert routes["rank"].max() == 3
    assert not routes.duplicated(["graph", "link"]).any()


def test_bad_input_is_refused_by_name(model, trip):
    with pytest.raises(dagplan.InputError, match="'n99' is not in the graph"):
        model.next_edge(trip, at="n99")
    with pytest.raises(dagplan.InputError, match="here are 2"):
        model.next_edge(trips(2))
    with pytest.raises(dagplan.InputError, match="next_edge"):
        model.next_action(None, {})
    with pytest.raises(dagplan.InputError, match="not both"):
        model.plan(trip, top=2, sample=True)
    with pytest.raises(dagplan.InputError, match="top must be"):
        model.plan(trip, top=0)


def test_other_units_are_refused_only_where_they_are_in_view(model, trip, monkeypatch):
    other = trip.assign(live=1000 * trip["live"])
    for call in (model.next_edge, lambda graph: model.plan(graph, top=2)):
        with pytest.raises(dagplan.InputError, match="'live' looks to be in other units"):
            call(other)
    unseen = trip.assign(live=trip["live"].where(trip["source"] >= "n4", other["live"]))
    assert model.next_edge(unseen, at="n4") == model.next_edge(trip, at="n4")
    monkeypatch.setattr(model, "check_units", False)
    assert model.next_edge(other).node in ("n1", "n2", "n3")


@pytest.mark.parametrize("method", [dagplan.OASS, dagplan.VPN])
def test_a_large_top_lists_every_path_once_and_begins_with_the_plan(method):
    model = fitted(method, trips(30), "all", ())
    trip = trips(1, seed=3)
    paths = model.plan(trip, top=10**9)
    network = nx.from_pandas_edgelist(trip, create_using=nx.DiGraph)
    assert sorted(path.nodes for path in paths) == sorted(nx.all_simple_paths(network, "n0", "n7"))
    assert [path.rank for path in paths] == list(range(1, len(paths) + 1))
    assert paths[0] == model.plan(trip)[0]
    assert np.corrcoef(range(len(paths)), [path.cost for path in paths])[0, 1] > 0.5


def test_predict_writes_the_same_alternatives_with_their_rank(model, trips_run, trips_file, capsys):
    command = [f"--pretrained={trips_run / 'best.ckpt'}", "--top=3"]
    assert main(["predict", *command, "--out=top.csv"]) == 0
    written = pd.read_csv("top.csv").groupby(["graph", "rank"], sort=False)["node"]
    paths = model.plan(trips_file, top=3)
    assert [(key, nodes.tolist()) for key, nodes in written] == [((p.graph, p.rank), p.nodes) for p in paths]
    assert main(["test", *command]) == 2
    assert "--top is for predict" in capsys.readouterr().err
