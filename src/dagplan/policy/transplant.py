"""Moving weights into a policy for other columns, so that its first outputs are unchanged.

A module whose weights have an entry for each input channel names them in `input_channels`, a mapping from a weight's
name to a label for each entry. Entries are matched by label and new ones start at zero; all else must fit exactly.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagplan.core.errors import InputError
from dagplan.encoders.labels import Effects, OneHot
from dagplan.encoders.observation import Channel
from dagplan.encoders.observer import Observer, Reader
from dagplan.policy.base import Policy

Labels = Sequence[Hashable]


class Weights(NamedTuple):
    tensors: dict[str, Tensor]
    labels: dict[str, Labels]

    @staticmethod
    def of(policy: Policy) -> Weights:
        labels = {
            f"{path}.{name}": channels
            for path, module in policy.named_modules()
            for name, channels in getattr(module, "input_channels", {}).items()
        }
        tensors = policy.state_dict(keep_vars=True)
        learned = {key: tensor for key, tensor in tensors.items() if not key.startswith(("observer.", "units."))}
        return Weights(learned, labels)


class Matcher:
    """Says, for each channel of a new observer, what mix of an old one's it stands for."""

    def __init__(self, old: Observer, new: Observer) -> None:
        self.untrained = _idle_channels(old) - _idle_channels(new)
        self.shares = {
            column.name: dict(zip(column.categories or (), reader.shares.values.tolist(), strict=True))
            for column, reader in old.labels().values()
            if isinstance(reader, OneHot)
        }

    def carried(self, weights: Tensor, axis: int, old: Labels, new: Labels) -> Tensor:
        """`weights`, whose entries along `axis` are for the `old` channels, with an entry for each `new` one."""
        place = {label: position for position, label in enumerate(old)}
        entries = []
        for label in new:
            entry = torch.zeros_like(weights.sum(axis))
            for origin, share in self._origins(label).items():
                if origin in place:
                    entry += share * weights.select(axis, place[origin])
            entries.append(entry)
        return torch.stack(entries, axis) if entries else weights.narrow(axis, 0, 0)

    def _origins(self, label: Hashable) -> dict[Hashable, float]:
        if not isinstance(label, Channel):
            return {label: 1.0}
        if (label.column, label.part) in self.untrained:
            return {}
        shares = self.shares.get(label.column)
        if shares is not None and isinstance(label.part, str) and label.part not in shares:
            # The old model read a new label as the average one.
            return {replace(label, part=known): share for known, share in shares.items()}
        return {label: 1.0}


def _idle_channels(observer: Observer) -> set[tuple[str, Hashable]]:
    """(column, part) of the channels that were always 0 in training, so that their weights mean nothing."""
    idle: set[tuple[str, Hashable]] = set()
    for (_, name), (reader, i) in observer.numbers().items():
        if not reader.scaler.gain.values[i]:
            idle.add((name, Channel.VALUE))
        if not reader.scaler.flagged.values[i]:
            idle.add((name, Channel.MISSING))
    return idle


def transplant(source: Policy, target: Policy) -> None:
    """Fill the weights of `target` from those of `source`. Call it with gradients off."""
    old = Weights.of(source)
    new = Weights.of(target)
    matcher = Matcher(source.observer, target.observer)
    layers_with_columns = {_layer(key) for key in (*old.labels, *new.labels)}
    for key in old.tensors.keys() ^ new.tensors.keys():
        if _layer(key) not in layers_with_columns:
            raise _unlisted(key)

    familiar = {label for labels in old.labels.values() for label in labels}
    for key, after in new.tensors.items():
        before = old.tensors.get(key)
        if before is None:
            # A layer that comes with its columns. One that reads old channels is a factor of one that does not.
            if not familiar.intersection(new.labels.get(key, ())):
                after.zero_()
            continue
        if after.is_floating_point():
            after.requires_grad_(before.requires_grad)
        if key in old.labels:
            axis = -1 if after.shape[-1] == len(new.labels[key]) else 0
            after.copy_(matcher.carried(before, axis, old.labels[key], new.labels[key]))
        elif before.shape == after.shape:
            after.copy_(before)
        else:
            raise _unlisted(key)


def keep_relations(old: Observer, new: Observer) -> None:
    """Have `new` read labels and fill gaps as `old` did, as far as their columns are the same."""
    trained = old.labels()
    for key, (_, reader) in new.labels().items():
        before = trained[key][1] if key in trained else None
        if isinstance(reader, OneHot) and isinstance(before, OneHot):
            reader.shares.values = np.pad(before.shares.values, (0, reader.width - before.width))
        if isinstance(reader, Effects) and isinstance(before, Effects):
            reader.table.values[: len(before.table.values) - 1] = before.table.values[:-1]
    matcher = Matcher(old, new)
    for tensor, after in new.by_tensor.items():
        if after.fills:
            _keep_filler(old.by_tensor[tensor], after, matcher)


def _keep_filler(old: Reader, new: Reader, matcher: Matcher) -> None:
    """The old columns come first, and owe nothing to the added ones."""
    count = len(old.numbers)
    weight = torch.from_numpy(old.filler.weight.values)
    new.filler.weight.values[:, :count] = matcher.carried(weight, 0, old.context, new.context).numpy()
    new.siblings.correlation.values[:count] = old.siblings.correlation.values
    if len(new.siblings.correlation.values):  # These also say how far a lone reading is trusted.
        new.scaler.flagged.values[:count] = old.scaler.flagged.values
    precision = new.filler.precision.values
    if len(precision):
        precision[:count] = 0
        precision[:, :count] = 0
        precision[:count, :count] = old.filler.precision.values


def _layer(key: str) -> str:
    return key.rpartition(".")[0]


def _unlisted(key: str) -> InputError:
    return InputError(
        f"The encoder cannot take other columns than it was trained on: its weight {key} depends on them, "
        "and it does not list that weight in input_channels."
    )
