"""The optimiser, its schedule and its guards, for any `Policy`."""

import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler

from dagplan.core.errors import InputError, check_range
from dagplan.training.method import Policy

WARM_UP = 0.03  # share of training
MAX_GRADIENT_NORM = 1.0
FULL_RATE_EPOCHS = 12  # Fine-tuning that passes over its graphs more often slows down in proportion, or it overfits.


class Diverged(InputError):
    """The loss or its gradient is not finite."""


class TrainedPolicy(Policy):
    """AdamW with a warm-up and a cosine decay. Everything depends on the step alone, so that a run resumes exactly."""

    def __init__(self, learning_rate: float, weight_decay: float) -> None:
        super().__init__()
        check_range(0, learning_rate=learning_rate, weight_decay=weight_decay)
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self._loss = torch.zeros(())

    def configure_optimizers(self) -> OptimizerLRScheduler:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in trained if parameter.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        # A fused optimiser would undo fp16's loss scaling only after the gradient has been clipped.
        return torch.optim.AdamW(groups, lr=self.learning_rate, fused=not self._scales_loss)

    @property
    def _scales_loss(self) -> bool:
        return getattr(self.trainer.precision_plugin, "scaler", None) is not None

    def on_train_start(self) -> None:
        if self.data.position >= (self.data.planned_batches or math.inf):
            self.trainer.should_stop = True  # Lightning would give a finished run of epochs one more step.

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        position, progress = self.data.position, self.data.progress(self.data.position)
        warm = min(1.0, self.data.progress(position + 1) / WARM_UP) if self.data.planned_batches else 1.0
        peak = self.learning_rate * (min(1.0, FULL_RATE_EPOCHS / self.data.planned_passes) if self.at_home else 1.0)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = peak * warm * (0.02 + 0.49 * (1 + math.cos(math.pi * progress)))
        # Checkpoints hold no random state, so dropout and the like are seeded by the step.
        seed = int(np.random.SeedSequence([self.data.order_seed, position, self.global_rank]).generate_state(1)[0])
        (torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed)(seed)

    def step_outputs(self, loss: torch.Tensor, **outputs: Any) -> dict[str, Any]:
        """What `training_step` returns, from a loss that is summed over this process's graphs."""
        # A constant divisor makes the mean of the processes' gradients what one process would compute.
        return {"loss": loss * (self.trainer.world_size / self.data.batch_nodes), **outputs}

    def on_before_backward(self, loss: torch.Tensor) -> None:
        self._loss = loss.detach()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        norm = torch.nn.utils.clip_grad_norm_(trained, gradient_clip_val or MAX_GRADIENT_NORM, foreach=True)
        if not self._loss.isfinite():
            raise self._diverged(f"The loss is {self._loss.item()}")
        if not (self._scales_loss or norm.isfinite()):  # With fp16 an overflow is routine.
            raise self._diverged("The gradient is not finite")

    def _diverged(self, what: str) -> Diverged:
        largest = torch.stack([parameter.detach().abs().max() for parameter in self.parameters()]).max().item()
        if not largest < 100 or self.learning_rate > 0.1:
            cause = f"the weights have grown to {largest:.3g}, so lower learning_rate from {self.learning_rate:g}"
        else:
            cause = "the weights are ordinary, so look for an extreme feature or reward, or a fault in a custom encoder"
        return Diverged(f"{what} at step {self.global_step}: {cause}. This step was not applied or saved.")
