"""What an encoder is handed: scaled features, kept apart by who may see them, and never a reward."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from dagplan.core.recurrences import Topology
from dagplan.core.schema import Column, Schema
from dagplan.core.view import Horizon, View
from dagplan.graph.moving import move


@dataclass(frozen=True)
class Channel:
    """One channel of a tensor in an `Observation`. Fine-tuning matches weights by these."""

    VALUE: ClassVar[int] = 0
    MISSING: ClassVar[int] = 1
    EFFECT: ClassVar[int] = 2
    EFFECT_ON_ENTRY: ClassVar[int] = 3

    tensor: str
    column: str
    part: int | str  # one of the above, or a label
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
    coded: tuple[str, ...] = ()  # see `Spec`

    @property
    def tiers(self) -> tuple[int, int, int]:
        """The widths of `Observation.tiers`."""
        return self.edge_known + 2 * self.node_known + self.graph, self.edge_local + self.node_local, self.node_local

    def channels(self, tensor: str, end: str = "") -> list[Channel]:
        """The channels of one of the tensors, such as "edge_known"."""
        return channels_of(tensor, self.schema, self.view, self.coded, end)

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
    raw: Mapping[tuple[str, str], Tensor]  # each column unscaled, by (level, name), with NaN for missing
    reward_scale: Tensor  # the unit, in the user's rewards, of every value that an encoder returns

    def to(self, device: torch.device) -> Observation:
        """A copy on `device`. `array` reads its tensors without waiting for the device."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: move(each, device) for name, each in given.items() if isinstance(each, Tensor)}
        return replace(self, raw=_MovedOnUse(self.raw, device), **moved)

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


class _MovedOnUse(Mapping[tuple[str, str], Tensor]):
    """Raw columns, of which most encoders read none."""

    def __init__(self, columns: Mapping[tuple[str, str], Tensor], device: torch.device) -> None:
        self.columns = dict(columns)
        self.device = device

    def __getitem__(self, key: tuple[str, str]) -> Tensor:
        self.columns[key] = move(self.columns[key], self.device)
        return self.columns[key]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


TENSORS = ("graph", "node_known", "edge_known", "node_local", "edge_local", "step_known", "step_local")
WITH_ADDED_FLAG = ("edge_known", "node_known")


def level_of(tensor: str) -> str:
    return tensor.partition("_")[0]


def columns_in(tensor: str, schema: Schema, view: View) -> dict[int, Column]:
    """The columns that make up one tensor of an `Observation`, by their position in the schema."""
    level = level_of(tensor)
    known = not tensor.endswith("local")
    return {i: column for i, column in enumerate(schema.columns(level)) if view.knows(level, column.name) == known}


def channels_of(tensor: str, schema: Schema, view: View, coded: Sequence[str], end: str = "") -> list[Channel]:
    """The flag for an added row; the numbers' scores; their flags for missing; then each column of labels."""
    columns = columns_in(tensor, schema, view).values()
    numbers = [column.name for column in columns if column.categories is None]
    parts: list[tuple[str, int | str]] = []
    if tensor in WITH_ADDED_FLAG:
        parts.append(("", Channel.VALUE))
    parts += [(name, Channel.VALUE) for name in numbers]
    parts += [(name, Channel.MISSING) for name in numbers]
    for column in columns:
        if column.categories is None:
            continue
        if column.name not in coded:
            parts += [(column.name, label) for label in column.categories]
        elif level_of(tensor) == "node":
            parts += [(column.name, Channel.EFFECT), (column.name, Channel.EFFECT_ON_ENTRY)]
        else:
            parts.append((column.name, Channel.EFFECT))
    return [Channel(tensor, column, part, end) for column, part in parts]
