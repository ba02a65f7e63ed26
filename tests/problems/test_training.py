"""Learning, and a problem's way through every command."""

import json
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch

import dagplan
from dagplan.cli import main
from puzzles import Servers, Shop, changed, loads
from samples import trainer

TESTS = Path(__file__).parents[1]
TASK = f"--data.task={TESTS / 'puzzles.py'}:Shop"


class Bet(dagplan.Problem):
    """The outcome follows the size of the signal and not its sign, so a linear forecast sees nothing."""

    actions = (-1, 1)
    start = {}
    steps = 4
    past = ("outcome",)
    known = ("signal",)

    def step(self, state, action, row):
        return {}, action * row["outcome"]


def regrets(model, data):
    trainer(1).test(model, data, verbose=False)
    return {name: model.report.scores(name)["relative_regret"] for name in model.report.rewards}


@pytest.mark.parametrize(("method", "steps"), [(dagplan.OASS, 100), (dagplan.VPN, 150)])
def test_training_finds_what_the_forecast_cannot(method, steps):
    signal = np.random.default_rng(0).normal(size=40_000)
    table = {"signal": signal, "outcome": np.abs(signal) - 0.8}
    data = dagplan.ProblemDataModule(Bet(), table, batch_size=64, val_share=0, test_share=0.02)
    model = method(learning_rate=0.01)
    trainer(steps).fit(model, data)
    scores = regrets(model, data)
    assert scores["model"] < 0.45 < 0.7 < scores["replanning"]


def test_a_policy_with_no_plan_starts_from_hindsight_and_only_once():
    data = dagplan.ProblemDataModule(Servers(), loads(600), lookahead=0)
    torch.manual_seed(0)
    model = dagplan.OASS()
    model.adapt(data)
    scores = regrets(model, data)
    assert scores["model"] < 0.5 * scores["constant"]
    dagplan.check_view(model, data)

    start = model.policy.network.head.weight.clone()
    model.adapt(dagplan.ProblemDataModule(Servers(), loads(seed=1), lookahead=0))
    assert model.policy.network.head.weight.equal(start)


def test_no_default_depends_on_the_units():
    def step(self, state, action, row):
        after, reward = Servers.step(self, state, action, {"load": row["load"] / 1024})
        return after, reward * 2**-20

    table = loads()
    scaled = table.assign(load=1024 * table["load"], usual=1024 * table["usual"])
    weights = []
    for problem, series in ((Servers(), table), (changed(Servers, step=step), scaled)):
        torch.manual_seed(0)
        model = dagplan.OASS()
        trainer(3).fit(model, dagplan.ProblemDataModule(problem, series, batch_size=8))
        weights.append(model.policy.network.head.weight)
    assert weights[0].abs().max() > 1e-3
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-2)


def test_one_decision_needs_only_the_network_and_a_window():
    model = dagplan.OASS()
    data = dagplan.ProblemDataModule(Servers(), loads(), lookahead=0, batch_size=8)
    trainer(5).fit(model, data)
    bench = data.task.bench(model.spec)
    seen = bench.episodes(bench.stretches["test"].cut(6)).seen(0, 1)
    inputs = (torch.tensor(values, dtype=torch.float32) for values in (seen.step, seen.recent, seen.ahead))
    logits = model.policy.network(torch.full((len(seen.step), 1), 2.0), *inputs)
    data.split = "test"
    schedule = trainer(1).predict(model, data)[0].to_pandas()
    assert (logits.argmax(dim=1) - 1).tolist() == schedule["action"][::6].tolist()


def test_the_commands_fit_resume_fine_tune_export_and_predict(capsys):
    loads().to_csv("load.csv", index=False)
    fit = ["fit", "--config=oass", TASK, "--data.path=load.csv", "--data.batch_size=4", "--logger=none"]
    fit += ["--trainer.max_steps=4", "--trainer.val_check_interval=2"]
    assert main([*fit, "--run_dir=run"]) == 0
    assert {"test_path_1.png", "test_summary.png"} <= {file.name for file in Path("run/plots").iterdir()}
    assert b"puzzles" not in Path("run/best.ckpt").read_bytes()

    assert main(["export", "run/best.ckpt", "shop", TASK]) == 0
    assert main(["predict", "--pretrained=checkpoints/shop", TASK, "--data.path=load.csv", "--out=all.csv"]) == 0
    schedule = pd.read_csv("all.csv")
    assert schedule["row"].tolist() == list(range(240))
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert schedule["reward"][180:].sum() / 12 == pytest.approx(metrics["reward"])

    capsys.readouterr()
    other = TASK.replace(":Shop", ":Servers")
    assert main(["test", "--pretrained=run/best.ckpt", other, "--data.path=load.csv"]) == 2
    assert "does not fit the model" in capsys.readouterr().err


def test_a_run_resumes_exactly_and_fine_tuning_keeps_the_weights():
    def data(seed=0):
        return dagplan.ProblemDataModule(Servers(), loads(seed=seed), batch_size=4)

    class Save(L.Callback):
        def on_train_batch_end(self, fitter, *args):
            if fitter.global_step == 3:
                fitter.save_checkpoint("half.ckpt")

    whole = dagplan.OASS()
    trainer(6, callbacks=[Save()]).fit(whole, data())
    resumed = dagplan.OASS()
    trainer(6).fit(resumed, data(), ckpt_path="half.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)

    tuned = dagplan.load_pretrained("half.ckpt", freeze_encoder=True)
    before = {name: weights.clone() for name, weights in tuned.policy.network.state_dict().items()}
    forecast = tuned.policy.fitted.forecast.coefficients
    trainer(3).fit(tuned, data(seed=1))
    moved = {name for name, weights in tuned.policy.network.state_dict().items() if not weights.equal(before[name])}
    assert moved == {"head.weight", "head.bias", "from_plan.weight", "log_sharpness"}
    assert not np.array_equal(forecast, tuned.policy.fitted.forecast.coefficients)


def test_two_processes_train_as_one_does():
    models = []
    for options in ({}, {"devices": 2, "strategy": "ddp_notebook"}):
        torch.manual_seed(0)
        models.append(dagplan.OASS())
        trainer(3, **options).fit(models[-1], dagplan.ProblemDataModule(Shop(), loads(), batch_size=6))
    assert models[1].policy.network.head.weight.abs().max() > 1e-3
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=1e-3, atol=1e-3)


def test_fine_tuning_on_other_units_scales_again_when_asked():
    table = loads()
    model = dagplan.OASS()
    trainer(1).fit(model, dagplan.ProblemDataModule(Servers(), table, batch_size=4))
    before = model.policy.network.encoder.ahead_scaler.centre[0].item()
    model.refit_scaling = True
    trainer(1).fit(model, dagplan.ProblemDataModule(Servers(), table.assign(usual=1000 * table["usual"]), batch_size=4))
    assert model.policy.network.encoder.ahead_scaler.centre[0].item() == pytest.approx(1000 * before)
