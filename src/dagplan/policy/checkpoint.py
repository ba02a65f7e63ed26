"""The checkpoint format: tensors and plain data, with a header under "dagplan"."""

import io
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dagplan.core.catalogue import check_hash, find_checkpoint
from dagplan.core.errors import InputError
from dagplan.core.files import atomic_path
from dagplan.policy.migrations import MIGRATIONS

FORMAT_VERSION = 3

Checkpoint = dict[str, Any]


def read_checkpoint(path: str | os.PathLike[str], map_location: Any = "cpu") -> Checkpoint:
    """A checkpoint from a file or the zoo, in today's format. Nothing that it names is imported or run."""
    path = find_checkpoint(path)
    return upgraded(_read_plain(path, map_location), str(path))


def _read_plain(path: Path, map_location: Any = "cpu") -> Any:
    """Any file of `torch.save` that is undamaged and holds only tensors and plain data."""
    contents = path.read_bytes()
    check_hash(path, contents)
    try:
        if zipfile.ZipFile(io.BytesIO(contents)).testzip() is None:  # torch writes checksums, and never checks them.
            return torch.load(io.BytesIO(contents), map_location=map_location, weights_only=True)
    except Exception:  # torch raises half a dozen types for a damaged file.
        pass
    raise InputError(f"{path} is not a dagplan checkpoint: it is truncated or damaged, or holds more than plain data.")


def write_checkpoint(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
    """The file appears whole or not at all."""
    contents = io.BytesIO()  # Writing to a file itself, torch would hide a full disk behind an error of its own.
    torch.save(checkpoint, contents)
    with atomic_path(path) as partial:
        partial.write_bytes(contents.getvalue())


def upgraded(checkpoint: Any, name: str) -> Checkpoint:
    """The checkpoint, checked and migrated in place. `name` is how messages refer to it."""
    header = checkpoint.get("dagplan") if isinstance(checkpoint, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format_version"), int):
        raise InputError(f"{name} is not a dagplan checkpoint: another program wrote it.")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name} is in checkpoint format {header['format_version']}, and this dagplan reads up to "
            f"{FORMAT_VERSION}. Upgrade dagplan."
        )
    needed = {"state_dict": checkpoint, "hyper_parameters": checkpoint, "columns": header, "view": header}
    for key, holder in needed.items():
        if not isinstance(holder.get(key), dict):
            raise InputError(f"{name} is a damaged checkpoint: it has no {key}.")
    try:
        for version in range(header["format_version"], FORMAT_VERSION):
            MIGRATIONS[version](checkpoint)
            header["format_version"] = version + 1
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{name} is a damaged checkpoint ({error!r}).") from None
    return checkpoint


def check_resumable(checkpoint: Checkpoint) -> None:
    if "optimizer_states" not in checkpoint:
        raise InputError("This checkpoint holds a model and no run to resume. To fine-tune it, use --pretrained.")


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
