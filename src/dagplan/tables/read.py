"""Graphs from the user's tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from dagplan.core.errors import InputError, check_choice, printable
from dagplan.core.packed import Packed, concatenate
from dagplan.core.schema import Schema
from dagplan.tables.assemble import Assembly
from dagplan.tables.cache import cache_root, cached
from dagplan.tables.files import find_files
from dagplan.tables.layout import Options, Rewards

CACHED_FROM_BYTES = 64 << 20  # of text; smaller sources are read in about a second, and kept in memory
_COMPRESSION = 8  # roughly how much larger than a gzip or Parquet file its text is


@dataclass(frozen=True, eq=False)
class Tables:
    graphs: Packed  # in order of first appearance in the edges table
    split: np.ndarray | None  # [G] int8, an index into `SPLITS`; None with no split column
    notes: tuple[str, ...]  # lines for the user, such as the columns that were ignored and why


def read_tables(
    source: Any,
    *,
    features: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    aliases: Mapping[str, str] | None = None,
    categorical: Sequence[str] = (),
    like: Schema | None = None,
    rewards: Rewards = "required",
    cache_dir: str | os.PathLike[str] | None = None,
) -> Tables:
    """Read an edges file, a folder, a pandas frame of edges, or a mapping from table names to frames.

    Args:
        features: The feature columns to take. None takes every column with no other meaning.
        columns: Our name for a column, or a new name for a feature, and the user's: `{"cost": "minutes"}`.
        aliases: Like `columns`, but an entry applies only if its column is there. A model brings them from training.
        categorical: Feature columns that hold categories although they look like numbers.
        like: A model's schema, which replaces `features` and `categorical`. Category labels are still the source's.
        rewards: With "if present", having no reward or cost column gives a `schema.sense` of None. With "optional", so
            does a fault in one, and a fault in the splits gives a `split` of None.
        cache_dir: Where large files are kept once prepared, in place of $DAGPLAN_CACHE or the user's cache folder.
    """
    check_choice("value of rewards", rewards, get_args(Rewards))
    options = Options(
        features=None if features is None else _names(features),
        columns=dict(columns or {}),
        categorical=_names(categorical),
        like=like,
        rewards=rewards,
        aliases=dict(aliases or {}),
    )
    root = cache_root(cache_dir)
    with disk_faults(root):
        files = find_files(source) if isinstance(source, str | os.PathLike) else {}
        if files and sum(map(_text_size, files.values())) >= CACHED_FROM_BYTES:
            graphs, split, notes = cached(files, options, root, lambda: Assembly(source, options, root))
            return Tables(graphs, split, tuple(notes))
        assembly = Assembly(source, options, root)
        parts = list(assembly.parts())
    graphs = parts[0] if len(parts) == 1 else concatenate(parts)
    return Tables(graphs, assembly.split, tuple(assembly.notes))


@contextmanager
def disk_faults(root: Path) -> Iterator[None]:
    """Word the failure of a folder to be listed, or of the cache to be written."""
    try:
        yield
    except OSError as error:
        path = Path(error.filename or root)
        message = f"{printable(path)}: {error.strerror or error}."
        if path.is_relative_to(root):
            message += " Choose another folder with cache_dir or $DAGPLAN_CACHE."
        raise InputError(message) from None


def _names(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str):
        return (names,)
    return tuple(map(str, names or ()))


def _text_size(file: Path) -> int:
    size = file.stat().st_size
    if file.suffix.lower() in (".gz", ".parquet"):
        return size * _COMPRESSION
    return size
