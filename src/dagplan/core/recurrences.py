"""Sweeps over a whole batch of ordered graphs, as compiled kernels.

There is one backward recurrence, in which a node with no out-edge is worth 0:

    q(u,v) = r(u,v) + gamma V(v)
    V(u)   = the reduction of q over u's out-edges

The reduction is the maximum for the optimum, the mean under a policy for its expectation, and log-sum-exp for the soft
optimum. The out-edges of node u are `offsets[u]:offsets[u + 1]`. Sums are in float64 whatever the inputs' type.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.exponential import exp
from dagplan.core.jit import inlined, kernel

# (q [E], policy [E], first, last) to the value of the node whose out-edges are first:last
Reduction = Callable[[np.ndarray, np.ndarray, int, int], float]


class Topology(NamedTuple):
    """The shape of a batch of graphs, checked, so that kernels can index by it without bounds checks."""

    offsets: np.ndarray  # [N + 1] int64
    target: np.ndarray  # [E] int64
    roots: np.ndarray  # [G] int64: each graph's start

    @staticmethod
    def of(edge_index: np.ndarray, node_ptr: np.ndarray) -> Topology:
        source, target = np.ascontiguousarray(edge_index, dtype=np.int64)
        offsets = np.empty(node_ptr[-1] + 1, dtype=np.int64)
        if not _fill_offsets(source, target, node_ptr, offsets):
            raise InputError(
                "These edges are not in topological order. Build graphs with dagplan.DAG, and build a new one "
                "instead of changing its edge_index."
            )
        return Topology(offsets, target, node_ptr[:-1])

    @property
    def source(self) -> np.ndarray:
        """[E] int64."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


@inlined
def order_sign(previous: int, source: int, target: int, nodes: int) -> int:
    """Negative if an edge is out of order after one from `previous`. With no branch, a loop over it is vectorised."""
    return source | target | (source - previous) | (target - source - 1) | (nodes - 1 - target)


@kernel
def in_order(source: np.ndarray, target: np.ndarray, nodes: int) -> bool:
    """Whether the edges are sorted by source, and each leads on to a later one of the nodes."""
    signs = 0
    previous = 0
    for e in range(len(source)):
        signs |= order_sign(previous, source[e], target[e], nodes)
        previous = source[e]
    return signs >= 0


@kernel
def _fill_offsets(source: np.ndarray, target: np.ndarray, node_ptr: np.ndarray, offsets: np.ndarray) -> bool:
    """Fill `offsets` [N + 1] and return True, if the edges are in order and every graph has a node."""
    nodes = len(offsets) - 1
    if node_ptr[0] != 0 or not in_order(source, target, nodes):
        return False
    for g in range(len(node_ptr) - 1):
        if node_ptr[g] >= node_ptr[g + 1]:
            return False
    offsets[:] = 0
    for e in range(len(source)):
        offsets[np.uint64(source[e] + 1)] = e + 1
    filled = 0
    for u in range(nodes + 1):
        filled = max(filled, offsets[u])
        offsets[u] = filled
    return True


@inlined
def maximum(q: np.ndarray, policy: np.ndarray, first: int, last: int) -> float:
    best = -np.inf
    for e in edge_range(first, last):
        best = max(best, q[e])
    return best


@inlined
def policy_mean(q: np.ndarray, policy: np.ndarray, first: int, last: int) -> float:
    total = 0.0
    for e in edge_range(first, last):
        total += policy[e] * q[e]
    return total


@inlined
def log_sum_exp(q: np.ndarray, policy: np.ndarray, first: int, last: int) -> float:
    """It also leaves the softmax of q in `policy`."""
    best = maximum(q, policy, first, last)
    total = 0.0
    for e in edge_range(first, last):
        odds = 1.0
        if q[e] != best:  # exp is most of the work.
            odds = np.exp(q[e] - best)
        policy[e] = odds
        total += odds
    share = 1 / total
    for e in edge_range(first, last):
        policy[e] *= share
    return best + np.log(total)


@inlined
def edge_range(first: int, last: int) -> range:
    """Unsigned positions spare numba's test for negative indices, which is a third of these short loops."""
    return range(np.uint64(first), np.uint64(last))


@inlined
def _backward(
    offsets: np.ndarray, target: np.ndarray, reward: np.ndarray, gamma: float, reduce: Reduction, policy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """V [N] and q [E]."""
    value = np.zeros(len(offsets) - 1)
    q = np.empty(len(target))
    for u in range(len(value) - 1, -1, -1):
        first = offsets[u]
        last = offsets[u + 1]
        for e in edge_range(first, last):
            q[e] = reward[e] + gamma * value[np.uint64(target[e])]
        if first < last:
            value[u] = reduce(q, policy, first, last)
    return value, q


@kernel
def optimum_and_q(
    offsets: np.ndarray, target: np.ndarray, reward: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    return _backward(offsets, target, reward, gamma, maximum, np.empty(0))


@kernel
def optimum(offsets: np.ndarray, target: np.ndarray, reward: np.ndarray, gamma: float) -> np.ndarray:
    """[N] G*(u) = max over out-edges of r + gamma G*(v)."""
    value, _ = optimum_and_q(offsets, target, reward, gamma)
    return value


@kernel
def expectation(
    offsets: np.ndarray, target: np.ndarray, reward: np.ndarray, policy: np.ndarray, gamma: float
) -> np.ndarray:
    """[N] E(u) = sum over out-edges of pi (r + gamma E(v))."""
    value, _ = _backward(offsets, target, reward, gamma, policy_mean, policy)
    return value


@kernel
def soft_optimum(offsets: np.ndarray, target: np.ndarray, reward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N] V(u) = log sum over out-edges of exp(r + V(v)), and [E] the policy exp(r + V(v) - V(u))."""
    policy = np.empty(len(target))
    value, _ = _backward(offsets, target, reward, 1.0, log_sum_exp, policy)
    return value, policy


@kernel
def flow(offsets: np.ndarray, target: np.ndarray, policy: np.ndarray, inflow: np.ndarray, gamma: float) -> np.ndarray:
    """[N] the mass that passes each node when `inflow` [N] is poured in and follows the policy.

    With one unit at each root it is the discounted visit probability. It is also the backward pass of the sweeps.
    """
    mass = inflow.astype(np.float64)
    for u in range(len(mass)):
        for e in edge_range(offsets[u], offsets[u + 1]):
            mass[np.uint64(target[e])] += gamma * mass[u] * policy[e]
    return mass


def visits(topology: Topology, policy: np.ndarray, gamma: float) -> np.ndarray:
    """[N] the discounted probability that `policy` [E] passes each node."""
    inflow = np.zeros(len(topology.offsets) - 1)
    inflow[topology.roots] = 1.0
    return flow(topology.offsets, topology.target, policy, inflow, gamma)


@kernel
def below_best(offsets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """[E] each logit less the largest at its node. A node whose logits are all -inf gets zeros: a uniform choice."""
    shifted = np.empty_like(logits)
    for u in range(len(offsets) - 1):
        best = maximum(logits, logits, offsets[u], offsets[u + 1])
        for e in edge_range(offsets[u], offsets[u + 1]):
            if logits[e] == best == -np.inf:
                shifted[e] = 0.0
            else:
                shifted[e] = logits[e] - best
    return shifted


def softmax(offsets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """[E] float64: the policy that `logits` stand for."""
    return _normalised(offsets, exp(below_best(offsets, logits)))


@kernel
def _normalised(offsets: np.ndarray, odds: np.ndarray) -> np.ndarray:
    policy = np.empty(len(odds))
    for u in range(len(offsets) - 1):
        total = 0.0
        for e in edge_range(offsets[u], offsets[u + 1]):
            total += odds[e]
        share = 1 / total
        for e in edge_range(offsets[u], offsets[u + 1]):
            policy[e] = odds[e] * share
    return policy
