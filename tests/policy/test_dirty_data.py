"""Gaps, labels, odd values and units, in data as people have it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import dagplan
from dagplan.cli import main
from dagplan.core.catalogue import ZOO
from dagplan.graph.sequences import as_batch
from samples import trainer, trips

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"
KNOWN = ["length_km", "usual_minutes"]


@pytest.fixture(scope="module")
def roads():
    """400 generated trips, as a table. The last 80 are held out."""
    graphs = dagplan.TaskDataModule("routing", max_nodes=30).graphs("test").take(range(400))
    own = graphs.edge_row >= 0
    columns = {"graph": np.repeat(np.arange(400), np.diff(graphs.edge_ptr)), "source": graphs.source}
    columns |= {"target": graphs.target, "cost": -graphs.edge_reward}
    return pd.DataFrame(columns | dict(zip(graphs.schema.names, graphs.edge_features.T, strict=True)))[own]


def regret(model, frame, clean=None):
    """Of the model's paths on `frame`, by the costs of `clean`."""
    clean = frame if clean is None else clean
    found = model.plan(frame.assign(cost=clean["cost"]))
    return sum(path.cost for path in found) / sum(path.cost for path in dagplan.solve(clean)) - 1


def scores(tables, steps=1, known=KNOWN, horizon=2, **options):
    """Each policy's relative regret on the test split, and the model."""
    torch.manual_seed(0)
    model, data = dagplan.OASS(), dagplan.GraphDataModule(tables, horizon, known, **options)
    trainer(steps).fit(model, data)
    trainer().test(model, data, verbose=False)
    return {name: model.report.scores(name)["relative_regret"] for name in model.report.rewards}, model


def blanked(frame, share, column="live_minutes"):
    return frame.assign(**{column: frame[column].mask(np.random.default_rng(0).random(len(frame)) < share)})


@pytest.mark.parametrize("name", ["oass-la-trips", "oass-routing", "vpn-routing"])
def test_a_shipped_model_falls_back_on_the_usual_times(name, roads):
    frame, model = roads[roads["graph"] < 150], dagplan.load_pretrained(name)
    by_usual = dagplan.solve(frame.assign(cost=frame["usual_minutes"]))
    costs = [
        own["cost"].iloc[path.edges].sum() for path, (_, own) in zip(by_usual, frame.groupby("graph"), strict=True)
    ]
    usual = sum(costs) / sum(path.cost for path in dagplan.solve(frame)) - 1
    whole, gappy, blind = (regret(model, blanked(frame, share)) for share in (0, 0.4, 1))
    assert whole < gappy < usual
    assert blind < usual + 0.01


def test_a_few_readings_on_a_quiet_day_do_not_draw_the_path_to_them(roads):
    model = dagplan.load_pretrained("oass-la-trips")
    minutes = 0.75 * roads["usual_minutes"]
    quiet = roads.assign(cost=minutes, live_minutes=minutes)
    assert regret(model, blanked(quiet, 0.8)) < regret(model, blanked(quiet, 1)) + 0.005


@pytest.mark.parametrize("column", ["live_minutes", "twin", "usual_minutes"])
def test_a_gap_gives_the_estimate_of_a_regression_without_the_column(column, roads):
    frame = roads.assign(twin=roads["live_minutes"] * np.random.default_rng(0).uniform(0.7, 1.3, len(roads)))
    frame = frame[frame["graph"].map(frame.groupby("graph")["cost"].max()) < 8]
    known = [name for name in KNOWN if name != column]
    _, model = scores(frame)
    _, without = scores(frame.drop(columns=column), known=known)
    tier = 0 if column in KNOWN else 1
    graphs = dagplan.GraphDataModule(blanked(frame, 1, column), features=list(frame)[4:]).graphs("test").take(range(9))
    ours, theirs = (each.policy.estimates(graphs)[:, tier] * each.policy.reward_scale for each in (model, without))
    np.testing.assert_allclose(ours, theirs, rtol=0.02, atol=0.03)


def test_training_on_gaps_is_no_worse_than_without_the_column(roads):
    found, _ = scores(blanked(roads, 0.5), 30)
    assert max(found["model"], found["replanning"]) < 0.85 * found["predict_then_solve"]


def test_meaningless_labels_and_dates_that_are_new_in_the_test_split_cost_nothing(roads):
    graph = np.arange(400)
    day = pd.Timestamp("2024-03-01") + pd.to_timedelta(graph // 64, "D")
    graphs = pd.DataFrame({"graph": graph, "day": day.strftime("%Y-%m-%d"), "week": [f"w{g // 64}" for g in graph]})
    clean, _ = scores(roads)
    found, _ = scores({"edges": roads, "graphs": graphs})
    assert found == pytest.approx(clean, abs=0.004)


def test_an_unseen_label_is_the_average_one_in_old_checkpoints_too(trips_run):
    frame = trips(3)
    for file in (trips_run / "last.ckpt", FORMAT_1 / "OASS.ckpt"):
        policy = dagplan.load_pretrained(file).policy
        on = {road: dagplan.GraphDataModule(frame.assign(road=road)).graphs("all") for road in ("main", "lane", "new")}
        main_road, lane, new = (policy.estimates(graphs)[:, 2] for graphs in on.values())
        np.testing.assert_allclose(new, (main_road + lane) / 2, atol=0.1 * np.abs(main_road - lane).max())


def by_label(labels, columns=1):
    """Three parallel edges at each of ten steps. The labels alone fix each cost."""
    rng, step = np.random.default_rng(0), np.tile(np.arange(10).repeat(3), 1000)
    frame = pd.DataFrame({"graph": np.arange(1000).repeat(30), "source": step, "target": step + 1, "cost": 0.0})
    for column in range(columns):
        codes = rng.integers(labels, size=len(frame))
        frame[f"link{column}"] = [f"r{code}" for code in codes]
        frame["cost"] += rng.uniform(1, 5, labels)[codes]
    return frame


@pytest.mark.parametrize(("labels", "columns"), [(2000, 1), (250, 10)])
def test_many_labels_are_learned_in_few_channels(labels, columns):
    frame = by_label(labels, columns)
    found, model = scores(frame, 5, known=[], horizon="all")
    assert max(found["model"], found["replanning"]) < 0.005 < found["random"] / 10
    assert model.policy.observer.layout.edge_known < 270
    assert len(model.spec.schema.edge[0].categories) == labels

    for respelt in (frame["link0"].str.upper(), "other " + frame["link0"]):
        with pytest.raises(dagplan.InputError, match="Most labels in column 'link0' were not seen"):
            model.plan(frame.assign(link0=respelt))
    before = model(as_batch(dagplan.read_dags(frame[:9000])))
    model.adapt(dagplan.GraphDataModule(frame[:9000], "all"))
    torch.testing.assert_close(model(as_batch(dagplan.read_dags(frame[:9000]))), before, rtol=1e-4, atol=1e-4)


def test_many_meaningless_labels_get_no_effect(roads):
    junk = [f"j{code}" for code in np.random.default_rng(0).integers(3000, size=len(roads))]
    assert scores(roads.assign(junk=junk))[0] == pytest.approx(scores(roads)[0], abs=0.002)


@pytest.mark.parametrize(
    ("column", "value", "share"),
    [
        ("cost", 999999, 1e-4),
        ("cost", 9999, 0.001),
        ("cost", 9999, 0.03),
        ("cost", -9999, 0.001),
        ("live_minutes", 99999, 0.001),
        ("live_minutes", -999, 0.03),
        ("usual_minutes", 1e9, 1e-4),
    ],
)
def test_odd_values_in_training_do_not_move_the_fit(column, value, share, roads):
    odd = (np.random.default_rng(1).random(len(roads)) < share) & (roads["graph"] < 320)
    assert odd.any()
    clean, _ = scores(roads, 20)
    found, _ = scores(roads.assign(**{column: roads[column].mask(odd, value)}), 20)
    assert found == pytest.approx(clean, abs=0.005)


def test_a_closed_road_that_a_column_marks_is_avoided(roads):
    closed = (np.random.default_rng(1).random(len(roads)) < 0.01) & (roads["target"] - roads["source"] > 1)
    frame = roads.assign(closed=closed, cost=roads["cost"].mask(closed, 999999))
    _, model = scores(frame, 20, known=[*KNOWN, "closed"])
    best = dagplan.solve(frame)
    assert [path.cost > 1e5 for path in model.plan(frame)] == [path.cost > 1e5 for path in best]


def test_unix_seconds_keep_their_precision():
    frame = by_label(50).rename(columns={"link0": "ready"})
    frame["ready"] = 1_700_000_000 + frame["cost"].round(1) * 10
    assert scores(frame, known=["ready"])[0]["model"] < 0.005


@pytest.mark.parametrize(
    ("column", "factor"), [("length_km", 1000), ("length_km", 0.001), ("usual_minutes", 60), ("live_minutes", 60)]
)
def test_other_units_are_refused_by_plan_and_forward(column, factor, roads):
    for model in (dagplan.load_pretrained("oass-routing"), scores(roads)[1]):
        frame = roads[roads["graph"] < 40]
        frame = frame.assign(**{column: frame[column] * factor})
        with pytest.raises(dagplan.InputError, match=f"'{column}' looks to be in other units.*check_units"):
            model.plan(frame)
        with pytest.raises(dagplan.InputError, match="other units"):
            model(as_batch(dagplan.read_dags(frame)))
        assert len(model.plan(frame, check_units=False)) == 40


@pytest.mark.parametrize("command", ["test --data.split=all", "predict", "fit --data.horizon=2 --trainer.max_steps=1"])
@pytest.mark.parametrize("graphs", [range(16, 40), [39]])
def test_other_units_are_refused_by_each_command_wherever_they_begin(command, graphs, roads, capsys, no_drawings):
    frame = roads[roads["graph"] < 40].copy()
    frame.loc[frame["graph"].isin(graphs), "length_km"] *= 1000
    frame.to_csv("trips.csv", index=False)
    words = [*command.split(), "--pretrained=oass-routing", "--data.path=trips.csv", "--logger=none"]
    assert main(words) == 2
    assert "'length_km'" in capsys.readouterr().err
    assert main([*words, "--check_units=false"]) == 0


@pytest.mark.parametrize("chunk_edges", [1, 10**6])
def test_units_are_judged_alike_however_graphs_are_batched(roads, monkeypatch, chunk_edges):
    monkeypatch.setattr("dagplan.graph.solve.CHUNK_EDGES", chunk_edges)
    model = dagplan.load_pretrained("oass-routing")

    def plan(graphs, slow):
        frame = roads[roads["graph"] < graphs]
        return model.plan(frame.assign(live_minutes=frame["live_minutes"].mask(frame["graph"].isin(slow), 100.0)))

    assert len(plan(30, [0])) == 30
    assert len(plan(30, [*range(8), *range(22, 30)])) == 30
    for graphs, slow in ((30, range(10, 19)), (3, [0, 2])):
        with pytest.raises(dagplan.InputError, match="other units"):
            plan(graphs, slow)


def test_a_real_jam_is_not_refused(roads):
    frame = roads[roads["graph"] < 100].copy()
    frame.loc[frame["graph"] % 2 == 0, "live_minutes"] *= 6
    frame.loc[frame.index % 10 == 0, "live_minutes"] *= 100
    for model in (dagplan.load_pretrained("oass-la-trips"), dagplan.load_pretrained("oass-routing"), scores(roads)[1]):
        assert len(model.plan(frame)) == 100


def test_a_batterys_own_columns_are_not_judged(capsys, no_drawings):
    pd.read_csv(ZOO / "oass-battery/sample.csv")[:30].to_csv("short.csv", index=False)
    assert main(["predict", "--pretrained=oass-battery", "--data.path=short.csv", "--out=schedule.csv"]) == 0
    bigger = ["--data.capacity=100", "--data.power=25", "--data.train_graphs=40", "--data.test_graphs=40"]
    assert main(["fit", "--pretrained=oass-battery", *bigger, "--trainer.max_steps=2", "--run_dir=run"]) == 0
    assert "warning" not in capsys.readouterr().err
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["reward"] > metrics["baselines"]["seven_day_mean"]


@pytest.mark.parametrize(
    "derive",
    [
        lambda frame: {"seconds": 60 * frame["cost"]},
        lambda frame: {"seconds": (60 * frame["cost"]).round()},
        lambda frame: {"seconds": -np.log(frame["cost"])},
        lambda frame: {"seconds": frame["length_km"] / frame["cost"]},
        lambda frame: {"left": frame.index % 977, "seconds": frame.index % 977 + 60 * frame["cost"]},
    ],
)
def test_the_reward_as_a_feature_is_refused_unless_it_is_named(derive, roads):
    frame = roads.assign(**derive(roads))
    with pytest.raises(dagplan.InputError, match=r"cost can be worked out from .*'seconds'.*features"):
        scores(frame)
    assert "seconds" in scores(frame, features=[*KNOWN, *derive(roads)])[1].spec.schema.names


def test_training_graphs_are_never_scored_as_test_graphs(trips_run, trips_file, capsys, no_drawings):
    shutil.copytree(trips_run, "run")
    frame = pd.read_csv(trips_file)
    frame.sort_values("cost").to_csv("sorted.csv", index=False)
    for command in ("test --pretrained", "validate --pretrained", "fit --trainer.max_steps=13 --ckpt_path"):
        assert main([*command.split(), "run/last.ckpt", "--data.path=sorted.csv"]) == 2
        assert "graphs that the model was trained on" in capsys.readouterr().err
    frame.groupby("graph", sort=False).sample(frac=1, random_state=0).to_csv("within.csv")
    trips(50, seed=1).to_csv("other.csv", index=False)
    for options in (
        ["--data.path=sorted.csv", "--data.split=all"],
        ["--data.path=within.csv"],
        ["--data.path=other.csv"],
    ):
        assert main(["test", "--pretrained=run/last.ckpt", *options]) == 0


def test_weights_that_were_zeroed_in_the_file_are_refused(trips_run):
    contents = (trips_run / "best.ckpt").read_bytes()
    weights = torch.load(trips_run / "best.ckpt")["state_dict"]["policy.encoder.mix.weight"].numpy().tobytes()
    Path("damaged.ckpt").write_bytes(contents.replace(weights, bytes(64) + weights[64:]))
    torch.load("damaged.ckpt")
    with pytest.raises(dagplan.InputError, match="damaged"):
        dagplan.load_pretrained("damaged.ckpt")
