"""What can be seen from a node, and the graphs with everything else left out."""

from typing import Any, NamedTuple

import numpy as np

from dagplan.core.jit import kernel
from dagplan.core.packed import Packed
from dagplan.core.recurrences import Topology, optimum
from dagplan.core.view import Horizon, View


class Sight(NamedTuple):
    """Masks of the rows whose local columns are visible. Known columns are visible in every row."""

    edge: np.ndarray  # [E]
    node: np.ndarray  # [N]
    step: np.ndarray  # [S]

    @staticmethod
    def at(graphs: Packed, nodes: np.ndarray, horizon: Horizon) -> "Sight":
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


def worth_in_view(topology: Topology, tiers: np.ndarray, node: int, horizon: Horizon) -> np.ndarray:
    """[E] each edge's reward plus that of the best way on, by the estimates that the view from `node` allows.

    `tiers` [3, E] are as `dagplan.core.replan` describes.
    """
    near = nodes_in_view(topology, np.array([node]), horizon)
    tiers = np.ascontiguousarray(tiers, dtype=np.float64)
    return worth(topology, _best_informed(topology.offsets, topology.target, tiers, near))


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
def _best_informed(offsets: np.ndarray, target: np.ndarray, tiers: np.ndarray, near: np.ndarray) -> np.ndarray:
    reward = tiers[0].copy()
    for u in np.flatnonzero(near):
        for e in range(offsets[u], offsets[u + 1]):
            reward[e] = tiers[1 + near[target[e]], e]
    return reward
