"""The checkpoint format, and reading and writing it safely."""

import io
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from dagplan.core.errors import InputError
from dagplan.core.files import atomic_path
from dagplan.core.schema import LEVELS, Column, Schema
from dagplan.core.view import View
from dagplan.zoo.cards import check_hash, find_checkpoint

FORMAT_VERSION = 1


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A checkpoint from a file or the zoo, as tensors and plain data. Nothing that it names is imported or run."""
    path = find_checkpoint(path)
    check_hash(path, contents := path.read_bytes())
    try:
        checkpoint = torch.load(io.BytesIO(contents), map_location="cpu", weights_only=True)
    except Exception:  # torch raises half a dozen types for a damaged file.
        raise InputError(
            f"{path} is not a dagplan checkpoint: it is truncated or damaged, or holds more than plain data."
        ) from None
    check_format(checkpoint, str(path))
    return checkpoint


def check_format(checkpoint: Any, name: str) -> None:
    header = checkpoint.get("dagplan") if isinstance(checkpoint, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format_version"), int):
        raise InputError(f"{name} is not a dagplan checkpoint: another program wrote it.")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name} is in checkpoint format {header['format_version']}, and this dagplan reads up to "
            f"{FORMAT_VERSION}. Upgrade dagplan."
        )
    needed = {"state_dict": checkpoint, "hyper_parameters": checkpoint, "columns": header, "view": header}
    if lacking := [key for key, holder in needed.items() if not isinstance(holder.get(key), dict)]:
        raise InputError(f"{name} is a damaged checkpoint: it has no {lacking[0]}.")


def check_resumable(checkpoint: dict[str, Any]) -> None:
    if "optimizer_states" not in checkpoint:
        raise InputError("This checkpoint holds a model and no run to resume. To fine-tune it, use --pretrained.")


def write_header(model: str, schema: Schema, view: View) -> dict[str, Any]:
    """The checkpoint's "dagplan" entry: what, with the hyperparameters, is needed to rebuild the network."""
    return {
        "format_version": FORMAT_VERSION,
        "model": model,
        "sense": schema.sense,
        "columns": {lv: [{"name": c.name, "categories": c.categories} for c in schema.columns(lv)] for lv in LEVELS},
        "view": {"horizon": view.horizon, "known": list(view.known)},
    }


def read_header(header: dict[str, Any]) -> tuple[Schema, View]:
    def column(name: str, categories: list[str] | None) -> Column:
        return Column(name, None if categories is None else tuple(categories))

    try:
        columns = {level: tuple(column(**entry) for entry in header["columns"][level]) for level in LEVELS}
        return Schema(**columns, sense=header["sense"]), View(header["view"]["horizon"], tuple(header["view"]["known"]))
    except (KeyError, TypeError) as error:
        raise InputError(f"The checkpoint's description of its columns is damaged ({error}).") from None


def read_columns(header: dict[str, Any]) -> dict[str, str]:
    """The mapping of column names that the model was trained with."""
    columns = header.get("data", {}).get("columns")
    return {str(ours): str(theirs) for ours, theirs in columns.items()} if isinstance(columns, dict) else {}


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own saving is not atomic across file systems, and its loading unpickles what URLs point to."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):  # Object stores replace a file whole.
            return super().save_checkpoint(checkpoint, path, storage_options)
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


def plain(value: Any) -> Any:
    """Options as built-in types. A `Path`, a numpy scalar or a `DictConfig` would make a checkpoint unreadable."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [plain(item) for item in value]
    raise InputError(f"An option must be a number, text, or a list or mapping of them, not {type(value).__name__}.")
