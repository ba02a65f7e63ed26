"""Format 1's scaling, brought up to date. It stored no way to fill a gap, and no sizes, so both are derived here."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dagplan.core.spec import Spec
from dagplan.encoders.labels import OneHot
from dagplan.encoders.observation import Channel
from dagplan.encoders.observer import Observer, Reader
from dagplan.encoders.regression import LinearRewards
from dagplan.policy.units import UnitCheck

SIBLING_CORRELATION = 0.5  # was not stored. A wrong guess only trusts the siblings' readings less or more


def with_new_scaling(state: dict[str, Tensor], spec: Spec) -> dict[str, Tensor]:
    """A policy's state dict, from that of a format-1 model."""
    observer = Observer(spec)
    observer.reward_scale.copy_(state["observer.reward_scale"])
    channels = LinearRewards(observer.layout).input_channels["weight"]
    regression = dict(zip(channels, _array(state["baseline.weight"]), strict=True))
    for tensor, reader in observer.by_tensor.items():
        for new, old in (("centre", "centre"), ("gain", "gain"), ("flagged", "gappy")):
            getattr(reader.scaler, new).values[:] = _array(state[f"observer.scalers.{tensor}.{old}"])
        _average_labels(reader, regression)
        if reader.fills and tensor.endswith("local"):
            _derive_filler(reader, regression)

    units = UnitCheck(spec)
    for i, (level, column) in enumerate(units.columns):
        if column.categories is None:
            reader, position = observer.numbers()[level, column.name]
            units.sizes.values[i] = _sizes(reader.scaler.centre.values[position], reader.scaler.gain.values[position])

    kept = {key: tensor for key, tensor in state.items() if not key.startswith("observer.")}
    return kept | observer.state_dict(prefix="observer.") | units.state_dict(prefix="units.")


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.float64).numpy()


def _derive_filler(reader: Reader, regression: dict[Any, np.ndarray]) -> None:
    """Fill gaps so that the regression that reads these columns gives the estimate of the one that does not.

    With one column that is exactly its regression on the known ones. With several, a gap in one that matters undoes
    what the others say, since the file does not tell how they go together.
    """
    tier = 1 if reader.level == "edge" else 2
    end = "" if reader.level == "edge" else "target"

    def as_regressor(channel: Any) -> Hashable:
        if isinstance(channel, Channel) and channel.tensor.startswith("node") and not channel.end:
            return Channel(channel.tensor, channel.column, channel.part, end)
        return channel

    slopes = np.array([regression[as_regressor(channel)][tier] for channel in reader.channels[reader.scores]])
    strength = slopes @ slopes
    if not strength:
        return
    context = [regression[as_regressor(channel)] for channel in reader.context]
    lost = np.array([weights[tier - 1] - weights[tier] for weights in context])
    reader.filler.weight.values[:] = np.outer(lost, slopes) / strength
    if len(reader.filler.precision.values):
        reader.filler.precision.values = np.outer(slopes, slopes) / strength + 0.02 * np.eye(len(slopes))
    reader.siblings.correlation.values[:] = SIBLING_CORRELATION
    reader.scaler.flagged.values[:] = 0  # What they learned was an offset from the column's mean.


def _average_labels(reader: Reader, regression: dict[Any, np.ndarray]) -> None:
    """An unknown label becomes the mean of the known ones, unless the model learned what an empty cell means.

    With no empty cells a column's channels sum to the constant, and the ridge then shares one weight out between them.
    """
    end = "target" if reader.level == "node" else ""
    added = Channel(f"{reader.level}_known", "", Channel.VALUE, end)
    constant = regression["constant"][-1] - regression.get(added, [0.0])[-1]
    for position, labels in reader.labels.items():
        name = reader.columns[int(position)].name
        own = [Channel(each.tensor, name, each.part, end) for each in reader.channels if each.column == name]
        weights = [regression[channel][-1] for channel in own]
        always_labelled = np.isclose(sum(weights), constant, atol=1e-3 * np.abs([constant, *weights]).sum())
        if isinstance(labels, OneHot) and always_labelled and labels.width:
            labels.shares.values[:] = 1 / labels.width


def _sizes(mean: float, gain: float) -> tuple[float, float, float]:
    """The least, typical and largest size that a graph is likely to have had; see `UnitCheck`."""
    if not gain:
        return 0.0, 0.0, 0.0
    mean = abs(mean)
    deviation = 1 / gain
    if mean > deviation / 2:
        return mean / 5, 0.8 * mean, mean + 3 * deviation
    # The column is centred on 0, or mostly 0.
    square = mean**2 + deviation**2
    return 0.0, square**0.5, square / max(mean, deviation / 50)
