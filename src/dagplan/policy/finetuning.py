"""Carrying a trained model over to graphs with other columns.

A module whose weights have an entry for each input channel names them in `input_channels`, a mapping from a weight's
name to a label for each entry. Entries are matched by label and new ones start at zero; all else must fit exactly.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from dagplan.core.errors import InputError, listing
from dagplan.core.packed import Packed
from dagplan.core.schema import LEVELS, Schema
from dagplan.core.spec import Spec
from dagplan.encoders.observation import Channel, Observer, own_features
from dagplan.policy.base import Policy

FURTHEST = 6.0  # standard deviations between a column's new median and its old mean
WIDEST = 15.0  # the factor by which a column's spread, or the cost of a wrong turn, may change
REFIT = "If the units differ, fit the scaling again with --refit_scaling (in Python, refit_scaling=True)."


class Weights(NamedTuple):
    tensors: dict[str, Tensor]
    labels: dict[str, Sequence[Hashable]]

    @staticmethod
    def of(model: nn.Module) -> "Weights":
        labels = {
            f"{path}.{name}": channels
            for path, module in model.named_modules()
            for name, channels in getattr(module, "input_channels", {}).items()
        }
        tensors = model.state_dict(keep_vars=True)
        return Weights({key: value for key, value in tensors.items() if not key.startswith("observer.")}, labels)


def merged_schema(old: Schema, new: Schema) -> Schema:
    """`new`, with the columns that `old` has first, in its order and spelling and with its categories too."""
    if bool(old.step) != bool(new.step):
        raise InputError("A model of time series and a model of other graphs cannot be fine-tuned into each other.")
    levels = {}
    for level in LEVELS:
        given, kept = {column.name.lower(): column for column in new.columns(level)}, []
        for column in old.columns(level):
            if (twin := given.pop(column.name.lower(), None)) is None:
                continue
            if (column.categories is None) != (twin.categories is None):
                kind = "numbers" if column.categories is None else "categories (see the option categorical)"
                raise InputError(f"The model reads column {column.name!r} as {kind}, but these graphs differ.")
            labels = column.categories and tuple(dict.fromkeys(column.categories + (twin.categories or ())))
            kept.append(replace(column, categories=labels or twin.categories))
        levels[level] = (*kept, *given.values())
    merged = replace(new, **levels)  # type: ignore[arg-type]
    if old.names and not set(old.names) & set(merged.names):
        raise InputError(
            f"These graphs have none of the model's columns: {listing(old.names)}. "
            f'Map yours with the option columns, such as {{{listing(old.names[:1])}: "my column"}}.'
        )
    return merged


def keep_scaling(old: Observer, new: Observer, sample: Packed) -> None:
    """Give `new`, which has been fitted on `sample`, the scaling of `old` for the rewards and the columns in both."""
    trained = old.numbers()
    if doubt := far_column(old, sample):
        raise InputError(f"{doubt} {REFIT}")
    for (level, name), (scaler, i) in new.numbers().items():
        before, j = trained.get((level, name), (None, 0))
        if before is None or not before.gain[j]:  # A column that was constant has taught the model nothing.
            continue
        scaler.centre[i], scaler.gain[i] = before.centre[j], before.gain[j]
        scaler.gappy[i] = max(scaler.gappy[i], before.gappy[j])
    was, now = old.reward_scale.item(), new.reward_scale.item()
    if not 1 / WIDEST < now / was < WIDEST:
        raise InputError(
            f"The {sample.schema.sense}s are far from those that the model was trained on: "
            f"a typical wrong turn loses {now:.3g} here, and {was:.3g} there. {REFIT}"
        )
    new.reward_scale.copy_(old.reward_scale)


def far_column(observer: Observer, sample: Packed) -> str | None:
    """A sentence about the first column that lies far outside the observer's scaling, if one does."""
    for (level, name), (scaler, i) in observer.numbers().items():
        names = [column.name.lower() for column in sample.schema.columns(level)]
        if (
            name.lower() not in names
            or sample.schema.columns(level)[names.index(name.lower())].raw
            or not scaler.gain[i]
        ):
            continue
        values = own_features(sample, level)[:, names.index(name.lower())].astype(np.float64)
        if not len(values := values[~np.isnan(values)]):
            continue
        mean, deviation = scaler.centre[i].item(), 1 / scaler.gain[i].item()
        low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
        wider = (high - low) / 3.3 > WIDEST * deviation
        narrower = len(values) >= 30 and low < high and values.std() < deviation / WIDEST
        if abs(median - mean) > FURTHEST * deviation or wider or narrower:
            return (
                f"Column {name!r} is far from what the model was trained on: "
                f"mostly {low:.3g} to {high:.3g} here, and {mean:.3g} ± {deviation:.3g} there."
            )
    return None


def idle_channels(observer: Observer) -> set[tuple[str, Hashable]]:
    """(column, part) of the channels that were always 0 in training, so that their weights mean nothing."""
    return {
        (name, part)
        for (_, name), (scaler, i) in observer.numbers().items()
        for part, used in ((Channel.VALUE, scaler.gain[i]), (Channel.MISSING, scaler.gappy[i]))
        if not used
    }


def transplant(source: Policy, target: Policy) -> None:
    """Fill the weights of `target` from those of `source`. Call it with gradients off."""
    old = Weights.of(source)
    new = Weights.of(target)
    untrained = idle_channels(source.observer) - idle_channels(target.observer)  # They start at zero, as new ones do.
    layers = {key.rpartition(".")[0] for key in (*old.labels, *new.labels)}
    familiar = {label for labels in old.labels.values() for label in labels}
    for key in {**old.tensors, **new.tensors}:
        before, after = old.tensors.get(key), new.tensors.get(key)
        if before is None or after is None:
            if key.rpartition(".")[0] not in layers:
                raise _unlisted(key)
            # A layer that comes or goes with its columns. One that reads old channels is a factor of one that does not.
            if after is not None and not familiar.intersection(new.labels.get(key, ())):
                after.zero_()
            continue
        if after.is_floating_point():
            after.requires_grad_(before.requires_grad)
        if key in old.labels:
            axis = -1 if after.shape[-1] == len(new.labels[key]) else 0
            place = {label: j for j, label in enumerate(old.labels[key])}
            after.zero_()
            for i, label in enumerate(new.labels[key]):
                if label in place and not (isinstance(label, Channel) and (label.column, label.part) in untrained):
                    after.select(axis, i).copy_(before.select(axis, place[label]))
        elif before.shape == after.shape:
            after.copy_(before)
        else:
            raise _unlisted(key)


def _unlisted(key: str) -> InputError:
    return InputError(
        f"The encoder cannot take other columns than it was trained on: its weight {key} depends on them, "
        "and it does not list that weight in input_channels."
    )


class Changes(NamedTuple):
    """The names of the columns, by what fine-tuning did with them."""

    kept: list[str]
    added: list[str]
    moved: list[str]  # between known and local
    dropped: list[str]

    @staticmethod
    def between(old: Spec, new: Spec) -> "Changes":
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
