"""Time `dagplan.oass_loss` beside the `oass` package, from logits to their gradient, on one thread.

Both get the same inputs, their gradients must agree, and neither is timed while it builds its graphs.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import harness
import numpy as np
import torch
from peers.exchange import median_seconds
from torch_geometric.data import Batch

import dagplan
from dagplan.core.packed import pointers


class Graph(NamedTuple):
    edges: np.ndarray  # [2, E], sorted by source
    logits: np.ndarray  # [E]
    edge_reward: np.ndarray  # [E]
    node_reward: np.ndarray  # [N]

    @staticmethod
    def on(edges: np.ndarray, rng: np.random.Generator) -> Graph:
        sizes = edges.shape[1], edges.shape[1], edges.max() + 1
        return Graph(edges, *(rng.standard_normal(size, dtype=np.float32) for size in sizes))


def trellises(rng: np.random.Generator, count: int, steps: int = 240) -> tuple[list[Graph], dict[str, Any]]:
    """The package's trading graph: every one of three states leads to every state of the next step."""
    step, state, following = np.indices((steps - 1, 3, 3)).reshape(3, -1)
    graphs = [Graph.on(np.stack([3 * step + state, 3 * step + 3 + following]), rng) for _ in range(count)]
    _, logits, edge_reward, node_reward = map(np.stack, zip(*graphs, strict=True))
    # The package keeps unused rows for the last step.
    logits, edge_reward = (np.pad(a, ((0, 0), (0, 9))).reshape(count, steps, 3, 3) for a in (logits, edge_reward))
    return graphs, {"logits": logits, "edge_reward": edge_reward, "node_reward": node_reward}


def different_dags(rng: np.random.Generator, count: int, nodes: int = 100) -> tuple[list[Graph], dict[str, Any]]:
    """A chain through all the nodes, and up to four more edges from each to random later ones."""
    graphs = []
    for _ in range(count):
        more = np.repeat(np.arange(nodes - 1), rng.integers(5, size=nodes - 1))
        edges = np.hstack([[np.arange(nodes - 1), np.arange(1, nodes)], [more, rng.integers(more + 1, nodes)]])
        graphs.append(Graph.on(np.unique(edges, axis=1), rng))
    joined = Graph(*map(np.hstack, zip(*graphs, strict=True)))._asdict()
    ptr = pointers([len(graph.logits) for graph in graphs])
    return graphs, joined | {"edge_ptr": ptr, "node_reward": joined["node_reward"].reshape(count, nodes)}


def our_job(graphs: list[Graph]) -> tuple[Callable[[], torch.Tensor], np.ndarray]:
    """The call to time, and its gradient in the order that the edges were given."""
    dags = [dagplan.DAG(graph.edges, edge_reward=graph.edge_reward, node_reward=graph.node_reward) for graph in graphs]
    batch = Batch.from_data_list(dags)
    # An edge that dagplan adds, from a root to each of several starts, has row -1; its logit affects no other edge.
    logits = np.concatenate([graph.logits[dag.edge_row.numpy()] for graph, dag in zip(graphs, dags, strict=True)])
    scores = torch.from_numpy(logits).requires_grad_()

    def gradient() -> torch.Tensor:
        return torch.autograd.grad(dagplan.oass_loss(scores, batch), scores)[0]

    parts = zip(gradient().split([dag.num_edges for dag in dags]), dags, strict=True)
    given = [part[dag.edge_row.argsort()[(dag.edge_row < 0).sum() :]] for part, dag in parts]
    return gradient, torch.cat(given).numpy()


def compare(graphs: list[Graph], inputs: dict[str, Any], args: argparse.Namespace) -> list[str]:
    """The cells of one row, after the job's name."""
    call, gradient = our_job(graphs)

    def time_peer(way: str) -> float:
        peer = harness.run_peer(args.peers, "oass_loss.py", way=way, seconds=args.seconds, **inputs)
        theirs = peer["gradient"]
        if theirs.ndim > 1:
            theirs = theirs[:, :-1].ravel()
        np.testing.assert_allclose(gradient, theirs, atol=1e-4)
        return peer["seconds"]

    sides = {
        "shipped": partial(time_peer, "shipped"),
        "ours": partial(median_seconds, call, args.seconds),
        "fused": partial(time_peer, "fused"),
    }
    rounds = harness.paired(sides, args.rounds)
    cells = [f"{len(gradient):,}", f"{1000 * rounds.median('ours'):.3f}"]
    for way in ("shipped", "fused"):
        cells += [f"{1000 * rounds.median(way):.1f}", rounds.ratio(way, "ours", ",.0f")]
    return cells


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=0.4, help="how long to repeat each timing")
    parser.add_argument("--rounds", type=int, default=5, help="how often the sides take turns")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    jobs = {
        "32 trellises, 240 by 3": trellises(rng, 32),
        "256 trellises, 240 by 3": trellises(rng, 256),
        "64 different DAGs, 100 nodes": different_dags(rng, 64),
    }
    rows = [[name, *compare(graphs, inputs, args)] for name, (graphs, inputs) in jobs.items()]
    header = ["Job", "Edges", "dagplan, ms", "`oass` as shipped, ms", "Ratio", "`oass` fused by hand, ms", "Ratio"]
    print(harness.table(header, rows))


if __name__ == "__main__":
    main()
