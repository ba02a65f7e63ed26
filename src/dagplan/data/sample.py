"""Samples of a split, and how many of its graphs make a given amount of work."""

import math
from collections.abc import Iterator

import numpy as np

from dagplan.core.conform import conform, union
from dagplan.core.packed import Packed, concatenate
from dagplan.core.sources import Graphs, Subset, in_chunks

SAMPLE_EDGES = 500_000  # scaling and the baselines are fitted on about this many
SAMPLE_CELLS = 100_000_000  # or on fewer, with this many values of their columns
WATCHED_EDGES = 500_000  # while training, a larger validation split is thinned evenly to about this many
LEAST_WATCHED = 100  # graphs


def sample_edges(graphs: Graphs) -> int:
    columns = len(graphs.schema.edge) + len(graphs.schema.node)
    return min(SAMPLE_EDGES, SAMPLE_CELLS // max(columns, 1))


def random_sample(graphs: Graphs) -> Packed:
    """All the graphs or, of many, a fixed random sample."""
    order = np.random.default_rng(0).permutation(len(graphs))
    most = sample_edges(graphs)
    parts = []
    size = 0
    for chunk in in_chunks(graphs, order, most // 5):
        parts.append(chunk)
        size += chunk.edge_ptr[-1] + len(chunk)
        if size >= most:
            break
    schema = union([part.schema for part in parts])  # Generated graphs may each bring their own categories.
    return concatenate([conform(part, schema) for part in parts])


def thinned(graphs: Graphs) -> Graphs:
    """The graphs to validate on while training: so few that it costs less than the training between."""
    if len(graphs) <= LEAST_WATCHED:
        return graphs
    count = max(LEAST_WATCHED, graphs_within(graphs, WATCHED_EDGES))
    return Subset(graphs, _evenly_spaced(graphs, count))


def in_even_chunks(graphs: Graphs) -> Iterator[Packed]:
    """Every graph in order, in runs of about a sample's size, none of which is much shorter than the others."""
    if len(graphs):
        runs = math.ceil(len(graphs) / graphs_within(graphs, sample_edges(graphs)))
        for positions in np.array_split(np.arange(len(graphs)), runs):
            yield graphs.take(positions)


def graphs_within(graphs: Graphs, edges: int) -> int:
    """About how many of these graphs have that many edges."""
    probe = graphs.take(_evenly_spaced(graphs, 8))
    return max(1, edges * len(probe) // int(probe.edge_ptr[-1] + len(probe)))


def _evenly_spaced(graphs: Graphs, most: int) -> np.ndarray:
    positions = np.linspace(0, len(graphs) - 1, min(most, len(graphs)))
    return positions.round().astype(np.int64)
