"""`DAG.to`, on a stand-in for a device."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

import dagplan
from dagplan.graph.dag import to_packed
from samples import trips
from stand_in import DEVICE, stand_in


@pytest.fixture
def batch():
    return Batch.from_data_list(list(dagplan.read_dags(trips(3))))


@pytest.fixture
def traffic(monkeypatch, batch):
    with stand_in(monkeypatch, kernels=False) as traffic:
        yield traffic


def test_a_moved_batch_is_not_read_back(batch, traffic):
    before = to_packed(batch)
    assert batch.to(DEVICE) is batch
    assert {batch.edge_index.device, batch.edge_reward.device, batch.edge_attr.device, batch.ptr.device} == {DEVICE}
    np.testing.assert_array_equal(to_packed(batch).edge_features, before.edge_features)
    assert set(traffic.events) == {"upload"}


@pytest.mark.parametrize("side", ["moved", "original"])
def test_it_is_once_either_copy_has_changed(batch, traffic, side):
    original = batch.edge_reward
    rewards = original.clone()
    batch.to(DEVICE)
    if side == "moved":
        batch.edge_reward.neg_()
        rewards = -rewards
    else:
        original.neg_()
    np.testing.assert_array_equal(to_packed(batch).edge_reward, rewards)


def test_edges_that_were_changed_on_the_device_are_refused(batch, traffic):
    batch.to(DEVICE).edge_index.add_(1)
    with pytest.raises(dagplan.InputError, match="changed since it was built"):
        dagplan.optimal_values(batch)


def test_a_device_with_no_float64_gets_none_and_loses_nothing(batch, traffic, monkeypatch):
    monkeypatch.setattr("dagplan.graph.moving.WITHOUT_FLOAT64", {DEVICE.type})
    rewards = batch.edge_reward.clone()
    batch.to(DEVICE)
    assert torch.float64 not in traffic.dtypes
    assert batch.to("cpu").edge_reward.equal(rewards)


def test_the_original_goes_when_the_moved_tensor_does(batch, traffic):
    original = weakref.ref(batch.edge_reward)
    batch.to(DEVICE)
    assert original() is not None
    del batch.edge_reward
    gc.collect()
    assert original() is None
