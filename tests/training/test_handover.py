"""A batch in one block of memory, as a worker hands it over."""

import pickle

import numpy as np
import torch
from torch_geometric.data import Batch

import dagplan
from dagplan.data.handover import Handover
from dagplan.graph.moving import Snapshot, version


def small_batch(graphs=2):
    dag = dagplan.DAG([[0, 0, 1], [1, 2, 2]], edge_reward=torch.randn(3), edge_attr=torch.randn(3, 2))
    return Batch.from_data_list([dag] * graphs)


def handed_over(batch):
    handover = Handover(pins=False)
    return pickle.loads(pickle.dumps(handover(batch)))


def test_it_arrives_as_it_left():
    batch = small_batch()
    odd = {"column": batch.edge_attr[:, 1], "scalar": torch.tensor(2.0), "empty": torch.zeros(4, 0)}
    batch._extra = (Snapshot(batch.to_dict()), batch.edge_reward.numpy(), odd)
    arrived = handed_over(batch)
    snapshot, rewards, arrived_odd = arrived._extra
    torch.testing.assert_close(arrived_odd, odd)
    torch.testing.assert_close(arrived[1].edge_attr_exact, batch[1].edge_attr_exact)
    assert snapshot.matches(arrived.to_dict())
    assert np.shares_memory(rewards, arrived.edge_reward.numpy())


def test_a_change_to_one_tensor_is_none_to_the_others():
    arrived = handed_over(small_batch())
    before = version(arrived.edge_index)
    arrived.edge_reward.neg_()
    assert version(arrived.edge_index) == before


def test_a_block_is_reused_only_once_its_batch_has_been_taken_out():
    handover = Handover(pins=True)
    batches = [small_batch(graphs) for graphs in (2, 2, 2, 50)]
    waiting = handover(batches[0])
    arrived = [handover(batch).open() for batch in batches[1:]]
    assert len(handover.received) == 1
    for found, batch in zip([waiting.open(), *arrived], batches, strict=True):
        assert found.edge_reward.equal(batch.edge_reward)
