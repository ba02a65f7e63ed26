"""The manual's examples and links."""

import importlib
import json
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import dagplan
from dagplan.cli import main
from dagplan.core.build import RawGraphs, pack
from dagplan.core.catalogue import ZOO, read_card
from dagplan.core.registry import ENCODERS, METHODS, TASKS
from dagplan.core.schema import Schema, numeric
from dagplan.core.view import View
from puzzles import loads
from samples import trainer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run_examples(page):
    for folder in ("trips", "new"):
        Path(folder).mkdir()
        shutil.copy(ZOO / "oass-la-trips/sample.csv", f"{folder}/edges.csv")
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL))
    exec(re.sub(r"max_steps=\d+", "max_steps=2", code), names := {"__name__": __name__})
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples_plan(page):
    assert len(run_examples(page)["paths"]) == 8


def test_the_example_task_encoder_and_rule_train_resume_export_and_reload(no_drawings, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples[-1].splitlines()) < 40
    Path("mine.py").write_text("\n".join(examples))
    (commands,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    Path("small.yaml").write_text("data: {train_graphs: 320, val_graphs: 30, test_graphs: 200}\nlogger: none")
    commands = commands.replace("200", "20 --config small.yaml").replace("300", "40")
    for command in commands.splitlines():
        for registry in (TASKS, ENCODERS, METHODS):  # as in a new process
            monkeypatch.setattr(registry, "_entries", {})
        for name in [name for name in sys.modules if name.startswith("mine_")]:
            del sys.modules[name]
        assert main(command.split()[1:]) == 0
    scores = json.loads(Path("scores.json").read_text())
    assert scores == json.loads(Path("runs/doors/metrics.json").read_text())
    assert scores["relative_regret"] < 0.5 * scores["baseline_relative_regret"]["random"]
    assert read_card(Path("models/doors"))["method"] == "imitation"
    assert b"mine.py" not in Path("models/doors/model.ckpt").read_bytes()


def test_the_example_problem_trains_and_scores_its_own_baselines():
    loads(48 * 6).to_csv("load.csv", index=False)
    baselines = run_examples("docs/problems.md")["model"].report.baselines
    assert baselines == ["random", "constant", "replanning", "plan_on_usual", "follow_the_load"]


def test_the_first_releases_example_of_a_task_still_works():
    @dagplan.register_task("old doors")
    @dataclass(frozen=True, kw_only=True)
    class Doors(dagplan.Task):
        @property
        def view(self):
            return View(horizon=0)

        def generate(self, generators):
            count, source = len(generators), np.arange(5).repeat(2)
            reward = np.hstack([rng.standard_normal(len(source)) for rng in generators])
            sizes, tails = ([6] * count, [len(source)] * count), np.tile(source, count)
            schema = Schema(edge=numeric("sign"))
            return pack(RawGraphs(*sizes, tails, tails + 1, schema, reward, edge_features=reward[:, None]))

    model, data, fitter = dagplan.OASS(), dagplan.TaskDataModule("old doors", train_graphs=64), trainer(2)
    fitter.fit(model, data)
    assert fitter.test(model, data, verbose=False)[0]["test/relative_regret"] < 0.01


@pytest.mark.parametrize(
    "path",
    [
        "cli.main",
        "collect.graphs.to_mazes",
        "core.build.RawGraphs",
        "core.build.pack",
        "core.schema.Schema",
        "core.schema.numeric",
        "core.view.View",
        "encoders.Encoding",
        "sweeps.soft_plan",
        "tasks.base.Task",
        "vpn.planner.plan",
    ],
)
def test_the_first_releases_import_paths_stay(path):
    module, _, name = path.rpartition(".")
    assert callable(getattr(importlib.import_module(f"dagplan.{module}"), name))


def test_the_serving_examples_decide():
    names = run_examples("docs/serving.md")
    assert names["route"] == names["model"].plan(names["trip"])[0].nodes[1:]
    assert [path.rank for path in names["routes"]] == [1, 2, 3]
    assert abs(names["traded"]) in (0, 1)
    assert names["bitrate"] == names["choice"].action


def test_the_network_example_routes_every_trip():
    names = run_examples("docs/networks.md")
    assert names["routes"]["graph"].nunique() == names["best"]["graph"].nunique() == 300


def test_the_maze_example_plays():
    assert run_examples("docs/vpn.md")["episodes"].scores.mean() > 9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
