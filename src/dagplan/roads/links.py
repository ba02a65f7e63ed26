"""Reading the links table."""

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.core.schema import MARKS
from dagplan.roads.network import MAX_ROWS, Links, Roads
from dagplan.roads.sheets import DEGREES, PLACES, Table, read_amounts
from dagplan.tables.cells import Survey, read_words
from dagplan.tables.features import Features
from dagplan.tables.labels import Labels
from dagplan.tables.nodes import row_of_each
from dagplan.tables.rows import Rows, hold
from dagplan.tables.text import TEXT, normalised

# Features that also give the free-flow time, with the factor to metres or to metres a second.
LENGTHS = {"metres": 1.0, "meters": 1.0, "length_m": 1.0, "length": 1.0, "km": 1000.0, "length_km": 1000.0}
SPEEDS = {"free_kmh": 1 / 3.6, "speed_kph": 1 / 3.6, "free_mph": 0.44704}


def number_ids(labels: Labels, rows: Rows, column: int, *, add: bool = False) -> np.ndarray:
    """[len(rows)] the number of each id in `labels`, or -1."""
    return labels.number(normalised(rows.names(column).combine_chunks()), add=add)


def labels_of(names: pa.Array) -> Labels:
    labels = Labels()
    labels.number(names, add=True)
    return labels


def hold_limited(table: Table, more: list[int]) -> Rows:
    """All the rows, of which there must be some and at most `MAX_ROWS`."""
    batches = []
    for batch in table.batches(more):
        if not len(batch):
            raise InputError(f"{table.sheet.title} has no rows.")
        if batch.row(len(batch) - 1) >= MAX_ROWS:
            raise InputError(f"{table.sheet.title} has more than the limit of {MAX_ROWS:,} rows.")
        batches.append(batch)
    return hold(iter(batches))


def read_links(table: Table, notes: list[str]) -> Links:
    """The rows in their order, and then the way back along each two-way road."""
    roles = table.roles
    rows = hold_limited(table, [position for key, position in table.others.items() if key in LENGTHS | SPEEDS])
    junctions = Labels()
    source = number_ids(junctions, rows, roles["source"], add=True)
    target = number_ids(junctions, rows, roles["target"], add=True)

    names = pa.array(np.arange(len(rows))).cast(TEXT)
    if "link" in roles:
        labels = Labels()
        row_of_each(rows, roles["link"], number_ids(labels, rows, roles["link"], add=True), len(labels))
        names = labels.texts
    two_way = np.zeros(len(rows), dtype=bool)
    if "two_way" in roles:
        two_way = read_words(rows, roles["two_way"], MARKS, "1 or 0, true or false, yes or no") > 0
    row = np.append(np.arange(len(rows)), np.flatnonzero(two_way))

    metres = _measure(rows, table, LENGTHS)
    speed = _measure(rows, table, SPEEDS)
    free_seconds = metres / np.where(speed > 0, speed, np.nan)
    for role, factor in (("free_minutes", 60.0), ("free_seconds", 1.0)):
        if role in roles:
            free_seconds = factor * read_amounts(rows, roles[role])

    features = Features(rows, table.features, notes, shared=True)
    return Links(
        Roads.of(np.append(source, target[two_way]), np.append(target, source[two_way]), len(junctions)),
        junction_names=junctions.texts,
        names=names.take(row),
        row=row,
        columns=features.columns,
        features=features(rows)[row],
        free_seconds=free_seconds[row],
        metres=metres[row],
        places=_places(rows, table, source, target, len(junctions)),
        named="link" in roles,
    )


def _measure(rows: Rows, table: Table, factors: dict[str, float]) -> np.ndarray:
    """The first of these columns that the table has, times its factor; or else NaN."""
    for key, factor in factors.items():
        if key in table.others:
            return factor * read_amounts(rows, table.others[key])
    return np.full(len(rows), np.nan)


def _places(rows: Rows, table: Table, source: np.ndarray, target: np.ndarray, junctions: int) -> np.ndarray | None:
    """[J, 2], if the table has coordinates."""
    for roles in (PLACES, DEGREES):
        if not all(role in table.roles for role in roles):
            continue
        values = np.column_stack([Survey(rows, table.roles[role]).as_numbers()(rows) for role in roles])
        places = np.full((junctions, 2), np.nan)
        for ends, found in ((source, values[:, :2]), (target, values[:, 2:])):
            stated = np.isfinite(found).all(axis=1)
            places[ends[stated]] = found[stated]
        if np.isnan(places).all():
            continue
        if roles is DEGREES:
            places[:, 0] *= np.cos(np.radians(np.nanmean(places[:, 1])))
        return places
    return None
