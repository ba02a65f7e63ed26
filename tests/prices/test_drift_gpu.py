"""The drift lookahead's table and advantages by the GPU kernel, against the CPU's."""

import numpy as np
import pytest
import torch

import dagplan
from dagplan.graph.dag import join, to_packed
from dagplan.prices import drift
from dagplan.sweeps.levels import Levels

pytest.importorskip("triton")

import races
from dagplan.prices.drift_gpu import Prospects, Trellis

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def test_two_graphs_as_the_memory_changes(monkeypatch):
    if DEVICE.type == "cpu":
        races.watch(monkeypatch)
    edges = [[[0, 0, 1], [1, 2, 2]], [[0, 0], [1, 1]]]
    graphs = join(to_packed(dagplan.DAG(each)) for each in edges)
    rng = np.random.default_rng(0)
    shape = drift.Shape(
        *graphs.edge_index, step=np.array([0, 0, 1, 2, 2]), traded=rng.random(5), held=rng.normal(size=5)
    )
    forecast = np.array([[0.3, -9.0, 4.0], [5.0, 1.1, -0.7]])
    cost = np.array([[0.0, 3.0, np.nan], [100.0, 0.7, -1.0]])

    def on_device(values):
        return torch.tensor(values, device=DEVICE)

    trellis = Trellis(Levels.of(graphs.topology).to(DEVICE), 2, *map(on_device, shape[2:]))
    solved = Prospects(5, DEVICE)
    for persistence in (0.5, 0.5, 0.9):
        solved.update(trellis, on_device(np.array(persistence)))
        table = drift.prospects(shape, persistence)
        np.testing.assert_allclose(solved.table.cpu(), table, atol=1e-9)
    found = solved.advantages(trellis, on_device(forecast), on_device(cost))
    np.testing.assert_allclose(found.cpu(), drift.advantages(shape, table, forecast, cost), atol=1e-5)
