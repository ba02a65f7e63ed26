"""A LightningModule around a policy, which it sizes to the data."""

from typing import ClassVar

import lightning as L
import numpy as np
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from dagplan.core.errors import InputError, listing
from dagplan.core.heap import release_freed_memory
from dagplan.core.packed import Packed
from dagplan.core.spec import Spec
from dagplan.data.base import DataModule
from dagplan.data.sample import in_even_chunks
from dagplan.encoders.observer import training_schema
from dagplan.graph.dag import DAG
from dagplan.policy import adapting
from dagplan.policy.base import Policy
from dagplan.policy.units import Verdicts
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
        self.familiar = False  # whether it is being fine-tuned on the columns and the scaling that it knows
        self.changes: list[str] = []  # which columns fine-tuning kept, added and dropped
        self.adapted_to = ""  # the `version` of the data that it was last sized to
        self._checked: set[tuple[str, str]] = set()  # the (data's version, split) whose units are right
        self._fitting = False

    def build_policy(self, spec: Spec) -> Policy:
        raise NotImplementedError

    def forward(self, batch: DAG | Packed) -> Tensor:
        """One logit for each column of `batch.edge_index`."""
        graphs = batch if isinstance(batch, Packed) else self.trained_policy.packed(batch)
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
        check_trainer(self.trainer)
        use_safe_storage(self.trainer)
        self._fitting = stage == "fit"
        if stage == "fit":
            self.adapt(self.data)
            self.train()
        elif self.spec is not None:  # Otherwise a checkpoint is about to bring the policy.
            self.open(self.data, getattr(stage, "value", stage))

    def teardown(self, stage: str) -> None:
        self._fitting = False
        release_freed_memory()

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
        verdicts = Verdicts()
        for graphs in in_even_chunks(data.graphs(split)):
            policy.check_units(graphs, own, verdicts)
        verdicts.finish()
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


def check_trainer(trainer: L.Trainer) -> None:
    if getattr(trainer, "overfit_batches", 0):
        raise InputError("To overfit, give few graphs, not overfit_batches.")
    if trainer.precision not in PRECISIONS:
        raise InputError(
            f"The precision must be one of {listing(PRECISIONS)}, not {trainer.precision}: "
            "weights and scaling are float32, and the sweeps already sum in float64."
        )
