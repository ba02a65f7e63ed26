"""Opening a network's three tables, from a folder, from frames, or from a networkx graph such as osmnx makes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError, check_choice, printable, suggestion
from dagplan.core.schema import Column
from dagplan.tables.cells import Survey
from dagplan.tables.files import NETWORK_TABLES, tables_in
from dagplan.tables.layout import Feature, Kind, column_key
from dagplan.tables.rows import Rows, quoted, read_rows
from dagplan.tables.sheet import Sheet, open_sheet
from dagplan.tables.stamps import SECOND, StampError, parse_times

PLACES = ("source_x", "source_y", "target_x", "target_y")
DEGREES = ("source_lon", "source_lat", "target_lon", "target_lat")
ROLES = {
    "links": ("source", "target", "link", "two_way", "free_seconds", "free_minutes", *PLACES, *DEGREES),
    "readings": ("time", "link", "source", "target", "seconds", "minutes", "cost"),
    "trips": ("origin", "destination", "time", "trip", "split"),
}
REQUIRED = {"links": ("source", "target"), "readings": ("time",), "trips": ("origin", "destination", "time")}
IDS = ("source", "target", "link", "time", "origin", "destination", "trip")
OTHER_NAMES = {
    "source": ("u",),
    "target": ("v",),
    "free_seconds": ("travel_time",),
    "two_way": ("twoway",),
    "link": ("link_id",),
    "trip": ("trip_id",),
}
_NO_FEATURES = re.compile(r"|unnamed:_\d+|index|level_0|__index_level_\d+__|osmid|key|geometry")


@dataclass(frozen=True)
class Choices:
    """How to read the tables. The first fields are the task's options of the same names."""

    columns: Mapping[str, str] = field(default_factory=dict)
    features: Sequence[str] | None = None
    categorical: Sequence[str] = ()
    date_format: str | None = None
    encoding: str | None = None
    scoring: bool = True  # Otherwise a fault in the splits is only a note.
    like: Mapping[str, Sequence[Column]] | None = None  # a model's features by table, in place of those named


def name_key(name: str) -> str:
    """What is left of a column's name once letter case, and the mark between its words, are set aside."""
    return re.sub("[ -]", "_", column_key(name))


class Table:
    """An open table. `roles` gives the position of each column that has a meaning; `features` are the others."""

    def __init__(self, name: str, sheet: Sheet, choices: Choices) -> None:
        self.name = name
        self.sheet = sheet
        self.roles = _find_roles(name, sheet.names, choices.columns)
        for role in REQUIRED[name]:
            if role not in self.roles:
                raise self.lacks(role)
        self.others = {
            name_key(column): position
            for position, column in enumerate(sheet.names)
            if position not in (*self.roles.values(), *sheet.nested, *sheet.binary, *sheet.vectors)
            and name_key(column) not in self.roles
        }
        self.features = self._choose_features(choices)
        keys = [name_key(column) for column in sheet.names]
        for position in self.positions:
            if keys.count(keys[position]) > 1:
                raise InputError(f"{sheet.title} has more than one column named {quoted(sheet.names[position])}.")

    @property
    def positions(self) -> list[int]:
        return [*self.roles.values(), *(feature.position for feature in self.features)]

    def lacks(self, role: str) -> InputError:
        found = suggestion(role, [column for column in self.sheet.names if column])
        fix = f'Name yours with the option columns, such as {{{role}: "my column"}}.'
        return InputError(f"{self.sheet.title} has no {role} column. {found} {fix}")

    def batches(self, more: Sequence[int] = ()) -> Any:
        ids = [position for role, position in self.roles.items() if role in IDS]
        return read_rows(self.sheet, [*self.positions, *more], ids)

    def _choose_features(self, choices: Choices) -> list[Feature]:
        features = []
        if choices.like is not None:
            for column in choices.like[self.name]:
                if name_key(column.name) not in self.others:
                    raise InputError(f"{self.sheet.title} has no column {quoted(column.name)}, which the model reads.")
                position = self.others[name_key(column.name)]
                kind: Kind = "numbers" if column.categories is None else "categories"
                features.append(Feature(column.name, position, True, kind, trained_as=kind))
            return features
        categorical = {name_key(name) for name in choices.categorical}
        selected = {name_key(name) for name in choices.features or ()}
        for key, position in self.others.items():
            named = key in selected or key in categorical
            if named or (choices.features is None and not _NO_FEATURES.fullmatch(key)):
                labelled = key in categorical or position in self.sheet.categorical
                features.append(
                    Feature(self.sheet.names[position], position, named, "categories" if labelled else None)
                )
        return features


def _find_roles(table: str, header: Sequence[str], columns: Mapping[str, str]) -> dict[str, int]:
    """A role goes to the column that `columns` names, or else to the one of its own name, or else to a usual other."""
    keys = [name_key(name) for name in header]
    theirs = {name_key(ours): name_key(name) for ours, name in columns.items()}
    roles = {role: keys.index(theirs[role]) for role in ROLES[table] if theirs.get(role) in keys}
    for role in ROLES[table]:
        for key in (role, *OTHER_NAMES.get(role, ())):
            if key in keys and keys.index(key) not in roles.values():
                roles.setdefault(role, keys.index(key))
    return roles


def _is_header(table: str, columns: Mapping[str, str], cells: list[str]) -> bool:
    return set(_find_roles(table, cells, columns)).issuperset(REQUIRED[table])


def open_tables(source: Any, choices: Choices) -> dict[str, Table]:
    """`source` is a folder, or a mapping from the tables' names to files, frames or, for the links, a graph."""
    if isinstance(source, str | os.PathLike):
        folder = Path(source).expanduser()
        given: dict[str, Any] = tables_in(folder, NETWORK_TABLES) if folder.is_dir() else {}
        if "links" not in given:
            problem = "has no links file" if folder.is_dir() else "is not a folder"
            raise InputError(
                f"{printable(source)} {problem}. A network is a folder with links.*, readings.* and trips.*."
            )
    elif isinstance(source, Mapping) and source.get("links") is not None:
        given = {name: table for name, table in source.items() if table is not None}
    else:
        raise InputError("A network is a folder, or a mapping such as {'links': ..., 'readings': ..., 'trips': ...}.")
    for name in given:
        check_choice("table", name, ROLES)
    for role in choices.columns:
        check_choice("name in columns", name_key(role), {role for roles in ROLES.values() for role in roles})
    sheets = {name: _open(name, table, choices) for name, table in given.items()}
    present = [column for sheet in sheets.values() for column in sheet.names if column]
    # A model's mapping may name the columns of a table that is not given this time.
    if choices.like is None:
        for name in (*choices.columns.values(), *(choices.features or ()), *choices.categorical):
            if name_key(name) not in map(name_key, present):
                raise InputError(f"No table of the network has a column {quoted(name)}. {suggestion(name, present)}")
    return {name: Table(name, sheet, choices) for name, sheet in sheets.items()}


def _open(name: str, table: Any, choices: Choices) -> Sheet:
    if isinstance(table, str | os.PathLike):
        return open_sheet(Path(table).expanduser(), partial(_is_header, name, choices.columns), choices.encoding, name)
    from dagplan.tables.typed import FrameSheet  # Only here, for the start-up time.

    if name == "links" and hasattr(table, "is_multigraph"):
        return FrameSheet(_graph_frame(table, choices), "The graph of links")
    if not hasattr(table, "reset_index") or not hasattr(table, "columns"):
        raise InputError(f"Expected a path or a pandas frame of {name}, not {type(table).__name__}.")
    return FrameSheet(table, f"The {name} frame")


def _graph_frame(graph: Any, choices: Choices) -> Any:
    """A row for each edge, in the order of `graph.edges`. Its link is named "u-v-key" unless it has a `link`.

    Map data is full of names and remarks. So of the attributes that hold text only `highway` is taken, and those
    that have a meaning or that an option names.
    """
    import pandas as pd

    edges = list(graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True))
    # osmnx lists the values of the ways that it has merged into one edge.
    frame = pd.DataFrame([{str(key): _first(value) for key, value in edge[-1].items()} for edge in edges])
    named = [*ROLES["links"], *choices.columns.values(), *(choices.features or ()), *choices.categorical]
    named += [column.name for column in (choices.like or {}).get("links", ())]
    wanted = {"highway", "length", "speed_kph", "travel_time", *map(name_key, named)}
    numeric = [key for key in frame if all(isinstance(value, Real) for value in frame[key])]
    frame = frame[[key for key in frame if key in numeric or name_key(key) in wanted]].copy()

    if "link" not in frame:
        frame["link"] = ["-".join(map(str, edge[:-1])) for edge in edges]
    if not graph.is_directed():
        frame["two_way"] = 1
    in_degrees = "4326" in str(graph.graph.get("crs", ""))
    places = iter(DEGREES if in_degrees else PLACES)
    for end, side in enumerate(("source", "target")):
        frame[side] = [str(edge[end]) for edge in edges]
        for axis in "xy":
            frame[next(places)] = [graph.nodes[edge[end]].get(axis) for edge in edges]
    return frame


def _first(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return min(value, key=str, default=None)  # osmnx's order changes from run to run.
    return value


def read_amounts(rows: Rows, column: int) -> np.ndarray:
    """[len(rows)] numbers that are not negative, with NaN for an empty cell."""
    return check_amounts(rows, column, Survey(rows, column).as_numbers()(rows))


def check_amounts(rows: Rows, column: int, values: np.ndarray) -> np.ndarray:
    rows.refuse(values < 0, column, "is negative")
    rows.refuse(values > 1e30, column, "is too large. Leave the cell empty, or give a closed road a long time")
    return values


def read_stamps(texts: pa.Array, date_format: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The times as in `roads.network`, and their offsets from UTC in seconds if they state them."""
    if not len(texts):
        return np.zeros(0), None
    times = parse_times(texts, date_format)
    if not times.has_clock:
        raise StampError(0, "has no time of day")
    if times.utc_offset is None:
        return times.wall / SECOND, None
    return (times.wall - times.utc_offset) / SECOND, times.utc_offset / SECOND
