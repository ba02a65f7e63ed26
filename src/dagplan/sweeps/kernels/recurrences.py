"""The backward recurrence, and the flow that is its gradient: a block for each graph, a level at a time.

The grid is (graphs, copies). The copies sweep one shape with different numbers, which are [copies, E] and [copies, N].
"""

import triton
import triton.language as tl

from dagplan.sweeps.kernels.reductions import edge_range, edge_tile


@triton.jit
def q_value(inputs: tl.tuple, e: tl.tensor, real: tl.tensor) -> tl.tensor:
    """q(u,v) = r(u,v) + gamma V(v)"""
    target, reward, _, value, gamma = inputs
    v = tl.load(target + e, real, other=0)
    return tl.load(reward + e, real, other=0.0) + gamma * tl.load(value + v, real, other=0.0)


@triton.jit
def weighted_q(inputs: tl.tuple, e: tl.tensor, real: tl.tensor) -> tl.tensor:
    """pi(v|u) q(u,v)"""
    _, _, policy, _, _ = inputs
    return tl.load(policy + e, real, other=0.0) * q_value(inputs, e, real)


@triton.jit
def _node_tile(shape: tl.tuple, start: tl.tensor, stop: tl.tensor, NODES: tl.constexpr) -> tl.tuple:
    """The next nodes of a level, which of them there are, and their out-edges."""
    place = start + tl.arange(0, NODES)
    present = place < stop
    u = tl.load(shape.nodes + place, present, other=0)
    first, last = edge_range(shape.offsets, u, present)
    return u, present, first, last


@triton.jit
def graph_nodes(shape: tl.tuple, node_count: tl.tensor) -> tl.tuple:
    """The first node of this block's graph, and the one after its last."""
    graph = tl.program_id(0)
    end = tl.load(shape.roots + graph + 1, graph + 1 < tl.num_programs(0), other=node_count)
    return tl.load(shape.roots + graph), end


@triton.jit
def sweep_up(
    shape: tl.tuple,
    inputs: tl.tuple,
    TERM: tl.constexpr,
    REDUCE: tl.constexpr,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """V(u) = the reduction of a term over u's out-edges, in this block's graph. V must be 0 at the ends."""
    _, _, _, value, _ = inputs
    graph = tl.program_id(0)
    for level in range(tl.load(shape.graph_ptr + graph), tl.load(shape.graph_ptr + graph + 1)):
        stop = tl.load(shape.level_ptr + level + 1)
        for start in range(tl.load(shape.level_ptr + level), stop, NODES):
            u, present, first, last = _node_tile(shape, start, stop, NODES)
            tl.store(value + u, REDUCE(TERM, inputs, first, last, EDGES), present)
        tl.debug_barrier()  # The levels above read these values.


@triton.jit
def flow_down(
    shape: tl.tuple, policy: tl.tensor, mass: tl.tensor, gamma: tl.tensor, NODES: tl.constexpr, EDGES: tl.constexpr
) -> None:
    """`mass` starts as what is poured in at each node of this block's graph, and ends as what passes it."""
    graph = tl.program_id(0)
    top = tl.load(shape.graph_ptr + graph + 1) - 1
    for descended in range(top + 1 - tl.load(shape.graph_ptr + graph)):
        level = top - descended
        stop = tl.load(shape.level_ptr + level + 1)
        for start in range(tl.load(shape.level_ptr + level), stop, NODES):
            u, present, first, last = _node_tile(shape, start, stop, NODES)
            leaving = gamma * tl.load(mass + u, present, other=0.0)
            for done in range(0, tl.max(last - first), EDGES):
                e, real = edge_tile(first, last, done, EDGES)
                v = tl.load(shape.target + e, real, other=0)
                passing = leaving[:, None] * tl.load(policy + e, real, other=0.0)
                tl.atomic_add(mass + v, passing, real, sem="relaxed")
        tl.debug_barrier()  # The next level has now had all that flows into it.


@triton.jit(do_not_specialize=["node_count", "edge_count"])
def backward(
    shape: tl.tuple,
    node_count: tl.int64,
    edge_count: tl.int64,
    reward: tl.tensor,
    policy: tl.tensor,
    value: tl.tensor,
    gamma: tl.float64,
    TERM: tl.constexpr,
    REDUCE: tl.constexpr,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    copy = tl.program_id(1).to(tl.int64)
    inputs = (shape.target, reward + copy * edge_count, policy + copy * edge_count, value + copy * node_count, gamma)
    sweep_up(shape, inputs, TERM, REDUCE, NODES, EDGES)


@triton.jit(do_not_specialize=["node_count", "edge_count"])
def flow(
    shape: tl.tuple,
    node_count: tl.int64,
    edge_count: tl.int64,
    policy: tl.tensor,
    mass: tl.tensor,
    gamma: tl.float64,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    copy = tl.program_id(1).to(tl.int64)
    flow_down(shape, policy + copy * edge_count, mass + copy * node_count, gamma, NODES, EDGES)
