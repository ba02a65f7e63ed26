"""What an encoder is handed: scaled features, kept apart by who may see them, and never a reward."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dagplan.core.conform import conform
from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.recurrences import Topology, optimum
from dagplan.core.schema import LEVELS, Column, Schema
from dagplan.core.view import Horizon, View
from dagplan.graph.attributes import array

MAX_CATEGORIES = 256  # for each column; rarer ones read as missing


@dataclass(frozen=True)
class Channel:
    """One channel of a tensor in an `Observation`. Fine-tuning matches weights by these."""

    VALUE: ClassVar[int] = 0
    MISSING: ClassVar[int] = 1

    tensor: str
    column: str
    part: int | str  # VALUE, MISSING or a category
    end: str = ""  # "source" or "target", where an edge reads a node's channel


class Layout(NamedTuple):
    """The width of each tensor in an `Observation`, and what they were made from."""

    edge_known: int
    edge_local: int
    node_known: int
    node_local: int
    graph: int
    step_known: int
    step_local: int
    schema: Schema
    view: View

    @property
    def tiers(self) -> tuple[int, int, int]:
        """The widths of `Observation.tiers`."""
        return self.edge_known + 2 * self.node_known + self.graph, self.edge_local + self.node_local, self.node_local

    def channels(self, tensor: str, end: str = "") -> list[Channel]:
        """The channels of one of the tensors, such as "edge_known"."""
        columns = _columns_in(tensor, self.schema, self.view).values()
        parts: list[tuple[str, int | str]] = [("", Channel.VALUE)] * (tensor in _FLAGGED)
        parts += [(c.name, part) for part in (Channel.VALUE, Channel.MISSING) for c in columns if c.categories is None]
        parts += [(c.name, label) for c in columns for label in c.categories or ()]
        return [Channel(tensor, column, part, end) for column, part in parts]

    @property
    def tier_channels(self) -> tuple[list[Channel], list[Channel], list[Channel]]:
        """The channels of `Observation.tiers`."""
        of = self.channels
        known = of("edge_known") + of("node_known", "source") + of("node_known", "target") + of("graph")
        return known, of("edge_local") + of("node_local", "source"), of("node_local", "target")


@dataclass(frozen=True, eq=False)
class Observation:
    """A batch of graphs. Known tensors are visible everywhere; local ones only as `horizon` allows."""

    edge_index: Tensor  # [2, E], sorted by source, with source < target
    batch: Tensor  # [N] each node's graph
    topology: Topology  # the same shape, for the sweeps
    horizon: Horizon
    edge_known: Tensor  # [E, *]; the first channel is 1 on an added edge
    edge_local: Tensor  # [E, *]
    node_known: Tensor  # [N, *]; the first channel is 1 on an added node
    node_local: Tensor  # [N, *]
    graph: Tensor  # [G, *]
    step_known: Tensor  # [S, *]
    step_local: Tensor  # [S, *], visible up to and including a node's own step
    step_ptr: Tensor  # [G + 1] graph g has steps step_ptr[g] to step_ptr[g + 1]
    node_step: Tensor | None  # [N], counted across all the graphs
    raw: dict[tuple[str, str], Tensor]  # each column unscaled, by (level, name), with NaN for missing
    reward_scale: Tensor  # the unit, in the user's rewards, of every value that an encoder returns

    @property
    def own_tier(self) -> int:
        """The last of `tiers` that an edge's own source may see."""
        if self.horizon == "all":
            return 2
        return min(self.horizon + 1, 2)

    @cached_property
    def tiers(self) -> tuple[Tensor, Tensor, Tensor]:
        """Everything about each edge (u, v), in three [E, *] tiers: known; seen when u is in view; seen when v is."""
        source, target = self.edge_index
        known = [self.edge_known, *(self.node_known.index_select(0, end) for end in (source, target))]
        known.append(self.graph.index_select(0, self.batch[source]))
        near = [self.edge_local, self.node_local.index_select(0, source)]
        return torch.cat(known, dim=1), torch.cat(near, dim=1), self.node_local.index_select(0, target)


class Observer(nn.Module):
    """Turns graphs into an `Observation`, with scaling that was fitted on training graphs and is saved in the model."""

    reward_scale: Tensor

    def __init__(self, schema: Schema, view: View) -> None:
        super().__init__()
        self.schema, self.view = schema, view
        self.scalers = nn.ModuleDict()
        for name in Layout._fields[:-2]:
            self.scalers[name] = Scaler(name.partition("_")[0], _columns_in(name, schema, view))
        self.register_buffer("reward_scale", torch.ones(()))

    @property
    def layout(self) -> Layout:
        widths = {name: scaler.width + (name in _FLAGGED) for name, scaler in self._scalers().items()}
        return Layout(**widths, schema=self.schema, view=self.view)

    def _scalers(self) -> dict[str, "Scaler"]:
        return {name: scaler for name, scaler in self.scalers.items() if isinstance(scaler, Scaler)}

    def fit(self, sample: Packed) -> None:
        sample = conform(sample, self.schema)
        for scaler in self._scalers().values():
            scaler.fit(own_features(sample, scaler.level))
        self.reward_scale.fill_(decision_scale(sample))

    def numbers(self) -> dict[tuple[str, str], tuple["Scaler", int]]:
        """Where each column of numbers, by (level, name), has its scaling."""
        return {
            (scaler.level, self.schema.columns(scaler.level)[column].name): (scaler, i)
            for scaler in self._scalers().values()
            for i, column in enumerate(scaler.numbers)
        }

    def forward(self, graphs: Packed) -> Observation:
        graphs = conform(graphs, self.schema)

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(np.require(values, requirements="W")).to(self.reward_scale.device)

        features = {level: tensor(getattr(graphs, f"{level}_features").astype(np.float32)) for level in LEVELS}
        scaled = {}
        for name, scaler in self._scalers().items():
            channels = scaler(getattr(graphs, f"{scaler.level}_features"), first=int(name in _FLAGGED))
            if scaler.level in ("edge", "node") and channels.size:
                added = np.flatnonzero(getattr(graphs, f"{scaler.level}_row") < 0)
                channels[added] = (np.arange(channels.shape[1]) == 0) & (name in _FLAGGED)
            scaled[name] = tensor(channels)
        batch = np.repeat(np.arange(len(graphs)), np.diff(graphs.node_ptr))
        return Observation(
            edge_index=tensor(graphs.edge_index),
            batch=tensor(batch),
            topology=graphs.topology,
            horizon=self.view.horizon,
            step_ptr=tensor(graphs.step_ptr),
            node_step=None if graphs.node_step is None else tensor(graphs.node_step + graphs.step_ptr[batch]),
            raw={(lv, c.name): features[lv][:, i] for lv in LEVELS for i, c in enumerate(self.schema.columns(lv))},
            reward_scale=self.reward_scale,
            **scaled,
        )


_FLAGGED = ("edge_known", "node_known")


def _columns_in(tensor: str, schema: Schema, view: View) -> dict[int, Column]:
    """The columns that make up one tensor of an `Observation`, by their position in the schema."""
    level, local = tensor.partition("_")[0], tensor.endswith("local")
    return {i: c for i, c in enumerate(schema.columns(level)) if view.knows(level, c.name) != local}


class Scaler(nn.Module):
    """Some columns of one level as channels of order one.

    A number gives two: its standard score (0 if missing) and a flag for missing. A category gives one for each label,
    all 0 if it is missing or was not seen in training.
    """

    centre: Tensor
    gain: Tensor  # 1 / standard deviation, or 0 for a column that was constant in training
    gappy: Tensor  # 1 if any value was missing in training; otherwise nothing has learned what the flag means

    def __init__(self, level: str, columns: dict[int, Column]) -> None:
        super().__init__()
        self.level = level
        self.numbers = [i for i, column in columns.items() if column.categories is None]
        self.labels = {i: len(column.categories) for i, column in columns.items() if column.categories is not None}
        self.width = 2 * len(self.numbers) + sum(self.labels.values())
        for name in ("centre", "gain", "gappy"):
            self.register_buffer(name, torch.zeros(len(self.numbers)))

    def fit(self, features: np.ndarray) -> None:
        for i, values in enumerate(features[:, self.numbers].T.astype(np.float64)):
            present = values[~np.isnan(values)]
            self.gappy[i] = 0 < len(present) < len(values)
            if len(present) and present.min() < present.max():
                self.centre[i], self.gain[i] = present.mean(), 1 / present.std()

    def forward(self, features: np.ndarray, first: int = 0) -> np.ndarray:
        """[rows, first + width] float32; the channels before `first` are left at 0."""
        channels = np.zeros((len(features), first + self.width), dtype=np.float32)
        if self.numbers:
            values, columns = np.require(features, np.float32, ["C", "W"]), np.array(self.numbers)
            _standardise(values, columns, array(self.centre), array(self.gain), array(self.gappy), first, channels)
        first += 2 * len(self.numbers)
        for i, count in self.labels.items():
            channels[:, first : first + count] = features[:, i, None] == np.arange(count)
            first += count
        return channels


@kernel
def _standardise(
    features: np.ndarray,
    columns: np.ndarray,
    centre: np.ndarray,
    gain: np.ndarray,
    gappy: np.ndarray,
    first: int,
    channels: np.ndarray,
) -> None:
    for row in range(len(features)):
        for k in range(len(columns)):
            value = features[row, np.uint64(columns[k])]
            if np.isnan(value):
                channels[row, np.uint64(first + len(columns) + k)] = gappy[k]
            else:
                channels[row, np.uint64(first + k)] = (value - centre[k]) * gain[k]


def training_schema(sample: Packed) -> Schema:
    """The sample's schema with only the categories that occur in it, up to the most frequent `MAX_CATEGORIES`."""
    levels = {}
    for level in LEVELS:
        columns = []
        for column, values in zip(sample.schema.columns(level), own_features(sample, level).T, strict=True):
            if column.categories is not None:
                codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
                kept = np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])
                column = replace(column, categories=tuple(column.categories[int(code)] for code in kept))
            columns.append(column)
        levels[level] = tuple(columns)
    return replace(sample.schema, **levels)  # type: ignore[arg-type]


def decision_scale(sample: Packed) -> float:
    """What a typical wrong turn loses. Unlike the size of the rewards, it ignores what every path pays alike."""
    offsets, target, _ = sample.topology
    value = optimum(offsets, target, sample.reward, 1.0)
    loss = value[sample.edge_index[0]] - sample.reward - value[target]
    size = np.abs(sample.reward).mean() if len(loss) else 0.0
    wrong = loss[loss > 1e-9 * size]
    return float(np.median(wrong) if len(wrong) else size or 1.0)


def own_features(graphs: Packed, level: str) -> np.ndarray:
    """The features of the user's own rows, without those of added nodes and edges."""
    features = getattr(graphs, f"{level}_features")
    return features[getattr(graphs, f"{level}_row") >= 0] if level in ("edge", "node") else features
