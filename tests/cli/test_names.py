"""Names in options stay as they were spelt."""

import io
import json
import sys
from pathlib import Path

import pytest

from dagplan.cli import main
from dagplan.policy.checkpoint import read_checkpoint
from samples import trips

pytestmark = pytest.mark.usefixtures("no_drawings")
SHORT = ["--data.horizon=1", "--trainer.max_steps=2", "--logger=none"]
NAMES = ["on", "NO", "2024", "1e3", "Load [MW]", "${EUR}", "007"]


def awkward_table(path="trips.csv"):
    frame = trips(10)
    columns = {name: frame["length"] * (2 + i % 3 * frame["live"]) ** 0.5 for i, name in enumerate(NAMES)}
    frame.rename(columns={"source": "off", "cost": "Time [min]"}).assign(**columns).to_csv(path, index=False)


def test_in_flags_and_in_the_config_and_checkpoint_that_they_leave():
    Path("class_path").mkdir()
    awkward_table("class_path/2024.csv")
    names = f"[{', '.join(NAMES)}]"
    options = [f"--data.known={names}", f"--data.features={names}", "--data.columns={source: off, cost: Time [min]}"]
    assert main(["fit", "--data.path=class_path/2024.csv", *options, *SHORT, "--run_dir=1e3"]) == 0
    assert read_checkpoint("1e3/best.ckpt")["dagplan"]["view"]["known"] == sorted(NAMES)

    assert main(["fit", "--config=1e3/config.yaml", "--run_dir=again"]) == 0
    assert main(["test", "--pretrained=1e3/best.ckpt", "--out=test.json"]) == 0
    assert main(["fit", "--ckpt_path=1e3/last.ckpt"]) == 0
    scores = [json.loads(Path(file).read_text()) for file in ("1e3/metrics.json", "again/metrics.json", "test.json")]
    assert scores[0] == scores[1] == scores[2]


def test_in_a_config_written_by_hand():
    awkward_table()
    Path("mine.yaml").write_text(
        "data:\n  path: trips.csv\n  known: [on, NO, 2024, 1e3, 007, '${EUR}']\n"
        "  columns:\n    source: off\n    cost: Time [min]\n"
    )
    assert main(["fit", "--config=mine.yaml", *SHORT, "--run_dir=run"]) == 0
    assert read_checkpoint("run/best.ckpt")["dagplan"]["view"]["known"] == sorted(set(NAMES) - {"Load [MW]"})


def test_a_name_that_the_terminal_cannot_show(monkeypatch):
    trips(10).rename(columns={"length": "長さ"}).to_csv("trips.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["fit", "--data.path=trips.csv", "--data.known=長さ", *SHORT]) == 0
    assert rb"\u9577\u3055: number, known" in sys.stdout.buffer.getvalue()
