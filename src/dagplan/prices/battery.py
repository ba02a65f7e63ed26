"""Charging a battery when power is cheap and discharging it when it is dear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_range
from dagplan.core.packed import Packed, take_rows
from dagplan.core.paths import Paths, best_paths, follow, path_rewards
from dagplan.core.schema import Schema
from dagplan.core.sources import Dataset
from dagplan.prices.columns import BOUGHT, ERROR, FORECAST, MISS, PAID, PRICE, RAW_COLUMNS, SEVEN_DAY_MEAN
from dagplan.prices.day_columns import day_columns
from dagplan.prices.days import History
from dagplan.prices.power import Market, generated_prices, named_after
from dagplan.prices.replan import Replanner
from dagplan.prices.task import PriceTask, price_steps, tamed, wild_note
from dagplan.prices.trellis import trellis
from dagplan.series.episodes import Episodes
from dagplan.series.features import HOUR, Columns, ratio
from dagplan.series.files import series_files
from dagplan.series.graphs import column, edge_steps, with_columns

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
        check_range(1, MAX_GENERATED_DAYS, **{"generated days": self._generated_days})

    @property
    def _generated_days(self) -> int:
        return self.train_graphs + self.val_graphs + self.test_graphs

    @property
    def forecasts(self) -> Sequence[str]:
        return self.known if self.path else ("forecast",)

    @cached_property
    def _markets(self) -> list[Market]:
        if self.path is None:
            return [Market.of(generated_prices(self._generated_days, self.seed))]
        files = series_files(self.path)
        if len(files) == 1:
            return [Market.of(self.read(files[0], periods=True))]
        markets = [Market.of(named_after(self.read(file, periods=True), file.name)) for file in files]
        minutes = sorted({market.days.seconds / 60 for market in markets})
        if len(minutes) > 1:
            raise InputError(f"The files' prices are {minutes[0]:g} and {minutes[1]:g} minutes apart. Resample to one.")
        return markets

    @property
    def _hours(self) -> float:
        """The length of a step."""
        return self._markets[0].days.seconds / HOUR

    def load(self) -> Dataset:
        """Each market is split by its own time."""
        wild = [self._wild_rows(market) for market in self._markets]
        every = Episodes.join(list(map(self._episodes, self._markets, wild, strict=False)))
        chosen: dict[str, list[int]] = {"train": [], "val": [], "test": [], "all": []}
        first_day = 0
        for market, wild_rows in zip(self._markets, wild, strict=True):
            for name, days in self._split_days(market, wild_rows).items():
                chosen[name].extend(first_day + days)
            first_day += len(market.days.starts)
        splits = {name: every.spanning(every.starts[days], every.stops[days]) for name, days in chosen.items()}
        if self.path is None:
            return self.dataset(splits | {"predict": splits["all"]}, f"Generated with seed {self.seed}.")

        notes = [self.split_rule]
        if len(self._markets) > 1:
            notes.append(f"Each of the {len(self._markets)} files is split by itself.")
        notes += dict.fromkeys(note for market in self._markets for note in market.table.notes)
        unpriced = len(every) - len(chosen["all"])
        if unpriced:
            notes.append(f"{unpriced:,} of the {len(every):,} days lack a price; they are planned but not scored.")
        wild_rows = np.flatnonzero(np.concatenate(wild))
        if len(wild_rows):
            notes.append(wild_note(take_rows(every.stamps, wild_rows)))
        return self.dataset(splits | {"predict": every}, *notes)

    @property
    def _price_name(self) -> str:
        return self.price or "price"

    def _wild_rows(self, market: Market) -> np.ndarray:
        """[T] where the price or a forecast is wild."""
        return np.any([market.wild(name) for name in (self._price_name, *self.forecasts)], axis=0)

    def _episodes(self, market: Market, wild: np.ndarray) -> Episodes:
        values = market.table.values
        known = {name: values[name] for name in self.forecasts}
        derived = day_columns(History(market.days, wild), values[self._price_name], known)
        steps = price_steps(derived, {name: values[name] for name in self.features})
        return Episodes(self.build, steps, market.table.stamps, market.days.starts, market.days.stops)

    def _split_days(self, market: Market, wild: np.ndarray) -> dict[str, np.ndarray]:
        """The market's days in each split. Only a day that has all its prices can be scored."""
        if self.path is None:
            ends = np.cumsum([self.train_graphs, self.val_graphs])
            train, val, test = np.split(np.arange(self._generated_days), ends)
            return {"train": train, "val": val, "test": test, "all": test}
        priced = np.flatnonzero(~market.days.any(np.isnan(market.table.values[self._price_name])))
        splits = {name: priced[positions] for name, positions in self.split_by_time(len(priced)).items()}
        return tamed(splits, market.days.any(wild))

    def table(self, graphs: Packed, paths: Paths) -> pa.Table:
        if len(self._markets) > 1:
            raise InputError("A schedule is for one market. Name one file of the folder with --data.path.")
        return super().table(graphs, paths)

    def known_columns(self, schema: Schema) -> list[str]:
        return [name for name in schema.names if name not in (PRICE, MISS, *self.features)]

    @cached_property
    def _levels(self) -> tuple[int, int]:
        """How many increments fill the battery, and how many of them a step can move."""
        most = self.power * self._hours
        increment = self.increment or min(most, self.capacity)
        levels = self.capacity / increment
        moves = min(most, self.capacity) / increment
        if max(abs(count - round(count)) / count for count in (levels, moves)) > 1e-6:
            raise InputError(
                f"The capacity ({self.capacity:g} MWh) and what full power moves in a step ({most:g} MWh) must be "
                f"whole multiples of the increment ({increment:g} MWh). Set --data.increment to one that divides both."
            )
        steps = 24 / self._hours
        if levels > MAX_LEVELS or (levels + 1) * (2 * moves + 1) * steps**2 > MAX_WORK:
            raise InputError(
                f"{levels:,.0f} levels of charge at {steps:.0f} steps a day are too many to plan. "
                "Raise --data.increment, or resample the prices to longer steps."
            )
        return round(levels), round(moves)

    def amounts(self, values: np.ndarray) -> np.ndarray:
        """MWh, from the shares of the capacity that the graphs hold so that one model suits any size."""
        levels, _ = self._levels
        return (values * levels).round() * self.capacity / levels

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
        price = np.nan_to_num(quotes[PRICE])[edge_steps(graphs)]
        return replace(graphs, edge_reward=-self._paid(graphs) * price)

    def baselines(self, graphs: Packed) -> dict[str, Paths]:
        paths = {"seven_day_mean": self._plan_once(graphs, SEVEN_DAY_MEAN)}
        if self.forecasts:
            paths["plan_once"] = self._plan_once(graphs, FORECAST)
        paths["replanning"] = self.replan(graphs)
        return paths

    def _plan_once(self, graphs: Packed, guess: str) -> Paths:
        price = np.nan_to_num(column(graphs, "step", guess))[edge_steps(graphs)]
        return best_paths(graphs, -self._paid(graphs) * price)

    def replan(self, graphs: Packed, decay: float = ERROR_DECAY) -> Paths:
        """At each step, plan on the forecast plus its current error, which fades by `decay` an hour."""
        steps = np.arange(np.diff(graphs.step_ptr).max())
        rows = graphs.step_ptr[:-1, None] + steps  # [G, T]; no plan reads past the end of a shorter day
        forecast = np.nan_to_num(column(graphs, "step", FORECAST)).take(rows, mode="clip")
        miss = np.nan_to_num(column(graphs, "step", PRICE).take(rows, mode="clip") - forecast)
        fading = decay ** (np.abs(steps - steps[:, None]) * self._hours)
        outlook = forecast[:, None, :] + miss[:, :, None] * fading
        # So cold a soft plan is the best plan.
        temperature = 1e-9 * self.capacity * column(graphs, "step", ERROR)[graphs.step_ptr[:-1], None, None]
        planner = Replanner(graphs.topology, graphs.step_ptr, edge_steps(graphs), self._paid(graphs))
        return follow(graphs, planner.advantages(outlook / temperature))

    def measure(self, graphs: Packed, paths: Paths) -> dict[str, np.ndarray]:
        return {"hindsight": path_rewards(graphs, best_paths(graphs))}

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {"share_of_hindsight": float(ratio(measures["reward"].sum(), measures["hindsight"].sum()))}
