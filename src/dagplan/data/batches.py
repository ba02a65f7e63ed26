"""Which graphs go in which batch. A batch depends on its number alone, whatever the workers, processes or restarts."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset, DistributedSampler

from dagplan.core.errors import InputError
from dagplan.core.sources import Graphs
from dagplan.graph.dag import DAG, to_batch
from dagplan.tasks.base import Rules


class Request(NamedTuple):
    positions: np.ndarray
    progress: float | None = None  # the share of training that is done; None outside training


class Batches(Dataset):
    """Maps a request to a PyG batch, or to None if it asks for no graph."""

    def __init__(self, graphs: Graphs, rules: Rules) -> None:
        self.graphs, self.rules = graphs, rules

    def __getitem__(self, request: Request) -> DAG | None:
        if not len(request.positions):
            return None
        graphs = self.graphs.take(request.positions)
        if request.progress is not None:
            graphs = self.rules.curriculum(graphs.with_values(node_name=None, graph_name=None), request.progress)
        return to_batch(graphs)


class InOrder(DistributedSampler):
    """Every graph once, in order, each batch shared between the processes with no padding.

    It is a DistributedSampler only so that Lightning leaves it alone.
    """

    def __init__(self, graphs: int, batch_size: int, rank: int, processes: int) -> None:
        self.graphs, self.batch_size, self.rank, self.num_replicas = graphs, batch_size, rank, processes

    def __len__(self) -> int:
        return -(-self.graphs // self.batch_size)

    def share(self, positions: np.ndarray) -> np.ndarray:
        return np.array_split(positions, self.num_replicas)[self.rank]

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, self.graphs, self.batch_size):
            yield Request(self.share(np.arange(first, min(first + self.batch_size, self.graphs))))


class Shuffled(InOrder):
    """Every graph once an epoch, in batches of nearly equal size, going on from wherever training has got to."""

    def __init__(
        self,
        graphs: int,
        batch_size: int,
        rank: int,
        processes: int,
        *,
        endless: bool,
        start: Callable[[], tuple[int, int]],
        progress: Callable[[int], float],
    ) -> None:
        """`start` gives the seed and the number of batches already trained on."""
        super().__init__(graphs, batch_size, rank, processes)
        if graphs < processes:
            raise InputError(f"{processes} processes need at least as many training graphs, but there are {graphs}.")
        self.endless, self.start, self.progress = endless, start, progress

    def __len__(self) -> int:
        return min(super().__len__(), self.graphs // self.num_replicas)

    def __iter__(self) -> Iterator[Any]:
        (seed, first), count = self.start(), len(self)
        for number in range(first, first + count):
            epoch, batch = divmod(number, count)
            if number == first or batch == 0:
                order = np.random.default_rng([seed, epoch]).permutation(self.graphs)
                order += epoch * self.graphs * self.endless
            positions = order[batch * self.graphs // count : (batch + 1) * self.graphs // count]
            yield Request(self.share(np.sort(positions)), self.progress(number))
