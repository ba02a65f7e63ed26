"""Trips as DAGs, cut from the network whenever they are asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dagplan.core.build import RawGraphs, pack
from dagplan.core.packed import Packed, pointers
from dagplan.core.paths import Paths
from dagplan.core.schema import Schema
from dagplan.core.sources import Positions
from dagplan.roads.columns import COLUMNS, OLDEST, Moment, link_columns
from dagplan.roads.cut import Cut, Cutter, Limits
from dagplan.roads.memory import Habits
from dagplan.roads.network import DAY, HOUR, TIMELY, Journeys, Routes
from dagplan.roads.search import drive
from dagplan.roads.trips import first_held_out
from dagplan.roads.usual import SECONDS, slot_of

LIVE = "latest: "  # begins the name of a live feature
STALE_SHARE = 0.1  # of the repeated training trips, whose feed is cut off before they depart


@dataclass(frozen=True, eq=False)
class TripGraphs:
    """The trips at `positions`. An edge is a link, and costs the reading at the time when the trip usually gets there.

    That cost is NaN where no reading comes in time. It serves training: scores come from driving the route.
    An edge's `edge_row` is its link.

    Args:
        live: Whether trips see the readings before they depart.
        training: Take positions past the end too, for the same trips at other times, and pay no held-out reading.
    """

    habits: Habits
    positions: np.ndarray
    limits: Limits
    live: bool = True
    training: bool = False

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def schema(self) -> Schema:
        city = self.habits.city
        live = [replace(column, name=LIVE + column.name) for column in city.readings.columns]
        edge = (*COLUMNS, *live, *city.links.columns)
        return Schema(edge, graph=city.trips.columns, sense="cost")

    @cached_property
    def _paid_until(self) -> float:
        city = self.habits.city
        return first_held_out(city.trips, city.readings.zone) if self.training else np.inf

    @cached_property
    def _idle(self) -> list[tuple[Cutter, np.ndarray]]:
        return []

    def _workspace(self) -> tuple[Cutter, np.ndarray]:
        """Arrays as large as the network, which a batch borrows. Making them for each would cost links times trips."""
        try:
            return self._idle.pop()
        except IndexError:
            city = self.habits.city
            return Cutter(city.links.roads, city.readings.feed, self.limits), np.zeros((city.links.roads.junctions, 2))

    def take(self, graphs: Positions) -> Packed:
        city = self.habits.city
        roads = city.links.roads
        feed = city.readings.feed
        graphs = np.asarray(graphs, dtype=np.int64)
        trips = self.positions[graphs % max(len(self), 1)]
        journeys, seen_until = self._schedule(graphs, city.trips.journeys.take(trips))
        offsets = city.readings.zone.local(journeys.departure) - journeys.departure

        cut, around = self._workspace()
        cuts = []
        tables = []
        rows = []  # of the tables, end to end, for each edge
        filled = 0
        for i, (_, origin, goal, departure) in enumerate(journeys.each()):
            usual = self.habits[self.habits.source[trips[i]]]
            costs = usual.cost[slot_of(departure + offsets[i])]
            seconds = costs if city.readings.timed else usual.traits[SECONDS]
            dag = cut(costs, seconds, origin, goal)
            links, first, row = np.unique(dag.link, return_index=True, return_inverse=True)
            moment = Moment(departure, offsets[i], seen_until[i])
            tables.append(link_columns(roads, feed, usual, links, dag.ahead[first], moment, around))
            cuts.append(dag)
            rows.append(filled + row)
            filled += len(links)
        self._idle.append((cut, around))

        packed = _pack(cuts)
        edge_counts = np.diff(packed.edge_ptr)
        edges = packed.edge_row + pointers([len(dag.link) for dag in cuts])[:-1].repeat(edge_counts)
        nodes = packed.node_row + pointers([len(dag.junction) for dag in cuts])[:-1].repeat(np.diff(packed.node_ptr))
        whole = Cut(*map(np.concatenate, zip(*cuts, strict=True)))
        link = whole.link[edges]
        columns = np.concatenate(tables)[np.concatenate(rows)[edges]]
        return replace(
            packed,
            schema=self.schema,
            edge_row=link,
            edge_reward=-self._observed(link, journeys.departure.repeat(edge_counts) + whole.ahead[edges]),
            edge_features=np.hstack([columns, city.links.features[link]]),
            graph_features=city.trips.features[trips],
            node_name=city.links.junction_names.take(whole.junction[nodes]),
            graph_name=city.trips.names.take(trips),
        )

    def _schedule(self, graphs: np.ndarray, journeys: Journeys) -> tuple[Journeys, np.ndarray]:
        """The journeys as they are made this time, and [T] the moment up to which each sees readings.

        A repeated trip departs up to an hour sooner or later on its own day. Some lose their feed, so that the
        model learns to do without it.
        """
        zone = self.habits.city.readings.zone
        departure = journeys.departure.copy()
        lag = np.full(len(graphs), 0.0 if self.live else np.inf)
        for i in np.flatnonzero(graphs >= len(self)):
            shift, chance, outage = np.random.default_rng(graphs[i]).random(3)
            clock = zone.local(departure[i]) % DAY
            departure[i] += np.clip(HOUR * (2 * shift - 1), -clock, DAY - 1 - clock)
            if chance < STALE_SHARE:
                lag[i] += 2 * OLDEST * outage
        return journeys._replace(departure=departure), departure - lag

    def _observed(self, links: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
        one_link_each = Routes(np.arange(len(links) + 1), links)
        paid, delay = drive(self.habits.city.readings.feed, one_link_each, arrivals)
        return np.where(timely(delay) & (arrivals + delay < self._paid_until), paid, np.nan)


def timely(delay: np.ndarray) -> np.ndarray:
    """Whether a reading that comes so many seconds after a trip observes what it paid."""
    return (delay >= 0) & (delay <= TIMELY)


def _pack(cuts: list[Cut]) -> Packed:
    """The shapes alone, less the dead ends."""
    node_counts = [len(dag.junction) for dag in cuts]
    ptr = pointers(node_counts)
    start = np.zeros(ptr[-1], dtype=np.int8)
    end = np.zeros(ptr[-1], dtype=np.int8)
    start[ptr[:-1]] = 1
    end[ptr[1:] - 1] = 1
    source = np.concatenate([dag.source for dag in cuts])
    target = np.concatenate([dag.target for dag in cuts])
    return pack(RawGraphs(node_counts, [len(dag.link) for dag in cuts], source, target, start=start, end=end))


def routes_of(graphs: Packed, paths: Paths) -> Routes:
    return Routes(paths.ptr, graphs.edge_row[paths.edges])
