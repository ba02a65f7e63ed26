"""Runs that are killed, stopped or spoilt."""

import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from dagplan.cli import main
from dagplan.policy.checkpoint import read_checkpoint
from watchers import callback

forks = pytest.mark.skipif(sys.platform != "linux", reason="forks and signals")
pytestmark = [forks, pytest.mark.usefixtures("no_drawings")]


def fit_apart(*options, prepare=lambda: None):
    """The exit status of `dagplan fit` in a process group of its own."""

    def fit():
        os.setpgid(0, 0)
        prepare()
        sys.exit(main(["fit", *options, "--run_dir=run"]))

    process = multiprocessing.get_context("fork").Process(target=fit)
    process.start()
    process.join()
    return process.exitcode


def assert_resumes_to(reference, *options):
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--trainer.callbacks=null", *options]) == 0
    for name in ("last.ckpt", "best.ckpt"):
        resumed, unbroken = (read_checkpoint(Path(folder, name)) for folder in ("run", reference))
        assert resumed["global_step"] == unbroken["global_step"]
        torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], rtol=0, atol=0)
    pd.testing.assert_frame_equal(*(pd.read_csv(Path(folder, "metrics.csv")) for folder in ("run", reference)))
    assert not Path("runs").exists()


@pytest.mark.parametrize(("workers", "step"), [*((0, step) for step in (1, 2, 4, 5, 6, 9, 11, 12)), (2, 3), (2, 6)])
def test_a_killed_run_resumes_to_the_same_weights(workers, step, trips_options, trips_run):
    """An epoch has 5 steps, and every fourth validates."""
    options = ["--save_every_seconds=0", f"--data.num_workers={workers}"]
    assert fit_apart(*trips_options, *options, callback("Signal", step=step, number=9)) == -signal.SIGKILL
    assert read_checkpoint("run/last.ckpt")["global_step"] == step - 1
    assert_resumes_to(trips_run, *options)


@pytest.mark.parametrize(
    "recipe",
    [
        "--trainer.max_steps=8 --trainer.val_check_interval=3",
        "--trainer.max_steps=8 --trainer.val_check_interval=4 --trainer.accumulate_grad_batches=2",
        "--trainer.max_epochs=3 --trainer.val_check_interval=1.0 --trainer.check_val_every_n_epoch=1",
    ],
)
def test_a_generated_task_resumes_too(recipe):
    options = "--config=oass-routing --data.train_graphs=12 --data.batch_size=4 --data.val_graphs=4 --logger=none"
    options = [*options.split(), *recipe.split(), "--data.test_graphs=4", "--save_every_seconds=0"]
    assert main(["fit", *options, "--run_dir=unbroken"]) == 0
    for step in (4, 5):
        shutil.rmtree("run", ignore_errors=True)
        assert fit_apart(*options, callback("Signal", step=step, number=9)) == -signal.SIGKILL
        assert_resumes_to("unbroken")


@pytest.mark.parametrize("kill", [0, 5, 10, 15, 19])
def test_a_kill_in_the_middle_of_a_save_corrupts_nothing(kill, trips_options):
    def sabotage():
        write, writes = Path.write_bytes, iter(range(100))

        def dying_write(file, contents):
            if next(writes) < 2 + kill % 4:  # By then there are a best and a last to lose.
                return write(file, contents)
            write(file, contents[: len(contents) * kill // 19])
            os.kill(os.getpid(), signal.SIGKILL)

        Path.write_bytes = dying_write

    assert fit_apart(*trips_options, "--save_every_seconds=0", prepare=sabotage) == -signal.SIGKILL
    assert sorted(file.name for file in Path("run").glob("*.ckpt")) == ["best.ckpt", "last.ckpt"]
    assert read_checkpoint("run/best.ckpt")["global_step"] == 0
    assert read_checkpoint("run/last.ckpt")["global_step"] == kill % 4


@pytest.mark.parametrize(("number", "workers", "step"), [(signal.SIGTERM, 0, 4), (signal.SIGTERM, 2, 6), (2, 2, 7)])
def test_a_signal_saves_and_exits_non_zero(number, workers, step, trips_options, trips_run):
    stop = callback("Signal", step=step, number=int(number))
    assert fit_apart(*trips_options, f"--data.num_workers={workers}", stop) == 128 + number
    assert read_checkpoint("run/last.ckpt")["global_step"] == step
    assert_resumes_to(trips_run)


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(trips_options, trips_run, capsys):
    assert main(["fit", *trips_options, "--run_dir=run", "--save_every_seconds=0", callback("Spoil", step=7)]) == 2
    assert "The loss is nan at step 6" in capsys.readouterr().err
    assert_resumes_to(trips_run)


def test_too_high_a_learning_rate_is_named(trips_options, capsys):
    assert main(["fit", *trips_options, "--run_dir=run", "--model.learning_rate=1e6"]) == 2
    assert "lower learning_rate" in capsys.readouterr().err
    assert all(weights.isfinite().all() for weights in read_checkpoint("run/last.ckpt")["state_dict"].values())


def test_the_last_step_is_validated_whatever_the_interval(trips_options):
    rarely = ["--trainer.check_val_every_n_epoch=7", "--trainer.val_check_interval=1.0"]
    assert main(["fit", *trips_options, *rarely, "--run_dir=run"]) == 0
    assert pd.read_csv("run/metrics.csv").dropna(subset="val/regret")["step"].tolist() == [0, 12]


def test_a_run_never_takes_anothers_folder(trips_options, trips_run, capsys):
    shutil.copytree(trips_run, "run")
    assert main(["fit", *trips_options, "--run_dir=run"]) == 2
    assert "--ckpt_path" in capsys.readouterr().err
    assert main(["fit", *trips_options, "--run_dir=other"]) == 0
    assert main(["fit", "--ckpt_path=other/last.ckpt", "--run_dir=run"]) == 2
    assert Path("run/last.ckpt").read_bytes() == (trips_run / "last.ckpt").read_bytes()


def test_a_checkpoint_on_its_own_resumes_in_a_new_folder(trips_run):
    shutil.copy(trips_run / "last.ckpt", "alone.ckpt")
    assert main(["fit", "--ckpt_path=alone.ckpt", "--trainer.max_steps=14", "--logger=none"]) == 0
    (folder,) = Path("runs").iterdir()
    assert read_checkpoint(folder / "last.ckpt")["global_step"] == 14
    assert read_checkpoint(folder / "best.ckpt")["global_step"] == 14


def test_a_finished_run_of_epochs_resumes_to_itself_or_to_more_steps(trips_options):
    options = [option for option in trips_options if option not in ("--trainer.max_steps", "12")]
    assert main(["fit", *options, "--trainer.max_epochs=2", "--run_dir=run"]) == 0
    finished = read_checkpoint("run/last.ckpt")["state_dict"]
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--logger=none"]) == 0
    torch.testing.assert_close(read_checkpoint("run/last.ckpt")["state_dict"], finished, rtol=0, atol=0)
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--logger=none", "--trainer.max_steps=13"]) == 0
    assert read_checkpoint("run/last.ckpt")["global_step"] == 13


def test_going_back_to_an_earlier_checkpoint_keeps_the_later_one(trips_run):
    shutil.copytree(trips_run, "run")
    shutil.copy("run/last.ckpt", "run/earlier.ckpt")
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--logger=none", "--trainer.max_steps=15"]) == 0
    assert main(["fit", "--ckpt_path=run/earlier.ckpt", "--logger=none", "--trainer.max_steps=13"]) == 0
    assert read_checkpoint("run/last.ckpt")["global_step"] == 15
    assert [read_checkpoint(file)["global_step"] for file in Path("runs").glob("*/last.ckpt")] == [13]


def test_a_resumed_run_keeps_its_logger_and_asks_for_its_callbacks(trips_options, capsys):
    assert main(["fit", *trips_options, "--logger=csv", callback("Record"), "--run_dir=run"]) == 0
    config = Path("run/config.yaml").read_text()
    assert main(["fit", "--ckpt_path=run/last.ckpt"]) == 2
    assert "Add --config run/config.yaml" in capsys.readouterr().err
    assert Path("run/config.yaml").read_text() == config

    Path("seen-0.txt").unlink()
    assert main(["fit", "--ckpt_path=run/last.ckpt", "--config=run/config.yaml", "--trainer.max_steps=13"]) == 0
    assert len(Path("seen-0.txt").read_text().splitlines()) == 8
    assert "watchers.Record" in Path("run/config.yaml").read_text()

    assert main(["fit", "--ckpt_path=run/last.ckpt", "--trainer.callbacks=null", "--trainer.max_steps=14"]) == 0
    assert "logger: csv" in Path("run/config.yaml").read_text()
    assert len(list(Path("run/csv").iterdir())) == 3


def test_under_slurm_one_command_starts_a_run_and_resumes_it(trips_options, trips_run, monkeypatch):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    for name, value in {"NTASKS": 1, "JOB_ID": 77, "JOB_NAME": "fit", "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    options = [*trips_options, callback("Signal", step=6, number=int(signal.SIGUSR1))]
    assert fit_apart(*options) == 128 + signal.SIGUSR1
    assert Path("requeued").read_text() == "requeue 77\n"
    assert fit_apart(*options) == 0
    assert Path("run/metrics.json").read_text() == (trips_run / "metrics.json").read_text()
    assert sorted(file.name for file in Path("run").glob("*.ckpt")) == ["best.ckpt", "last.ckpt"]
    weights = [read_checkpoint(Path(folder, "last.ckpt"))["state_dict"] for folder in ("run", trips_run)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_another_command_does_not_take_over_a_stopped_run(trips_options, capsys):
    assert fit_apart(*trips_options, callback("Signal", step=6, number=15)) == 143
    assert main(["fit", *trips_options, "--run_dir=run", "--model.width=8"]) == 2
    assert "--ckpt_path" in capsys.readouterr().err


def test_a_run_killed_before_its_first_checkpoint_leaves_a_usable_folder(trips_options, trips_run):
    def die_at_the_first_save():
        torch.save = lambda *args: os.kill(os.getpid(), signal.SIGKILL)

    assert fit_apart(*trips_options, "--model.width=8", prepare=die_at_the_first_save) == -signal.SIGKILL
    assert Path("run/config.yaml").exists()
    assert main(["fit", *trips_options, "--run_dir=run"]) == 0
    assert Path("run/metrics.json").read_text() == (trips_run / "metrics.json").read_text()
