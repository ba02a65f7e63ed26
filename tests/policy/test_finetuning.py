"""A trained model on other graphs and columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import dagplan
from dagplan.cli import main
from dagplan.graph.sequences import as_batch
from dagplan.policy.checkpoint import read_checkpoint
from samples import trainer, trips


def adapted(model, tables, horizon=1, **options):
    data = dagplan.GraphDataModule(tables, horizon, **options)
    model.adapt(data)
    return model


def richer(frame):
    """New edge, node and graph columns, a new road type, and gaps in an old column."""
    rng = np.random.default_rng(1)
    edges = frame.assign(
        toll=rng.random(len(frame)), rain=rng.random(len(frame)), kind=rng.choice(["a", "b"], len(frame))
    )
    nodes = pd.DataFrame({"node": [f"n{i}" for i in range(10)], "height": rng.random(10), "queue": rng.random(10)})
    graphs = pd.DataFrame({"graph": frame["graph"].unique()}).assign(hour=lambda table: rng.random(len(table)))
    edges.loc[::7, "road"], edges.loc[::5, "live"] = "track", None
    return {"edges": edges.iloc[:, ::-1], "nodes": nodes, "graphs": graphs}


@pytest.mark.parametrize("kind", [dagplan.OASS, dagplan.VPN])
def test_new_columns_change_nothing_at_first_and_then_learn(kind):
    trainer(15).fit(model := kind(learning_rate=0.02), dagplan.GraphDataModule(trips(30), 1, ["length"]))
    tables = richer(trips(30, seed=3))
    batch = as_batch(dagplan.read_dags(tables))
    before = model(batch)
    adapted(model, tables, known=["length", "toll", "height"])
    torch.testing.assert_close(model(batch), before, rtol=1e-4, atol=1e-4)

    trainer(5).fit(model, dagplan.GraphDataModule(tables, 1))
    after = model(batch)
    for table, column in (
        ("edges", "toll"),
        ("edges", "rain"),
        ("nodes", "height"),
        ("nodes", "queue"),
        ("graphs", "hour"),
    ):
        changed = tables | {table: tables[table].assign(**{column: 1 - tables[table][column]})}
        assert not torch.equal(model(as_batch(dagplan.read_dags(changed))), after), column


@pytest.mark.parametrize(
    ("change", "horizon"),
    [
        (lambda frame: frame.rename(columns={"live": "jam"}), 1),
        (lambda frame: frame.rename(columns={"cost": "reward"}), 1),
        (lambda frame: frame, "all"),
    ],
)
def test_estimates_that_no_longer_hold_restart_from_least_squares(change, horizon, trips_run):
    model, data = dagplan.load_pretrained(trips_run / "last.ckpt"), dagplan.GraphDataModule(change(trips(60)), horizon)
    trainer().fit(model, data)
    data.split = "all"
    trainer().test(model, data, verbose=False)
    assert "least squares" in model.changes[-1]
    assert model.report.scores()["reward"] == pytest.approx(model.report.scores("replanning")["reward"], rel=0.01)


def test_a_model_remembers_its_mapping_for_the_files_that_need_it():
    frame = trips(10)
    theirs = frame.rename(columns={"graph": "trip", "live": "jam"}).assign(live=0.0)
    data = dagplan.GraphDataModule(theirs, 1, features=["length", "live"], columns={"graph": "trip", "live": "jam"})
    (fitter := trainer()).fit(model := dagplan.OASS(), data)
    fitter.save_checkpoint("model.ckpt")
    assert model.plan(theirs) == dagplan.load_pretrained("model.ckpt").plan(theirs) == model.plan(frame)
    for name, table in (("ours", frame), ("theirs", theirs)):
        table.to_csv(f"{name}.csv", index=False)
        assert main(["predict", "--pretrained=model.ckpt", f"--data.path={name}.csv", f"--out={name}-paths.csv"]) == 0
    assert Path("ours-paths.csv").read_text() == Path("theirs-paths.csv").read_text()


def test_columns_are_matched_by_the_users_mapping_and_keep_their_scaling(trips_run):
    model, frame = dagplan.load_pretrained(trips_run / "last.ckpt"), trips(10, seed=3)
    before = {
        key: value.clone()
        for key, value in model.state_dict().items()
        if key.split(".")[1] not in ("baseline", "units")
    }
    adapted(model, frame.rename(columns={"live": "jam", "length": "LENGTH"}), columns={"live": "jam"})
    before = {key: value for key, value in before.items() if "usual_rewards" not in key}
    torch.testing.assert_close({key: model.state_dict()[key] for key in before}, before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(length=frame["length"] * 1000), "'length' is far.*refit_scaling"),
        (lambda frame: frame.assign(live=frame["live"] / 60), "'live' is far.*refit_scaling"),
        (lambda frame: frame.assign(cost=frame["cost"] * 60), "costs are far.*refit_scaling"),
        (lambda frame: frame.assign(road=frame.index % 2), "'road' as categories"),
        (lambda frame: frame[["graph", "source", "target", "cost"]], "none of the model's columns"),
    ],
)
def test_unsuitable_data_is_refused_and_the_model_left_as_it_was(change, message, trips_run):
    model, frame = dagplan.load_pretrained(trips_run / "last.ckpt"), trips(20, seed=3)
    before = model.plan(frame)
    with pytest.raises(dagplan.InputError, match=message):
        adapted(model, change(frame))
    assert model.plan(frame) == before


def test_refitting_the_scaling_gives_the_same_policy_in_any_units(trips_run):
    frame, logits = trips(20, seed=3), []
    for table in (frame, frame.assign(cost=frame["cost"] * 60, length=frame["length"] * 1000)):
        model = adapted(dagplan.load_pretrained(trips_run / "last.ckpt", refit_scaling=True), table)
        logits.append(model(dagplan.read_dags(table)[0]))
    torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-3)


def test_an_encoder_that_does_not_name_its_inputs_says_so():
    @dagplan.register_encoder("unnamed")
    class Unnamed(torch.nn.Linear):
        def __init__(self, layout, width):
            super().__init__(layout.edge_local, width)

        def forward(self, seen):
            return super().forward(seen.edge_local)

    trainer().fit(model := dagplan.OASS("unnamed"), dagplan.GraphDataModule(trips(5), 0))
    with pytest.raises(dagplan.InputError, match=r"encoder\.weight .*input_channels"):
        adapted(model, trips(5).assign(rain=lambda frame: frame.index % 3), 0)


def fine_tune(model, folder, *options):
    flags = ["--data.path=mine.csv", "--data.horizon=2", "--logger=none", "--trainer.max_steps=4", *options]
    assert main(["fit", f"--pretrained={model}", f"--run_dir={folder}", *flags]) == 0
    return read_checkpoint(f"{folder}/last.ckpt")


def test_the_command_starts_afresh_keeps_a_better_start_and_can_go_again(trips_run, capsys):
    richer(trips(30, seed=3))["edges"].drop(columns="road").to_csv("mine.csv", index=False)
    tuned = fine_tune(trips_run / "best.ckpt", "ruined", "--model.learning_rate=1.5")
    out = capsys.readouterr().out
    assert "kept: length, live\n  added, at zero weight: kind, rain, toll\n  dropped: road" in out
    assert tuned["global_step"] == tuned["optimizer_states"][0]["state"][0]["step"] == 4
    start, end = pd.read_csv("ruined/metrics.csv")["val/regret"].dropna()
    assert start < end
    assert read_checkpoint("ruined/best.ckpt")["global_step"] == 0
    assert fine_tune("ruined/best.ckpt", "again", "--model.learning_rate=0.001")["dagplan"]["view"]["horizon"] == 2


def test_a_frozen_encoder_stays_so_when_the_run_is_resumed(trips_run):
    trips(30, seed=3).to_csv("mine.csv", index=False)
    before = read_checkpoint(trips_run / "best.ckpt")["state_dict"]
    fine_tune(trips_run / "best.ckpt", "run", "--freeze_encoder")
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--trainer.max_steps=6", "--logger=none"]) == 0
    after = read_checkpoint(Path("run/last.ckpt"))["state_dict"]
    moved = {key.split(".")[1] for key in before if not torch.equal(before[key], after[key])}
    assert moved - {"observer", "units"} == {"head", "baseline"}
    assert "freeze_encoder: true" in Path("run/config.yaml").read_text()
    assert main(["test", "--config=run/config.yaml", "--pretrained=run/best.ckpt"]) == 0
