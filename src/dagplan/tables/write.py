"""Paths, and any other table, out to a file or the terminal."""

import gzip
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError, listing, printable
from dagplan.core.files import atomic_path
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, Ranked, visited
from dagplan.tables.files import NETWORK_TABLES, TABLES, is_network, resembled_table, table_name
from dagplan.tables.sheet import BATCH_ROWS, WRITABLE, is_parquet_folder
from dagplan.tables.text import TEXT, join, text_buffers

_FORMULA = r"^[\s\p{Z}]*[=+\-@]|^[\t\r]"
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # what a terminal would act on
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"

PathLike = str | os.PathLike[str]


def paths_table(graphs: Packed, paths: Paths | Ranked) -> pa.Table:
    """A row for each visited node: graph, step, node, edge and, where known, the reward or cost that the step adds.

    Ranked paths also have their rank.
    """
    visits = visited(graphs, paths)
    columns = {"graph": graphs.graph_names().take(visits.graph)}
    if isinstance(paths, Ranked):
        columns["rank"] = paths.rank[visits.path]
    columns |= {
        "step": visits.step,
        "node": graphs.node_names(visits.node),
        "edge": pa.array(visits.edge, pa.int64(), mask=visits.edge < 0),
    }
    if graphs.schema.sense is not None:
        paid = graphs.schema.sign * visits.reward + 0.0  # The sum turns -0 into 0.
        columns[graphs.schema.sense] = pa.array(paid, mask=np.isnan(paid))
    return pa.table(columns)


def check_output(out: PathLike | None, inputs: Sequence[PathLike] = ()) -> None:
    """Refuse an `out`, of any format, that is one of the input files or that an input folder would read as a table."""
    if out is None:
        return
    out = Path(out).expanduser()
    if out.exists() and not out.is_file():
        raise InputError(f"Cannot write to {printable(out)}, which is not a file.")
    for source in (Path(source).expanduser() for source in inputs):
        names = NETWORK_TABLES if is_network(source) else TABLES
        files = [file for file in source.iterdir() if table_name(file, names)] if source.is_dir() else [source]
        if out.exists() and any(file.exists() and file.samefile(out) for file in files):
            raise InputError(f"Writing to {printable(out)} would overwrite the input. Choose another name.")
        if source.is_dir():
            _check_not_read(out, source, files, names)


def _check_not_read(out: Path, folder: Path, tables: list[Path], names: Sequence[str]) -> None:
    """Refuse an output that would pass for a table of the input folder, or for a part of one."""
    for path in (out, out.resolve()):
        table = table_name(path, names) or resembled_table(path)
        if table and path.parent.resolve() == folder.resolve():
            read_as = f"the {table} table of {printable(folder)}"
            raise InputError(f"{printable(out)} would be read as {read_as}. Choose another name.")
    for parts in tables or [folder]:
        if is_parquet_folder(parts) and out.suffix == ".parquet" and out.resolve().is_relative_to(parts.resolve()):
            raise InputError(f"{printable(out)} would be read as a part of {printable(parts)}. Choose another folder.")


def check_table_name(out: PathLike) -> None:
    if not Path(out).name.lower().endswith(WRITABLE):
        raise InputError(f"The name {printable(out)} must end in one of {listing(WRITABLE)}.")


def check_table_output(out: PathLike | None, inputs: Sequence[PathLike] = ()) -> None:
    """Refuse an `out` that `write_tables` would, before the work of making the tables."""
    if out is not None:
        check_output(out, inputs)
        check_table_name(out)


def write_tables(tables: Iterable[pa.Table], out: PathLike | None, inputs: Sequence[PathLike] = ()) -> None:
    """Write tables of one schema as one file, whole or not at all, or print them as CSV if `out` is None.

    `out` is checked before the first table is asked for.
    """
    if out is None:
        for lines in _csv(tables, ",", terminal=True):
            encoding = sys.stdout.encoding or "utf-8"
            sys.stdout.write(lines.decode().encode(encoding, "backslashreplace").decode(encoding))
        return
    check_table_output(out, inputs)
    out = Path(out).expanduser()
    name = out.name.lower()
    try:
        with atomic_path(out) as partial, partial.open("wb") as file:
            if name.endswith(".parquet"):
                _parquet(iter(tables), file)
                return
            separator = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
            for block in _csv(tables, separator, terminal=False):
                if name.endswith(".gz"):
                    block = gzip.compress(block, 6, mtime=0)
                file.write(block)
    except OSError as error:
        raise InputError(f"Cannot write {printable(out)}: {error.strerror or error}.") from None


def _parquet(tables: Iterator[pa.Table], file: object) -> None:
    import pyarrow.parquet as pq  # Only here, for the start-up time.

    first = next(tables, pa.table({}))
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _csv(tables: Iterable[pa.Table], separator: str, terminal: bool) -> Iterator[bytes]:
    """Arrow's own writer would quote every text, and has no place for the guard against formulas."""
    for number, table in enumerate(tables):
        if number == 0:
            yield _lines([pa.array([name]) for name in table.column_names], separator, terminal)
        for batch in table.to_batches(BATCH_ROWS):
            yield _lines(batch.columns, separator, terminal)


def _lines(columns: list[pa.Array], separator: str, terminal: bool) -> bytes:
    cells = [_cells(column, terminal) for column in columns]
    _, data = text_buffers(join(join(*cells, between=separator), "\n"))
    return data.tobytes()


def _cells(column: pa.Array, terminal: bool) -> pa.Array:
    cells = column.cast(TEXT).fill_null("")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return cells
    if not pc.any(pc.match_substring_regex(cells, rf'{_FORMULA}|[",;]|[^ -~]')).as_py():
        return cells
    formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER))
    cells = pc.if_else(formula, join("'", cells), cells)
    if terminal:
        cells = pa.array([_CONTROLS.sub(lambda found: printable(found[0]), cell) for cell in cells.to_pylist()], TEXT)
    # Any separator is quoted, since a spreadsheet may split at its own and find a formula behind it.
    quoted = join('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(cells, '[",;\t\r\n]'), quoted, cells)
