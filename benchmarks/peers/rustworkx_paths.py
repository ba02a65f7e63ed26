"""Best paths with rustworkx: from edge arrays, and with pandas from a CSV file."""

import sys

import numpy as np
import rustworkx
from exchange import median_seconds, serve


def best_path(nodes: int, source: list[int], target: list[int], reward: list[float]) -> tuple[list[int], float]:
    """Its longest path may begin and end anywhere, so the benchmark's rewards are positive."""
    graph = rustworkx.PyDiGraph(node_count_hint=nodes, edge_count_hint=len(source))
    graph.add_nodes_from(range(nodes))
    graph.add_edges_from(zip(source, target, reward, strict=True))
    path = list(rustworkx.dag_weighted_longest_path(graph, lambda _, __, paid: paid))
    return path, sum(max(graph.get_all_edge_data(u, v)) for u, v in zip(path, path[1:], strict=False))  # noqa: RUF007


def from_arrays(edges: np.ndarray, reward: np.ndarray) -> dict:
    def solve() -> float:
        return best_path(int(edges.max()) + 1, *edges.tolist(), reward.tolist())[1]

    return {"seconds": median_seconds(solve, least=3), "optimum": solve()}


def from_file(path: str, out: str) -> None:
    import pandas as pd

    table, rows = pd.read_csv(path, engine="pyarrow"), []
    for name, edges in table.groupby("graph", sort=False) if "graph" in table else [(0, table)]:
        ends, ids = pd.factorize(pd.concat([edges["source"], edges["target"]]))
        nodes, optimum = best_path(len(ids), *ends.reshape(2, -1).tolist(), edges["reward"].tolist())
        rows += [(name, node, optimum) for node in ids[nodes]]
    pd.DataFrame(rows, columns=["graph", "node", "optimum"]).to_csv(out, index=False)


if __name__ == "__main__":
    from_file(*sys.argv[2:]) if sys.argv[1] == "--csv" else serve(from_arrays)
