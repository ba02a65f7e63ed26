"""Paths as Python users get them, and `solve`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths, path_rewards, visited
from dagplan.core.schema import Schema
from dagplan.core.sources import in_chunks
from dagplan.graph.sequences import Objects, graphs_of, node_labels


@dataclass(frozen=True)
class Path:
    """One graph's path, in the user's own ids and positions."""

    graph: str  # the graph's id, or its position as text
    nodes: list[Any]  # ids, or positions if the nodes have none
    edges: list[int]  # positions among the graph's edges as given; one fewer than `nodes`
    reward: float | None  # None when the graph has no rewards

    @property
    def cost(self) -> float | None:
        return None if self.reward is None else 0.0 - self.reward


def solve(dags: Any, *, columns: Mapping[str, str] | None = None) -> list[Path]:
    """The best path in hindsight through each graph.

    `dags` is a `DAG`, a batch or a sequence of them, PyG `Data`, networkx graphs, or anything `read_dags` reads.
    `columns` maps our names to yours, such as `{"cost": "weight"}`.
    """

    def choose(graphs: Packed) -> Paths:
        if graphs.schema.sense is None:
            raise InputError("These graphs have no rewards or costs, so no best path. See the option columns.")
        return best_paths(graphs)

    return choose_paths(dags, choose, columns)


def choose_paths(
    dags: Any,
    choose: Callable[[Packed], Paths],
    columns: Mapping[str, str] | None,
    like: Schema | None = None,
    aliases: Mapping[str, str] | None = None,
) -> list[Path]:
    """Apply `choose` to all of `dags`, a chunk at a time. Tables are read for the columns of `like`."""
    source = graphs_of(dags, columns, like, aliases)
    found = []
    if isinstance(source, Objects):
        for graphs, items in source.chunks():
            found += _listed(graphs, choose(graphs), [node_labels(item) for item in items])
    else:
        for graphs in in_chunks(source):
            found += _listed(graphs, choose(graphs), [None] * len(graphs))
    return found


def _listed(graphs: Packed, paths: Paths, labels: list[Any]) -> list[Path]:
    """`labels` has, for each graph, the user's own objects for its nodes by `node_row`, or None."""
    visits = visited(graphs, paths)
    bounds = [*np.flatnonzero(visits.step == 0).tolist(), len(visits.step)]
    rows = graphs.node_row[visits.node].tolist()
    edges = visits.edge.tolist()
    ids = rows
    if graphs.node_name is not None:
        ids = graphs.node_names(visits.node).to_pylist()
    rewards = [None] * len(graphs)
    if graphs.schema.sense is not None:
        rewards = path_rewards(graphs, paths).tolist()

    found = []
    for g, name in enumerate(graphs.graph_names().to_pylist()):
        first = bounds[g]
        last = bounds[g + 1]
        nodes = ids[first:last]
        if labels[g] is not None:
            nodes = [labels[g][row] for row in rows[first:last]]
        found.append(Path(name, nodes, edges[first + 1 : last], rewards[g]))
    return found
