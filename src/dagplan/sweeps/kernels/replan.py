"""Soft re-planning, as `dagplan.core.replan` defines it, with a thread for each deciding node.

A block takes NODES deciding nodes, `here`, in step: every vector below has an entry for each, and a mask says whose
loop is still running. Each has a row of every scratch array, in which node v has the place `v - here`.

A `view` is what `_find_view` returns, and `numbers` are the tiers, their length, and the rows of values and of mass.
"""

import triton
import triton.language as tl

from dagplan.core import replan
from dagplan.sweeps.kernels.reductions import below, edge_range, edge_tile, log_sum_exp

DETOUR_LIMIT = tl.constexpr(replan.DETOUR_LIMIT)
SMALL_VIEW = tl.constexpr(replan.SMALL_VIEW)


@triton.jit
def _look(
    shape: tl.tuple,
    here: tl.tensor,
    deciding: tl.tensor,
    horizon: tl.tensor,
    most: tl.tensor,
    seen_from: tl.tensor,
    queue: tl.tensor,
) -> tl.tuple:
    """Mark and queue the nodes in view, nearest first while their out-edges number at most `most`.

    Returns how many were found, how many out-edges they have, and the farthest of them.
    """
    tl.store(seen_from, here, deciding)
    tl.store(queue, here, deciding)
    tl.debug_barrier()
    found = deciding.to(tl.int64)
    expanded = tl.zeros_like(here)
    edges = tl.zeros_like(here)
    farthest = here
    depth = 0
    while (depth < horizon) & (tl.max(found - expanded) > 0):
        frontier = found
        for i in range(tl.max(frontier - expanded)):
            expanding = expanded + i < frontier
            u = tl.load(queue + expanded + i, expanding, other=0)
            first, last = edge_range(shape.offsets, u, expanding)
            for k in range(tl.max(last - first)):
                real = first + k < last
                v = tl.load(shape.target + first + k, real, other=0)
                onward_first, onward_last = edge_range(shape.offsets, v, real)
                degree = onward_last - onward_first
                unseen = tl.load(seen_from + (v - here), real, other=0) != here
                taken = real & unseen & (edges + degree <= most)
                tl.debug_barrier()  # Every thread has read the mark before any sets it.
                tl.store(seen_from + (v - here), here, taken)
                tl.store(queue + found, v, taken)
                tl.debug_barrier()
                found += taken.to(tl.int64)
                edges += tl.where(taken, degree, 0)
                farthest = tl.where(taken, tl.maximum(farthest, v), farthest)
        expanded = frontier
        depth += 1
    return found, edges, farthest


@triton.jit
def _sort(queue: tl.tensor, count: tl.tensor, ordered: tl.tensor, EDGES: tl.constexpr) -> None:
    """Write the first `count` nodes of `queue` to `ordered`. A node's place is the number of smaller ones."""
    longest = tl.max(count)
    for i in range(longest):
        u = tl.load(queue + i, i < count, other=0)
        place = tl.zeros_like(count)
        for done in range(0, longest, EDGES):
            j, real = edge_tile(tl.zeros_like(count), count, done, EDGES)
            smaller = real & (tl.load(queue[:, None] + j, real, other=0) < u[:, None])
            place += tl.sum(smaller.to(tl.int64), axis=1)
        tl.store(ordered + place, u, i < count)
    tl.debug_barrier()


@triton.jit
def _find_view(
    shape: tl.tuple,
    here: tl.tensor,
    deciding: tl.tensor,
    horizon: tl.tensor,
    most: tl.tensor,
    rows: tl.tuple,
    EDGES: tl.constexpr,
) -> tl.tuple:
    """A plan covers `count` nodes: the whole stretch up to the farthest in view, or if that is long, those in view."""
    seen_from, queue, ordered = rows
    found, edges, farthest = _look(shape, here, deciding, horizon, most, seen_from, queue)
    _, stretch_first = edge_range(shape.offsets, here, deciding)
    _, stretch_last = edge_range(shape.offsets, farthest, deciding)
    stretched = deciding & (stretch_last - stretch_first <= tl.maximum(edges, SMALL_VIEW) * DETOUR_LIMIT)
    _sort(queue, tl.where(stretched, 0, found), ordered, EDGES)
    count = tl.where(stretched, farthest + 1 - here, found)
    return here, count, stretched, seen_from, ordered


@triton.jit
def _planned_node(shape: tl.tuple, view: tl.tuple, i: tl.tensor) -> tl.tuple:
    """The i-th node of each plan: its place, whether there is one, whether it is in view, and its edges."""
    here, count, stretched, seen_from, ordered = view
    present = i < count
    u = tl.where(stretched, here + i, tl.load(ordered + i, present & ~stretched, other=0))
    seen = tl.load(seen_from + (u - here), present, other=-1) == here
    first, last = edge_range(shape.offsets, u, present)
    return u - here, present, seen, first, last


@triton.jit
def _edges_in_view(inputs: tl.tuple, e: tl.tensor, real: tl.tensor) -> tl.tuple:
    """q, the position of each edge's estimate in the tiers, its target's place, and whether the plan covers that."""
    shape, view, numbers, source_seen = inputs
    here, count, stretched, seen_from, _ = view
    tiers, edge_count, value, _ = numbers
    place = tl.load(shape.target + e, real, other=0) - here[:, None]
    target_seen = tl.load(seen_from[:, None] + place, real, other=-1) == here[:, None]
    tier = source_seen[:, None].to(tl.int64) * (1 + target_seen.to(tl.int64))
    estimate = tier * edge_count + e
    planned = real & tl.where(stretched[:, None], place < count[:, None], target_seen)
    q = tl.load(tiers + estimate, real, other=0.0) + tl.load(value[:, None] + place, planned, other=0.0)
    return q, estimate, place, planned


@triton.jit
def _q_in_view(inputs: tl.tuple, e: tl.tensor, real: tl.tensor) -> tl.tensor:
    q, _, _, _ = _edges_in_view(inputs, e, real)
    return q


@triton.jit
def _backward_in_view(shape: tl.tuple, view: tl.tuple, numbers: tl.tuple, EDGES: tl.constexpr) -> None:
    """The backward recurrence, down to the node after `here`. It also clears the mass."""
    _, count, _, _, _ = view
    _, _, value, mass = numbers
    longest = tl.max(count)
    for swept in range(1, longest):
        place, present, seen, first, last = _planned_node(shape, view, longest - swept)
        worth = log_sum_exp(_q_in_view, (shape, view, numbers, seen), first, last, EDGES)
        tl.store(value + place, tl.where(first < last, worth, 0.0), present)
        tl.store(mass + place, 0.0, present)
        tl.debug_barrier()


@triton.jit
def _write_values(
    shape: tl.tuple, view: tl.tuple, numbers: tl.tuple, replanned: tl.tensor, EDGES: tl.constexpr
) -> None:
    """q of the edges that leave `here`."""
    _, _, seen, first, last = _planned_node(shape, view, 0)
    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        tl.store(replanned + e, _q_in_view((shape, view, numbers, seen), e, real), real)


@triton.jit
def _add_gradient(
    shape: tl.tuple, view: tl.tuple, numbers: tl.tuple, upstream: tl.tensor, gradient: tl.tensor, EDGES: tl.constexpr
) -> None:
    """The gradient enters at the edges that leave `here`, which is node 0, and flows on as the soft policy would."""
    _, count, _, _, _ = view
    _, _, value, mass = numbers
    for i in range(tl.max(count)):
        place, present, seen, first, last = _planned_node(shape, view, i)
        worth = tl.load(value + place, present & (i > 0), other=0.0)
        arrived = tl.load(mass + place, present & (i > 0), other=0.0)
        for done in range(0, tl.max(last - first), EDGES):
            e, real = edge_tile(first, last, done, EDGES)
            q, estimate, onward, planned = _edges_in_view((shape, view, numbers, seen), e, real)
            entering = tl.load(upstream + e, real & (i == 0), other=0.0)
            passing = tl.where(i == 0, entering, arrived[:, None] * tl.exp(below(q, worth)))
            tl.atomic_add(gradient + estimate, passing, real, sem="relaxed")
            tl.atomic_add(mass[:, None] + onward, passing, planned, sem="relaxed")
        tl.debug_barrier()


@triton.jit(do_not_specialize=["node_count", "edge_count", "horizon", "most", "window"])
def soft_replan(
    shape: tl.tuple,
    node_count: tl.int64,
    edge_count: tl.int64,
    tiers: tl.tensor,
    horizon: tl.int64,
    most: tl.int64,
    scratch: tl.tuple,
    window: tl.int64,
    upstream: tl.tensor,
    result: tl.tensor,
    NODES: tl.constexpr,
    EDGES: tl.constexpr,
) -> None:
    """Write to `result` the re-planned values [E] or, given `upstream` [E], their gradient [3, E]. It starts as zeros.

    The arrays of `scratch` are [blocks * NODES, window], and its `seen_from` starts as -1.
    """
    own = tl.program_id(0).to(tl.int64) * NODES + tl.arange(0, NODES)
    row = own * window
    rows = (scratch.seen_from + row, scratch.queue + row, scratch.ordered + row)
    numbers = (tiers, edge_count, scratch.value + row, scratch.mass + row)
    for decided in range(0, node_count, tl.num_programs(0).to(tl.int64) * NODES):
        here = decided + own
        first, last = edge_range(shape.offsets, here, here < node_count)
        view = _find_view(shape, here, last - first > 1, horizon, most, rows, EDGES)
        _backward_in_view(shape, view, numbers, EDGES)
        if upstream is None:
            _write_values(shape, view, numbers, result, EDGES)
        else:
            _add_gradient(shape, view, numbers, upstream, result, EDGES)
        tl.debug_barrier()  # The next nodes take over the scratch.
