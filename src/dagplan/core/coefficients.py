"""The OASS loss and its gradient, fused into one backward sweep."""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import fused_kernel, inlined
from dagplan.core.recurrences import Topology, below_best, in_order, softmax, visits

BASELINES = ("zero", "random", "self")
EXTRA_FUNCTIONS = ("none", "log")
SMALLEST_DIVISOR = 0.01  # The gradient of log p is 1 / max(p, this).
LOWEST_LOG = -1e4  # Stands in for the log of a masked edge's probability.
SAFE_TOTAL = 1e25  # A node's sum of exp(logits) between 1 / this and this is accurate in float32.

_UNWEIGHTED = np.empty(0)
_exp = np.errstate(over="ignore")(np.exp)  # numpy's is vectorised; numba's is not


class Rule(NamedTuple):
    """The options of `dagplan.oass_loss`."""

    gamma: float
    baseline: int  # a position in `BASELINES`
    log: bool
    visit_weighting: bool
    entropy: float


def loss_and_gradient(
    edge_index: np.ndarray,
    node_ptr: np.ndarray,
    edge_reward: np.ndarray,
    node_reward: np.ndarray,
    logits: np.ndarray,
    rule: Rule,
) -> tuple[float, np.ndarray]:
    """The loss of `dagplan.oass_loss`, and its gradient [E] in the type of `logits`."""
    options = rule.gamma, rule.baseline, rule.log, rule.entropy
    # Ordinary logits need no shift before the softmax, and finding it would take as long as the sweep.
    if not rule.visit_weighting:
        odds = _exp(logits)
        sound, loss = _sweep(edge_index, edge_reward, node_reward, logits, odds, _UNWEIGHTED, *options)
        if sound:
            return loss, odds
    topology = Topology.of(edge_index, node_ptr)
    weights = visits(topology, softmax(topology.offsets, logits), rule.gamma) if rule.visit_weighting else _UNWEIGHTED
    odds = _exp(shifted := below_best(topology.offsets, logits))
    return _sweep(edge_index, edge_reward, node_reward, shifted, odds, weights, *options)[1], odds


@inlined
def _node(last: int, count: int, edges: tuple[np.ndarray, ...], weight: float) -> tuple[float, float, float]:
    """Over the `count` out-edges before `last`: the sums of odds and of odds times q, and the mean of q.

    Unless `weight` is negative, it also overwrites the odds with the gradient of -weight E(u).
    """
    target, reward, arrival, odds = edges
    total = weighted = plain = -0.0
    for i in range(count):
        # Unsigned positions spare numba's test for negative indices, which is a third of these short loops.
        e = np.uint64(last - 1 - i)
        q = reward[e] + arrival[np.uint64(target[e])]
        total, weighted, plain = total + odds[e], weighted + odds[e] * q, plain + q
    if weight >= 0:
        share = 1 / total
        for i in range(count):
            e = np.uint64(last - 1 - i)
            odds[e] *= weight * share * (weighted * share - (reward[e] + arrival[np.uint64(target[e])]))
    return total, weighted, plain * (1 / count)


@inlined
def _backwards(
    arrays: tuple[np.ndarray, ...], weights: np.ndarray, gamma: float, baseline: int, log: bool, entropy: float
) -> tuple[bool, float]:
    edge_index, edge_reward, node_reward, logits, odds = arrays
    source, target = edge_index[0], edge_index[1]
    arrival = node_reward.copy()  # a node's reward plus its discounted expectation
    edges, linear = (target, edge_reward, arrival, odds), not log and entropy == 0
    gain = np.empty(0 if linear else len(odds))
    sound, loss = in_order(source, target, len(arrival)), 0.0
    first = len(odds) if sound else 0
    while first:
        last, first = first, first - 1
        u = source[np.uint64(first)]
        while first and source[np.uint64(first - 1)] == u:
            first -= 1
        w = weights[u] if len(weights) else 1.0
        if not linear:
            total, weighted, mean = _node(last, last - first, edges, -1.0)
        elif last - first == 3:
            total, weighted, mean = _node(last, 3, edges, w)
        elif last - first == 2:
            total, weighted, mean = _node(last, 2, edges, w)
        elif last - first == 1:
            total, weighted, mean = _node(last, 1, edges, w)
        elif last - first == 4:
            total, weighted, mean = _node(last, 4, edges, w)
        else:
            total, weighted, mean = _node(last, last - first, edges, w)
        sound &= (total > 1 / SAFE_TOTAL) & (total < SAFE_TOTAL)
        share = 1 / total
        expected = weighted * share
        arrival[np.uint64(u)] += gamma * share * weighted
        b = mean if baseline == 1 else expected if baseline else 0.0
        if linear:
            loss -= w * (expected - b)
            continue

        # Through the softmax, a gain g = p d(-loss)/dp at each edge gives the gradient p sum(g) - g.
        log_total, gains = np.log(total), 0.0
        for e in range(first, last):
            p, log_p = odds[e] * share, max(logits[e] - log_total, LOWEST_LOG)
            q = edge_reward[e] + arrival[target[e]]
            loss -= w * ((q - b) * (log_p if log else p) - entropy * p * log_p)
            gain[e] = ((q - b) * min(p / SMALLEST_DIVISOR, 1.0) if log else (q - expected) * p) - entropy * p * log_p
            gains += gain[e]
        for e in range(first, last):
            odds[e] = w * (odds[e] * share * gains - gain[e])
    return sound, loss


@fused_kernel
def _sweep(
    edge_index: np.ndarray,
    edge_reward: np.ndarray,
    node_reward: np.ndarray,
    logits: np.ndarray,
    odds: np.ndarray,
    weights: np.ndarray,
    gamma: float,
    baseline: int,
    log: bool,
    entropy: float,
) -> tuple[bool, float]:
    """Overwrite `odds` with the gradient. With no `weights`, every node counts once.

    Returns whether the edges were in order and the odds in range, and the loss.
    """
    arrays = edge_index, edge_reward, node_reward, logits, odds
    if baseline == 1 and not (log or entropy or len(weights)):  # The defaults get a loop with no other branches.
        return _backwards(arrays, weights[:0], gamma, 1, False, 0.0)
    return _backwards(arrays, weights, gamma, baseline, log, entropy)
