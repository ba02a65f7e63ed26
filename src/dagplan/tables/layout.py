"""Which tables a source has, and what each of their columns is for."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from dagplan.core.errors import InputError, check_choice, listing, printable, suggestion
from dagplan.core.schema import Schema
from dagplan.tables.rows import quoted
from dagplan.tables.sheet import SUFFIXES, FrameSheet, Sheet, open_sheet

ROLES = {
    "edges": ("source", "target", "graph", "reward", "cost", "split"),
    "nodes": ("node", "graph", "reward", "cost", "start", "end"),
    "graphs": ("graph", "split"),
}
SENSES = ("reward", "cost")
_REQUIRED = {"edges": ("source", "target"), "nodes": ("node",), "graphs": ("graph",)}
_ALL_ROLES = sorted({role for roles in ROLES.values() for role in roles})
_AFFIXES = re.compile(r"^is[ _]|[ _]?(id|idx|index|name|no|number)$")
_ROW_NUMBERS = re.compile(r"unnamed: \d+(\.\d+)?|index|level_0|__index_level_\d+__")

Rewards = Literal["required", "if present", "optional"]


@dataclass(frozen=True)
class Options:
    """The choices that `read_tables` offers."""

    features: Sequence[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    categorical: Sequence[str] = ()
    like: Schema | None = None
    rewards: Rewards = "required"
    splits: bool = True  # whether to read the split column
    aliases: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Feature:
    name: str
    position: int
    named: bool  # asked for by name, and so never left out
    kind: Literal["numbers", "categories"] | None  # None: as its cells say


def table_name(path: Path) -> str | None:
    """The table that a file of this name is taken for in a folder."""
    stem, dot, suffix = path.name.lower().partition(".")
    return stem if stem in ROLES and dot + suffix in SUFFIXES else None


def find_files(path: str | os.PathLike[str]) -> dict[str, Path]:
    """The file of each table of an edges file or a folder."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{printable(path)} does not exist.")
    if not path.is_dir():
        return {"edges": path}
    files: dict[str, Path] = {}
    for file in sorted(path.iterdir()):
        stem, _, suffix = file.name.lower().partition(".")
        if (table := table_name(file)) and files.setdefault(table, file) != file:
            raise InputError(f"{printable(path)} has both {files[table].name} and {file.name}. Keep one of them.")
        if stem in ROLES and suffix in ("xlsx", "xls", "ods", "txt") and not _has_table(path, stem):
            raise InputError(f"{printable(file)}: save the table as {stem}.csv, .tsv or .parquet.")
    if "edges" not in files:
        raise InputError(f"{printable(path)} has no edges file: {listing(['edges' + end for end in SUFFIXES])}.")
    return files


def _has_table(folder: Path, table: str) -> bool:
    return table in map(table_name, folder.iterdir())


def column_key(name: str) -> str:
    """What is left of a name once letter case and stray spaces are set aside."""
    return " ".join(str(name).split()).lower()


class Layout:
    """One table's columns: `roles` and `others` give positions in the sheet, by our name in lower case."""

    def __init__(self, table: str, sheet: Sheet, options: Options, notes: list[str]) -> None:
        self.table, self.sheet, self.notes = table, sheet, notes
        self.roles: dict[str, int] = {}
        self.others: dict[str, int] = {}
        self.features: list[Feature] = []
        self._keys = [column_key(name) for name in sheet.names]
        self._names: dict[str, str] = {}
        for ours, theirs in options.columns.items():
            if column_key(theirs) in self._keys and (
                column_key(ours) in ROLES[table] or column_key(ours) not in _ALL_ROLES
            ):
                self._assign(ours, self._keys.index(column_key(theirs)))
        self.mapped = {*self.roles.values(), *self.others.values()}
        taken = {*self.roles, *self.others, *(SENSES if self.sense else ())}
        for position, key in enumerate(self._keys):
            if position in self.mapped or not key:
                continue
            if key in taken:
                self._ignore(position, "since `columns` puts another in its place")
            elif key in (*SENSES, "split") and key not in ROLES[table]:
                self._ignore(position, f"which has no meaning in the {table} table")
            else:
                self._assign(sheet.names[position], position)

    def _assign(self, name: str, position: int) -> None:
        (self.roles if column_key(name) in ROLES[self.table] else self.others).setdefault(column_key(name), position)
        self._names.setdefault(column_key(name), name)

    def _ignore(self, position: int, reason: str) -> None:
        self.notes.append(f"{self.sheet.title}: ignored column {quoted(self.sheet.names[position])}, {reason}.")

    @property
    def sense(self) -> str | None:
        return next((sense for sense in SENSES if sense in self.roles), None)

    def lacks(self, role: str, what: str = "") -> InputError:
        found = suggestion(role, [name for name in self.sheet.names if name])
        fix = f'Name yours with the option columns, such as {{{role}: "my column"}}.'
        return InputError(f"{self.sheet.title} has no {what or role} column. {found} {fix}")

    def check_roles(self, options: Options) -> None:
        for role in _REQUIRED[self.table]:
            if role not in self.roles:
                raise self.lacks(role)
        if all(sense in self.roles for sense in SENSES):
            fix = "Choose one with the option columns, such as {cost: cost}."
            raise InputError(f"{self.sheet.title} has both a reward and a cost column. {fix}")
        for position in self.roles.values():
            self._check_readable(position)
        meant = {
            column_key(name) for name in (*(options.features or ()), *(options.like.names if options.like else ()))
        }
        spare = {
            _AFFIXES.sub("", key): key for key, at in self.others.items() if key not in meant and at not in self.mapped
        }
        for role in ROLES[self.table]:
            near = difflib.get_close_matches(role, spare, n=1, cutoff=0.8)
            if near and role not in self.roles and not (role in SENSES and self.sense):
                name = quoted(self._names[spare[near[0]]])
                doubt = f"{self.sheet.title} has a column {name} and no {role} column. If that is what it is, "
                doubt += f"say so with the option columns: {{{role}: {name}}}."
                if role == "graph":  # Reading many graphs as one would give a wrong result and no other sign.
                    raise InputError(f"{doubt} If not, rename it.")
                self.notes.append(doubt)

    def _check_readable(self, position: int) -> None:
        name = quoted(self.sheet.names[position])
        if self._keys.count(self._keys[position]) > 1:
            raise InputError(f"{self.sheet.title} has more than one column named {name}.")
        if position in self.sheet.nested:
            raise InputError(f"{self.sheet.title}: column {name} holds lists or records, not numbers or text.")

    def choose_features(self, options: Options) -> None:
        categorical = {column_key(name) for name in options.categorical}
        selected = None if options.features is None else {column_key(name) for name in options.features}
        if selected is None and "" in self._keys[:1]:
            self._ignore(0, "which has no name")
        for key, position in sorted(self.others.items(), key=lambda item: item[1]):
            named = selected is not None or key in categorical
            if selected is not None and key not in selected:
                continue
            if not named and _ROW_NUMBERS.fullmatch(key):
                self._ignore(position, "which is a data frame's row number")
            elif not named and position in self.sheet.nested:
                self._ignore(position, "which holds lists or records")
            else:
                self._take(self._names[key], named, key in categorical or position in self.sheet.categorical or None)

    def match_features(self, like: Schema) -> None:
        for column in like.columns(self.table[:-1]):
            self._take(column.name, True, column.categories is not None)
        taken = {feature.position for feature in self.features}
        for key, position in self.others.items():
            if position not in taken and not _ROW_NUMBERS.fullmatch(key):
                self._ignore(position, "which the model was not trained on")

    def _take(self, name: str, named: bool, categories: bool | None) -> None:
        position = self.others[column_key(name)]
        self._check_readable(position)
        self.features.append(
            Feature(name, position, named, None if categories is None else "categories" if categories else "numbers")
        )


def lay_out(source: Any, options: Options, notes: list[str]) -> dict[str, Layout]:
    """Open the tables of a source and settle their columns. Adds to `notes` the ones that it leaves out."""
    sheets = _open(source, replace(options, columns={**options.aliases, **options.columns}))
    present = {column_key(name) for sheet in sheets.values() for name in sheet.names}
    aliases = {ours: theirs for ours, theirs in options.aliases.items() if column_key(theirs) in present}
    options = replace(options, columns={**aliases, **options.columns})
    layouts = {table: Layout(table, sheet, options, notes) for table, sheet in sheets.items()}
    if isinstance(source, str | os.PathLike) and (file := Path(source)).is_file() and table_name(file) == "edges":
        unread = [table for table in ("nodes", "graphs") if _has_table(file.parent, table)]
        notes += [
            f"Did not read the {table} table beside {printable(file)}: name the folder for that." for table in unread
        ]
    _check_mapping(layouts, options)
    for layout in layouts.values():
        layout.check_roles(options)
        if "graph" in layout.roles and "graph" not in layouts["edges"].roles:
            raise InputError(f"{layout.sheet.title} has a graph column, but {layouts['edges'].lacks('graph')}")
    if options.rewards == "required" and not any(layout.sense for layout in layouts.values()):
        raise layouts["edges"].lacks("cost", "reward or cost")
    if options.like is not None:
        _check_like(layouts, options.like)
    else:
        _check_features(layouts, [*(options.features or ()), *options.categorical])
    for layout in layouts.values():
        if options.like is not None:
            layout.match_features(options.like)
        else:
            layout.choose_features(options)
    return layouts


def _open(source: Any, options: Options) -> dict[str, Sheet]:
    if isinstance(source, str | os.PathLike):
        files = find_files(source)
        return {table: open_sheet(file, partial(_is_header, table, options)) for table, file in files.items()}
    frames = dict(source) if isinstance(source, Mapping) else {"edges": source}
    frames = {table: frame for table, frame in frames.items() if frame is not None}
    for table, frame in frames.items():
        check_choice("table", table, ROLES)
        if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
            raise InputError(f"Expected a path or a pandas frame of {table}, not {type(frame).__name__}.")
    if "edges" not in frames:
        raise InputError("The tables must include 'edges'.")
    return {table: FrameSheet(frame, f"The {table} frame") for table, frame in frames.items()}


def _is_header(table: str, options: Options, cells: list[str]) -> bool:
    keys = {cell.lower() for cell in cells}
    keys |= {column_key(ours) for ours, theirs in options.columns.items() if column_key(theirs) in keys}
    return keys.issuperset(_REQUIRED[table])


def _check_mapping(layouts: dict[str, Layout], options: Options) -> None:
    names = [name for layout in layouts.values() for name in layout.sheet.names if name]
    features = {column_key(name) for name in (*(options.features or ()), *(options.like.names if options.like else ()))}
    for ours, theirs in options.columns.items():
        title = layouts["edges"].sheet.title
        if column_key(theirs) not in map(column_key, names):
            if options.rewards == "optional" and column_key(ours) in (*SENSES, "split"):
                continue
            backwards = f"The option columns goes from our name to yours: {{{printable(theirs)}: {printable(ours)}}}."
            advice = (
                backwards if column_key(ours) in map(column_key, names) and column_key(theirs) in _ALL_ROLES else ""
            )
            raise InputError(f"{title} has no column {quoted(theirs)}. {advice or suggestion(str(theirs), names)}")
        if column_key(ours) in _ALL_ROLES:
            if not any(layout.roles.get(column_key(ours)) in layout.mapped for layout in layouts.values()):
                raise InputError(
                    f"Column {quoted(theirs)} is not in a table that can have a {column_key(ours)} column."
                )
        elif column_key(ours) not in features and difflib.get_close_matches(column_key(ours), _ALL_ROLES, cutoff=0.8):
            raise InputError(f"Unknown name {quoted(ours)} in columns. {suggestion(ours, _ALL_ROLES)}")


def _check_features(layouts: dict[str, Layout], names: Sequence[str]) -> None:
    offered = [key for layout in layouts.values() for key in layout.others]
    for name in names:
        if column_key(name) not in offered:
            role = any(column_key(name) in layout.roles for layout in layouts.values())
            advice = "That column has a meaning of its own." if role else suggestion(str(name), offered)
            raise InputError(f"{layouts['edges'].sheet.title} has no feature column {quoted(name)}. {advice}")


def _check_like(layouts: dict[str, Layout], like: Schema) -> None:
    for table in ROLES:
        needed = {column_key(column.name): column.name for column in like.columns(table[:-1])}
        offered = layouts[table].others if table in layouts else {}
        if lacking := [name for key, name in needed.items() if key not in offered]:
            trained = f"The model was trained on the {table[:-1]} column{'s' * (len(lacking) > 1)} {listing(lacking)}"
            if table not in layouts:
                raise InputError(f"{trained}, and there is no {table} table.")
            others = listing([key for key in offered if key not in needed]) or "none"
            fix = f'Map yours with the option columns, such as {{{printable(lacking[0])}: "my column"}}.'
            raise InputError(f"{trained}, which {layouts[table].sheet.title} lacks. Its other columns: {others}. {fix}")
