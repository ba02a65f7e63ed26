"""From the edges, nodes and graphs tables to packed graphs, a run of graphs at a time."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.build import GraphError, RawGraphs, check_size, pack
from dagplan.core.errors import InputError
from dagplan.core.jit import kernel
from dagplan.core.packed import Packed, pointers
from dagplan.core.schema import MARKS, SPLITS, Schema, Sense
from dagplan.tables.cells import Numbers, Survey, read_splits, read_words
from dagplan.tables.features import Features
from dagplan.tables.labels import Labels
from dagplan.tables.layout import LEVEL, SENSES, Header, Options, column_key
from dagplan.tables.nodes import SharedNodes, row_of_each, spread
from dagplan.tables.numbering import Numbered, number_ids
from dagplan.tables.plain import NotPlain
from dagplan.tables.rows import ReadBatches, Rows, hold, merge_by_graph, quoted, read_rows, sort_by_graph
from dagplan.tables.source import open_tables
from dagplan.tables.text import as_text
from dagplan.tables.twins import check_node_twins, find_twins

PART_CELLS = 2_000_000  # of the edges table in one run of graphs
_COUNTED_COLUMNS = 256  # More do not shorten a run, since each column of it has a fixed cost.


class Assembly:
    """A source, read through once. `parts` then yields its graphs; `notes` is complete when that has finished."""

    def __init__(self, source: Any, options: Options, scratch: Path) -> None:
        self.notes: list[str] = []
        self._options = options
        self._twins_noted = False
        self._headers = open_tables(source, options, self.notes)
        self._edge_counts: np.ndarray
        try:
            edges = self._read_edges(scratch, self._converting_reader())
        except NotPlain:
            edges = None  # The exception holds on to the rows so far, so the next reading waits until it is gone.
        self._rows = {"edges": self._read_edges(scratch, None) if edges is None else edges}
        self._edge_counts = np.trim_zeros(self._edge_counts, "b")
        if not len(self._edge_counts):
            raise InputError(f"{self._headers['edges'].sheet.title} has no rows.")
        self._shared: SharedNodes | None = None
        if "nodes" in self._headers:
            self._read_nodes(scratch)
        if "graphs" in self._headers:
            self._read_graphs(scratch)
        self._check_graph_twins()
        self._rewards: dict[str, Numbers] = {}
        sense = self._unless_optional(self._settle_rewards, "rewards")
        self.split = self._unless_optional(self._read_split, "splits") if options.splits else None
        self._features = {}
        for table, rows in self._rows.items():
            shared = table == "nodes" and self._shared is not None
            self._features[table] = Features(rows, self._headers[table].features, self.notes, shared)
        columns: dict[str, Any] = {LEVEL[table]: features.columns for table, features in self._features.items()}
        self.schema = Schema(**columns, sense=sense)

    def __len__(self) -> int:
        """The number of graphs."""
        return len(self._edge_counts)

    @property
    def stands_for(self) -> dict[str, list[str]]:
        """The features that came of each column of vectors or of dates, by its key."""
        dates: dict[str, list[str]] = {
            column_key(name): [] for features in self._features.values() for name in features.left_out
        }
        taken = set(self.schema.names)
        vectors = [item for header in self._headers.values() for item in header.vectors.items()]
        return dates | {key: names for key, names in vectors if taken.issuperset(names)}

    def _unless_optional[T](self, settle: Callable[[], T], what: str) -> T | None:
        """Predicting needs neither rewards nor splits, so there a fault in them is only a note."""
        try:
            return settle()
        except InputError as error:
            if self._options.rewards != "optional":
                raise
            self.notes.append(f"Ignored the {what}. {error}")
            return None

    @staticmethod
    def _batches(header: Header, read: ReadBatches | None = None) -> Iterator[Rows]:
        ids = [header.roles[role] for role in ("graph", "source", "target", "node") if role in header.roles]
        return read_rows(header.sheet, [*header.roles.values(), *(f.position for f in header.features)], ids, read)

    def _graph_of(self, batch: Rows, header: Header, add: bool) -> np.ndarray:
        if self._graphs is None:
            return np.zeros(len(batch), dtype=np.int32)
        cells = batch.filled(header.roles["graph"])
        if not pa.types.is_integer(cells.type) or not len(cells):
            return self._graphs.number(batch.text(header.roles["graph"]), add=add)
        # A graph's rows mostly stand together, so each run is numbered once.
        ids = cells.to_numpy()
        firsts = np.append(0, np.flatnonzero(ids[1:] != ids[:-1]) + 1)
        _, names, (numbers,) = number_ids([pa.chunked_array([ids[firsts]])], [np.array([0, len(firsts)])])
        return self._graphs.number(as_text(names), add=add)[numbers].repeat(np.diff(firsts, append=len(ids)))

    def _title(self, graph: int) -> str:
        if self._graphs is None:
            return "the graph"
        return f"graph {quoted(self._graphs.texts[graph].as_py())}"

    def _converting_reader(self) -> ReadBatches:
        """Reads the edges with their ids and rewards as numbers, where nothing else needs their text."""
        header = self._headers["edges"]
        uses = Counter(
            [*header.roles.values(), *(feature.position for feature in header.features), *header.sheet.where]
        )
        single = {role: column for role, column in header.roles.items() if uses[column] == 1}
        id_roles = ["graph", "source", "target"]
        if "nodes" in self._headers and "graph" in self._headers["nodes"].roles:  # They are numbered with its texts.
            id_roles = ["graph"]
        ids = [single[role] for role in id_roles if role in single]
        numbers = [single[role] for role in SENSES if role in single]
        return partial(header.sheet.converted_batches, ids=ids, numbers=numbers)

    def _read_edges(self, scratch: Path, read: ReadBatches | None) -> Rows:
        self._graphs = Labels() if "graph" in self._headers["edges"].roles else None
        self._edge_counts = np.zeros(1, dtype=np.int64)
        return hold(self._edge_batches(read), scratch)

    def _edge_batches(self, read: ReadBatches | None) -> Iterator[Rows]:
        header = self._headers["edges"]
        for batch in self._batches(header, read):
            graph = self._graph_of(batch, header, add=True)
            if len(graph):
                self._count_edges(graph)
            if self._graphs is not None:  # Their numbers take a quarter of the room.
                batch = replace(batch, table=batch.table.drop_columns(str(header.roles["graph"])))
            yield sort_by_graph(batch, graph, self._graphs)

    def _count_edges(self, graph: np.ndarray) -> None:
        """Add edges of these graphs to the counts, and refuse a graph as soon as it is past the size limit."""
        first = graph.min()
        last = graph.max() + 1
        if last > len(self._edge_counts):
            self._edge_counts = np.pad(self._edge_counts, (0, last))
        _add_counts(graph, self._edge_counts)
        largest = int(first + self._edge_counts[first:last].argmax())
        title = self._headers["edges"].sheet.title
        check_size(f"{title}: so far {self._title(largest)}", 0, self._edge_counts[largest])

    def _node_batches(self) -> Iterator[Rows]:
        header = self._headers["nodes"]
        for batch in self._batches(header):
            graph = self._graph_of(batch, header, add=False)
            if self._options.where:  # The other graphs' edges were left out.
                batch = replace(batch, table=batch.table.filter(graph >= 0))
                graph = graph[graph >= 0]
            batch.refuse(graph < 0, header.roles.get("graph", 0), "is not a graph of the edges table")
            yield sort_by_graph(batch, graph, self._graphs)

    def _read_nodes(self, scratch: Path) -> None:
        header = self._headers["nodes"]
        if self._graphs is None or "graph" in header.roles:
            self._rows["nodes"] = hold(self._node_batches(), scratch)
            return
        rows = hold(self._batches(header))
        self._rows["nodes"] = replace(rows, table=rows.table.combine_chunks())
        self._shared = SharedNodes(self._rows["nodes"], header.roles["node"])

    def _read_graphs(self, scratch: Path) -> None:
        header = self._headers["graphs"]
        rows = hold(self._batches(header), scratch)
        graph = self._graph_of(rows, header, add=False)
        unknown = graph < 0
        if unknown.any() and not self._options.where:
            if len(np.unique(graph)) <= len(self):  # With a graph that has no row, it may be a misspelling.
                rows.refuse(unknown, header.roles["graph"], "is not a graph of the edges table")
            self.notes.append(f"{header.sheet.title}: ignored {unknown.sum():,} rows whose graph has no edges.")
        known = replace(rows, table=rows.table.filter(~unknown))
        rows = sort_by_graph(known, graph[~unknown], self._graphs)
        self._rows["graphs"] = rows
        self._graph_rows = row_of_each(rows, header.roles["graph"], rows.graph, len(self))

    def _check_graph_twins(self) -> None:
        """Refuse a graph that two spellings of its name would cut in two."""
        if self._graphs is None:
            return
        twins = find_twins(self._graphs.texts)
        if "graphs" in self._rows:
            twins = twins[(self._graph_rows[twins] < 0).any(axis=1)]
        if len(twins):
            title = self._headers["edges"].sheet.title
            fix = "Spell them alike or, if they are two graphs, list both in the graphs table."
            raise InputError(f"{title}: {' and '.join(map(self._title, twins[0]))} look like one. {fix}")

    def _settle_rewards(self) -> Sense | None:
        readers = {}
        senses = set()
        for table, header in self._headers.items():
            if header.sense:
                senses.add(header.sense)
                readers[table] = Survey(self._rows[table], header.roles[header.sense]).as_numbers()
                if self._options.rewards == "optional":  # Otherwise `parts` refuses them, and one reading is saved.
                    for batch in self._rows[table].batches():
                        _read_rewards(batch, readers[table], header, self._options.partial)
        self._rewards = readers
        if len(senses) == 2:
            self.notes.append("One table has rewards and the other costs: results are rewards less costs.")
        if not senses:
            return None
        return "reward" if "reward" in senses else "cost"

    def _read_split(self) -> np.ndarray | None:
        stating = [header for header in self._headers.values() if "split" in header.roles]
        if not stating:
            return None
        split = np.full(len(self), -1, dtype=np.int8)
        for header in stating:
            for batch in self._rows[header.table].batches():
                _record_splits(split, batch, header.roles["split"])
        if split.min() < 0:
            raise InputError(f"{stating[-1].sheet.title}: {self._title(int(split.argmin()))} has no split.")
        return split

    def parts(self, spelt: bool = True) -> Iterator[Packed]:
        """Every graph, in order of first appearance. Unless they are to be `spelt`, ids may stay whole numbers."""
        ptr = pointers(self._edge_counts)
        edges_in_part = max(1, PART_CELLS // min(self._rows["edges"].table.num_columns, _COUNTED_COLUMNS))
        _, firsts = np.unique(ptr[:-1] // edges_in_part, return_index=True)
        bounds = np.append(firsts, len(self))
        edge_parts = merge_by_graph(self._rows["edges"], bounds)
        node_parts: Iterator[Rows | None] = repeat(None)
        if "nodes" in self._rows and self._shared is None:
            node_parts = merge_by_graph(self._rows["nodes"], bounds)
        for (first, last), edges, nodes in zip(pairwise(bounds.tolist()), edge_parts, node_parts, strict=False):
            try:
                part = pack(self._raw(slice(first, last), edges, nodes))
            except GraphError as error:
                first_edge = ptr[first + error.graph] - ptr[first]
                blamed = [edges.row(first_edge + edge) for edge in error.edges[:12]]
                place = edges.sheet.place(*blamed) if blamed else edges.sheet.title
                raise InputError(f"{place}: {error}") from None
            yield part.with_values(node_name=as_text(part.node_name)) if spelt else part
        if self._shared is not None:
            self._shared.check_used(self.notes)

    def _raw(self, graphs: slice, edges: Rows, node_rows: Rows | None) -> RawGraphs:
        """A run of graphs, from their rows of the edges table and, if it has a graph column, of the nodes table."""
        header = self._headers["edges"]
        columns = [edges.filled(header.roles[role]) for role in ("source", "target")]
        bounds = [pointers(self._edge_counts[graphs])] * 2
        if node_rows is not None:
            columns.append(node_rows.filled(self._headers["nodes"].roles["node"]))
            bounds.append(node_rows.graph.searchsorted(np.arange(graphs.start, graphs.stop + 1)))
        nodes = number_ids(columns, bounds)
        raw = RawGraphs(nodes.counts, self._edge_counts[graphs], nodes.numbers[0], nodes.numbers[1], self.schema)
        raw.partial = self._options.partial
        raw.node_name = nodes.names
        raw.edge_features = self._features["edges"](edges)
        if self._graphs is not None:
            raw.graph_name = self._graphs.texts[graphs]
        if "edges" in self._rewards:
            raw.edge_reward = _read_rewards(edges, self._rewards["edges"], header, self._options.partial)
        if "graphs" in self._rows:
            raw.graph_features = self._features["graphs"](_taken(self._rows["graphs"], self._graph_rows[graphs]))
        found = np.full(len(nodes.names), -1)
        if self._shared is not None:
            present, found = self._shared.find(as_text(nodes.names))
            self._describe_nodes(raw, _taken(self._rows["nodes"], present), found)
        elif node_rows is not None:
            found = self._describe_own_nodes(raw, node_rows, nodes, bounds)
        twins = check_node_twins(raw, nodes.names, found >= 0)
        if twins is not None and not self._twins_noted:
            self.notes.append(f"{edges.sheet.title}: {twins}")
            self._twins_noted = True
        return raw

    def _describe_nodes(self, raw: RawGraphs, rows: Rows, found: np.ndarray) -> None:
        """Give each node what its row, `found`, says of it."""
        header = self._headers["nodes"]
        raw.node_features = spread(self._features["nodes"](rows), found, np.nan)
        if "nodes" in self._rewards:
            raw.node_reward = spread(
                _read_rewards(rows, self._rewards["nodes"], header, self._options.partial), found, 0.0
            )
        for role in ("start", "end"):
            if role in header.roles:
                marks = read_words(rows, header.roles[role], MARKS, "1 or 0, true or false, yes or no")
                setattr(raw, role, spread(marks, found, -1))

    def _describe_own_nodes(self, raw: RawGraphs, rows: Rows, nodes: Numbered, bounds: list[np.ndarray]) -> np.ndarray:
        """Describe the nodes by a table with a graph column, and return each node's row of it, or -1."""
        column = self._headers["nodes"].roles["node"]
        ptr = pointers(nodes.counts)
        firsts = [ptr[:-1].repeat(np.diff(own)) for own in bounds]  # of each cell's graph
        source, target, listed = map(np.add, nodes.numbers, firsts, strict=False)
        found = row_of_each(rows, column, listed, ptr[-1])
        self._describe_nodes(raw, rows, found)
        alone = np.ones(ptr[-1], dtype=bool)
        alone[source] = False
        alone[target] = False
        # By default a node with no edges would be a whole path, and is more likely a misspelling. Marks settle it.
        start, end = (np.full(len(rows), -1) if marks is None else marks[listed] for marks in (raw.start, raw.end))
        meant = (np.minimum(start, end) == 1) | (np.maximum(start, end) == 0)
        fix = "Correct or remove the row, or mark it both start and end if it is a path by itself"
        rows.refuse(alone[listed] & ~meant, column, f"is in no edge. {fix}")
        return found


@kernel
def _add_counts(graph: np.ndarray, counts: np.ndarray) -> None:
    """`counts += np.bincount(graph)`, which is slow where equal numbers follow each other."""
    first = 0
    for row in range(1, len(graph) + 1):
        if row == len(graph) or graph[row] != graph[first]:
            counts[graph[first]] += row - first
            first = row


def _record_splits(split: np.ndarray, rows: Rows, column: int) -> None:
    """Put in `split` [G] what the rows state of their graphs, and refuse one that contradicts it."""
    stated = read_splits(rows, column)
    graph = rows.graph
    new = (stated >= 0) & (split[graph] < 0)
    split[graph[new][::-1]] = stated[new][::-1]  # Backwards, so that a graph's first row wins.
    differs = (stated >= 0) & (stated != split[graph])
    if differs.any():
        other = SPLITS[split[graph[differs][0]]]
        rows.refuse(differs, column, f"puts the graph in two splits: it is also in {other}")


def _taken(rows: Rows, positions: np.ndarray) -> Rows:
    """The rows at these positions, and an empty row for -1."""
    first = positions.min(where=positions >= 0, initial=len(rows))
    window = rows.table.slice(first, max(0, positions.max(initial=0) + 1 - first))
    return replace(rows, table=window.take(pa.array(positions - first, mask=positions < 0)))


def _read_rewards(rows: Rows, numbers: Numbers, header: Header, partial: bool) -> np.ndarray:
    values = numbers(rows)
    problem = f"is not a {header.sense}: every row needs a finite number"
    rows.refuse(np.isinf(values), numbers.column, problem)
    if not partial:
        rows.refuse(
            np.isnan(values), numbers.column, f"{problem}. If it was not observed, train with --data.partial true"
        )
    if header.sense == "cost":
        np.subtract(0.0, values, out=values)  # Negating would give -0.
    return values
