"""Trips: read from their table or drawn at random, and split by time."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.core.schema import SPLITS
from dagplan.roads.links import hold_limited, labels_of, number_ids
from dagplan.roads.network import DAY, Feed, Journeys, Links, Readings, Roads, Trips, Zone
from dagplan.roads.readings import find_junctions, zone_of
from dagplan.roads.search import Rule, reachable, shortest_routes
from dagplan.roads.sheets import Choices, Table, read_stamps
from dagplan.tables.cells import read_splits
from dagplan.tables.features import Features
from dagplan.tables.labels import Labels
from dagplan.tables.nodes import row_of_each
from dagplan.tables.rows import Rows, quoted
from dagplan.tables.stamps import StampError
from dagplan.tables.text import TEXT

NEAREST_JUNCTIONS = 1000  # a drawn trip ends at one of so many, by the number of links from its origin
BY_DAY = "Split by day: the last 20% of the days test, and the 10% before them validate."


def read_trips(
    table: Table, links: Links, readings: Readings, choices: Choices, notes: list[str]
) -> tuple[Trips, Readings]:
    """The trips, and the readings with the trips' local clock if they are empty and so have none."""
    roles = table.roles
    rows = hold_limited(table, [])
    junctions = labels_of(links.junction_names)
    origin = find_junctions(junctions, rows, roles["origin"])
    destination = find_junctions(junctions, rows, roles["destination"])
    rows.refuse(np.asarray(rows[roles["time"]].is_null()), roles["time"], "is not a time")
    try:
        time, offsets = read_stamps(rows.text(roles["time"]).combine_chunks(), choices.date_format)
    except StampError as error:
        raise rows.fault(error.at, roles["time"], str(error)) from None
    if not len(readings.feed.time):
        if offsets is not None:
            readings = replace(readings, zone=zone_of(table, time, offsets), zoned=True)
    elif readings.zoned != (offsets is not None):
        raise InputError(
            f"{table.sheet.title}: of the trips and the readings, only one states how far its times are from UTC, "
            "so they cannot be compared. Write both in the same way."
        )

    journeys = Journeys(origin, destination, time)
    cut_off = _without_route(links.roads, readings.feed, journeys)
    if cut_off is not None:
        start = quoted(links.junction_names[origin[cut_off]].as_py())
        raise rows.fault(cut_off, roles["destination"], f"has no route to it from {start}")

    names = pa.array(np.arange(len(rows))).cast(TEXT)
    if "trip" in roles:
        labels = Labels()
        row_of_each(rows, roles["trip"], number_ids(labels, rows, roles["trip"], add=True), len(labels))
        names = labels.texts
    split = split_by_day(time, readings.zone)
    notes.insert(0, BY_DAY)
    if "split" in roles:
        try:
            split = _read_splits(rows, roles, time)
            notes[0] = "Split by the split column."
        except InputError as error:
            if choices.scoring:
                raise
            notes.append(f"Ignored the splits. {error}")
    features = Features(rows, table.features, notes)
    return Trips(names, journeys, split, features.columns, features(rows)), readings


def _without_route(roads: Roads, feed: Feed, journeys: Journeys) -> int | None:
    """The first trip that has no route. Most can pass by way of one junction, and need no search of their own."""
    origin, destination, _ = journeys
    hub = int(np.bincount(origin).argmax())
    leads_to_hub = np.isin(origin, reachable(roads.reversed(), hub, roads.junctions))
    follows_hub = np.isin(destination, reachable(roads, hub, roads.junctions))
    doubtful = np.flatnonzero(~(leads_to_hub & follows_hub) & (origin != destination))
    lengths = [np.ones(len(roads.source), np.float32)] * len(doubtful)
    routes = shortest_routes(roads, feed, Rule.GIVEN, lengths, journeys.take(doubtful))
    failed = doubtful[np.diff(routes.ptr) == 0]
    return int(failed[0]) if len(failed) else None


def _read_splits(rows: Rows, roles: dict[str, int], time: np.ndarray) -> np.ndarray:
    split = read_splits(rows, roles["split"])
    rows.refuse(split < 0, roles["split"], "is not train, val or test")
    for earlier, later in ((0, 1), (0, 2), (1, 2)):
        last = int(np.where(split == earlier, time, -np.inf).argmax())
        early = (split == later) & (split[last] == earlier) & (time <= time[last])
        if early.any():
            problem = (
                f"is the time of a {SPLITS[later]} trip, and not after that of the {SPLITS[earlier]} trip in "
                f"{rows.sheet.place(rows.row(last))}. The splits overlap in time, so the model would be scored on "
                "traffic that it has seen. Put train before val before test, or remove the split column"
            )
            rows.refuse(early, roles["time"], problem)
    return split


def split_by_day(time: np.ndarray, zone: Zone) -> np.ndarray:
    """[T] positions in `SPLITS`. With fewer than three days the departures themselves are shared out."""
    periods, period = np.unique(zone.local(time) // DAY, return_inverse=True)
    if len(periods) < 3:
        periods, period = np.unique(time, return_inverse=True)
    if len(periods) < 3:
        return np.zeros(len(time), dtype=np.int8)
    test = len(periods) - max(1, round(0.2 * len(periods)))
    val = test - max(1, round(0.1 * len(periods)))
    return np.digitize(period, [val, test]).astype(np.int8)


def draw_trips(links: Links, readings: Readings, count: int, seed: int) -> Trips:
    """Trips in order of time, each at the time of some reading. Every one has a route."""
    roads = links.roads
    starts = np.unique(roads.source[roads.source != roads.target])
    if not len(starts) or not len(readings.feed.time):
        raise InputError("With no trips table, trips are drawn at random. That needs readings, and links to take.")
    rng = np.random.default_rng([seed, 1])
    origin = rng.choice(starts, count)
    destination = np.empty_like(origin)
    for trip, start in enumerate(origin):
        nearest = reachable(roads, int(start), NEAREST_JUNCTIONS)
        destination[trip] = nearest[rng.integers(1, len(nearest))]
    time = np.sort(rng.choice(readings.feed.time, count))
    names = pa.array(np.arange(count)).cast(TEXT)
    journeys = Journeys(origin, destination, time)
    return Trips(names, journeys, split_by_day(time, readings.zone), (), np.zeros((count, 0)))


def first_held_out(trips: Trips, zone: Zone) -> float:
    """Where the training days end: at the midnight before the first trip that validates or tests."""
    first = trips.time[trips.split > 0].min(initial=np.inf)
    training = trips.time[trips.split == 0]
    if first == np.inf or not len(training):
        return first
    midnight = first - zone.local(first) % DAY
    if midnight > training.max():
        return midnight
    return first
