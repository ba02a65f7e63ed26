"""Charging a battery when power is cheap and discharging it when it is dear."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths, follow, path_rewards
from dagplan.core.schema import Schema
from dagplan.core.sources import Dataset
from dagplan.series.columns import (
    BOUGHT,
    ERROR,
    PAID,
    PRICE,
    Columns,
    column,
    ratio,
    seconds_into_day,
    trailing_mean,
    weekday,
)
from dagplan.series.days import DAY, FORECAST, SEVEN_DAY_MEAN, Days, day_columns
from dagplan.series.replan import Replanner, padded_rows
from dagplan.series.episodes import Episodes, Steps
from dagplan.series.task import SeriesTask
from dagplan.series.trellis import edge_steps, trellis, with_columns
from dagplan.tables.prices import PriceTable
from dagplan.tasks import register_task

MAX_LEVELS = 200
MAX_WORK = 20_000_000  # a day's edges times its steps, since each step plans the rest of the day again
MAX_GENERATED_DAYS = 100_000
ERROR_DECAY = 0.9  # an hour, in the re-planning baseline


@register_task("battery")
@dataclass(frozen=True, kw_only=True)
class Battery(SeriesTask):
    """A graph is a calendar day, and the battery is empty at each midnight. A price is seen just before acting on it.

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

    endless: ClassVar[bool] = False
    holding: ClassVar[str] = "charge"
    actions: ClassVar[tuple[str, str, str]] = ("discharge", "idle", "charge")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(1e-9, 1e9, capacity=self.capacity, power=self.power, increment=self.increment)
        check_range(0.01, 1, efficiency=self.efficiency)
        check_range(1, MAX_GENERATED_DAYS, **{"generated days": self.train_graphs + self.val_graphs + self.test_graphs})

    @cached_property
    def _prices(self) -> tuple[PriceTable, Days]:
        """The last day runs on to midnight, so that its decisions stay the same as rows are added."""
        table = self._generated() if self.path is None else self.read()
        step = Days(table.time).seconds
        future = (DAY - 1 - int(seconds_into_day(table.time[-1]))) // step
        time = np.append(table.time, table.time[-1] + step * np.arange(1, future + 1))
        values = {name: np.append(values, np.full(future, np.nan)) for name, values in table.values.items()}
        stamps = pa.concat_arrays([table.stamps, pa.nulls(future, table.stamps.type)])
        return replace(table, time=time, values=values, stamps=stamps), Days(time)

    def _generated(self) -> PriceTable:
        """Hourly prices with two peaks that vary from day to day, a forecast, and errors that last some hours."""
        days = self.train_graphs + self.val_graphs + self.test_graphs
        time = np.datetime64("2020-01-01T00:00:00") + 3600 * np.arange(24 * days)
        draws = np.random.default_rng(self.seed).standard_normal((days, 24, 4))
        level, morning, evening, sun = np.repeat(trailing_mean(draws[:, :4, 0], 3), 24, axis=0).T
        slow, fast, spike = draws[:, :, 1:].reshape(-1, 3).T

        def peak(hour: float, width: float) -> np.ndarray:
            return np.exp(-(((np.arange(len(time)) % 24 - hour) / width) ** 2))

        demand = 18 * (1 + morning) * peak(8, 2.5) + 28 * (1 + evening) * peak(19, 3)
        forecast = 35 + 20 * level + demand * np.where(weekday(time) < 5, 1, 0.5) - 14 * np.exp(sun) * peak(13, 3)
        price = forecast + 22 * trailing_mean(slow, 8) + 2 * fast + 3 * demand * np.maximum(spike - 2, 0)
        stamps = pa.array(time).cast(pa.large_string())
        return PriceTable(time, stamps, {"price": price.round(2), "forecast": forecast}, np.arange(len(time)))

    @property
    def _hours(self) -> float:
        return self._prices[1].seconds / 3600

    def load(self) -> Dataset:
        table, days = self._prices
        price = table.values[self.price or "price"]
        known = {name: table.values[name] for name in (self.known if self.path else ["forecast"])}
        own, users = day_columns(days, price, known)
        users |= {name: table.values[name] for name in self.features}
        every = Episodes(self.build, Steps.of(own, users), table.stamps, days.starts, days.stops)
        priced = np.flatnonzero(~np.logical_or.reduceat(np.isnan(price), days.starts))
        chosen, notes = self.split(len(priced)), [self.split_rule]
        if self.path is None:
            parts = np.split(priced, np.cumsum([self.train_graphs, self.val_graphs]))
            chosen = dict(zip(("train", "val", "test", "all"), [*parts, parts[-1]], strict=True))
            notes = [f"Generated with seed {self.seed}."]
        elif unpriced := len(every) - len(priced):
            notes.append(f"{unpriced:,} of the {len(every):,} days lack a price; they are planned but not scored.")
        splits = {name: every.spanning(days.starts[priced[at]], days.stops[priced[at]]) for name, at in chosen.items()}
        return self.dataset(splits | {"predict": every if self.path else splits["all"]}, *notes)

    def known_columns(self, schema: Schema) -> list[str]:
        return [name for name in schema.names if name not in (PRICE, *self.features)]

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
        return with_columns(graph, "edge", {PAID: self._paid(graph)})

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
        if self.known or self.path is None:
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
