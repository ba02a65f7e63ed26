"""From graphs to an `Observation`, by what was fitted on the training graphs and is saved in the model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.conform import conform
from dagplan.core.heap import make_room_for_batch
from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.recurrences import optimum
from dagplan.core.schema import LEVELS, Column, Schema
from dagplan.core.spec import Spec
from dagplan.encoders import gaps as filling
from dagplan.encoders.labels import Effects, Factor, OneHot, fit_effects
from dagplan.encoders.observation import (
    TENSORS,
    WITH_ADDED_FLAG,
    Channel,
    Layout,
    Observation,
    channels_of,
    columns_in,
    level_of,
)
from dagplan.encoders.regression import usual_rewards
from dagplan.encoders.scaling import UNBOUNDED, Fitted, Scaler

# What a gap in each tensor is filled from, besides its own row: (tensor, which end of an edge). Whoever may see the
# gap may see all of these. A time series is left to its encoder.
CONTEXT = {
    "graph": [],
    "node_known": [("graph", "")],
    "edge_known": [("node_known", "source"), ("node_known", "target"), ("graph", "")],
    "node_local": [("node_known", ""), ("graph", "")],
    "edge_local": [("edge_known", ""), ("node_known", "source"), ("node_known", "target"), ("graph", "")],
}

Channels = dict[str, np.ndarray]  # [rows, width] float32, by tensor


class Reader(nn.Module):
    """The columns of one tensor of an `Observation`, as its channels."""

    def __init__(self, tensor: str, spec: Spec) -> None:
        super().__init__()
        self.tensor = tensor
        self.level = level_of(tensor)
        self.columns = columns_in(tensor, spec.schema, spec.view)
        self.channels = channels_of(tensor, spec.schema, spec.view, spec.coded)
        self.numbers = np.array([i for i, column in self.columns.items() if column.categories is None], dtype=np.int64)
        first = int(tensor in WITH_ADDED_FLAG)
        self.scores = slice(first, first + len(self.numbers))
        self.first_label = first + 2 * len(self.numbers)
        self.scaler = Scaler(len(self.numbers))
        self.labels = nn.ModuleDict()  # by position in the schema
        for position, column in self.columns.items():
            if column.categories is not None:
                self.labels[str(position)] = self._label_reader(column, spec)

        self.context: list[Channel | str] = ["constant", *self.channels[self.first_label :]]
        for other, end in CONTEXT.get(tensor, []):
            self.context += channels_of(other, spec.schema, spec.view, spec.coded, end)
        self.fills = tensor in CONTEXT and not spec.schema.step and len(self.numbers) > 0
        self.filler = filling.GapFiller(len(self.context), len(self.numbers) if self.fills else 0)
        self.siblings = filling.Siblings(len(self.numbers) if self.fills and tensor == "edge_local" else 0)

    def _label_reader(self, column: Column, spec: Spec) -> nn.Module:
        labels = len(column.categories or ())
        if column.name not in spec.coded:
            return OneHot(labels)
        return Effects(labels, width=2 if self.level == "node" else 1)

    def fit(self, sample: Packed) -> None:
        features = own_features(sample, self.level)
        self.scaler.fit(features[:, self.numbers])
        for position, reader in self.labels.items():
            if isinstance(reader, OneHot):
                reader.fit(features[:, int(position)])

    def forward(self, graphs: Packed) -> tuple[np.ndarray, np.ndarray]:
        """The channels [rows, width], and a mask [rows, numbers] of the gaps, which are not filled yet."""
        features = getattr(graphs, f"{self.level}_features")
        channels = np.zeros((len(features), len(self.channels)), dtype=np.float32)
        gaps = np.zeros((len(features), 0), dtype=bool)
        if len(self.numbers):
            gaps = self.scaler.forward(features, self.numbers, channels, self.scores.start)
        first = self.first_label
        if first < len(self.channels):
            for position, reader in self.labels.items():
                last = first + int(reader.width)  # type: ignore[arg-type]
                reader(features[:, int(position)], channels[:, first:last])
                first = last
        if self.level in ("edge", "node") and channels.size:
            _flag_added(getattr(graphs, f"{self.level}_row") < 0, self.scores.start, channels, gaps)
        return channels, gaps

    def fit_gaps(self, graphs: Packed, channels: Channels, gaps: np.ndarray) -> None:
        rows = own_rows(graphs, self.level)[: filling.MOST_ROWS]
        context = self.context_of(graphs, channels, rows)
        scores = channels[self.tensor][rows, self.scores]
        self.filler.fit(context, scores, gaps[rows])
        if len(self.siblings.correlation.values):
            mean = self.filler.mean(context)
            self.siblings.fit(graphs.edge_index[0, rows], (scores - mean) / self._sizes(mean), gaps[rows])

    def fill_gaps(self, graphs: Packed, channels: Channels, gaps: np.ndarray) -> None:
        rows = own_rows(graphs, self.level)
        scores = channels[self.tensor][rows, self.scores]
        mean = self.filler.mean(self.context_of(graphs, channels, rows))
        filled = self.filler(mean, scores, gaps[rows])
        if self.siblings.correlation.values.any():
            source = graphs.edge_index[0, rows]
            doubt = self.filler.doubt(gaps[rows])
            filled += doubt * self.siblings(source, scores - mean, self._sizes(mean), gaps[rows])
            unpractised = 1 - self.scaler.flagged.values  # Training on gaps teaches how far to trust a reading.
            filled -= (filled - mean) * unpractised * self.siblings.discount(source, doubt)
        channels[self.tensor][rows, self.scores] = filled

    def _sizes(self, scores: np.ndarray) -> np.ndarray:
        """What a surprise is in proportion to: the value itself, in a column of amounts such as minutes, or else 1."""
        zero = -self.scaler.centre.values * self.scaler.gain.values
        return np.where(zero < -0.5, (scores - zero).clip(0.1), 1.0)

    def context_of(self, graphs: Packed, channels: Channels, rows: np.ndarray) -> np.ndarray:
        """[rows, len(context)]"""
        parts = [np.ones((len(rows), 1), dtype=np.float32), channels[self.tensor][rows, self.first_label :]]
        for other, end in CONTEXT[self.tensor]:
            parts.append(channels[other][related_rows(graphs, self.level, level_of(other), end)[rows]])
        return np.hstack(parts)


@kernel
def _flag_added(added: np.ndarray, flags: int, channels: np.ndarray, gaps: np.ndarray) -> None:
    """An added row has 1 in its first `flags` channels, and nothing else."""
    for row in np.flatnonzero(added):
        channels[row] = 0
        channels[row, :flags] = 1
        gaps[row] = False


class Observer(nn.Module):
    reward_scale: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.schema = spec.schema
        self.view = spec.view
        self.by_tensor = {tensor: Reader(tensor, spec) for tensor in TENSORS}
        self.readers = nn.ModuleDict(self.by_tensor)
        widths = {tensor: len(reader.channels) for tensor, reader in self.by_tensor.items()}
        self.layout = Layout(**widths, schema=spec.schema, view=spec.view, coded=spec.coded)
        self.register_buffer("reward_scale", torch.ones(()))
        self.usual_rewards = Fitted(np.array([-UNBOUNDED, UNBOUNDED]))  # in the user's units

    def fit_scaling(self, sample: Packed) -> None:
        sample = conform(sample, self.schema)
        for reader in self.by_tensor.values():
            reader.fit(sample)
        self.reward_scale.fill_(decision_scale(sample))
        if not self.schema.step:  # In a time series a spike is what a policy is after.
            self.usual_rewards.values[:] = usual_rewards(sample.reward)

    def fit_relations(self, sample: Packed) -> None:
        """What rests on the scaling: the effects of labels, and how gaps are filled."""
        sample = conform(sample, self.schema)
        self._fit_effects(sample, ("graph", "node_known", "edge_known"))
        self._fit_effects(sample, ("node_local", "edge_local"))
        self._channels(next(sample.chunks(filling.MOST_ROWS)), fitting=True)

    def _fit_effects(self, sample: Packed, tensors: tuple[str, ...]) -> None:
        """Of the labels in `tensors`, beside the other channels that are visible with them."""
        reward = sample.reward.clip(*self.usual_rewards.values)
        edges = np.flatnonzero((sample.edge_row >= 0) & (reward == sample.reward))
        factors = [factor for tensor in tensors for factor in self._factors(sample, self.by_tensor[tensor], edges)]
        if not factors:
            return
        channels = self._channels(sample)
        design = [np.ones((len(edges), 1), dtype=np.float32)]
        for tensor in TENSORS[: TENSORS.index(tensors[-1]) + 1]:
            varying = channels[tensor][:, channels[tensor].any(axis=0)]
            for end in ("source", "target") if level_of(tensor) == "node" else ("",):
                design.append(varying[related_rows(sample, "edge", level_of(tensor), end)[edges]])
        half = related_rows(sample, "edge", "graph")[edges] % 2
        if len(sample) == 1:
            half = edges % 2
        fit_effects(factors, np.hstack(design), reward[edges] / self.reward_scale.item(), half)

    def _factors(self, sample: Packed, reader: Reader, edges: np.ndarray) -> list[Factor]:
        factors = []
        for position, effects in reader.labels.items():
            if isinstance(effects, Effects):
                table = effects.table.values
                codes = getattr(sample, f"{reader.level}_features")[:, int(position)]
                codes = np.nan_to_num(codes, nan=len(table) - 1).astype(np.int64)
                for part, end in enumerate(("source", "target")[: effects.width]):
                    factors.append(
                        Factor(table[:, part], codes[related_rows(sample, "edge", reader.level, end)[edges]])
                    )
        return factors

    def _channels(self, graphs: Packed, fitting: bool = False) -> Channels:
        channels: Channels = {}
        for tensor, reader in self.by_tensor.items():
            channels[tensor], gaps = reader.forward(graphs)
            if reader.fills and fitting:
                reader.fit_gaps(graphs, channels, gaps)
            if reader.fills and gaps.any():
                reader.fill_gaps(graphs, channels, gaps)
        return channels

    def arrays(self, graphs: Packed) -> dict[str, np.ndarray]:
        """The fields of an `Observation` that a graph with no time series needs. `graphs` have the model's columns."""
        return {
            "edge_index": graphs.edge_index,
            "batch": related_rows(graphs, "node", "graph"),
            **self._channels(graphs),
        }

    def forward(self, graphs: Packed) -> Observation:
        """Scaling and filling gaps are done on the CPU. The result is on the model's device."""
        make_room_for_batch(len(graphs.target))
        seen = self._on_cpu(conform(graphs, self.schema))
        if self.reward_scale.is_cpu:
            return seen
        return seen.to(self.reward_scale.device)

    def _on_cpu(self, graphs: Packed) -> Observation:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values if values.flags.writeable else values.copy())

        raw: dict[tuple[str, str], Tensor] = {}
        for level in LEVELS:
            names = [(level, column.name) for column in self.schema.columns(level)]
            if names:
                features = tensor(getattr(graphs, f"{level}_features").astype(np.float32))
                raw |= dict(zip(names, features.unbind(1), strict=True))
        arrays = self.arrays(graphs)
        node_step = None
        if graphs.node_step is not None:
            node_step = tensor(graphs.node_step + graphs.step_ptr[arrays["batch"]])
        return Observation(
            topology=graphs.topology,
            horizon=self.view.horizon,
            step_ptr=tensor(graphs.step_ptr),
            node_step=node_step,
            raw=raw,
            reward_scale=self.reward_scale,
            **{name: tensor(values) for name, values in arrays.items()},
        )

    def numbers(self) -> dict[tuple[str, str], tuple[Reader, int]]:
        """Where each column of numbers, by (level, name), has its scaling."""
        return {
            (reader.level, reader.columns[position].name): (reader, i)
            for reader in self.by_tensor.values()
            for i, position in enumerate(reader.numbers.tolist())
        }

    def labels(self) -> dict[tuple[str, str], tuple[Column, nn.Module]]:
        """Each column of labels, by (level, name), with its `OneHot` or `Effects`."""
        return {
            (reader.level, reader.columns[int(position)].name): (reader.columns[int(position)], labels)
            for reader in self.by_tensor.values()
            for position, labels in reader.labels.items()
        }


def related_rows(graphs: Packed, level: str, other: str, end: str = "") -> np.ndarray:
    """For each row of `level`, its row of the `other` level: itself, its graph, or an edge's `end`."""
    if other == level:
        return np.arange(graphs.ptr(level)[-1])
    if other == "graph":
        ptr = graphs.ptr(level)
        return np.arange(len(graphs)).repeat(ptr[1:] - ptr[:-1])
    return graphs.edge_index[("source", "target").index(end)]


def own_rows(graphs: Packed, level: str) -> np.ndarray:
    """The user's own rows, without added nodes and edges."""
    if level in ("edge", "node"):
        return np.flatnonzero(getattr(graphs, f"{level}_row") >= 0)
    return np.arange(graphs.ptr(level)[-1])


def own_features(graphs: Packed, level: str) -> np.ndarray:
    return getattr(graphs, f"{level}_features")[own_rows(graphs, level)]


def training_schema(sample: Packed) -> Schema:
    """The sample's schema with only the labels that occur in it."""
    schema = sample.schema
    for level in LEVELS:
        columns = []
        for column, values in zip(schema.columns(level), own_features(sample, level).T, strict=True):
            if column.categories is not None:
                codes = np.unique(values[~np.isnan(values)]).astype(np.int64)
                column = replace(column, categories=tuple(column.categories[code] for code in codes))
            columns.append(column)
        schema = replace(schema, **{level: tuple(columns)})  # type: ignore[arg-type]
    return schema


def decision_scale(sample: Packed) -> float:
    """What a typical wrong turn loses. Unlike the size of the rewards, it ignores what every path pays alike."""
    observed = sample.reward[~np.isnan(sample.reward)]
    if not len(observed):
        return 1.0
    reward = np.nan_to_num(sample.reward, nan=np.median(observed))
    offsets, target, _ = sample.topology
    value = optimum(offsets, target, reward, 1.0)
    loss = value[sample.edge_index[0]] - reward - value[target]
    size = np.abs(observed).mean()
    wrong = loss[loss > 1e-9 * size]
    if len(wrong):
        return float(np.median(wrong))
    return float(size or 1.0)
