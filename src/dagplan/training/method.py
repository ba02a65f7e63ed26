"""What every model shares: sizing itself to the data, planning, scoring, and checkpoints."""

import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import lightning as L
import numpy as np
import pyarrow as pa
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import Tensor

from dagplan.core.errors import InputError, check_choice, listing
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths, follow, path_rewards
from dagplan.core.schema import Schema
from dagplan.core.view import View
from dagplan.data.base import DataModule
from dagplan.encoders.observation import Layout, Observation, Observer, training_schema
from dagplan.encoders.regression import Examples, LinearRewards
from dagplan.evaluation.baselines import regression_paths
from dagplan.evaluation.report import Report, Results, Tally
from dagplan.graph.attributes import array
from dagplan.graph.dag import DAG, to_packed
from dagplan.graph.solve import Path, choose_paths
from dagplan.policy import checkpoint as checkpoints
from dagplan.policy import finetuning
from dagplan.training.distributed import gather


class Policy(L.LightningModule):
    """A subclass makes its networks in `build_networks`, scores edges in `scores`, and adds its learning rule."""

    kind: ClassVar[str]  # the name by which a checkpoint asks for this class
    can_play: ClassVar[bool] = False  # whether it suits a task whose `Rules.played` is true

    def __init__(self) -> None:
        super().__init__()
        self.built = False
        self.freeze_encoder = False  # whether `fit` leaves the encoder's weights as they are
        self.refit_scaling = False  # whether the next `fit` scales a trained model to its data again
        self.columns: dict[str, str] = {}  # our names for the columns of the tables that it was trained on
        self.changes: list[str] = []  # which columns fine-tuning kept, added and dropped
        self.at_home = False  # whether it is being fine-tuned on the columns and the scaling that it knows
        self._adapted_to: object = None
        self.report: Report | None = None  # from the latest validation or test
        self._tally = Tally()

    def build_networks(self, layout: Layout) -> None:
        raise NotImplementedError

    def prime(self, examples: Examples) -> None:
        """Set starting weights from training data."""

    def scores(self, graphs: Packed) -> Tensor:
        """[E] logits: the policy at a node is their softmax over its out-edges."""
        raise NotImplementedError

    @property
    def schema(self) -> Schema:
        """The columns that the model reads."""
        return self._observer().schema

    @property
    def view(self) -> View:
        return self._observer().view

    def _observer(self) -> Observer:
        if not self.built:
            raise InputError("This model is not trained yet. Fit it, or load one with dagplan.load_pretrained.")
        return self.observer

    def observe(self, graphs: Packed) -> Observation:
        return self._observer()(graphs)

    def scaled_rewards(self, graphs: Packed) -> Tensor:
        """[E] in units of `reward_scale`. They are for losses; no network takes them."""
        return torch.from_numpy(graphs.reward / self.observer.reward_scale.item()).float().to(self.device)

    def forward(self, batch: DAG) -> Tensor:
        """One logit for each column of `batch.edge_index`."""
        return self.scores(to_packed(batch, names=False))

    # Planning

    def plan(
        self, dags: Any, *, columns: Mapping[str, str] | None = None, sample: bool = False, seed: int | None = None
    ) -> list[Path]:
        """A path through each of `dags`, which need no rewards and may be anything that `dagplan.solve` takes.

        It takes the best-scored edge at each node or, with `sample`, draws one from the policy. `columns` maps our
        names to yours; by default the mapping from training applies, wherever its columns are present.
        """
        rng = np.random.default_rng(seed) if sample else None
        aliases, training = self.columns if columns is None else {}, self.training
        try:
            if training:
                self.eval()
            with torch.inference_mode():
                return choose_paths(dags, lambda graphs: self.choose(graphs, rng), columns, self.schema, aliases)
        finally:
            if training:
                self.train()

    def choose(self, graphs: Packed, rng: np.random.Generator | None = None) -> Paths:
        scores = array(self.scores(graphs))
        if (faulty := np.isnan(scores) | (scores == np.inf)).any():
            graph = np.searchsorted(graphs.edge_ptr, faulty.argmax(), "right") - 1
            raise InputError(
                f"The model's scores are not finite on graph {listing([graphs.graph_names()[graph].as_py()])}: "
                "its features are far outside those seen in training, or training has diverged."
            )
        return follow(graphs, scores if rng is None else scores + rng.gumbel(size=len(scores)))

    # Sizing to the data

    @property
    def data(self) -> DataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, DataModule):
            raise InputError("Give the Trainer a GraphDataModule or a TaskDataModule: it states what a policy may see.")
        return data

    def setup(self, stage: str) -> None:
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = checkpoints.SafeCheckpointIO()
        if stage == "fit":
            self.adapt(self.data)
            self.train()
        elif self.built:
            graphs = self.data.graphs(self.data.split_for(stage))
            if doubt := finetuning.far_column(self.observer, graphs.take(np.arange(min(len(graphs), 16)))):
                rank_zero_warn(f"{doubt} If its units differ, the paths will be poor.")

    def configure_model(self) -> None:
        for name, module in self.named_modules():
            if self.freeze_encoder and name.rpartition(".")[2] in ("encoder", "encode"):
                module.requires_grad_(False)

    def adapt(self, data: DataModule) -> None:
        """Size and scale a new model to the training graphs, or carry a trained one over to them."""
        sample, view = data.training_sample(), data.training_view()
        if self._adapted_to is data.reading_token:
            return

        def examples() -> Iterator[tuple[Observation, Tensor]]:
            return ((self.observe(chunk), self.scaled_rewards(chunk)) for chunk in sample.chunks(20_000))

        with torch.no_grad():
            if self.built:
                changes = self._carry_over(sample, view)
                # Estimates that have lost an input, or that point the wrong way, are worse than none.
                misled = sum((self.baseline(seen)[:, -1] @ reward).item() for seen, reward in examples()) < 0
                afresh = self.refit_scaling or misled or bool(changes.moved or changes.dropped)
                self.at_home, self.changes = not (afresh or changes.added), changes.lines()
                if afresh and not self.schema.step:
                    self.changes.append("  The reward estimates start again, from least squares on these graphs.")
                rank_zero_info("\n".join(["Fine-tuning. The model's columns:", *self.changes]))
            else:
                self.build(training_schema(sample), view)
                self.observer.fit(sample)
                afresh = True
            if afresh:
                self.prime(examples())
            self.baseline.fit(examples())
        self.refit_scaling, self._adapted_to = False, data.reading_token
        self.columns = dict(data.settings().get("columns") or {})
        rank_zero_info("\n".join(data.describe(self.view)))

    def _carry_over(self, sample: Packed, view: View) -> finetuning.Changes:
        old, modules, weights = self.observer, dict(self._modules), finetuning.Weights.of(self)
        schema = finetuning.merged_schema(old.schema, training_schema(sample))
        try:
            self.build(schema, View.of(schema, view.horizon, view.known))
            self.observer.fit(sample)
            if not self.refit_scaling:
                finetuning.keep_scaling(old, self.observer, sample)
            woken = finetuning.idle_channels(old) - finetuning.idle_channels(self.observer)
            finetuning.transplant(weights, finetuning.Weights.of(self), woken)
        except InputError:
            self._modules.update(modules)
            raise
        return finetuning.Changes.between(old, self.observer)

    def build(self, schema: Schema, view: View) -> None:
        self.observer = Observer(schema, view)
        self.baseline = LinearRewards(self.observer.layout)
        self.build_networks(self.observer.layout)
        self.built = True
        self.to(self.device)

    # Scoring

    def validation_step(self, batch: DAG | None, batch_idx: int) -> None:
        if batch is not None:  # Under DDP the last batch may have no graph for this process.
            self._tally.add((batch_idx, self.global_rank), graphs := to_packed(batch), self.results(graphs))

    def results(self, graphs: Packed) -> Results:
        """The model beside the baselines and the optimum."""
        rules = self.data.rules
        paths = {"model": self.choose(graphs), "optimum": best_paths(graphs)}
        if not self.schema.step:  # The regressions read no time series; such a task brings rules of its own.
            paths |= regression_paths(graphs, array(self.baseline(self.observe(graphs))), self.view.horizon)
        return Results.of(graphs, paths | rules.baselines(graphs), rules)

    def batch_scores(self, batch: DAG, outputs: Mapping[str, Any]) -> dict[str, float]:
        """Means over a training batch, from the `outputs` of its step."""
        graphs = to_packed(batch, names=False)
        reward = float(path_rewards(graphs, follow(graphs, array(outputs["scores"]))).mean())
        best = float(path_rewards(graphs, best_paths(graphs)).mean())
        return {"reward": reward, "optimum": best, "regret": best - reward}

    def test_step(self, batch: DAG | None, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: DAG | None, batch_idx: int) -> pa.Table | None:
        return None if batch is None else self.table(to_packed(batch))

    def table(self, graphs: Packed) -> pa.Table:
        """The rows of the paths file."""
        return self.data.rules.table(graphs, self.choose(graphs))

    def on_validation_epoch_start(self) -> None:
        self._tally = Tally()

    def on_test_epoch_start(self) -> None:
        self._tally = Tally()

    def on_validation_epoch_end(self) -> None:
        self._finish("val")

    def on_test_epoch_end(self) -> None:
        self._finish("test")

    def _finish(self, split: str) -> None:
        self.report = Report.of(gather(self._tally), self.data.rules)
        self.log_dict({f"{split}/{name}": value for name, value in self.report.scalars().items()}, sync_dist=True)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        header = checkpoint.setdefault("dagplan", {})
        header |= checkpoints.write_header(self.kind, self.schema, self.view)
        header |= {"freeze_encoder": self.freeze_encoder, "at_home": self.at_home}
        header["data"] = checkpoints.plain(self.data.settings())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.check_format(checkpoint, "The file")
        check_choice(f"model for {self.kind} to load", checkpoint["dagplan"].get("model"), [self.kind])
        schema, view = checkpoints.read_header(checkpoint["dagplan"])
        self.columns = checkpoints.read_columns(checkpoint["dagplan"])
        if self.built and self.trainer.state.fn == "fit":
            checkpoints.check_resumable(checkpoint)
            if not view.same(self.view):
                raise InputError(f"A run must resume with the view that it had ({view}), not with {self.view}.")
            if odd := {*map(str.lower, schema.names)} ^ {*map(str.lower, self.schema.names)}:
                raise InputError(f"A run must resume with its own columns, but these differ: {listing([*odd])}.")
            self.freeze_encoder = checkpoint["dagplan"].get("freeze_encoder") is True
            self.at_home = checkpoint["dagplan"].get("at_home") is True
        if not self.built or (schema, view) != (self.schema, self.view):
            self.build(schema, view)
        self.configure_model()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | os.PathLike[str], map_location: Any = None, **overrides: Any
    ) -> Self:
        """Unlike Lightning's, this never imports a class that the file names, and always loads strictly."""
        for always in ("weights_only", "strict"):
            overrides.pop(always, None)
        return cls.from_checkpoint(checkpoints.read_checkpoint(checkpoint_path), **overrides).to(map_location or "cpu")

    @classmethod
    def from_checkpoint(
        cls, checkpoint: dict[str, Any], *, freeze_encoder: bool = False, refit_scaling: bool = False, **overrides: Any
    ) -> Self:
        check_choice(f"model for {cls.__name__} to load", checkpoint["dagplan"].get("model"), [cls.kind])
        options = checkpoint["hyper_parameters"] | overrides
        for option in options:
            check_choice("model option", option, inspect.signature(cls).parameters)
        model = cls(**options)
        model.columns = checkpoints.read_columns(checkpoint["dagplan"])
        model.freeze_encoder, model.refit_scaling = freeze_encoder, refit_scaling
        model.build(*checkpoints.read_header(checkpoint["dagplan"]))
        try:
            model.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            first = str(error).splitlines()[1].strip()
            raise InputError(f"The checkpoint's weights do not fit this encoder and width: {first}") from None
        return model.eval()
