"""What every task on prices has: the file options, the splits by time, the schedule and the plots."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range, listing, printable
from dagplan.core.packed import Packed, concatenate
from dagplan.core.paths import Paths
from dagplan.core.schema import Schema
from dagplan.core.sources import Dataset, Graphs
from dagplan.core.view import View
from dagplan.prices.columns import BOUGHT, PRICE, RAW, Columns, column
from dagplan.prices.episodes import Steps
from dagplan.prices.trellis import edge_steps, held_after, step_rewards
from dagplan.tables.prices import PriceTable, read_prices
from dagplan.tasks.base import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class SeriesTask(Task):
    """Decisions at each step of a price series, which is generated unless `path` names a file.

    Args:
        path: A price file. Only its time, its price and the columns named here are read.
        price: The column of prices.
        known: Columns that are known in advance over a whole day or window, such as forecasts.
        features: Columns that are seen at the same time as their row's price.
        time: The column of timestamps, where it is not found unaided.
        date_format: How the timestamps are written, as for strptime, where that is ambiguous.
        val_share: The share of the file, before the test split, to validate on.
        test_share: The share of the file, at its end, to test on.
    """

    path: str | None = None
    price: str | None = None
    known: Sequence[str] = ()
    features: Sequence[str] = ()
    time: str | None = None
    date_format: str | None = None
    val_share: float = 0.1
    test_share: float = 0.25

    period: ClassVar[str] = "window"  # the user's word for a graph
    holding: ClassVar[str] = "position"  # the user's word for what is held
    actions: ClassVar[tuple[str, str, str]] = ("sell", "hold", "buy")

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("known", "features"):
            names = getattr(self, option) or ()
            object.__setattr__(self, option, (names,) if isinstance(names, str) else tuple(names))
        check_range(0, 1, val_share=self.val_share, test_share=self.test_share)
        check_range(0, 1, **{"val_share + test_share": self.val_share + self.test_share})
        if self.path is not None:
            object.__setattr__(self, "path", os.fspath(self.path))
        named = [*self.price_columns, *self.known, *self.features]
        if self.path is None and named:
            raise InputError(f"Columns are named ({listing(named)}), but no price file: give it with --data.path.")

    @property
    def price_columns(self) -> list[str]:
        return [] if self.price is None else [self.price]

    @property
    def forecasts(self) -> Sequence[str]:
        """The price table's columns that are known in advance."""
        return self.known

    def shape(self, steps: int) -> Packed:
        """The trellis for this many time steps."""
        raise NotImplementedError

    def rewarded(self, graphs: Packed, quotes: Columns) -> Packed:
        """The graphs with their rewards."""
        raise NotImplementedError

    @cached_property
    def _shapes(self) -> dict[int, Packed]:
        return {}

    def build(self, steps: Steps, lengths: np.ndarray) -> Packed:
        """Graphs with this many of the steps each."""
        sizes, kinds = np.unique(lengths, return_inverse=True)
        self._shapes.update({size: self.shape(size) for size in sizes.tolist() if size not in self._shapes})
        shapes = [self._shapes[size] for size in sizes.tolist()]
        graphs = shapes[0].repeated(len(kinds)) if len(shapes) == 1 else concatenate(shapes).take(kinds)
        schema = replace(graphs.schema, step=steps.columns)
        return self.rewarded(
            replace(graphs, schema=schema, step_features=steps.features, graph_name=None), steps.quotes
        )

    def read(self, path: str | os.PathLike[str]) -> PriceTable:
        if not self.price_columns:
            raise InputError(f"Say which column of {printable(path)} holds the price, with --data.price.")
        names = [*self.price_columns, *self.known, *self.features]
        return read_prices(path, names, time=self.time, date_format=self.date_format)

    def split(self, count: int) -> dict[str, np.ndarray]:
        """The positions in each split of `count` days or windows, oldest first."""
        test, val = (max(round(share * count), share > 0) for share in (self.test_share, self.val_share))
        parts = np.split(np.arange(count), [max(count - test - val, 0), max(count - test, 0)])
        return dict(zip(("train", "val", "test"), parts, strict=True)) | {"all": np.arange(count)}

    @property
    def split_rule(self) -> str:
        return f"Split by time: the last {self.test_share:.0%} tests, and the {self.val_share:.0%} before it validates."

    def dataset(self, splits: Mapping[str, Graphs], *notes: str) -> Dataset:
        schema = splits["predict"].schema
        # Names match in any letter case, so a feature called "Held" would pass for a known column.
        folded = [name.lower() for name in schema.names]
        for name in (*self.known, *self.features):
            if folded.count(name.lower()) > 1 or (name in schema.names and name.startswith(RAW)):
                raise InputError(f"The task has a use of its own for the column name {name!r}. Rename that column.")
        return Dataset(dict(splits), View.of(schema, 0, self.known_columns(schema)), notes)

    def known_columns(self, schema: Schema) -> list[str]:
        """Edges and nodes hold only facts of the task, such as what is bought."""
        return [*(c.name for c in schema.edge + schema.node), *self.known]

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
        return np.array(self.actions, dtype=object)[
            np.sign(column(graphs, "edge", BOUGHT)[paths.edges]).astype(int) + 1
        ]

    def table(self, graphs: Packed, paths: Paths) -> pa.Table:
        """The schedule: a row for each time step. A graph whose prices are not all in yet has no rewards."""
        node, step = graphs.edge_index[0, paths.edges], edge_steps(graphs)[paths.edges]
        price = column(graphs, "step", PRICE)
        unpriced = np.logical_or.reduceat(np.isnan(price), graphs.step_ptr[:-1])[paths.graph]
        rows = {
            "graph": graphs.graph_names().take(paths.graph),
            "step": step - graphs.step_ptr[paths.graph],
            "time": None if graphs.node_name is None else graphs.node_name.take(node),
            "price": pa.array(price[step].astype(np.float32), from_pandas=True),
            "action": pa.array(self.action_names(graphs, paths), pa.string()),
            "bought": self.amounts(column(graphs, "edge", BOUGHT)[paths.edges]),
            self.holding: self.amounts(held_after(graphs)[paths.edges]),
            "reward": pa.array(step_rewards(graphs, paths) + 0.0, mask=unpriced),
        }
        table = pa.table({name: values for name, values in rows.items() if values is not None})
        # Steps with no timestamp lie past the end of the file.
        return table if graphs.node_name is None else table.filter(table["time"].is_valid())

    def draw(self, figure: "Figure", graph: Packed, paths: Mapping[str, Paths]) -> None:
        from dagplan.prices.plots import draw_schedule

        draw_schedule(figure, graph, paths, self.action_names(graph, paths["model"]), self.holding, self.amounts)

    def draw_split(self, figure: "Figure", rewards: Mapping[str, np.ndarray]) -> None:
        from dagplan.prices.plots import draw_profits

        draw_profits(figure, rewards, self.period)
