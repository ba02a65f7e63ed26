"""Prepared graphs on disk, as flat arrays that are mapped into memory.

ROOT/SOURCE/CONTENTS-OPTIONS/   one finished version, named by hashes
ROOT/SOURCE/partial/            the version being built, renamed when it is whole
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import pyarrow as pa

from dagplan.core.errors import InputError, printable
from dagplan.core.packed import FIELDS, Packed
from dagplan.core.schema import LEVELS, Column, Schema
from dagplan.tables.assemble import Assembly
from dagplan.tables.layout import column_key
from dagplan.tables.sheet import data_files
from dagplan.tables.text import text_array, text_buffers

_FORMAT = 3  # raise it when the files, or the reading of any table, change
_VERSIONS_KEPT = 3  # of one source under different options, which other jobs may be using


@dataclass(frozen=True, eq=False)
class Tables:
    graphs: Packed  # in order of first appearance in the edges table
    split: np.ndarray | None  # [G] int8, an index into `SPLITS`; None with no split column
    notes: tuple[str, ...]  # lines for the user, such as the columns that were ignored and why
    stands_for: Mapping[str, list[str]]  # the features that came of each column of vectors or of dates

    def feature_names(self, columns: Iterable[str] | str) -> list[str]:
        """The features that came of these columns: each number of a vector, and none of a date."""
        if isinstance(columns, str):
            columns = [columns]
        return [name for column in columns for name in self.stands_for.get(column_key(column), [column])]


class MappedGraphs(Packed):
    """Graphs that pickle as the name of their folder, so that a worker process maps the same files."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        folder = self.__dict__.get("folder")  # A copy with other fields, from `replace`, has none.
        if folder is None:
            return super().__reduce_ex__(protocol)
        return _graphs, (folder,)


def cache_root(cache_dir: str | os.PathLike[str] | None) -> Path:
    root = cache_dir or os.environ.get("DAGPLAN_CACHE") or platformdirs.user_cache_dir("dagplan")
    return Path(root).expanduser().resolve()


def cached(files: Mapping[str, Path], options: object, root: Path, assemble: Callable[[], Assembly]) -> Tables:
    """The graphs, splits and notes of these files under these options, prepared now unless they already are."""
    from filelock import FileLock  # Only here, for the start-up time.

    home = root / _hash(str(files["edges"].resolve()))
    contents = _hash([_FORMAT, *((table, _contents(path)) for table, path in files.items())])
    folder = home / f"{contents}-{_hash(options)}"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        try:
            os.utime(folder)
            return _load(folder)
        except OSError, ValueError, KeyError:  # Not there, or damaged.
            _prune(folder, contents)
        partial = home / "partial"
        try:
            _save(assemble(), partial)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return _load(folder)


def _prune(folder: Path, contents: str) -> None:
    """Make room for this version: remove it, those of other contents, and all but the latest of the rest."""
    versions = sorted((path for path in folder.parent.iterdir() if path.is_dir()), key=os.path.getmtime)
    current = [path for path in versions if path.name.startswith(contents) and path != folder]
    for stale in set(versions) - set(current[1 - _VERSIONS_KEPT :]):
        shutil.rmtree(stale, ignore_errors=True)


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


def _contents(path: Path) -> list[tuple[str, str]]:
    """The hash of a file, or of each part of a folder with its name, which may hold a column's value."""
    return [(str(file.relative_to(path)), _file_hash(file)) for file in data_files(path)]


def _file_hash(path: Path) -> str:
    """Sizes and times can stay the same through an edit, so the bytes are read."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _arrays(assembly: Assembly) -> Iterable[tuple[str, np.ndarray]]:
    """Each piece to append to each file."""
    totals: dict[str, int] = {}

    def continued(name: str, ptr: np.ndarray) -> tuple[str, np.ndarray]:
        piece = ptr[1:] + totals[name] if name in totals else ptr
        totals[name] = piece[-1]
        return name, piece

    for part in assembly.parts():
        for level, names in FIELDS.items():
            if level != "graph":
                yield continued(f"{level}_ptr", part.ptr(level))
            for name in names:
                values = getattr(part, name)
                if isinstance(values, pa.Array):
                    offsets, data = text_buffers(values)
                    yield continued(f"{name}.offsets", offsets)
                    yield f"{name}.text", data
                elif values is not None:
                    yield name, values
    if assembly.split is not None:
        yield "split", assembly.split


def _save(assembly: Assembly, folder: Path) -> None:
    folder.mkdir()
    arrays: dict[str, dict[str, Any]] = {}
    with ExitStack() as stack:
        files = {}
        for name, piece in _arrays(assembly):
            if name not in files:
                files[name] = stack.enter_context((folder / name).open("wb"))
                arrays[name] = {"dtype": piece.dtype.str, "shape": [0, *piece.shape[1:]]}
            files[name].write(np.ascontiguousarray(piece).reshape(-1).data)
            arrays[name]["shape"][0] += len(piece)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    contents = {
        "arrays": arrays,
        "schema": asdict(assembly.schema),
        "notes": assembly.notes,
        "stands_for": assembly.stands_for,
    }
    (folder / "contents.json").write_text(json.dumps(contents))


def _load(folder: Path) -> Tables:
    contents = json.loads((folder / "contents.json").read_text())
    arrays: dict[str, Any] = {name: _mapped(folder / name, **kind) for name, kind in contents["arrays"].items()}
    own_nodes = np.concatenate([np.packbits(rows >= 0, bitorder="little") for rows in _blocks(arrays["node_row"])])
    for name, valid in (("node_name", own_nodes), ("graph_name", None)):
        if f"{name}.text" in arrays:
            arrays[name] = text_array(arrays.pop(f"{name}.offsets"), arrays.pop(f"{name}.text"), valid)
    stored = contents["schema"]
    columns: dict[str, Any] = {level: tuple(map(_column, stored[level])) for level in LEVELS}
    split = arrays.pop("split", None)
    graphs = MappedGraphs(Schema(**columns, sense=stored["sense"]), **arrays)
    graphs.__dict__["folder"] = folder
    if split is not None:
        split = np.array(split)
    return Tables(graphs, split, tuple(contents["notes"]), contents["stands_for"])


def _mapped(file: Path, dtype: str, shape: list[int]) -> np.ndarray:
    if not all(shape):  # An empty file cannot be mapped.
        return np.zeros(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r", shape=tuple(shape)))


def _column(stored: dict[str, Any]) -> Column:
    if stored["categories"] is None:
        return Column(stored["name"])
    return Column(stored["name"], tuple(stored["categories"]))


def _blocks(values: np.ndarray, size: int = 1 << 22) -> Iterable[np.ndarray]:
    return (values[first : first + size] for first in range(0, len(values), size))


def _graphs(folder: Path) -> Packed:
    try:
        return _load(folder).graphs
    except FileNotFoundError:
        raise InputError(f"The cached graphs in {printable(folder)} are gone. Did their source change?") from None
