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
from dagplan.tables.write import PathLike, paths_table, write_tables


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
) -> Solved:
    """Write the best path of every graph to `out`, or print them.

    Each run of graphs is solved as it is assembled, so nothing is cached: `cache_dir` only holds a large file's rows
    while they are sorted.
    """
    root, options = cache_root(cache_dir), Options((), dict(columns or {}), splits=False)
    totals: list[float] = []
    summary: list[Solved] = []

    def tables() -> Iterator[pa.Table]:
        with disk_faults(root):
            assembly, count = Assembly(path, options, root), 0
        for graphs in assembly.parts():
            paths = best_paths(graphs)
            totals.append(path_rewards(graphs, paths).sum())
            count += len(graphs)
            yield paths_table(graphs, paths)
        mean = assembly.schema.sign * math.fsum(totals) / count + 0.0
        summary.append(Solved(count, mean, assembly.schema.sense or "reward", tuple(assembly.notes)))

    write_tables(tables(), out, [path])
    return summary[0]
