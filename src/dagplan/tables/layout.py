"""What each column of a table is for."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dagplan.core.errors import InputError, suggestion
from dagplan.core.schema import Column, Schema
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
_AFFIXES = re.compile(r"^(is|edge|node)[ _]?|[ _]?(id|idx|index|name|no|number|node|flag|s)$")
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
    trained: Schema | None = None
    rewards: Rewards = "required"
    partial: bool = False
    splits: bool = True  # whether to read the split column
    aliases: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    where: Mapping[str, Sequence[str]] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()  # the roles that the user says no column has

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
    trained_as: Kind | None = None  # how a trained model has it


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
        self._key_counts = Counter(self._keys)
        self._names: dict[str, str] = {}  # as spelt, by key

        for ours, theirs in options.columns.items():
            belongs_here = column_key(ours) in ROLES[table] or column_key(ours) not in ALL_ROLES
            if belongs_here and column_key(theirs) in self._keys:
                self._assign(ours, self._keys.index(column_key(theirs)))
        self.mapped = {*self.roles.values(), *self.others.values()}
        self._assign_the_rest()
        sheet.where = {
            self._keys.index(column_key(name)): texts
            for name, texts in options.where.items()
            if column_key(name) in self._keys
        }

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
        meant = options.feature_keys | {column_key(name) for name in (*options.categorical, *options.where)}
        spare = [key for key, position in self.others.items() if key not in meant and position not in self.mapped]
        by_stem = {_AFFIXES.sub("", key): key for key in spare}
        for role in ROLES[self.table]:
            if role in self.roles or role in options.absent or (role in SENSES and self.sense):
                continue
            for stem in difflib.get_close_matches(role, by_stem, n=1, cutoff=0.8):
                name = quoted(self._names[by_stem[stem]])
                doubt = (
                    f"{self.sheet.title} has a column {name} and no {role} column. "
                    f"If that is what it is, say so with the option columns: {{{role}: {name}}}."
                )
                if _is_surely(stem, role) and _matters(role, options):
                    raise InputError(f"{doubt} If not, say {{{role}: ''}}.")
                self.notes.append(doubt)

    def _check_readable(self, position: int) -> None:
        name = quoted(self.sheet.names[position])
        if self._key_counts[self._keys[position]] > 1:
            raise InputError(f"{self.sheet.title} has more than one column named {name}.")
        if position in self.sheet.nested:
            raise InputError(f"{self.sheet.title}: column {name} holds lists or records, not numbers or text.")

    def choose_features(self, options: Options) -> None:
        """Take the columns that `options` select, or else all that can be features."""
        categorical = self._with_numbers({column_key(name) for name in options.categorical})
        selected = self._with_numbers(options.feature_keys)
        trained_columns = (options.trained or Schema()).columns(LEVEL[self.table])
        trained = {column_key(column.name): _kind(column) for column in trained_columns}
        take_all = options.features is None
        if take_all and "" in self._keys[:1]:
            self._ignore(0, "which has no name")
        for key, position in sorted(self.others.items(), key=lambda item: item[1]):
            if position in self.sheet.vectors or not (take_all or key in selected):
                continue
            named = key in selected or key in categorical
            reason = None if named else self._reason_to_ignore(key, position)
            if reason is not None:
                self._ignore(position, reason)
            elif key in categorical or position in self.sheet.categorical:
                self._take(Feature(self._names[key], position, named, "categories", trained.get(key)))
            else:
                self._take(Feature(self._names[key], position, named, None, trained.get(key)))

    @property
    def vectors(self) -> dict[str, list[str]]:
        """For the key of each column of vectors, the names of the columns that hold its numbers."""
        return {
            key: [self.sheet.names[column] for column in self.sheet.vectors[position]]
            for key, position in self.others.items()
            if position in self.sheet.vectors
        }

    def _with_numbers(self, keys: set[str]) -> set[str]:
        """The keys, and those of the numbers of any vectors among them."""
        vectors = self.vectors
        return keys | {column_key(name) for key in keys for name in vectors.get(key, ())}

    def _reason_to_ignore(self, key: str, position: int) -> str | None:
        if _ROW_NUMBERS.fullmatch(key):
            return "which is a data frame's row number"
        if position in self.sheet.nested:
            return "which holds records, or lists that are not numbers of one length"
        if position in self.sheet.binary:
            return "which holds bytes that are not text"
        if len(self.sheet.where.get(position, ())) == 1:
            return "which `where` holds to one value"
        return None

    def match_features(self, like: Schema) -> None:
        """Take the columns that a model was trained on."""
        for column in like.columns(LEVEL[self.table]):
            position = self.others[column_key(column.name)]
            self._take(Feature(column.name, position, True, _kind(column), trained_as=_kind(column)))
        taken = {feature.position for feature in self.features}
        # A vector is spoken of as a whole.
        for position, numbers in self.sheet.vectors.items():
            if not taken.isdisjoint(numbers):
                taken.add(position)
            taken.update(numbers)
        for key, position in self.others.items():
            if position not in taken and position not in self.sheet.where and not _ROW_NUMBERS.fullmatch(key):
                self._ignore(position, "which the model was not trained on")

    def _take(self, feature: Feature) -> None:
        self._check_readable(feature.position)
        self.features.append(feature)


def _kind(column: Column) -> Kind:
    return "numbers" if column.categories is None else "categories"


def _is_surely(stem: str, role: str) -> bool:
    """Whether a name is the role's own, perhaps with two letters swapped. `coast` and `trend` are only near to one."""
    return role == "graph" or (sorted(stem) == sorted(role) and stem[0] == role[0])


def _matters(role: str, options: Options) -> bool:
    """Whether going without this role's column could change the result."""
    if role == "split":
        return options.splits and options.rewards != "optional"
    return role not in SENSES or options.rewards != "optional"
