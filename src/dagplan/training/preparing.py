"""Getting a batch ready for the loss."""

import copy
from dataclasses import replace

import torch

from dagplan.graph.dag import DAG, to_batch, to_packed
from dagplan.graph.moving import Snapshot
from dagplan.policy.base import Policy
from dagplan.policy.loading import Prepared
from dagplan.sweeps.backend import has_kernels
from dagplan.sweeps.levels import Levels

IN_THE_BATCH = ("topology", "edge_index", "batch")  # A worker need not send these fields of an `Observation` too.


def with_usable_rewards(batch: DAG, policy: Policy, takes_partial: bool) -> DAG:
    """With odd rewards tamed and, unless the loss `takes_partial`, with estimates for those that were not observed."""
    batch = policy.for_training(batch)
    if takes_partial:
        return batch
    graphs = to_packed(batch, names=False)
    if not graphs.partial:
        return batch
    completed = graphs.completed(policy.estimates(graphs)[:, -1] * policy.reward_scale)
    return to_batch(completed).to(batch.edge_index.device)


class Preparer:
    """Does in the loader what a step on `device` needs of the CPU: the rewards, the scaling and the levels.

    It has a copy of the policy on the CPU. It uses only the scaling and the baselines, which training does not change.
    """

    def __init__(self, policy: Policy, takes_partial: bool, device: torch.device) -> None:
        self.policy = copy.deepcopy(policy).cpu()
        self.takes_partial = takes_partial
        self.needs_levels = has_kernels(device)

    def __call__(self, batch: DAG) -> DAG:
        batch = with_usable_rewards(batch, self.policy, self.takes_partial)
        graphs = to_packed(batch, names=False)
        prepared = Prepared(
            made_from=Snapshot(batch.to_dict()),
            graphs=graphs,
            seen=replace(self.policy.observer(graphs), **dict.fromkeys(IN_THE_BATCH)),
            scaled_rewards=self.policy.scaled_rewards(graphs),
            reward_scale=self.policy.reward_scale,
            levels=Levels.of(graphs.topology).without_edges() if self.needs_levels else None,
        )
        prepared.attach_to(batch)
        return batch
