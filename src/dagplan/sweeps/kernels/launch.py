"""Each kernel as a function of tensors, which sizes its grid and its results. Nothing here waits for the device."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from dagplan.core.coefficients import Rule
from dagplan.sweeps.kernels import coefficients, recurrences, reductions, replan
from dagplan.sweeps.levels import Levels

WARP = 32  # threads
MOST_WARPS = 8  # in a block
LOSS_WARPS = 4  # at least, since most of the loss is not bound to a level
FEW_EDGES = 4  # of a node, in a tile
FEW_NODES = 8  # of a level, in a tile
SCRATCH_PLACES = 2**23  # for re-planning, of 40 bytes each. If not all nodes fit, a thread takes several in turn.
COMPILER_OPTIONS = {"num_stages": 1, "enable_fp_fusion": True}  # With one stage, no load is issued an iteration early.


class Given(NamedTuple):
    """What the loss is a function of."""

    edge_reward: Tensor  # [E] float64
    node_reward: Tensor  # [N] float64
    logits: Tensor  # [E] float32 or float64


class Work(NamedTuple):
    """What the loss keeps between its passes, in float64."""

    reward: Tensor  # [E] an edge's and its target's
    policy: Tensor  # [E]
    log_policy: Tensor  # [E]
    value: Tensor  # [N]
    visits: Tensor  # [N]


class Scratch(NamedTuple):
    """[threads, window] what each deciding node keeps about the nodes that follow it."""

    seen_from: Tensor
    queue: Tensor  # the nodes in view, as they were found
    ordered: Tensor  # the same, sorted
    value: Tensor
    mass: Tensor


def optimum(levels: Levels, reward: Tensor, gamma: float) -> Tensor:
    """[..., N] from `reward` [..., E]. These functions take and give contiguous float64."""
    return _backward(levels, reward, reward, gamma, recurrences.q_value, reductions.maximum)


def expectation(levels: Levels, reward: Tensor, policy: Tensor, gamma: float) -> Tensor:
    return _backward(levels, reward, policy, gamma, recurrences.weighted_q, reductions.total)


def soft_optimum(levels: Levels, reward: Tensor) -> Tensor:
    return _backward(levels, reward, reward, 1.0, recurrences.q_value, reductions.log_sum_exp)


def _backward(levels: Levels, reward: Tensor, policy: Tensor, gamma: float, term: Any, reduce: Any) -> Tensor:
    value = reward.new_zeros(*reward.shape[:-1], levels.node_count)
    _by_level(recurrences.backward, levels, value, reward, policy, value, gamma, term, reduce)
    return value


def flow(levels: Levels, policy: Tensor, inflow: Tensor, gamma: float) -> Tensor:
    """[..., N] the mass that passes each node when `inflow` [..., N] is poured in and follows `policy` [..., E]."""
    mass = inflow.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
    _by_level(recurrences.flow, levels, mass, policy, mass, gamma)
    return mass


def loss_and_gradient(levels: Levels, given: Given, rule: Rule) -> tuple[Tensor, Tensor]:
    """The loss of `dagplan.oass_loss` and its gradient [E], both in the type of the logits."""
    gradient = torch.empty_like(given.logits)
    options = (rule.gamma, rule.entropy, rule.baseline, rule.log, bool(rule.visit_weighting))
    return _summed(coefficients.loss_and_gradient, levels, given, gradient, *options), gradient


def expected_regret(levels: Levels, given: Given) -> Tensor:
    return _summed(coefficients.expected_regret, levels, given)


def _summed(kernel: Any, levels: Levels, given: Given, *arguments: Any) -> Tensor:
    """The sum of a kernel's result for each graph, in the type of the logits."""
    edges = levels.edge_count
    nodes = levels.node_count
    graphs = levels.graph_count
    work = Work(*map(given.edge_reward.new_empty, (edges, edges, edges, nodes, nodes)))
    results = given.edge_reward.new_empty(graphs)
    run(kernel, (graphs,), levels.shape, nodes, given, work, results, *arguments, **_loss_tile(levels))
    return results.sum().to(given.logits.dtype)


def soft_replan(levels: Levels, tiers: Tensor, horizon: int, most: int, upstream: Tensor | None = None) -> Tensor:
    """[E] the re-planned values or, given `upstream` [E], the gradient [3, E] of its product with them."""
    # A plan's edges end at most one edge beyond the horizon.
    window = min(levels.largest_graph, (max(horizon, 0) + 1) * levels.longest_edge + 1)
    blocks = min(triton.cdiv(levels.node_count, WARP), max(1, SCRATCH_PLACES // (WARP * window)))
    size = (blocks * WARP, window)
    scratch = Scratch(
        seen_from=levels.shape.target.new_full(size, -1),
        queue=levels.shape.target.new_empty(size),
        ordered=levels.shape.target.new_empty(size),
        value=tiers.new_empty(size),
        mass=tiers.new_empty(size),
    )
    result = tiers.new_zeros(levels.edge_count if upstream is None else tiers.shape)
    arguments = (levels.node_count, levels.edge_count, tiers, horizon, most, scratch, window, upstream, result)
    run(replan.soft_replan, (blocks,), levels.shape, *arguments, NODES=WARP, EDGES=FEW_EDGES, num_warps=1)
    return result


def _by_level(kernel: Any, levels: Levels, per_node: Tensor, *arguments: Any) -> None:
    """A block for each graph and each copy in `per_node` [..., N]."""
    grid = (levels.graph_count, per_node.numel() // levels.node_count)
    run(kernel, grid, levels.shape, levels.node_count, levels.edge_count, *arguments, **_tile(levels))


def _tile(levels: Levels) -> dict[str, int]:
    """Any tile suits any graph. There are few to choose from, since each is compiled apart."""
    choosing = levels.shape.nodes.numel()
    narrow = choosing <= FEW_NODES * (levels.shape.level_ptr.numel() - 1)
    sparse = levels.edge_count <= 2 * FEW_EDGES * choosing
    nodes = FEW_NODES if narrow else WARP
    edges = FEW_EDGES if sparse else WARP
    return {"NODES": nodes, "EDGES": edges, "num_warps": min(nodes * edges // WARP, MOST_WARPS)}


def _loss_tile(levels: Levels) -> dict[str, int]:
    """A run has an edge for each thread. With more, the kernel runs out of registers."""
    tile = _tile(levels)
    warps = max(tile["num_warps"], LOSS_WARPS)
    return tile | {"RUN": warps * WARP // tile["EDGES"], "num_warps": warps}


def run(kernel: Any, grid: tuple[int, ...], shape: Any, *arguments: Any, **options: int) -> None:
    with torch.cuda.device_of(shape.target):
        kernel[grid](shape, *arguments, **COMPILER_OPTIONS, **options)
