"""Opening the tables of a source, and checking their headers against each other and the options."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from dagplan.core.errors import InputError, check_choice, listing, printable, suggestion
from dagplan.core.schema import Schema
from dagplan.tables.files import TABLES, find_files, unread_files
from dagplan.tables.layout import ALL_ROLES, LEVEL, REQUIRED, SENSES, Header, Options, column_key
from dagplan.tables.merged import check_one_graph
from dagplan.tables.rows import quoted
from dagplan.tables.sheet import Sheet, open_sheet


def open_tables(source: Any, options: Options, notes: list[str]) -> dict[str, Header]:
    """Open the tables of a source and settle their columns. Adds to `notes` what it leaves out."""
    if isinstance(source, str | os.PathLike):
        files = find_files(source)
        sheets = _open_files(files, options)
        notes += unread_files(source, files)
    else:
        sheets = _open_frames(source)
    for sheet in sheets.values():
        notes += sheet.notes
    options = _settled(options, sheets)
    headers = {table: Header(table, sheet, options, notes) for table, sheet in sheets.items()}

    _check_where(headers["edges"].sheet, options)
    _check_mapping(headers, options)
    _check_roles(headers, options)
    if options.like is None:
        _check_features(headers, [*(options.features or ()), *options.categorical])
        for header in headers.values():
            header.choose_features(options)
    else:
        _check_like(headers, options.like)
        for header in headers.values():
            header.match_features(options.like)
    if "graph" not in headers["edges"].roles and "graph" not in options.absent:
        features = options.feature_keys | {column_key(name) for name in options.categorical}
        check_one_graph(headers["edges"], features, notes)
    return headers


def _settled(options: Options, sheets: dict[str, Sheet]) -> Options:
    """The options with the aliases that apply among `columns`, and the roles that are mapped to nothing in `absent`."""
    present = {"", *(column_key(name) for sheet in sheets.values() for name in sheet.names)}
    aliases = {ours: theirs for ours, theirs in options.aliases.items() if column_key(theirs or "") in present}
    columns = {**aliases, **options.columns}
    absent = {ours for ours, theirs in columns.items() if not theirs and column_key(ours) in ALL_ROLES}
    mapped = {ours: theirs for ours, theirs in columns.items() if ours not in absent}
    return replace(options, columns=mapped, absent=frozenset(map(column_key, absent)))


def _check_where(edges: Sheet, options: Options) -> None:
    for name in options.where:
        if column_key(name) not in map(column_key, edges.names):
            advice = suggestion(name, filter(None, edges.names))
            raise InputError(f"{edges.title} has no column {quoted(name)}, which the option where names. {advice}")


def _open_files(files: dict[str, Path], options: Options) -> dict[str, Sheet]:
    columns = {**options.aliases, **options.columns}
    return {
        table: open_sheet(file, partial(_is_header, table, columns), options.encoding, worksheet=table)
        for table, file in files.items()
    }


def _open_frames(source: Any) -> dict[str, Sheet]:
    from dagplan.tables.typed import FrameSheet  # Only here, for the start-up time.

    given = source if isinstance(source, Mapping) else {"edges": source}
    frames = {table: frame for table, frame in given.items() if frame is not None}
    for table, frame in frames.items():
        check_choice("table", table, TABLES)
        is_pandas = hasattr(frame, "reset_index") and hasattr(frame, "columns")
        if not is_pandas and not isinstance(frame, pa.Table):
            raise InputError(f"Expected a path or a pandas frame of {table}, not {type(frame).__name__}.")
    if "edges" not in frames:
        raise InputError("The tables must include 'edges'.")
    return {table: FrameSheet(frame, f"The {table} frame") for table, frame in frames.items()}


def _is_header(table: str, columns: Mapping[str, str], cells: list[str]) -> bool:
    keys = {cell.lower() for cell in cells}
    keys |= {column_key(ours) for ours, theirs in columns.items() if column_key(theirs) in keys}
    return keys.issuperset(REQUIRED[table])


def _check_mapping(headers: dict[str, Header], options: Options) -> None:
    names = [name for header in headers.values() for name in header.sheet.names if name]
    keys = {column_key(name) for name in names}
    for ours, theirs in options.columns.items():
        key = column_key(ours)
        if column_key(theirs) not in keys:
            if options.rewards == "optional" and key in (*SENSES, "split"):
                continue
            advice = suggestion(str(theirs), names)
            if key in keys and column_key(theirs) in ALL_ROLES:
                advice = f"The option columns goes from our name to yours: {{{printable(theirs)}: {printable(ours)}}}."
            raise InputError(f"{headers['edges'].sheet.title} has no column {quoted(theirs)}. {advice}")
        if key in ALL_ROLES:
            if not any(header.roles.get(key) in header.mapped for header in headers.values()):
                raise InputError(f"Column {quoted(theirs)} is not in a table that can have a {key} column.")
        elif key not in options.feature_keys and difflib.get_close_matches(key, ALL_ROLES, cutoff=0.8):
            raise InputError(f"Unknown name {quoted(ours)} in columns. {suggestion(ours, ALL_ROLES)}")


def _check_roles(headers: dict[str, Header], options: Options) -> None:
    edges = headers["edges"]
    # With no reward at all, a column such as `costs` gets the plainer message.
    has_ids = all(role in edges.roles for role in REQUIRED["edges"])
    if has_ids and options.rewards == "required" and not any(header.sense for header in headers.values()):
        raise edges.lacks("cost", "reward or cost")
    for header in headers.values():
        header.check_roles(options)
        if "graph" in header.roles and "graph" not in edges.roles:
            raise InputError(f"{header.sheet.title} has a graph column, but {edges.lacks('graph')}")


def _check_features(headers: dict[str, Header], names: Sequence[str]) -> None:
    offered = [key for header in headers.values() for key in header.others]
    for name in names:
        if column_key(name) not in offered:
            advice = suggestion(str(name), offered)
            if any(column_key(name) in header.roles for header in headers.values()):
                advice = "That column has a meaning of its own."
            raise InputError(f"{headers['edges'].sheet.title} has no feature column {quoted(name)}. {advice}")


def _check_like(headers: dict[str, Header], like: Schema) -> None:
    for table, level in LEVEL.items():
        needed = {column_key(column.name): column.name for column in like.columns(level)}
        offered = headers[table].others if table in headers else {}
        lacking = [name for key, name in needed.items() if key not in offered]
        if not lacking:
            continue
        noun = "column" if len(lacking) == 1 else "columns"
        trained = f"The model was trained on the {level} {noun} {listing(lacking)}"
        if table not in headers:
            raise InputError(f"{trained}, and there is no {table} table.")
        others = listing([key for key in offered if key not in needed]) or "none"
        fix = f'Map yours with the option columns, such as {{{printable(lacking[0])}: "my column"}}.'
        raise InputError(f"{trained}, which {headers[table].sheet.title} lacks. Its other columns: {others}. {fix}")
