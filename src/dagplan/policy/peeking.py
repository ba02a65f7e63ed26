"""The central promise, checked for any policy: change what a node may not see, and its scores stay the same."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dagplan.core.errors import InputError, listing
from dagplan.core.packed import Packed
from dagplan.core.schema import LEVELS, Column
from dagplan.core.sight import Sight
from dagplan.core.view import View
from dagplan.policy.base import Policy

NODES = 8  # checked in each of the three states of the policy
TOLERANCE = 1e-5


class Secret(NamedTuple):
    """Values that a node may not see."""

    description: str
    field: str  # of `Packed`
    column: int | None
    rows: np.ndarray  # a mask
    disguise: np.ndarray  # other values for every row


def check_policy(policy: Policy, graphs: Packed, seed: int = 0) -> None:
    """Raise `InputError` if the scores at some node of `graphs` depend on anything out of its view."""
    rng = np.random.default_rng(seed)
    source = graphs.edge_index[0]
    choosers = np.flatnonzero(np.bincount(source) > 1)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        for probe in _probes(policy):
            before = _scores(probe, graphs)
            # The first node has the most ahead of it.
            for node in {*choosers[:1].tolist(), *rng.permutation(choosers)[:NODES].tolist()}:
                secrets = list(_secrets(graphs, policy.spec.view, node, rng))
                _check_node(probe, graphs, node, secrets, before)


def _probes(policy: Policy) -> Iterator[Policy]:
    """A copy as it is, and then with every weight moved, since a correction that starts at zero would hide a leak."""
    probe = copy.deepcopy(policy).cpu()
    yield probe.eval()
    for weights in probe.parameters():
        weights.add_(0.2 * torch.randn_like(weights))
    yield probe.eval()
    yield probe.train()


def _scores(policy: Policy, graphs: Packed) -> Tensor:
    torch.manual_seed(0)  # for dropout
    return policy.scores(graphs)


def _check_node(policy: Policy, graphs: Packed, node: int, secrets: list[Secret], before: Tensor) -> None:
    choices = graphs.edge_index[0] == node

    def moved_by(changed: list[Secret]) -> bool:
        after = _scores(policy, _disguised(graphs, changed))
        return not torch.allclose(before[choices], after[choices], TOLERANCE, TOLERANCE, equal_nan=True)

    if not moved_by(secrets):
        return
    leaks = (secret.description for secret in secrets if moved_by([secret]))
    leak = next(leaks, "several columns out of view together")
    graph = np.searchsorted(graphs.node_ptr, node, "right") - 1
    where = listing([graphs.node_names(np.array([node]))[0].as_py() or "start"])
    raise InputError(
        f"The model sees what it may not: its scores at node {where} of graph "
        f"{listing([graphs.graph_names()[graph].as_py()])} move with {leak}. Its view is {policy.spec.view}. "
        "Pass messages for no more rounds than the horizon, and use no norm or pooling over a graph or a batch."
    )


def _disguised(graphs: Packed, secrets: list[Secret]) -> Packed:
    fields = {secret.field: getattr(graphs, secret.field).copy() for secret in secrets}
    for secret in secrets:
        values = fields[secret.field]
        if secret.column is not None:
            values = values[:, secret.column]
        values[secret.rows] = secret.disguise[secret.rows]
    return replace(graphs, **fields)


def _secrets(graphs: Packed, view: View, node: int, rng: np.random.Generator) -> Iterator[Secret]:
    """Every reward, and every feature that `node` may not see, those of the batch's other graphs too."""
    for field in ("edge_reward", "node_reward"):
        count = len(getattr(graphs, field))
        yield Secret(f"the {graphs.schema.sense}s", field, None, np.ones(count, dtype=bool), rng.normal(size=count))

    graph = np.searchsorted(graphs.node_ptr, node, "right") - 1
    in_view = Sight.at(graphs, np.array([node]), view.horizon)._asdict()
    for level in LEVELS:
        field = f"{level}_features"
        own = np.repeat(np.arange(len(graphs)) == graph, np.diff(graphs.ptr(level)))
        for position, column in enumerate(graphs.schema.columns(level)):
            name = f"the {level} column {column.name!r}"
            disguise = _other_values(getattr(graphs, field)[:, position], column, rng)
            if not view.knows(level, column.name):
                beyond = "at later time steps" if level == "step" else "beyond the horizon"
                yield Secret(f"{name} {beyond}", field, position, own & ~in_view[level], disguise)
            yield Secret(f"{name} of other graphs in the batch", field, position, ~own, disguise)


def _other_values(values: np.ndarray, column: Column, rng: np.random.Generator) -> np.ndarray:
    count = len(values)
    if column.categories is None:
        others = np.nan_to_num(values) * rng.uniform(0.5, 2, count) + rng.random(count)
    elif column.categories:
        others = rng.integers(len(column.categories), size=count).astype(float)
    else:
        others = np.full(count, np.nan)
    others[rng.random(count) < 0.1] = np.nan
    return others
