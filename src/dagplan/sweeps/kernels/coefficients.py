"""The parts of the OASS loss that lie before and after its sweep. Nodes are independent here, so a block takes any.

`dagplan.core.coefficients` gives the equations.
"""

import triton
import triton.language as tl

from dagplan.core import coefficients
from dagplan.sweeps.kernels.recurrences import q_value
from dagplan.sweeps.kernels.reductions import below, edge_range, edge_tile, log_odds, maximum, total

RANDOM = tl.constexpr(coefficients.RANDOM)
SELF = tl.constexpr(coefficients.SELF)
SMALLEST_DIVISOR = tl.constexpr(coefficients.SMALLEST_DIVISOR)
LOWEST_LOG = tl.constexpr(coefficients.LOWEST_LOG)


@triton.jit
def _own_nodes(shape: tl.tuple, node_count: tl.tensor, NODES: tl.constexpr) -> tl.tuple:
    """This block's nodes, which of them there are, and their out-edges."""
    u = tl.program_id(0).to(tl.int64) * NODES + tl.arange(0, NODES)
    present = u < node_count
    first, last = edge_range(shape.offsets, u, present)
    return u, present, first, last


@triton.jit
def _logit(inputs: tl.tuple, e: tl.tensor, real: tl.tensor) -> tl.tensor:
    (logits,) = inputs
    return tl.load(logits + e, real, other=0.0).to(tl.float64)


@triton.jit(do_not_specialize=["node_count"])
def softmax(
    shape: tl.tuple,
    node_count: tl.int64,
    logits: tl.tensor,
    policy: tl.tensor,
    log_policy: tl.tensor,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Write the policy that `logits` stand for, and its log."""
    _, _, first, last = _own_nodes(shape, node_count, NODES)
    inputs = (logits,)
    best = maximum(_logit, inputs, first, last, EDGES)
    log_total = log_odds(_logit, inputs, best, first, last, EDGES)
    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        log_p = below(_logit(inputs, e, real), best) - log_total[:, None]
        tl.store(policy + e, tl.exp(log_p), real)
        tl.store(log_policy + e, tl.maximum(log_p, LOWEST_LOG), real)


@triton.jit
def _edge_terms(inputs: tl.tuple, node: tl.tuple, e: tl.tensor, real: tl.tensor, LOG: tl.constexpr) -> tl.tuple:
    """p, the edge's part of minus the loss, and its gain p d(-loss)/dp. All are 0 where there is no edge."""
    _, _, policy, _, _ = inputs
    log_policy, entropy, expected, b = node
    p = tl.load(policy + e, real, other=0.0)
    log_p = tl.load(log_policy + e, real, other=0.0)
    q = q_value(inputs, e, real)
    bonus = -entropy * p * log_p
    if LOG:
        objective = (q - b[:, None]) * log_p
        gain = (q - b[:, None]) * tl.minimum(p / SMALLEST_DIVISOR, 1.0)
    else:
        objective = (q - b[:, None]) * p
        gain = (q - expected[:, None]) * p
    return p, objective + bonus, gain + bonus


@triton.jit(do_not_specialize=["node_count"])
def loss_and_gradient(
    shape: tl.tuple,
    node_count: tl.int64,
    reward: tl.tensor,
    policy: tl.tensor,
    log_policy: tl.tensor,
    value: tl.tensor,
    visits: tl.tensor,
    loss: tl.tensor,
    gradient: tl.tensor,
    gamma: tl.float64,
    entropy: tl.float64,
    BASELINE: tl.constexpr,
    LOG: tl.constexpr,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Write `loss` [N] and `gradient` [E], given the expectation `value` [N]. With no `visits`, nodes count alike."""
    u, present, first, last = _own_nodes(shape, node_count, NODES)
    inputs = (shape.target, reward, policy, value, gamma)
    expected = tl.load(value + u, present, other=0.0)
    weight = tl.full([NODES], 1.0, tl.float64)
    if visits is not None:
        weight = tl.load(visits + u, present, other=0.0)
    b = tl.zeros([NODES], tl.float64)
    if BASELINE == RANDOM:
        b = total(q_value, inputs, first, last, EDGES) / tl.maximum(last - first, 1)
    elif BASELINE == SELF:
        b = expected
    node = (log_policy, entropy, expected, b)

    total_objective = tl.zeros([NODES], tl.float64)
    total_gain = tl.zeros([NODES], tl.float64)
    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        p, objective, gain = _edge_terms(inputs, node, e, real, LOG)
        total_objective += tl.sum(objective, axis=1)
        total_gain += tl.sum(gain, axis=1)
    tl.store(loss + u, -weight * total_objective, present)

    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        p, objective, gain = _edge_terms(inputs, node, e, real, LOG)
        tl.store(gradient + e, weight[:, None] * (p * total_gain[:, None] - gain), real)
