"""The OASS loss, and the regret that is logged with it. Each is one launch, with a block for each graph.

`dagplan.core.coefficients` gives the equations. A sweep takes NODES of a level at a time. Before and after it the nodes
are independent, and a block takes any RUN of them. `given` and `work` are the `Given` and the `Work` of `launch`.
"""

import triton
import triton.language as tl

from dagplan.core import coefficients
from dagplan.sweeps.kernels.recurrences import flow_down, graph_nodes, q_value, sweep_up, weighted_q
from dagplan.sweeps.kernels.reductions import below, edge_range, edge_tile, log_odds, maximum, total

RANDOM = tl.constexpr(coefficients.RANDOM)
SELF = tl.constexpr(coefficients.SELF)
SMALLEST_DIVISOR = tl.constexpr(coefficients.SMALLEST_DIVISOR)
LOWEST_LOG = tl.constexpr(coefficients.LOWEST_LOG)


@triton.jit
def _run_of_nodes(shape: tl.tuple, start: tl.tensor, end: tl.tensor, RUN: tl.constexpr) -> tl.tuple:
    """The nodes from `start` on, which of them there are, and their out-edges."""
    u = start + tl.arange(0, RUN)
    present = u < end
    first, last = edge_range(shape.offsets, u, present)
    return u, present, first, last


@triton.jit
def _logit(inputs: tl.tuple, e: tl.tensor, real: tl.tensor) -> tl.tensor:
    (logits,) = inputs
    return tl.load(logits + e, real, other=0.0).to(tl.float64)


@triton.jit
def _begin(
    shape: tl.tuple,
    root: tl.tensor,
    end: tl.tensor,
    given: tl.tuple,
    work: tl.tuple,
    RUN: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Write each edge's reward, its probability and the log of that, and what the sweeps start from."""
    inputs = (given.logits,)
    for start in range(root, end, RUN):
        u, present, first, last = _run_of_nodes(shape, start, end, RUN)
        tl.store(work.value + u, 0.0, present)
        tl.store(work.visits + u, (u == root).to(tl.float64), present)
        best = maximum(_logit, inputs, first, last, EDGES)
        log_total = log_odds(_logit, inputs, best, first, last, EDGES)
        for done in range(0, tl.max(last - first), EDGES):
            e, real = edge_tile(first, last, done, EDGES)
            v = tl.load(shape.target + e, real, other=0)
            tl.store(work.reward + e, tl.load(given.edge_reward + e, real) + tl.load(given.node_reward + v, real), real)
            log_p = below(_logit(inputs, e, real), best) - log_total[:, None]
            tl.store(work.policy + e, tl.exp(log_p), real)
            tl.store(work.log_policy + e, tl.maximum(log_p, LOWEST_LOG), real)
    tl.debug_barrier()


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


@triton.jit
def _write_gradient(
    inputs: tl.tuple,
    node: tl.tuple,
    weight: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    gradient: tl.tensor,
    LOG: tl.constexpr,
    EDGES: tl.constexpr,
) -> tl.tensor:
    """For the out-edges of some nodes. Returns each node's loss."""
    total_objective = tl.zeros_like(weight)
    total_gain = tl.zeros_like(weight)
    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        p, objective, gain = _edge_terms(inputs, node, e, real, LOG)
        total_objective += tl.sum(objective, axis=1)
        total_gain += tl.sum(gain, axis=1)

    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        p, objective, gain = _edge_terms(inputs, node, e, real, LOG)
        tl.store(gradient + e, weight[:, None] * (p * total_gain[:, None] - gain), real)
    return -weight * total_objective


@triton.jit(do_not_specialize=["node_count"])
def loss_and_gradient(
    shape: tl.tuple,
    node_count: tl.int64,
    given: tl.tuple,
    work: tl.tuple,
    loss: tl.tensor,
    gradient: tl.tensor,
    gamma: tl.float64,
    entropy: tl.float64,
    BASELINE: tl.constexpr,
    LOG: tl.constexpr,
    VISIT_WEIGHTING: tl.constexpr,
    RUN: tl.constexpr,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Write `loss` [G] and `gradient` [E]."""
    root, end = graph_nodes(shape, node_count)
    _begin(shape, root, end, given, work, RUN, EDGES)
    inputs = (shape.target, work.reward, work.policy, work.value, gamma)
    sweep_up(shape, inputs, weighted_q, total, NODES, EDGES)
    if VISIT_WEIGHTING:
        flow_down(shape, work.policy, work.visits, gamma, NODES, EDGES)

    losses = tl.zeros([RUN], tl.float64)
    for start in range(root, end, RUN):
        u, present, first, last = _run_of_nodes(shape, start, end, RUN)
        expected = tl.load(work.value + u, present, other=0.0)
        weight = tl.full([RUN], 1.0, tl.float64)
        if VISIT_WEIGHTING:
            weight = tl.load(work.visits + u, present, other=0.0)
        b = tl.zeros([RUN], tl.float64)
        if BASELINE == RANDOM:
            b = total(q_value, inputs, first, last, EDGES) / tl.maximum(last - first, 1)
        elif BASELINE == SELF:
            b = expected
        node = (work.log_policy, entropy, expected, b)
        losses += _write_gradient(inputs, node, weight, first, last, gradient, LOG, EDGES)
    tl.store(loss + tl.program_id(0), tl.sum(losses))


@triton.jit(do_not_specialize=["node_count"])
def expected_regret(
    shape: tl.tuple,
    node_count: tl.int64,
    given: tl.tuple,
    work: tl.tuple,
    regret: tl.tensor,
    RUN: tl.constexpr,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Write `regret` [G]: the optimum less the policy's expectation."""
    root, end = graph_nodes(shape, node_count)
    _begin(shape, root, end, given, work, RUN, EDGES)
    inputs = (shape.target, work.reward, work.policy, work.value, tl.full([], 1.0, tl.float64))
    sweep_up(shape, inputs, weighted_q, total, NODES, EDGES)
    expected = tl.load(work.value + root)
    tl.debug_barrier()  # The next sweep writes over it.
    sweep_up(shape, inputs, q_value, maximum, NODES, EDGES)
    tl.store(regret + tl.program_id(0), tl.load(work.value + root) - expected)
