"""Several paths for each graph, in a task's own table."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.packed import Packed, spans
from dagplan.core.paths import Paths, Ranked


def table_by_rank(table: Callable[[Packed, Paths], pa.Table], graphs: Packed, ranked: Ranked) -> pa.Table:
    """The rows that `table` gives for the paths of each rank, with a column `rank`: graph by graph, and best first."""
    parts = []
    by_rank = np.argsort(ranked.rank, kind="stable")
    for paths in np.split(by_rank, np.cumsum(np.bincount(ranked.rank))[1:-1]):
        owners = ranked.owner[paths]
        own = graphs if len(owners) == len(graphs) else graphs.take(owners)
        ptr, steps = spans(ranked.ptr[paths], ranked.ptr[paths + 1])
        shift = np.repeat(own.edge_ptr[:-1] - graphs.edge_ptr[owners], np.diff(ptr))
        rows = table(own, Paths(ptr, ranked.edges[steps] + shift))
        parts.append(rows.add_column(1, "rank", pa.array(np.full(len(rows), ranked.rank[paths[0]]))))
    rows = pa.concat_tables(parts)
    if "graph" not in rows.column_names:
        return rows
    return rows.take(pc.sort_indices(pc.index_in(rows["graph"], pc.unique(rows["graph"]))))
