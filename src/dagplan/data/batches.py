"""Which graphs go in which batch. A batch depends on its number alone, whatever the workers, processes or restarts."""

import gc
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from dagplan.core.errors import InputError
from dagplan.core.sources import Graphs
from dagplan.data.handover import Handover
from dagplan.graph.dag import DAG, to_batch
from dagplan.tasks.base import BaseTask

Prepare = Callable[[DAG], DAG]  # a last step in loading a batch


class Progress(Protocol):
    """Where training has got to. The LightningModule's clock is one."""

    @property
    def position(self) -> int:
        """Batches trained on so far."""

    def progress_at(self, position: int) -> float:
        """The share of training that is done by then."""


class AtTheEnd:
    """The progress of a loader that no dagplan model drives: from the first batch, with no curriculum."""

    position = 0

    def progress_at(self, position: int) -> float:
        return 1.0


class Request(NamedTuple):
    positions: np.ndarray
    progress: float | None = None  # the share of training that is done; None outside training


class Batches(Dataset):
    """Maps a request to a PyG batch, or to None if it asks for no graph."""

    def __init__(self, graphs: Graphs, task: BaseTask, prepare: Prepare | None = None) -> None:
        self.graphs = graphs
        self.task = task
        self.prepare = prepare

    def __getitem__(self, request: Request) -> DAG | None:
        if not len(request.positions):
            return None
        graphs = self.graphs.take(request.positions)
        if request.progress is not None:
            graphs = graphs.with_values(node_name=None, graph_name=None)
            graphs = self.task.curriculum(graphs, request.progress)
        batch = to_batch(graphs)
        if self.prepare is not None:
            batch = self.prepare(batch)
        return batch


class InOrder(DistributedSampler):
    """Every graph once, in order, each batch shared between the processes with no padding.

    It is a DistributedSampler only so that Lightning leaves it alone.
    """

    def __init__(self, graphs: int, batch_size: int, rank: int, processes: int) -> None:
        self.graphs = graphs
        self.batch_size = batch_size
        self.rank = rank
        self.num_replicas = processes

    def __len__(self) -> int:
        return math.ceil(self.graphs / self.batch_size)

    def share(self, positions: np.ndarray) -> np.ndarray:
        return np.array_split(positions, self.num_replicas)[self.rank]

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, self.graphs, self.batch_size):
            last = min(first + self.batch_size, self.graphs)
            yield Request(self.share(np.arange(first, last)))


class Shuffled(InOrder):
    """Every graph once an epoch, in batches of nearly equal size, going on from wherever training has got to.

    Args:
        endless: Each epoch takes the next `graphs` positions, and not the same ones again.
    """

    def __init__(
        self, graphs: int, batch_size: int, rank: int, processes: int, *, seed: int, endless: bool, clock: Progress
    ) -> None:
        super().__init__(graphs, batch_size, rank, processes)
        if graphs < processes:
            raise InputError(f"{processes} processes need at least as many training graphs, but there are {graphs}.")
        self.seed = seed
        self.endless = endless
        self.clock = clock

    def __len__(self) -> int:
        return min(super().__len__(), self.graphs // self.num_replicas)

    def __iter__(self) -> Iterator[Any]:
        first = self.clock.position
        count = len(self)
        for number in range(first, first + count):
            epoch, batch = divmod(number, count)
            if number == first or batch == 0:
                order = self._order(epoch)
            positions = order[batch * self.graphs // count : (batch + 1) * self.graphs // count]
            yield Request(self.share(np.sort(positions)), self.clock.progress_at(number))

    def _order(self, epoch: int) -> np.ndarray:
        order = np.random.default_rng([self.seed, epoch]).permutation(self.graphs)
        if self.endless:
            order += epoch * self.graphs
        return order


def loader(batches: Batches, sampler: InOrder, workers: int, for_cuda: bool = False) -> DataLoader:
    # Python's default would import torch again in each worker, and hand it a copy of every memory-mapped array.
    forked = workers > 0 and sys.platform == "linux"
    handed_over = workers > 0 and batches.prepare is not None
    collate: Callable[[Any], Any] = Handover(pins=for_cuda) if handed_over else _as_it_is
    return DataLoader(
        batches,
        batch_size=None,
        sampler=sampler,
        collate_fn=collate,
        pin_memory=handed_over and for_cuda,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if forked else None,
        worker_init_fn=_start_worker,
    )


def _as_it_is(batch: Any) -> Any:
    return batch


def _start_worker(worker: int) -> None:
    gc.freeze()  # The parent's garbage may own threads, which a fork does not have and would wait for.
    # Ctrl-C and a scheduler's SIGTERM reach the whole process group. Workers must last until the run is saved.
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
