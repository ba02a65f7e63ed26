"""Whether a networkx attribute holds numbers or categories, settled from all the graphs, by the rules of the tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, check_choice
from dagplan.core.schema import FEW_LABELS, MAX_CATEGORIES, Column, Schema

Cells = dict[str, dict[str, list[Any]]]  # by level and name: a value for each edge or node, or one for the graph
Plain = float | str | None

WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("na", "n/a", "null", "none", "-"), math.nan)


def plain(value: Any) -> Plain:
    """A number, a text, or None for what is missing or is no single value, such as a list or a geometry."""
    if isinstance(value, str):
        text = value.strip()
        is_list = text.startswith("[") and text.endswith("]")  # as GraphML keeps one
        return None if is_list or not text else text
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, (float, int, Real, Decimal, np.bool_)) and value == value:
        return float(value)
    if getattr(value, "shape", None) == ():  # a tensor or an array of one number, or numpy's NaN
        return plain(value.item())
    return None


def number(cell: Plain) -> float | None:
    """NaN for a missing one, and None for text that is no number."""
    if cell is None:
        return math.nan
    try:
        return float(cell)
    except ValueError:
        return WORDS.get(str(cell).lower())


def label(value: Any) -> str | None:
    """The category: 2, 2.0 and "2" are one."""
    if isinstance(value, (int, np.integer, date)):  # A long id would lose digits as a float.
        return str(value)
    cell = plain(value)
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    return cell


def encode(values: list[Any], column: Column) -> list[float]:
    """The values of a feature, with NaN for a missing one or an unknown category."""
    if column.categories is not None:
        codes: dict[str | None, float] = {name: code for code, name in enumerate(column.categories)}
        return [codes.get(label(value), math.nan) for value in values]
    numbers = []
    for value in values:
        cell = number(plain(value))
        if cell is None:
            raise InputError(f"Attribute {column.name!r} holds {value!r} here, where numbers are expected.")
        numbers.append(cell)
    return numbers


@dataclass
class _Tally:
    """What one attribute has held so far."""

    name: str
    graphs: int = 0
    filled: int = 0
    labels: set[str] = field(default_factory=set)  # It stops growing once there are too many.
    word: str | None = None  # a text that is no number
    measured: bool = False  # whether it has held a number with a fraction, which is no label

    def add(self, values: list[Any]) -> None:
        self.graphs += 1
        for value in values:
            cell = plain(value)
            if cell is None:
                continue
            self.filled += 1
            if len(self.labels) <= MAX_CATEGORIES:
                self.labels.add(str(label(value)))
            if isinstance(cell, float):
                self.measured |= not cell.is_integer()
            elif self.word is None and number(cell) is None:
                self.word = cell


class Survey:
    """Settles the feature columns of graphs that are added one at a time.

    Args:
        features: The attributes to take; by default, all that can be.
        categorical: The attributes whose numbers are really labels.
    """

    def __init__(self, features: Sequence[str] | None, categorical: Sequence[str]) -> None:
        self.features = None if features is None else _lower(features)
        self.categorical = _lower(categorical)
        self.named = self.categorical | (self.features or set())
        self.notes: list[str] = []  # what was left out, and why
        self._graphs = 0
        self._tallies: dict[tuple[str, str], _Tally] = {}

    def add(self, cells: Cells) -> None:
        self._graphs += 1
        for level, attributes in cells.items():
            for name, values in attributes.items():
                tally = self._tallies.setdefault((level, name.lower()), _Tally(name))
                if self.features is None or name.lower() in self.named:
                    tally.add(values)

    def schema(self) -> Schema:
        for name in sorted(self.named):
            check_choice("feature attribute", name, {present for _, present in self._tallies})
        columns: dict[str, Any] = {"edge": (), "node": (), "graph": ()}
        for (level, name), tally in sorted(self._tallies.items()):
            if self.features is not None and name not in self.named:
                continue
            settled = self._settle(tally)
            if isinstance(settled, Column):
                columns[level] += (settled,)
            elif name in self.named:
                raise InputError(f"Cannot take the {level} attribute {tally.name!r}, {settled}.")
            else:
                self.notes.append(f"Ignored the {level} attribute {tally.name!r}, {settled}.")
        return Schema(**columns)

    def _settle(self, tally: _Tally) -> Column | str:
        """The column, or why the attribute is left out."""
        name = tally.name.lower()
        optional = tally.graphs < self._graphs
        if tally.filled == 0:
            return "which holds no single number or text"
        if name not in self.categorical:
            if tally.word is None:
                return Column(tally.name, optional=optional)
            if tally.measured:
                raise InputError(
                    f"Attribute {tally.name!r} holds numbers, and also {tally.word!r}. "
                    "Correct it, list it in `categorical`, or leave it out of `features`."
                )
        if len(tally.labels) > MAX_CATEGORIES:
            return f"which has more than {MAX_CATEGORIES:,} different labels"
        if name not in self.named and len(tally.labels) > max(FEW_LABELS, tally.filled / 2):
            return "which has a different text in most rows (list it in `categorical` to keep it)"
        return Column(tally.name, tuple(sorted(tally.labels)), optional=optional)


def _lower(names: Sequence[str]) -> set[str]:
    if isinstance(names, str):
        names = [names]
    return {name.lower() for name in names}
