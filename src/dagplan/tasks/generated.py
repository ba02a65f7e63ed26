"""A split of generated graphs, made on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.core.packed import Packed
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Graphs, Positions

KEPT_EDGES = 5_000_000


class Generator(Protocol):
    @property
    def seed(self) -> int: ...

    def generate(self, generators: Sequence[np.random.Generator]) -> Any: ...


@dataclass(frozen=True, eq=False)
class Generated:
    task: Generator
    split: str
    size: int

    @cached_property
    def schema(self) -> Schema:
        return self.take([0]).schema

    def __len__(self) -> int:
        return self.size

    def take(self, graphs: Positions) -> Packed:
        stream = SPLITS.index(self.split)
        generators = [np.random.default_rng([self.task.seed, stream, graph, 1]) for graph in graphs]
        made = _packed(self.task.generate(generators))
        if len(made) != len(generators):
            raise InputError(f"generate must make one graph for each of {len(generators)} generators, not {len(made)}.")
        names = [f"{self.split}-{graph}" for graph in graphs]
        return replace(made, graph_name=pa.array(names, pa.large_string()))

    def kept_if_small(self) -> Graphs:
        """For a split that is passed over many times: its graphs in memory, unless they would fill it."""
        if not self.size:
            return self
        edges = self.size * (self.take([0]).edge_ptr[-1] + 1)
        if edges >= KEPT_EDGES:
            return self
        return self.take(np.arange(self.size))


def _packed(graphs: Any) -> Packed:
    if isinstance(graphs, Packed):
        return graphs
    from dagplan.graph.objects import Objects  # Only here, since it imports torch.

    objects = Objects(graphs)
    return objects.take(np.arange(len(objects)))
