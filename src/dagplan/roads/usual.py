"""What each link usually costs, by hour and kind of day.

A link's own readings are few and noisy, above all in a fleet's log. So each figure is drawn towards a broader one:
an hour's towards the hours around it, those towards the link's level times the whole city's profile, and the level
towards what the link's free-flow time or length suggests.
"""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import inlined, kernel
from dagplan.roads.network import DAY, HOUR, Feed, Links, Readings, Zone, first_from

SLOTS = 48  # the hours of a weekday, then those of a weekend day
FOLDS = 6  # a training trip's usual times leave out every sixth day, its own among them
CAP = 12.0  # times a link's median: a reading counts for no more
# What each broader figure weighs, in hours of readings.
CITY_WEIGHT = 20.0
LINK_WEIGHT = 3.0
RUSH_WEIGHT = 0.3
SIZE_WEIGHT = 0.2
STEADY_READINGS = 24  # in the day before a sensor stops
SILENT_DAYS = 3
UNREAD_SECONDS = 60.0  # of every link, when nothing at all is known
TRAITS = ("level", "seconds", "evidence", "typical", "spread", "persistence")
LEVEL, SECONDS, EVIDENCE, TYPICAL, SPREAD, PERSISTENCE = range(len(TRAITS))


class Usual(NamedTuple):
    """All are float32, and costs are above 0."""

    cost: np.ndarray  # [SLOTS, L]
    # [len(TRAITS), L]: over all hours, the mean cost and time, and the hours of readings behind them; then, of the log
    # of a reading over the usual cost, the mean, the root mean square, and the share that is left ten minutes later
    traits: np.ndarray


@inlined
def slot_of(local: float) -> int:
    """The slot of a time on the local clock. Day 0 was a Thursday."""
    hour = int(np.floor(local / HOUR))
    weekend = (hour // 24 + 3) % 7 >= 5
    return hour % 24 + 24 * weekend


@kernel
def fold_of(local: np.ndarray) -> np.ndarray:
    return np.floor(local / DAY).astype(np.int64) % FOLDS


def fit_usual(
    links: Links, readings: Readings, until: float, without: int = -1, priors: np.ndarray | None = None
) -> Usual:
    """From the readings before `until`, less those on the days of the fold `without`.

    `priors` [2, L] is the cost and the time of each link until it is read; by default they go by the other links.
    """
    feed = readings.feed
    sums, weights, seconds = _hourly_sums(feed, readings.zone, until, without)
    evidence = weights.sum(axis=1)
    mean = sums.sum(axis=1) / np.maximum(evidence, 1e-9)
    if priors is None:
        priors = np.array([_prior(links, means, evidence > 0) for means in (mean, seconds)])
    floor = 1e-3 * (np.median(mean[mean > 0]) if mean.any() else 1.0)
    mean = np.maximum(mean, floor)

    profile = ((sums / mean[:, None]).sum(axis=0) + CITY_WEIGHT) / (weights.sum(axis=0) + CITY_WEIGHT)
    profile = np.maximum(profile, 1e-3)
    level = (sums @ (1 / profile) + SIZE_WEIGHT * priors[0]) / (evidence + SIZE_WEIGHT)
    level = np.maximum(level, floor)

    # Some links feel the city's rush hours more than others.
    rush = profile - profile @ weights.sum(axis=0) / max(weights.sum(), 1e-9)
    rush = rush * weights.any()
    feeling = (sums @ rush / level - weights @ (profile * rush)) / (weights @ rush**2 + RUSH_WEIGHT)
    cost = np.maximum(profile + feeling[:, None] * rush, profile / 2, dtype=np.float32)
    cost *= level[:, None]

    around = _hours_around()
    cost *= ((sums / cost) @ around + LINK_WEIGHT) / (weights @ around + LINK_WEIGHT)
    cost = np.ascontiguousarray(cost.T)
    habits = _habits(feed, readings.zone, until, without, cost)
    silent, last = _fallen_silent(feed, until)
    cost[:, silent] = np.clip(last, level[silent] / 2, level[silent] * 2)
    seconds = np.where(evidence > 0, seconds, priors[1])
    return Usual(cost, np.array([level, seconds, evidence, *habits], dtype=np.float32))


def _fallen_silent(feed: Feed, until: float) -> tuple[np.ndarray, np.ndarray]:
    """The links whose sensors reported steadily and then stopped, days before the feed did; and their last costs.

    A trip pays a link's last reading where none follows, so that is what such a link usually costs from then on.
    """
    stop = stops_before(feed, until)
    read = np.flatnonzero(stop - feed.ptr[:-1] >= STEADY_READINGS)
    last = feed.time[stop[read] - 1]
    steady = last - feed.time[stop[read] - STEADY_READINGS] <= DAY
    silent = read[steady & (last < last.max(initial=-np.inf) - SILENT_DAYS * DAY)]
    return silent, feed.cost[stop[silent] - 1]


@kernel
def stops_before(feed: Feed, until: float) -> np.ndarray:
    """[L] the position after each link's last reading before `until`."""
    stop = np.empty(len(feed.ptr) - 1, dtype=np.int64)
    for link in range(len(stop)):
        stop[link] = first_from(feed.ptr, feed.time, link, until)
    return stop


def prior_from(links: Links, usual: Usual, known: np.ndarray) -> np.ndarray:
    """The `priors` of `fit_usual`, judged by the `known` links."""
    return np.array([_prior(links, usual.traits[trait], known) for trait in (LEVEL, SECONDS)])


def _prior(links: Links, means: np.ndarray, read: np.ndarray) -> np.ndarray:
    """[L] what a link with no readings is taken for, judged by its size and the `means` of those that were `read`."""
    prior = np.full(len(links), np.median(means[read]) if read.any() else UNREAD_SECONDS)
    for size, unread in ((links.metres, 3.6 / 40), (links.free_seconds, 1.0)):  # Unread, a city moves at 40 km/h.
        sized = size >= 0
        alike = read & (size > 0)
        factor = np.median(means[alike] / size[alike]) if alike.any() else unread
        prior[sized] = factor * size[sized]
    return prior


def _hours_around() -> np.ndarray:
    """[SLOTS, SLOTS] how much a reading in one slot counts for another."""
    slots = np.arange(SLOTS)
    apart = np.abs((slots[:, None] - slots + 12) % 24 - 12)
    same_kind = slots[:, None] // 24 == slots // 24
    return (np.exp(-0.5 * apart**2) * np.where(same_kind, 1.0, 0.3)).astype(np.float32)


@inlined
def _local(zone: Zone, time: float) -> float:
    period = 0
    while period < len(zone.changes) and zone.changes[period] <= time:
        period += 1
    return time + zone.offsets[period]


@kernel
def _counted(feed: Feed, zone: Zone, link: int, until: float, without: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the link's readings that count, and their times on the local clock."""
    first = feed.ptr[link]
    local = np.empty(first_from(feed.ptr, feed.time, link, until) - first)
    for i in range(len(local)):
        local[i] = _local(zone, feed.time[first + i])
    kept = np.flatnonzero(fold_of(local) != without)
    return first + kept, local[kept]


@kernel
def _hourly_sums(feed: Feed, zone: Zone, until: float, without: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[L, SLOTS] the weighted sum of the costs and the sum of the weights, and [L] the mean seconds.

    Readings within one hour of one day say much the same, so together they weigh less than 1.
    """
    links = len(feed.ptr) - 1
    sums = np.zeros((links, SLOTS), np.float32)
    weights = np.zeros((links, SLOTS), np.float32)
    seconds = np.zeros(links)
    for link in range(links):
        readings, local = _counted(feed, zone, link, until, without)
        if len(readings) == 0:
            continue
        costs = _capped(feed.cost[readings])
        seconds[link] = _capped(feed.seconds[readings]).mean()
        total = 0.0
        count = 0
        for i in range(len(readings)):
            total += costs[i]
            count += 1
            if i + 1 == len(readings) or np.floor(local[i + 1] / HOUR) != np.floor(local[i] / HOUR):
                sums[link, slot_of(local[i])] += total / (count + 1)
                weights[link, slot_of(local[i])] += count / (count + 1)
                total = 0.0
                count = 0
    return sums, weights, seconds


@kernel
def _capped(values: np.ndarray) -> np.ndarray:
    """One closure or faulty sensor must not make a link usually slow."""
    middle = np.median(values[:: 1 + len(values) // 64])
    if middle == 0:
        return values
    return np.minimum(values, np.float32(CAP * middle))


@kernel
def _habits(feed: Feed, zone: Zone, until: float, without: int, usual: np.ndarray) -> np.ndarray:
    """[3, L] the last three of `Usual.traits`."""
    links = len(feed.ptr) - 1
    habits = np.empty((3, links))
    for link in range(links):
        readings, local = _counted(feed, zone, link, until, without)
        own = usual[:, link].copy()
        unusual = np.empty(len(readings))
        for i, reading in enumerate(readings):
            unusual[i] = np.log(min(max(feed.cost[reading] / own[slot_of(local[i])], 0.1), 10.0))
        # Each starts as if from a few readings of an ordinary link.
        habits[0, link] = unusual.sum() / (len(readings) + 5)
        habits[1, link] = np.sqrt(((unusual**2).sum() + 0.3) / (len(readings) + 5))
        shared = 0.25
        square = 0.5
        later = 0
        for i in range(len(readings)):
            while later < len(readings) and local[later] < local[i] + 600:
                later += 1
            if later < len(readings) and local[later] <= local[i] + 1800:
                shared += unusual[i] * unusual[later]
                square += unusual[i] ** 2
        habits[2, link] = shared / square
    return habits
