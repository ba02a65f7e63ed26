"""Noticing that a table with no graph column holds many graphs, which another column tells apart.

Read as one graph, they would give a path that takes the best edge of each. But one graph may have parallel edges too,
told apart by a column such as `mode`. The shape of each label's edges decides, then the order of the rows and the name.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError
from dagplan.tables.dates import time_kind
from dagplan.tables.layout import Header, column_key
from dagplan.tables.rows import Rows, quoted, read_rows
from dagplan.tables.text import as_text, matches

SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 2_000_000
_FEW_CHOICES = 8  # parallel edges between two nodes, as one graph may well have
_MANY_GRAPHS = 20
_FRACTION = r"^-?\d*[.,]\d*[1-9]0*$"

_GRAPH_WORDS = {
    *("graph", "dag", "trip", "journey", "episode", "scenario", "instance", "sample", "example", "case", "run"),
    *("trial", "experiment", "simulation", "snapshot", "session", "seed", "replicate", "batch", "problem", "split"),
}
_TIME_WORDS = {"day", "date", "weekday", "week", "month", "year", "hour", "timestamp", "datetime"}
_EDGE_WORDS = {
    *("mode", "kind", "type", "class", "category", "key", "option", "choice", "alternative", "action", "method"),
    *("road", "street", "highway", "lane", "lanes", "line", "via", "toll", "carrier", "operator", "airline", "service"),
    *("transport", "supplier", "vendor", "provider", "machine", "level", "tier", "quality", "bitrate", "fare"),
    *("speed", "length", "distance", "km", "capacity", "weight", "minutes", "seconds", "duration", "price"),
}


@dataclass(frozen=True)
class _Edges:
    """Rows of the edges table, with nodes and (source, target) pairs numbered from 0."""

    source: np.ndarray
    target: np.ndarray
    pair: np.ndarray
    nodes: int
    complete: bool  # whether these are all of the table's rows

    @staticmethod
    def of(rows: Rows, header: Header, complete: bool) -> _Edges:
        chunks = [*rows.text(header.roles["source"]).chunks, *rows.text(header.roles["target"]).chunks]
        source, target = _numbered(pa.concat_arrays(chunks)).reshape(2, -1)
        nodes = int(max(source.max(), target.max())) + 1
        return _Edges(source, target, _numbered(pa.array(source * nodes + target)), nodes, complete)


class _Groups:
    """The edges of each label of one column, and how much they look like graphs of their own."""

    def __init__(self, edges: _Edges, label: np.ndarray) -> None:
        self.edges = edges
        self.label = label
        self.count = int(label.max()) + 1
        self._tails = label * edges.nodes + edges.source
        self._heads = label * edges.nodes + edges.target
        self._labelled_pairs = _distinct(edges.pair * self.count + label)
        labels_of_pair = np.bincount(self._labelled_pairs // self.count)
        self.shared = float(np.mean(labels_of_pair[edges.pair] > 1))  # of the rows: another label has their edge too

    def _in_most(self, rows: np.ndarray) -> bool:
        """Whether nearly every label has one of these rows."""
        return len(_distinct(self.label[rows])) >= 0.9 * self.count

    @property
    def in_blocks(self) -> bool:
        """Each label's rows stand together."""
        return _runs(self.label) == self.count

    @property
    def side_by_side(self) -> bool:
        """The rows of parallel edges stand together, and are few, as where one graph lists its choices."""
        return self.count <= _FEW_CHOICES and _runs(self.edges.pair) == self.edges.pair.max() + 1

    @property
    def form_paths(self) -> bool:
        """A label's edges lead on to each other."""
        chained = _among(self._heads, self._tails) | _among(self._tails, self._heads)
        return chained.mean() >= 0.6 and self._in_most(chained)

    @property
    def span(self) -> bool:
        """A label has both a start and an end of the whole."""
        from_start = ~_among(self.edges.source, self.edges.target)
        to_end = ~_among(self.edges.target, self.edges.source)
        return self._in_most(from_start) and self._in_most(to_end)

    @property
    def are_trips(self) -> bool:
        """A label has one start, one end and a choice of ways between, and the labels are not stages of one trip."""
        tails = _distinct(self._tails)
        heads = _distinct(self._heads)
        starts = np.count_nonzero(~_among(tails, heads))
        ends = np.count_nonzero(~_among(heads, tails))
        choices = np.bincount(self.label) - np.bincount(tails // self.edges.nodes)
        if starts != self.count or ends != self.count or not self._in_most(choices[self.label] > 0):
            return False
        origins = _distinct(self.edges.source[~_among(self.edges.source, self.edges.target)])
        return self.shared > 0 or self.span or len(origins) > 1

    @property
    def apart(self) -> bool:
        """No node has edges of two labels."""
        return len(_distinct(np.concatenate([self._tails, self._heads]))) == self.edges.nodes

    @property
    def tell_apart(self) -> bool:
        """Parallel edges have the same label far less often than labels drawn at random would."""
        sizes = np.bincount(self.edges.pair)
        by_chance = np.sum(sizes - self.count * (1 - (1 - 1 / self.count) ** sizes))
        return len(self.label) - len(self._labelled_pairs) <= by_chance / 4


def check_one_graph(header: Header, features: Collection[str], notes: list[str]) -> None:
    """Refuse an edges table with no graph column if another column tells graphs apart.

    `features` are the keys of the columns that the user or a model calls features.
    """
    sheet = header.sheet
    roles = {position for role, position in header.roles.items() if role != "split"}
    unfit = roles.union(sheet.nested, *sheet.vectors.values())
    columns = [column for column in range(len(sheet.names)) if column not in unfit]
    if not columns:
        return
    rows, complete = _sample(header, columns)
    if len(rows) < 2:
        return
    edges = _Edges.of(rows, header, complete)
    feature_columns = {position for key, position in header.others.items() if key in features}
    doubts = []
    for column in sorted(columns, key=lambda column: not _words(sheet.names[column]) & (_GRAPH_WORDS | _TIME_WORDS)):
        groups = _groups(edges, rows, column)
        if groups is None:
            continue
        words = _words(sheet.names[column])
        if time_kind(rows, column) in ("date", "moment"):
            words.add("date")
        name = quoted(sheet.names[column])
        fix = f"say so with the option columns: {{graph: {name}}}"
        if _are_graphs(groups, words, column in feature_columns):
            raise InputError(
                f"{sheet.title} has no graph column, and column {name} seems to tell several graphs apart. "
                f"If it does, {fix}. If the file is one graph, say {{graph: ''}}."
            )
        is_explained = column in feature_columns or words & _EDGE_WORDS
        if not is_explained and groups.shared >= 0.5 and groups.form_paths and groups.tell_apart:
            doubts.append(f"{sheet.title}: read as one graph with parallel edges. If {name} names graphs, {fix}.")
    notes += doubts[:1]


def _are_graphs(groups: _Groups, words: set[str], is_feature: bool) -> bool:
    if words & (_GRAPH_WORDS | _TIME_WORDS) and not words & _EDGE_WORDS:
        if groups.shared == 1 and groups.edges.pair.max() + 1 <= 1.5 * len(groups.label) / groups.count:
            return True  # The same edges over and over, even if they are too few to form paths.
        # Times may also mark the stages of one graph, which follow each other and share no edge.
        if groups.form_paths and (words & _GRAPH_WORDS or groups.shared > 0 or groups.span or groups.apart):
            return True
    if is_feature:
        return False
    if words & _EDGE_WORDS and not (groups.count >= _MANY_GRAPHS and groups.in_blocks and groups.span):
        return False
    if groups.in_blocks and groups.form_paths:
        overlap = groups.shared >= 0.5 or (groups.shared >= 0.1 and groups.span)
        return overlap or groups.apart or groups.are_trips
    if groups.shared >= 0.5:
        # The first rows of a large, shuffled table hold only scraps of each graph.
        return groups.tell_apart and not groups.side_by_side and (not groups.edges.complete or groups.form_paths)
    return groups.shared == 0 and groups.apart and groups.form_paths


def _groups(edges: _Edges, rows: Rows, column: int) -> _Groups | None:
    """The edges by this column's labels, or None if its cells cannot be the names of graphs."""
    first_cells = as_text(rows[column].chunk(0)[:100])
    if rows[column].null_count or matches(first_cells, _FRACTION).any():
        return None
    label = _numbered(rows[column].combine_chunks())
    return _Groups(edges, label) if label.any() else None


def _sample(header: Header, columns: list[int]) -> tuple[Rows, bool]:
    """The table's first rows, and whether they are all.

    A column that is constant in them may name a large graph, so the first rows with another value are added.
    """
    ends = [header.roles["source"], header.roles["target"]]
    size = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(columns))
    batches = read_rows(header.sheet, [*ends, *columns])
    tables = []
    for rows in batches:
        tables.append(rows.table)
        if sum(map(len, tables)) > size:
            break
    else:
        return replace(rows, table=pa.concat_tables(tables)), True

    table = pa.concat_tables(tables)
    first = replace(rows, table=table[:size])
    constants = {column: first[column][0] for column in columns if len(first[column].unique()) == 1}
    constants = {column: value for column, value in constants.items() if value.is_valid}
    later: Rows | None = replace(rows, table=table[size:])
    while constants and later is not None:
        for column, value in constants.items():
            others = later.table.filter(pc.not_equal(later[column], value))
            if len(others):
                more = [batch.table for batch in islice(batches, 1)]
                second = pa.concat_tables([others, *more])[:size]
                return replace(rows, table=pa.concat_tables([first.table, second])), False
        later = next(batches, None)
    return first, False


def _words(name: str) -> set[str]:
    """The words of a name such as `tripId`, `trip_id` or `tripid`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return {word.removesuffix("id") for word in re.findall("[a-z]+", column_key(spaced))}


def _numbered(cells: pa.Array) -> np.ndarray:
    """[len(cells)] int64: each distinct cell's number, in order of first appearance."""
    return cells.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(np.int64)


def _distinct(values: np.ndarray) -> np.ndarray:
    return pc.unique(values).to_numpy()


def _among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(pc.is_in(values, pa.array(others)))


def _runs(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(values))) + 1
