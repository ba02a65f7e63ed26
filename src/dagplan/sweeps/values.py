"""What each node is worth, by the graphs' own rewards."""

from typing import Any

import numpy as np
from torch import Tensor

from dagplan.core.errors import check_range
from dagplan.core.recurrences import Topology
from dagplan.graph.dag import DAG, arrays_of
from dagplan.graph.sequences import as_batch
from dagplan.sweeps.backend import backend_for
from dagplan.sweeps.tensors import check_per_edge


def optimal_values(dags: Any, gamma: float = 1.0) -> Tensor:
    """[N] G*(u) = max over v of r(u,v) + gamma G*(v), in the DAG's node order, without u's own reward."""
    check_range(0, 1, gamma=gamma)
    batch = as_batch(dags)
    reward, topology = _step_rewards(batch)
    return backend_for(batch.edge_reward).optimum(reward, topology, float(gamma), batch.edge_reward)


def expected_values(dags: Any, policy: Tensor, gamma: float = 1.0) -> Tensor:
    """[N] E(u) = sum over v of pi(v|u) (r(u,v) + gamma E(v)), differentiable in `policy` [E]."""
    check_range(0, 1, gamma=gamma)
    reward, topology = _step_rewards(as_batch(dags))
    check_per_edge("policy", policy, len(reward))
    return backend_for(policy).expectation(policy, reward, topology, float(gamma))


def _step_rewards(batch: DAG) -> tuple[np.ndarray, Topology]:
    """[E] r(u,v), which is the edge's reward plus its target's, and the shape."""
    graphs = arrays_of(batch)
    topology = Topology.of(graphs.edge_index, graphs.node_ptr)
    return graphs.edge_reward + graphs.node_reward[topology.target], topology
