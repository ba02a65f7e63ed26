"""From a run's checkpoint to a slim model with a card."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightning as L

from dagplan.core.catalogue import CARD, MODEL, find_checkpoint, read_card
from dagplan.core.errors import InputError
from dagplan.core.files import PACKAGE
from dagplan.core.schema import LEVELS
from dagplan.data.base import DataModule
from dagplan.data.modules import TaskDataModule
from dagplan.policy.checkpoint import read_checkpoint, write_checkpoint
from dagplan.training.folder import run_of
from dagplan.zoo.loading import load_pretrained

KEPT = ("state_dict", "hyper_parameters", "pytorch-lightning_version", "global_step", "dagplan")
CHECKED_GRAPHS = 32
ONNX = "model.onnx"

PathLike = str | os.PathLike[str]


def export_model(
    checkpoint: PathLike,
    name: str,
    folder: PathLike = "checkpoints",
    *,
    data: DataModule | PathLike | None = None,
    credit: str | None = None,
    sample: PathLike | None = None,
    replace: bool = False,
    onnx: bool = False,
) -> Path:
    """Write `folder/name/` with the model, less its optimiser and the path of its data, and a card. Return that folder.

    Args:
        checkpoint: Usually a run's best.ckpt.
        name: The model's name.
        folder: The zoo to add it to.
        data: What to score it on, if the run's data was in memory or has moved.
        credit: Whose data it was trained on.
        sample: A small file in the data's format that may be shared. It is kept with the model, and the card records
            a score on it, by which anyone can check an installation.
        replace: Overwrite an exported model of this name.
        onnx: Also write model.onnx, and name its inputs in the card. A policy that plans is refused.
    """
    if not isinstance(checkpoint, str | os.PathLike):
        raise InputError("export_model takes a checkpoint's path. Write one with trainer.save_checkpoint.")
    source = find_checkpoint(checkpoint)
    home = Path(folder, name).expanduser()
    _check_home(home, name, replace)
    exported = _as_onnx(source) if onnx else None

    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent, prefix=".export-") as scratch:
        staged = Path(scratch, name)
        if onnx and data is None and sample is None and source.name == MODEL and source.with_name(CARD).is_file():
            card = _copy(source.parent, staged, credit)
        else:
            card = _stage(source, staged, data, credit, sample)
        if exported is not None:
            contents, description = exported
            (staged / ONNX).write_bytes(contents)
            card["onnx"] = {"file": ONNX, "sha256": hashlib.sha256(contents).hexdigest()} | description
        (staged / CARD).write_text(json.dumps(card, indent=2, allow_nan=False) + "\n")
        if home.exists():  # Other files that the user keeps there stay.
            (home / ONNX).unlink(missing_ok=True)  # It would be the old model's.
            for file in staged.iterdir():
                file.replace(home / file.name)
        else:
            staged.rename(home)
    return home


def _stage(
    source: Path, staged: Path, data: DataModule | PathLike | None, credit: str | None, sample: PathLike | None
) -> dict[str, Any]:
    """Write the slim model into `staged`, score it, and return its card."""
    saved = read_checkpoint(source)
    header = saved["dagplan"]
    settings = header["data"]
    if not isinstance(data, DataModule):
        data = data_module(settings if data is None else settings | {"path": data})
    card = _describe(staged.name, source, saved, credit, data.task.path_options)
    header["data"] = card["recipe"]["data"]
    header.pop("setup", None)
    write_checkpoint({key: saved[key] for key in KEPT}, staged / MODEL)
    card["sha256"] = hashlib.sha256((staged / MODEL).read_bytes()).hexdigest()
    card["scores"] = scores(staged, data)
    kept = header["data"]
    if "path" in settings:
        kept = kept | {"path": settings["path"]}
    card["check"] = _check(staged, kept, sample)
    return card


def _copy(exported: Path, staged: Path, credit: str | None) -> dict[str, Any]:
    """A model that was exported before no longer knows where its data is, so it keeps its scores and its credit."""
    staged.mkdir()
    for file in [exported / MODEL, *exported.glob("sample*")]:
        if file.is_file():
            shutil.copyfile(file, staged / file.name)
    card = read_card(exported)
    return card | {"name": staged.name, "credit": credit or card.get("credit")}


def _as_onnx(checkpoint: Path) -> tuple[bytes, dict[str, Any]]:
    """The file's contents, and its description. It comes first, so that a refusal leaves nothing behind."""
    with tempfile.TemporaryDirectory() as scratch:
        description = load_pretrained(checkpoint).to_onnx(Path(scratch, ONNX))
        return Path(scratch, ONNX).read_bytes(), description


def _check_home(home: Path, name: str, replace: bool) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"A model's name may have letters, digits, '.', '_' and '-', and not {name!r}.")
    if (home / CARD).is_file():
        if not replace:
            raise InputError(f"{home} already exists. To overwrite it, give --replace.")
    elif home.exists():
        raise InputError(f"{home} already exists. Choose another name or folder.")


def _is_generated(settings: dict[str, Any]) -> bool:
    return settings.get("path") is None and "test_graphs" in settings


def _describe(
    name: str, source: Path, saved: dict[str, Any], credit: str | None, paths: tuple[str, ...]
) -> dict[str, Any]:
    """The part of the card that the checkpoint gives."""
    header = saved["dagplan"]
    settings = header["data"]
    recipe = header.get("recipe", {})
    if _is_generated(settings):
        origin = f"generated: {settings['task']}"
        credit = credit or "Generated by dagplan."
    elif settings.get("path") is not None:
        origin = Path(settings["path"]).name
    else:
        origin = "graphs in memory"
    pathless = {key: value for key, value in settings.items() if key not in paths}
    return {
        "name": name,
        "method": header["model"],
        "task": settings["task"],
        "data": origin,
        "credit": credit,
        "view": header["view"],
        "features": {level: [column["name"] for column in header["columns"][level]] for level in LEVELS},
        "recipe": {"model": saved["hyper_parameters"], "data": pathless, **recipe},
        "fine_tuned_from": header.get("parent"),
        "seed": recipe.get("seed_everything"),
        "step": saved["global_step"],
        "cpu_seconds": _cpu_seconds(source, saved),
        "dagplan": version("dagplan"),
        "commit": _commit(),
    }


def _check(model: Path, settings: dict[str, Any], sample: PathLike | None) -> dict[str, Any] | None:
    """A small input that anyone can score the model on, and its score there."""
    check: dict[str, Any]
    if sample is not None:
        file = model / ("sample" + "".join(Path(sample).suffixes))
        shutil.copyfile(sample, file)
        check = {"data": {"path": file.name, "split": "all"}}
    elif _is_generated(settings):
        check = {"data": {"test_graphs": CHECKED_GRAPHS}}
    else:
        return None
    return check | {"reward": checked_reward(model, settings, check)}


def data_module(settings: dict[str, Any]) -> DataModule:
    """From a checkpoint's `--data.*` options."""
    settings = {"task": "tables"} | settings
    if settings["task"] == "tables" and settings.get("path") is None:
        raise InputError("The checkpoint does not say where its graphs are. Give them with --data.path (data=).")
    return TaskDataModule(**settings)


def scores(model: Path, data: DataModule) -> dict[str, Any]:
    """The metrics of the model as it loads from its file, on the test split or, lacking one, the next best."""
    loaded = load_pretrained(model)
    quiet: dict[str, Any] = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = L.Trainer(accelerator="cpu", devices=1, default_root_dir=model, **quiet)
    asked = data.split
    try:
        data.split = asked or "all"
        loaded.open(data, "test")
        split = asked or data.fairest_split()
        data.split = split
        trainer.test(loaded, datamodule=data, verbose=False)
    finally:
        data.split = asked
    assert loaded.report is not None
    return {"split": split} | loaded.report.summary()


def checked_reward(model: Path, settings: dict[str, Any], check: dict[str, Any]) -> float:
    """The mean reward on the small input that a card's "check" names."""
    options = settings | check["data"]
    if "path" in check["data"]:
        options["path"] = model / options["path"]
    return scores(model, data_module(options))["reward"]


def _cpu_seconds(source: Path, saved: dict[str, Any]) -> float | None:
    """Of the whole run, which went on after its best checkpoint."""
    last = source.with_name("last.ckpt")
    if last.is_file() and run_of(last) == saved["dagplan"].get("run"):
        saved = read_checkpoint(last)
    seconds = saved.get("callbacks", {}).get("RunCheckpoints", {}).get("cpu_seconds")
    return seconds and round(seconds, 1)


def _commit() -> str | None:
    """Of dagplan's own checkout, if it runs from one."""
    if not ((PACKAGE.parents[1] / ".git").exists() and PACKAGE.parent.name == "src" and shutil.which("git")):
        return None
    return subprocess.run(["git", "rev-parse", "HEAD"], cwd=PACKAGE, capture_output=True, text=True).stdout.strip()
