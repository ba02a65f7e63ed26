"""Loading a trained model."""

import os
from typing import Any

from dagplan.core.errors import check_choice
from dagplan.oass.module import OASS
from dagplan.policy.checkpoint import read_checkpoint
from dagplan.training.method import Policy
from dagplan.vpn.module import VPN

MODELS: dict[str, type[Policy]] = {"OASS": OASS, "VPN": VPN}


def model_class(name: str) -> type[Policy]:
    check_choice("model", name, MODELS)
    return MODELS[name]


def load_pretrained(
    model: str | os.PathLike[str], *, freeze_encoder: bool = False, refit_scaling: bool = False, **overrides: Any
) -> Policy:
    """A trained model on the CPU, ready to `plan` or to be fine-tuned by `Trainer.fit`.

    Args:
        model: A name from `list_pretrained`, an exported model's folder, or a checkpoint's path.
        freeze_encoder: Fine-tune all but the encoder.
        refit_scaling: When fine-tuning, scale the model to the new data, as data in other units needs.
        overrides: Options of the model to change, such as `learning_rate`, or a VPN's `depth`.
    """
    checkpoint = read_checkpoint(model)
    kind = model_class(checkpoint["dagplan"].get("model"))
    return kind.from_checkpoint(checkpoint, freeze_encoder=freeze_encoder, refit_scaling=refit_scaling, **overrides)
