"""A learning rule is a policy and a loss. This class adds the clock and the optimiser."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dagplan.core.errors import InputError, check_range
from dagplan.core.registry import METHODS
from dagplan.core.spec import Spec
from dagplan.graph.dag import DAG
from dagplan.policy.base import Policy
from dagplan.policy.checkpoint import plain
from dagplan.policy.encoder_policy import EncoderPolicy
from dagplan.policy.loading import Prepared
from dagplan.sweeps.backend import has_kernels
from dagplan.training import optimizers
from dagplan.training.clock import Clock
from dagplan.training.divergence import UncheckedSteps, fault_in
from dagplan.training.preparing import Preparer, with_usable_rewards
from dagplan.training.scoring import Scoring
from dagplan.training.storing import Storing

FULL_RATE_PASSES = 12  # Fine-tuning that passes over its graphs more often slows down in proportion, or it overfits.


class Method(Scoring, Storing):
    """The base of every learning rule. A subclass defines `loss`, and may bring its own network in `build_policy`.

    Args:
        encoder: The name of one that ships or that you have registered, or "auto" for the one that suits the task.
        width: Size of the hidden states.
        encoder_options: Further arguments for the encoder.
        learning_rate: The peak of the schedule.
        weight_decay: Of the weight matrices.
        optimizer: The name of a class in torch.optim.
        optimizer_options: Its further arguments.
        schedule: "cosine" (with a warm-up), "constant", or the name of a class in torch.optim.lr_scheduler.
        schedule_options: That class's further arguments, or cosine's `warm_up`. It moves at every step.
    """

    # Whether `loss` deals with rewards that were not observed, which are NaN. If not, it gets estimates in their place.
    takes_partial: ClassVar[bool] = False

    def __init__(
        self,
        encoder: str = "auto",
        width: int = 32,
        encoder_options: Mapping[str, Any] | None = None,
        learning_rate: float = 0.005,
        weight_decay: float = 0.01,
        optimizer: str = "AdamW",
        optimizer_options: Mapping[str, Any] | None = None,
        schedule: str = "cosine",
        schedule_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(encoder, str):
            raise InputError("encoder must be a name. Give your own encoder one with dagplan.register_encoder.")
        check_range(1, 4096, width=width)
        check_range(0, learning_rate=learning_rate, weight_decay=weight_decay)
        optimizers.check_names(optimizer, schedule, schedule_options)
        self.save_hyperparameters()  # It takes a subclass's arguments too.
        self.hparams.update(plain(self.hparams))
        self._loss = torch.zeros(())
        self._unchecked = UncheckedSteps()

    def build_policy(self, spec: Spec) -> Policy:
        if spec.world != "dag":
            raise InputError(f"{type(self).__name__} learns on DAGs, and this task is a {spec.world}. Use OASS or VPN.")
        options = self.hparams
        return EncoderPolicy(spec, options["encoder"], options["width"], options["encoder_options"] or {})

    def loss(self, batch: DAG) -> Tensor:
        """Summed over the graphs of `batch`. Divide rewards by `self.policy.reward_scale`, so that no unit matters."""
        raise NotImplementedError

    # The clock

    @property
    def clock(self) -> Clock:
        clock = self.data.clock
        assert isinstance(clock, Clock)
        return clock

    @property
    def progress(self) -> float:
        """The share of training that is done, from 0 to 1."""
        return self.clock.progress_at(self.clock.position)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._unchecked = UncheckedSteps()
        if stage == "fit":
            self.data.clock = Clock(self.trainer, len(self.data.train_sampler()))
            self.data.preparer = self._preparer

    def _preparer(self) -> Preparer | None:
        if self.device.type == "cpu" or not self.data.moves_batches:
            return None
        return Preparer(self.policy, self.takes_partial, self.device)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.trainer.state.fn == "fit":
            self.clock.resume(checkpoint)

    def on_train_start(self) -> None:
        if self.clock.finished:
            self.trainer.should_stop = True  # Lightning would give a finished run of epochs one more step.
        ceiling = 1.0
        if self.familiar and not self.data.dataset.endless:
            ceiling = FULL_RATE_PASSES / max(FULL_RATE_PASSES, self.clock.planned_passes)
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, optimizers.WarmCosine):
                config.scheduler.start(self.global_step, self.clock.planned_steps, ceiling)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        """Checkpoints hold no random state, so dropout and exploration are seeded by the step."""
        sequence = np.random.SeedSequence([self.data.order_seed, self.clock.position, self.global_rank])
        seed = int(sequence.generate_state(1)[0])
        if self.device.type not in ("cpu", "cuda"):
            torch.manual_seed(seed)
            return
        torch.default_generator.manual_seed(seed)  # Seeding every kind of device as well is slow.
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    # A step

    def training_step(self, batch: DAG, batch_idx: int) -> dict[str, Any]:
        # A constant divisor makes the mean of the processes' gradients what one process would compute.
        sample = self.data.training_sample()
        usual_nodes = self.data.train_batch_size * int(sample.node_ptr[-1]) / len(sample)
        prepared = Prepared.of(batch)
        loaded = None
        if prepared is None:
            batch = with_usable_rewards(batch, self.policy, self.takes_partial)
        else:
            loaded = prepared.load(batch)
        with self.policy.holding(loaded):
            loss = self.loss(batch) * (self.trainer.world_size / usual_nodes)
            return {"loss": loss, "logged": self._log_batch(batch, loss)}

    @property
    def _logs_this_step(self) -> bool:
        every = getattr(self.trainer, "log_every_n_steps", 0)
        return bool(every) and (self.clock.position + 1) % every == 0

    def _log_batch(self, batch: DAG, loss: Tensor) -> dict[str, float]:
        """Score the batch every `log_every_n_steps`, or at every step while a callback monitors the result."""
        due = self._logs_this_step
        monitors = [getattr(callback, "monitor", None) for callback in getattr(self.trainer, "callbacks", ())]
        if not due and not any(str(monitor).startswith("train/") for monitor in monitors):
            return {}
        with self.policy.deciding():
            scores = self.policy.batch_scores(self.policy.packed(batch), self.data.task)
        scalars = {f"train/{name}": value for name, value in ({"loss": loss.item()} | scores).items()}
        self.log_dict(scalars, logger=False, batch_size=batch.num_graphs)
        if not due:
            return {}
        self.send_to_loggers(scalars, self.global_step + 1)
        return scalars

    # The optimiser

    def configure_optimizers(self) -> Any:
        optimizer = optimizers.build_optimizer(self, self.hparams, self._scales_loss)
        schedule = optimizers.build_schedule(optimizer, self.hparams, self.clock.planned_steps)
        if schedule is None:
            return {"optimizer": optimizer}
        return {"optimizer": optimizer, "lr_scheduler": optimizers.schedule_config(schedule, self.trainer)}

    @property
    def _scales_loss(self) -> bool:
        return getattr(self.trainer.precision_plugin, "scaler", None) is not None

    def on_before_backward(self, loss: Tensor) -> None:
        self._loss = loss.detach()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        norm = optimizers.clip_gradient(optimizer, gradient_clip_val, gradient_clip_algorithm)
        if has_kernels(self.device) and UncheckedSteps.suit(optimizer) and not self._scales_loss:
            self._unchecked.add(self.global_step, self._loss, norm, optimizer)
            if self._logs_this_step or self._unchecked.full:
                self._check_steps()
            return
        fault = fault_in(self._loss, None if self._scales_loss else norm)  # With fp16 an overflow is routine.
        if fault is not None:
            raise optimizers.diverged(f"{fault} at step {self.global_step}", self, self.hparams["learning_rate"])

    def _check_steps(self) -> None:
        """On a GPU, steps are checked only when the CPU must wait for it anyway: to log, validate, save or end."""
        fault = self._unchecked.first_fault()
        if fault is not None:
            raise optimizers.diverged(fault, self, self.hparams["learning_rate"])

    def on_validation_start(self) -> None:
        self._check_steps()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._check_steps()
        super().on_save_checkpoint(checkpoint)

    def on_train_end(self) -> None:
        self._check_steps()


def register_method[Rule: type[Method]](name: str) -> Callable[[Rule], Rule]:
    """A class decorator that makes a subclass of `Method` available in configs, checkpoints, the zoo and commands."""
    return METHODS.register(name)


def method_class(name: str) -> type[Method]:
    kind = METHODS[name]
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"The method {name!r} must be a subclass of dagplan.Method.")
    return kind
