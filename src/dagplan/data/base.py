"""A task's graphs as Lightning's loaders. It knows no model: it is told what the graphs are needed for."""

import os
import uuid
from collections.abc import Callable
from typing import Any, NoReturn

import lightning as L
from torch.utils.data import DataLoader

from dagplan.core.errors import InputError, check_choice, check_range, listing
from dagplan.core.packed import Packed
from dagplan.core.registry import TASKS
from dagplan.core.schema import LEVELS, SPLITS, Schema
from dagplan.core.sources import Dataset, Graphs
from dagplan.core.spec import Spec
from dagplan.core.view import NO_HORIZON, View
from dagplan.data.batches import AtTheEnd, Batches, InOrder, Prepare, Progress, Shuffled, loader
from dagplan.data.sample import graphs_within, random_sample, thinned
from dagplan.tasks.base import BaseTask, Need

BATCH_GRAPHS = 32  # in the default batch, or fewer if they would have more than `BATCH_EDGES`
BATCH_EDGES = 100_000
EVALUATION_GRAPHS = 2048  # the same, for a batch that is only scored
EVALUATION_EDGES = 30_000

_USUAL_SPLIT = {"fit": "train", "validate": "val", "test": "test", "predict": "predict"}


class DataModule(L.LightningDataModule):
    """Streams the graphs of any task.

    Args:
        task: What yields the graphs.
        split: What to validate, test or predict on, in place of the usual: train, val, test or all.
        batch_size: Graphs in a training step, over all processes. By default 32, or fewer if they are large.
        num_workers: DataLoader workers for each process.
    """

    def __init__(
        self, task: BaseTask, split: str | None = None, batch_size: int | None = None, num_workers: int = 0
    ) -> None:
        super().__init__()
        check_range(1, batch_size=batch_size)
        check_range(0, num_workers=num_workers)
        if split is not None:
            check_choice("split", split, (*SPLITS, "all"))
        self.task = task
        self.split = split
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.order_seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        self.clock: Progress = AtTheEnd()  # A model that trains on these graphs puts its own here.
        self.preparer: Callable[[], Prepare | None] | None = None  # And here, what gives its last step of loading.
        self.version = ""  # changes whenever the graphs are read again
        self._dataset: Dataset | None = None
        self._loaded_for = Need()
        self._sample: Packed | None = None

    def settings(self) -> dict[str, Any]:
        """The `--data.*` options that a checkpoint keeps."""
        return {"task": TASKS.stored_name(type(self.task)), "batch_size": self.batch_size} | self.task.settings()

    # Reading

    def setup(self, stage: str) -> None:
        if self.trainer is None:  # Under a Trainer the model opens the data, for its own columns.
            self.open(stage)

    def open(self, stage: str, model: Spec | None = None) -> None:
        """Read and check what `stage` needs, for the columns and the view of `model` if that is trained."""
        need = Need(stage, model)
        if self._dataset is None or not self.task.can_reuse(self._dataset, self._loaded_for, need):
            self._load(need)
        if stage != "predict" and self.schema.sense is None:
            raise InputError(f"These graphs have no rewards or costs, which {stage} needs.")
        stated = self.dataset.view
        if stage == "fit" and stated is None:
            raise InputError(NO_HORIZON)
        if stage != "fit" and model is not None and stated is not None and not stated.same(model.view):
            raise InputError(f"The model keeps the view that it was trained with: {model.view.unlike(stated)}.")
        split = self.split_for(stage)
        if not len(self.graphs(split)):
            message = " ".join([f"The {split} split has no graphs.", *self.dataset.notes[:1]])
            if stage != "fit":
                message += " To take every graph, give --data.split all."
            raise InputError(message)

    def _load(self, need: Need) -> Dataset:
        self._dataset = self.task.load_for(need)
        self._loaded_for = need
        self._sample = None
        self.version = uuid.uuid4().hex
        return self._dataset

    @property
    def dataset(self) -> Dataset:
        return self._dataset or self._load(Need())

    @property
    def schema(self) -> Schema:
        return self.graphs("all").schema

    def graphs(self, split: str) -> Graphs:
        return self.dataset.splits[split]

    def training_sample(self) -> Packed:
        """The training graphs on which scaling and the baselines are fitted."""
        if self._sample is None:
            self._sample = random_sample(self.graphs("train"))
        return self._sample

    def split_for(self, stage: str) -> str:
        if stage != "fit" and self.split is not None:
            return self.split
        usual = _USUAL_SPLIT[stage]
        return usual if usual in self.dataset.splits else "all"

    def fairest_split(self) -> str:
        """The test split or, if it is empty, the next best to report on."""
        return next(split for split in reversed(SPLITS) if len(self.graphs(split)))

    def describe(self, view: View) -> list[str]:
        """Lines that say which columns were taken, as what, and how many graphs each split has."""
        seen = self.task.describe() or _describe_columns(self.schema, view)
        sizes = ", ".join(f"{len(self.graphs(split)):,} {split}" for split in SPLITS)
        notes = [f"  {note}" for note in self.dataset.notes]
        return [*seen, f"Graphs: {sizes}", *notes]

    # Loaders

    @property
    def train_batch_size(self) -> int:
        """Graphs in a step, over all processes."""
        sample = self.training_sample()
        fitting = BATCH_EDGES * len(sample) // max(1, int(sample.edge_ptr[-1]))
        default = self.dataset.batch_size or max(1, min(BATCH_GRAPHS, fitting))
        return min(self.batch_size or default, len(self.graphs("train")))

    def train_sampler(self) -> Shuffled:
        return Shuffled(
            len(self.graphs("train")),
            self.train_batch_size,
            *self._rank_and_processes(),
            seed=self.order_seed,
            endless=self.dataset.endless,
            clock=self.clock,
        )

    def train_dataloader(self) -> DataLoader:
        prepare = self.preparer() if self.preparer else None
        batches = Batches(self.graphs("train"), self.task, prepare)
        for_cuda = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return loader(batches, self.train_sampler(), self.num_workers, for_cuda)

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        graphs = self.graphs(self.split_for("validate"))
        if self.trainer is not None and self.trainer.state.fn == "fit":
            graphs = thinned(self.graphs("val"))
        if not len(graphs):
            return []
        return self._in_order(graphs)

    def test_dataloader(self) -> DataLoader:
        return self._in_order(self.graphs(self.split_for("test")))

    def predict_dataloader(self) -> DataLoader:
        return self._in_order(self.graphs(self.split_for("predict")))

    def _in_order(self, graphs: Graphs) -> DataLoader:
        rank, processes = self._rank_and_processes()
        size = min(graphs_within(graphs, EVALUATION_EDGES), EVALUATION_GRAPHS)
        sampler = InOrder(len(graphs), size * processes, rank, processes)
        return loader(Batches(graphs, self.task), sampler, self.num_workers)

    def _rank_and_processes(self) -> tuple[int, int]:
        if self.trainer is None:
            return 0, 1
        return self.trainer.global_rank, self.trainer.world_size

    @property
    def moves_batches(self) -> bool:
        """Whether training batches go to the device. A game's or a problem's only say what to play, on the CPU."""
        return self.task.world == "dag"

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """A batch that is only scored stays, since paths are followed on the CPU. The observer moves what it must."""
        training = self.trainer is not None and self.trainer.training
        if device.type != "cpu" and training and self.moves_batches:
            return batch.to(device)
        return batch

    # Checkpoints

    def state_dict(self) -> dict[str, Any]:
        return {"order_seed": self.order_seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.order_seed = state_dict["order_seed"]

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Lightning's would import any class that the file names."""
        raise InputError("A DataModule is not loaded from a checkpoint; make one from its options.")


def _describe_columns(schema: Schema, view: View) -> list[str]:
    lines = [f"View: {view}"]
    for level in LEVELS:
        for column in schema.columns(level):
            kind = "number"
            if column.categories is not None:
                kind = f"category of {len(column.categories):,}"
            seen = "up to now" if level == "step" else "local"
            if view.knows(level, column.name):
                seen = "known"
            lines.append(f"  {level} column {listing([column.name])}: {kind}, {seen}")
    return lines
