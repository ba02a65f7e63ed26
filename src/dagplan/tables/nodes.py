"""Matching the nodes of a run of graphs with the rows of the nodes table."""

import numpy as np
import pyarrow as pa

from dagplan.core.errors import InputError
from dagplan.tables.labels import Labels
from dagplan.tables.rows import Rows
from dagplan.tables.text import normalised
from dagplan.tables.twins import folded


class SharedNodes:
    """A nodes table with no graph column, which describes its nodes in every graph that has them."""

    def __init__(self, rows: Rows, column: int) -> None:
        self._rows = rows
        self._column = column
        self._labels = Labels()
        node = self._labels.number(normalised(rows.names(column).combine_chunks()), add=True)
        row_of_each(rows, column, node, len(self._labels))
        self._used = np.zeros(len(rows), dtype=bool)
        self._spellings = Labels()
        self._spelling = self._spellings.number(folded(self._labels.texts), add=True)  # of each row
        self._sought = np.zeros(len(self._spellings), dtype=bool)  # by a node that found no row

    def find(self, names: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The rows that describe any of these nodes, and for each node its position among those rows, or -1."""
        found = self._labels.number(normalised(names), add=False)
        listed = found >= 0
        near = self._spellings.number(folded(names.filter(~listed)), add=False)
        self._sought[near[near >= 0]] = True
        rows, positions = np.unique(found[listed], return_inverse=True)
        found[listed] = positions
        self._used[rows] = True
        return rows, found

    def check_used(self, notes: list[str]) -> None:
        """Once all graphs are read, note the rows that none has used, or refuse the table if that is all of them."""
        if self._used.all():
            return
        fault = self._rows.fault(int(self._used.argmin()), self._column, "is in no edge")
        if not self._used.any():
            raise InputError(f"{fault} Nor is any other node of this table.")
        misspelt = ~self._used & self._sought[self._spelling]
        self._rows.refuse(misspelt, self._column, "is in no edge, but the edges have it in another spelling")
        notes.append(f"Ignored {np.count_nonzero(~self._used):,} rows of nodes. The first: {fault}")


def row_of_each(rows: Rows, column: int, subjects: np.ndarray, count: int) -> np.ndarray:
    """[count] the row that describes each node or graph, or -1, given each row's subject. Refuses a second row."""
    found = np.full(count, -1)
    found[subjects[::-1]] = np.arange(len(subjects))[::-1]
    repeated = found[subjects] != np.arange(len(subjects))
    if repeated.any():
        at = int(repeated.argmax())
        raise rows.fault(at, column, f"is a duplicate of {rows.sheet.place(rows.row(found[subjects[at]]))}")
    return found


def spread(values: np.ndarray, rows: np.ndarray, fill: float) -> np.ndarray:
    """`values[rows]`, with `fill` where a row is -1."""
    return np.concatenate([values, np.full((1, *values.shape[1:]), fill, dtype=values.dtype)])[rows]
