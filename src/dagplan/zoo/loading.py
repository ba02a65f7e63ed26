"""Loading a trained model."""

import os
from typing import Any

from dagplan.policy.checkpoint import read_checkpoint
from dagplan.training.method import Method, method_class


def load_pretrained(
    model: str | os.PathLike[str],
    *,
    freeze_encoder: bool = False,
    refit_scaling: bool = False,
    check_units: bool = True,
    **overrides: Any,
) -> Method:
    """A trained model on the CPU, ready to `plan` or to be fine-tuned by `Trainer.fit`.

    Args:
        model: A name from `list_pretrained`, an exported model's folder, or a checkpoint's path.
        freeze_encoder: Fine-tune all but the encoder.
        refit_scaling: When fine-tuning, scale the model to the new data, as data in other units needs.
        check_units: Refuse data whose columns are in other units, or have other labels, than in training.
        overrides: Options of the model to change, such as `learning_rate`, or a VPN's `depth`.
    """
    checkpoint = read_checkpoint(model)
    method = method_class(str(checkpoint["dagplan"].get("model")))
    return method.from_checkpoint(
        checkpoint, freeze_encoder=freeze_encoder, refit_scaling=refit_scaling, check_units=check_units, **overrides
    )
