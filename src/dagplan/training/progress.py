"""One progress bar for a whole run. Lightning's starts again each epoch, and an epoch here can be a single step."""

from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm


class RunProgress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.bar = tqdm(disable=True)

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def _open(self, name: str, total: float | None, done: int = 0) -> None:
        self.bar = tqdm(desc=name, total=total, initial=done, unit="step", mininterval=0.5, disable=not self.enabled)

    def _advance(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update()

    def _close(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._open("fit", pl_module.clock.planned_batches, pl_module.clock.position)

    def on_test_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._open("test", trainer.num_test_batches[0])

    def on_predict_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._open("predict", trainer.num_predict_batches[0])

    def on_validation_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._open("validate", trainer.num_val_batches[0])

    def on_validation_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        if trainer.state.fn != "fit":
            self._advance()

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._close()
        else:
            self.bar.set_postfix_str(f"val {pl_module.report.headline()}", False)

    on_train_batch_end = on_test_batch_end = on_predict_batch_end = _advance
    on_train_end = on_test_end = on_predict_end = on_exception = _close
