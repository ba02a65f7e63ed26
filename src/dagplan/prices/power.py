"""A power market's prices, generated or from a file, as whole days."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.prices.days import Days
from dagplan.series.faults import wild_values
from dagplan.series.features import DAY, HOUR, SATURDAY, seconds_into_day, trailing_mean, weekday
from dagplan.tables.prices import PriceTable
from dagplan.tables.sheet import TEXT


@dataclass(frozen=True, eq=False)
class Market:
    """One price table whose last day runs on with empty rows, so that its decisions stay the same as rows are added."""

    table: PriceTable
    days: Days

    @staticmethod
    def of(table: PriceTable) -> Market:
        step = Days(table.time).seconds
        future = (DAY - 1 - int(seconds_into_day(table.time[-1]))) // step
        time = np.append(table.time, table.time[-1] + step * np.arange(1, future + 1))
        values = {name: np.append(values, np.full(future, np.nan)) for name, values in table.values.items()}
        stamps = pa.concat_arrays([table.stamps, pa.nulls(future, table.stamps.type)])
        return Market(replace(table, time=time, values=values, stamps=stamps), Days(time))

    def wild(self, name: str) -> np.ndarray:
        """[T] which values of a column are wild. Only later days use the verdict, so the first day can judge itself."""
        week = 7 * DAY / self.days.seconds
        return wild_values(self.table.values[name], week, opening=self.days.stops[0])


def named_after(table: PriceTable, market: str) -> PriceTable:
    """The table with its market's name after each timestamp."""
    stamps = pc.binary_join_element_wise(table.stamps, pa.scalar(market, TEXT), pa.scalar(" ", TEXT))
    return replace(table, stamps=stamps)


def generated_prices(days: int, seed: int) -> PriceTable:
    """Hourly prices with two peaks that vary from day to day, a forecast, and errors that last some hours."""
    rows = np.arange(24 * days)
    time = np.datetime64("2020-01-01T00:00:00") + HOUR * rows
    draws = np.random.default_rng(seed).standard_normal((days, 24, 4))
    level, morning, evening, sun = np.repeat(trailing_mean(draws[:, :4, 0], 3), 24, axis=0).T
    slow, fast, spike = draws[:, :, 1:].reshape(-1, 3).T

    def peak(hour: float, width: float) -> np.ndarray:
        return np.exp(-(((rows % 24 - hour) / width) ** 2))

    demand = 18 * (1 + morning) * peak(8, 2.5) + 28 * (1 + evening) * peak(19, 3)
    working = np.where(weekday(time) < SATURDAY, 1, 0.5)
    forecast = 35 + 20 * level + demand * working - 14 * np.exp(sun) * peak(13, 3)
    price = forecast + 22 * trailing_mean(slow, 8) + 2 * fast + 3 * demand * np.maximum(spike - 2, 0)
    return PriceTable(time, pa.array(time).cast(TEXT), {"price": price.round(2), "forecast": forecast}, rows)
