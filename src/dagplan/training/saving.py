"""Keeping `best.ckpt` and `last.ckpt`, and saving before a signal ends the run."""

import math
import os
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(SystemExit):
    """A signal ended training, after a save. The exit status is 128 plus the signal's number."""


def fully_validated(trainer: L.Trainer) -> bool:
    """Whether the validation that is ending counts. A sanity check over the whole split scores the starting model."""
    return not trainer.sanity_checking or trainer.num_sanity_val_steps == math.inf


class RunCheckpoints(Checkpoint):
    """Saves `last.ckpt` at every validation and every `every_seconds`, and `best.ckpt` at the least validation regret.

    With no optimum the best has the most reward, and with no validation graphs it is the last. SIGTERM and Ctrl-C
    finish the step, save, and exit non-zero.

    Args:
        folder: Where the two files go.
        every_seconds: The most training that a kill can lose, besides the step in hand.
        record: Plain data to keep in each checkpoint's "dagplan" entry.
    """

    def __init__(
        self, folder: str | os.PathLike[str], every_seconds: float = 30.0, record: Mapping[str, Any] | None = None
    ) -> None:
        self.best, self.last = (Path(folder, name).expanduser() for name in ("best.ckpt", "last.ckpt"))
        self.every_seconds, self.record = every_seconds, dict(record or {})
        self.best_regret, self.best_step = math.inf, 0
        self._saved_at, self._saved_position = -math.inf, -1
        self._cpu_start = time.process_time()  # set back by what a resumed run had used
        self._signal = 0
        self._handlers: dict[int, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        seconds = time.process_time() - self._cpu_start
        return {"best_regret": self.best_regret, "best_step": self.best_step, "cpu_seconds": seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_regret, self.best_step = state_dict["best_regret"], state_dict["best_step"]
        self._cpu_start -= state_dict.get("cpu_seconds", 0.0)

    def setup(self, trainer: L.Trainer, pl_module: Any, stage: str) -> None:
        if trainer.num_sanity_val_steps:  # Score the starting model in full: it may turn out the best.
            trainer.num_sanity_val_steps = math.inf

    def on_save_checkpoint(self, trainer: L.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault("dagplan", {}).update(self.record)

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not trainer.strategy.broadcast(self.best.exists()):  # The checkpoint was moved away from its best.
            self.best_regret = math.inf
        self._signal = 0
        if threading.current_thread() is threading.main_thread():
            # These replace Lightning's handlers, which save nothing and exit with 0.
            self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS}

    def _note(self, number: int, frame: Any) -> None:
        if self._signal == number == signal.SIGINT:  # A second Ctrl-C does not wait.
            raise KeyboardInterrupt
        self._signal = number

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, *args: Any) -> None:
        data = pl_module.data
        if data.position == data.planned_batches:
            trainer.should_stop = True  # This makes Lightning validate the final weights, whatever the interval.
            trainer.check_val_every_n_epoch = trainer.check_val_every_n_epoch and 1
        # Resuming skips the validation that follows a saved step, so leave such a step to `on_validation_end`.
        if trainer.fit_loop.epoch_loop._should_check_val_fx(trainer.fit_loop._data_fetcher):  # type: ignore[arg-type]
            return
        self._save_if_due(trainer, pl_module, time.monotonic() - self._saved_at >= self.every_seconds)

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or not fully_validated(trainer):
            return
        if (regret := pl_module.report.shortfall) <= self.best_regret:
            self.best_regret, self.best_step = regret, trainer.global_step
            trainer.save_checkpoint(self.best)
        self._save_if_due(trainer, pl_module, True)

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if self.best_regret == math.inf:
            self.best_step = trainer.global_step
            trainer.save_checkpoint(self.best)
        self._save_if_due(trainer, pl_module, self._saved_position != pl_module.data.position)
        self._restore_handlers()

    def on_exception(self, trainer: L.Trainer, pl_module: Any, exception: BaseException) -> None:
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _save_if_due(self, trainer: L.Trainer, pl_module: Any, due: bool) -> None:
        if pl_module.data.position and trainer.fit_loop.epoch_loop._should_accumulate():
            return  # A save between accumulated batches would lose their gradients.
        number = self._signal
        if trainer.world_size > 1:  # Saving is collective, so all must agree, whichever one got the signal.
            flags = torch.tensor([due, number], device=pl_module.device)
            torch.distributed.all_reduce(flags, torch.distributed.ReduceOp.MAX)
            due, number = flags.tolist()
        if (due or number) and all(weights.isfinite().all() for weights in pl_module.parameters()):
            trainer.save_checkpoint(self.last)
            self._saved_at, self._saved_position = time.monotonic(), pl_module.data.position
        if number:
            raise Stopped(128 + number)
