"""Keeping `best.ckpt` and `last.ckpt`, and saving before a signal ends the run."""

import math
import os
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.utils import parameters_to_vector

from dagplan.core.errors import InputError
from dagplan.evaluation.noise import beyond_noise
from dagplan.evaluation.report import Report
from dagplan.training.clock import fully_validated, is_dry_run, validate_the_start
from dagplan.training.folder import run_of
from dagplan.training.signals import HeldSignals


class RunCheckpoints(ModelCheckpoint):
    """Saves `last.ckpt` at every validation and every `every_seconds`, and `best.ckpt` at the least validation regret.

    The starting model stays the best until one beats it by more than noise. With no optimum the best has the most
    reward, with too few rewards observed it has the best estimates of them, and with no validation graphs it is the
    last. SIGTERM and Ctrl-C finish the step, save, and exit non-zero. A folder that holds another run's
    checkpoints is refused.

    It is a ModelCheckpoint so that `ckpt_path="best"` and `"last"` find its files, but does all its own saving.

    Args:
        folder: Where the two files go.
        every_seconds: The most training that a kill can lose, besides the step in hand.
        record: Plain data to keep in each checkpoint's "dagplan" entry.
    """

    def __init__(
        self, folder: str | os.PathLike[str], every_seconds: float = 30.0, record: Mapping[str, Any] | None = None
    ) -> None:
        folder = Path(folder).expanduser()
        super().__init__(folder)
        self.best = folder / "best.ckpt"
        self.last = folder / "last.ckpt"
        self.best_model_path = str(self.best) if self.best.is_file() else ""
        self.every_seconds = every_seconds
        self.record = dict(record or {})
        self.best_regret = math.inf
        self.best_step = 0
        self._start: dict[str, torch.Tensor] | None = None  # the starting model's scores on each validation graph
        self._run: str | None = None  # the id that tells this run's checkpoints from any other's
        self._saved_at = -math.inf
        self._saved_position = -1
        self._final_weights: torch.Tensor | None = None
        self._cpu_start = time.process_time()  # set back by what a resumed run had used
        self._signals = HeldSignals()

    @property
    def state_key(self) -> str:
        return "RunCheckpoints"

    def state_dict(self) -> dict[str, Any]:
        seconds = time.process_time() - self._cpu_start
        return {
            "best_regret": self.best_regret,
            "best_step": self.best_step,
            "cpu_seconds": seconds,
            "start": self._start,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_regret = state_dict["best_regret"]
        self.best_step = state_dict["best_step"]
        self._start = state_dict.get("start")
        self._cpu_start = time.process_time() - state_dict.get("cpu_seconds", 0.0)

    def on_save_checkpoint(self, trainer: L.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault("dagplan", {}).update({"run": self._run} | self.record)

    def on_load_checkpoint(self, trainer: L.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._run = checkpoint["dagplan"].get("run")

    # The start

    def setup(self, trainer: L.Trainer, pl_module: Any, stage: str) -> None:
        validate_the_start(trainer)

    def on_fit_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if is_dry_run(trainer):
            return
        if trainer.ckpt_path is None and trainer.global_step == 0:
            self._run = uuid.uuid4().hex
            self._start = None
            self.best_regret = math.inf
            self.best_step = 0
        own = self.record.get("run", self._run)
        runs = [run_of(file) for file in (self.last, self.best) if file.exists()]
        if trainer.strategy.broadcast(bool(runs) and own not in runs):
            raise InputError(
                f"{self.last.parent} holds another run, which will not be overwritten. "
                'Choose another folder, or resume that run with ckpt_path="last".'
            )

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not trainer.strategy.broadcast(self.best.exists()):  # The checkpoint was moved away from its best.
            self.best_regret = math.inf
        self._final_weights = None
        self._signals.hold(trainer)

    # On the way

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, *args: Any, **kwargs: Any) -> None:
        if pl_module.clock.finished:
            trainer.should_stop = True  # This makes Lightning validate the final weights, whatever the interval.
            if trainer.check_val_every_n_epoch:
                trainer.check_val_every_n_epoch = 1
        # Resuming skips the validation that follows a saved step, so leave such a step to `on_validation_end`.
        if not pl_module.clock.validates_next:
            self._save_last(trainer, pl_module, due=time.monotonic() - self._saved_at >= self.every_seconds)

    def on_validation_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        pl_module.scores_forecasts = self.best_step == 0  # They matter only until the start is beaten.

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and fully_validated(trainer):
            self._keep_if_best(trainer, pl_module, pl_module.report)
            self._save_last(trainer, pl_module, due=True)

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._final_weights = parameters_to_vector(pl_module.parameters()).detach()

    # The end

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        # Weight averaging replaces the weights after the last validation.
        weights = parameters_to_vector(pl_module.parameters())
        replaced = self._final_weights is not None and not weights.equal(self._final_weights)
        if self.best_regret == math.inf:
            self._save_best(trainer)
        elif replaced:
            self._keep_if_best(trainer, pl_module, pl_module.score(pl_module.data.val_dataloader()))
        self._save_last(trainer, pl_module, due=replaced or self._saved_position != pl_module.clock.position)
        self._signals.release()
        if trainer.is_global_zero:
            self._remove_requeue_files(trainer)

    def on_exception(self, trainer: L.Trainer, pl_module: Any, exception: BaseException) -> None:
        self._signals.release()

    def _remove_requeue_files(self, trainer: L.Trainer) -> None:
        """Under SLURM, Lightning would load such a file into whatever model the Trainer is given next."""
        for file in Path(trainer.default_root_dir).glob("hpc_ckpt_*.ckpt"):
            if run_of(file) == self.record.get("run", self._run):
                file.unlink()

    # Saving

    def _keep_if_best(self, trainer: L.Trainer, pl_module: Any, report: Report) -> None:
        scores = _scores(pl_module, report)
        if trainer.global_step == 0:
            self._start = None if pl_module.policy.starts_blind and not pl_module.familiar else scores
        elif report.shortfall > self.best_regret or not self._beats_the_start(scores):
            return
        self.best_regret = report.shortfall
        self._save_best(trainer)

    def _beats_the_start(self, scores: dict[str, torch.Tensor]) -> bool:
        """By more than noise, in its rewards or in its forecasts. Once a checkpoint has, any better one has too."""
        if self._start is None or self.best_step > 0 or self.best_regret == math.inf:
            return True
        for name, values in scores.items():
            start = self._start.get(name)
            if start is None or values.shape != start.shape or beyond_noise((values - start).numpy()):
                return True
        return False

    def _save_best(self, trainer: L.Trainer) -> None:
        if is_dry_run(trainer):
            return
        self.best_step = trainer.global_step
        trainer.save_checkpoint(self.best, weights_only=False)
        self.best_model_path = str(self.best)

    def _save_last(self, trainer: L.Trainer, pl_module: Any, due: bool) -> None:
        """Save if it is due or a signal has come, and then obey the signal."""
        if pl_module.clock.accumulating:  # A save between accumulated batches would lose their gradients.
            return
        received = self._signals.received
        if trainer.world_size > 1:  # Saving is collective, so all must agree, whichever one got the signal.
            flags = torch.tensor([due, received], device=pl_module.device)
            torch.distributed.all_reduce(flags, torch.distributed.ReduceOp.MAX)
            due, received = flags.tolist()
        wanted = (due or received) and not is_dry_run(trainer)
        if wanted and all(weights.isfinite().all() for weights in pl_module.parameters()):
            trainer.save_checkpoint(self.last, weights_only=False)
            self.last_model_path = str(self.last)
            self._saved_at = time.monotonic()
            self._saved_position = pl_module.clock.position
        if received:
            raise self._signals.stop(received)


def _scores(pl_module: Any, report: Report) -> dict[str, torch.Tensor]:
    """[G] by name, where more is better."""
    if report.coverage is not None and not report.measured:
        return {"estimates": -torch.from_numpy(report.coverage.errors["model"].astype(float))}
    scores = {"reward": torch.from_numpy(report.rewards["model"])}
    if pl_module.forecast_errors is not None:
        scores["forecast"] = -torch.from_numpy(pl_module.forecast_errors)
    return scores
