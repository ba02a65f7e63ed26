"""Reading the readings table, which may be too large to hold as text."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, listing
from dagplan.core.jit import kernel
from dagplan.core.packed import pointers
from dagplan.core.schema import Column
from dagplan.roads.links import labels_of, number_ids
from dagplan.roads.network import NO_ZONE, Feed, Links, Readings, Zone
from dagplan.roads.sheets import Table, check_amounts, read_stamps
from dagplan.tables.cells import Survey
from dagplan.tables.features import Features
from dagplan.tables.labels import Labels
from dagplan.tables.rows import Rows, hold, quoted
from dagplan.tables.stamps import StampError

UNITS = {"seconds": 1.0, "minutes": 60.0}
SORTED_TOGETHER = 8192  # readings, or those of one link if it has more
MOST_CLOCK_CHANGES = 200


class LinkFinder:
    """Finds the link that each reading is about."""

    def __init__(self, table: Table, links: Links) -> None:
        self.roles = table.roles
        self.roads = links.roads
        self.by_ends = "source" in self.roles and "target" in self.roles
        self.by_name = "link" in self.roles and links.named
        if "link" in self.roles and not (links.named or self.by_ends):
            raise InputError(f"{table.sheet.title} names its links, but the links table has no link column.")
        if not (self.by_name or self.by_ends):
            raise InputError(f"{table.lacks('link')} Or give each reading a source and a target.")
        self.names = labels_of(links.names)
        self.junctions = labels_of(links.junction_names)
        rows = links.row.max() + 1
        self.way_back = np.full(len(links), -1, dtype=np.int32)
        self.way_back[links.row[rows:]] = np.arange(rows, len(links))
        pairs = self._pair(self.roads.source, self.roads.target)
        self.pairs, self.first, self.parallel = np.unique(pairs, return_index=True, return_counts=True)

    def _pair(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        return source.astype(np.int64) * self.roads.junctions + target

    def __call__(self, rows: Rows) -> np.ndarray:
        """[len(rows)] int32. With no source and target it is the way that the links table states."""
        roles = self.roles
        if self.by_name:
            link = number_ids(self.names, rows, roles["link"])
            rows.refuse(link < 0, roles["link"], "is not a link of the links table")
            if not self.by_ends:
                return link
        source = find_junctions(self.junctions, rows, roles["source"])
        target = find_junctions(self.junctions, rows, roles["target"])
        if self.by_name:
            link = np.where((self.roads.source[link] != source) & (self.way_back[link] >= 0), self.way_back[link], link)
            elsewhere = (self.roads.source[link] != source) | (self.roads.target[link] != target)
            rows.refuse(elsewhere, roles["link"], "does not lead from this source to this target")
            return link
        pair = self._pair(source, target)
        found = np.minimum(self.pairs.searchsorted(pair), len(self.pairs) - 1)
        rows.refuse(self.pairs[found] != pair, roles["target"], "has no link to it from this source")
        problem = "has several links to it from this source. Say which in a link column"
        rows.refuse(self.parallel[found] > 1, roles["target"], problem)
        return self.first[found].astype(np.int32)


def find_junctions(junctions: Labels, rows: Rows, column: int) -> np.ndarray:
    found = number_ids(junctions, rows, column)
    rows.refuse(found < 0, column, "is not a junction of the links table")
    return found


def no_readings(links: Links, columns: tuple[Column, ...], unit: str) -> Readings:
    nothing = np.zeros(0, np.float32)
    feed = Feed(np.zeros(len(links) + 1, np.int64), np.zeros(0), nothing, nothing, nothing.reshape(0, len(columns)))
    return Readings(feed, columns, unit)


def read_readings(table: Table, links: Links, date_format: str | None, scratch: Path, notes: list[str]) -> Readings:
    """A row with an empty time taken, or cost, is a gap. Rows may come in any order."""
    unit = _unit(table)
    finder = LinkFinder(table, links)
    stamps = Labels()
    rows = hold(_numbered(table, finder, stamps), scratch)
    try:
        times, offsets = read_stamps(stamps.texts, date_format)
    except StampError as error:
        row = rows.row(int(np.argmax(rows.table["stamp"].to_numpy() == error.at)))
        column = quoted(table.sheet.names[table.roles["time"]])
        text = quoted(stamps.texts[error.at].as_py())
        raise InputError(f"{table.sheet.place(row)}, column {column}: {text} {error}.") from None

    timed = "cost" not in table.roles
    amounts = [Survey(rows, table.roles[role]).as_numbers() for role in (unit, "cost") if role in table.roles]
    features = Features(rows, table.features, notes)
    # A reading that names a two-way road, and no direction, is one for each way.
    way_back = np.full(len(links), -1, dtype=np.int32) if finder.by_ends else finder.way_back

    def filled_rows() -> Iterator[tuple[Rows, np.ndarray, np.ndarray, list[np.ndarray]]]:
        """Each batch with the rows that hold a reading, the link of each, and the amounts in all its rows."""
        for batch in rows.batches():
            values = [check_amounts(batch, numbers.column, numbers(batch)) for numbers in amounts]
            filled = np.flatnonzero(~np.isnan(values).any(axis=0))
            link = batch.table["link"].to_numpy()[filled]
            both = way_back[link] >= 0
            yield batch, np.append(filled, filled[both]), np.append(link, way_back[link[both]]), values

    counts = np.zeros(len(links), dtype=np.int64)
    for _, _, link, _ in filled_rows():
        np.add.at(counts, link, 1)
    size = counts.sum()
    seconds = np.empty(size, np.float32)
    cost = seconds if timed else np.empty(size, np.float32)
    feed = Feed(pointers(counts), np.empty(size), seconds, cost, np.empty((size, len(features.columns)), np.float32))
    free = feed.ptr[:-1].copy()
    for batch, filled, link, values in filled_rows():
        places = _take_places(free, link)
        feed.time[places] = times[batch.table["stamp"].to_numpy()[filled]]
        feed.seconds[places] = UNITS[unit] * values[0][filled]
        feed.features[places] = features(batch)[filled]
        if not timed:
            feed.cost[places] = values[1][filled]
    _sort_by_time(feed)
    zone = NO_ZONE if offsets is None else zone_of(table, times, offsets)
    return Readings(feed, features.columns, unit if timed else "cost", zone, zoned=offsets is not None)


def _unit(table: Table) -> str:
    units = [unit for unit in UNITS if unit in table.roles]
    if len(units) > 1:
        raise InputError(f"{table.sheet.title} has both a seconds and a minutes column. Keep one of them.")
    if not units:
        raise InputError(
            f"{table.sheet.title} gives the time taken in no known unit: it needs a column seconds or minutes, and has "
            f'{listing(table.sheet.names)}. Name yours with the option columns, such as {{seconds: "my column"}}.'
        )
    return units[0]


def _numbered(table: Table, finder: LinkFinder, stamps: Labels) -> Iterator[Rows]:
    """The batches with "link" and "stamp" numbers in place of their texts, which take many times the room."""
    time = table.roles["time"]
    for batch in table.batches():
        if batch[time].null_count:
            batch.refuse(np.asarray(batch[time].is_null()), time, "is not a time")
        numbered = batch.table.drop_columns([str(position) for position in batch.ids])
        numbered = numbered.append_column("link", pa.array(finder(batch)))
        numbered = numbered.append_column("stamp", pa.array(stamps.number(batch.text(time), add=True)))
        yield replace(batch, table=numbered)


def zone_of(table: Table, times: np.ndarray, offsets: np.ndarray) -> Zone:
    order = times.argsort()
    changed = np.flatnonzero(np.diff(offsets[order])) + 1
    if len(changed) > MOST_CLOCK_CHANGES:
        raise InputError(f"{table.sheet.title} mixes time zones. Write all its times in one, best the city's own.")
    return Zone(times[order[changed]], offsets[order[np.append(0, changed)]])


@kernel
def _take_places(free: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The next free position of each of `links`, in turn."""
    places = np.empty(len(links), dtype=np.int64)
    for i, link in enumerate(links):
        places[i] = free[link]
        free[link] += 1
    return places


def _sort_by_time(feed: Feed) -> None:
    """In place. Readings of one moment go by their cost, so that the order of the rows makes no difference."""
    bounds = np.append(feed.ptr.searchsorted(np.arange(0, len(feed.time), SORTED_TOGETHER)), len(feed.ptr) - 1)
    for first, stop in pairwise(np.unique(bounds).tolist()):
        rows = slice(feed.ptr[first], feed.ptr[stop])
        link = np.arange(stop - first).repeat(np.diff(feed.ptr[first : stop + 1]))
        times = feed.time[rows]
        if ((np.diff(times) > 0) | (np.diff(link) > 0)).all():
            continue
        order = np.lexsort((times, link))
        repeats = np.flatnonzero((np.diff(times[order]) == 0) & (np.diff(link) == 0))
        places = np.union1d(repeats, repeats + 1)
        tied = order[places]
        order[places] = tied[np.lexsort((feed.seconds[rows][tied], feed.cost[rows][tied], times[tied], link[tied]))]
        for values in (feed.time, feed.seconds, feed.features):
            values[rows] = values[rows][order]
        if feed.cost is not feed.seconds:
            feed.cost[rows] = feed.cost[rows][order]
