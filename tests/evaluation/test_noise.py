"""The starting model stays the best unless it is beaten by more than noise."""

import numpy as np
import pandas as pd
import pytest

import dagplan
from dagplan.cli import main
from dagplan.evaluation.noise import beyond_noise
from dagplan.policy.checkpoint import read_checkpoint
from samples import trainer, trips


@pytest.mark.parametrize(("graphs", "critical"), [(2, 31.821), (5, 3.747), (11, 2.764), (61, 2.390)])
def test_the_bar_is_the_published_one_percent_point_of_students_t(graphs, critical):
    noise = np.linspace(-1, 1, graphs)
    error = noise.std(ddof=1) / np.sqrt(graphs)
    assert beyond_noise(noise + 1.01 * critical * error)
    assert not beyond_noise(noise + 0.99 * critical * error)


def test_one_graph_proves_nothing_and_one_wild_graph_hides_nothing():
    assert not beyond_noise(np.array([5.0]))
    assert not beyond_noise(np.zeros(9))
    assert beyond_noise(np.append(np.random.default_rng(0).normal(0.5, 1, 300), -1e6))


@pytest.mark.parametrize("seed", [0, 1])
def test_the_best_model_of_a_random_walk_never_trades(seed, no_drawings):
    price = 100 * np.exp(0.001 * np.random.default_rng(seed).normal(size=2500).cumsum())
    pd.DataFrame({"time": pd.date_range("2024", periods=2500, freq="h"), "price": price}).to_csv(
        "walk.csv", index=False
    )
    options = ["--data.path=walk.csv", "--data.price=price", "--trainer.max_steps=30", "--logger=none"]
    assert main(["fit", "--config=oass-trading", *options, "--run_dir=run"]) == 0
    assert main(["predict", "--pretrained=run/best.ckpt", "--out=best.csv"]) == 0
    assert main(["predict", "--pretrained=run/last.ckpt", "--out=last.csv"]) == 0
    assert pd.read_csv("last.csv")["bought"].any()
    assert not pd.read_csv("best.csv")["bought"].any()


@pytest.mark.parametrize("learnable", [False, True])
def test_on_tables_it_goes_only_where_there_is_something_to_learn(learnable):
    frame = trips(200)
    rng = np.random.default_rng(0)
    frame["live"] = rng.normal(size=len(frame))
    frame["cost"] = frame["length"] * (rng.exponential(size=len(frame)) + 3 * learnable * frame["live"].abs())
    options = {"limit_val_batches": 1.0, "num_sanity_val_steps": -1, "enable_checkpointing": True}
    fitter = trainer(60, callbacks=[dagplan.RunCheckpoints("run")], **options)
    fitter.fit(dagplan.OASS(learning_rate=0.02), dagplan.GraphDataModule(frame, 1, ["length"]))
    assert (read_checkpoint("run/best.ckpt")["global_step"] > 0) == learnable
