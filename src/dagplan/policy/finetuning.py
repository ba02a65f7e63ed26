"""Which columns and scaling a trained model keeps when it is carried over to other graphs."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.core.outliers import usual_range
from dagplan.core.packed import Packed
from dagplan.core.schema import LEVELS, Column, Schema
from dagplan.core.spec import Spec
from dagplan.encoders.observer import Observer, own_features

FURTHEST = 6.0  # standard deviations between a column's new median and its old mean
WIDEST = 15.0  # the factor by which a column's spread, or the cost of a wrong turn, may change
REFIT = "If the units differ, fit the scaling again with --refit_scaling (in Python, refit_scaling=True)."


def merged_schema(old: Schema, new: Schema) -> Schema:
    """`new`, with the columns that `old` has first, in its order and spelling and with its categories too."""
    merged = new
    for level in LEVELS:
        given = {column.name.lower(): column for column in new.columns(level)}
        kept = []
        for column in old.columns(level):
            if column.name.lower() in given:
                kept.append(_merged_column(column, given.pop(column.name.lower())))
        merged = replace(merged, **{level: (*kept, *given.values())})  # type: ignore[arg-type]
    if old.names and not set(old.names) & set(merged.names):
        raise InputError(
            f"These graphs have none of the model's columns: {listing(old.names)}. "
            f'Map yours with the option columns, such as {{{listing(old.names[:1])}: "my column"}}.'
        )
    return merged


def _merged_column(old: Column, new: Column) -> Column:
    if old.categories is None and new.categories is None:
        return old
    if old.categories is None:
        raise InputError(f"The model reads column {old.name!r} as numbers, but these graphs differ.")
    if new.categories is None:
        raise InputError(
            f"The model reads column {old.name!r} as categories (see the option categorical), but these graphs differ."
        )
    return replace(old, categories=tuple(dict.fromkeys(old.categories + new.categories)))


def check_columns(observer: Observer, sample: Packed, own: Collection[str]) -> None:
    """Refuse a column of the user's that lies too far outside the observer's scaling to go on learning in it."""
    for (level, name), (reader, i) in observer.numbers().items():
        names = [column.name.lower() for column in sample.schema.columns(level)]
        gain = reader.scaler.gain.values[i]
        if name.lower() not in names or name in own or not gain:
            continue
        values = own_features(sample, level)[:, names.index(name.lower())].astype(np.float64)
        values = values[~np.isnan(values)]
        least, most = usual_range(values)
        values = values[(least <= values) & (values <= most)]
        if not len(values):
            continue
        mean = reader.scaler.centre.values[i]
        deviation = 1 / gain
        low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
        shifted = abs(median - mean) > FURTHEST * deviation
        wider = (high - low) / 3.3 > WIDEST * deviation
        narrower = len(values) >= 30 and low < high and values.std() < deviation / WIDEST
        if shifted or wider or narrower:
            raise InputError(
                f"Column {name!r} is far from what the model was trained on: "
                f"mostly {low:.3g} to {high:.3g} here, and {mean:.3g} ± {deviation:.3g} there. {REFIT}"
            )


def rewards_are_alike(old: Observer, new: Observer) -> bool:
    return 1 / WIDEST < new.reward_scale.item() / old.reward_scale.item() < WIDEST


def other_rewards(old: Observer, new: Observer) -> InputError:
    return InputError(
        f"The {new.schema.sense}s are far from those that the model was trained on: a typical wrong turn loses "
        f"{new.reward_scale.item():.3g} here, and {old.reward_scale.item():.3g} there. {REFIT}"
    )


def keep_scaling(old: Observer, new: Observer) -> None:
    """Give `new` the scaling of `old` for the columns of numbers in both."""
    trained = old.numbers()
    for key, (reader, position) in new.numbers().items():
        if key in trained:
            before, origin = trained[key]
            if before.scaler.gain.values[origin]:  # A column that was constant has taught the model nothing.
                reader.scaler.copy_column(position, before.scaler, origin)


class Changes(NamedTuple):
    """The names of the columns, by what fine-tuning did with them."""

    kept: list[str]
    added: list[str]
    moved: list[str]  # between known and local
    dropped: list[str]

    @staticmethod
    def between(old: Spec, new: Spec) -> Changes:
        before = _known_by_column(old)
        after = _known_by_column(new)
        changes = Changes([], [], [], [name for level, name in before if (level, name) not in after])
        for (level, name), known in after.items():
            if (level, name) not in before:
                changes.added.append(name)
            elif before[level, name] != known:
                changes.moved.append(name)
            else:
                changes.kept.append(name)
        return changes

    def lines(self) -> list[str]:
        lines = [f"  kept: {listing(self.kept) or 'none'}", f"  added, at zero weight: {listing(self.added) or 'none'}"]
        if self.moved:
            lines.append(f"  moved between known and local: {listing(self.moved)}")
        return [*lines, f"  dropped: {listing(self.dropped) or 'none'}"]


def _known_by_column(spec: Spec) -> dict[tuple[str, str], bool]:
    """Whether each column that a network reads, by (level, name), is known."""
    return {
        (level, column.name): spec.view.knows(level, column.name)
        for level in LEVELS
        for column in spec.schema.columns(level)
        if not column.raw
    }
