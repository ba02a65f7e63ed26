"""Reductions over the out-edges of several nodes at once, in float64.

The nodes' out-edges are `first:last`, both [nodes]. They are taken in tiles [nodes, EDGES], as many as the largest
degree needs. What is reduced is `term(inputs, e, real)`: a tile for the edges `e`, of which only the `real` exist.
"""

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


@triton.jit
def edge_range(offsets: tl.tensor, u: tl.tensor, present: tl.tensor) -> tl.tuple:
    """`first` and `last` of the nodes `u`. One that is not `present` has no edges."""
    first = tl.load(offsets + u, present, other=0)
    last = tl.load(offsets + u + 1, present, other=0)
    return first, last


@triton.jit
def edge_tile(first: tl.tensor, last: tl.tensor, done: tl.tensor, EDGES: tl.constexpr) -> tl.tuple:
    """`e` and `real` for the edges that follow each node's first `done`."""
    e = first[:, None] + done + tl.arange(0, EDGES)[None, :]
    return e, e < last[:, None]


@triton.jit
def below(values: tl.tensor, best: tl.tensor) -> tl.tensor:
    """A tile less each node's `best`. A node whose values are all -inf gets zeros: a uniform choice."""
    return tl.where(values == best[:, None], 0.0, values - best[:, None])


@triton.jit
def total(term: tl.constexpr, inputs: tl.tuple, first: tl.tensor, last: tl.tensor, EDGES: tl.constexpr) -> tl.tensor:
    result = tl.zeros(first.shape, tl.float64)
    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        result += tl.sum(tl.where(real, term(inputs, e, real), 0.0), axis=1)
    return result


@triton.jit
def maximum(term: tl.constexpr, inputs: tl.tuple, first: tl.tensor, last: tl.tensor, EDGES: tl.constexpr) -> tl.tensor:
    best = tl.full(first.shape, -INFINITY, tl.float64)
    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        best = tl.maximum(best, tl.max(tl.where(real, term(inputs, e, real), -INFINITY), axis=1))
    return best


@triton.jit
def log_odds(
    term: tl.constexpr, inputs: tl.tuple, best: tl.tensor, first: tl.tensor, last: tl.tensor, EDGES: tl.constexpr
) -> tl.tensor:
    """The log of the sum of exp(term - best)."""
    odds = tl.zeros(first.shape, tl.float64)
    for done in range(0, tl.max(last - first), EDGES):
        e, real = edge_tile(first, last, done, EDGES)
        odds += tl.sum(tl.where(real, tl.exp(below(term(inputs, e, real), best)), 0.0), axis=1)
    return tl.log(odds)


@triton.jit
def log_sum_exp(
    term: tl.constexpr, inputs: tl.tuple, first: tl.tensor, last: tl.tensor, EDGES: tl.constexpr
) -> tl.tensor:
    best = maximum(term, inputs, first, last, EDGES)
    return best + log_odds(term, inputs, best, first, last, EDGES)
