"""The commands, as a user types them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import dagplan
from dagplan.cli import main
from dagplan.policy.checkpoint import read_checkpoint
from samples import CASES, trips


def run(*words):
    assert main([str(word) for word in words]) == 0


def test_fit_says_what_it_took_and_ends_with_the_table(trips_options, capsys):
    run("fit", *trips_options)
    out = capsys.readouterr().out
    for line in ("length: number, known", "live: number, local", "road: category of 2, local"):
        assert line in out
    assert "40 train, 5 val, 5 test" in out
    names = [line.split()[0] for line in out.splitlines()[-5:]]
    assert names == ["model", "predict_then_solve", "replanning", "random", "optimum"]
    (folder,) = Path("runs").iterdir()
    assert {"config.yaml", "best.ckpt", "last.ckpt", "metrics.csv", "metrics.json", "plots"} <= {
        file.name for file in folder.iterdir()
    }
    assert [file.name for file in Path().iterdir()] == ["runs"]


def test_metrics_agree_with_the_written_paths(trips_run, trips_file):
    model = ["--pretrained", trips_run / "best.ckpt"]
    run("test", *model, "--data.split", "all", "--out", "metrics.json")
    run("predict", *model, "--out", "paths.csv")
    run("solve", trips_file, "--out", "best.parquet")
    metrics, paths = json.loads(Path("metrics.json").read_text()), pd.read_csv("paths.csv")
    ours, best = (table.groupby("graph")["cost"].sum() for table in (paths, pd.read_parquet("best.parquet")))
    expected = {
        "graphs": 50,
        "reward": -ours.mean(),
        "optimum": -best.mean(),
        "regret": (ours - best).mean(),
        "relative_regret": ours.sum() / best.sum() - 1,
        "optimal_share": (ours - best < 1e-9).mean(),
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert metrics["baselines"]["random"] < metrics["baselines"]["replanning"] < metrics["optimum"]

    edges = pd.read_csv(trips_file).assign(edge=lambda table: table.groupby("graph").cumcount())
    steps = paths.assign(before=paths["node"].shift()).dropna(subset="edge").merge(edges, on=["graph", "edge"])
    assert len(steps) == len(paths) - 50
    assert ((steps["before"] == steps["source"]) & (steps["node"] == steps["target"])).all()


def test_predict_needs_no_rewards_nor_the_same_order_of_columns(trips_run, trips_file, capsys):
    frame = pd.read_csv(trips_file)
    frame.drop(columns="cost").iloc[:, ::-1].assign(unused=1).to_csv("bare.csv", index=False)
    run("predict", "--pretrained", trips_run / "best.ckpt", "--out", "paths.csv")
    capsys.readouterr()
    run("predict", "--pretrained", trips_run / "best.ckpt", "--data.path", "bare.csv")
    printed = capsys.readouterr()
    Path("printed.csv").write_text(printed.out)
    pd.testing.assert_frame_equal(pd.read_csv("printed.csv"), pd.read_csv("paths.csv").drop(columns="cost"))
    assert "horizon 1" in printed.err


def test_unseen_categories_and_missing_values_are_planned_on(trips_run):
    frame = trips(3).assign(road="motorway")
    frame.loc[::2, "live"] = None
    paths = dagplan.load_pretrained(trips_run / "best.ckpt").plan(frame)
    assert [(path.nodes[0], path.nodes[-1]) for path in paths] == [("n0", "n7"), ("n0", "n8"), ("n0", "n9")]


def test_validate_gives_the_score_that_chose_the_best(trips_run):
    run("validate", "--pretrained", trips_run / "best.ckpt", "--out", "val.json")
    logged = pd.read_csv(trips_run / "metrics.csv").dropna(subset="val/regret")
    assert logged["step"].tolist() == [0, 4, 8, 12]
    best = logged.set_index("step")["val/regret"][read_checkpoint(trips_run / "best.ckpt")["global_step"]]
    assert json.loads(Path("val.json").read_text())["regret"] == pytest.approx(best)


def test_a_saved_config_repeats_the_run(trips_run):
    run("fit", "--config", trips_run / "config.yaml", "--run_dir", "again")
    first, second = (read_checkpoint(f"{folder}/last.ckpt")["state_dict"] for folder in (trips_run, "again"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_flags_override_configs_which_override_the_checkpoint(trips_run):
    Path("mine.yaml").write_text("model: {entropy: 0.5, regression: '${model.entropy}'}\ntrainer: {max_steps: 2}")
    run("fit", "--model.entropy=0.25", "--config=mine.yaml", f"--pretrained={trips_run}/best.ckpt", "--run_dir=tuned",
        "--logger=none")  # fmt: skip
    tuned = read_checkpoint("tuned/last.ckpt")
    assert (tuned["hyper_parameters"]["regression"], tuned["global_step"]) == (0.25, 2)
    assert yaml.safe_load(Path("tuned/config.yaml").read_text())["data"]["batch_size"] == 8


@pytest.mark.parametrize("config", ["oass-routing", "oass-grid"])
def test_a_task_config_trains_and_tests_again(config):
    sizes = [f"--data.{split}_graphs=40" for split in ("train", "val", "test")]
    run("fit", "--config", config, *sizes, "--trainer.max_steps=3", "--logger=none", "--run_dir=run")
    run("test", "--pretrained=run/best.ckpt", "--out=again.json")
    assert json.loads(Path("again.json").read_text()) == json.loads(Path("run/metrics.json").read_text())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fti", "Did you mean 'fit'"),
        ("fit --config oas", "Did you mean 'oass'"),
        ("fit --config oass", "--data.path"),
        ("fit --config oass --data.path trips.csv", "--data.horizon"),
        ("fit --config oass --data.path none.csv --data.horizon 1", "none.csv"),
        ("fit --config oass --data.path trips.csv --data.horizn 1", "Did you mean '--data.horizon'"),
        ("fit --config oass --data.path trips.csv --data.horizon -1", "whole number"),
        ("fit --config oass --data.path trips.csv --data.horizon 1 --data.known [lenght]", "Did you mean 'length'"),
        ("fit --config oass --data.path trips.csv --data.horizon 1 --data.known [cost]", "never sees"),
        ("fit --config oass --data.path cycle --data.horizon 1", "cycle: a, b, c"),
        ("fit --config oass --data.path tests-only.csv --data.horizon 1", "train split has no graphs"),
        ("fit --config oass-routing --model.baseline slef", "Did you mean 'self'"),
        ("fit --config oass-routing --model.width wide", "model.width"),
        ("fit --config oass-routing --model.encoder_options {round:1}", "round"),
        ("fit --config oass-routing --trainer.strategy ddp_spawn", "strategy ddp"),
        ("fit --config oass-routing --trainer.precision 64", "precision"),
        ("fit --config oass-routing --seed_everything -1", "seed_everything"),
        ("fit --config oass-routing --model vpn", "--method vpn"),
        ("fit --config oass --data.path trips.csv --data.horizon ALL", "whole number from 0, or all"),
        ("fit --config oass --data.path trips.csv --data.horizon 1 --data.known length,road", "brackets"),
        ("predict --pretrained model.ckpt --out paths.xlsx", "must end in"),
        ("fit --config oass-routing --freeze_encoder", "--pretrained"),
        ("fit --ckpt_path oass-routing", "no run to resume"),
        ("test --pretrained oass-ruoting", "Did you mean 'oass-routing'"),
        ("export model.ckpt ../up", "name"),
        ("export model.ckpt cycle --folder .", "already exists"),
        ("fit --config oass-routing --run_dir cycle", "will not be overwritten"),
        ("fit --pretrained model.ckpt --data.path trips.csv", "--data.horizon"),
        ("test --data.path trips.csv", "--pretrained"),
        ("test --pretrained trips.csv", "not a dagplan checkpoint"),
        ("test --pretrained model.ckpt --data.horizon 3", "horizon 1, not 3"),
        ("test --pretrained model.ckpt --data.path narrow.csv", "live"),
        ("test --pretrained model.ckpt --out model.ckpt", "overwrite the input"),
        ("test --pretrained model.ckpt --out scores.csv", ".json"),
        ("predict --pretrained model.ckpt --data.path trips.csv --out trips.csv", "trips.csv"),
        ("solve cycle", "Graph 'loop' has a cycle"),
        ("solve trips.csv --ouy x.csv", "Did you mean '--out'"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(command, message, trips_run, capsys):
    frame = trips(10)
    frame.to_csv("trips.csv", index=False)
    frame.drop(columns="live").to_csv("narrow.csv", index=False)
    frame.assign(split="test").to_csv("tests-only.csv", index=False)
    shutil.copytree(CASES / "cycle", "cycle")
    shutil.copy(trips_run / "best.ckpt", "model.ckpt")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = files()
    assert main(command.split()) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert message in error
    assert len(error.splitlines()) <= 2
    assert files() == before


def test_solve_zoo_and_help_import_no_torch():
    script = "import sys; from dagplan.cli import main; main([]); main(['zoo']); main(sys.argv[1:])"
    script += "; assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script, "solve", CASES / "dead-end"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "best cost 7" in done.stderr


@pytest.mark.parametrize(
    ("options", "steps", "rate"),
    [
        ([], 300, 0.02),
        (["--trainer.max_steps=5000"], 5000, 0.005),
        (["--model.encoder_options.lookahead=false"], 1000, 0.005),
    ],
)
def test_the_short_recipe_is_for_the_default_model_alone(options, steps, rate, capsys):
    run("fit", "--config=oass", "--data.path=trips.csv", *options, "--print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["trainer"]["max_steps"], config["model"]["learning_rate"]) == (steps, rate)
