"""Finding a model's file. A zoo is a folder of models, each a folder with a checkpoint and a card."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from dagplan.core.errors import InputError, suggestion
from dagplan.core.files import shipped

ZOO = shipped("checkpoints")
MODEL = "model.ckpt"
CARD = "card.json"


def list_pretrained(folder: str | os.PathLike[str] | None = None) -> list[str]:
    """The names of the models that ship with dagplan, or of those exported to `folder`."""
    return sorted(card.parent.name for card in Path(folder or ZOO).glob(f"[!.]*/{CARD}"))


def find_checkpoint(model: str | os.PathLike[str]) -> Path:
    """The file that a checkpoint's path, an exported folder or a zoo name stands for."""
    path = Path(model).expanduser()
    if path.is_file():
        return path
    if (path / MODEL).is_file():
        return path / MODEL
    names = list_pretrained()
    if str(model) in names:
        return ZOO / model / MODEL
    advice = ""
    if (path / "best.ckpt").is_file():
        advice = f" Did you mean {path / 'best.ckpt'}?"
    elif str(model) == path.stem:
        advice = f" Nor is it in the zoo. {suggestion(path.stem, names)}"
    raise InputError(f"There is no checkpoint file at {model}.{advice}")


def read_card(folder: Path) -> dict[str, Any]:
    try:
        card = json.loads((folder / CARD).read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / CARD} is damaged: {error}") from None
    if not isinstance(card, dict) or "sha256" not in card:
        raise InputError(f"{folder / CARD} is not a dagplan model's card.")
    return card


def check_hash(path: Path, contents: bytes) -> None:
    """Refuse an exported checkpoint that is not the one its card describes."""
    exported = path.name == MODEL and path.with_name(CARD).exists()
    if exported and hashlib.sha256(contents).hexdigest() != read_card(path.parent)["sha256"]:
        raise InputError(f"{path} does not have the sha256 on its card: it has been damaged or replaced.")
