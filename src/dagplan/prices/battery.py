"""Charging a battery when power is cheap and discharging it when it is dear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths, follow, path_rewards
from dagplan.core.schema import Schema
from dagplan.core.sources import Dataset
from dagplan.prices.columns import BOUGHT, ERROR, FORECAST, MISS, PAID, PRICE, RAW_COLUMNS, SEVEN_DAY_MEAN
from dagplan.prices.days import Days, day_columns
from dagplan.prices.power import from_market, generated_prices, to_midnight
from dagplan.prices.replan import Replanner, padded_rows
from dagplan.prices.task import PriceTask, price_steps
from dagplan.prices.trellis import trellis
from dagplan.series.episodes import Episodes
from dagplan.series.features import Columns, ratio
from dagplan.series.files import series_files
from dagplan.series.graphs import column, edge_steps, with_columns
from dagplan.tables.prices import PriceTable

MAX_LEVELS = 200
MAX_WORK = 20_000_000  # a day's edges times its steps, since each step plans the rest of the day again
MAX_GENERATED_DAYS = 100_000
ERROR_DECAY = 0.9  # an hour, in the re-planning baseline


@dataclass(frozen=True, kw_only=True)
class Battery(PriceTask):
    """A graph is a calendar day, and the battery is empty at each midnight. A price is seen just before acting on it.

    `path` may also be a folder with a price file for each market, all with the same column names.

    Args:
        capacity: MWh that can be stored.
        power: MW, in and out.
        efficiency: Each way: storing 1 MWh costs price / efficiency, and releasing it earns price * efficiency.
        increment: The least MWh to store or release. By default, what full power moves in one step.
    """

    capacity: float = 4.0
    power: float = 1.0
    efficiency: float = 0.95
    increment: float | None = None
    train_graphs: int = 1000
    val_graphs: int = 200
    test_graphs: int = 400

    encoder: ClassVar[str] = "day-ahead"
    endless: ClassVar[bool] = False
    period: ClassVar[str] = "day"
    holding: ClassVar[str] = "charge"
    actions: ClassVar[tuple[str, str, str]] = ("discharge", "idle", "charge")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(1e-9, 1e9, capacity=self.capacity, power=self.power, increment=self.increment)
        check_range(0.01, 1, efficiency=self.efficiency)
        check_range(1, MAX_GENERATED_DAYS, **{"generated days": self.train_graphs + self.val_graphs + self.test_graphs})

    @property
    def forecasts(self) -> Sequence[str]:
        return self.known if self.path else ("forecast",)

    @cached_property
    def _markets(self) -> list[tuple[PriceTable, Days]]:
        if self.path is None:
            tables = [generated_prices(self.train_graphs + self.val_graphs + self.test_graphs, self.seed)]
        else:
            tables = [self.read(file) for file in series_files(self.path)]
            if len(tables) > 1:
                tables = list(map(from_market, tables, (file.name for file in series_files(self.path))))
        markets = [(table, Days(table.time)) for table in map(to_midnight, tables)]
        if len(minutes := sorted({days.seconds / 60 for _, days in markets})) > 1:
            raise InputError(f"The files' prices are {minutes[0]:g} and {minutes[1]:g} minutes apart. Resample to one.")
        return markets

    @property
    def _hours(self) -> float:
        return self._markets[0][1].seconds / 3600

    def _episodes(self, table: PriceTable, days: Days) -> Episodes:
        known = {name: table.values[name] for name in self.forecasts}
        own = day_columns(days, table.values[self.price or "price"], known)
        steps = price_steps(own, {name: table.values[name] for name in self.features})
        return Episodes(self.build, steps, table.stamps, days.starts, days.stops)

    def load(self) -> Dataset:
        """Each market is split by its own time."""
        markets = [self._episodes(*market) for market in self._markets]
        every, chosen, first = Episodes.join(markets), [], 0
        for market in markets:
            priced = first + np.flatnonzero(
                ~np.logical_or.reduceat(np.isnan(market.steps.outcomes[PRICE]), market.starts)
            )
            chosen.append({name: priced[at] for name, at in self.split(len(priced)).items()})
            first += len(market)
        days = {name: np.concatenate([part[name] for part in chosen]) for name in chosen[0]}
        splits = {name: every.spanning(every.starts[at], every.stops[at]) for name, at in days.items()}
        if self.path is None:
            return self.dataset(splits | {"predict": splits["all"]}, f"Generated with seed {self.seed}.")
        notes = [self.split_rule + f" Each of the {len(markets)} files is split by itself." * (len(markets) > 1)]
        if unpriced := len(every) - len(days["all"]):
            notes.append(f"{unpriced:,} of the {len(every):,} days lack a price; they are planned but not scored.")
        return self.dataset(splits | {"predict": every}, *notes)

    def split(self, count: int) -> dict[str, np.ndarray]:
        if self.path is not None:
            return self.split_by_time(count)
        train, val, test = np.split(np.arange(count), np.cumsum([self.train_graphs, self.val_graphs]))
        return {"train": train, "val": val, "test": test, "all": test}

    def table(self, graphs: Packed, paths: Paths) -> pa.Table:
        if self.path is not None and Path(self.path).expanduser().is_dir():
            raise InputError("A schedule is for one market. Name one file of the folder with --data.path.")
        return super().table(graphs, paths)

    def known_columns(self, schema: Schema) -> list[str]:
        return [name for name in schema.names if name not in (PRICE, MISS, *self.features)]

    @cached_property
    def _levels(self) -> tuple[int, int]:
        """How many increments fill the battery, and how many of them a step can move."""
        most = self.power * self._hours
        increment = self.increment or min(most, self.capacity)
        levels, moves = self.capacity / increment, min(most, self.capacity) / increment
        if max(abs(count - round(count)) / count for count in (levels, moves)) > 1e-6:
            raise InputError(
                f"The capacity ({self.capacity:g} MWh) and what full power moves in a step ({most:g} MWh) must be "
                f"whole multiples of the increment ({increment:g} MWh). Set --data.increment to one that divides both."
            )
        if levels > MAX_LEVELS or (levels + 1) * (2 * moves + 1) * (24 / self._hours) ** 2 > MAX_WORK:
            raise InputError(
                f"{levels:,.0f} levels of charge at {24 / self._hours:.0f} steps a day are too many to plan. "
                "Raise --data.increment, or resample the prices to longer steps."
            )
        return round(levels), round(moves)

    def amounts(self, values: np.ndarray) -> np.ndarray:
        """MWh, from the shares of the capacity that the graphs hold so that one model suits any size."""
        return (values * self._levels[0]).round() * self.capacity / self._levels[0]

    def shape(self, steps: int) -> Packed:
        levels, moves = self._levels
        graph = trellis(steps, range(levels + 1), sorted(range(-moves, moves + 1), key=abs))
        graph = replace(graph, edge_features=graph.edge_features / levels, node_features=graph.node_features / levels)
        return with_columns(graph, "edge", {PAID: self._paid(graph)}, raw=RAW_COLUMNS)

    def _paid(self, graphs: Packed) -> np.ndarray:
        """[E] MWh at the meter."""
        bought = self.amounts(column(graphs, "edge", BOUGHT))
        return bought * np.where(bought > 0, 1 / self.efficiency, self.efficiency)

    def rewarded(self, graphs: Packed, quotes: Columns) -> Packed:
        return replace(graphs, edge_reward=-self._paid(graphs) * np.nan_to_num(quotes[PRICE])[edge_steps(graphs)])

    def baselines(self, graphs: Packed) -> dict[str, Paths]:
        paid, step = self._paid(graphs), edge_steps(graphs)
        price, mean, forecast = (np.nan_to_num(column(graphs, "step", n)) for n in (PRICE, SEVEN_DAY_MEAN, FORECAST))
        paths = {"seven_day_mean": best_paths(graphs, -paid * mean[step])}
        if self.forecasts:
            paths["plan_once"] = best_paths(graphs, -paid * forecast[step])
        planner = Replanner(graphs.topology, graphs.step_ptr, step, paid)
        forecast, miss = (values[padded_rows(graphs.step_ptr)] for values in (forecast, price - forecast))
        ahead = np.arange(forecast.shape[1]) - np.arange(forecast.shape[1])[:, None]
        outlook = forecast[:, None, :] + miss[:, :, None] * ERROR_DECAY ** (np.abs(ahead) * self._hours)
        # So cold a soft plan is the best plan.
        temperature = 1e-9 * self.capacity * column(graphs, "step", ERROR)[graphs.step_ptr[:-1], None, None]
        return paths | {"replanning": follow(graphs, planner.advantages(outlook / temperature))}

    def measure(self, graphs: Packed, paths: Paths) -> dict[str, np.ndarray]:
        return {"hindsight": path_rewards(graphs, best_paths(graphs))}

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"share_of_hindsight": float(ratio(measures["reward"].sum(), measures["hindsight"].sum()))}
