"""A road network, its readings and its trips, as arrays that kernels can take.

Links are directed: a two-way road is two of them. Times are float64 seconds from 1970, in UTC if the tables state
offsets and otherwise as they were written.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dagplan.core.jit import inlined
from dagplan.core.packed import pointers
from dagplan.core.schema import Column

HOUR = 3600.0
DAY = 24 * HOUR
TIMELY = HOUR  # a reading observes what a link cost at most this long before it
MAX_ROWS = 20_000_000  # of links, and of trips


class Roads(NamedTuple):
    """The shape of a network of L links between J junctions."""

    source: np.ndarray  # [L] int32
    target: np.ndarray  # [L] int32
    out_ptr: np.ndarray  # [J + 1]: the links that leave junction u are out_links[out_ptr[u]:out_ptr[u + 1]]
    out_links: np.ndarray  # [L] int32
    in_ptr: np.ndarray  # [J + 1]
    in_links: np.ndarray  # [L] int32

    @staticmethod
    def of(source: np.ndarray, target: np.ndarray, junctions: int) -> Roads:
        return Roads(
            source.astype(np.int32),
            target.astype(np.int32),
            pointers(np.bincount(source, minlength=junctions)),
            source.argsort(kind="stable").astype(np.int32),
            pointers(np.bincount(target, minlength=junctions)),
            target.argsort(kind="stable").astype(np.int32),
        )

    @property
    def junctions(self) -> int:
        return len(self.out_ptr) - 1

    def reversed(self) -> Roads:
        return Roads(self.target, self.source, self.in_ptr, self.in_links, self.out_ptr, self.out_links)


class Feed(NamedTuple):
    """R readings, by link and then by time. Those of link l are at ptr[l]:ptr[l + 1]."""

    ptr: np.ndarray  # [L + 1] int64
    time: np.ndarray  # [R] float64
    seconds: np.ndarray  # [R] float32
    cost: np.ndarray  # [R] float32; the very array `seconds` where the readings have no cost of their own
    features: np.ndarray  # [R, live features] float32


class Zone(NamedTuple):
    """The local clock, which is `offsets[i]` seconds ahead from the time `changes[i - 1]` on."""

    changes: np.ndarray  # [C] float64
    offsets: np.ndarray  # [C + 1] float64

    def local(self, time: Any) -> Any:
        return time + self.offsets[self.changes.searchsorted(time, "right")]


NO_ZONE = Zone(np.zeros(0), np.zeros(1))


@dataclass(frozen=True, eq=False)
class Links:
    roads: Roads
    junction_names: pa.Array  # [J]
    names: pa.Array  # [L] the `link` column, or else the row's number
    row: np.ndarray  # [L] position in the links table, which both ways of a two-way road share
    columns: tuple[Column, ...]
    features: np.ndarray  # [L, len(columns)] float32
    free_seconds: np.ndarray  # [L] the time on an empty road; NaN where it is not known
    metres: np.ndarray  # [L] NaN where it is not known
    places: np.ndarray | None = None  # [J, 2] east and north, on one scale
    named: bool = True  # whether the table has a `link` column

    def __len__(self) -> int:
        return len(self.row)


@dataclass(frozen=True, eq=False)
class Readings:
    feed: Feed
    columns: tuple[Column, ...] = ()
    unit: str = "seconds"  # what results are given in: "seconds", "minutes" or "cost"
    zone: Zone = NO_ZONE
    zoned: bool = False  # whether the times state their offset from UTC

    @property
    def timed(self) -> bool:
        """Whether a link's cost is the time that it takes."""
        return self.unit != "cost"

    @property
    def scale(self) -> float:
        """The factor from `feed.cost` to the user's unit."""
        return 1 / 60 if self.unit == "minutes" else 1.0


class Journeys(NamedTuple):
    """Where and when T trips go."""

    origin: np.ndarray  # [T] int32 junctions
    destination: np.ndarray  # [T] int32
    departure: np.ndarray  # [T] float64

    def take(self, trips: np.ndarray) -> Journeys:
        return Journeys(self.origin[trips], self.destination[trips], self.departure[trips])

    def each(self) -> Iterator[tuple[int, int, int, float]]:
        """Each trip's stamp for a search, which counts from 1, then its origin, destination and departure."""
        return zip(count(1), self.origin.tolist(), self.destination.tolist(), self.departure.tolist())


@dataclass(frozen=True, eq=False)
class Trips:
    names: pa.Array  # [T]
    journeys: Journeys
    split: np.ndarray  # [T] a position in `SPLITS`
    columns: tuple[Column, ...]
    features: np.ndarray  # [T, len(columns)] float32

    def __len__(self) -> int:
        return len(self.split)

    @property
    def time(self) -> np.ndarray:
        return self.journeys.departure


@dataclass(frozen=True, eq=False)
class City:
    links: Links
    readings: Readings
    trips: Trips
    notes: tuple[str, ...] = ()


class Routes(NamedTuple):
    """One route for each trip: trip t takes `links[ptr[t]:ptr[t + 1]]`."""

    ptr: np.ndarray
    links: np.ndarray

    @property
    def trip(self) -> np.ndarray:
        """The trip of each of `links`."""
        return np.repeat(np.arange(len(self.ptr) - 1), np.diff(self.ptr))

    def of_trip(self, trip: int) -> Routes:
        links = self.links[self.ptr[trip] : self.ptr[trip + 1]]
        return Routes(np.array([0, len(links)]), links)


@inlined
def first_from(ptr: np.ndarray, times: np.ndarray, link: int, moment: float) -> int:
    """The position of the link's first reading at or after `moment`, or `ptr[link + 1]` if it has none.

    A trip that departs then sees the readings before this one.
    """
    low = ptr[link]
    high = ptr[link + 1]
    while low < high:
        middle = (low + high) >> 1
        if times[middle] < moment:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def paid_at(ptr: np.ndarray, times: np.ndarray, link: int, moment: float) -> int:
    """The reading that a trip pays on getting to the link: the first from `moment` on, or else the last; or -1."""
    if ptr[link] == ptr[link + 1]:
        return -1
    return min(first_from(ptr, times, link, moment), ptr[link + 1] - 1)
