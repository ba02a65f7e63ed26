"""What each column of a table is for."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dagplan.core.errors import InputError, suggestion
from dagplan.core.schema import Schema
from dagplan.tables.rows import quoted
from dagplan.tables.sheet import Sheet
from dagplan.tables.text import single_spaced

ROLES = {
    "edges": ("source", "target", "graph", "reward", "cost", "split"),
    "nodes": ("node", "graph", "reward", "cost", "start", "end"),
    "graphs": ("graph", "split"),
}
REQUIRED = {"edges": ("source", "target"), "nodes": ("node",), "graphs": ("graph",)}
ALL_ROLES = sorted({role for roles in ROLES.values() for role in roles})
LEVEL = {"edges": "edge", "nodes": "node", "graphs": "graph"}  # of the schema, for each table's features
SENSES = ("reward", "cost")
_AFFIXES = re.compile(r"^is[ _]|[ _]?(id|idx|index|name|no|number)$")
_ROW_NUMBERS = re.compile(r"unnamed: \d+(\.\d+)?|index|level_0|__index_level_\d+__")

Rewards = Literal["required", "if present", "optional"]
Kind = Literal["numbers", "categories"]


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

    @property
    def feature_keys(self) -> set[str]:
        """The columns that the user, or a model, names as features."""
        names = list(self.features or ())
        if self.like is not None:
            names += self.like.names
        return {column_key(name) for name in names}


@dataclass(frozen=True)
class Feature:
    name: str
    position: int
    named: bool  # asked for by name, by the user or by a model
    kind: Kind | None  # None: as its cells say


def column_key(name: str) -> str:
    """What is left of a name once letter case and stray spaces are set aside."""
    return single_spaced(str(name)).lower()


class Header:
    """One table's columns: `roles` and `others` give positions in the sheet, by our name in lower case."""

    def __init__(self, table: str, sheet: Sheet, options: Options, notes: list[str]) -> None:
        self.table = table
        self.sheet = sheet
        self.notes = notes
        self.roles: dict[str, int] = {}
        self.others: dict[str, int] = {}
        self.features: list[Feature] = []
        self._keys = [column_key(name) for name in sheet.names]
        self._names: dict[str, str] = {}  # as spelt, by key

        for ours, theirs in options.columns.items():
            belongs_here = column_key(ours) in ROLES[table] or column_key(ours) not in ALL_ROLES
            if belongs_here and column_key(theirs) in self._keys:
                self._assign(ours, self._keys.index(column_key(theirs)))
        self.mapped = {*self.roles.values(), *self.others.values()}
        self._assign_the_rest()

    def _assign_the_rest(self) -> None:
        taken = {*self.roles, *self.others}
        if self.sense:
            taken.update(SENSES)
        for position, key in enumerate(self._keys):
            if position in self.mapped or not key:
                continue
            if key in taken:
                self._ignore(position, "since `columns` puts another in its place")
            elif key in (*SENSES, "split") and key not in ROLES[self.table]:
                self._ignore(position, f"which has no meaning in the {self.table} table")
            else:
                self._assign(self.sheet.names[position], position)

    def _assign(self, name: str, position: int) -> None:
        key = column_key(name)
        group = self.roles if key in ROLES[self.table] else self.others
        group.setdefault(key, position)
        self._names.setdefault(key, name)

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
        for role in REQUIRED[self.table]:
            if role not in self.roles:
                raise self.lacks(role)
        if all(sense in self.roles for sense in SENSES):
            fix = "Choose one with the option columns, such as {cost: cost}."
            raise InputError(f"{self.sheet.title} has both a reward and a cost column. {fix}")
        for position in self.roles.values():
            self._check_readable(position)
        self._check_near_misses(options)

    def _check_near_misses(self, options: Options) -> None:
        """Look for a column such as `is_end`, which may be meant for a role that no column has."""
        meant = options.feature_keys
        spare = [key for key, position in self.others.items() if key not in meant and position not in self.mapped]
        by_stem = {_AFFIXES.sub("", key): key for key in spare}
        for role in ROLES[self.table]:
            if role in self.roles or (role in SENSES and self.sense):
                continue
            for stem in difflib.get_close_matches(role, by_stem, n=1, cutoff=0.8):
                name = quoted(self._names[by_stem[stem]])
                doubt = (
                    f"{self.sheet.title} has a column {name} and no {role} column. "
                    f"If that is what it is, say so with the option columns: {{{role}: {name}}}."
                )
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
        """Take the columns that `options` select, or else all that can be features."""
        categorical = {column_key(name) for name in options.categorical}
        selected = options.feature_keys
        take_all = options.features is None
        if take_all and "" in self._keys[:1]:
            self._ignore(0, "which has no name")
        for key, position in sorted(self.others.items(), key=lambda item: item[1]):
            if not take_all and key not in selected:
                continue
            named = key in selected or key in categorical
            if not named and _ROW_NUMBERS.fullmatch(key):
                self._ignore(position, "which is a data frame's row number")
            elif not named and position in self.sheet.nested:
                self._ignore(position, "which holds lists or records")
            elif key in categorical or position in self.sheet.categorical:
                self._take(self._names[key], named, "categories")
            else:
                self._take(self._names[key], named, None)

    def match_features(self, like: Schema) -> None:
        """Take the columns that a model was trained on."""
        for column in like.columns(LEVEL[self.table]):
            self._take(column.name, True, "numbers" if column.categories is None else "categories")
        taken = {feature.position for feature in self.features}
        for key, position in self.others.items():
            if position not in taken and not _ROW_NUMBERS.fullmatch(key):
                self._ignore(position, "which the model was not trained on")

    def _take(self, name: str, named: bool, kind: Kind | None) -> None:
        position = self.others[column_key(name)]
        self._check_readable(position)
        self.features.append(Feature(name, position, named, kind))
