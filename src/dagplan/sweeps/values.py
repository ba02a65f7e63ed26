"""What each node is worth, by the graphs' own rewards."""

from typing import Any

from torch import Tensor

from dagplan.core.errors import check_range
from dagplan.graph.sequences import as_batch
from dagplan.sweeps.backend import backend_for
from dagplan.sweeps.tensors import check_per_edge


def optimal_values(dags: Any, gamma: float = 1.0) -> Tensor:
    """[N] G*(u) = max over v of r(u,v) + gamma G*(v), in the DAG's node order, without u's own reward."""
    check_range(0, 1, gamma=gamma)
    batch = as_batch(dags)
    like = batch.edge_reward
    backend = backend_for(like)
    return backend.optimum(backend.read(batch, like), float(gamma), like)


def expected_values(dags: Any, policy: Tensor, gamma: float = 1.0) -> Tensor:
    """[N] E(u) = sum over v of pi(v|u) (r(u,v) + gamma E(v)), differentiable in `policy` [E]."""
    check_range(0, 1, gamma=gamma)
    backend = backend_for(policy)
    graphs = backend.read(as_batch(dags), policy)
    check_per_edge("policy", policy, len(graphs.edge_reward))
    return backend.expectation(policy, graphs, float(gamma))
