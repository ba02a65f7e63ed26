"""The field's usual files: bandwidth traces, and a video's chunk sizes."""

import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dagplan import InputError, Series
from dagplan.streaming.rules import CHUNK_SECONDS

SPLITS = ("train", "val", "test")
MBIT_PER_BYTE = 8e-6
NOT_TRACES = ("readme", "license", "licence", "thumbs.db", "desktop.ini")  # the beginnings of file names


def read_traces(path: str, val_share: float, test_share: float) -> list[Series]:
    """Every trace under a folder, named by its path there, or the one in a file."""
    root = Path(path).expanduser()
    if root.is_file():
        files = {root.name: root}
    else:
        files = {file.relative_to(root).as_posix(): file for file in _files_under(root)}
    if not files:
        raise InputError(f"There are no traces at {str(root)!r}.")
    splits = _splits(list(files), val_share, test_share)
    return [_read_trace(name, file, splits[name]) for name, file in files.items()]


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Links are followed, except in a circle."""
    if not folder.is_dir() or folder.resolve() in above:
        return []
    found = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "__MACOSX")) or entry.name.lower().startswith(NOT_TRACES):
            continue
        found += [entry] if entry.is_file() else _files_under(entry, (*above, folder.resolve()))
    return found


def _splits(names: list[str], val_share: float, test_share: float) -> dict[str, str]:
    """By folder. A split that no folder gives is set aside from the training traces, at random by their names."""
    stated = {name: next((part for part in name.lower().split("/")[:-1] if part in SPLITS), None) for name in names}
    splits = {name: split or "train" for name, split in stated.items()}
    spare = [name for name in names if splits[name] == "train"]
    spare.sort(key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest())
    count = len(spare)
    shares = {}
    if not any(stated.values()):
        shares["test"] = test_share
    if "val" not in stated.values():
        shares["val"] = val_share
    for split, share in shares.items():
        wanted = max(round(share * count), 1) if share else 0
        if split == "val":
            wanted = min(wanted, max(len(spare) - 1, 0))
        splits |= dict.fromkeys(spare[:wanted], split)
        spare = spare[wanted:]
    return splits


def _read_trace(name: str, file: Path, split: str) -> Series:
    rows = _read_numbers(file, "a time in seconds and a rate in Mbit/s", 2)
    seconds, rate = rows.T
    backwards = np.diff(seconds) < 0
    if backwards.any():
        raise InputError(f"{str(file)!r}: the time goes back in row {backwards.argmax() + 2}.")
    if (rate < 0).any():
        raise InputError(f"{str(file)!r}: the rate is negative in row {(rate < 0).argmax() + 1}.")
    if not np.diff(seconds) @ rate[1:] > 0:
        raise InputError(f"{str(file)!r} carries no data. It needs two rows, and a rate above 0 after the first.")
    return Series(name, {"rate": rate}, seconds, split=split)


def read_video(path: str, bitrates: Sequence[float]) -> np.ndarray:
    """[bitrates, chunks] sizes in Mbit."""
    folder = Path(path).expanduser()
    files = [folder / f"video_size_{level}" for level in range(len(bitrates))]
    if not all(file.is_file() for file in files) or (folder / f"video_size_{len(files)}").exists():
        raise InputError(
            f"There are {len(files)} bitrates, so {str(folder)!r} must hold video_size_0 to {files[-1].name} and no "
            "more. Give the video's own with --data.bitrates."
        )
    sizes = [_read_numbers(file, "a chunk's size in bytes", 1)[:, 0] * MBIT_PER_BYTE for file in files]
    for file, own, bitrate in zip(files, sizes, bitrates, strict=True):
        if len(own) != len(sizes[0]) or len(own) < 2 or (own <= 0).any():
            raise InputError(f"{str(file)!r} must have at least two sizes above 0, and as many as video_size_0.")
        actual = own.mean() / CHUNK_SECONDS
        if not 1 / 20 < actual / bitrate < 20:
            raise InputError(
                f"{str(file)!r} has chunks of {actual:.3g} Mbit/s, but its bitrate is given as {bitrate:g}. "
                "Sizes are in bytes, and bitrates in Mbit/s."
            )
    return np.array(sizes)


def _read_numbers(file: Path, what: str, count: int) -> np.ndarray:
    """[rows, count], separated by spaces, tabs or commas."""
    try:
        lines = file.read_text(encoding="utf-8-sig").replace(",", " ").splitlines()
        with warnings.catch_warnings(action="ignore"):  # numpy warns of an empty file.
            rows = np.loadtxt(lines, ndmin=2, comments=None, quotechar='"')
    except (OSError, ValueError) as error:
        raise InputError(
            f"{str(file)!r} must have {what} in each row, and no header: {ascii(str(error))[1:-1]}"
        ) from None
    if rows.shape[1] != count or not len(rows) or not np.isfinite(rows).all():
        raise InputError(f"{str(file)!r} must have {what} in each row, and nothing else.")
    return rows
