"""The simple rules that every report shows beside the model. They have the model's view, and no more."""

import numpy as np

from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, best_paths
from dagplan.core.recurrences import expectation
from dagplan.core.replan import replan
from dagplan.core.view import Horizon


def random_rewards(graphs: Packed) -> np.ndarray:
    """[G] the exact expected reward of choosing uniformly at each node."""
    offsets, target, roots = graphs.topology
    uniform = 1.0 / np.diff(offsets)[graphs.edge_index[0]]
    return graphs.node_reward[roots] + expectation(offsets, target, graphs.reward, uniform, 1.0)[roots]


def regression_paths(graphs: Packed, estimates: np.ndarray, horizon: Horizon) -> dict[str, Paths]:
    """The rules that plan on `estimates` [E, 3] from `LinearRewards`."""
    planned = best_paths(graphs, estimates[:, 0])
    replanned = planned if horizon == "all" else replan(graphs, estimates.T, horizon)
    return {"predict_then_solve": planned, "replanning": replanned}
