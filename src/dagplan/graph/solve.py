"""Paths as Python users get them, and `solve`."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, Ranked, best_paths, path_rewards, visited
from dagplan.core.ranking import check_top, top_paths
from dagplan.core.schema import Schema
from dagplan.core.sources import in_chunks
from dagplan.graph.objects import Objects, node_labels
from dagplan.graph.sequences import graphs_of

CHUNK_EDGES = 30_000  # A network is quickest while its activations fit in the cache.


@dataclass(frozen=True)
class Path:
    """A path through one graph, in the user's own ids and positions."""

    graph: str  # the graph's id, or its position as text
    nodes: list[Any]  # ids, or positions if the nodes have none
    edges: list[int]  # positions among the graph's edges as given; one fewer than `nodes`
    reward: float | None  # None when the graph has no rewards
    rank: int = 1  # among the graph's paths, from the best

    @property
    def cost(self) -> float | None:
        return None if self.reward is None else 0.0 - self.reward


def solve(dags: Any, *, columns: Mapping[str, str] | None = None, top: int | None = None) -> list[Path]:
    """The best path in hindsight through each graph, or its `top` best, graph by graph and best first.

    `dags` is a `DAG`, a batch or a sequence of them, PyG `Data`, networkx graphs, or anything `read_dags` reads.
    `columns` maps our names to yours, such as `{"cost": "weight"}`.
    """
    check_top(top)

    def choose(graphs: Packed) -> Paths | Ranked:
        if graphs.schema.sense is None:
            raise InputError("These graphs have no rewards or costs, so no best path. See the option columns.")
        if top is None:
            return best_paths(graphs)
        return top_paths(graphs, graphs.reward, top)

    return choose_paths(dags, choose, columns)


def choose_paths(
    dags: Any,
    choose: Callable[[Packed], Paths | Ranked],
    columns: Mapping[str, str] | None,
    like: Schema | None = None,
    aliases: Mapping[str, str] | None = None,
) -> list[Path]:
    """Apply `choose` to all of `dags`, a chunk at a time. Tables are read for the columns of `like`."""
    source = graphs_of(dags, columns, like, aliases)
    found = []
    if isinstance(source, Objects):
        for graphs, items in source.chunks(bare=like is None):
            found += _listed(graphs, choose(graphs), [node_labels(item) for item in items])
        return found
    with _without_collections():
        for graphs in in_chunks(source, edges=CHUNK_EDGES):
            found += _listed(graphs, choose(graphs), [None] * len(graphs))
    return found


@contextmanager
def _without_collections() -> Iterator[None]:
    """Many paths would set off the garbage collector, which then looks through all of torch's objects."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _listed(graphs: Packed, paths: Paths | Ranked, labels: list[Any]) -> list[Path]:
    """`labels` has, for each graph, the user's own objects for its nodes by `node_row`, or None."""
    visits = visited(graphs, paths)
    bounds = visits.path.searchsorted(np.arange(len(paths.ptr))).tolist()
    rows = graphs.node_row[visits.node].tolist()
    edges = visits.edge.tolist()
    ids = rows
    if graphs.node_name is not None and None in labels:
        ids = graphs.node_names(visits.node).to_pylist()
    names = graphs.graph_names().to_pylist()
    ranks = paths.rank.tolist()
    rewards = [None] * len(ranks)
    if graphs.schema.sense is not None:
        rewards = path_rewards(graphs, paths).tolist()

    found = []
    for p, g in enumerate(paths.owner.tolist()):
        first = bounds[p]
        last = bounds[p + 1]
        own = labels[g]
        nodes = ids[first:last] if own is None else [own[row] for row in rows[first:last]]
        found.append(Path(names[g], nodes, edges[first + 1 : last], rewards[p], ranks[p]))
    return found
