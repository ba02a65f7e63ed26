"""Differentiable planning on estimated rewards, for use inside a network."""

from torch import Tensor
from torch.overrides import wrap_torch_function

from dagplan.core.recurrences import Topology
from dagplan.sweeps.backend import backend_for
from dagplan.sweeps.tensors import check_per_edge


@wrap_torch_function(lambda reward, topology: (reward,))  # so that a tracer records it as one operation
def soft_plan(reward: Tensor, topology: Topology) -> tuple[Tensor, Tensor]:
    """The soft Bellman sweep at temperature 1 over any `reward` [E], differentiable in it.

    Returns V [N] and each edge's advantage r + V(v) - V(u) [E], which is the log of the soft policy. The difference
    is taken in float64, so it stays exact on long graphs.
    """
    check_per_edge("reward", reward, len(topology.target))
    return backend_for(reward).soft_plan(reward, topology)


@wrap_torch_function(lambda tiers, topology, horizon, most: (tiers,))
def soft_replan(tiers: Tensor, topology: Topology, horizon: int, most: int) -> Tensor:
    """[E] each edge's soft value, planned again from its source on what is in view there. Differentiable in `tiers`.

    `tiers` [3, E] are advantages, as `dagplan.core.replan` describes. A view takes in at most `most` edges besides
    the node's own, nearest first.
    """
    edges = len(topology.target)
    check_per_edge("each of 3 tiers", tiers.reshape(3, -1)[0], edges)
    return backend_for(tiers).soft_replan(tiers, topology, min(horizon, edges), most)
