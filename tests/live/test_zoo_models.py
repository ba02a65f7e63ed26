"""Every shipped model decides live as it does in `predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dagplan
from dagplan.cli import main
from dagplan.core.catalogue import ZOO, read_card
from samples import trainer
from stepping import disguised, play, timeline_of, walk

CARDS = {name: read_card(ZOO / name) for name in dagplan.list_pretrained()}
NAMES = [name for name, card in CARDS.items() if card["task"] != "collect"]
ON_GRAPHS = [name for name in NAMES if CARDS[name]["task"] != "streaming"]


def data_for(name):
    """A few graphs like those of the card's check."""
    options = CARDS[name]["recipe"]["data"] | CARDS[name]["check"]["data"]
    if "path" in options and name in ON_GRAPHS:
        options["path"] = ZOO / name / options["path"]
    else:
        options.pop("path", None)  # The sample of a streaming model is a single trace.
        options |= {"test_graphs": 2, "split": "test"}
    if options.get("task") == "trading":
        options["window"] = 100
    return dagplan.TaskDataModule(**({"task": "tables"} | options))


def predicted(model, data):
    return pa.concat_tables(trainer().predict(model, data)).to_pandas()


@pytest.mark.parametrize("name", NAMES)
def test_stepping_with_only_the_visible_data_makes_predicts_choices(name):
    model = dagplan.load_pretrained(name)
    data = data_for(name)
    episodes = list(predicted(model, data).groupby("graph", sort=False))[-2:]
    assert len(episodes) == 2
    if name not in ON_GRAPHS:
        problem = data.task.problem()
        traces = {series.name: timeline_of(series) for series in data.task.series}
        for trace, rows in episodes:
            actions = play(problem, traces[trace], lambda state, t: model.next_action(problem, state, step=t).action)
            assert actions == rows["action"].tolist()
        return

    for dag, (_, rows) in zip(model.read(data)[-2:], episodes, strict=True):
        decisions = walk(model, dag)
        assert all(sum(decision.probabilities.values()) == pytest.approx(1) for decision in decisions)
        if "edge" in rows:
            assert [d.edge for d in decisions if d.edge is not None] == rows["edge"].dropna().tolist()
            assert [str(d.node) for d in decisions][1 - len(rows) :] == rows["node"].tolist()[1:]
        else:
            held = rows.iloc[:, rows.columns.get_loc("bought") + 1]
            assert [d.node for d in decisions] == list(zip(rows["step"] + 1, held, strict=True))


@pytest.mark.parametrize("name", ON_GRAPHS)
def test_alternatives_do_not_move_with_what_the_start_cannot_see(name):
    model = dagplan.load_pretrained(name)
    dag = model.read(data_for(name))[-1]
    found = [path.edges for path in model.plan(dag, top=6)]
    assert len(set(map(tuple, found))) == 6
    assert found[0][0] == model.plan(dag)[0].edges[0]
    for value in (np.nan, 1e4):
        other = disguised(dag, 0, model.policy.spec.view, value)
        assert [path.edges for path in model.plan(other, top=6)] == found


@pytest.mark.parametrize(("name", "count"), [("oass-battery", 40), ("oass-trading", 100), ("oass-execution", 100)])
def test_a_price_models_expected_profit_is_what_it_then_makes_but_for_noise(name, count):
    model = dagplan.load_pretrained(name)
    dags = list(model.read(dagplan.TaskDataModule(CARDS[name]["task"], test_graphs=count, split="test")))
    expected = []
    made = []
    for dag, path in zip(dags, model.plan(dags), strict=True):
        halfway = len(path.edges) // 2
        expected.append(model.next_edge(dag, at=path.nodes[halfway]).expected_reward)
        later = np.isin(dag.edge_row, path.edges[halfway:])
        made.append((dag.edge_reward + dag.node_reward[dag.edge_index[1]])[later].sum().item())
    misses = np.subtract(expected, made)
    assert abs(misses.mean()) < 3 * misses.std() / np.sqrt(count)
    assert np.mean(misses**2) < 0.9 * np.mean(np.square(made))


def test_predict_ranks_a_tasks_own_schedules():
    sample = f"--data.path={ZOO / 'oass-battery/sample.csv'}"
    assert main(["predict", "--pretrained=oass-battery", sample, "--top=3", "--out=top.parquet"]) == 0
    rows = pd.read_parquet("top.parquet")
    model = dagplan.load_pretrained("oass-battery")
    paths = model.plan(model.read(data_for("oass-battery")), top=3)
    schedules = rows.groupby(["graph", "rank"], sort=False)["charge"]
    assert [(key, own.tolist()) for key, own in schedules] == [
        ((path.graph, path.rank), [held for _, held in path.nodes[1:]]) for path in paths
    ]


@pytest.mark.parametrize("name", ["oass-routing", "vpn-routing", "oass-battery", "vpn-collect"])
def test_a_policy_that_plans_is_not_exported_as_onnx(name, capsys):
    assert main(["export", name, "mine", "--onnx"]) == 2
    assert "This policy plans" in capsys.readouterr().err
    assert list(Path().iterdir()) == []


def test_onnx_runtime_makes_the_streaming_models_choices_on_every_test_trace():
    onnxruntime = pytest.importorskip("onnxruntime")
    assert main(["export", "oass-streaming", "player", "--onnx"]) == 0
    whole = read_card(Path("checkpoints/player"))
    card = whole.pop("onnx")
    assert whole == CARDS["oass-streaming"] | {"name": "player"}
    session = onnxruntime.InferenceSession(f"checkpoints/player/{card['file']}")
    assert json.loads(session.get_modelmeta().custom_metadata_map["dagplan"])["inputs"] == card["inputs"]
    assert str(Path(dagplan.__file__).parent).encode() not in Path("checkpoints/player/model.onnx").read_bytes()

    data = dagplan.TaskDataModule("streaming", split="test")
    rows = predicted(dagplan.load_pretrained("checkpoints/player"), data)
    problem = data.task.problem()
    traces = [series for series in data.task.series if series.split == "test"]
    timeline = dagplan.Timeline.of([one.seconds for one in traces], [one.columns for one in traces])
    state = problem.begin({name: np.full(len(traces), value) for name, value in problem.start.items()}, timeline, None)
    for step in range(problem.steps):
        fields = np.stack([state[name] for name in card["inputs"]["state"]["names"]], axis=1, dtype=np.float32)
        (scores,) = session.run(None, {"state": fields, "step": np.full(len(traces), step, dtype=np.float32)})
        actions = np.array(card["outputs"]["scores"]["names"])[scores.argmax(axis=1)]
        assert actions.tolist() == rows["action"][rows["step"] == step].tolist()
        state, _ = problem.step(state, actions, timeline)
