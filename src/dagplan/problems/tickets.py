"""Episodes as they pass through the DataModule: each is a chain of its decisions, with a note of where it lies.

The real graph is unrolled from that note when it is needed, since it is large and differs every time.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dagplan.core.build import RawGraphs, pack
from dagplan.core.packed import Packed, spans
from dagplan.core.schema import Column, Schema, numeric
from dagplan.core.sources import Positions
from dagplan.problems.bench import Bench
from dagplan.problems.history import Spans

PLACE = tuple(Column(f"episode's {name}", raw=True) for name in ("series", "first row", "rows", "number"))


@dataclass(frozen=True, eq=False)
class Tickets:
    """A split, as `Graphs`."""

    size: int
    locate: Callable[[np.ndarray], Spans]  # from positions in the split
    bench: Bench

    @property
    def schema(self) -> Schema:
        """After its place come the visible columns' typical sizes. Only the check of units reads them."""
        outline = self.bench.outline
        return Schema(graph=PLACE + numeric(*outline.columns[len(outline.hidden) :]))

    def __len__(self) -> int:
        return self.size

    def take(self, graphs: Positions) -> Packed:
        numbers = np.asarray(graphs, dtype=np.int64)
        located = self.locate(numbers)
        outline = self.bench.outline
        edges = np.full(len(numbers), outline.steps) if outline.clocked else located.length
        _, source = spans(np.zeros_like(edges), edges)
        features = np.column_stack([*located, numbers, self.bench.history.sizes(located)]).astype(np.float64)
        names = pa.array(self.bench.names(located, numbers), pa.large_string())
        return pack(
            RawGraphs(edges + 1, edges, source, source + 1, self.schema, graph_features=features, graph_name=names)
        )


def read_tickets(graphs: Packed) -> tuple[Spans, np.ndarray]:
    """Each episode's span, and its number in its split."""
    series, first, length, number = graphs.graph_features[:, : len(PLACE)].astype(np.int64).T
    return Spans(series, first, length), number
