"""Whether each feature column holds numbers or categories, settled from the whole column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError
from dagplan.core.schema import Column
from dagplan.tables.cells import Survey, read_words
from dagplan.tables.layout import Feature
from dagplan.tables.nodes import spread
from dagplan.tables.rows import Rows, quoted
from dagplan.tables.text import TEXT, normalised

MAX_CATEGORIES = 10_000
_FEW_LABELS = 20  # up to this many are categories even if no label repeats
_TRUTH = {"false": 0, "true": 1}


@dataclass(frozen=True)
class _Settled:
    column: Column
    position: int
    read: Callable[[Rows], np.ndarray]


class Features:
    """The feature columns of one table. Adds to `notes` the ones that it leaves out."""

    def __init__(self, rows: Rows, wanted: Sequence[Feature], notes: list[str]) -> None:
        self._settled = []
        for feature in wanted:
            settled = _settle(rows, feature)
            if isinstance(settled, str):
                notes.append(f"{rows.sheet.title}: ignored column {quoted(feature.name)}, {settled}.")
            else:
                self._settled.append(settled)

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(settled.column for settled in self._settled)

    def __call__(self, rows: Rows) -> np.ndarray:
        """[len(rows), len(self.columns)] float32."""
        values = np.empty((len(rows), len(self._settled)), dtype=np.float32)
        for i, settled in enumerate(self._settled):
            column = settled.read(rows)
            rows.refuse(np.abs(column) > np.finfo(np.float32).max, settled.position, "is infinite or past 3e38")
            values[:, i] = column
        return values


def _settle(rows: Rows, feature: Feature) -> _Settled | str:
    """How to read the column, or why it is left out."""
    position = feature.position
    if feature.kind == "categories":
        return _settle_text(rows, feature, _labels(rows, position))
    survey = Survey(rows, position)
    if not (survey.words or survey.numbers or feature.named):
        return "which is empty"
    if survey.is_text:
        labels = _labels(rows, position)
        if {label.lower() for label in labels} <= set(_TRUTH):
            return _Settled(Column(feature.name), position, lambda part: _truth(part, position))
        if feature.kind is None:
            return _settle_text(rows, feature, labels)
    advice = ", as the model needs" if feature.kind else ". Correct it, or list the column in `categorical`"
    return _Settled(Column(feature.name), position, survey.as_numbers(advice))


def _settle_text(rows: Rows, feature: Feature, labels: list[str]) -> _Settled | str:
    if len(labels) > MAX_CATEGORIES:
        reason = f"which has more than {MAX_CATEGORIES:,} different labels"
        if feature.named:
            raise InputError(f"{rows.sheet.title}: cannot take column {quoted(feature.name)}, {reason}.")
        return reason
    filled = len(rows) - rows[feature.position].null_count
    if not feature.named and len(labels) > max(_FEW_LABELS, filled / 2):
        return "which has a different text in most rows (list it in `categorical` to keep it)"
    return _categories(feature, pa.array(labels, TEXT))


def _categories(feature: Feature, spellings: pa.Array) -> _Settled:
    # pandas saves whole numbers as 1.0 once their column has an empty cell, and must not make new categories so.
    plain = pc.replace_substring_regex(normalised(spellings), r"^(-?\d+)\.0$", r"\1")
    labels, codes = np.unique(np.array(plain.to_pylist(), dtype=object), return_inverse=True)

    def read(rows: Rows) -> np.ndarray:
        spelling = pc.index_in(rows.text(feature.position), spellings).fill_null(-1).to_numpy()
        return spread(codes.astype(np.float32), spelling, np.nan)

    return _Settled(Column(feature.name, tuple(labels)), feature.position, read)


def _labels(rows: Rows, position: int) -> list[str]:
    """The distinct texts in sorted order, or some of them once there are too many."""
    labels: set[str] = set()
    for batch in rows.batches():
        labels.update(batch.text(position).unique().drop_null().to_pylist())
        if len(labels) > MAX_CATEGORIES:
            break
    return sorted(labels)


def _truth(rows: Rows, position: int) -> np.ndarray:
    values = read_words(rows, position, _TRUTH, "true or false")
    return np.where(values < 0, np.nan, values)
