"""Trips cut from a network: what they see, what is learned, and how they are scored."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagplan
from cities import Driver, at, routes, tangle, triangle
from dagplan.cli import main
from dagplan.roads.columns import USUAL
from dagplan.roads.generate import generate_city, write_city
from dagplan.roads.task import Network
from dagplan.tasks.base import Need
from samples import trainer

SHORT = ["--config=oass-network", "--logger=none", "--trainer.val_check_interval=40"]


def run(*words):
    assert main([str(word) for word in words]) == 0


def metrics(*words):
    run(*words, "--out=metrics.json")
    return json.loads(Path("metrics.json").read_text())


def every(graphs):
    return graphs.take(np.arange(len(graphs)))


def usual_costs(graphs):
    return graphs.edge_features[:, graphs.schema.names.index(USUAL)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A city whose live feature `warning` foretells a jam in a link's next two readings, which no rule can use."""
    home = tmp_path_factory.mktemp("city")
    write_city(generate_city(side=4, days=7, trips=500, step=600), home)
    readings = pd.read_parquet(home / "readings.parquet")
    readings["warning"] = np.random.default_rng(0).random(len(readings)) < 0.15
    warnings = readings.groupby("link")["warning"]
    warned = warnings.shift(1, fill_value=False) | warnings.shift(2, fill_value=False)
    readings["seconds"] *= np.where(warned, 4, 1)
    readings.to_parquet(home / "readings.parquet")
    return home


@pytest.fixture(scope="module")
def frames(folder):
    return {
        "links": pd.read_csv(folder / "links.csv"),
        "readings": pd.read_parquet(folder / "readings.parquet"),
        "trips": pd.read_csv(folder / "trips.csv", parse_dates=["time"]),
    }


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    home = tmp_path_factory.mktemp("runs") / "city"
    run(
        "fit",
        *SHORT,
        f"--data.path={folder}",
        "--trainer.max_steps=80",
        "--model.learning_rate=0.02",
        "--run_dir",
        home,
    )
    return home / "best.ckpt"


def planned(policy, tables, **options):
    task = Network(path=tables, **options)
    graphs = every(task.load_for(Need("predict", policy.spec)).splits["all"])
    with policy.deciding():
        return routes(task.predict(policy, graphs).to_pandas()), policy(graphs).numpy()


def test_it_learns_what_the_rules_cannot_see_and_draws_maps(model):
    scores = json.loads(model.with_name("metrics.json").read_text())
    rules = scores["baseline_relative_regret"]
    assert list(rules) == ["free_flow", "usual", "latest", "replanning"]
    assert scores["relative_regret"] < 0.7 * min(rules.values())
    assert scores["observed_share"] > 0.99
    assert (model.parent / "plots/test_worst_1.png").stat().st_size > 10_000


def test_a_checkpoint_holds_the_usual_costs_once(model):
    usual = dagplan.load_pretrained(model).spec.memory["usual"]
    assert model.read_bytes().count(usual.tobytes()) == 1


def test_scores_are_those_of_driving_the_written_routes(model, folder, frames):
    scores = metrics("test", "--pretrained", model)
    assert scores == json.loads(model.with_name("metrics.json").read_text())
    run("predict", "--pretrained", model, "--data.split=test", "--out=ours.csv")
    run("solve", folder, "--out=best.csv")
    trips = frames["trips"].query("split == 'test'")
    driver = Driver(frames)
    for file, key in (("ours.csv", "reward"), ("best.csv", "optimum")):
        taken = routes(pd.read_csv(file))
        costs = [driver.drive(taken[str(trip.trip)], trip.time) for trip in trips.itertuples()]
        assert scores[key] == pytest.approx(-np.mean(costs))

    graph = nx.from_pandas_edgelist(frames["links"], edge_attr=True, create_using=nx.DiGraph)
    costs = []
    for trip in trips.itertuples():
        stops = nx.shortest_path(graph, trip.origin, trip.destination, "free_seconds")
        costs.append(driver.drive([graph.edges[pair]["link"] for pair in nx.utils.pairwise(stops)], trip.time))
    assert scores["baselines"]["free_flow"] == pytest.approx(-np.mean(costs))


@pytest.mark.parametrize("knows_the_city", [True, False])
@settings(max_examples=8)
@given(trip=st.integers(40, 499), seed=st.integers(0, 99), kept=st.sampled_from([0.0, 0.5, 1.0]))
def test_no_reading_from_the_departure_on_moves_a_route(model, frames, knows_the_city, trip, seed, kept):
    policy = dagplan.load_pretrained(model).policy
    if not knows_the_city:
        policy.spec = replace(policy.spec, memory={})
    trips = frames["trips"].iloc[[trip, *range(0, 500, 50)]].drop(columns="trip")
    readings = frames["readings"]
    rng = np.random.default_rng(seed)
    later = readings["time"] >= trips["time"].iloc[0]
    noise = readings.assign(seconds=rng.lognormal(4, 3, len(readings)), warning=rng.random(len(readings)) < 0.5)
    others = pd.concat([readings[~later], noise[later & (rng.random(len(readings)) < kept)]])

    before, scores = planned(policy, frames | {"trips": trips})
    after, new_scores = planned(policy, frames | {"trips": trips, "readings": others})
    assert after["0"] == before["0"]
    assert new_scores[:2] == pytest.approx(scores[:2], abs=1e-5)


def test_the_last_hours_of_readings_are_all_that_predict_needs_and_they_matter(model, frames):
    policy = dagplan.load_pretrained(model).policy
    now = frames["trips"]["time"].iloc[-30]
    today = frames | {"trips": frames["trips"].drop(columns="split").assign(time=now)[:100]}
    recent = frames["readings"][frames["readings"]["time"].between(now - pd.Timedelta(hours=3), now, "left")]
    shuffled = frames["links"].sample(frac=1, random_state=0)
    whole, _ = planned(policy, today)
    assert planned(policy, today | {"readings": recent, "links": shuffled})[0] == whole
    blind, _ = planned(policy, today | {"readings": None})
    assert blind == planned(policy, today, live=False)[0] != whole
    with pytest.raises(dagplan.InputError, match="another unit"):
        planned(policy, today | {"readings": recent.rename(columns={"seconds": "minutes"})})

    bypass = pd.DataFrame({"link": ["new"], "source": "J0", "target": "J15", "free_seconds": 20.0})
    across = today["trips"][:1].assign(origin="J0", destination="J15")
    taken, _ = planned(policy, today | {"links": pd.concat([shuffled, bypass]), "trips": across})
    assert list(taken.values()) == [["new"]]


def test_usual_times_go_by_hour_and_kind_of_day_and_leave_out_a_trips_own_day_and_later_splits():
    hours = np.arange(0, 28 * 24, 0.25)
    rush = (hours % 24 // 4 == 2) & (hours // 24 % 7 < 5)
    seconds = np.where(rush, 300.0, 100.0) * np.where((hours // 24 == 8) | (hours >= 25 * 24), 10, 1)
    readings = pd.DataFrame({"time": at(hours * 3600), "link": "ab", "seconds": seconds})
    departures = at(3600 * np.array([8 * 24 + 10, 8 * 24 + 20, 2 * 24 + 10, 25 * 24 + 20, 26 * 24 + 10]))
    trips = pd.DataFrame({"origin": "a", "destination": "b", "time": departures, "split": ["train"] * 3 + ["test"] * 2})
    graphs = every(Network(path=triangle(readings=readings, trips=trips)).load().splits["all"])
    assert usual_costs(graphs)[:3] == pytest.approx([300, 100, 300], rel=0.15)
    assert usual_costs(graphs)[3:] == pytest.approx([150, 100], rel=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_cut_holds_every_route_and_a_narrow_one_keeps_its_bound(seed):
    tables = tangle(seed, links=12, trips=12)
    driver = Driver(tables)
    graphs = every(Network(path=tables, stretch=100, detours=4).load().splits["all"])
    for g, trip in enumerate(tables["trips"].itertuples()):
        graph = graphs.take([g])
        dag = nx.MultiDiGraph(
            list(zip(graph.source, graph.target, graph.edge_row.astype(str), [{}] * 999, strict=False))
        )
        if trip.origin != trip.destination:
            held = {tuple(edge[2] for edge in route) for route in nx.all_simple_edge_paths(dag, 0, max(dag))}
            for route in nx.all_simple_edge_paths(driver.graph, trip.origin, trip.destination):
                assert tuple(edge[2] for edge in route) in held
    narrow = every(Network(seed=seed, side=12, days=1, trips=50, max_links=100, detours=2).load().splits["all"])
    assert 150 < np.diff(narrow.edge_ptr).max() <= 300


def test_a_fleets_log_is_scored_on_what_it_can_measure(folder, frames, no_drawings, capsys):
    shutil.copytree(folder, "log")
    frames["readings"].sample(frac=0.05, random_state=0).to_parquet("log/readings.parquet")
    run("fit", *SHORT, "--data.path=log", "--trainer.max_steps=5", "--run_dir=run")
    assert "too little to measure regret" in capsys.readouterr().out
    scores = json.loads(Path("run/metrics.json").read_text())
    assert (scores["relative_regret"], scores["reward"], scores["scored_graphs"]) == (None, None, 0)
    assert scores["observed_share"] == pytest.approx(1 - 0.95**6, abs=0.05)
    assert 0 < scores["estimate_error"]["model"] < 100


def test_trips_of_the_training_days_are_not_scored_as_test_trips(model, folder, frames, capsys):
    shutil.copytree(folder, "earlier")
    frames["trips"].assign(split="test").to_csv("earlier/trips.csv", index=False)
    assert main(["test", f"--pretrained={model}", "--data.path=earlier"]) == 2
    assert "before the model's training days end" in capsys.readouterr().err


def test_vpn_learns_from_frames_in_minutes(frames):
    minutes = frames["readings"].assign(seconds=frames["readings"]["seconds"] / 60)
    data = dagplan.TaskDataModule("network", path=frames | {"readings": minutes}, columns={"minutes": "seconds"})
    vpn = dagplan.VPN(depth=2, learning_rate=0.02)
    trainer(60).fit(vpn, data)
    (scores,) = trainer().test(vpn, data, verbose=False)
    assert -10 < scores["test/baseline_usual"] < -1
    assert scores["test/regret"] < 0.7 * (scores["test/optimum"] - scores["test/baseline_usual"])


def test_the_zoos_model_serves_a_city_that_it_has_not_seen_and_fine_tunes_to_it(folder, no_drawings, capsys):
    write_city(generate_city(seed=77, side=5, days=10, trips=2500, step=300), "other")
    scores = metrics("test", "--pretrained=oass-network", "--data.path=other")
    assert scores["relative_regret"] < min(scores["baseline_relative_regret"][rule] for rule in ("usual", "latest"))
    run("fit", "--pretrained=oass-network", f"--data.path={folder}", "--trainer.max_steps=3", "--logger=none")
    assert "added, at zero weight: latest: warning" in capsys.readouterr().out
