"""Which file holds each table of a source."""

import os
from pathlib import Path

from dagplan.core.errors import InputError, listing, printable
from dagplan.tables.sheet import SUFFIXES

TABLES = ("edges", "nodes", "graphs")


def table_name(path: Path) -> str | None:
    """The table that a file of this name is taken for in a folder."""
    stem, dot, suffix = path.name.lower().partition(".")
    if stem in TABLES and dot + suffix in SUFFIXES:
        return stem
    return None


def find_files(path: str | os.PathLike[str]) -> dict[str, Path]:
    """The file of each table of an edges file or a folder."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{printable(path)} does not exist.")
    if not path.is_dir():
        return {"edges": path}
    files: dict[str, Path] = {}
    for file in sorted(path.iterdir()):
        table = table_name(file)
        if table in files:
            raise InputError(f"{printable(path)} has both {files[table].name} and {file.name}. Keep one of them.")
        if table is not None:
            files[table] = file
    for file in sorted(path.iterdir()):
        stem, _, suffix = file.name.lower().partition(".")
        if stem in TABLES and stem not in files and suffix in ("xlsx", "xls", "ods", "txt"):
            raise InputError(f"{printable(file)}: save the table as {stem}.csv, .tsv or .parquet.")
    if "edges" not in files:
        raise InputError(f"{printable(path)} has no edges file: {listing(['edges' + end for end in SUFFIXES])}.")
    return files


def unread_files(path: str | os.PathLike[str]) -> list[str]:
    """A note on each table that stands by and is not read."""
    path = Path(path).expanduser()
    if not path.is_file() or table_name(path) != "edges":
        return []
    beside = {table_name(file) for file in path.parent.iterdir()}
    return [
        f"Did not read the {table} table beside {printable(path)}: name the folder for that."
        for table in ("nodes", "graphs")
        if table in beside
    ]
