"""Checking a model against its view."""

import copy
from typing import Any

import numpy as np
import torch
from torch import nn

from dagplan.data.base import DataModule
from dagplan.policy.base import Policy
from dagplan.policy.peeking import check_policy

GRAPHS = 3  # checked together, so that a leak between the graphs of a batch shows too
CANDIDATES = 16
MOST_EDGES = 20_000


def check_view(model: Any, data: DataModule, *, seed: int = 0) -> None:
    """Change what some decisions may not see, and raise `InputError`, naming the leak, if a score moves.

    It tries a sample of the nodes of a few of the graphs in `data`, with the model's weights as they are and shaken,
    in training mode too. The model may be untrained, and is left as it was.
    """
    if model.spec is None:
        model = copy.deepcopy(model)
        with torch.random.fork_rng(devices=[]):
            model.adapt(data)
    elif not data.version:
        data.open("predict", model.spec)
    _check(model.policy, data, seed)


def check_unless_trusted(policy: Policy, data: DataModule) -> None:
    """dagplan's own networks are checked by its tests. Any other is checked before it trains."""
    if not all(_is_ours(module) for module in policy.modules()):
        _check(policy, data, seed=0)


def _is_ours(module: nn.Module) -> bool:
    """torch's layers cannot leak but through the module that calls them. A subclass of ours can."""
    return type(module).__module__.partition(".")[0] in ("dagplan", "torch") or _is_aggregation(module)


def _is_aggregation(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch_geometric.nn.aggr")


def _check(policy: Policy, data: DataModule, seed: int) -> None:
    if data.task.played or data.task.own_view_check(policy, seed):  # A game hides nothing.
        return
    graphs = data.graphs("train") if len(data.graphs("train")) else data.graphs(data.split_for("predict"))
    candidates = graphs.take(np.arange(min(len(graphs), CANDIDATES)))
    # A leak needs room ahead of a node, so the largest graphs are best, as far as they are quick to score.
    edges = np.diff(candidates.edge_ptr)
    order = np.argsort(np.where(edges <= MOST_EDGES, -edges, edges), kind="stable")
    check_policy(policy, candidates.take(order[:GRAPHS]), seed)
