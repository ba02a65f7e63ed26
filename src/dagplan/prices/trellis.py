"""Graphs whose nodes are (time step, units held), and paths through them."""

from collections.abc import Callable, Sequence

import numpy as np

from dagplan.core.build import RawGraphs, check_size, pack
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, follow
from dagplan.core.schema import Schema, numeric
from dagplan.prices.columns import BOUGHT, HELD
from dagplan.series.graphs import column


def trellis(
    steps: int,
    holdings: Sequence[int],
    moves: Sequence[int],
    *,
    first: int = 0,
    final: int = 0,
    allowed: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Packed:
    """One graph with no rewards or series yet, from holding nothing at step `first` to `final` after the last step.

    Args:
        steps: Time steps in the graph's series.
        holdings: What may be held: consecutive whole numbers.
        moves: What may be bought at a step. Equal scores go to the earliest, so put 0 first.
        first: The step of the first decision; those before it are history.
        final: What is held at the end.
        allowed: Takes the step and the move of every edge, and says which exist.
    """
    width = len(holdings)
    nodes = (steps - first + 1) * width
    check_size("Each graph", nodes, nodes * len(moves))
    node_step = np.repeat(np.arange(first, steps + 1), width)
    node_held = np.resize(holdings, nodes)

    source = np.repeat(np.arange(nodes - width), len(moves))
    move = np.resize(moves, len(source))
    kept = np.isin(node_held[source] + move, holdings)
    if allowed is not None:
        kept &= allowed(node_step[source], move)
    source = source[kept]
    move = move[kept]

    raw = RawGraphs([nodes], [len(source)], source, source + width + move)
    raw.schema = Schema(edge=numeric(BOUGHT), node=numeric(HELD))
    raw.edge_features = move[:, None]
    raw.node_features = node_held[:, None]
    raw.start = (node_step == first) & (node_held == 0)
    raw.end = (node_step == steps) & (node_held == final)
    raw.step_counts = [steps]
    raw.node_step = np.minimum(node_step, steps - 1)
    return pack(raw)


def held_after(graphs: Packed) -> np.ndarray:
    """[E] what is held once each edge is taken."""
    return column(graphs, "node", HELD)[graphs.edge_index[1]]


def towards(graphs: Packed, wanted: np.ndarray | float) -> Paths:
    """The paths that always move as near as they can to holding `wanted` [E]."""
    return follow(graphs, -np.abs(held_after(graphs) - wanted))
