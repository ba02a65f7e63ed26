"""Episodes as they pass through the DataModule: each is a chain of its decisions, with a note of where it lies.

The real graph is unrolled from that note when it is needed, since it is large and differs every time.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dagplan.core.build import RawGraphs, pack
from dagplan.core.packed import Packed, spans
from dagplan.core.schema import Column, Schema
from dagplan.core.sources import Positions
from dagplan.problems.history import Spans

SCHEMA = Schema(graph=tuple(Column(name, raw=True) for name in ("series", "first row", "rows", "number")))


@dataclass(frozen=True, eq=False)
class Tickets:
    """A split, as `Graphs`."""

    size: int
    locate: Callable[[np.ndarray], Spans]  # from positions in the split
    names: Callable[[Spans, np.ndarray], list[str]]
    steps: int | None  # decisions in each, if that is not its number of rows
    schema: Schema = SCHEMA

    def __len__(self) -> int:
        return self.size

    def take(self, graphs: Positions) -> Packed:
        numbers = np.asarray(graphs, dtype=np.int64)
        located = self.locate(numbers)
        edges = located.length if self.steps is None else np.full(len(numbers), self.steps)
        _, source = spans(np.zeros_like(edges), edges)
        features = np.column_stack([*located, numbers]).astype(np.float64)
        names = pa.array(self.names(located, numbers), pa.large_string())
        return pack(RawGraphs(edges + 1, edges, source, source + 1, SCHEMA, graph_features=features, graph_name=names))


def read_tickets(graphs: Packed) -> tuple[Spans, np.ndarray]:
    """Each episode's span, and its number in its split."""
    series, first, length, number = graphs.graph_features.astype(np.int64).T
    return Spans(series, first, length), number
