"""How a Trainer reads and writes dagplan's checkpoints."""

from typing import Any

import lightning as L
from lightning.pytorch.plugins.io import TorchCheckpointIO

from dagplan.policy.checkpoint import read_checkpoint, write_checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own saving is not atomic across file systems, and its loading unpickles what URLs point to."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):  # Object stores replace a file whole.
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


def use_safe_storage(trainer: L.Trainer) -> None:
    """Unless the user has chosen a plugin of their own."""
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = SafeCheckpointIO()
