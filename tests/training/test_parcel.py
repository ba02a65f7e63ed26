"""A batch in one block of memory, as a worker hands it over."""

import pickle

import numpy as np
import torch
from torch_geometric.data import Batch

import dagplan
from dagplan.data.parcel import OpenedOnArrival, Parcel
from dagplan.graph.moving import Snapshot, version


def small_batch():
    dag = dagplan.DAG([[0, 0, 1], [1, 2, 2]], edge_reward=[1, 2, 3], edge_attr=torch.randn(3, 2))
    return Batch.from_data_list([dag, dag])


def test_it_arrives_as_it_left():
    batch = small_batch()
    odd = {"column": batch.edge_attr[:, 1], "scalar": torch.tensor(2.0), "empty": torch.zeros(4, 0)}
    batch._extra = (Snapshot(batch.to_dict()), batch.edge_reward.numpy(), odd)
    arrived = pickle.loads(pickle.dumps(OpenedOnArrival(batch)))
    snapshot, rewards, arrived_odd = arrived._extra
    torch.testing.assert_close(arrived_odd, odd)
    torch.testing.assert_close(arrived[1].edge_attr_exact, batch[1].edge_attr_exact)
    assert snapshot.matches(arrived.to_dict())
    assert np.shares_memory(rewards, arrived.edge_reward.numpy())


def test_a_change_to_one_tensor_is_none_to_the_others():
    arrived = Parcel(small_batch()).open()
    before = version(arrived.edge_index)
    arrived.edge_reward.neg_()
    assert version(arrived.edge_index) == before


def test_only_what_will_move_is_pinned(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda memory: torch.zeros_like(memory))
    batch = small_batch()
    arrived = Parcel(batch).pin_memory()
    assert not arrived.edge_attr.any()
    assert arrived.edge_attr_exact.equal(batch.edge_attr_exact)
