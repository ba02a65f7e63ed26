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
    allowed: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Packed:
    """One graph with no rewards or series yet, from holding nothing at step `first` to `final` after the last step.

    Args:
        steps: Time steps in the graph's series.
        holdings: What may be held: consecutive whole numbers.
        moves: What may be bought at a step. Equal scores go to the earliest, so put 0 first.
        first: The step of the first decision; those before it are history.
        final: What is held at the end.
        allowed: Takes the step, the holding and the move of every edge, and says which exist.
    """
    layers, width = steps - first + 1, len(holdings)
    check_size("Each graph", layers * width, layers * width * len(moves))
    step, held, move = (a.ravel() for a in np.meshgrid(np.arange(first, steps), holdings, moves, indexing="ij"))
    kept = (holdings[0] <= held + move) & (held + move <= holdings[-1])
    if allowed:
        kept &= allowed(step, held, move)
    source = ((step - first) * width + held - holdings[0])[kept]
    node_step, node_held = np.repeat(np.arange(first, steps + 1), width), np.tile(holdings, layers)
    raw = RawGraphs([layers * width], [len(source)], source, source + width + move[kept])
    raw.schema = Schema(edge=numeric(BOUGHT), node=numeric(HELD))
    raw.edge_features, raw.node_features = move[kept, None], node_held[:, None]
    raw.start, raw.end = (node_step == first) & (node_held == 0), (node_step == steps) & (node_held == final)
    raw.step_counts, raw.node_step = [steps], np.minimum(node_step, steps - 1)
    return pack(raw)


def held_after(graphs: Packed) -> np.ndarray:
    """[E] what is held once each edge is taken."""
    return column(graphs, "node", HELD)[graphs.edge_index[1]]


def towards(graphs: Packed, wanted: np.ndarray | float) -> Paths:
    """The paths that always move as near as they can to holding `wanted` [E]."""
    return follow(graphs, -np.abs(held_after(graphs) - wanted))
