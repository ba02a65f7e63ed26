"""Where graphs come from: anything that can hand over a packed selection of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from dagplan.core.packed import Packed
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.view import View

Positions = Sequence[int] | np.ndarray


class Graphs(Protocol):
    """`Packed` is one; others generate or convert graphs on demand."""

    @property
    def schema(self) -> Schema: ...

    def __len__(self) -> int: ...

    def take(self, graphs: Positions, /) -> Packed: ...


@dataclass(frozen=True, eq=False)
class Subset:
    graphs: Graphs
    positions: np.ndarray

    @property
    def schema(self) -> Schema:
        return self.graphs.schema

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, graphs: Positions) -> Packed:
        return self.graphs.take(self.positions[np.asarray(graphs, dtype=np.int64)])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Graphs ready to train on and score."""

    # "train", "val" and "test", any of which may be empty; "all"; and "predict" if more can be planned than scored
    splits: dict[str, Graphs]
    view: View | None  # None when the user has stated none
    notes: tuple[str, ...] = ()  # lines to print: the split's rule, columns left out
    endless: bool = False  # whether the training split takes positions past its length, for new graphs every epoch
    memory: Mapping[str, np.ndarray] = field(default_factory=dict)  # what was fitted on the training split; see `Spec`
    batch_size: int | None = None  # the default, where the graphs' own size does not show the work that they make


def split_by(graphs: Graphs, labels: np.ndarray) -> dict[str, Graphs]:
    """The splits of a `Dataset`, from each graph's position in `SPLITS`."""
    return {"all": graphs} | {name: Subset(graphs, np.flatnonzero(labels == i)) for i, name in enumerate(SPLITS)}


def in_chunks(graphs: Graphs, order: np.ndarray | None = None, edges: int = 100_000) -> Iterator[Packed]:
    """The graphs, or those at `order`, in runs of about this many edges."""
    if order is None:
        order = np.arange(len(graphs))
    first = 0
    count = 1
    while first < len(order):
        chunk = graphs.take(order[first : first + count])
        yield from chunk.chunks(edges)
        first += count
        # Sizes are known only once graphs are taken, so the count grows by steps towards what would fit.
        fitting = count * edges // int(chunk.edge_ptr[-1] + len(chunk))
        count = max(1, min(8 * count, fitting))
