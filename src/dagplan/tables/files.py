"""Which file holds each table of a source."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from dagplan.core.errors import InputError, listing, printable
from dagplan.tables.sheet import SUFFIXES, WORKBOOKS, is_parquet_folder

TABLES = ("edges", "nodes", "graphs")
NETWORK_TABLES = ("links", "readings", "trips")
_CODEC = re.compile(r"\.(snappy|gz|gzip|zstd|zst|lz4|brotli)(?=\.parquet$)")
_DATA_SUFFIXES = {
    *("csv", "tsv", "tab", "txt", "parquet", "pq", "feather", "arrow", "json", "jsonl"),
    *("xlsx", "xlsm", "xls", "ods", "gz", "bz2", "xz", "zst", "zip"),
}
# The words of a file's name that suggest a table: the plural anywhere, or the singular by itself.
_LOOKALIKES = {
    "nodes": re.compile(r"\b(nodes|vertices|node ?(list|table|data|attributes|features|costs?))\b|^(node|vertex)$"),
    "graphs": re.compile(r"^graphs\b|\bgraphs$|^graph$"),
}


def table_name(path: Path, tables: Collection[str] = TABLES) -> str | None:
    """The table that a file or Parquet folder of this name is taken for in a folder."""
    stem, dot, suffix = _CODEC.sub("", path.name.lower()).partition(".")
    if stem in tables and (dot + suffix in SUFFIXES or (not dot and is_parquet_folder(path))):
        return stem
    return None


def is_network(path: str | os.PathLike[str]) -> bool:
    """Whether it is a folder with a links table, and with no edges table that would make it one of graphs."""
    tables = {table_name(file, ("links", "edges")) for file in Path(path).expanduser().glob("*")}
    return "links" in tables and "edges" not in tables


def find_files(path: str | os.PathLike[str]) -> dict[str, Path]:
    """The file of each table of an edges file, a workbook or a folder."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{printable(path)} does not exist.")
    files = tables_in(path) if path.is_dir() else {"edges": path}
    if "edges" not in files:
        if is_parquet_folder(path):
            return {"edges": path}
        problem = f"{printable(path)} has no edges file: {listing(['edges' + end for end in SUFFIXES])}."
        if is_network(path):
            problem += " If it holds a road network, use --config oass-network."
        raise InputError(problem)
    if files["edges"].suffix.lower() in WORKBOOKS:
        from dagplan.tables.workbook import worksheet_names  # Only here, for the start-up time.

        worksheets = {name.strip().lower() for name in worksheet_names(files["edges"])}
        files = {table: files["edges"] for table in TABLES if table in worksheets} | files
    if path.is_dir():
        for file, table in _lookalikes(path).items():
            if table not in files:
                fix = f"Name it {table}.csv, .tsv, .parquet or .xlsx to have it read, or move it out of the folder."
                raise InputError(f"{printable(file)} looks like the {table} table, and would not be read. {fix}")
    return files


def tables_in(folder: Path, tables: Collection[str] = TABLES) -> dict[str, Path]:
    """The file of each of these tables that a folder has."""
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        table = table_name(file, tables)
        if table is None:
            continue
        other = files.setdefault(table, file)
        # A workbook beside a file is taken for what that file was saved from.
        if other != file and other.suffix.lower() in WORKBOOKS:
            files[table] = file
        elif other != file and file.suffix.lower() not in WORKBOOKS:
            raise InputError(f"{printable(folder)} has both {other.name} and {file.name}. Keep one of them.")
    return files


def resembled_table(path: Path) -> str | None:
    """The table, other than edges, that a file's name suggests, as `nodes (1).csv` does."""
    name = path.name.lower()
    if path.is_dir():
        return name if name in _LOOKALIKES and any(path.glob("part*")) else None
    if name.startswith((".", "~$")) or name.rpartition(".")[2] not in _DATA_SUFFIXES:
        return None
    words = " ".join(word for word in re.findall("[a-z]+", name) if word not in _DATA_SUFFIXES)
    if "edges" in words:
        return None
    return next((table for table, pattern in _LOOKALIKES.items() if pattern.search(words)), None)


def _lookalikes(folder: Path) -> dict[Path, str]:
    """The files that are, or may be meant as, one of the tables."""
    tables = {file: table_name(file) or resembled_table(file) for file in sorted(folder.iterdir())}
    return {file: table for file, table in tables.items() if table is not None}


def unread_files(path: str | os.PathLike[str], files: dict[str, Path]) -> list[str]:
    """A note on each file that stands by those of a source, and may be meant as one of its tables."""
    path = Path(path).expanduser()
    if path != files["edges"]:
        unread = {file: table for file, table in _lookalikes(path).items() if file not in files.values()}
        return [
            f"Did not read {printable(file)}: {files[table].name} is the {table} table."
            for file, table in unread.items()
        ]
    if not path.name.lower().startswith("edges"):
        return []
    beside = set(_lookalikes(path.parent).values()) - set(files)
    return [
        f"Did not read the {table} table beside {printable(path)}: name the folder for that."
        for table in sorted(beside)
    ]
