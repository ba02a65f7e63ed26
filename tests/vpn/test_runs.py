"""VPN from the command line: its configs, its checkpoints, resuming and DDP."""

import copy
import json
import os
import signal
from pathlib import Path
from unittest import mock

import lightning as L
import pandas as pd
import pytest
import torch
from matplotlib.image import imread

import dagplan
from cli.test_commands import run
from dagplan.cli import main
from dagplan.cli.stated import CONFIGS
from samples import trainer
from training.test_runs import assert_resumes_to, fit_apart, forks
from watchers import callback

SHORT = ["--trainer.max_steps=4", "--trainer.val_check_interval=2", "--data.batch_size=4", "--logger=none"]
FEW = ["--data.train_graphs=12", "--data.val_graphs=3", "--data.test_graphs=5"]


class Weights(L.Callback):
    def on_train_end(self, trainer, pl_module):
        torch.save(pl_module.state_dict(), f"weights-{trainer.global_rank}.pt")


def metrics(path):
    return json.loads(Path(path).read_text())


@pytest.mark.usefixtures("no_drawings")
@pytest.mark.parametrize("config", sorted(path.stem for path in CONFIGS.glob("vpn*.yaml")))
def test_a_config_trains_and_tests_again(config, trips_file):
    data = [f"--data.path={trips_file}", "--data.horizon=1"] if config == "vpn" else FEW
    if config == "vpn-network":
        data = ["--data.side=4", "--data.days=7", "--data.trips=60"]
    run("fit", f"--config={config}", *data, *SHORT, "--run_dir=run")
    run("test", "--pretrained=run/best.ckpt", "--out=again.json")
    assert metrics("again.json") == metrics("run/metrics.json")
    assert (metrics("again.json")["optimum"] is None) == config.endswith("stochastic")


@forks
@pytest.mark.usefixtures("no_drawings")
@pytest.mark.parametrize("config", ["vpn-routing", "vpn-collect-stochastic"])
def test_a_killed_run_resumes_to_the_same_weights(config):
    options = [f"--config={config}", *FEW, *SHORT, "--save_every_seconds=0"]
    run("fit", *options, "--run_dir=unbroken")
    assert fit_apart(*options, callback("Signal", step=2, number=9)) == -signal.SIGKILL
    assert_resumes_to("unbroken")


@forks
@pytest.mark.parametrize(("task", "options"), [("routing", {}), ("collect", {"stochastic": True})])
def test_two_processes_keep_one_model_and_score_as_one_does(task, options):
    model, data = dagplan.VPN(), dagplan.TaskDataModule(task, batch_size=4, train_graphs=8, val_graphs=3, **options)
    model.adapt(data)
    start = copy.deepcopy(model.policy.target.transition.state_dict())
    two = trainer(4, devices=2, strategy="ddp_fork", callbacks=[Weights()], limit_val_batches=1.0)
    with mock.patch.dict(os.environ):  # Lightning leaves the processes' port there.
        two.fit(model, data)
    torch.testing.assert_close(torch.load("weights-0.pt"), torch.load("weights-1.pt"), rtol=0, atol=0)
    assert not any(weights.equal(start[name]) for name, weights in model.policy.target.transition.state_dict().items())
    (alone,) = trainer(limit_val_batches=1.0).validate(model, data, verbose=False)
    assert {name: value.item() for name, value in two.callback_metrics.items()} == pytest.approx(alone)


@pytest.mark.parametrize(("name", "lead"), [("vpn-collect", 0.7), ("vpn-collect-stochastic", 0.3)])
def test_a_shipped_model_beats_the_nearest_goal_rule_on_other_mazes(name, lead):
    model = f"--pretrained={name}"
    run("test", model, "--data.seed=7", "--data.test_graphs=300", "--model.depth=2", "--out=scores.json")
    assert metrics("scores.json")["reward"] > metrics("scores.json")["baselines"]["nearest_goal"] + lead


def test_episodes_are_written_and_drawn():
    model = ["--pretrained=vpn-collect", *FEW, "--data.goals=5"]
    run("test", *model, "--run_dir=run", "--logger=none")
    run("predict", *model, "--out=moves.csv")
    moves = pd.read_csv("moves.csv")
    assert moves.groupby("graph")["reward"].sum().mean() == pytest.approx(metrics("run/metrics.json")["reward"])
    places = moves["node"].str.extract(r"r(\d)c(\d)").astype(int).diff()[moves["step"] > 0]
    headings = {0: (-1, 0), 1: (0, 1), 2: (1, 0), 3: (0, -1)}
    for action, place in zip(moves["edge"].dropna(), places.clip(-1, 1).itertuples(index=False), strict=True):
        assert tuple(place) in (headings[action], (0, 0))
    assert imread("run/plots/test_path_1.png").std() > 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--config vpn-routing --model.depth 0", "depth must be between 1 and 20"),
        ("--config vpn-routing --model.branching [4,0]", "at least 1 action"),
        ("--config vpn-routing --model.branching [99,99,99]", "at most 2,048 lines"),
        ("--config vpn-collect --data.goals 13", "goals must be between 1 and 12"),
        ("--config vpn-collect --model.encoder gnn", "encoder of their own"),
        ("--config vpn-collect-stochastic --model.exact_values true", "no exact values"),
        ("--config oass --data.task collect", "--method vpn"),
    ],
)
def test_a_mistake_is_named_before_a_run_begins(options, message, capsys):
    assert main(["fit", *options.split(), *FEW, *SHORT]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())
