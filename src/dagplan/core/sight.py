"""What can be seen from a node, and the graphs with everything else left out."""

from typing import Any, NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.recurrences import Topology, optimum
from dagplan.core.view import Horizon, View

LARGEST_RATIO = 20.0  # of an estimate in view to the usual one
ONE_SIGN = 0.9  # the share of the rewards' total size that their sum must reach


class Sight(NamedTuple):
    """Masks of the rows whose local columns are visible. Known columns are visible in every row."""

    edge: np.ndarray  # [E]
    node: np.ndarray  # [N]
    step: np.ndarray  # [S]

    @staticmethod
    def at(graphs: Packed, nodes: np.ndarray, horizon: Horizon) -> Sight:
        """From `nodes`, of which each graph has one at most."""
        near = nodes_in_view(graphs.topology, nodes, horizon)
        steps = np.zeros(graphs.step_ptr[-1], dtype=bool)
        if graphs.node_step is not None:
            firsts = graphs.step_ptr[np.searchsorted(graphs.node_ptr, nodes, "right") - 1]
            for first, now in zip(firsts, graphs.node_step[nodes], strict=True):
                steps[first : first + now + 1] = True
        return Sight(near[graphs.edge_index[0]], near, steps)

    def only(self, graphs: Packed, view: View, number: float = np.nan) -> Packed:
        """The graphs with what is out of view made missing, or `number` in an edge's or a node's column of numbers."""
        blanked: dict[str, Any] = {}
        for level, visible in zip(self._fields, self, strict=True):
            columns = graphs.schema.columns(level)
            local = [at for at, column in enumerate(columns) if not view.knows(level, column.name)]
            if not local:
                continue
            features = getattr(graphs, f"{level}_features").copy()
            for at in local:
                numeric = level != "step" and columns[at].categories is None
                features[:, at][~visible] = number if numeric else np.nan
            blanked[f"{level}_features"] = features
        return graphs.with_values(**blanked)


def nodes_in_view(topology: Topology, nodes: np.ndarray, horizon: Horizon) -> np.ndarray:
    """[N] a mask of the nodes at most `horizon` edges ahead of any of `nodes`."""
    count = len(topology.offsets) - 1
    if horizon == "all":
        return np.ones(count, dtype=bool)
    return _within(topology.offsets, topology.target, nodes, min(horizon, count))


def worth_in_view(topology: Topology, tiers: np.ndarray, node: int, horizon: Horizon, carry: float) -> np.ndarray:
    """[E] each edge's reward plus that of the best way on, by the estimates that the view from `node` allows.

    `tiers` [3, E] are as `dagplan.core.replan` describes. On a day when the roads in view are slower than usual, so
    are the others: their estimates are multiplied by that ratio, to the power of `carry`.
    """
    near = nodes_in_view(topology, np.array([node]), horizon)
    tiers = np.ascontiguousarray(tiers, dtype=np.float64)
    return worth(topology, _best_informed(topology.offsets, topology.target, tiers, near, carry))


def worth(topology: Topology, reward: np.ndarray) -> np.ndarray:
    """[E] each edge's `reward` plus that of the best way on."""
    return reward + optimum(topology.offsets, topology.target, reward, 1.0)[topology.target]


@kernel
def _within(offsets: np.ndarray, target: np.ndarray, nodes: np.ndarray, horizon: int) -> np.ndarray:
    distance = np.full(len(offsets) - 1, horizon + 1)
    for u in nodes:
        distance[u] = 0
    for u in range(len(distance)):
        if distance[u] < horizon:
            for v in target[offsets[u] : offsets[u + 1]]:
                distance[v] = min(distance[v], distance[u] + 1)
    return distance <= horizon


@kernel
def _best_informed(
    offsets: np.ndarray, target: np.ndarray, tiers: np.ndarray, near: np.ndarray, carry: float
) -> np.ndarray:
    usual = tiers[0]
    informed = usual.copy()
    unseen = np.ones(len(usual), dtype=np.bool_)
    surprise = 0.0  # the sum of the logs of the ratios, each weighted by the edge's usual size
    weight = 0.0
    for u in np.flatnonzero(near):
        for e in range(offsets[u], offsets[u + 1]):
            informed[e] = tiers[1 + near[target[e]], e]
            unseen[e] = False
            if usual[e] != 0:
                surprise += abs(usual[e]) * np.log(min(max(informed[e] / usual[e], 1 / LARGEST_RATIO), LARGEST_RATIO))
                weight += abs(usual[e])
    # A ratio means nothing where rewards have both signs.
    if weight > 0 and abs(usual.sum()) > ONE_SIGN * np.abs(usual).sum():
        informed[unseen] *= np.exp(carry * surprise / weight)
    return informed
