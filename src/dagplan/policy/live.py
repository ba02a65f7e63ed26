"""Deciding from one node's view alone: the next edge, and the alternatives to a whole path."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import nn

from dagplan.core.conform import conform
from dagplan.core.errors import InputError, listing
from dagplan.core.packed import Packed
from dagplan.core.paths import Ranked
from dagplan.core.ranking import top_paths
from dagplan.core.recurrences import below_best
from dagplan.core.sight import Sight
from dagplan.graph.attributes import array
from dagplan.graph.places import Places
from dagplan.policy.units import Verdicts

if TYPE_CHECKING:
    from dagplan.policy.base import Policy

FEWEST_JUDGED = 4  # edges in view. With fewer, one jammed road could pass for a change of units.
RULED_OUT = -1e6  # stands in for a score of -inf, so that such an edge still makes an alternative, after all others


@dataclass(frozen=True, kw_only=True)
class Odds:
    """What every decision has."""

    probabilities: dict[Any, float]  # the softmax of the policy's scores, over the choices that there are
    expected_reward: float | None  # from here to the end; None if the model has no estimate

    @property
    def expected_cost(self) -> float | None:
        return None if self.expected_reward is None else 0.0 - self.expected_reward


@dataclass(frozen=True, kw_only=True)
class EdgeDecision(Odds):
    """`probabilities` are by edge position, with None for stopping. Where a start is being chosen, by its id."""

    edge: int | None  # its position among the graph's edges as given; None for stopping, or for choosing a start
    node: Any  # the id of the node that it leads to; None for stopping


def next_edge(
    policy: Policy, graph: Any, at: Any, columns: Mapping[str, str] | None, check_units: bool
) -> EdgeDecision:
    """See `Policy.next_edge`."""
    spec = policy.spec
    if spec.world != "dag":
        raise InputError(f"This model was trained on a {spec.world}, so it decides in no graph.")
    places = Places.of(graph, columns, spec.schema, spec.aliases if columns is None else {})
    here = places.position(at)
    first, last = places.graph.topology.offsets[here : here + 2].tolist()
    if first == last:
        return EdgeDecision(edge=None, node=None, probabilities={None: 1.0}, expected_reward=0.0)

    # Nothing that is out of view is read. A zero there is quicker than a gap, which would be filled in.
    visible = _visible(policy, places.graph, np.array([here]), check_units, number=0.0)
    every_score, expected = policy.consider(visible, here)
    scores = every_score[first:last]
    check_scores(scores, visible)
    best = first + int(scores.argmax())

    rows = [None if row < 0 else row for row in visible.edge_row[first:last].tolist()]
    choices: list[Any] = rows
    if visible.node_row[here] < 0:
        choices = [places.id(start) for start in visible.target[first:last].tolist()]
    return EdgeDecision(
        edge=rows[best - first],
        node=places.id(int(visible.target[best])),
        probabilities=dict(zip(choices, shares(scores.tolist()), strict=True)),
        expected_reward=None if expected is None else float(expected[best]) * policy.reward_scale,
    )


def alternatives(
    policy: Policy, graphs: Packed, top: int, check_units: bool, earlier: Verdicts | None = None
) -> Ranked:
    """The policy scores every edge with only the start's view filled in. A path loses what its edges fall short by."""
    if policy.spec.world != "dag":
        raise InputError(f"top ranks the paths of a graph, and this model was trained on a {policy.spec.world}.")
    visible = _visible(policy, graphs, graphs.topology.roots, check_units, np.nan, earlier)
    scores = array(policy.scores(visible)).astype(np.float64)
    check_scores(scores, graphs)
    return top_paths(graphs, below_best(graphs.topology.offsets, scores).clip(RULED_OUT), top)


def shares(scores: list[float]) -> list[float]:
    """The softmax of one decision's scores, which are too few for arrays to pay. If all are -inf, it is uniform."""
    best = max(scores)
    odds = [1.0 if score == best else math.exp(score - best) for score in scores]
    total = sum(odds)
    return [each / total for each in odds]


def check_scores(scores: np.ndarray, graphs: Packed) -> None:
    """Refuse NaN and +inf. -inf rules an edge out."""
    sound = scores < np.inf
    if not sound.all():
        graph = np.searchsorted(graphs.edge_ptr, sound.argmin(), "right") - 1
        raise InputError(
            f"The model's scores are not finite on graph {listing([graphs.graph_names()[graph].as_py()])}: "
            "its features are far outside those seen in training, or training has diverged."
        )


def _visible(
    policy: Policy, graphs: Packed, nodes: np.ndarray, check_units: bool, number: float, earlier: Verdicts | None = None
) -> Packed:
    schema = policy.spec.schema
    view = policy.spec.view
    sight = Sight.at(graphs, nodes, view.horizon)
    visible = sight.only(conform(graphs, schema), view, number)
    if not check_units:
        return visible
    unjudged = None
    if view.horizon != "all" and not schema.step and np.count_nonzero(sight.edge) < FEWEST_JUDGED:
        unjudged = [column.name for column in schema.edge + schema.node if not view.knows("edge", column.name)]
    # Conforming makes a label that the model lacks missing, so labels are judged as they were given.
    labelled = any(column.categories for column in schema.edge + schema.node + schema.graph)
    policy.check_units(sight.only(graphs, view, number) if labelled else visible, unjudged, earlier)
    return visible


_LOCK = threading.Lock()
_PAUSED: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()  # modules in training, and how many are using each


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """With no dropout. A module that was in training goes back to it once the last thread is done."""
    with _LOCK:
        paused = module.training or module in _PAUSED
        if paused:
            _PAUSED[module] = _PAUSED.get(module, 0) + 1
        if module.training:
            module.eval()
    try:
        yield
    finally:
        if paused:
            with _LOCK:
                _PAUSED[module] -= 1
                if not _PAUSED[module]:
                    del _PAUSED[module]
                    module.train()
