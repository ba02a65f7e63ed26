"""Time the `oass` package from logits to their gradient, in two ways.

"shipped" is how the package trains, with a tensor for each node. "fused" keeps only its `calculate_gradient`, and
does the softmax and the backward pass around it in one tensor operation each.
"""

from collections.abc import Callable

import numpy as np
import torch
from exchange import median_seconds, serve
from oass.AlgorithmicTrading import TrainerOASS
from oass.ShortestPath import EdgeProbModel

from oass import GradientCalculator, StaticDirectedAcyclicGraph

Ways = dict[str, Callable[[], np.ndarray]]


def trellises(logits: np.ndarray, edge_reward: np.ndarray, node_reward: np.ndarray) -> Ways:
    """The package's trading graph, a whole batch in one sweep. Shapes are [G, steps, 3, 3], and [G, steps, 3]."""
    count, steps = logits.shape[:2]
    scores = torch.from_numpy(logits).requires_grad_()
    on_nodes = np.ascontiguousarray(node_reward.reshape(count, -1).T)
    on_edges = np.ascontiguousarray(np.moveaxis(edge_reward.reshape(count, -1, 3), 0, -1))
    trainer = TrainerOASS(0, steps, steps, device=torch.device("cpu"))
    trainer.calculate_reward = lambda *_: (torch.from_numpy(on_nodes), torch.from_numpy(on_edges))
    optimizer = torch.optim.SGD([scores], lr=0.0)
    optimizer.step = lambda: None  # The job ends at the gradient.

    def shipped() -> np.ndarray:
        trainer.train_epoch(torch.nn.Softmax(-1), [(scores, None, None)], optimizer)
        return scores.grad.numpy()

    def fused() -> np.ndarray:
        policy = scores.reshape(count, -1, 3).movedim(0, -1).softmax(1)
        _, slopes = trainer.gradient_calculator.calculate_gradient(
            trainer.G, policy.detach().numpy(), on_nodes, on_edges
        )
        slope = torch.from_numpy(np.stack([*slopes[:-3], *np.zeros((3, 3, count))], dtype=np.float32))
        return torch.autograd.grad(policy, scores, -slope)[0].numpy()

    return {"shipped": shipped, "fused": fused}


def one_dag(edges: np.ndarray, logits: np.ndarray, edge_reward: np.ndarray, node_reward: np.ndarray) -> Ways:
    """One graph whose `edges` [2, E] are sorted by source."""
    graph, calculator = StaticDirectedAcyclicGraph(), GradientCalculator()
    for node in range(len(node_reward)):
        graph.add_node(node)
    for source, target in edges.T.tolist():
        graph.add_edge(source, target)
    model = EdgeProbModel(graph)
    scores = model.edge_embedding = torch.nn.Parameter(torch.from_numpy(logits))
    rewards = [edge_reward[first:last] for first, last in model.section]
    sources = torch.from_numpy(edges[0])

    def slopes(policy: list[np.ndarray]) -> list[np.ndarray]:
        return calculator.calculate_gradient(graph, [p[:, None] for p in policy], node_reward, rewards)[1]

    def shipped() -> np.ndarray:
        policy = model()
        pairs = zip(policy, slopes([p.detach().numpy() for p in policy]), strict=True)
        loss = -sum((p * torch.from_numpy(slope[:, 0])).sum() for p, slope in pairs if len(p))
        return torch.autograd.grad(loss, scores)[0].numpy()

    def fused() -> np.ndarray:
        weight = scores.exp()
        policy = weight / torch.zeros(graph.n).index_add(0, sources, weight)[sources]
        flat = policy.detach().numpy()
        slope = np.concatenate([s.ravel() for s in slopes([flat[first:last] for first, last in model.section])])
        return torch.autograd.grad(policy, scores, -torch.from_numpy(slope).float())[0].numpy()

    return {"shipped": shipped, "fused": fused}


def dags(
    edge_ptr: np.ndarray, edges: np.ndarray, logits: np.ndarray, edge_reward: np.ndarray, node_reward: np.ndarray
) -> Ways:
    """Graphs of different shapes, end to end. The package batches one shape only, so they take turns."""
    spans = map(slice, edge_ptr, edge_ptr[1:], strict=False)
    each = [one_dag(edges[:, s], logits[s], edge_reward[s], nodes) for s, nodes in zip(spans, node_reward, strict=True)]
    return {way: lambda way=way: np.concatenate([graph[way]() for graph in each]) for way in each[0]}


def job(way: str, seconds: float, **graphs: np.ndarray) -> dict:
    ways = dags(**graphs) if "edges" in graphs else trellises(**graphs)
    return {"seconds": median_seconds(ways[way], seconds, least=3), "gradient": ways[way]()}


if __name__ == "__main__":
    serve(job)
