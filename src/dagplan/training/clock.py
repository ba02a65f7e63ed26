"""Where a run has got to. Schedules, batches and random numbers all derive from it, so a run resumes exactly.

This is the one place that reads the insides of Lightning's Trainer. pyproject.toml bounds its version for that.
"""

import math
from dataclasses import dataclass
from typing import Any

import lightning as L


@dataclass(eq=False)
class Clock:
    trainer: L.Trainer
    epoch_batches: int  # in one pass over the training split
    resumed_at: int = 0

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Lightning restores its own count only after `configure_optimizers`, which may already start the loader."""
        self.resumed_at = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["total"]["processed"]

    @property
    def position(self) -> int:
        """Batches trained on so far."""
        loop: Any = self.trainer.fit_loop
        return max(self.resumed_at, loop.epoch_loop.batch_progress.total.processed)

    @property
    def planned_steps(self) -> int | None:
        """Steps of the optimiser in the whole run, if it has a limit."""
        limits = []
        if self.trainer.max_steps > 0:
            limits.append(self.trainer.max_steps)
        if self.trainer.max_epochs is not None and self.trainer.max_epochs > 0:
            limits.append(self.trainer.max_epochs * self._epoch_steps)
        return min(limits, default=None)

    @property
    def planned_batches(self) -> int | None:
        """The same in batches. An epoch's last step takes whatever batches are left."""
        if not self.planned_steps or not self._epoch_steps:
            return None
        epochs, steps = divmod(self.planned_steps, self._epoch_steps)
        return epochs * self._epoch_length + steps * self.trainer.accumulate_grad_batches

    @property
    def planned_passes(self) -> float:
        """How many times the run goes over the training split; 0 if it has no limit."""
        return (self.planned_batches or 0) / self.epoch_batches

    @property
    def finished(self) -> bool:
        return self.position >= (self.planned_batches or math.inf)

    def progress_at(self, position: int) -> float:
        """The share of training that is done by then. With no limit, schedules stay at their midpoint."""
        planned = self.planned_batches
        if planned is None:
            return 0.5
        return min(1.0, position / planned)

    @property
    def accumulating(self) -> bool:
        """Whether gradients are waiting for the optimiser's next step."""
        return self.position > 0 and self.trainer.fit_loop.epoch_loop._should_accumulate()

    @property
    def validates_next(self) -> bool:
        """Whether a validation follows the batch that has just ended."""
        loop: Any = self.trainer.fit_loop
        return loop.epoch_loop._should_check_val_fx(loop._data_fetcher)

    @property
    def _epoch_length(self) -> int:
        limit = self.trainer.limit_train_batches
        if isinstance(limit, int):
            return min(self.epoch_batches, limit)
        return int(self.epoch_batches * limit)

    @property
    def _epoch_steps(self) -> int:
        return math.ceil(self._epoch_length / self.trainer.accumulate_grad_batches)


def validate_the_start(trainer: L.Trainer) -> None:
    """Make the sanity check, unless it is off, a whole validation of the starting model, which may turn out best."""
    if trainer.num_sanity_val_steps:
        trainer.num_sanity_val_steps = math.inf


def fully_validated(trainer: L.Trainer) -> bool:
    """Whether the validation that is ending covers its whole split."""
    return not trainer.sanity_checking or trainer.num_sanity_val_steps == math.inf


def is_dry_run(trainer: Any) -> bool:
    """With `fast_dev_run` nothing is saved."""
    return bool(trainer.fast_dev_run)


def cluster_of(trainer: L.Trainer) -> Any:
    """The `ClusterEnvironment`, which a strategy for one device does not keep."""
    return trainer._accelerator_connector.cluster_environment
