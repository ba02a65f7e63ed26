"""Lightning's own features, used as its users know them."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import lightning as L
import pandas as pd
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import dagplan
from dagplan.cli import main
from dagplan.policy.checkpoint import read_checkpoint
from dagplan.policy.encoder_policy import EncoderPolicy
from samples import trainer, trips

pytestmark = pytest.mark.usefixtures("no_drawings")
VALIDATING = {"limit_val_batches": 1.0, "num_sanity_val_steps": 2, "enable_checkpointing": True}


@pytest.fixture
def data():
    return dagplan.GraphDataModule(trips(20), 1, ["length"], batch_size=8)


class Rates(L.Callback):
    """Each group's learning rate at each step."""

    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.seen.append([group["lr"] for group in optimizer.param_groups])


def rates_of(model, data, steps=4, others=(), **options):
    rates = Rates()
    trainer(steps, callbacks=[rates, *others], **options).fit(model, data)
    return rates.seen


def test_a_subclass_chooses_its_own_optimiser(data):
    class Own(dagplan.OASS):
        def configure_optimizers(self):
            groups = [
                {"params": self.policy.encoder.parameters()},
                {"params": self.policy.head.parameters(), "lr": 0.3},
            ]
            optimizer = torch.optim.SGD(groups, lr=0.01)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    assert rates_of(Own(), data) == [[0.01, 0.3]] * 2 + [[0.005, 0.15]] * 2


def test_the_default_schedule_keeps_a_rate_for_each_group(data):
    class Slower(dagplan.OASS):
        def configure_optimizers(self):
            config = super().configure_optimizers()
            config["optimizer"].param_groups[1]["lr"] = 0.0005
            return config

    rates = rates_of(Slower(), data)
    assert rates[0] == pytest.approx([0.005, 0.0005])
    assert [first / second for first, second in rates] == pytest.approx([10] * 4)
    assert rates[3][0] < rates[2][0] < rates[1][0]


def test_the_optimiser_and_the_schedule_are_plain_data_in_a_config(trips_options):
    Path("sgd.yaml").write_text(
        "model: {optimizer: SGD, optimizer_options: {momentum: 0.9}, learning_rate: 0.01,\n"
        "        schedule: StepLR, schedule_options: {step_size: 5, gamma: 0.1}}"
    )
    assert main(["fit", *trips_options, "--config=sgd.yaml", "--run_dir=run"]) == 0
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--trainer.max_steps=16"]) == 0
    saved = torch.load("run/last.ckpt", weights_only=True)
    group = saved["optimizer_states"][0]["param_groups"][0]
    assert (group["momentum"], group["lr"]) == pytest.approx((0.9, 0.01 * 0.1**3))


def test_the_warm_up_can_be_lengthened(data):
    rates = [first for first, _ in rates_of(dagplan.OASS(schedule_options={"warm_up": 0.5}), data, 4)]
    assert rates[0] == pytest.approx(0.005 / 2)


@pytest.mark.parametrize("schedule", ["constant", "OneCycleLR", "CosineAnnealingLR", "ReduceLROnPlateau"])
def test_a_schedule_takes_the_runs_length_by_itself(schedule, data):
    options = {"patience": 0, "threshold": 1e9, "threshold_mode": "abs"} if "Plateau" in schedule else None
    model = dagplan.OASS(optimizer="Adam", schedule=schedule, schedule_options=options)
    rates = [first for first, _ in rates_of(model, data, 10, limit_val_batches=1.0)]
    assert max(rates) == pytest.approx(0.005, rel=0.01)
    assert (rates[-1] < 0.0005) == (schedule != "constant")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "Did you mean 'Adam'"),
        ({"optimizer": "SGD", "optimizer_options": {"momentun": 1}}, "optimizer_options.*momentun"),
        ({"schedule": "StepLR"}, "schedule_options.*step_size"),
        ({"schedule_options": {"warm_up": 3}}, "warm_up is a share"),
    ],
)
def test_a_wrong_optimiser_is_named(options, message, data):
    with pytest.raises(dagplan.InputError, match=message):
        trainer().fit(dagplan.OASS(**options), data)


def test_lr_find_tries_its_own_rates_and_its_suggestion_is_used(data):
    model, rates, tried = dagplan.OASS(), Rates(), []
    fitter = trainer(4, callbacks=[rates])
    model.on_before_optimizer_step = lambda optimizer: tried.append(optimizer.param_groups[0]["lr"])
    finder = Tuner(fitter).lr_find(model, datamodule=data, min_lr=1e-6, max_lr=0.1, num_training=20)
    assert tried == sorted(tried)
    assert tried[-1] > 1e4 * tried[0]
    fitter.fit(model, data)
    assert rates.seen[0] == pytest.approx([finder.suggestion()] * 2)
    assert len(rates.seen) == 4


def test_ema_averages_a_new_model(data):
    model, average = dagplan.OASS(), callbacks.EMAWeightAveraging(decay=0.9)
    trainer(6, callbacks=[average, dagplan.RunCheckpoints("run")], **VALIDATING).fit(model, data)
    saved = read_checkpoint("run/last.ckpt")
    torch.testing.assert_close(dagplan.load_pretrained("run/last.ckpt").state_dict(), model.state_dict())

    torch.manual_seed(0)
    plain = dagplan.OASS()
    trainer(6).fit(plain, data)
    name = "policy.head.correction.weight"
    assert saved["state_dict"][name].abs().sum() > 0
    assert not torch.allclose(saved["state_dict"][name], plain.state_dict()[name])


def test_swa_sets_its_rate_and_leaves_the_average(data):
    class Snapshots(L.Callback):
        def on_train_epoch_start(self, trainer, pl_module):
            snapshots.append(pl_module.policy.head.correction.weight.detach().clone())

    model, snapshots = dagplan.OASS(), []
    swa = callbacks.StochasticWeightAveraging(0.02, swa_epoch_start=2, annealing_epochs=1)
    rates = rates_of(model, data, -1, [Snapshots(), swa, dagplan.RunCheckpoints("run")], max_epochs=5, **VALIDATING)
    assert rates[-1] == pytest.approx([0.02, 0.02])
    average = torch.stack(snapshots[1:]).mean(0)
    torch.testing.assert_close(dagplan.load_pretrained("run/last.ckpt").policy.head.correction.weight, average)


def test_rewards_and_forecasts_are_judged_on_the_same_averaged_weights(data, monkeypatch):
    weights = {"choose": [], "forecast_errors": []}

    def watch(name):
        real = getattr(EncoderPolicy, name)

        def watched(policy, *args):
            weights[name].append(policy.head.correction.weight.sum().item())
            return real(policy, *args)

        monkeypatch.setattr(EncoderPolicy, name, watched)

    for name in weights:
        watch(name)
    hooks = [callbacks.WeightAveraging(), dagplan.RunCheckpoints("run")]
    trainer(4, callbacks=hooks, **VALIDATING).fit(dagplan.OASS(), data)
    assert any(weights["forecast_errors"])
    assert set(weights["forecast_errors"]) <= set(weights["choose"])


def test_overfit_batches_is_refused(data):
    with pytest.raises(dagplan.InputError, match="overfit_batches"):
        trainer(overfit_batches=1).fit(dagplan.OASS(), data)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_ddp_notebook_hands_back_the_trained_model(data):
    model = dagplan.OASS()
    two = trainer(3, devices=2, strategy="ddp_notebook", callbacks=[dagplan.RunCheckpoints("run")], **VALIDATING)
    with mock.patch.dict(os.environ):  # Lightning leaves the processes' port there.
        two.fit(model, data)
    torch.testing.assert_close(model.state_dict(), dagplan.load_pretrained("run/last.ckpt").state_dict())
    assert model.policy.head.correction.weight.abs().sum() > 0
    assert len(model.plan(trips(2))) == 2


def test_the_csv_loggers_file_and_ours_are_both_whole(data):
    class Chatty(dagplan.OASS):
        def loss(self, batch):
            self.log("mine", 7.0, batch_size=1)
            return super().loss(batch)

    logger = CSVLogger("logs")
    fitter = trainer(4, logger=logger, log_every_n_steps=1, callbacks=[dagplan.PathRewardLogger()], **VALIDATING)
    fitter.fit(Chatty(), data)
    theirs, ours = (pd.read_csv(Path(logger.log_dir, name)) for name in ("metrics.csv", "path_rewards.csv"))
    assert theirs["mine"].dropna().tolist() == [7] * 4
    for table in (theirs, ours):
        assert table.dropna(subset="val/regret")["step"].tolist() == [0, 2, 4]
        assert table.dropna(subset="train/regret")["step"].tolist() == [1, 2, 3, 4]


def test_training_scores_can_be_monitored(data):
    saver = callbacks.ModelCheckpoint("saved", monitor="train/loss", every_n_train_steps=1, save_top_k=-1)
    stopper = callbacks.EarlyStopping("train/regret", stopping_threshold=1e9)
    fitter = trainer(50, callbacks=[saver, stopper], enable_checkpointing=True)
    fitter.fit(dagplan.OASS(), data)
    assert fitter.global_step == len({score.item() for score in saver.best_k_models.values()}) == 2


def saving(steps, **options):
    return trainer(steps, callbacks=[dagplan.RunCheckpoints("run")], **(VALIDATING | options))


def test_run_checkpoints_overwrites_no_other_run(data):
    saving(4).fit(dagplan.OASS(), data)
    before = {file: file.read_bytes() for file in Path("run").iterdir()}
    with pytest.raises(dagplan.InputError, match="holds another run"):
        saving(2).fit(dagplan.OASS(), data)
    saving(2, fast_dev_run=True).fit(dagplan.OASS(), data)
    assert {file: file.read_bytes() for file in Path("run").iterdir()} == before


def test_the_keywords_last_and_best_find_run_checkpoints(data):
    with pytest.warns(UserWarning, match="no last checkpoint"):
        saving(4).fit(dagplan.OASS(learning_rate=0.5), data, ckpt_path="last")
    model, fitter = dagplan.OASS(learning_rate=0.5), saving(6)
    fitter.fit(model, data, ckpt_path="last")
    assert read_checkpoint("run/last.ckpt")["optimizer_states"][0]["state"][0]["step"] == 6
    for tester, tested in ((fitter, model), (saving(1), dagplan.OASS())):
        tester.test(tested, data, ckpt_path="best", verbose=False)
        torch.testing.assert_close(tested.state_dict(), read_checkpoint("run/best.ckpt")["state_dict"])


@pytest.mark.parametrize("precision", ["64-true", "bf16-true"])
def test_an_unsupported_precision_is_named(precision, data):
    with pytest.raises(dagplan.InputError, match=f"bf16-mixed.*not {precision}"):
        trainer(precision=precision).fit(dagplan.OASS(), data)


def test_the_trainers_clipping_is_obeyed(data):
    model = dagplan.OASS()
    trainer(2, gradient_clip_val=1e-5, gradient_clip_algorithm="value").fit(model, data)
    largest = max(weights.grad.abs().max() for weights in model.parameters() if weights.grad is not None)
    assert largest == pytest.approx(1e-5)


def test_a_timer_in_a_config_stops_a_run_that_can_go_on(trips_options):
    Path("timed.yaml").write_text(
        "trainer: {callbacks: [{class_path: lightning.pytorch.callbacks.Timer, init_args: {duration: '00:00:00:00'}}]}"
    )
    assert main(["fit", *trips_options, "--config=timed.yaml", "--run_dir=run"]) == 0
    assert read_checkpoint("run/last.ckpt")["global_step"] < 12
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--trainer.callbacks=null"]) == 0
    assert read_checkpoint("run/last.ckpt")["global_step"] == 12
    assert json.loads(Path("run/metrics.json").read_text())["graphs"] == 5


def test_a_subclass_never_comes_back_as_its_base(data):
    class Gentle(dagplan.OASS):
        def __init__(self, factor=0.5, **options):
            super().__init__(width=8, **options)

    class Plain(dagplan.OASS):
        pass

    (fitter := trainer()).fit(Plain(width=8), data)
    fitter.save_checkpoint("plain.ckpt")
    for load in (dagplan.load_pretrained, dagplan.OASS.load_from_checkpoint, Gentle.load_from_checkpoint):
        with pytest.raises(dagplan.InputError, match=r"Unknown method 'Plain'.*register_method"):
            load("plain.ckpt")
    assert type(Plain.load_from_checkpoint("plain.ckpt")) is Plain
    dagplan.register_method("plain")(Plain)
    assert type(dagplan.load_pretrained("plain.ckpt")) is Plain
    with pytest.raises(dagplan.InputError, match="cannot become VPN"):
        dagplan.VPN.load_from_checkpoint("plain.ckpt")
