"""Every interface on awkward shapes, each at two sizes so that growth shows. CPU seconds on one thread."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import fitting
import harness
import numpy as np
import pandas as pd
from peers.exchange import median_seconds

import dagplan
from dagplan.tables.solve import solve_file


def tiny_graphs(count: int) -> np.ndarray:
    return np.stack([np.arange(count).repeat(3), np.tile([0, 0, 1], count), np.tile([1, 2, 2], count)])


def chain(nodes: int) -> np.ndarray:
    """Two parallel edges at each link, so that there is something to decide."""
    return np.stack([np.zeros(2 * nodes, int), np.arange(nodes).repeat(2), np.arange(nodes).repeat(2) + 1])


def hub(edges: int) -> np.ndarray:
    """A start that leads to the hub, whose spokes meet again at the end."""
    spokes = np.arange(edges) + 3
    source, target = np.r_[0, 0, np.ones(edges, int), spokes], np.r_[1, 1, spokes, np.full(edges, 2)]
    return np.stack([np.zeros_like(source), source, target])


SHAPES = {"tiny graphs": (tiny_graphs, 100_000), "nodes in a chain": (chain, 1_000_000), "out-edges": (hub, 100_000)}


def seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def interfaces(edges: np.ndarray, method: str) -> dict[str, float]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(dict(zip(("graph", "source", "target"), edges, strict=True)))
    table["length"], table["live"] = rng.random((2, len(table))).round(3)
    with tempfile.TemporaryDirectory() as folder:
        table.assign(cost=table["length"] + table["live"]).to_csv(path := Path(folder, "edges.csv"), index=False)
        data, out = [f"--data.path={path}", f"--data.cache_dir={folder}"], f"--out={folder}/paths.csv"
        run = fitting.fit(
            f"--config={method}", *data, "--data.horizon=2", "--data.known=[length]", "--trainer.max_steps=3"
        )
        os.environ["DAGPLAN_CACHE"] = f"{folder}/python"
        reading = seconds(lambda: dagplan.read_dags(path))
        model, dags = dagplan.load_pretrained(run.checkpoint), dagplan.read_dags(path)
        return {
            "`fit`, 3 steps": run.seconds,
            "`test`": fitting.command("test", f"--pretrained={run.checkpoint}", *data, "--data.split=all"),
            "`predict`": fitting.command("predict", f"--pretrained={run.checkpoint}", *data, out),
            "`solve`": seconds(lambda: solve_file(path, f"{folder}/paths.csv")),
            "`read_dags`": reading,
            "`plan`": seconds(lambda: model.plan(dags)),
        }


def start_up() -> str:
    def whole(*words: object) -> str:
        return f"{min(harness.process_seconds(sys.executable, '-m', 'dagplan', *words) for _ in range(3)):.2f} s"

    model, trips = dagplan.load_pretrained("oass-routing"), dagplan.TaskDataModule("routing").graphs("val")
    trip = dagplan.graph.dag.to_dag(trips.take([np.argsort(np.diff(trips.edge_ptr))[len(trips) // 2]]))
    rows = [["`dagplan --help`", whole("--help")], ["`dagplan zoo`", whole("zoo")]]
    rows.append(["`dagplan solve` on a small file", whole("solve", harness.TINY)])
    planning = median_seconds(lambda: model.plan(trip))
    rows.append([f"`plan` on one trip of {trip.num_edges} edges", f"{1000 * planning:.2f} ms"])
    return harness.table(["Job", "Time"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="oass", choices=("oass", "vpn"))
    method = parser.parse_args().method
    interfaces(tiny_graphs(20), method)  # loads the kernels
    times = {"1 tiny graph": interfaces(tiny_graphs(1), method)}
    for name, (shape, size) in SHAPES.items():
        times |= {f"{n:,} {name}": interfaces(shape(n), method) for n in (size // 10, size)}
    rows = [[name, *(f"{value:.2f}" for value in row.values())] for name, row in times.items()]
    print(harness.table(["Input", *times["1 tiny graph"]], rows), start_up(), sep="\n\n")


if __name__ == "__main__":
    main()
