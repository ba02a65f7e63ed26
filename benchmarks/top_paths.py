"""The K best paths beside networkx's `shortest_simple_paths`, in CPU time on one thread.

Each gets one graph at a time, already loaded in its own type, and returns lists of nodes. Their costs must agree.
"""

import statistics
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import harness
import networkx as nx
import numpy as np
import torch

import dagplan


def as_networkx(dag: dagplan.DAG) -> tuple[nx.DiGraph, int]:
    """The graph, and its end. It has one start, node 0, and no parallel edges."""
    costs = -(dag.edge_reward + dag.node_reward[dag.edge_index[1]])
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(zip(*dag.edge_index.tolist(), costs.tolist(), strict=True), "cost")
    (end,) = (node for node, degree in graph.out_degree if degree == 0)
    return graph, end


def grid(side: int, rng: np.random.Generator) -> dagplan.DAG:
    """From corner to corner, going right or down."""
    node = np.arange(side * side).reshape(side, side)
    source = np.concatenate([node[:, :-1], node[:-1]], axis=None)
    target = np.concatenate([node[:, 1:], node[1:]], axis=None)
    return dagplan.DAG([source, target], edge_cost=rng.uniform(1, 2, len(source)))


def seconds(job: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return statistics.median(times)


def compare(dag: dagplan.DAG, top: int, repeats: int) -> list[float]:
    """Seconds for networkx, for us, and for us when handed the networkx graph."""
    graph, end = as_networkx(dag)

    def theirs() -> list[list[int]]:
        return list(islice(nx.shortest_simple_paths(graph, 0, end, "cost"), top))

    costs = [nx.path_weight(graph, nodes, "cost") for nodes in theirs()]
    np.testing.assert_allclose([path.cost for path in dagplan.solve(dag, top=top)], costs)
    jobs = [theirs, lambda: dagplan.solve(dag, top=top), lambda: dagplan.solve(graph, top=top)]
    return [seconds(job, repeats) for job in jobs]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--trips", type=Path, default=harness.HERE.parents[1] / "shared/data/la-trips")
    parser.add_argument("--top", type=int, default=10)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    jobs = {"10 by 10 grids": [grid(10, rng) for _ in range(10)], "A 40 by 40 grid": [grid(40, rng)]}
    if options.trips.exists():
        trips = dagplan.read_dags(options.trips)
        jobs = {"100 of la-trips": [trips[int(at)] for at in rng.choice(len(trips), 100, replace=False)]} | jobs

    rows = []
    for name, dags in jobs.items():
        theirs, *ours = np.mean([compare(dag, options.top, repeats=5) for dag in dags], axis=0)
        edges = statistics.fmean(dag.num_edges for dag in dags)
        cells = [f"{1000 * each:.2f} ({theirs / each:,.0f}x)" for each in ours]
        rows.append([name, f"{edges:,.0f}", f"{1000 * theirs:.1f}", *cells])
    print(
        harness.table(
            ["Graphs", "Edges in each", "networkx, ms", "`solve(dag)`, ms", "`solve(networkx graph)`, ms"], rows
        )
    )


if __name__ == "__main__":
    main()
