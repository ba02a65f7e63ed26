"""Episodes, such as days or windows, cut on demand from one long table of time steps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from dagplan.core.packed import FEATURE_TYPE, Packed, pointers, spans
from dagplan.core.schema import Column, Schema
from dagplan.core.sources import Graphs, Positions, Subset
from dagplan.series.features import Columns
from dagplan.series.graphs import node_steps


@dataclass(frozen=True, eq=False)
class Steps:
    """A row for each time step."""

    columns: tuple[Column, ...]
    features: np.ndarray  # [S, columns] float64: what becomes the graphs' step features
    outcomes: Columns  # [S] float64: what rewards are made from. These are no part of the graphs

    @staticmethod
    def of(*groups: Columns, raw: Collection[str] = (), outcomes: Columns | None = None) -> Steps:
        """From groups of features [S], in order. No network reads those that are named in `raw`."""
        columns = tuple(Column(name, raw=name in raw) for group in groups for name in group)
        features = np.array([values for group in groups for values in group.values()], dtype=FEATURE_TYPE)
        return Steps(columns, np.ascontiguousarray(features.T), outcomes or {})

    @staticmethod
    def join(parts: Sequence[Steps]) -> Steps:
        """The rows of all the parts, which have the same columns."""
        features = np.concatenate([part.features for part in parts])
        outcomes = {name: np.concatenate([part.outcomes[name] for part in parts]) for name in parts[0].outcomes}
        return Steps(parts[0].columns, features, outcomes)

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: np.ndarray) -> Steps:
        outcomes = {name: values[rows] for name, values in self.outcomes.items()}
        return Steps(self.columns, self.features.take(rows, axis=0), outcomes)


@dataclass(frozen=True, eq=False)
class Episodes:
    """`Graphs` of which the g-th covers rows `starts[g]` to `stops[g]` of the steps.

    With timestamps, a node is named by its time and a graph by its first decision's. Otherwise graphs are numbered.
    """

    build: Callable[[Steps, np.ndarray], Packed]  # from the graphs' steps end to end, and how many [G] each has
    steps: Steps
    stamps: pa.Array | None  # [S] each row's time as the file spells it
    starts: np.ndarray  # [G]
    stops: np.ndarray  # [G]

    @staticmethod
    def join(parts: Sequence[Episodes]) -> Episodes:
        """The graphs of all the parts, which have the same columns."""
        offsets = pointers([len(part.steps) for part in parts])[:-1]
        shift = np.repeat(offsets, [len(part) for part in parts])
        starts = shift + np.concatenate([part.starts for part in parts])
        stops = shift + np.concatenate([part.stops for part in parts])
        stamps = None
        if all(part.stamps is not None for part in parts):
            stamps = pa.concat_arrays([part.stamps for part in parts])
        return Episodes(parts[0].build, Steps.join([part.steps for part in parts]), stamps, starts, stops)

    @cached_property
    def schema(self) -> Schema:
        return self.take([0]).schema

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, graphs: Positions) -> Packed:
        positions = np.asarray(graphs)
        step_ptr, rows = spans(self.starts[positions], self.stops[positions])
        built = self.build(self.steps.take(rows), np.diff(step_ptr))
        if self.stamps is None:
            return built.with_values(graph_name=pa.array(positions).cast(pa.large_string()))
        names = self.stamps.take(rows[node_steps(built)])
        return built.with_values(node_name=names, graph_name=names.take(built.node_ptr[:-1]))

    def spanning(self, starts: np.ndarray, stops: np.ndarray) -> Graphs:
        """Other graphs from the same table."""
        if len(starts) == 0:
            return Subset(self, starts)  # It has a schema, though it has no graph.
        return replace(self, starts=starts, stops=stops)
