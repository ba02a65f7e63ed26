"""What every task on prices has: its columns, its graphs, the schedule and the plots."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, listing, printable
from dagplan.core.packed import Packed, concatenate
from dagplan.core.paths import Paths
from dagplan.core.schema import Schema
from dagplan.core.sources import Dataset, Graphs
from dagplan.core.view import View
from dagplan.graph.dag import DAG, to_dag
from dagplan.prices.columns import BOUGHT, HALF_SPREAD, HELD, PRICE, RAW_COLUMNS, UNIT
from dagplan.prices.trellis import held_after
from dagplan.series.episodes import Steps
from dagplan.series.features import Columns
from dagplan.series.files import SeriesFiles, without_sentinels
from dagplan.series.graphs import column, edge_steps, node_steps, schedule, step_rewards
from dagplan.tables.prices import PriceTable
from dagplan.tasks.base import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class PriceTask(SeriesFiles, Task):
    """Decisions at each step of a price series, which is generated unless `path` names a file.

    Args:
        price: The column of prices.
        known: Columns that are known in advance over a whole day or window, such as forecasts.
        features: Columns that are seen at the same time as their row's price.
    """

    price: str | None = None
    known: Sequence[str] = ()
    features: Sequence[str] = ()

    key_options: ClassVar[tuple[str, ...]] = ("price", "bid", "ask")  # Naming one anew means another kind of file.
    file_options: ClassVar[tuple[str, ...]] = (*key_options, "known", "features", *SeriesFiles.file_options)
    free_reward_unit: ClassVar[bool] = True  # Rewards grow with the prices and the options, and choices do not.
    period: ClassVar[str] = "window"  # the user's word for a graph
    holding: ClassVar[str] = "position"  # the user's word for what is held
    actions: ClassVar[tuple[str, str, str]] = ("sell", "hold", "buy")

    def __post_init__(self) -> None:
        Task.__post_init__(self)
        SeriesFiles.__post_init__(self)
        for option in ("known", "features"):
            names = getattr(self, option) or ()
            if isinstance(names, str):
                names = [names]
            object.__setattr__(self, option, tuple(names))
        if self.path is None and self.named_columns:
            raise InputError(
                f"Columns are named ({listing(self.named_columns)}), but no price file: give it with --data.path."
            )

    @property
    def price_columns(self) -> list[str]:
        return [] if self.price is None else [self.price]

    @property
    def named_columns(self) -> list[str]:
        return [*self.price_columns, *self.known, *self.features]

    @property
    def forecasts(self) -> Sequence[str]:
        """The price table's columns that are known in advance."""
        return self.known

    def shape(self, steps: int) -> Packed:
        """The trellis for this many time steps."""
        raise NotImplementedError

    def rewarded(self, graphs: Packed, quotes: Columns) -> Packed:
        """The graphs with their rewards, from `quotes` [S]: the price, and any half spread and unit."""
        raise NotImplementedError

    @cached_property
    def _shapes(self) -> dict[int, Packed]:
        return {}

    def build(self, steps: Steps, lengths: np.ndarray) -> Packed:
        """Graphs with `lengths` [G] of the steps each."""
        sizes, kinds = np.unique(lengths, return_inverse=True)
        for size in set(sizes.tolist()) - set(self._shapes):
            self._shapes[size] = self.shape(size)
        shapes = [self._shapes[size] for size in sizes]
        graphs = shapes[0].repeated(len(kinds)) if len(shapes) == 1 else concatenate(shapes).take(kinds)
        schema = replace(graphs.schema, step=steps.columns)
        graphs = replace(graphs, schema=schema, step_features=steps.features, graph_name=None)
        return self.rewarded(graphs, steps.outcomes)

    def read(self, path: str | os.PathLike[str], periods: bool = False) -> PriceTable:
        """`periods` says that the rows are periods that fill the day."""
        if not self.price_columns:
            raise InputError(f"Say which column of {printable(path)} holds the price, with --data.price.")
        return without_sentinels(self.read_file(path, self.named_columns, periods=periods))

    def dataset(self, splits: Mapping[str, Graphs], *notes: str) -> Dataset:
        schema = splits["predict"].schema
        # Names match in any letter case, so a feature called "Held" would pass for a known column.
        names = [name.lower() for name in schema.names]
        for name in (*self.known, *self.features):
            if names.count(name.lower()) > 1:
                raise InputError(f"The task has a use of its own for the column name {name!r}. Rename that column.")
        return Dataset(dict(splits), View.of(schema, 0, self.known_columns(schema)), notes)

    def known_columns(self, schema: Schema) -> list[str]:
        """Edges and nodes hold only facts of the task, such as what is bought."""
        return [*(fact.name for fact in schema.edge + schema.node), *self.known]

    def own_columns(self, schema: Schema) -> list[str]:
        """The columns that the task derives, which have no unit that a user could change."""
        given = {name.lower() for name in (*self.known, *self.features)}
        return [name for name in schema.names if name.lower() not in given]

    def describe(self) -> list[str]:
        seen = [*self.price_columns, *self.features] or ["the generated price"]
        lines = [f"View: the calendar, and up to each step: {listing(seen)}"]
        if self.forecasts:
            lines.append(f"  known for the whole {self.period} from its start: {listing(self.forecasts)}")
        return lines

    def amounts(self, values: np.ndarray) -> np.ndarray:
        """What is bought or held, in the user's units."""
        return values

    def action_names(self, graphs: Packed, paths: Paths) -> np.ndarray:
        """The user's word for each of the paths' edges."""
        direction = np.sign(column(graphs, "edge", BOUGHT)[paths.edges]).astype(int)
        return np.array(self.actions, dtype=object)[direction + 1]

    def table(self, graphs: Packed, paths: Paths) -> pa.Table:
        """The schedule: a row for each time step. A graph whose prices are not all in yet has no rewards."""
        price = column(graphs, "step", PRICE)
        unpriced = np.logical_or.reduceat(np.isnan(price), graphs.step_ptr[:-1])
        reward = step_rewards(graphs, paths) + 0.0  # Adding zero turns -0.0 into 0.0.
        columns = {
            "price": pa.array(price[edge_steps(graphs)[paths.edges]], from_pandas=True),
            "action": pa.array(self.action_names(graphs, paths), pa.string()),
            "bought": self.amounts(column(graphs, "edge", BOUGHT)[paths.edges]),
            self.holding: self.amounts(held_after(graphs)[paths.edges]),
            "reward": pa.array(reward, mask=unpriced[paths.graph]),
        }
        return schedule(graphs, paths, columns)

    def dag(self, graph: Packed) -> DAG:
        """A node is named by its step and by what is held before that step's trade."""
        dag = to_dag(graph)
        ended = np.diff(graph.topology.offsets) == 0
        steps = node_steps(graph) + ended
        dag.node_name = list(zip(steps.tolist(), self.amounts(column(graph, "node", HELD)).tolist(), strict=True))
        return dag

    def draw(self, figure: Figure, graph: Packed, paths: Mapping[str, Paths]) -> None:
        from dagplan.prices.plots import draw_schedule

        draw_schedule(figure, graph, paths, self.action_names(graph, paths["model"]), self.holding, self.amounts)

    def draw_split(self, figure: Figure, rewards: Mapping[str, np.ndarray]) -> None:
        from dagplan.prices.plots import draw_profits

        draw_profits(figure, rewards, self.period)


def price_steps(derived: Columns, given: Columns | None = None) -> Steps:
    """From the columns [S] that a task derives, and the user's in any order."""
    quotes = {name: derived[name] for name in (PRICE, HALF_SPREAD, UNIT) if name in derived}
    return Steps.of(derived, dict(sorted((given or {}).items())), raw=RAW_COLUMNS & derived.keys(), outcomes=quotes)


def tamed(splits: dict[str, np.ndarray], wild: np.ndarray) -> dict[str, np.ndarray]:
    """The positions in each split, less those of the `wild` graphs [G] in training and validation if others remain."""
    splits = splits.copy()
    for name in ("train", "val"):
        if not wild[splits[name]].all():
            splits[name] = splits[name][~wild[splits[name]]]
    return splits


def wild_note(places: pa.Array) -> str:
    return (
        f"Wild values, far from all before them: {len(places):,}, the first at {printable(places[0].as_py())}. "
        "Training and validation skip them; the test split pays every price as it stands."
    )
