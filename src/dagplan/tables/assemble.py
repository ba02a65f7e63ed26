"""From the edges, nodes and graphs tables to packed graphs, a run of graphs at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dagplan.core.build import GraphError, RawGraphs, check_size, pack
from dagplan.core.errors import InputError
from dagplan.core.packed import Packed, pointers
from dagplan.core.schema import MARKS, SPLITS, Schema, Sense
from dagplan.tables.cells import Numbers, Survey, read_words
from dagplan.tables.features import Features
from dagplan.tables.labels import Labels
from dagplan.tables.layout import Layout, Options, lay_out
from dagplan.tables.nodes import Nodes, lookalike, number_nodes, row_of_each, spread
from dagplan.tables.rows import Rows, hold, merge_by_graph, quoted, read_rows, sort_by_graph

PART_CELLS = 2_000_000  # of the edges table in one run of graphs
_SPLITS = {word: i for i, word in enumerate(SPLITS)} | {"training": 0, "valid": 1, "validation": 1, "testing": 2}


class Assembly:
    """A source, read through once. `parts` then yields its graphs; `notes` is complete when that has finished."""

    def __init__(self, source: Any, options: Options, scratch: Path) -> None:
        self.notes: list[str] = []
        self._options = options
        self._layouts = lay_out(source, options, self.notes)
        self._graphs = Labels() if "graph" in self._layouts["edges"].roles else None
        self._edge_counts = np.zeros(1, dtype=np.int64)
        self._rows = {"edges": hold(self._edge_batches(), scratch)}
        self._edge_counts = np.trim_zeros(self._edge_counts, "b")
        if not len(self._edge_counts):
            raise InputError(f"{self._layouts['edges'].sheet.title} has no rows.")
        self._shared: tuple[Labels, np.ndarray] | None = None
        if "nodes" in self._layouts:
            self._read_nodes(scratch)
        if "graphs" in self._layouts:
            self._read_graphs(scratch)
        self._rewards: dict[str, Numbers] = {}
        sense = self._unless_optional(self._settle_rewards, "rewards")
        self.split = self._unless_optional(self._read_split, "splits") if options.splits else None
        self._features = {
            table: Features(rows, self._layouts[table].features, self.notes) for table, rows in self._rows.items()
        }
        columns: dict[str, Any] = {table[:-1]: features.columns for table, features in self._features.items()}
        self.schema = Schema(**columns, sense=sense)

    def _unless_optional(self, settle: Any, what: str) -> Any:
        """Predicting needs neither rewards nor splits, so there a fault in them is only a note."""
        try:
            return settle()
        except InputError as error:
            if self._options.rewards != "optional":
                raise
            self.notes.append(f"Ignored the {what}. {error}")
            return None

    @staticmethod
    def _batches(layout: Layout) -> Iterator[Rows]:
        ids = [layout.roles[role] for role in ("graph", "source", "target", "node") if role in layout.roles]
        return read_rows(layout.sheet, [*layout.roles.values(), *(f.position for f in layout.features)], ids)

    def _graph_of(self, batch: Rows, layout: Layout, add: bool) -> np.ndarray:
        if self._graphs is None:
            return np.zeros(len(batch), dtype=np.int32)
        return self._graphs.number(batch.names(layout.roles["graph"]), add=add)

    def _title(self, graph: int) -> str:
        return "the graph" if self._graphs is None else f"graph {quoted(self._graphs.texts[graph].as_py())}"

    def _edge_batches(self) -> Iterator[Rows]:
        layout = self._layouts["edges"]
        for batch in self._batches(layout):
            graph = self._graph_of(batch, layout, add=True)
            if len(graph):
                first, last = graph.min(), graph.max() + 1
                if last > len(self._edge_counts):
                    self._edge_counts = np.pad(self._edge_counts, (0, last))
                self._edge_counts[first:last] += np.bincount(graph - first)
                largest = int(first + self._edge_counts[first:last].argmax())
                check_size(f"{layout.sheet.title}: so far {self._title(largest)}", 0, self._edge_counts[largest])
            if self._graphs is not None:  # Their numbers take a quarter of the room.
                batch = replace(batch, table=batch.table.drop_columns(str(layout.roles["graph"])))
            yield sort_by_graph(batch, graph, self._graphs)

    def _node_batches(self) -> Iterator[Rows]:
        layout = self._layouts["nodes"]
        for batch in self._batches(layout):
            graph = self._graph_of(batch, layout, add=False)
            batch.refuse(graph < 0, layout.roles.get("graph", 0), "is not a graph of the edges table")
            yield sort_by_graph(batch, graph, self._graphs)

    def _read_nodes(self, scratch: Path) -> None:
        layout = self._layouts["nodes"]
        if self._graphs is None or "graph" in layout.roles:
            self._rows["nodes"] = hold(self._node_batches(), scratch)
            return
        rows = hold(self._batches(layout))
        rows = self._rows["nodes"] = replace(rows, table=rows.table.combine_chunks())
        labels = Labels()
        node = labels.number(lookalike(rows.names(layout.roles["node"]).combine_chunks()), add=True)
        row_of_each(rows, layout.roles["node"], node, len(labels))
        self._shared = labels, np.zeros(len(rows), dtype=bool)  # the nodes, and whether any graph has each

    def _read_graphs(self, scratch: Path) -> None:
        layout, graphs = self._layouts["graphs"], len(self._edge_counts)
        rows = hold(self._batches(layout), scratch)
        graph = self._graph_of(rows, layout, add=False)
        if (unknown := graph < 0).any():
            problem = "is not a graph of the edges table"
            if len(np.unique(graph)) <= graphs:  # With a graph that has no row, it may be a misspelling.
                rows.refuse(unknown, layout.roles["graph"], problem)
            self.notes.append(f"{layout.sheet.title}: ignored {unknown.sum():,} rows whose graph has no edges.")
        known = replace(rows, table=rows.table.filter(~unknown))
        self._rows["graphs"] = rows = sort_by_graph(known, graph[~unknown], self._graphs)
        self._graph_rows = row_of_each(rows, layout.roles["graph"], rows.graph, graphs)

    def _settle_rewards(self) -> Sense | None:
        readers, senses = {}, set()
        for table, layout in self._layouts.items():
            if layout.sense:
                senses.add(layout.sense)
                readers[table] = Survey(self._rows[table], layout.roles[layout.sense]).as_numbers()
                if self._options.rewards == "optional":  # Otherwise `parts` refuses them, and one reading is saved.
                    for batch in self._rows[table].batches():
                        _read_rewards(batch, readers[table], layout)
        self._rewards = readers
        if len(senses) == 2:
            self.notes.append("One table has rewards and the other costs: results are rewards less costs.")
        return "reward" if "reward" in senses else "cost" if senses else None

    def _read_split(self) -> np.ndarray | None:
        split = np.full(len(self._edge_counts), -1, dtype=np.int8)
        stating = [layout for layout in self._layouts.values() if "split" in layout.roles]
        for layout in stating:
            column = layout.roles["split"]
            for batch in self._rows[layout.table].batches():
                stated, graph = read_words(batch, column, _SPLITS, "train, val or test"), batch.graph
                first = (stated >= 0) & (split[graph] < 0)
                split[graph[first][::-1]] = stated[first][::-1]
                if (differs := (stated >= 0) & (stated != split[graph])).any():
                    other = SPLITS[split[graph[differs][0]]]
                    batch.refuse(differs, column, f"puts the graph in two splits: it is also in {other}")
        if stating and split.min() < 0:
            raise InputError(f"{stating[-1].sheet.title}: {self._title(int(split.argmin()))} has no split.")
        return split if stating else None

    def parts(self) -> Iterator[Packed]:
        """Every graph, in order of first appearance."""
        ptr = pointers(self._edge_counts)
        size = max(1, PART_CELLS // self._rows["edges"].table.num_columns)
        bounds = np.append(np.unique(ptr[:-1] // size, return_index=True)[1], len(self._edge_counts))
        own_nodes = "nodes" in self._rows and self._shared is None
        node_parts = merge_by_graph(self._rows["nodes"], bounds) if own_nodes else repeat(None)
        edge_parts = merge_by_graph(self._rows["edges"], bounds)
        for (first, last), edges, nodes in zip(pairwise(bounds.tolist()), edge_parts, node_parts, strict=False):
            try:
                yield pack(self._raw(slice(first, last), edges, nodes))
            except GraphError as error:
                blamed = [edges.row(ptr[first + error.graph] - ptr[first] + edge) for edge in error.edges[:12]]
                raise InputError(f"{edges.sheet.place(*blamed) if blamed else edges.sheet.title}: {error}") from None
        if self._shared is not None and not (used := self._shared[1]).all():
            rows, column = self._rows["nodes"], self._layouts["nodes"].roles["node"]
            fault = rows.fault(int(used.argmin()), column, "is in no edge")
            if not used.any():
                raise InputError(f"{fault} Nor is any other node of this table.")
            self.notes.append(f"Ignored {len(used) - used.sum():,} rows of nodes. The first: {fault}")

    def _raw(self, graphs: slice, edges: Rows, rows: Rows | None) -> RawGraphs:
        layout, graph = self._layouts["edges"], edges.graph - graphs.start
        columns = [(edges.names(layout.roles[role]), graph) for role in ("source", "target")]
        if rows is not None:
            columns.append((rows.names(self._layouts["nodes"].roles["node"]), rows.graph - graphs.start))
        nodes = number_nodes(columns, graphs.stop - graphs.start)
        raw = RawGraphs(nodes.counts, self._edge_counts[graphs], nodes.numbers[0], nodes.numbers[1], self.schema)
        raw.node_name, raw.edge_features = nodes.names, self._features["edges"](edges)
        if self._graphs is not None:
            raw.graph_name = self._graphs.texts[graphs]
        if "edges" in self._rewards:
            raw.edge_reward = _read_rewards(edges, self._rewards["edges"], layout)
        if "graphs" in self._rows:
            raw.graph_features = self._features["graphs"](_taken(self._rows["graphs"], self._graph_rows[graphs]))
        if self._shared is not None:
            labels, used = self._shared
            found = labels.number(lookalike(nodes.names), add=False)
            present, found[found >= 0] = np.unique(found[found >= 0], return_inverse=True)
            used[present] = True
            self._describe_nodes(raw, _taken(self._rows["nodes"], present), found)
        elif rows is not None:
            self._describe_own_nodes(raw, rows, nodes, [graph for _, graph in columns])
        return raw

    def _describe_nodes(self, raw: RawGraphs, rows: Rows, found: np.ndarray) -> None:
        """Give each node what its row, `found`, says of it."""
        layout = self._layouts["nodes"]
        raw.node_features = spread(self._features["nodes"](rows), found, np.nan)
        if "nodes" in self._rewards:
            raw.node_reward = spread(_read_rewards(rows, self._rewards["nodes"], layout), found, 0.0)
        for role in ("start", "end"):
            if role in layout.roles:
                marks = read_words(rows, layout.roles[role], MARKS, "1 or 0, true or false, yes or no")
                setattr(raw, role, spread(marks, found, -1))

    def _describe_own_nodes(self, raw: RawGraphs, rows: Rows, nodes: Nodes, graphs: list[np.ndarray]) -> None:
        column, ptr = self._layouts["nodes"].roles["node"], pointers(nodes.counts)
        source, target, listed = (number + ptr[graph] for number, graph in zip(nodes.numbers, graphs, strict=True))
        self._describe_nodes(raw, rows, row_of_each(rows, column, listed, ptr[-1]))
        alone = np.ones(ptr[-1], dtype=bool)
        alone[source] = alone[target] = False
        # By default a node with no edges would be a whole path, and is more likely a misspelling. Marks settle it.
        start, end = (np.full(len(rows), -1) if marks is None else marks[listed] for marks in (raw.start, raw.end))
        meant = (np.minimum(start, end) == 1) | (np.maximum(start, end) == 0)
        fix = "Correct or remove the row, or mark it both start and end if it is a path by itself"
        rows.refuse(alone[listed] & ~meant, column, f"is in no edge. {fix}")


def _taken(rows: Rows, positions: np.ndarray) -> Rows:
    """The rows at these positions, and an empty row for -1."""
    first = positions.min(where=positions >= 0, initial=len(rows))
    window = rows.table.slice(first, max(0, positions.max(initial=0) + 1 - first))
    return replace(rows, table=window.take(pa.array(positions - first, mask=positions < 0)))


def _read_rewards(rows: Rows, numbers: Numbers, layout: Layout) -> np.ndarray:
    values = numbers(rows)
    rows.refuse(~np.isfinite(values), numbers.column, f"is not a {layout.sense}: every row needs a finite number")
    return np.subtract(0.0, values, out=values) if layout.sense == "cost" else values
