"""PyEPO's shortest-path benchmark: cross a grid whose costs depend on a few features of the whole graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from dagplan.core.build import RawGraphs, pack
from dagplan.core.errors import check_range
from dagplan.core.packed import Packed
from dagplan.core.schema import Column, Schema, numeric
from dagplan.core.view import View
from dagplan.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class Grid(Task):
    """Corner to corner, going right or down. The features x0, x1, ... are standard normal, and `link` names the edge.

    cost = ((B x / sqrt(features) + 3)^degree + 1) / 3.5^degree times U(1 - noise, 1 + noise), where B is a matrix of
    coin flips with a row for each edge. The seed chooses B, so a model belongs to the seed that it was trained on.

    Args:
        size: Nodes along each side.
        degree: The power that makes costs non-linear in the features.
        noise: Half-width of the uniform factor on each cost.
        features: Features of each graph.
    """

    train_graphs: int = 1000
    val_graphs: int = 1000
    size: int = 5
    degree: int = 4
    noise: float = 0.5
    features: int = 5

    endless: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(2, 50, size=self.size)
        check_range(1, 16, degree=self.degree)
        check_range(0, 1, noise=self.noise)
        check_range(1, 1000, features=self.features)

    @property
    def view(self) -> View:
        return View("all")

    @cached_property
    def links(self) -> np.ndarray:
        """[2, E] sources and targets in PyEPO's order: a row's edges to the right, then its edges down."""
        node = np.arange(self.size**2).reshape(self.size, self.size)
        source = np.hstack([node[:, :-1], node]).ravel()
        target = np.hstack([node[:, 1:], node + self.size]).ravel()
        return np.stack([source, target])[:, : -self.size]

    @cached_property
    def weights(self) -> np.ndarray:
        """[E, features] B, drawn as PyEPO draws it from the same seed."""
        return np.random.RandomState(self.seed % 2**32).binomial(1, 0.5, (self.links.shape[1], self.features))

    @cached_property
    def schema(self) -> Schema:
        link = Column("link", tuple(f"{source}-{target}" for source, target in self.links.T))
        return Schema(edge=(link,), graph=numeric(*(f"x{i}" for i in range(self.features))), sense="cost")

    def mean_costs(self, x: np.ndarray) -> np.ndarray:
        """[G, E] the costs without noise, for features x [G, features]. No policy can expect to beat their path."""
        level = np.einsum("gf,ef->ge", x, self.weights)  # Unlike BLAS, it rounds alike in a batch of any size.
        return ((level / np.sqrt(self.features) + 3) ** self.degree + 1) / 3.5**self.degree

    def generate(self, generators: Sequence[np.random.Generator]) -> Packed:
        count, edges = len(generators), self.links.shape[1]
        x = np.stack([rng.standard_normal(self.features, dtype=np.float32) for rng in generators])
        factor = np.stack([rng.uniform(1 - self.noise, 1 + self.noise, edges) for rng in generators])
        source, target = np.tile(self.links, count)
        raw = RawGraphs([self.size**2] * count, [edges] * count, source, target, self.schema, graph_features=x)
        raw.edge_reward = -(self.mean_costs(x) * factor).ravel()
        raw.edge_features = np.tile(np.arange(edges), count)[:, None]
        return pack(raw)
