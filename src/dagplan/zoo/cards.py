"""The cards of a zoo, as a table. Nothing here imports torch."""

import os
from pathlib import Path
from typing import Any

from dagplan.core.catalogue import CARD, ZOO, list_pretrained, read_card
from dagplan.core.errors import InputError, printable

HEADER = ("Model", "Trained on", "Test", "Score", "Best baseline", "Optimum", "CPU time")


def zoo_rows(folder: str | os.PathLike[str] | None = None) -> list[list[str]]:
    """A row under `HEADER` for each model. Scores are mean path rewards or costs."""
    rows = []
    for name in list_pretrained(folder):
        home = Path(folder or ZOO, name)
        card = read_card(home)
        try:
            rows.append([printable(cell) for cell in (name, *_cells(card))])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{home / CARD} is damaged: {error!r}") from None
    return rows


def _cells(card: dict[str, Any]) -> list[str]:
    scores = card["scores"]
    sense = scores["sense"]
    tested_on = f"{sense}, {scores['graphs']:,} graphs"
    if scores["split"] != "test":
        tested_on += f" ({scores['split']})"
    if scores["reward"] is None:  # Too few rewards were observed.
        return [card["data"], tested_on, "-", "-", "-", _duration(card["cpu_seconds"])]
    best = max(scores["baselines"], key=scores["baselines"].get)
    return [
        card["data"],
        tested_on,
        _score(scores["reward"], sense),
        f"{_score(scores['baselines'][best], sense)} ({best})",
        _score(scores["optimum"], sense),
        _duration(card["cpu_seconds"]),
    ]


def _score(reward: float | None, sense: str) -> str:
    if reward is None:
        return "-"
    if sense == "cost":
        reward = -reward
    return f"{reward + 0.0:.4g}"  # The sum turns -0 into 0.


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min"
