"""The OASS loss (Duan et al., CIKM 2022), for anyone's network."""

from functools import lru_cache

from torch import Tensor

from dagplan.core.coefficients import BASELINES, EXTRA_FUNCTIONS, Rule
from dagplan.core.errors import check_choice, check_range
from dagplan.graph.dag import DAG
from dagplan.sweeps.backend import backend_for
from dagplan.sweeps.tensors import check_per_edge


def oass_loss(
    logits: Tensor,
    batch: DAG,
    gamma: float = 1.0,
    baseline: str = "random",
    extra_function: str = "none",
    *,
    visit_weighting: bool = False,
    entropy: float = 0.0,
) -> Tensor:
    """L = - sum over u of w(u) [ sum over v of (q(u,v) - b(u)) f(pi(v|u)) + entropy H(pi(.|u)) ].

    pi is the softmax of `logits` over each node's out-edges, and q(u,v) = r(u,v) + gamma E(v). q, b and w are held
    constant. The sum runs over every graph, so a graph's gradient is the same alone and in a batch.

    Args:
        logits: [E], one for each column of `batch.edge_index`, on any device; -inf masks an edge.
        batch: A `DAG`, or a PyG `Batch` of them.
        gamma: The discount for each edge.
        baseline: b(u): "zero", "random" (the plain mean of q over u's out-edges) or "self" (E(u)).
        extra_function: f: "none" (p) or "log" (log p, whose gradient is taken as 1 / max(p, 0.01)).
        visit_weighting: Make w(u) the discounted visit probability instead of 1. With "none", the gradient is then
            exactly that of the expected return.
        entropy: The weight of the entropy bonus, in the units of the rewards.
    """
    rule = _rule(gamma, baseline, extra_function, visit_weighting, entropy)
    backend = backend_for(logits)
    graphs = backend.read(batch, logits)
    check_per_edge("logits", logits, len(graphs.edge_reward))
    return backend.oass_loss(logits, graphs, rule)


@lru_cache(maxsize=8)
def _rule(gamma: float, baseline: str, extra_function: str, visit_weighting: bool, entropy: float) -> Rule:
    check_loss_options(gamma, baseline, extra_function, entropy)
    return Rule(float(gamma), BASELINES.index(baseline), extra_function == "log", visit_weighting, float(entropy))


def check_loss_options(gamma: float, baseline: str, extra_function: str, entropy: float) -> None:
    check_choice("baseline", baseline, BASELINES)
    check_choice("extra_function", extra_function, EXTRA_FUNCTIONS)
    check_range(0, 1, gamma=gamma)
    check_range(0, entropy=entropy)
