"""Days or windows, cut on demand from one long table of time steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from dagplan.core.packed import Packed, pointers, spans
from dagplan.core.schema import Column, Schema, numeric
from dagplan.core.sources import Graphs, Positions, Subset
from dagplan.prices.columns import HALF_SPREAD, PRICE, UNIT, Columns
from dagplan.prices.trellis import node_steps


@dataclass(frozen=True, eq=False)
class Steps:
    """A row for each time step."""

    columns: tuple[Column, ...]
    features: np.ndarray  # [S, columns] float32
    quotes: Columns  # [S] float64: what rewards are made from, since float32 would round a price's change

    @staticmethod
    def of(own: Columns, users: Columns | None = None) -> "Steps":
        """From a task's own columns, and the user's in any order."""
        named = [*own.items(), *sorted((users or {}).items())]
        features = np.ascontiguousarray(np.array([values for _, values in named], dtype=np.float32).T)
        quotes = {name: own[name] for name in (PRICE, HALF_SPREAD, UNIT) if name in own}
        return Steps(numeric(*(name for name, _ in named)), features, quotes)

    def take(self, rows: np.ndarray) -> "Steps":
        return Steps(self.columns, self.features.take(rows, axis=0), {n: v[rows] for n, v in self.quotes.items()})


@dataclass(frozen=True, eq=False)
class Episodes:
    """Graph g covers rows `starts[g]` to `stops[g]` of the steps."""

    build: Callable[[Steps, np.ndarray], Packed]  # from the graphs' steps end to end, and how many each has
    steps: Steps
    stamps: pa.Array | None  # each row's time as the file spells it
    starts: np.ndarray
    stops: np.ndarray

    @staticmethod
    def join(parts: Sequence["Episodes"]) -> "Episodes":
        """The graphs of all the parts, which have the same columns, and timestamps."""
        first, offsets = parts[0], pointers([len(part.steps.features) for part in parts])
        quotes = {name: np.concatenate([part.steps.quotes[name] for part in parts]) for name in first.steps.quotes}
        steps = Steps(first.steps.columns, np.concatenate([part.steps.features for part in parts]), quotes)
        starts, stops = np.hstack([np.stack([p.starts, p.stops]) + at for p, at in zip(parts, offsets, strict=False)])
        return Episodes(first.build, steps, pa.concat_arrays([part.stamps for part in parts]), starts, stops)

    @cached_property
    def schema(self) -> Schema:
        return self.take([0]).schema

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, graphs: Positions) -> Packed:
        starts, stops = self.starts[np.asarray(graphs)], self.stops[np.asarray(graphs)]
        rows = spans(starts, stops)[1]
        made = self.build(self.steps.take(rows), stops - starts)
        if self.stamps is None:
            return made.with_values(graph_name=pa.array(np.asarray(graphs)).cast(pa.large_string()))
        names = self.stamps.take(rows[node_steps(made)])
        return made.with_values(node_name=names, graph_name=names.take(made.node_ptr[:-1]))

    def spanning(self, starts: np.ndarray, stops: np.ndarray) -> Graphs:
        """Other graphs from the same table."""
        return replace(self, starts=starts, stops=stops) if len(starts) else Subset(self, starts)
