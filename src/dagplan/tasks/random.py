"""Random DAGs with normal rewards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dagplan.core.build import RawGraphs, pack
from dagplan.core.errors import check_range
from dagplan.core.packed import Packed
from dagplan.core.schema import Schema, numeric
from dagplan.core.view import Horizon, View
from dagplan.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class RandomDAGs(Task):
    """Each edge has a standard normal reward, and a column `hint` that is the reward plus noise.

    Args:
        horizon: How many edges ahead hints are visible.
        nodes: Nodes in a graph.
        degree: Out-edges of a node; each leads at most `2 * degree` nodes on.
        noise: Standard deviation of the hint's error. At 0 the rewards are in view; null gives no hint.
        fixed: Every graph is the same one, as in the OASS tutorial. Use it with the `table` encoder.
    """

    horizon: Horizon = 2
    nodes: int = 30
    degree: int = 3
    noise: float | None = 0.5
    fixed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(2, 100_000, nodes=self.nodes)
        check_range(1, 100, degree=self.degree)
        check_range(0, noise=self.noise)

    @property
    def view(self) -> View:
        return View(self.horizon)

    def generate(self, generators: Sequence[np.random.Generator]) -> Packed:
        if self.fixed:
            generators = [np.random.default_rng(self.seed) for _ in generators]
        source = np.repeat(np.arange(self.nodes - 1), self.degree)
        reach = np.minimum(self.nodes - 1 - source, 2 * self.degree)
        reach[:: self.degree] = 1  # A chain through all the nodes keeps each one on some path.
        target = np.concatenate([source + 1 + rng.integers(reach) for rng in generators])
        reward, error = np.concatenate([rng.standard_normal((2, len(source))) for rng in generators], axis=1)
        count = len(generators)
        raw = RawGraphs([self.nodes] * count, [len(source)] * count, np.tile(source, count), target, edge_reward=reward)
        if self.noise is not None:
            raw.schema, raw.edge_features = Schema(edge=numeric("hint")), (reward + self.noise * error)[:, None]
        return pack(raw)
