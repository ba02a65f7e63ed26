"""Numbering the nodes of a run of graphs, and matching them with the rows of the nodes table."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.packed import pointers
from dagplan.tables.labels import Labels
from dagplan.tables.rows import Rows
from dagplan.tables.sheet import TEXT


class Nodes(NamedTuple):
    """The nodes of a run of graphs, by graph."""

    counts: np.ndarray  # [G]
    names: pa.Array  # [N]
    numbers: list[np.ndarray]  # for each column of ids, each cell's node, counted within its graph


def number_nodes(columns: list[tuple[pa.ChunkedArray, np.ndarray]], graphs: int) -> Nodes:
    """Find the nodes in columns of ids, each given with the graph of every cell."""
    labels = Labels()
    numbers = [labels.number(ids, graph if graphs > 1 else None, add=True) for ids, graph in columns]
    names, owner = labels.texts, np.zeros(len(labels), dtype=np.int32)
    if graphs > 1:
        for number, (_, graph) in zip(numbers, columns, strict=True):
            owner[number] = graph
    if (plain := lookalike(names)) is not names:
        _, first, same = np.unique(Labels().number(plain, owner, add=True), return_index=True, return_inverse=True)
        names, owner, numbers = names.take(first), owner[first], [same[number] for number in numbers]
    counts = np.bincount(owner, minlength=graphs)
    if graphs > 1:
        order = owner.argsort(kind="stable")
        within = np.empty_like(owner)
        within[order] = np.arange(len(order)) - np.repeat(pointers(counts)[:-1], counts)
        names, numbers = names.take(order), [within[number] for number in numbers]
    return Nodes(counts, names, numbers)


def lookalike(names: pa.Array) -> pa.Array:
    """One spelling for ids that differ only in how accents or spaces are encoded, which nobody can see."""
    foreign = pc.invert(pc.string_is_ascii(names))
    if not pc.any(foreign).as_py():
        return names
    plain = [unicodedata.normalize("NFC", name).replace("\xa0", " ") for name in names.filter(foreign).to_pylist()]
    return pc.replace_with_mask(names, foreign, pa.array(plain, TEXT))


def row_of_each(rows: Rows, column: int, subjects: np.ndarray, count: int) -> np.ndarray:
    """[count] the row that describes each node or graph, or -1, given each row's subject. Refuses a second row."""
    found = np.full(count, -1)
    found[subjects[::-1]] = np.arange(len(subjects))[::-1]
    if (repeated := found[subjects] != np.arange(len(subjects))).any():
        at = int(repeated.argmax())
        raise rows.fault(at, column, f"is a duplicate of {rows.sheet.place(rows.row(found[subjects[at]]))}")
    return found


def spread(values: np.ndarray, rows: np.ndarray, fill: float) -> np.ndarray:
    """`values[rows]`, with `fill` where a row is -1."""
    return np.concatenate([values, np.full((1, *values.shape[1:]), fill, dtype=values.dtype)])[rows]
