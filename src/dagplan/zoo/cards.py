"""A zoo is a folder of models, each a folder with a checkpoint and a card. Nothing here imports torch."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from dagplan.core.errors import InputError, printable, suggestion
from dagplan.core.files import shipped

ZOO = shipped("checkpoints")
MODEL, CARD = "model.ckpt", "card.json"
HEADER = ("Model", "Trained on", "Test", "Score", "Best baseline", "Optimum", "CPU time")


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
    if str(model) in (names := list_pretrained()):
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


def zoo_rows(folder: str | os.PathLike[str] | None = None) -> list[list[str]]:
    """A row under `HEADER` for each model. Scores are mean path rewards or costs."""
    rows = []
    for name in list_pretrained(folder):
        card = read_card(home := Path(folder or ZOO, name))
        try:
            rows.append([printable(cell) for cell in (name, *_cells(card))])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{home / CARD} is damaged: {error!r}") from None
    return rows


def _cells(card: dict[str, Any]) -> list[str]:
    scores, seconds = card["scores"], card["cpu_seconds"]

    def shown(reward: float | None) -> str:
        return "-" if reward is None else f"{(-reward if scores['sense'] == 'cost' else reward) + 0.0:.4g}"

    best = max(scores["baselines"], key=scores["baselines"].get)
    return [
        card["data"],
        f"{scores['sense']}, {scores['graphs']:,} graphs" + f" ({scores['split']})" * (scores["split"] != "test"),
        shown(scores["reward"]),
        f"{shown(scores['baselines'][best])} ({best})",
        shown(scores["optimum"]),
        "-" if seconds is None else f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min",
    ]
