"""What both DataModules share: loaders, batch sizes, and the position of training."""

import os
import signal
from functools import cached_property
from typing import Any, NoReturn

import lightning as L
import numpy as np
from torch.utils.data import DataLoader

from dagplan.core.errors import InputError, check_choice, check_range, listing
from dagplan.core.packed import Packed, concatenate
from dagplan.core.schema import LEVELS, SPLITS, Schema
from dagplan.core.sources import Dataset, Graphs, Subset, in_chunks
from dagplan.core.view import NO_HORIZON, View
from dagplan.data.batches import Batches, InOrder, Shuffled
from dagplan.tasks.base import Rules

SAMPLE_EDGES = 500_000  # scaling and the baselines are fitted on about this many
BATCH_GRAPHS, BATCH_EDGES = 32, 100_000  # the default batch has this many graphs, or fewer if they are large
EVALUATION_EDGES = 30_000
WATCHED_EDGES = 500_000  # while training, a larger validation split is thinned evenly to about this many


class DataModule(L.LightningDataModule):
    """A subclass reads its graphs in `load`, and says in `settings` how to do so again."""

    rules: Rules

    def __init__(self, batch_size: int | None, num_workers: int, split: str | None) -> None:
        super().__init__()
        check_range(1, batch_size=batch_size)
        check_range(0, num_workers=num_workers)
        if split is not None:
            check_choice("split", split, (*SPLITS, "all"))
        self.batch_size, self.num_workers, self.split = batch_size, num_workers, split
        self.order_seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        self._dataset: Dataset | None = None
        self._known: tuple[str, ...] = ()  # what `load` was last given
        self._narrowed = False
        self.reading_token = object()  # replaced whenever the graphs are read again

    def load(self, like: Schema | None, known: tuple[str, ...], needs_rewards: bool) -> Dataset:
        """`like` and `known` are a trained model's columns, and those of them that it knows."""
        raise NotImplementedError

    def inherit(self, model: Any) -> tuple[str, ...]:
        """Take from a trained model what these options leave unsaid. Returns its known columns if they are among it."""
        return ()

    def settings(self) -> dict[str, Any]:
        """The `--data.*` options that a checkpoint keeps."""
        return {"batch_size": self.batch_size}

    def setup(self, stage: str) -> None:
        self.open(getattr(stage, "value", stage), None if self.trainer is None else self.trainer.lightning_module)

    def open(self, stage: str, model: Any = None) -> None:
        """Read and check what `stage` needs, for `model`'s columns if it is trained."""
        if self.rules.played and not getattr(model, "can_play", True):
            raise InputError(f"{model.kind} needs a DAG, and this task is a game. Use VPN: --method vpn.")
        trained = getattr(model, "built", False)
        # Fine-tuning takes every column, as a new model does; scoring and planning take the model's.
        like, needs_rewards = model.schema if trained and stage != "fit" else None, stage != "predict"
        known = self.inherit(model) if trained else ()
        suits = self._dataset is not None and known == self._known
        suits = suits and (not self._narrowed if like is None else _same_columns(self.schema, like))
        if not suits or (needs_rewards and self.schema.sense is None):
            self._dataset = self.load(like, known, needs_rewards)
            self._known, self._narrowed, self.reading_token = known, like is not None, object()
            vars(self).pop("_sample", None)
        if needs_rewards and self.schema.sense is None:
            raise InputError(f"These graphs have no rewards or costs, which {stage} needs.")
        if stage == "fit":
            self.training_view()
        elif trained and (stated := self.dataset.view) is not None and not stated.same(model.view):
            raise InputError(f"The model keeps the view that it was trained with: {model.view.unlike(stated)}.")
        if not len(self.graphs(split := self.split_for(stage))):
            hint = "" if stage == "fit" else " To take every graph, give --data.split all."
            raise InputError(f"The {split} split has no graphs. {' '.join(self.dataset.notes[:1])}{hint}")

    @property
    def dataset(self) -> Dataset:
        if self._dataset is None:
            self._dataset = self.load(None, (), False)
        return self._dataset

    @property
    def schema(self) -> Schema:
        return self.graphs("all").schema

    def graphs(self, split: str) -> Graphs:
        return self.dataset.splits[split]

    def split_for(self, stage: str) -> str:
        default = {"fit": "train", "validate": "val", "test": "test", "predict": "predict"}[stage]
        default = default if default in self.dataset.splits else "all"
        return default if stage == "fit" else self.split or default

    def fairest_split(self) -> str:
        """The test split or, if it is empty, the next best to report on."""
        return next(split for split in reversed(SPLITS) if len(self.graphs(split)))

    def training_view(self) -> View:
        if self.dataset.view is None:
            raise InputError(NO_HORIZON)
        return self.dataset.view

    def describe(self, view: View) -> list[str]:
        """Lines that say which columns were taken, as what, and how many graphs each split has."""
        lines = [f"View: {view}"]
        for level in LEVELS:
            for column in self.schema.columns(level):
                kind = "number" if column.categories is None else f"category of {len(column.categories):,}"
                seen = "known" if view.knows(level, column.name) else "up to now" if level == "step" else "local"
                lines.append(f"  {level} column {listing([column.name])}: {kind}, {seen}")
        sizes = ", ".join(f"{len(self.graphs(split)):,} {split}" for split in SPLITS)
        return [*(self.rules.describe() or lines), f"Graphs: {sizes}", *(f"  {note}" for note in self.dataset.notes)]

    # Training

    def training_sample(self) -> Packed:
        """All the training graphs or, of many, a fixed random sample."""
        return self._sample

    @cached_property
    def _sample(self) -> Packed:
        graphs, parts, size = self.graphs("train"), [], 0
        for chunk in in_chunks(graphs, np.random.default_rng(0).permutation(len(graphs))):
            parts.append(chunk)
            if (size := size + chunk.edge_ptr[-1] + len(chunk)) >= SAMPLE_EDGES:
                break
        return concatenate(parts)

    def watched(self) -> Graphs:
        """The graphs to validate on while training: so few that it costs less than the training between."""
        graphs = self.graphs("val")
        if len(graphs) <= 100:
            return graphs
        return Subset(graphs, _spread(graphs, max(100, _graphs_within(graphs, WATCHED_EDGES))))

    @property
    def train_batch_size(self) -> int:
        """Graphs in a step, over all processes."""
        fitting = BATCH_EDGES * len(self._sample) // max(1, int(self._sample.edge_ptr[-1]))
        return min(self.batch_size or max(1, min(BATCH_GRAPHS, fitting)), len(self.graphs("train")))

    @property
    def batch_nodes(self) -> float:
        """Nodes in an average step."""
        return self.train_batch_size * int(self._sample.node_ptr[-1]) / len(self._sample)

    @property
    def position(self) -> int:
        """Batches trained on so far. Lightning restores this count when it resumes."""
        trainer: Any = self.trainer
        return 0 if trainer is None else trainer.fit_loop.epoch_loop.batch_progress.total.processed

    @property
    def planned_batches(self) -> int | None:
        """How many the Trainer will train on, if it has a limit."""
        if (trainer := self.trainer) is None:
            return None
        length, group = self._epoch_length, trainer.accumulate_grad_batches
        limits = [trainer.max_epochs * length] if trainer.max_epochs and trainer.max_epochs > 0 else []
        if trainer.max_steps > 0 and length:  # An epoch's last step takes whatever batches are left.
            epochs, steps = divmod(trainer.max_steps, -(-length // group))
            limits.append(epochs * length + steps * group)
        return min(limits, default=None)

    @property
    def _epoch_length(self) -> int:
        batches, limit = len(self._shuffled()), self.trainer.limit_train_batches if self.trainer else 1.0
        return min(batches, limit) if isinstance(limit, int) else int(batches * limit)

    @property
    def planned_passes(self) -> float:
        """How many times the Trainer will see each graph, if that is known and more than once."""
        return 1.0 if self.dataset.endless else max(1.0, (self.planned_batches or 0) / len(self._shuffled()))

    def progress(self, position: int) -> float:
        """The share of training that is done at `position`; with no limit, schedules stay at their midpoint."""
        planned = self.planned_batches
        return min(1.0, position / planned) if planned else 0.5

    def state_dict(self) -> dict[str, Any]:
        return {"order_seed": self.order_seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.order_seed = state_dict["order_seed"]

    @classmethod
    def load_from_checkpoint(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Lightning's would import any class that the file names."""
        raise InputError("A DataModule is not loaded from a checkpoint; make one from its options.")

    # Loaders

    def _rank(self) -> tuple[int, int]:
        return (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)

    def _shuffled(self) -> Shuffled:
        return Shuffled(
            len(self.graphs("train")),
            self.train_batch_size,
            *self._rank(),
            endless=self.dataset.endless,
            start=lambda: (self.order_seed, self.position),
            progress=self.progress,
        )

    def _loader(self, graphs: Graphs, sampler: InOrder | None = None) -> DataLoader:
        if sampler is None:
            size = min(_graphs_within(graphs, EVALUATION_EDGES), 2048)
            sampler = InOrder(len(graphs), size * self._rank()[1], *self._rank())
        return DataLoader(
            Batches(graphs, self.rules),
            batch_size=None,
            sampler=sampler,
            collate_fn=_as_it_is,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            worker_init_fn=_leave_signals_to_the_trainer,
        )

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """Shapes and rewards stay with the CPU kernels; the observer moves what the networks read."""
        return batch

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.graphs("train"), self._shuffled())

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        graphs = self.watched() if fitting else self.graphs(self.split_for("validate"))
        return self._loader(graphs) if len(graphs) else []

    def test_dataloader(self) -> DataLoader:
        return self._loader(self.graphs(self.split_for("test")))

    def predict_dataloader(self) -> DataLoader:
        return self._loader(self.graphs(self.split_for("predict")))


def _spread(graphs: Graphs, most: int) -> np.ndarray:
    return np.linspace(0, len(graphs) - 1, min(most, len(graphs))).round().astype(np.int64)


def _graphs_within(graphs: Graphs, edges: int) -> int:
    """About how many of these graphs have that many edges."""
    probe = graphs.take(_spread(graphs, 8))
    return max(1, edges * len(probe) // int(probe.edge_ptr[-1] + len(probe)))


def _same_columns(one: Schema, other: Schema) -> bool:
    kinds = [{(lv, c.name, c.categories is None) for lv in LEVELS for c in s.columns(lv)} for s in (one, other)]
    return kinds[0] == kinds[1]


def _as_it_is(batch: Any) -> Any:
    return batch


def _leave_signals_to_the_trainer(worker: int) -> None:
    """Ctrl-C and a scheduler's SIGTERM reach the whole process group. Workers must last until the run is saved."""
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
