"""Graphs from the user's tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from dagplan.core.errors import InputError, check_choice, printable
from dagplan.core.packed import concatenate
from dagplan.core.schema import Schema
from dagplan.tables.assemble import Assembly
from dagplan.tables.cache import Tables, cache_root, cached
from dagplan.tables.files import find_files
from dagplan.tables.layout import Options, Rewards
from dagplan.tables.rows import Where, wanted_texts
from dagplan.tables.sheet import data_files

CACHED_FROM_BYTES = 64 << 20  # of text; smaller sources are read in about a second, and kept in memory
_COMPRESSION = 8  # roughly how much larger than a compressed file its text is


def read_tables(
    source: Any,
    *,
    features: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    aliases: Mapping[str, str] | None = None,
    categorical: Sequence[str] = (),
    like: Schema | None = None,
    trained: Schema | None = None,
    rewards: Rewards = "required",
    partial: bool = False,
    encoding: str | None = None,
    where: Where | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Tables:
    """Read an edges file, a folder, a pandas frame of edges, or a mapping from table names to frames.

    Args:
        features: The feature columns to take. None takes every column with no other meaning.
        columns: Our name for a column, or a new name for a feature, and the user's: `{"cost": "minutes"}`.
            An empty name says that there is no such column: with `{"graph": ""}` the source is one graph.
        aliases: Like `columns`, but an entry applies only if its column is there. A model brings them from training.
        categorical: Feature columns that hold categories although they look like numbers.
        like: A model's schema, which replaces `features` and `categorical`. Category labels are still the source's.
        trained: The schema of a model that is trained further. A column of dates that it has is read as it has it.
        rewards: With "if present", having no reward or cost column gives a `schema.sense` of None. With "optional", so
            does a fault in one, and a fault in the splits gives a `split` of None.
        partial: Read an empty reward or cost as NaN, for one that was not observed.
        encoding: That of text files, if it is not UTF-8.
        where: The values of the rows to keep, by column of the edges table: `{"city": "Leeds"}`.
        cache_dir: Where large files are kept once prepared, in place of $DAGPLAN_CACHE or the user's cache folder.
    """
    check_choice("value of rewards", rewards, get_args(Rewards))
    options = Options(
        features=None if features is None else _names(features),
        columns=dict(columns or {}),
        categorical=_names(categorical),
        like=like,
        trained=trained,
        rewards=rewards,
        partial=partial,
        aliases=dict(aliases or {}),
        encoding=encoding,
        where=wanted_texts(where),
    )
    root = cache_root(cache_dir)
    with disk_faults(root):
        files = find_files(source) if isinstance(source, str | os.PathLike) else {}
        if files and sum(map(_text_size, files.values())) >= CACHED_FROM_BYTES:
            return cached(files, options, root, lambda: Assembly(source, options, root))
        assembly = Assembly(source, options, root)
        parts = list(assembly.parts())
    graphs = parts[0] if len(parts) == 1 else concatenate(parts)
    return Tables(graphs, assembly.split, tuple(assembly.notes), assembly.stands_for)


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


def _text_size(path: Path) -> int:
    size = sum(file.stat().st_size for file in data_files(path))
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return size
    return size * _COMPRESSION
