"""How the time of each interface grows with ten times the input, and with the horizon. CPU seconds on one thread."""

import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fitting
import harness
import numpy as np
import pyarrow as pa
import pyarrow.csv
from peers.exchange import median_seconds

import dagplan
from dagplan.graph.dag import to_dag
from dagplan.tables.solve import solve_file

Table = dict[str, np.ndarray]


def with_costs(graph: np.ndarray, source: np.ndarray, target: np.ndarray, columns: int = 2) -> Table:
    """Half of the columns are known, and half local. The cost is a noisy sum of some of each."""
    rng = np.random.default_rng(0)
    features = rng.random((columns, len(graph))).round(3)
    names = [f"{'local' if i % 2 else 'known'}_{i}" for i in range(columns)]
    cost = features[:6].sum(axis=0) + rng.random(len(graph)).round(3)
    return {"graph": graph, "source": source, "target": target, "cost": cost} | dict(zip(names, features, strict=True))


def tiny_graphs(count: int) -> Table:
    return with_costs(np.arange(count).repeat(3), np.tile([0, 0, 1], count), np.tile([1, 2, 2], count))


def chain(nodes: int) -> Table:
    """Two parallel edges at each link, so that there is something to decide."""
    source = np.arange(nodes).repeat(2)
    return with_costs(np.zeros_like(source), source, source + 1)


def hub(edges: int) -> Table:
    """A start that leads to the hub, whose spokes meet again at the end."""
    spokes = np.arange(edges) + 3
    source = np.r_[0, 0, np.ones(edges, int), spokes]
    target = np.r_[1, 1, spokes, np.full(edges, 2)]
    return with_costs(np.zeros_like(source), source, target)


def layered(graphs: int, layers: int, width: int, degree: int, columns: int = 2) -> Table:
    """Each node leads to the one beside it in the next layer, and to some others there."""
    graph, layer, place, choice = np.indices((graphs, layers, width, degree)).reshape(4, -1)
    following = np.where(choice == 0, place, np.random.default_rng(1).integers(width, size=len(place)))
    return with_costs(graph, layer * width + place, (layer + 1) * width + following, columns)


def wide_table(columns: int) -> Table:
    return layered(200, 10, 4, 2, columns)


# Each is also made a tenth the size.
SIZES = {
    "tiny graphs": (tiny_graphs, 100_000),
    "nodes in a chain": (chain, 1_000_000),
    "out-edges of one node": (hub, 100_000),
    "feature columns": (wide_table, 2000),
}
WIDE_GRAPHS = {
    "60 layers of 20, 4 edges a node": (40, 60, 20, 4),
    "60 layers of 100, 3 edges a node": (10, 60, 100, 3),
}


def seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def interfaces(table: Table, horizon: int | str = 2, steps: int = 3) -> dict[str, float]:
    known = ",".join(name for name in table if name.startswith("known"))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges.csv")
        pyarrow.csv.write_csv(pa.table(table), path)
        out = f"{folder}/paths.csv"
        data = [f"--data.path={path}", f"--data.cache_dir={folder}"]
        view = [f"--data.horizon={horizon}", f"--data.known=[{known}]"]
        run = fitting.fit("--config=oass", *data, *view, f"--trainer.max_steps={steps}")
        trained = f"--pretrained={run.checkpoint}"
        os.environ["DAGPLAN_CACHE"] = f"{folder}/python"
        reading = seconds(lambda: dagplan.read_dags(path))
        model = dagplan.load_pretrained(run.checkpoint)
        dags = dagplan.read_dags(path)
        return {
            "`fit`": run.seconds,
            "`test`": fitting.command("test", trained, *data, "--data.split=all"),
            "`predict`": fitting.command("predict", trained, *data, f"--out={out}"),
            "`solve`": seconds(lambda: solve_file(path, out)),
            "`read_dags`": reading,
            "`plan`": seconds(lambda: model.plan(dags)),
        }


def in_turns(sides: dict[str, Callable[[], dict[str, float]]], rounds: int) -> dict[str, harness.Rounds]:
    """By interface, the times of all the sides."""
    times: dict[str, harness.Rounds] = defaultdict(lambda: harness.Rounds(defaultdict(list)))
    for _ in range(rounds):
        for side, measure in sides.items():
            for interface, taken in measure().items():
                times[interface].seconds[side].append(taken)
    return times


def cell(times: harness.Rounds, slower: str, faster: str) -> str:
    return f"{times.median(slower):.2f} s, {times.median_ratio(slower, faster):.1f}x"


def growth(rounds: int) -> str:
    rows = []
    for name, (shape, size) in SIZES.items():
        small = shape(size // 10)
        large = shape(size)
        times = in_turns({"small": partial(interfaces, small), "large": partial(interfaces, large)}, rounds)
        rows.append([f"{size:,} {name}", *(cell(each, "large", "small") for each in times.values())])
    return harness.table(["Input, and times as long as a tenth of it", *times], rows)


def horizons(rounds: int) -> str:
    rows = []
    for name, shape in WIDE_GRAPHS.items():
        table = layered(*shape)
        times = in_turns({str(far): partial(interfaces, table, far, steps=10) for far in (50, 2, "all")}, rounds)
        for other in ("2", "all"):
            rows.append([name, other, *(cell(times[each], "50", other) for each in ("`fit`", "`test`", "`plan`"))])
    return harness.table(["Horizon 50 on", "Times as long as horizon", "`fit`", "`test`", "`plan`"], rows)


def start_up() -> str:
    def whole(*words: object) -> str:
        times = [harness.process_seconds(sys.executable, "-m", "dagplan", *words) for _ in range(5)]
        return f"{np.median(times):.2f} s"

    model = dagplan.load_pretrained("oass-routing")
    trips = dagplan.TaskDataModule("routing").graphs("val")
    trip = to_dag(trips.take([np.argsort(np.diff(trips.edge_ptr))[len(trips) // 2]]))
    planning = median_seconds(lambda: model.plan(trip))
    rows = [
        ["`dagplan --help`", whole("--help")],
        ["`dagplan zoo`", whole("zoo")],
        ["`dagplan solve` on a small file", whole("solve", harness.TINY)],
        [f"`plan` on one trip of {trip.num_edges} edges", f"{1000 * planning:.2f} ms"],
    ]
    return harness.table(["Job", "Time"], rows)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    for horizon in (2, 50, "all"):  # loads the kernels
        interfaces(layered(4, 60, 20, 4), horizon, steps=1)
    print(growth(rounds), horizons(rounds), start_up(), sep="\n\n")


if __name__ == "__main__":
    main()
