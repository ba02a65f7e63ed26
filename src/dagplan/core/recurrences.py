"""Sweeps over a whole batch of ordered graphs, as compiled kernels.

The out-edges of node u are `offsets[u]:offsets[u + 1]`. Values are summed in float64 whatever the inputs' type.
"""

from typing import NamedTuple

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.jit import kernel


class Topology(NamedTuple):
    """The shape of a batch of graphs, checked, so that kernels can index by it without bounds checks."""

    offsets: np.ndarray  # [N + 1] int64
    target: np.ndarray  # [E] int64
    roots: np.ndarray  # [G] int64: each graph's start

    @staticmethod
    def of(edge_index: np.ndarray, node_ptr: np.ndarray) -> "Topology":
        source, target = np.ascontiguousarray(edge_index, dtype=np.int64)
        offsets = np.empty(node_ptr[-1] + 1, dtype=np.int64)
        if not _fill_offsets(source, target, node_ptr, offsets):
            raise InputError(
                "These edges are not in topological order. Build graphs with dagplan.DAG, and build a new one "
                "instead of changing its edge_index."
            )
        return Topology(offsets, target, node_ptr[:-1])


@kernel
def in_order(source: np.ndarray, target: np.ndarray, nodes: int) -> bool:
    """Whether the edges are sorted by source, and each leads on to a later one of the nodes."""
    signs = 0  # Any fault makes a term negative. With no branch, the loops are vectorised.
    for e in range(len(source)):
        signs |= source[e] | target[e] | (target[e] - source[e] - 1) | (nodes - 1 - target[e])
    later = source[1:]
    for e in range(len(later)):
        signs |= later[e] - source[e]
    return signs >= 0


@kernel
def _fill_offsets(source: np.ndarray, target: np.ndarray, node_ptr: np.ndarray, offsets: np.ndarray) -> bool:
    nodes, edges = len(offsets) - 1, len(source)
    faults = node_ptr[0] != 0 or not in_order(source, target, nodes)
    for g in range(len(node_ptr) - 1):
        faults |= node_ptr[g] >= node_ptr[g + 1]
    if faults:
        return False
    offsets[:] = 0
    for e in range(edges):
        offsets[np.uint64(source[e] + 1)] = e + 1
    filled = 0
    for u in range(nodes + 1):
        filled = max(filled, offsets[u])
        offsets[u] = filled
    return True


@kernel
def optimum(offsets: np.ndarray, target: np.ndarray, reward: np.ndarray, gamma: float) -> np.ndarray:
    """[N] G*(u) = max over out-edges of r + gamma G*(v)."""
    value = np.zeros(len(offsets) - 1)
    for u in range(len(value) - 1, -1, -1):
        if offsets[u] < offsets[u + 1]:
            best = -np.inf
            for e in range(offsets[u], offsets[u + 1]):
                best = max(best, reward[e] + gamma * value[target[e]])
            value[u] = best
    return value


@kernel
def expectation(
    offsets: np.ndarray, target: np.ndarray, reward: np.ndarray, policy: np.ndarray, gamma: float
) -> np.ndarray:
    """[N] E(u) = sum over out-edges of pi (r + gamma E(v))."""
    value = np.zeros(len(offsets) - 1)
    for u in range(len(value) - 1, -1, -1):
        total = 0.0
        for e in range(offsets[u], offsets[u + 1]):
            total += policy[e] * (reward[e] + gamma * value[target[e]])
        value[u] = total
    return value


@kernel
def soft_optimum(offsets: np.ndarray, target: np.ndarray, reward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N] V(u) = log sum over out-edges of exp(r + V(v)), and [E] the policy exp(r + V(v) - V(u))."""
    value = np.zeros(len(offsets) - 1)
    policy = np.empty(len(target))
    for u in range(len(value) - 1, -1, -1):
        first, last = offsets[u], offsets[u + 1]
        if first < last:
            best, total = -np.inf, 0.0
            for e in range(first, last):
                policy[e] = reward[e] + value[target[e]]
                best = max(best, policy[e])
            for e in range(first, last):
                policy[e] = np.exp(policy[e] - best)
                total += policy[e]
            for e in range(first, last):
                policy[e] /= total
            value[u] = best + np.log(total)
    return value, policy


@kernel
def flow(offsets: np.ndarray, target: np.ndarray, policy: np.ndarray, inflow: np.ndarray, gamma: float) -> np.ndarray:
    """[N] the mass that passes each node when `inflow` [N] is poured in and follows the policy.

    With one unit at each root it is the discounted visit probability. It is also the backward pass of the sweeps.
    """
    mass = inflow.astype(np.float64)
    for u in range(len(mass)):
        for e in range(offsets[u], offsets[u + 1]):
            mass[target[e]] += gamma * mass[u] * policy[e]
    return mass


def visits(topology: Topology, policy: np.ndarray, gamma: float) -> np.ndarray:
    """[N] the discounted probability that the policy passes each node."""
    inflow = np.zeros(len(topology.offsets) - 1)
    inflow[topology.roots] = 1.0
    return flow(topology.offsets, topology.target, policy, inflow, gamma)


@kernel
def below_best(offsets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """[E] each logit less the largest at its node. A node whose logits are all -inf gets zeros: a uniform choice."""
    shifted = np.empty_like(logits)
    for u in range(len(offsets) - 1):
        first, last = offsets[u], offsets[u + 1]
        if first < last:
            best = logits[first]
            for e in range(first, last):
                best = logits[e] if logits[e] > best else best
            for e in range(first, last):
                shifted[e] = 0.0 if logits[e] == best == -np.inf else logits[e] - best
    return shifted


@kernel
def softmax(offsets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """[E] the policy that `logits` stand for."""
    policy = np.exp(below_best(offsets, logits).astype(np.float64))
    for u in range(len(offsets) - 1):
        policy[offsets[u] : offsets[u + 1]] /= policy[offsets[u] : offsets[u + 1]].sum()
    return policy
