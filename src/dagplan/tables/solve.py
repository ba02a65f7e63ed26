"""The exact optimum of every graph in a file, with no model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from dagplan.core.paths import best_paths, path_rewards
from dagplan.core.schema import Sense
from dagplan.tables.assemble import Assembly
from dagplan.tables.cache import cache_root
from dagplan.tables.layout import Options
from dagplan.tables.read import disk_faults
from dagplan.tables.rows import Where, wanted_texts
from dagplan.tables.write import PathLike, check_output, check_table_name, paths_table, write_tables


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
) -> Solved:
    """Write the best path of every graph to `out`, or print them.

    Each run of graphs is solved as it is assembled, so nothing is cached: `cache_dir` only holds a large file's rows
    while they are sorted.
    """
    root = cache_root(cache_dir)
    options = Options(
        features=(), columns=dict(columns or {}), splits=False, encoding=encoding, where=wanted_texts(where)
    )
    check_output(out, [path])
    if out is not None:
        check_table_name(out)
    with disk_faults(root):
        assembly = Assembly(path, options, root)
    totals: list[float] = []

    def tables() -> Iterator[pa.Table]:
        for graphs in assembly.parts():
            paths = best_paths(graphs)
            totals.append(path_rewards(graphs, paths).sum())
            yield paths_table(graphs, paths)

    write_tables(tables(), out, [path])
    mean = assembly.schema.sign * math.fsum(totals) / len(assembly) + 0.0  # The sum turns -0 into 0.
    return Solved(len(assembly), mean, assembly.schema.sense or "reward", tuple(assembly.notes))
