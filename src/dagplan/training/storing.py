"""Putting a policy into a checkpoint, and getting it back."""

import inspect
import os
from collections.abc import Mapping
from typing import Any, Self

import torch

from dagplan.core.errors import InputError, check_choice, listing
from dagplan.core.registry import METHODS
from dagplan.core.spec import Spec
from dagplan.data.base import DataModule
from dagplan.policy import checkpoint as checkpoints
from dagplan.policy.header import read_spec, write_spec
from dagplan.training.module import PolicyModule


class Storing(PolicyModule):
    """A checkpoint holds the `Spec` beside the weights, so the policy is built again with no data."""

    def __init__(self) -> None:
        super().__init__()
        self.register_state_dict_post_hook(_describe_policy)
        self.register_load_state_dict_pre_hook(_rebuild_policy)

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


def _describe_policy(module: Storing, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    if module.spec is not None:
        metadata["spec"] = write_spec(module.spec)


def _rebuild_policy(module: Storing, state: Any, prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
    if "spec" in metadata:
        module.restore(read_spec(metadata["spec"]))
