"""Loading a trained model."""

import os

from dagplan.checkpoint import read_checkpoint
from dagplan.core.errors import check_choice
from dagplan.oass.module import OASS
from dagplan.policy import Policy
from dagplan.vpn.module import VPN

MODELS: dict[str, type[Policy]] = {"OASS": OASS, "VPN": VPN}


def model_class(name: str) -> type[Policy]:
    check_choice("model", name, MODELS)
    return MODELS[name]


def load_pretrained(model: str | os.PathLike[str]) -> Policy:
    """The model in a checkpoint file, on the CPU, ready to `plan` or to be fine-tuned by `Trainer.fit`."""
    checkpoint = read_checkpoint(model)
    return model_class(checkpoint["dagplan"].get("model")).from_checkpoint(checkpoint)
