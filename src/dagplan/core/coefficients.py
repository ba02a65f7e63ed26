"""The OASS loss and its gradient, fused into one backward sweep.

    q(u,v) = r(u,v) + gamma E(v)
    E(u)   = sum over v of p(v|u) q(u,v)
    L      = - sum over u of w(u) sum over v of [ (q(u,v) - b(u)) f(p(v|u)) - entropy p(v|u) log p(v|u) ]

`odds` [E] are exp(logits), so p is an edge's share of its node's odds. The sweep overwrites them with the gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from dagplan.core.exponential import exp
from dagplan.core.jit import fused_kernel, fused_part
from dagplan.core.recurrences import Topology, below_best, edge_range, softmax, visits

BASELINES = ("zero", "random", "self")
ZERO, RANDOM, SELF = range(len(BASELINES))
EXTRA_FUNCTIONS = ("none", "log")
SMALLEST_DIVISOR = 0.01  # The gradient of log p is 1 / max(p, this).
LOWEST_LOG = -1e4  # Stands in for the log of a masked edge's probability.
SAFE_TOTAL = 1e25  # A node's sum of odds between 1 / this and this is accurate in float32.

_UNWEIGHTED = np.empty(0)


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
    """The loss of `dagplan.oass_loss`, and its gradient [E] in the type of `logits`. Edges must be in order."""
    options = (rule.gamma, rule.baseline, rule.log, rule.entropy)
    # Ordinary logits need no shift before the softmax, and finding it would take as long as the sweep.
    if not rule.visit_weighting:
        odds = exp(logits)
        sound, loss = _sweep(edge_index, edge_reward, node_reward, logits, odds, _UNWEIGHTED, *options)
        if sound:
            return loss, odds

    topology = Topology.of(edge_index, node_ptr)
    weights = _UNWEIGHTED
    if rule.visit_weighting:
        weights = visits(topology, softmax(topology.offsets, logits), rule.gamma)
    shifted = below_best(topology.offsets, logits)
    odds = exp(shifted)
    _, loss = _sweep(edge_index, edge_reward, node_reward, shifted, odds, weights, *options)
    return loss, odds


class _Arrays(NamedTuple):
    source: np.ndarray  # [E]
    target: np.ndarray  # [E]
    reward: np.ndarray  # [E]
    logits: np.ndarray  # [E]
    odds: np.ndarray  # [E]
    arrival: np.ndarray  # [N] a node's reward plus, once it is swept, its discounted expectation
    weights: np.ndarray  # [N], or empty if every node counts once


class _Options(NamedTuple):
    gamma: float
    baseline: int
    log: bool
    entropy: float


@fused_part
def _q(arrays: _Arrays, e: np.uint64) -> float:
    """Positions are unsigned here and below, which spares numba its test for negative ones."""
    return arrays.reward[e] + arrays.arrival[np.uint64(arrays.target[e])]


@fused_part
def _logit(arrays: _Arrays, e: np.uint64) -> float:
    return max(arrays.logits[e], LOWEST_LOG)


@fused_part
def _sums(arrays: _Arrays, first: int, count: int) -> tuple[float, float, float, float]:
    """Over a node's out-edges: the sums of the odds, of odds times q, of odds times logits, and of q."""
    total = by_q = by_logit = plain = -0.0  # Adding to -0.0 changes no number, so the first additions are dropped.
    for i in range(count):
        e = np.uint64(first + i)
        total += arrays.odds[e]
        by_q += arrays.odds[e] * _q(arrays, e)
        by_logit += arrays.odds[e] * _logit(arrays, e)
        plain += _q(arrays, e)
    return total, by_q, by_logit, plain


@fused_part
def _linear_gradient(arrays: _Arrays, first: int, count: int, scale: float, mean: float, entropy: float) -> None:
    """For f(p) = p it is w p (mean - s) whatever the baseline, where s = q - entropy logit has that mean under p."""
    for i in range(count):
        e = np.uint64(first + i)
        s = _q(arrays, e)
        if entropy:
            s -= entropy * _logit(arrays, e)
        arrays.odds[e] *= scale * (mean - s)


@fused_kernel
def _log_gradient(
    arrays: _Arrays, first: int, last: int, total: float, b: float, weight: float, entropy: float
) -> float:
    """The gradient for f(p) = log p. Returns the sum of (q - b) log p.

    Through the softmax, a gain g = p d(-loss)/dp at each edge gives the gradient p sum(g) - g.
    """
    log_total = np.log(total)

    def gain_and_objective(e: Any) -> tuple[float, float]:
        p = arrays.odds[e] / total
        log_p = max(arrays.logits[e] - log_total, LOWEST_LOG)
        advantage = _q(arrays, e) - b
        return advantage * min(p / SMALLEST_DIVISOR, 1.0) - entropy * p * log_p, advantage * log_p

    total_gain = 0.0
    total_objective = 0.0
    for e in edge_range(first, last):
        gain, objective = gain_and_objective(e)
        total_gain += gain
        total_objective += objective
    for e in edge_range(first, last):
        gain, _ = gain_and_objective(e)
        arrays.odds[e] = weight * (arrays.odds[e] / total * total_gain - gain)
    return total_objective


@fused_part
def _node(arrays: _Arrays, first: int, count: int, options: _Options) -> tuple[float, float]:
    """Sweep the node with these out-edges. Returns how extreme its odds are, as total + 1 / total, and its loss."""
    u = np.uint64(arrays.source[np.uint64(first)])
    weight = arrays.weights[u] if len(arrays.weights) else 1.0
    total, by_q, by_logit, plain = _sums(arrays, first, count)
    share = 1 / total
    expected = by_q * share

    b = 0.0
    if options.baseline == RANDOM:
        b = plain * (1 / count)
    elif options.baseline == SELF:
        b = expected
    if options.log:
        objective = _log_gradient(arrays, first, first + count, total, b, weight, options.entropy)
    else:
        objective = expected - b
        mean = expected
        if options.entropy:
            mean -= options.entropy * by_logit * share
        _linear_gradient(arrays, first, count, weight * share, mean, options.entropy)
    if options.entropy:
        objective += options.entropy * (np.log(total) - by_logit * share)

    arrays.arrival[u] += options.gamma * expected
    return total + share, -weight * objective


@fused_part
def _run(arrays: _Arrays, last: int, count: int, options: _Options) -> tuple[int, float, float]:
    """`_node`, back from edge `last`, for as long as nodes have `count` out-edges. First comes the edge reached."""
    source = arrays.source
    extremity = 0.0
    loss = 0.0
    while True:
        last -= count
        extreme, own = _node(arrays, last, count, options)
        extremity += extreme
        loss += own
        if last <= count:
            break
        u = source[np.uint64(last - 1)]
        if (source[np.uint64(last - count)] != u) | (source[np.uint64(last - count - 1)] == u):
            break
    return last, extremity, loss


@fused_part
def _backward(arrays: _Arrays, options: _Options) -> tuple[bool, float]:
    source = arrays.source
    extremity = 0.0
    loss = 0.0
    last = len(source)
    while last > 0:
        # Walking the sorted sources is quicker than building their offsets first.
        count = 1
        while count < last and source[np.uint64(last - count - 1)] == source[np.uint64(last - 1)]:
            count += 1
        # A constant count unrolls the loops, and most nodes have few out-edges.
        if count == 3:
            last, extreme, part = _run(arrays, last, 3, options)
        elif count == 2:
            last, extreme, part = _run(arrays, last, 2, options)
        elif count == 1:
            last, extreme, part = _run(arrays, last, 1, options)
        elif count == 4:
            last, extreme, part = _run(arrays, last, 4, options)
        else:
            last, extreme, part = _run(arrays, last, count, options)
        extremity += extreme
        loss += part
    return extremity < SAFE_TOTAL, loss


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

    Returns whether the odds were in range, and the loss.
    """
    source = edge_index[0]
    target = edge_index[1]
    arrival = node_reward.copy()
    if baseline == RANDOM and not (log or entropy or len(weights)):  # The defaults get a loop with no other branches.
        unweighted = _Arrays(source, target, edge_reward, logits, odds, arrival, weights[:0])
        return _backward(unweighted, _Options(gamma, RANDOM, False, 0.0))
    arrays = _Arrays(source, target, edge_reward, logits, odds, arrival, weights)
    return _backward(arrays, _Options(gamma, baseline, log, entropy))
