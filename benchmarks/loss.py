"""Time `dagplan.oass_loss` beside the `oass` package, from logits to their gradient, on one thread.

Both get the same inputs, their gradients must agree, and neither is timed while it builds its graphs.
"""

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
    def on(edges: np.ndarray, rng: np.random.Generator) -> "Graph":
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


def time_ours(graphs: list[Graph], seconds: float) -> tuple[float, np.ndarray]:
    """Seconds a call, and the gradient in the order that the edges were given."""
    dags = [dagplan.DAG(graph.edges, edge_reward=graph.edge_reward, node_reward=graph.node_reward) for graph in graphs]
    batch = Batch.from_data_list(dags)
    # An edge that dagplan adds, from a root to each of several starts, has row -1; its logit affects no other edge.
    logits = np.concatenate([graph.logits[dag.edge_row.numpy()] for graph, dag in zip(graphs, dags, strict=True)])
    scores = torch.from_numpy(logits).requires_grad_()

    def gradient() -> torch.Tensor:
        return torch.autograd.grad(dagplan.oass_loss(scores, batch), scores)[0]

    parts = zip(gradient().split([dag.num_edges for dag in dags]), dags, strict=True)
    given = [part[dag.edge_row.argsort()[(dag.edge_row < 0).sum() :]] for part, dag in parts]
    return median_seconds(gradient, seconds), torch.cat(given).numpy()


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=0.4, help="how long to repeat each timing")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    jobs = {
        "32 trellises, 240 by 3": trellises(rng, 32),
        "256 trellises, 240 by 3": trellises(rng, 256),
        "64 different DAGs, 100 nodes": different_dags(rng, 64),
    }
    rows = []
    for name, (graphs, inputs) in jobs.items():
        rounds = []
        for _ in range(3):  # The two take turns, and each keeps its best time.
            peer = harness.run_peer(args.peers, "oass_loss.py", seconds=args.seconds, **inputs)
            ours, gradient = time_ours(graphs, args.seconds)
            rounds.append([ours, *peer["seconds"].values()])
        ours, *others = np.min(rounds, axis=0)
        for theirs in peer["gradients"]:
            theirs = theirs[:, :-1].ravel() if theirs.ndim > 1 else theirs
            np.testing.assert_allclose(gradient, theirs, atol=1e-4)
        versus = [cell for t in others for cell in (f"{1000 * t:.1f}", f"{t / ours:,.0f}x")]
        rows.append([name, f"{len(gradient):,}", f"{1000 * ours:.3f}", *versus])
    header = ["Job", "Edges", "dagplan, ms", "`oass` as shipped, ms", "Ratio", "`oass` fused by hand, ms", "Ratio"]
    print(harness.table(header, rows))


if __name__ == "__main__":
    main()
