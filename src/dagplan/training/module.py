"""A LightningModule around a policy: sizing it to the data, scoring it, and saving and loading it."""

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import lightning as L
import numpy as np
import pyarrow as pa
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from dagplan.core.errors import InputError, check_choice, listing
from dagplan.core.packed import Packed
from dagplan.core.registry import METHODS
from dagplan.core.spec import Spec
from dagplan.data.base import DataModule
from dagplan.data.sample import in_even_chunks
from dagplan.encoders.observer import training_schema
from dagplan.evaluation.report import Report, Tally
from dagplan.graph.dag import DAG, to_packed
from dagplan.policy import adapting
from dagplan.policy import checkpoint as checkpoints
from dagplan.policy.base import Policy
from dagplan.policy.header import read_spec, write_spec
from dagplan.policy.live import alternatives
from dagplan.training.clock import fully_validated
from dagplan.training.distributed import gather
from dagplan.training.serving import Serving
from dagplan.training.storage import use_safe_storage
from dagplan.training.views import check_unless_trusted

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


class PolicyModule(Serving):
    """Everything but the learning. `policy` exists once the module has met its data or a checkpoint."""

    can_play: ClassVar[bool] = False  # whether it suits a task that is `played`
    policy: Policy

    def __init__(self) -> None:
        super().__init__()
        self.freeze_encoder = False  # whether `fit` leaves the encoder's weights as they are
        self.refit_scaling = False  # whether the next `fit` scales a trained model to its data again
        self.check_units = True  # whether data in other units, or with other labels, is refused
        self.top: int | None = None  # how many paths `predict` ranks for each graph, in place of the policy's own
        self.familiar = False  # whether it is being fine-tuned on the columns and the scaling that it knows
        self.changes: list[str] = []  # which columns fine-tuning kept, added and dropped
        self.adapted_to = ""  # the `version` of the data that it was last sized to
        self.report: Report | None = None  # from the latest validation or test
        self.forecast_errors: np.ndarray | None = None  # [G] from the latest validation in training
        self._tally = Tally()
        self._errors: dict[tuple[int, int], np.ndarray] = {}  # by (batch, rank)
        self._checked: set[tuple[str, str]] = set()  # the (data's version, split) whose units are right
        self._fitting = False
        self.register_state_dict_post_hook(_describe_policy)
        self.register_load_state_dict_pre_hook(_rebuild_policy)

    def build_policy(self, spec: Spec) -> Policy:
        raise NotImplementedError

    def forward(self, batch: DAG | Packed) -> Tensor:
        """One logit for each column of `batch.edge_index`."""
        graphs = batch if isinstance(batch, Packed) else to_packed(batch, names=False)
        if self.check_units and not self._fitting:
            self.trained_policy.check_units(graphs)
        return self.trained_policy(graphs)

    # Meeting the data

    @property
    def data(self) -> DataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, DataModule):
            raise InputError("Give the Trainer a GraphDataModule or a TaskDataModule: it states what a policy may see.")
        return data

    def configure_callbacks(self) -> list[L.Callback]:
        """Lightning's first hook. Callbacks such as weight averaging copy the model before its `setup` is called."""
        if self.trainer.state.fn == "fit":
            self.adapt(self.data)
        return []

    def setup(self, stage: str) -> None:
        check_precision(self.trainer)
        use_safe_storage(self.trainer)
        self._fitting = stage == "fit"
        if stage == "fit":
            self.adapt(self.data)
            self.train()
        elif self.spec is not None:  # Otherwise a checkpoint is about to bring the policy.
            self.open(self.data, getattr(stage, "value", stage))

    def teardown(self, stage: str) -> None:
        self._fitting = False

    def open(self, data: DataModule, stage: str) -> None:
        """Have `data` read what this model needs for `stage`, and check that they suit each other."""
        if data.task.played and not self.can_play:
            raise InputError(f"{type(self).__name__} needs a DAG, and this task is a game. Use VPN: --method vpn.")
        if self.spec is not None and self.spec.world != data.task.world:
            raise InputError(f"The model was trained on a {self.spec.world}, and this task is a {data.task.world}.")
        data.open(stage, self.spec)
        if stage == "fit" or self.spec is None:
            return
        split = data.split_for(stage)
        self._check_units(self.policy, data, split)
        if stage != "predict" and split in ("val", "test"):
            data.task.check_held_out(data.graphs(split), split, self.spec)

    def _check_units(self, policy: Policy, data: DataModule, split: str) -> None:
        own = data.task.own_columns(data.schema)
        if not self.check_units or set(data.schema.names) <= set(own) or (data.version, split) in self._checked:
            return
        for graphs in in_even_chunks(data.graphs(split)):
            policy.check_units(graphs, own)
        self._checked.add((data.version, split))

    def adapt(self, data: DataModule) -> None:
        """Size and scale a new model to the training graphs, or carry a trained one over to them."""
        if self.adapted_to and self.adapted_to == data.version:
            self._freeze()
            return
        self.open(data, "fit")
        assert data.dataset.view is not None
        sample = data.training_sample()
        if sample.partial and np.isnan(sample.reward[sample.edge_row >= 0]).all():
            raise InputError(f"No {sample.schema.sense} was observed in the training graphs: there is none to learn.")
        data.task.check_training(sample, self.spec)
        spec = data.task.spec(data.dataset, training_schema(sample), data.dataset.view)
        if self.spec is None:
            adapted = adapting.new_policy(self._build, spec, sample)
        else:
            own = data.task.own_columns(data.schema)
            units = adapting.Units(self.refit_scaling, self.check_units, own, data.task.free_reward_unit)
            adapted = adapting.carry_over(self.policy, self._build, spec, sample, units)
        check_unless_trusted(adapted.policy, data)
        for split in ("val", "test"):  # Better now than after the training.
            self._check_units(adapted.policy, data, split)

        self.policy, self.changes, self.familiar = adapted
        self.refit_scaling = False
        self.adapted_to = data.version
        self._freeze()
        rank_zero_info("\n".join(self.describe(data)))

    def describe(self, data: DataModule) -> list[str]:
        """Lines that say what the model takes from `data`."""
        lines = data.describe(self.trained_policy.spec.view)
        if self.changes:
            lines += ["Fine-tuning. The model's columns:", *self.changes]
        return lines

    def _build(self, spec: Spec) -> Policy:
        return self.build_policy(spec).to(self.device)

    def _freeze(self) -> None:
        if self.freeze_encoder:
            for encoder in self.policy.encoders():
                encoder.requires_grad_(False)

    # Scoring

    def validation_step(self, batch: DAG | None, batch_idx: int) -> None:
        if batch is None:  # Under DDP the last batch may have no graph for this process.
            return
        graphs = to_packed(batch)
        results = self.data.task.evaluate(self.trained_policy, graphs)
        self._tally.add((batch_idx, self.global_rank), graphs, results)
        if self._fitting:
            errors = self.policy.forecast_errors(graphs)
            if errors is not None:
                self._errors[batch_idx, self.global_rank] = errors

    def test_step(self, batch: DAG | None, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: DAG | None, batch_idx: int) -> pa.Table | None:
        if batch is None:
            return None
        graphs = to_packed(batch)
        if self.top is None:
            return self.data.task.predict(self.trained_policy, graphs)
        ranked = alternatives(self.trained_policy, graphs, self.top, check_units=False)  # `open` has checked them.
        return self.data.task.ranked_table(graphs, ranked)

    def on_validation_epoch_start(self) -> None:
        self._start_report()

    def on_test_epoch_start(self) -> None:
        self._start_report()

    def on_validation_epoch_end(self) -> None:
        scalars = self._finish_report().scalars("val")
        fitting = self.trainer.state.fn == "fit"
        self.log_dict(scalars, logger=False if fitting else None, sync_dist=True)
        if fitting and fully_validated(self.trainer):
            self.send_to_loggers(scalars, self.global_step)

    def on_test_epoch_end(self) -> None:
        self.log_dict(self._finish_report().scalars("test"), sync_dist=True)

    def score(self, batches: Iterable[DAG | None]) -> Report:
        """A validation outside Lightning's loop. Every process must call it."""
        self._start_report()
        with self.policy.deciding():
            for number, batch in enumerate(batches):
                self.validation_step(batch, number)
        return self._finish_report()

    def _start_report(self) -> None:
        self._tally = Tally()
        self._errors = {}

    def _finish_report(self) -> Report:
        errors = {order: part for parts in gather(self._errors) for order, part in parts.items()}
        self.forecast_errors = np.concatenate([errors[order] for order in sorted(errors)]) if errors else None
        self.report = Report.of(gather(self._tally), self.data.task)
        return self.report

    def send_to_loggers(self, scalars: Mapping[str, float], step: int) -> None:
        """Through `log`, Lightning would leave out the starting model, and count steps from 0."""
        for logger in self.loggers:
            logger.log_metrics({**scalars, "epoch": self.current_epoch}, step)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoint.setdefault("dagplan", {})
        header["format_version"] = checkpoints.FORMAT_VERSION
        header["model"] = METHODS.stored_name(type(self))
        header["freeze_encoder"] = self.freeze_encoder
        header["familiar"] = self.familiar
        header["data"] = checkpoints.plain(self.data.settings())
        header |= write_spec(self.trained_policy.spec)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoints.upgraded(checkpoint, "The file")["dagplan"]
        self._check_method(header)
        spec = read_spec(header)
        stage = self.trainer.state.fn
        if stage == "fit":
            checkpoints.check_resumable(checkpoint)
            check_same_data(spec, self.data)
            self.freeze_encoder = header.get("freeze_encoder") is True
            self.familiar = header.get("familiar") is True
        self.restore(spec)
        if stage is not None and stage != "fit":
            self.open(self.data, stage.value)

    def restore(self, spec: Spec) -> None:
        """Have a policy for `spec`, ready for its weights. One that fits is kept, since an optimiser may hold it."""
        if self.spec is not None and self.spec.has_networks_of(spec):
            self.policy.spec = spec
        else:
            self.policy = self._build(spec)
        self._freeze()

    @classmethod
    def _check_method(cls, header: Mapping[str, Any]) -> None:
        """A subclass may take the weights of its base, and not the reverse."""
        stored = header.get("model")
        if stored in (METHODS.stored_name(cls), cls.__name__):
            return
        if not issubclass(cls, METHODS[str(stored)]):
            raise InputError(f"The checkpoint holds a model of method {stored}, which cannot become {cls.__name__}.")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: Any = None, **overrides: Any
    ) -> Self:
        """Unlike Lightning's, this never imports a class that the file names, and always loads strictly."""
        for always in ("weights_only", "strict"):
            overrides.pop(always, None)
        if isinstance(map_location, str | torch.device):
            return cls.from_checkpoint(checkpoints.read_checkpoint(checkpoint_path), **overrides).to(map_location)
        checkpoint = checkpoints.read_checkpoint(checkpoint_path, map_location or "cpu")
        model = cls.from_checkpoint(checkpoint, **overrides)
        return model.to(next(iter(checkpoint["state_dict"].values())).device)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: dict[str, Any],
        *,
        freeze_encoder: bool = False,
        refit_scaling: bool = False,
        check_units: bool = True,
        **overrides: Any,
    ) -> Self:
        cls._check_method(checkpoint["dagplan"])
        accepted = cls.option_names()
        for option in overrides:
            check_choice("model option", option, accepted)
        # A subclass that fixes some options of its base has them stored too.
        stored = {name: value for name, value in checkpoint["hyper_parameters"].items() if name in accepted}
        model = cls(**(stored | overrides))
        model.freeze_encoder = freeze_encoder
        model.refit_scaling = refit_scaling
        model.check_units = check_units
        model.restore(read_spec(checkpoint["dagplan"]))
        try:
            model.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            first = str(error).splitlines()[1].strip()
            raise InputError(f"The checkpoint's weights do not fit this encoder and width: {first}") from None
        return model.eval()

    @classmethod
    def option_names(cls) -> list[str]:
        """The constructor's arguments, with those that its `**options` hand on to a base class."""
        names = []
        for kind in cls.__mro__:
            parameters = inspect.signature(kind.__init__).parameters.values()  # type: ignore[misc]
            names += [each.name for each in list(parameters)[1:] if each.kind != each.VAR_KEYWORD]
            if all(each.kind != each.VAR_KEYWORD for each in parameters):
                break
        return list(dict.fromkeys(names))


def check_precision(trainer: L.Trainer) -> None:
    if trainer.precision not in PRECISIONS:
        raise InputError(
            f"The precision must be one of {listing(PRECISIONS)}, not {trainer.precision}: "
            "weights and scaling are float32, and the sweeps already sum in float64."
        )


def check_same_data(spec: Spec, data: DataModule) -> None:
    """A run goes on with the view, the columns and the held-out graphs that it had."""
    view = data.dataset.view
    if view is None or not spec.view.same(view):
        raise InputError(f"A run must resume with the view that it had ({spec.view}), not with {view}.")
    differing = {name.lower() for name in spec.schema.names} ^ {name.lower() for name in data.schema.names}
    if differing:
        raise InputError(f"A run must resume with its own columns, but these differ: {listing(sorted(differing))}.")
    for split in ("val", "test"):
        data.task.check_held_out(data.graphs(split), split, spec)


# A state dict's metadata describes its policy, so that a module that has met no data can load it. That is how
# `ddp_notebook` and `ddp_spawn` bring the trained weights back to the process that called `fit`.


def _describe_policy(module: PolicyModule, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    if module.spec is not None:
        metadata["spec"] = write_spec(module.spec)


def _rebuild_policy(module: PolicyModule, state: Any, prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
    if "spec" in metadata:
        module.restore(read_spec(metadata["spec"]))
