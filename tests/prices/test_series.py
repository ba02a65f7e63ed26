"""The price tasks from a file to a schedule: no decision depends on what comes later."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import dagplan
from dagplan.cli import main
from dagplan.encoders.factored import Factored
from markets import fitted, hourly, on_file, schedule, whole
from peeking import shaken
from samples import trainer

DAYS = 20
TASKS = {
    "battery": {},
    "trading": {"window": 30, "head": 4, "tail": 4, "spread": 0.001},
    "execution": {"window": 24, "lots": 6},
}
COLUMNS = {"price alone": {}, "with columns": {"known": ["forecast"], "features": ["volume"]}}


def disguised(frame, row, options):
    """The same up to `row`. After it, other prices, some negative or missing; and other unnamed columns throughout."""
    rng, frame = np.random.default_rng(row), frame.astype({"volume": float})
    for name in ("price", "volume"):
        later = rng.normal(0, 300, len(frame) - row - 1)
        frame.loc[row + 1 :, name] = later if options else np.where(rng.random(len(later)) < 0.1, np.nan, later)
    for name in {"forecast", "volume", "next"} - {name for names in options.values() for name in names}:
        frame[name] = rng.normal(size=len(frame))
    return frame


def decisions(model, data, frame, row):
    """The scores of every choice up to `row`, and of those after it."""
    graphs = whole(data, "predict")
    early = pd.Series(graphs.node_name.take(graphs.edge_index[0]).to_pylist()).isin(frame.time[: row + 1]).to_numpy()
    with torch.no_grad():
        scores = model(graphs).numpy()
    return scores[early], scores[~early]


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("task", TASKS)
def test_later_prices_and_unnamed_columns_change_no_decision(task, columns):
    frame, options = hourly(DAYS), TASKS[task] | COLUMNS[columns]
    data = on_file(task, frame, **options)
    model = shaken(fitted(data, 5, width=8))
    for row in (7, 24 * 9 + 11, 24 * 17 - 1):
        changed = on_file(task, disguised(frame, row, COLUMNS[columns]), "changed.csv", **options)
        (before, rest), (after, other) = (decisions(model, d, frame, row) for d in (data, changed))
        assert len(before) > 5
        np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-5)
        assert not np.array_equal(rest[:20], other[:20])


@pytest.mark.parametrize("task", TASKS)
def test_prices_after_the_training_split_change_no_weight_or_scale(task):
    frame = hourly(DAYS)
    data = on_file(task, frame, **TASKS[task])
    last = frame.index[frame.time.isin(schedule(data, split="train").time)].max()
    changed = frame.assign(price=frame.price.where(frame.index <= last, frame.price[::-1].to_numpy() * 9), next=0)
    one, other = (fitted(d, 3, width=8).state_dict() for d in (data, on_file(task, changed, "b.csv", **TASKS[task])))
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@pytest.mark.parametrize("task", TASKS)
def test_fit_test_and_predict(task, tmp_path, capsys):
    frame = hourly(DAYS)
    frame[::-1].to_csv("prices.csv", index=False, sep=";", decimal=",")
    options = [f"--data.{name}={value}" for name, value in TASKS[task].items()]
    options += ["--data.path=prices.csv", "--data.price=price", "--data.known=[forecast]", "--logger=none"]
    options += ["--trainer.max_steps=20", "--trainer.limit_val_batches=0", "--model.learning_rate=0.03"]
    assert main(["fit", f"--config=oass-{task}", *options, "--run_dir=run"]) == 0
    assert "from its start: forecast" in capsys.readouterr().out
    assert {"test_path_1.png", "test_summary.png"} <= {path.name for path in tmp_path.cwd().glob("run/plots/*")}

    def predict(*options):
        assert main(["predict", "--pretrained=run/best.ckpt", "--out=out.csv", *options]) == 0
        return pd.read_csv("out.csv")

    rows, first = predict(), TASKS[task].get("head", 0)
    assert rows.time.tolist() == frame.time[first:].tolist()
    assert rows.price.tolist() == frame.price[first:].tolist()
    assert rows.action.nunique() > 1
    with open("run/metrics.json") as file:
        metrics = json.load(file)
    rewards = rows.dropna().groupby("graph", sort=False).reward.sum()
    assert rewards[-metrics["graphs"] :].mean() == pytest.approx(metrics["reward"])

    # What was decided stands, whether later prices are other or not in yet.
    so_far = frame.assign(price=frame.price.where(frame.index < 395))
    (so_far if task == "battery" else disguised(frame, 394, COLUMNS["with columns"])).to_csv("new.csv", index=False)
    assert predict("--data.path=new.csv").bought[: 395 - first].tolist() == rows.bought[: 395 - first].tolist()


@pytest.mark.parametrize("task", TASKS)
def test_a_graph_has_the_same_scores_alone_and_in_any_batch(task):
    data = on_file(task, hourly(DAYS).drop(index=24 * 12 + 3), known=["forecast"], **TASKS[task])
    model, graphs = shaken(fitted(data, 1, width=8)), data.graphs("all")
    with torch.no_grad():
        for chosen in ([9, 10, 11], [11, 12, 13]):
            alone = torch.cat([model(graphs.take([graph])) for graph in chosen])
            torch.testing.assert_close(model(graphs.take(chosen)), alone, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("task", "added"),
    [("battery", {"features": ["volume"]}), ("trading", COLUMNS["with columns"]), ("execution", {"known": ["next"]})],
)
def test_a_column_added_in_fine_tuning_changes_nothing_at_first_and_then_counts(task, added):
    frame = hourly(DAYS)
    plain, richer = on_file(task, frame, **TASKS[task]), on_file(task, frame, **TASKS[task], **added)
    model = fitted(plain, 5, width=8, learning_rate=0.05)
    before = model(whole(plain))
    model.adapt(richer)
    torch.testing.assert_close(model(whole(richer)), before, rtol=1e-4, atol=1e-4)

    trainer(3).fit(model, richer)
    for (name,) in added.values():
        other = on_file(task, frame.assign(**{name: frame[name][::-1].to_numpy()}), "b.csv", **TASKS[task], **added)
        assert not torch.equal(model(whole(other)), model(whole(richer)))
    trainer(1).fit(model, plain)
    assert model.spec.schema.names == plain.schema.names


@pytest.mark.parametrize("known", [[], ["forecast"], ["forecast", "volume"]])
def test_a_battery_is_fine_tuned_with_more_or_fewer_forecasts(known):
    model = fitted(on_file("battery", hourly(DAYS), known=["forecast"]), 3, width=8)
    data = on_file("battery", hourly(DAYS, seed=1), "other.csv", known=known)
    before = model(whole(data))
    model.adapt(data)
    torch.testing.assert_close(model(whole(data)), before)
    trainer(2).fit(model, data)
    assert not torch.equal(model(whole(data)), before)


def test_factored_states_give_the_dense_scores_and_gradients():
    steps, choice = torch.randn(6, 5, 4, requires_grad=True), torch.randn(9, 4, requires_grad=True)
    place, layer = torch.tensor([3, 0, 0, 1, 3, 4, 3, 1, 0]), torch.nn.Linear(4, 1)
    plain = torch.stack([layer(steps[copy, place[e]] * choice[e]) for copy in range(6) for e in range(9)])
    scores = Factored(steps, choice, place).project(layer)
    torch.testing.assert_close(scores, plain)
    slopes = [torch.autograd.grad(s.square().sum(), (steps, choice, layer.weight)) for s in (scores, plain)]
    torch.testing.assert_close(*slopes)


def test_a_model_of_generated_prices_plans_on_a_file():
    options = TASKS["execution"]
    model = fitted(dagplan.TaskDataModule("execution", val_graphs=1, train_graphs=64, **options), 2, width=8)
    rows = schedule(on_file("execution", hourly(DAYS), **options), model.policy.choose)
    assert rows.groupby("graph").bought.sum().tolist() == [6] * DAYS
