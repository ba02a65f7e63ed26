"""A table's rows, held in memory or on disk, and fetched by graph whatever order they came in."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError, listing, printable, suggestion
from dagplan.core.jit import kernel
from dagplan.core.packed import pointers
from dagplan.tables.labels import Labels
from dagplan.tables.sheet import Sheet
from dagplan.tables.text import TEXT, as_text, normalised, spelt

HELD_BYTES = 512 << 20  # of one table in memory; a larger one goes to a temporary file
_SUGGESTED = 1000  # values of a column, among which to look for one that was misspelt

Where = Mapping[str, Any]  # from a column's name to the value, or a list of the values, of the rows to keep
ReadBatches = Callable[[Sequence[int]], Iterator[list[pa.Array]]]


@dataclass(frozen=True)
class Rows:
    """Some rows of a sheet. Columns are known by their position in the sheet."""

    sheet: Sheet
    table: pa.Table  # those columns, "row" (position in the sheet) and, once numbered, "graph"
    graphs: Labels | None = None  # the graphs' names
    ids: Sequence[int] = ()  # the columns that hold names, however much like numbers they look

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, column: int) -> pa.ChunkedArray:
        return self.table[str(column)]

    @property
    def graph(self) -> np.ndarray:
        return self.table["graph"].to_numpy()

    def row(self, at: int) -> int:
        return self.table["row"][at].as_py()

    def batches(self) -> Iterator[Rows]:
        return (replace(self, table=pa.table(batch)) for batch in self.table.to_batches() if len(batch))

    def only(self, column: int) -> Rows:
        """Without the sheet's other columns, which a wide table's `batches` would spend most of their time on."""
        names = [name for name in (str(column), "row", "graph") if self.table.schema.get_field_index(name) >= 0]
        return replace(self, table=pa.table([self.table[name] for name in names], names=names))

    def text(self, column: int) -> pa.ChunkedArray:
        return pa.chunked_array([as_text(chunk) for chunk in self[column].chunks], TEXT)

    def filled(self, column: int) -> pa.ChunkedArray:
        """A column of ids, none of which may be empty."""
        if self[column].null_count:
            self.refuse(np.asarray(self[column].is_null()), column, "needs an id")
        return self[column]

    def names(self, column: int) -> pa.ChunkedArray:
        """`filled`, as text."""
        self.filled(column)
        return self.text(column)

    def refuse(self, faulty: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first cell that `faulty` marks, if there is one. `problem` follows the cell as its subject."""
        if faulty.any():
            raise self.fault(int(faulty.argmax()), column, problem)

    def fault(self, at: int, column: int, problem: str) -> InputError:
        place = self.sheet.place(self.row(at))
        if self.graphs is not None:
            graph = self.table["graph"][at].as_py()
            place += f", graph {quoted(self.graphs.texts[graph].as_py())}"
        cell = self[column][at].as_py()
        subject = "an empty cell" if cell is None else quoted(cell)
        return InputError(f"{place}, column {quoted(self.sheet.names[column])}: {subject} {problem}.")


def quoted(text: object) -> str:
    shown = printable(text)
    if len(shown) > 80:
        shown = shown[:77] + "..."
    return f"'{shown}'"


def quoted_names(sheet: Sheet, columns: Iterable[int]) -> str:
    return listing([quoted(sheet.names[column]) for column in columns])


def wanted_texts(where: Where | None) -> dict[str, tuple[str, ...]]:
    """The option `where`, with the values for each column as text."""
    if not isinstance(where or {}, Mapping):
        raise InputError(f"where must map columns to values, such as {{Zone: NORTH}}, not {quoted(where)}.")
    texts = {}
    for name, wanted in (where or {}).items():
        values = wanted if isinstance(wanted, list | tuple) else [wanted]
        texts[str(name)] = tuple(spelt(value).strip() for value in values)
    return texts


def read_rows(
    sheet: Sheet, columns: Iterable[int], ids: Sequence[int] = (), read: ReadBatches | None = None
) -> Iterator[Rows]:
    """These columns of a sheet, a batch at a time. A sheet with no rows gives one empty batch.

    `read` stands in for `sheet.batches`.
    """
    columns = sorted({*columns, *sheet.where})
    names = [*map(str, columns), "row"]
    done = 0
    kept = 0
    for cells in (read or sheet.batches)(columns):
        count = len(cells[0])
        table = pa.table([*cells, np.arange(done, done + count)], names=names)
        for column, wanted in sheet.where.items():
            table = table.filter(_is_wanted(table[str(column)].combine_chunks(), wanted))
        if len(table):
            yield Rows(sheet, table, ids=ids)
        done += count
        kept += len(table)
    if done and not kept:
        raise _no_row_wanted(sheet)
    if not done:
        cells = [pa.array([], TEXT) for _ in columns]
        yield Rows(sheet, pa.table([*cells, np.arange(0)], names=names), ids=ids)


def _is_wanted(cells: pa.Array, wanted: Sequence[str]) -> pa.Array:
    """Which cells are among the texts, in any letter case."""
    encoded = as_text(cells).fill_null("").dictionary_encode()
    spellings = pc.replace_substring_regex(normalised(encoded.dictionary), r"^(-?\d+)\.0$", r"\1")
    choices = pc.utf8_lower(normalised(pa.array(wanted, TEXT)))
    found = pc.or_(pc.is_in(pc.utf8_lower(encoded.dictionary), choices), pc.is_in(pc.utf8_lower(spellings), choices))
    return found.take(encoded.indices)


def _no_row_wanted(sheet: Sheet) -> InputError:
    for column, wanted in sheet.where.items():
        present: dict[str, None] = {}
        for (cells,) in sheet.batches([column]):
            if _is_wanted(cells, wanted).true_count:
                break
            if len(present) < _SUGGESTED:
                present.update(dict.fromkeys(as_text(cells).drop_null().unique()[:_SUGGESTED].to_pylist()))
        else:
            values = listing([quoted(text) for text in wanted])
            advice = suggestion("".join(wanted[:1]), present)
            return InputError(f"{sheet.title}: no row has {values} in column {quoted(sheet.names[column])}. {advice}")
    return InputError(f"{sheet.title}: no row has all the values that the option where asks for.")


def hold(batches: Iterator[Rows], scratch: Path | None = None) -> Rows:
    """All the batches as one. Past `HELD_BYTES` they are mapped from a nameless file in the folder `scratch`."""
    held = []
    size = 0
    for batch in batches:
        held.append(batch.table)
        size += batch.table.get_total_buffer_size()
        if size > HELD_BYTES and scratch is not None:
            return replace(batch, table=_spilled(held, batches, scratch))
    return replace(batch, table=pa.concat_tables(held))


def _spilled(held: list[pa.Table], rest: Iterator[Rows], scratch: Path) -> pa.Table:
    """The tables on disk. Empties `held` as it goes, to free their memory."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=scratch) as file:
        with pa.ipc.new_stream(file, held[0].schema) as writer:
            while held:
                writer.write_table(held.pop(0))
            for batch in rest:
                writer.write_table(batch.table)
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()


def sort_by_graph(rows: Rows, graph: np.ndarray, graphs: Labels | None) -> Rows:
    """A batch with the number of each row's graph, as one sorted run for `merge_by_graph`."""
    return replace(rows, table=_sorted(rows.table.append_column("graph", pa.array(graph))), graphs=graphs)


def merge_by_graph(rows: Rows, bounds: np.ndarray) -> Iterator[Rows]:
    """For each i, the rows of graphs `bounds[i]:bounds[i + 1]`, by graph and then in the sheet's order."""
    runs = rows.table.to_batches()
    cuts = np.array([run["graph"].to_numpy().searchsorted(bounds.astype(np.int32)) for run in runs], dtype=np.int64)
    for starts, stops in pairwise(cuts.reshape(len(runs), len(bounds)).T):
        pieces = [runs[run][starts[run] : stops[run]] for run in np.flatnonzero(stops > starts)]
        yield replace(rows, table=_sorted(pa.Table.from_batches(pieces, rows.table.schema)))


def _sorted(table: pa.Table) -> pa.Table:
    graph = table["graph"].to_numpy()
    if (graph[1:] >= graph[:-1]).all():
        return table
    graph = graph - graph.min()
    order = np.empty(len(graph), dtype=np.int32)
    _fill_order(graph, pointers(np.bincount(graph)), order)
    return pc.take(table.combine_chunks(), order, boundscheck=False)


@kernel
def _fill_order(graph: np.ndarray, free: np.ndarray, order: np.ndarray) -> None:
    """A stable counting sort. `free` comes as the first place of each graph."""
    for row in range(len(graph)):
        order[free[graph[row]]] = row
        free[graph[row]] += 1
