"""The exact optimum of every graph in a file, with no model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, Ranked, best_paths, path_rewards
from dagplan.core.ranking import check_top, top_paths
from dagplan.core.schema import Sense
from dagplan.tables.assemble import Assembly
from dagplan.tables.cache import cache_root
from dagplan.tables.layout import Options
from dagplan.tables.read import disk_faults
from dagplan.tables.rows import Where, wanted_texts
from dagplan.tables.write import PathLike, check_table_output, paths_table, write_tables

ROWS_AT_ONCE = 5_000_000


@dataclass(frozen=True)
class Solved:
    graphs: int
    optimum: float  # the mean over the graphs, as a reward or a cost
    sense: Sense
    notes: tuple[str, ...] = ()


def solve_file(
    path: PathLike,
    out: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    cache_dir: PathLike | None = None,
    *,
    encoding: str | None = None,
    where: Where | None = None,
    top: int | None = None,
) -> Solved:
    """Write the best path of every graph, or its `top` best, to `out`, or print them.

    Each run of graphs is solved as it is assembled, so nothing is cached: `cache_dir` only holds a large file's rows
    while they are sorted.
    """
    check_top(top)
    root = cache_root(cache_dir)
    options = Options(
        features=(), columns=dict(columns or {}), splits=False, encoding=encoding, where=wanted_texts(where)
    )
    check_table_output(out, [path])
    with disk_faults(root):
        assembly = Assembly(path, options, root)
    totals: list[float] = []

    def tables() -> Iterator[pa.Table]:
        for part in assembly.parts(spelt=False):
            for graphs, paths in _solved(part, top):
                totals.append(path_rewards(graphs, paths)[paths.rank == 1].sum())
                yield paths_table(graphs, paths)

    write_tables(tables(), out, [path])
    mean = assembly.schema.sign * math.fsum(totals) / len(assembly) + 0.0  # The sum turns -0 into 0.
    return Solved(len(assembly), mean, assembly.schema.sense or "reward", tuple(assembly.notes))


def _solved(part: Packed, top: int | None) -> Iterator[tuple[Packed, Paths | Ranked]]:
    if top is None:
        yield part, best_paths(part)
        return
    for graphs in part.chunks(ROWS_AT_ONCE // min(top, ROWS_AT_ONCE)):  # Each edge may be on every path.
        yield graphs, top_paths(graphs, graphs.reward, top)
