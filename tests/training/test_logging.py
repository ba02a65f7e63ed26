import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch.loggers import CSVLogger
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import dagplan
from dagplan.cli import main
from samples import trainer, trips

BLOCK, HEADER = 32768, 7


def wandb_records(run):
    """The records of an offline run, whose file is a LevelDB log of protobuf records."""
    (file,) = run.glob("*.wandb")
    data, at, pending = file.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if (room := -at % BLOCK) < HEADER:
            at += room
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pending, at = pending + data[at + HEADER : at + HEADER + size], at + HEADER + size
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_an_offline_wandb_run_holds_the_scalars_the_table_and_the_images(trips_options):
    options = [option for option in trips_options if option != "--logger=none"]
    assert main(["fit", *options, "--run_dir=run", "--trainer.log_every_n_steps=4"]) == 0
    (run,) = Path("run/wandb").glob("offline-run-*")
    history = [as_dict(record.history.item) for record in wandb_records(run)]
    latest = {key: value for row in history for key, value in row.items()}
    metrics = json.loads(Path("run/metrics.json").read_text())
    for name in ("reward", "optimum", "regret", "relative_regret"):
        assert latest[f"test/{name}"] == pytest.approx(metrics[name], rel=1e-5)
    assert latest["test/baseline_replanning"] == pytest.approx(metrics["baselines"]["replanning"], rel=1e-5)
    for key in ("train/reward", "train/optimum", "val/reward", "val/optimum"):
        assert sum(key in row for row in history) >= 3
    ours = pd.read_csv("run/metrics.csv")
    for key in ("val/regret", "train/regret"):
        steps = [row["trainer/global_step"] for row in history if key in row]
        assert steps == ours.dropna(subset=key)["step"].tolist()
    assert latest["val/best_regret"] == pytest.approx(ours["val/regret"].min())
    config = [as_dict(record.config.update) for record in wandb_records(run)]
    assert any(update.get("seed_everything") == 0 for update in config)

    table = json.loads((run / "files" / latest["test/worst.path"]).read_text())
    worst = pd.DataFrame(table["data"], columns=table["columns"])
    assert sorted(worst["graph"]) == ["g45", "g46", "g47", "g48", "g49"]
    assert worst["regret"].is_monotonic_decreasing
    assert worst["regret"].mean() == pytest.approx(metrics["regret"])
    for key in ("curves", "val/path_1", "test/worst_1"):
        (name,) = latest[f"{key}.filenames"]
        picture = imread(run / "files" / name)
        assert picture.std() > 0.01
        np.testing.assert_array_equal(picture, imread(f"run/plots/{key.replace('/', '_')}.png"))


def test_tensorboard_gets_scalars_and_images(trips_options):
    assert main(["fit", *trips_options, "--logger=tensorboard", "--run_dir=run"]) == 0
    events = EventAccumulator("run/tensorboard/version_0").Reload()
    (event,) = events.Scalars("test/regret")
    assert event.value == pytest.approx(json.loads(Path("run/metrics.json").read_text())["regret"], abs=1e-6)
    assert {"curves", "test/path_1"} <= set(events.Tags()["images"])


def test_a_plain_trainer_with_a_csv_logger_and_awkward_ids():
    frame = trips(10).replace({"n0": r"$\frac{$", "n1": "bell\a", "g8": "=1+1"})
    logger = CSVLogger("logs")
    fitter = trainer(2, logger=logger, callbacks=[dagplan.PathRewardLogger()], limit_val_batches=1.0)
    fitter.fit(dagplan.OASS(), dagplan.GraphDataModule(frame, horizon=1))
    folder = Path(logger.log_dir)
    logged = pd.read_csv(folder / "metrics.csv").dropna(subset="val/optimum")
    assert logged["val/optimum"].tolist() == pytest.approx([dagplan.solve(frame)[8].reward] * 2)
    assert pd.read_csv(folder / "val_worst.csv")["graph"].tolist() == ["'=1+1"]
    assert {"curves.png", "val_path_1.png", "val_worst_1.png"} <= {file.name for file in folder.glob("plots/*")}


def test_wandb_can_be_switched_off_in_its_own_way(trips_options, monkeypatch, no_drawings):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert main(["fit", *trips_options, "--logger=wandb", "--run_dir=run"]) == 0
    assert not Path("run/wandb").exists()
