"""The shipped models, and exporting one's own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dagplan
from dagplan.cli import main
from dagplan.cli.stated import CONFIGS
from dagplan.core.catalogue import ZOO, read_card

ROOT = Path(__file__).parents[2]
NAMES = [f"oass-{task}" for task in ("battery", "execution", "grid", "la-trips", "network", "routing")]
NAMES += ["oass-streaming", "oass-trading"]
NAMES += ["vpn-collect", "vpn-collect-stochastic", "vpn-routing"]
RESCORE = """
import json
from dagplan.core.catalogue import ZOO, list_pretrained, read_card
from dagplan.zoo.export import checked_reward
cards = {name: read_card(ZOO / name) for name in list_pretrained()}
print(json.dumps({name: checked_reward(ZOO / name, c["recipe"]["data"], c["check"]) for name, c in cards.items()}))
"""


def test_every_model_reproduces_its_cards_score_in_a_new_process():
    done = subprocess.run([sys.executable, "-c", RESCORE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    stored = {name: read_card(ZOO / name)["check"]["reward"] for name in NAMES}
    assert json.loads(done.stdout.splitlines()[-1]) == pytest.approx(stored, rel=1e-4)


def test_the_zoo_is_slim_and_each_model_has_a_recipe():
    assert dagplan.list_pretrained() == NAMES
    sizes = [sum(file.stat().st_size for file in (ZOO / name).iterdir()) for name in NAMES]
    assert max(sizes) < 2e6
    assert sum(sizes) < 10e6
    for name in NAMES:
        card = read_card(ZOO / name)
        assert (CONFIGS / f"{name}.yaml").is_file()
        assert all(card[key] for key in ("credit", "commit", "cpu_seconds", "step"))
        assert "path" not in torch.load(ZOO / name / "model.ckpt", weights_only=True)["dagplan"]["data"]


def test_the_readme_shows_the_cards(capsys):
    assert main(["zoo", "--markdown"]) == 0
    assert capsys.readouterr().out in (ROOT / "README.md").read_text(encoding="utf-8")


def test_a_changed_file_is_refused_by_every_route():
    shutil.copytree(ZOO / "oass-routing", "copy")
    torch.save(torch.load("copy/model.ckpt") | {"global_step": 1}, "copy/model.ckpt")
    for load, model in ((dagplan.load_pretrained, "copy"), (dagplan.OASS.load_from_checkpoint, "copy/model.ckpt")):
        with pytest.raises(dagplan.InputError, match="sha256"):
            load(model)


def test_an_export_plans_and_scores_as_the_run_did(trips_run, trips_file, capsys):
    export = ["export", str(trips_run / "best.ckpt"), "mine", "--folder=models", "--credit=Us"]
    assert main(export) == 0
    card, metrics = read_card(Path("models/mine")), json.loads((trips_run / "metrics.json").read_text())
    assert card["scores"] == {key: metrics[key] for key in card["scores"]}
    assert (card["credit"], card["features"]["edge"], card["seed"]) == ("Us", ["length", "live", "road"], 0)
    assert str(trips_file.parent).encode() not in b"".join(file.read_bytes() for file in Path("models/mine").iterdir())
    paths = dagplan.load_pretrained(trips_run / "best.ckpt").plan(trips_file)
    assert dagplan.load_pretrained("models/mine").plan(trips_file) == paths

    assert main(export) == 2
    assert "--replace" in capsys.readouterr().err
    assert main([*export, "--replace"]) == 0
    assert dagplan.list_pretrained("models") == [file.name for file in Path("models").iterdir()] == ["mine"]
