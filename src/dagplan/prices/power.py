"""Where a battery's prices come from: a generator, a file, or a folder with a file for each market."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.prices.days import Days
from dagplan.series.features import DAY, seconds_into_day, trailing_mean, weekday
from dagplan.tables.prices import PriceTable
from dagplan.tables.sheet import TEXT


def generated_prices(days: int, seed: int) -> PriceTable:
    """Hourly prices with two peaks that vary from day to day, a forecast, and errors that last some hours."""
    time = np.datetime64("2020-01-01T00:00:00") + 3600 * np.arange(24 * days)
    draws = np.random.default_rng(seed).standard_normal((days, 24, 4))
    level, morning, evening, sun = np.repeat(trailing_mean(draws[:, :4, 0], 3), 24, axis=0).T
    slow, fast, spike = draws[:, :, 1:].reshape(-1, 3).T

    def peak(hour: float, width: float) -> np.ndarray:
        return np.exp(-(((np.arange(len(time)) % 24 - hour) / width) ** 2))

    demand = 18 * (1 + morning) * peak(8, 2.5) + 28 * (1 + evening) * peak(19, 3)
    forecast = 35 + 20 * level + demand * np.where(weekday(time) < 5, 1, 0.5) - 14 * np.exp(sun) * peak(13, 3)
    price = forecast + 22 * trailing_mean(slow, 8) + 2 * fast + 3 * demand * np.maximum(spike - 2, 0)
    stamps = pa.array(time).cast(TEXT)
    return PriceTable(time, stamps, {"price": price.round(2), "forecast": forecast}, np.arange(len(time)))


def from_market(table: PriceTable, name: str) -> PriceTable:
    """The table with its market's name after each timestamp."""
    return replace(table, stamps=pc.binary_join_element_wise(table.stamps, *(pa.scalar(s, TEXT) for s in (name, " "))))


def to_midnight(table: PriceTable) -> PriceTable:
    """The last day runs on with empty rows, so that its decisions stay the same as rows are added."""
    step = Days(table.time).seconds
    future = (DAY - 1 - int(seconds_into_day(table.time[-1]))) // step
    time = np.append(table.time, table.time[-1] + step * np.arange(1, future + 1))
    values = {name: np.append(values, np.full(future, np.nan)) for name, values in table.values.items()}
    stamps = pa.concat_arrays([table.stamps, pa.nulls(future, table.stamps.type)])
    return replace(table, time=time, values=values, stamps=stamps)
