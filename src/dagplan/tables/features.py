"""Whether each feature column holds numbers or categories, settled from the whole column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError
from dagplan.core.schema import FEW_LABELS, MAX_CATEGORIES, Column
from dagplan.tables.cells import Survey, read_words
from dagplan.tables.dates import read_hours, time_kind
from dagplan.tables.layout import Feature
from dagplan.tables.nodes import spread
from dagplan.tables.rows import Rows, quoted
from dagplan.tables.text import TEXT, matches, normalised

_CLOCK_ROWS = 1000
_DATES = "which holds dates, and those to come will be new (give the weekday or season as a column of its own)"
_MOMENTS = "which holds dates, and those to come will be new (list it in `features` to use its time of day)"
_TRUTH = {"false": 0, "true": 1}


@dataclass(frozen=True)
class _Settled:
    column: Column
    position: int
    read: Callable[[Rows], np.ndarray]
    remark: str | None = None  # for the user, where the reading is not plain


class Features:
    """The feature columns of one table. Adds to `notes` the ones that it leaves out.

    With `shared`, each row serves many graphs, so that a label in a single row is still seen again and again.
    """

    def __init__(self, rows: Rows, wanted: Sequence[Feature], notes: list[str], shared: bool = False) -> None:
        self._settled = []
        self.left_out: list[str] = []  # the names of the columns of dates
        for feature in wanted:
            settled = _settle_time(rows, feature) or _settle(rows, feature, shared)
            if isinstance(settled, str):
                notes.append(f"{rows.sheet.title}: ignored column {quoted(feature.name)}, {settled}.")
                if settled in (_DATES, _MOMENTS):
                    self.left_out.append(feature.name)
                continue
            self._settled.append(settled)
            if settled.remark is not None:
                notes.append(f"{rows.sheet.title}: column {quoted(feature.name)} {settled.remark}.")

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(settled.column for settled in self._settled)

    def __call__(self, rows: Rows) -> np.ndarray:
        """[len(rows), len(self.columns)] float64."""
        values = np.empty((len(rows), len(self._settled)), dtype=np.float64)
        for i, settled in enumerate(self._settled):
            column = settled.read(rows)
            rows.refuse(np.abs(column) > np.finfo(np.float32).max, settled.position, "is infinite or past 3e38")
            values[:, i] = column
        return values


def _settle_time(rows: Rows, feature: Feature) -> _Settled | str | None:
    """How to read a column of dates or times, or why it is left out. None for any other column."""
    if feature.trained_as == "categories":
        return None
    kind = time_kind(rows, feature.position)
    if kind is None:
        return None
    hours = _Settled(Column(feature.name), feature.position, partial(read_hours, column=feature.position))
    if feature.trained_as == "numbers":
        # The model may have dates such as 20230508 as numbers. Dates with no time at all are refused as words.
        has_clock = matches(rows.text(feature.position)[:_CLOCK_ROWS], ":").any()
        return hours if kind != "date" or has_clock else None
    if kind == "date":
        return _DATES
    if kind == "moment" and not feature.named:
        return _MOMENTS
    return replace(hours, remark="is read as the time of day, in hours")


def _settle(rows: Rows, feature: Feature, shared: bool) -> _Settled | str:
    """How to read the column, or why it is left out."""
    position = feature.position
    if feature.kind == "categories":
        return _settle_text(rows, feature, _labels(rows, position), shared)
    survey = Survey(rows, position)
    if not (survey.words or survey.numbers or feature.named):
        return "which is empty"
    if survey.is_text:
        labels = _labels(rows, position)
        if {label.lower() for label in labels} <= set(_TRUTH):
            return _Settled(Column(feature.name), position, lambda part: _truth(part, position))
        if feature.kind is None:
            return _settle_text(rows, feature, labels, shared)
    advice = ", as the model needs" if feature.kind else ". Correct it, or list the column in `categorical`"
    return _Settled(Column(feature.name), position, survey.as_numbers(advice))


def _settle_text(rows: Rows, feature: Feature, labels: list[str], shared: bool) -> _Settled | str:
    if len(labels) > MAX_CATEGORIES:
        reason = f"which has more than {MAX_CATEGORIES:,} different labels"
        if feature.named:
            raise InputError(f"{rows.sheet.title}: cannot take column {quoted(feature.name)}, {reason}.")
        return reason
    filled = len(rows) - rows[feature.position].null_count
    most = 0.9 * filled if shared else filled / 2
    if not feature.named and len(labels) > max(FEW_LABELS, most):
        return "which has a different text in most rows (list it in `categorical` to keep it)"
    return _categories(feature, pa.array(labels, TEXT))


def _categories(feature: Feature, spellings: pa.Array) -> _Settled:
    # pandas saves whole numbers as 1.0 once their column has an empty cell, and must not make new categories so.
    plain = pc.replace_substring_regex(normalised(spellings), r"^(-?\d+)\.0$", r"\1")
    labels, codes = np.unique(np.array(plain.to_pylist(), dtype=object), return_inverse=True)

    def read(rows: Rows) -> np.ndarray:
        spelling = pc.index_in(rows.text(feature.position), spellings).fill_null(-1).to_numpy()
        return spread(codes.astype(np.float64), spelling, np.nan)

    return _Settled(Column(feature.name, tuple(labels)), feature.position, read)


def _labels(rows: Rows, position: int) -> list[str]:
    """The distinct texts in sorted order, or some of them once there are too many."""
    labels: set[str] = set()
    for batch in rows.only(position).batches():
        labels.update(batch.text(position).unique().drop_null().to_pylist())
        if len(labels) > MAX_CATEGORIES:
            break
    return sorted(labels)


def _truth(rows: Rows, position: int) -> np.ndarray:
    values = read_words(rows, position, _TRUTH, "true or false")
    return np.where(values < 0, np.nan, values)
