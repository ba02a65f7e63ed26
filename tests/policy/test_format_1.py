"""What the first release wrote. These files must never be written again: a change that they do not survive needs a
migration. The zoo's first nine models are in this format too."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import dagplan
from dagplan.cli import main
from dagplan.core.catalogue import ZOO, read_card

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"
ZOO_PATHS = json.loads((FIXTURES / "zoo-paths.json").read_text())


@pytest.mark.parametrize("kind", [dagplan.OASS, dagplan.VPN])
def test_a_checkpoint_gives_the_same_scores_and_trains_on(kind):
    file = FIXTURES / f"{kind.__name__}.ckpt"
    expected = json.loads((FIXTURES / "scores.json").read_text())[kind.__name__]
    scores = kind.load_from_checkpoint(file)(dagplan.read_dags(FIXTURES / "edges.csv")[0])
    assert scores.tolist() == pytest.approx(expected, abs=1e-3)
    resume = [f"--ckpt_path={file}", f"--data.path={FIXTURES / 'edges.csv'}", "--run_dir=run"]
    assert main(["fit", *resume, "--trainer.max_steps=12", "--logger=none"]) == 0


@pytest.mark.parametrize("name", ZOO_PATHS)
def test_a_zoo_model_chooses_the_same_paths(name):
    check = read_card(ZOO / name)["check"]["data"]
    data = f"--data.path={ZOO / name / check['path']}" if "path" in check else "--data.test_graphs=8"
    assert main(["predict", f"--pretrained={name}", data, "--out=paths.csv"]) == 0
    rows = pd.read_csv("paths.csv")
    choices = rows["bought" if "bought" in rows else "edge"].dropna().astype(int)
    assert " ".join(map(str, choices)) == ZOO_PATHS[name]


@pytest.mark.parametrize("command", ["--ckpt_path=run/last.ckpt", "--config=run/config.yaml --run_dir=run"])
def test_a_run_that_was_stopped_midway_ends_as_it_would_have(command):
    """It was stopped at step 6 of 12. `final_scores` are those of the same run, unbroken, in the first release."""
    shutil.copytree(FIXTURES / "stopped-run", "run")
    shutil.copy(FIXTURES / "edges.csv", "edges.csv")
    expected = json.loads(Path("run/expected.json").read_text())
    assert [path.edges for path in dagplan.load_pretrained("run/last.ckpt").plan("edges.csv")] == expected["paths"]

    assert main(["fit", *command.split()]) == 0
    scores = dagplan.load_pretrained("run/last.ckpt")(dagplan.read_dags("edges.csv")[0])
    assert scores.tolist() == pytest.approx(expected["final_scores"], abs=1e-3)
    assert pd.read_csv("run/metrics.csv").dropna(subset="val/regret")["step"].tolist() == [0, 4, 8, 12]
    assert Path("run/csv").is_dir()
