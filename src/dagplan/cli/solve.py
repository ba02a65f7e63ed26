"""`dagplan solve`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from dagplan.cli.simple import SimpleParser
from dagplan.core.errors import InputError
from dagplan.core.heap import keep_freed_memory

LARGE_BYTES = 32 << 20


def solve(args: Sequence[str]) -> None:
    parser = SimpleParser("solve")
    parser.add_argument("path", help="an edges file, a folder of tables, or the folder of a road network")
    parser.add_argument("--out", help="a CSV or Parquet file for the paths; by default they are printed")
    parser.add_argument("--top", type=int, metavar="K", help="write each graph's K best paths, with a rank column")
    parser.add_argument("--columns", "--data.columns", help="our names mapped to yours: '{source: from, cost: km}'")
    parser.add_argument("--where", "--data.where", help="read only the rows with these values: '{city: Leeds}'")
    parser.add_argument("--encoding", "--data.encoding", help="of text files that are not UTF-8, such as cp1252")
    parser.add_argument("--date_format", "--data.date_format", help="how a network's times are spelt, as for strptime")
    parser.add_argument("--cache_dir", "--data.cache_dir", help="where large tables are kept once prepared")
    options = parser.parse(args)

    from dagplan.tables.files import is_network
    from dagplan.tables.solve import solve_file

    columns = _mapping("--columns", options.columns, "{source: from, cost: minutes}")
    where = _mapping("--where", options.where, "{city: Leeds}")
    common = (options.path, options.out, columns, options.cache_dir)
    if not is_network(options.path):
        _reuse_memory(Path(options.path))
        solved = solve_file(*common, encoding=options.encoding, where=where, top=options.top)
    elif where or options.top is not None:
        raise InputError("--top and --where apply to tables of graphs, and this folder holds a road network.")
    else:
        from dagplan.roads.solve import solve_folder

        solved = solve_folder(*common, encoding=options.encoding, date_format=options.date_format)
    graphs = "1 graph: best" if solved.graphs == 1 else f"{solved.graphs:,} graphs: mean best"
    result = f"{graphs} {solved.sense} {solved.optimum:.10g}"
    print(*solved.notes, result, sep="\n", file=sys.stdout if options.out else sys.stderr)


def _reuse_memory(file: Path) -> None:
    """Page faults would be a sixth of a large file's time."""
    import pyarrow as pa

    if file.is_file() and file.stat().st_size > LARGE_BYTES:
        pa.set_memory_pool(pa.system_memory_pool())
        keep_freed_memory(4 * file.stat().st_size)


def _mapping(option: str, text: str | None, example: str) -> dict[str, str]:
    if not text:
        return {}
    import yaml  # Only here, for the start-up time.

    try:
        mapping = yaml.load(text, yaml.BaseLoader)  # which reads every scalar as text
    except yaml.YAMLError:
        mapping = None
    if not isinstance(mapping, dict) or not all(isinstance(name, str) for name in mapping.values()):
        raise InputError(f"{option} must look like '{example}', not {text!r}.")
    return mapping
