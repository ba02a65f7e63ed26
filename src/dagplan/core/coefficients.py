"""The OASS loss and its gradient, fused into one backward sweep.

    q(u,v) = r(u,v) + gamma E(v)
    E(u)   = sum over v of p(v|u) q(u,v)
    L      = - sum over u of w(u) sum over v of [ (q(u,v) - b(u)) f(p(v|u)) - entropy p(v|u) log p(v|u) ]

`odds` [E] are exp(logits), so p is an edge's share of its node's odds. The sweep overwrites them with the gradient.
"""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import fused_kernel, inlined
from dagplan.core.recurrences import Topology, below_best, in_order, softmax, visits

BASELINES = ("zero", "random", "self")
ZERO, RANDOM, SELF = range(len(BASELINES))
EXTRA_FUNCTIONS = ("none", "log")
SMALLEST_DIVISOR = 0.01  # The gradient of log p is 1 / max(p, this).
LOWEST_LOG = -1e4  # Stands in for the log of a masked edge's probability.
SAFE_TOTAL = 1e25  # A node's sum of odds between 1 / this and this is accurate in float32.

_UNWEIGHTED = np.empty(0)
_exp = np.errstate(over="ignore")(np.exp)  # numpy's is vectorised; numba's is not

Arrays = tuple[np.ndarray, ...]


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
    options = (rule.gamma, rule.baseline, rule.log, rule.entropy)
    # Ordinary logits need no shift before the softmax, and finding it would take as long as the sweep.
    if not rule.visit_weighting:
        odds = _exp(logits)
        sound, loss = _sweep(edge_index, edge_reward, node_reward, logits, odds, _UNWEIGHTED, *options)
        if sound:
            return loss, odds

    topology = Topology.of(edge_index, node_ptr)
    weights = _UNWEIGHTED
    if rule.visit_weighting:
        weights = visits(topology, softmax(topology.offsets, logits), rule.gamma)
    shifted = below_best(topology.offsets, logits)
    odds = _exp(shifted)
    _, loss = _sweep(edge_index, edge_reward, node_reward, shifted, odds, weights, *options)
    return loss, odds


@inlined
def _sums(edges: Arrays, last: int, count: int) -> tuple[float, float, float]:
    """Over the `count` out-edges before `last`: the sum of the odds, the sum of odds times q, and the mean of q."""
    target, reward, arrival, odds = edges
    total = weighted = plain = -0.0  # Adding to -0.0 changes no number, so the compiler drops the first additions.
    for i in range(count):
        e = np.uint64(last - 1 - i)
        q = reward[e] + arrival[np.uint64(target[e])]
        total += odds[e]
        weighted += odds[e] * q
        plain += q
    return total, weighted, plain * (1 / count)


@inlined
def _linear_node(edges: Arrays, last: int, count: int, weight: float) -> tuple[float, float, float]:
    """`_sums`, which also writes the gradient for f(p) = p and no entropy: w p (E - q), whatever the baseline."""
    target, reward, arrival, odds = edges
    total, weighted, mean = _sums(edges, last, count)
    share = 1 / total
    for i in range(count):
        e = np.uint64(last - 1 - i)
        q = reward[e] + arrival[np.uint64(target[e])]
        odds[e] *= weight * share * (weighted * share - q)
    return total, weighted, mean


@inlined
def _backward(
    arrays: Arrays, weights: np.ndarray, gamma: float, baseline: int, log: bool, entropy: float
) -> tuple[bool, float]:
    edge_index, edge_reward, node_reward, logits, odds = arrays
    source = edge_index[0]
    target = edge_index[1]
    arrival = node_reward.copy()  # a node's reward plus its discounted expectation
    edges = (target, edge_reward, arrival, odds)
    linear = not log and entropy == 0
    gain = np.empty(0 if linear else len(odds))
    loss = 0.0
    sound = in_order(source, target, len(arrival))

    # Nodes are found by walking the sorted sources, which is quicker than building their offsets first.
    first = len(odds) if sound else 0
    while first > 0:
        last = first
        first -= 1
        u = source[np.uint64(first)]
        while first > 0 and source[np.uint64(first - 1)] == u:
            first -= 1
        weight = weights[u] if len(weights) else 1.0

        # A constant count unrolls the loops, and most nodes have few out-edges.
        count = last - first
        if not linear:
            total, weighted, mean = _sums(edges, last, count)
        elif count == 3:
            total, weighted, mean = _linear_node(edges, last, 3, weight)
        elif count == 2:
            total, weighted, mean = _linear_node(edges, last, 2, weight)
        elif count == 1:
            total, weighted, mean = _linear_node(edges, last, 1, weight)
        elif count == 4:
            total, weighted, mean = _linear_node(edges, last, 4, weight)
        else:
            total, weighted, mean = _linear_node(edges, last, count, weight)
        sound &= (total > 1 / SAFE_TOTAL) & (total < SAFE_TOTAL)
        share = 1 / total
        expected = weighted * share
        arrival[np.uint64(u)] += gamma * share * weighted

        b = 0.0
        if baseline == RANDOM:
            b = mean
        elif baseline == SELF:
            b = expected
        if linear:
            loss -= weight * (expected - b)
            continue

        # Through the softmax, a gain g = p d(-loss)/dp at each edge gives the gradient p sum(g) - g.
        log_total = np.log(total)
        total_gain = 0.0
        for e in range(first, last):
            p = odds[e] * share
            log_p = max(logits[e] - log_total, LOWEST_LOG)
            q = edge_reward[e] + arrival[target[e]]
            bonus = -entropy * p * log_p
            if log:
                loss -= weight * ((q - b) * log_p + bonus)
                gain[e] = (q - b) * min(p / SMALLEST_DIVISOR, 1.0) + bonus
            else:
                loss -= weight * ((q - b) * p + bonus)
                gain[e] = (q - expected) * p + bonus
            total_gain += gain[e]
        for e in range(first, last):
            odds[e] = weight * (odds[e] * share * total_gain - gain[e])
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
    arrays = (edge_index, edge_reward, node_reward, logits, odds)
    if baseline == RANDOM and not (log or entropy or len(weights)):  # The defaults get a loop with no other branches.
        return _backward(arrays, weights[:0], gamma, RANDOM, False, 0.0)
    return _backward(arrays, weights, gamma, baseline, log, entropy)
