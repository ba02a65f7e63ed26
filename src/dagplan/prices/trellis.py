"""Graphs whose nodes are (time step, units held), and paths through them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dagplan.core.build import RawGraphs, check_size, pack
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, follow
from dagplan.core.schema import Schema, numeric
from dagplan.prices.columns import BOUGHT, HELD, Columns, column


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


def with_columns(graphs: Packed, level: str, columns: Columns) -> Packed:
    """The graphs with these feature columns added."""
    features = np.column_stack([getattr(graphs, f"{level}_features"), *columns.values()]).astype(np.float32)
    schema = replace(graphs.schema, **{level: graphs.schema.columns(level) + numeric(*columns)})  # type: ignore[arg-type]
    return replace(graphs, schema=schema, **{f"{level}_features": features})


def node_steps(graphs: Packed) -> np.ndarray:
    """[N] each node's time step, counted across all the graphs."""
    return graphs.node_step + np.repeat(graphs.step_ptr[:-1], np.diff(graphs.node_ptr))


def edge_steps(graphs: Packed) -> np.ndarray:
    """[E] the time step at which each edge is chosen, counted across all the graphs."""
    return node_steps(graphs)[graphs.edge_index[0]]


def held_after(graphs: Packed) -> np.ndarray:
    """[E] what is held once each edge is taken."""
    return column(graphs, "node", HELD)[graphs.edge_index[1]]


def towards(graphs: Packed, wanted: np.ndarray | float) -> Paths:
    """The paths that always move as near as they can to holding `wanted` [E]."""
    return follow(graphs, -np.abs(held_after(graphs) - wanted))


def step_rewards(graphs: Packed, paths: Paths) -> np.ndarray:
    """For each of the paths' edges, what its time step adds: the reward of the node that it leaves, and its own."""
    return graphs.node_reward[graphs.edge_index[0, paths.edges]] + graphs.edge_reward[paths.edges]
