"""The best route of every trip on the whole network, with no model. Imports no torch."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.roads.graphs import timely
from dagplan.roads.network import City, Routes
from dagplan.roads.optimum import best_routes
from dagplan.roads.read import read_city
from dagplan.roads.search import drive
from dagplan.roads.sheets import Choices
from dagplan.tables.rows import quoted
from dagplan.tables.solve import Solved
from dagplan.tables.write import PathLike, check_table_output, write_tables

TRIPS_AT_ONCE = 4096


def routes_table(city: City, trips: np.ndarray, routes: Routes, paid: np.ndarray) -> pa.Table:
    """The paths file's rows. `edge` is a row of the links table, and `paid` is each link's cost or NaN."""
    links = city.links
    first = routes.ptr[:-1]
    trip = np.insert(routes.trip, first, np.arange(len(trips)))
    link = np.insert(routes.links, first, -1)
    node = np.insert(links.roads.target[routes.links], first, city.trips.journeys.origin[trips])
    departing = link < 0
    return pa.table(
        {
            "graph": city.trips.names.take(trips[trip]),
            "step": np.arange(len(trip)) - np.flatnonzero(departing)[trip],
            "node": links.junction_names.take(node),
            "edge": pa.array(links.row[link], pa.int64(), mask=departing),
            "link": links.names.take(pa.array(link, mask=departing)),
            # A reading is held to seven digits, and those after would be noise.
            "cost": pa.array(np.insert(paid * city.readings.scale, first, 0.0).astype(np.float32), from_pandas=True),
        }
    )


class _Solver:
    """Iterating yields the routes, a run of trips at a time. `result` is complete once that has finished."""

    def __init__(self, city: City) -> None:
        self.city = city
        self.total = 0.0
        self.links = 0
        self.observed = 0
        self.unproven = 0
        self._refuse(city.trips.time > city.readings.feed.time.max(initial=-np.inf), "departs after the last reading")

    def _refuse(self, faulty: np.ndarray, problem: str, first: int = 0) -> None:
        if faulty.any():
            trip = quoted(self.city.trips.names[first + faulty.argmax()].as_py())
            raise InputError(f"Trip {trip} {problem}, so its cost is not known. To plan on estimates, use predict.")

    def __iter__(self) -> Iterator[pa.Table]:
        city = self.city
        for first in range(0, len(city.trips), TRIPS_AT_ONCE):
            trips = np.arange(first, min(first + TRIPS_AT_ONCE, len(city.trips)))
            journeys = city.trips.journeys.take(trips)
            routes, proven = best_routes(city.links.roads, city.readings, journeys)
            stranded = (np.diff(routes.ptr) == 0) & (journeys.origin != journeys.destination)
            self._refuse(stranded, "has no route on links that have readings", first)
            paid, delay = drive(city.readings.feed, routes, journeys.departure)
            self.total += paid.sum()
            self.links += len(paid)
            self.observed += timely(delay).sum()
            self.unproven += np.sum(~proven)
            yield routes_table(city, trips, routes, paid)

    def result(self) -> Solved:
        city = self.city
        notes = [note for note in city.notes if not note.startswith("Split")]
        unread = np.sum(np.diff(city.readings.feed.ptr) == 0)
        if unread:
            notes.append(f"Links with no reading count as closed: {unread:,} of {len(city.links):,}.")
        if self.observed < self.links:
            notes.append(
                f"{self.observed / self.links:.1%} of the links on these routes were read within an hour of the trip "
                "getting there. The others cost their next reading, or else their last."
            )
        if self.unproven:
            notes.append(f"For {self.unproven:,} trips the search stopped at its limit, with the best route so far.")
        return Solved(len(city.trips), float(self.total) * city.readings.scale / len(city.trips), "cost", tuple(notes))


def solve_network(
    network: Any,
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The best route of every trip in hindsight, as the rows of a paths file.

    Args:
        network: A folder, or a mapping from "links", "readings" and "trips" to files, frames or a graph.
        columns: Our column names mapped to yours.
        date_format: How times are spelt, as for `strptime`, where the tables do not show it.
        encoding: That of text files, if it is not UTF-8.
    """
    choices = Choices(columns or {}, (), (), date_format, encoding, scoring=False)
    return pa.concat_tables(_Solver(read_city(network, choices)))


def solve_folder(
    path: PathLike,
    out: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    cache_dir: PathLike | None = None,
    *,
    date_format: str | None = None,
    encoding: str | None = None,
) -> Solved:
    """Write the routes of `solve_network` to `out`, or print them."""
    check_table_output(out, [path])
    choices = Choices(columns or {}, (), (), date_format, encoding, scoring=False)
    solver = _Solver(read_city(path, choices, cache_dir=cache_dir))
    write_tables(solver, out, [path])
    return solver.result()
