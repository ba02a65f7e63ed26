"""What a trip knows of each link when it departs: the usual cost, and the readings from strictly before then."""

from typing import NamedTuple

import numpy as np

from dagplan.core.jit import inlined, kernel
from dagplan.core.schema import Column
from dagplan.roads.network import HOUR, Feed, Roads, first_from
from dagplan.roads.usual import EVIDENCE, LEVEL, PERSISTENCE, SPREAD, TYPICAL, Usual, slot_of

OLDEST = 3 * HOUR  # an older reading says nothing of the traffic now
MOST_READINGS = 36  # of one link that are looked at

USUAL = "usual cost"  # at the time when the trip usually gets there
CHANGE = "change from usual"  # a rough forecast: the latest reading's, fading with its age
# These are free of units and of order one, so that a model carries over from one city to another.
SIGNALS = (
    # Logs of a ratio to the usual cost, and 0 where there is nothing to say:
    "latest reading",
    "second latest reading",
    "third latest reading",
    "mean of 20 minutes",
    "mean of an hour",
    "mean of 3 hours",
    "lowest of an hour",
    "highest of an hour",
    "latest at its source",
    "latest at its target",
    "latest on the trip",
    "usual cost now",
    "usual cost, any hour",
    # The rest:
    "age of reading",
    "readings seen",
    "reading repeats",  # as when a sensor has seen no vehicle since
    "time ahead",
    "usual skew",
    "usual spread",
    "usual persistence",
    "usual doubt",
)
COLUMNS = (Column(USUAL), Column(CHANGE), *(Column(name, raw=True) for name in SIGNALS))
(
    _USUAL, _CHANGE, _LATEST, _, _, _SHORT, _MEDIUM, _LONG, _LOWEST, _HIGHEST, _AT_SOURCE, _AT_TARGET, _ON_TRIP,
    _NOW, _LEVEL, _AGE, _SEEN, _REPEATS, _AHEAD, _SKEW, _SPREAD, _PERSISTENCE, _DOUBT, _LIVE,
) = range(len(COLUMNS) + 1)  # fmt: skip


class Moment(NamedTuple):
    departure: float
    offset: float  # of the local clock
    seen_until: float  # at most the departure


@kernel
def link_columns(
    roads: Roads, feed: Feed, usual: Usual, links: np.ndarray, ahead: np.ndarray, moment: Moment, around: np.ndarray
) -> np.ndarray:
    """[len(links), *] `COLUMNS` and then the latest live features, for one trip's distinct links.

    `ahead` is the usual seconds from the departure to each link. `around` [J, 2] is room to work in: zeros, and
    left so.
    """
    table = np.zeros((len(links), _LIVE + feed.features.shape[1]))
    local = moment.departure + moment.offset
    for i, link in enumerate(links):
        row = table[i]
        now = _usual_at(usual.cost, link, local)
        then = _usual_at(usual.cost, link, local + ahead[i])
        age = _look_back(feed, usual.cost, link, now, moment, row)
        fading = usual.traits[PERSISTENCE, link] * np.exp(-(age + ahead[i]) / HOUR)
        row[_USUAL] = then
        row[_CHANGE] = then * np.expm1(row[_LATEST] * min(max(fading, 0.0), 1.0))
        row[_NOW] = _log(now / then)
        row[_LEVEL] = _log(usual.traits[LEVEL, link] / then)
        row[_AGE] = _log(1 + age / 600)
        row[_AHEAD] = _log(1 + ahead[i] / 600)
        row[_SKEW] = usual.traits[TYPICAL, link]
        row[_SPREAD] = usual.traits[SPREAD, link]
        row[_PERSISTENCE] = usual.traits[PERSISTENCE, link]
        row[_DOUBT] = 1 / np.sqrt(1 + usual.traits[EVIDENCE, link])
    _look_around(roads, links, table, around)
    return table


@inlined
def _log(ratio: float) -> float:
    return np.log(np.float32(min(max(ratio, 0.05), 20.0)))


@inlined
def _usual_at(cost: np.ndarray, link: int, local: float) -> float:
    """On the straight line between the middles of two hours."""
    share = (local / HOUR - 0.5) % 1
    return (1 - share) * cost[slot_of(local - HOUR / 2), link] + share * cost[slot_of(local + HOUR / 2), link]


@inlined
def _look_back(feed: Feed, usual: np.ndarray, link: int, now: float, moment: Moment, row: np.ndarray) -> float:
    """Fill in what the link's own readings say, where `now` is its usual cost. Returns the age of the latest."""
    stop = first_from(feed.ptr, feed.time, link, moment.seen_until)
    most = min(stop - feed.ptr[link], MOST_READINGS)
    count = 0
    total = 0.0
    lowest = np.inf
    highest = 0.0
    while count < most and moment.departure - feed.time[stop - 1 - count] <= OLDEST:
        time = feed.time[stop - 1 - count]
        cost = feed.cost[stop - 1 - count]
        if count < 3:
            row[_LATEST + count] = _log(cost / now)
        ratio = cost / usual[slot_of(time + moment.offset), link]
        total += ratio
        count += 1
        if moment.departure - time <= HOUR / 3:
            row[_SHORT] = total / count
        if moment.departure - time <= HOUR:
            row[_MEDIUM] = total / count
            lowest = min(lowest, ratio)
            highest = max(highest, ratio)
    if count == 0:
        row[_LIVE:] = np.nan
        return OLDEST

    age = moment.departure - feed.time[stop - 1]
    row[_LONG] = _log(total / count)
    if age <= HOUR / 3:
        row[_SHORT] = _log(row[_SHORT])
    if age <= HOUR:
        row[_MEDIUM] = _log(row[_MEDIUM])
        row[_LOWEST] = _log(lowest)
        row[_HIGHEST] = _log(highest)
    row[_SEEN] = np.sqrt(count / MOST_READINGS)
    row[_REPEATS] = count > 1 and feed.cost[stop - 1] == feed.cost[stop - 2]
    for feature in range(feed.features.shape[1]):
        row[_LIVE + feature] = feed.features[stop - 1, feature]
    return age


@kernel
def _look_around(roads: Roads, links: np.ndarray, table: np.ndarray, around: np.ndarray) -> None:
    """Fill in the mean latest reading of the trip's other links: those at either end, and all of them."""
    total = 0.0
    count = 0.0
    for i, link in enumerate(links):
        seen = table[i, _SEEN] > 0
        total += table[i, _LATEST]
        count += seen
        for junction in (roads.source[link], roads.target[link]):
            around[junction, 0] += table[i, _LATEST]
            around[junction, 1] += seen
    # The 1 that is added to each count draws a few readings towards the usual.
    for i, link in enumerate(links):
        seen = table[i, _SEEN] > 0
        table[i, _ON_TRIP] = total / (count + 1)
        for column, junction in ((_AT_SOURCE, roads.source[link]), (_AT_TARGET, roads.target[link])):
            table[i, column] = (around[junction, 0] - table[i, _LATEST]) / (around[junction, 1] - seen + 1)
    for link in links:
        for junction in (roads.source[link], roads.target[link]):
            around[junction, 0] = 0.0
            around[junction, 1] = 0.0
