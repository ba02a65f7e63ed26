"""The OASS loss and its gradient, fused into one backward sweep."""

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.sweeps import Topology, below_best, visits

BASELINES = ("zero", "random", "self")
EXTRA_FUNCTIONS = ("none", "log")
SMALLEST_DIVISOR = 0.01  # The gradient of log p is 1 / max(p, this).
LOWEST_LOG = -1e4  # Stands in for the log of a masked edge's probability.


def loss_and_gradient(
    topology: Topology,
    edge_reward: np.ndarray,
    node_reward: np.ndarray,
    logits: np.ndarray,
    gamma: float,
    baseline: str,
    extra_function: str,
    visit_weighting: bool,
    entropy: float,
) -> tuple[float, np.ndarray]:
    """The loss of `dagplan.oass_loss`, and its gradient [E] in the type of `logits`."""
    offsets, target, _ = topology
    shifted = below_best(offsets, logits)
    odds = np.exp(shifted)  # numpy's is vectorised; numba's is not
    weight = visits(topology, _normalise(offsets, odds), gamma) if visit_weighting else np.empty(0)
    options = gamma, BASELINES.index(baseline), extra_function == "log", entropy
    return _sweep(offsets, target, edge_reward, node_reward, shifted, odds, weight, *options), odds


@kernel
def _normalise(offsets: np.ndarray, odds: np.ndarray) -> np.ndarray:
    policy = np.empty(len(odds))
    for u in range(len(offsets) - 1):
        total = 0.0
        for e in range(offsets[u], offsets[u + 1]):
            total += odds[e]
        for e in range(offsets[u], offsets[u + 1]):
            policy[e] = odds[e] / total
    return policy


@kernel
def _sweep(
    offsets: np.ndarray,
    target: np.ndarray,
    edge_reward: np.ndarray,
    node_reward: np.ndarray,
    shifted: np.ndarray,
    odds: np.ndarray,
    weight: np.ndarray,
    gamma: float,
    baseline: int,
    log: bool,
    entropy: float,
) -> float:
    """Return the loss, and overwrite `odds` with its gradient. An empty `weight` counts every node once."""
    arrival = np.empty(len(offsets) - 1)  # a node's reward plus its discounted expectation
    loss = 0.0
    for u in range(len(arrival) - 1, -1, -1):
        first, last = np.uint64(offsets[u]), np.uint64(offsets[u + 1])
        if first == last:
            arrival[u] = node_reward[u]
            continue
        total = weighted = plain = 0.0
        for e in range(first, last):
            q = edge_reward[e] + arrival[np.uint64(target[e])]
            total += odds[e]
            weighted += odds[e] * q
            plain += q
        share = 1.0 / total
        expected = weighted * share
        arrival[u] = node_reward[u] + gamma * expected
        b = 0.0 if baseline == 0 else plain / (last - first) if baseline == 1 else expected
        w = weight[u] if len(weight) else 1.0

        if not log and entropy == 0.0:
            loss -= w * (expected - b)
            for e in range(first, last):
                odds[e] *= w * share * (expected - edge_reward[e] - arrival[np.uint64(target[e])])
            continue

        # Through the softmax, a gain g = p d(-loss)/dp at each edge gives the gradient p sum(g) - g.
        log_total, gains = np.log(total), 0.0
        for e in range(first, last):
            p, log_p = odds[e] * share, max(shifted[e] - log_total, LOWEST_LOG)
            q = edge_reward[e] + arrival[np.uint64(target[e])]
            loss -= w * ((q - b) * (log_p if log else p) - entropy * p * log_p)
            gain = (q - b) * min(p / SMALLEST_DIVISOR, 1.0) if log else (q - expected) * p
            shifted[e] = gain - entropy * p * log_p
            gains += shifted[e]
        for e in range(first, last):
            odds[e] = w * (odds[e] * share * gains - shifted[e])
    return loss
