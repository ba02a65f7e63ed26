"""The optimiser and its schedule by name, and the guards on a step."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import lightning as L
import torch
from torch import Tensor, nn
from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from dagplan.core.errors import InputError, check_choice, printable

WARM_UP = 0.03  # share of training
MAX_GRADIENT_NORM = 1.0


def _subclasses(module: Any, base: type) -> dict[str, Any]:
    classes = inspect.getmembers(module, inspect.isclass)
    return {name: kind for name, kind in classes if issubclass(kind, base) and kind is not base and name[0] != "_"}


OPTIMIZERS = _subclasses(torch.optim, Optimizer)
TORCH_SCHEDULES = _subclasses(lr_scheduler, LRScheduler)
SCHEDULES = ("cosine", "constant", *TORCH_SCHEDULES)


class WarmCosine(LRScheduler):
    """A warm-up and a cosine decay, in proportion to the rate that each group has when training starts."""

    def __init__(self, optimizer: Optimizer, warm_up: float = WARM_UP) -> None:
        if not 0 < warm_up <= 1:
            raise ValueError("warm_up is a share of the run, above 0 and at most 1")
        self.warm_up = warm_up
        self.started = False
        self.steps: int | None = None
        self.ceiling = 1.0
        super().__init__(optimizer)

    def start(self, step: int, steps: int | None, ceiling: float) -> None:
        """Go on from `step` of a run that now has `steps`, peaking at `ceiling` times the rates."""
        if step == 0 and not self.started:  # `lr_find`, a subclass or a callback may have set the rates by now.
            self.base_lrs = [group["lr"] for group in self.optimizer.param_groups]
        self.started = True
        self.last_epoch = step
        self.steps = steps
        self.ceiling = ceiling
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def get_lr(self) -> list[Any]:
        if not self.started:
            return self.base_lrs
        warmth = 1.0
        progress = 0.5
        if self.steps:
            warmth = min(1.0, (self.last_epoch + 1) / self.steps / self.warm_up)
            progress = min(1.0, self.last_epoch / self.steps)
        decay = 0.02 + 0.49 * (1 + math.cos(math.pi * progress))
        return [rate * self.ceiling * warmth * decay for rate in self.base_lrs]


def build_optimizer(module: nn.Module, options: Mapping[str, Any], scales_loss: bool) -> Optimizer:
    """From the `optimizer`, `optimizer_options`, `learning_rate` and `weight_decay` among a model's `options`."""
    kind = OPTIMIZERS[options["optimizer"]]
    accepted = inspect.signature(kind).parameters
    trained = [weights for weights in module.parameters() if weights.requires_grad]
    groups: list[dict[str, Any]] = [{"params": trained}]
    if "weight_decay" in accepted:  # Biases, gains and temperatures are not decayed.
        groups = [
            {"params": [weights for weights in trained if weights.ndim > 1], "weight_decay": options["weight_decay"]},
            {"params": [weights for weights in trained if weights.ndim <= 1], "weight_decay": 0.0},
        ]
    arguments = {"lr": options["learning_rate"]}
    if kind is torch.optim.AdamW and not options["optimizer_options"]:
        # A fused optimiser would undo fp16's loss scaling only after the gradient has been clipped.
        arguments["fused"] = not scales_loss
    return _built(kind, groups, arguments, options["optimizer_options"], "optimizer_options")


def build_schedule(optimizer: Optimizer, options: Mapping[str, Any], steps: int | None) -> LRScheduler | None:
    """From the `schedule` and `schedule_options` among a model's `options`, for a run of this many steps."""
    if options["schedule"] == "constant":
        return None
    if options["schedule"] == "cosine":
        return _built(WarmCosine, optimizer, {}, options["schedule_options"], "schedule_options")
    kind = TORCH_SCHEDULES[options["schedule"]]
    from_the_run = {"total_steps": steps, "T_max": steps, "max_lr": options["learning_rate"]}
    accepted = inspect.signature(kind).parameters
    arguments = {name: value for name, value in from_the_run.items() if name in accepted and value is not None}
    if kind is ReduceLROnPlateau:
        arguments["mode"] = "max"
    return _built(kind, optimizer, arguments, options["schedule_options"], "schedule_options")


def schedule_config(schedule: LRScheduler, trainer: L.Trainer) -> dict[str, Any]:
    """For Lightning: a schedule moves at every step, or at every validation if it waits for a plateau."""
    if not isinstance(schedule, ReduceLROnPlateau):
        return {"scheduler": schedule, "interval": "step"}
    config = {"scheduler": schedule, "monitor": "val/reward", "strict": False}
    if isinstance(trainer.val_check_interval, int):
        return config | {"interval": "step", "frequency": trainer.val_check_interval}
    return config | {"interval": "epoch", "frequency": trainer.check_val_every_n_epoch or 1}


def check_names(optimizer: str, schedule: str, schedule_options: Mapping[str, Any] | None) -> None:
    check_choice("optimizer", optimizer, OPTIMIZERS)
    check_choice("schedule", schedule, SCHEDULES)
    if schedule_options and schedule == "constant":
        raise InputError(f"The {schedule} schedule takes no schedule_options.")


def _built(kind: Any, first: Any, defaults: Mapping[str, Any], given: Mapping[str, Any] | None, option: str) -> Any:
    try:
        return kind(first, **{**defaults, **(given or {})})
    except (TypeError, ValueError) as error:
        raise InputError(f"{kind.__name__} cannot be made from these {option}: {printable(error)}") from None


def clip_gradient(optimizer: Optimizer, limit: float | None, algorithm: str | None) -> Tensor:
    """Clip as the Trainer says, or else to a norm of 1. A limit of 0 clips nothing. Returns the norm before."""
    trained = [weights for group in optimizer.param_groups for weights in group["params"]]
    if limit is None:
        limit = MAX_GRADIENT_NORM
    by_value = algorithm == "value"
    largest_norm = math.inf if by_value or not limit else limit
    norm = nn.utils.clip_grad_norm_(trained, largest_norm)
    if by_value and limit:
        nn.utils.clip_grad_value_(trained, limit)
    return norm


def diverged(what: str, module: nn.Module, learning_rate: float) -> InputError:
    """The error for a loss or a gradient that is not finite, with its likely cause."""
    largest = torch.stack([weights.detach().abs().max() for weights in module.parameters()]).max().item()
    if largest < 100 and learning_rate <= 0.1:
        cause = "the weights are ordinary, so look for an extreme feature or reward, or a fault in a custom encoder"
    else:
        cause = f"the weights have grown to {largest:.3g}, so lower learning_rate from {learning_rate:g}"
    return InputError(f"{what}: {cause}. This step was not applied or saved.")
