"""Two CPU processes under DDP."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import dagplan
from dagplan.cli import main
from dagplan.data.batches import AtTheEnd, InOrder, Shuffled
from dagplan.policy.checkpoint import read_checkpoint
from samples import trips
from watchers import callback

TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local_addr=127.0.0.1", "--nproc_per_node=2")


def in_two(*options, launcher=()):
    command = [sys.executable, *launcher, "-m", "dagplan", *options, *([] if launcher else ["--trainer.devices=2"])]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("graphs", "batch", "processes"), [(37, 8, 2), (5, 2, 2), (7, 1, 3), (9, 32, 4)])
def test_shares_cover_every_graph_once_in_equally_many_steps(graphs, batch, processes):
    schedule = {"seed": 0, "endless": False, "clock": AtTheEnd()}
    training = [list(Shuffled(graphs, batch, rank, processes, **schedule)) for rank in range(processes)]
    scoring = [list(InOrder(graphs, batch, rank, processes)) for rank in range(processes)]
    for shares in (training, scoring):
        assert len(set(map(len, shares))) == 1
        assert sorted(np.concatenate([r.positions for share in shares for r in share])) == list(range(graphs))
    assert all(len(request.positions) for share in training for request in share)


def test_two_processes_train_score_and_predict_as_one_does():
    frame = trips(43)  # One process has no test graph at all.
    splits = np.repeat(["train", "val", "test"], [37, 5, 1])
    frame.assign(split=splits[frame["graph"].str[1:].astype(int)]).to_csv("trips.csv", index=False)
    options = "fit --data.path=trips.csv --data.horizon=1 --data.batch_size=8 --trainer.max_epochs=2"
    options = [*options.split(), "--trainer.val_check_interval=5"]
    out = in_two(*options, "--run_dir=two", callback("Record"))
    assert out.count("optimum") == len(list(Path("two/wandb").glob("offline-run-*"))) == 1

    seen = [np.loadtxt(f"seen-{rank}.txt") for rank in range(2)]
    assert min(map(len, seen)) >= 30
    training = sorted(dag.edge_reward[0].item() for dag in dagplan.read_dags("trips.csv")[:37])
    assert sorted(np.concatenate(seen).tolist()) == [[epoch, graph] for epoch in range(2) for graph in training]

    assert main([*options, "--run_dir=one", "--logger=none"]) == 0
    weights = [read_checkpoint(f"{run}/last.ckpt")["state_dict"] for run in ("one", "two")]
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-3)
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{run}/metrics.csv").filter(like="val/") for run in ("one", "two")))
    assert main(["test", "--pretrained=two/best.ckpt", "--out=alone.json"]) == 0
    assert json.loads(Path("alone.json").read_text()) == json.loads(Path("two/metrics.json").read_text())

    in_two("predict", "--pretrained=two/best.ckpt", "--out=two.csv", launcher=TORCHRUN)
    assert main(["predict", "--pretrained=two/best.ckpt", "--out=one.csv"]) == 0
    assert Path("two.csv").read_text() == Path("one.csv").read_text()
