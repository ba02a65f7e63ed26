"""A network from the user's tables."""

import os
from typing import Any

import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.roads.links import read_links
from dagplan.roads.network import City
from dagplan.roads.readings import no_readings, read_readings
from dagplan.roads.sheets import Choices, open_tables
from dagplan.roads.trips import BY_DAY, draw_trips, read_trips
from dagplan.tables.cache import cache_root
from dagplan.tables.read import disk_faults

DRAWN_TRIPS = 6000


def read_city(
    source: Any,
    choices: Choices,
    *,
    trips: int = DRAWN_TRIPS,
    seed: int = 0,
    unit: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> City:
    """Read a folder, or a mapping from "links", "readings" and "trips" to files, frames or a graph.

    Args:
        trips: How many to draw, by `seed`, if there is no trips table.
        unit: That of a trained model, which can plan with no readings table.
        cache_dir: Where a large table's rows are held while they are sorted.
    """
    notes: list[str] = []
    scratch = cache_root(cache_dir)
    with disk_faults(scratch):
        tables = open_tables(source, choices)
        notes += [note for table in tables.values() for note in table.sheet.notes]
        links = read_links(tables["links"], notes)
        if "readings" in tables:
            readings = read_readings(tables["readings"], links, choices.date_format, scratch, notes)
            pa.default_memory_pool().release_unused()  # Arrow would keep what the rows took.
        elif unit is not None and choices.like is not None:
            readings = no_readings(links, tuple(choices.like["readings"]), unit)
        else:
            raise InputError("The network has no readings table, such as readings.csv, to say what its links cost.")
        if "trips" not in tables:
            notes.insert(0, f"With no trips table, {trips:,} were drawn at random. {BY_DAY}")
            return City(links, readings, draw_trips(links, readings, trips, seed), tuple(notes))
        given, readings = read_trips(tables["trips"], links, readings, choices, notes)
    return City(links, readings, given, tuple(notes))
