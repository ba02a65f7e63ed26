"""Generated cities: a street grid with main roads and rush hours, and sensors or a fleet to read its traffic."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dagplan.core.jit import kernel
from dagplan.core.packed import pointers
from dagplan.core.schema import SPLITS
from dagplan.roads.network import DAY, HOUR, City, Feed, Links, Readings, Roads
from dagplan.roads.sheets import PLACES
from dagplan.roads.trips import BY_DAY, draw_trips
from dagplan.tables.sheet import BATCH_ROWS
from dagplan.tables.text import TEXT
from dagplan.tables.write import write_tables

START = 19_723 * DAY  # Monday, 1 January 2024
COVERAGES = (0.97, 0.97, 0.8, 0.97, 0.3, 0.05)  # of several cities in turn, from sensors to a fleet's log
DISTRICT = 4  # junctions along the side of a district, whose links share their traffic


class Traffic(NamedTuple):
    """What one city is like."""

    block: float  # metres from one junction to the next
    rush: float  # the most that the rush hour adds to an ordinary link, as a share of its free-flow time
    drift: float  # the standard deviation of the log of an ordinary link's time
    memory: float  # the seconds over which that drift is forgotten
    noise: float  # of the log of a single reading
    incidents: float  # on an ordinary link, a day
    holding: float  # the most often that a sensor repeats its last reading
    coverage: float  # the share of the readings that is there

    @staticmethod
    def draw(rng: np.random.Generator, coverage: float) -> Traffic:
        return Traffic(
            block=rng.uniform(200, 1000),
            rush=rng.uniform(0.1, 0.8),
            drift=rng.uniform(0.1, 0.3),
            memory=rng.uniform(900, 3600),
            noise=rng.uniform(0.02, 0.15),
            incidents=rng.uniform(0.05, 0.5),
            holding=rng.uniform(0, 0.9),
            coverage=coverage,
        )


ORDINARY = Traffic(500.0, 0.5, 0.2, 1800.0, 0.06, 0.25, 0.4, 0.95)


def generate_city(
    seed: int = 0, side: int = 10, days: int = 14, trips: int = 3000, cities: int = 1, step: float = 300.0
) -> City:
    """A city of `side` by `side` junctions, read every `step` seconds.

    Several `cities` lie apart in one network. They differ in scale, in traffic and in how densely they are read.
    """
    rng = np.random.default_rng([seed, 0])
    times = START + np.arange(0, days * DAY, step)
    parts = []
    for city in range(cities):
        traffic = ORDINARY if cities == 1 else Traffic.draw(rng, COVERAGES[city % len(COVERAGES)])
        ends, places, free_seconds = _streets(rng, side, traffic.block)
        district = ends[0] // side // DISTRICT * side + ends[0] % side // DISTRICT
        district = np.unique(district, return_inverse=True)[1]
        read = _read(rng, traffic, free_seconds, district, times, step)
        parts.append((ends.T + city * side**2, places + city * side * 1200.0, free_seconds, *read))
    ends, places, free_seconds, counts, time, seconds = map(np.concatenate, zip(*parts, strict=True))

    row = np.arange(len(ends))
    links = Links(
        Roads.of(ends[:, 0], ends[:, 1], len(places)),
        junction_names=pa.array([f"J{junction}" for junction in range(len(places))], TEXT),
        names=pa.array([f"L{link}" for link in row], TEXT),
        row=row,
        columns=(),
        features=np.zeros((len(row), 0)),
        free_seconds=free_seconds,
        metres=np.full(len(row), np.nan),
        places=places,
    )
    readings = Readings(Feed(pointers(counts), time, seconds, seconds, np.zeros((len(time), 0), np.float32)))
    return City(links, readings, draw_trips(links, readings, trips, seed), (f"Generated with seed {seed}. {BY_DAY}",))


def _streets(rng: np.random.Generator, side: int, block: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[2, L] the links' junctions, [J, 2] the junctions' places in metres, and [L] free-flow seconds."""
    grid = np.arange(side**2).reshape(side, side)
    places = block * (np.column_stack(np.divmod(grid.ravel(), side)) + rng.uniform(-0.3, 0.3, (side**2, 2)))
    source = np.append(grid[:, :-1], grid.T[:, :-1])
    target = np.append(grid[:, 1:], grid.T[:, 1:])
    street = np.arange(2 * side).repeat(side - 1)
    main = street % side % 4 == 1
    # Only side streets across are ever one-way or missing, so that every junction can reach every other.
    whole = main | (street < side)
    speed = np.where(main, 55.0, 35.0) / 3.6 * rng.uniform(0.85, 1.15, len(street))
    seconds = (np.hypot(*(places[source] - places[target]).T) / speed).round(1)
    kept = np.tile(whole, 2) | (rng.random(2 * len(street)) > 0.15)
    ends = np.array([np.append(source, target), np.append(target, source)])
    return ends[:, kept], places.round(), np.tile(seconds, 2)[kept]


@kernel
def _drift(rng: np.random.Generator, steps: int, kept: float) -> np.ndarray:
    """A series of unit variance that keeps this share of itself from one step to the next."""
    series = rng.standard_normal(steps)
    for step in range(1, steps):
        series[step] = kept * series[step - 1] + np.sqrt(1 - kept**2) * series[step]
    return series


@kernel
def _read(
    rng: np.random.Generator, traffic: Traffic, free: np.ndarray, district: np.ndarray, times: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[L] how many readings each link has, and [R] their times and seconds."""
    hour = times % DAY / HOUR
    working = (times - START) // DAY % 7 < 5
    morning = np.exp(-(((hour - 8) / 1.2) ** 2)) * working
    evening = np.exp(-(((hour - 16.5) / 1.7) ** 2)) * (0.3 + 0.7 * working)
    shared = [_drift(rng, len(times), np.exp(-step / (2 * traffic.memory))) for _ in range(district.max() + 1)]

    counts = np.zeros(len(free), dtype=np.int64)
    stamps = np.empty(len(free) * len(times))
    seconds = np.empty(len(stamps), dtype=np.float32)
    size = 0
    for link in range(len(free)):
        busy = traffic.rush * (rng.exponential() * morning + rng.exponential() * evening)
        drift = _drift(rng, len(times), np.exp(-step / (traffic.memory * rng.lognormal(0.0, 0.6))))
        drift = traffic.drift * rng.lognormal(0.0, 0.4) * (0.9 * drift + 0.4 * shared[district[link]])
        incidents = traffic.incidents * rng.exponential() * step / DAY
        holding = traffic.holding * rng.random()
        jam = 0.0
        reading = free[link]
        for i, time in enumerate(times):
            jam *= np.exp(-step / 1500)
            if rng.random() < incidents * (1 + 3 * busy[i]):
                jam += 3 * rng.exponential()
            if rng.random() >= holding:
                unusual = drift[i] * (1 + 0.5 * busy[i]) + traffic.noise * rng.standard_normal()
                reading = np.ceil(free[link] * (1.15 + busy[i] + jam) * np.exp(unusual))
            if rng.random() < traffic.coverage:
                stamps[size] = time
                seconds[size] = reading
                counts[link] += 1
                size += 1
    return counts, stamps[:size], seconds[:size]


def write_city(city: City, folder: str | os.PathLike[str]) -> None:
    """Save a generated city as the three tables that a user would bring."""
    links = city.links
    junctions = links.junction_names
    source, target = links.roads[:2]
    assert links.places is not None
    columns = {"link": links.names, "source": junctions.take(source), "target": junctions.take(target)}
    columns["free_seconds"] = links.free_seconds
    columns |= zip(PLACES, np.hstack([links.places[source], links.places[target]]).T, strict=True)
    write_tables([pa.table(columns)], Path(folder, "links.csv"))
    write_tables(_reading_tables(city), Path(folder, "readings.parquet"))

    origin, destination, departure = city.trips.journeys
    columns = {"trip": city.trips.names, "origin": junctions.take(origin), "destination": junctions.take(destination)}
    columns |= {"time": departure.astype("datetime64[s]"), "split": np.array(SPLITS)[city.trips.split]}
    write_tables([pa.table(columns)], Path(folder, "trips.csv"))


def _reading_tables(city: City) -> Iterator[pa.Table]:
    feed = city.readings.feed
    for first in range(0, len(feed.time), BATCH_ROWS):
        rows = np.arange(first, min(first + BATCH_ROWS, len(feed.time)))
        link = city.links.names.take(feed.ptr.searchsorted(rows, "right") - 1)
        yield pa.table({"time": feed.time[rows].astype("datetime64[s]"), "link": link, "seconds": feed.seconds[rows]})
