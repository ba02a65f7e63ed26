"""What a task is: a frozen dataclass whose fields are its `--data.*` options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from dagplan.core.errors import check_range
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, visited
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Dataset, Graphs, Positions, in_chunks
from dagplan.core.view import View
from dagplan.tables.write import paths_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LISTED_NODES = 50


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How graphs are scored, drawn and written out. These defaults suit any graph; a task overrides what it can."""

    played: ClassVar[bool] = False  # whether a graph is the board of a game, and not a set of paths to choose from

    def describe(self) -> list[str] | None:
        """Lines that say what a policy sees, where a list of the columns would not."""
        return None

    def curriculum(self, graphs: Packed, progress: float) -> Packed:
        """A training batch as it should be when this share of training is done. Evaluation never passes here."""
        return graphs

    def baselines(self, graphs: Packed) -> dict[str, Paths]:
        """The task's own simple rules, by name. They must obey the view."""
        return {}

    def measure(self, graphs: Packed, paths: Paths) -> dict[str, np.ndarray]:
        """Arrays about one policy's paths. They are joined, in order, over a split and given to `summarise`."""
        return {}

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        """One policy's extra figures for a split, from what `measure` gave and "reward" [G]. NaN is undefined."""
        return {}

    def route(self, graph: Packed, path: Paths) -> list[str]:
        """The first nodes of one graph's path, for the table of the worst graphs."""
        nodes = visited(graph, path).node
        return graph.node_names(nodes[:MOST_LISTED_NODES]).to_pylist() + ["…"] * (len(nodes) > MOST_LISTED_NODES)

    def draw(self, figure: "Figure", graph: Packed, paths: Mapping[str, Paths]) -> None:
        """Draw one graph with the paths of "model", "optimum" and the baselines."""
        from dagplan.evaluation.plots import draw_paths

        draw_paths(figure, graph, paths)

    def draw_split(self, figure: "Figure", rewards: Mapping[str, np.ndarray]) -> None:
        """Draw a whole split from each policy's reward [G] on its graphs."""
        from dagplan.evaluation.plots import draw_regrets

        draw_regrets(figure, rewards)

    def table(self, graphs: Packed, paths: Paths) -> pa.Table:
        """The rows that `predict` writes."""
        return paths_table(graphs, paths)


@dataclass(frozen=True, kw_only=True)
class Task(Rules):
    """A family of generated graphs.

    Args:
        seed: Chooses the graphs. Each depends on the seed, its split and its position alone.
        train_graphs: Training graphs in an epoch.
        val_graphs: Graphs to validate on.
        test_graphs: Graphs to test on.
    """

    seed: int = 0
    train_graphs: int = 3200
    val_graphs: int = 256
    test_graphs: int = 1000

    endless: ClassVar[bool] = True  # whether every epoch brings new training graphs

    def __post_init__(self) -> None:
        check_range(0, seed=self.seed)
        check_range(0, 10**8, train_graphs=self.train_graphs, val_graphs=self.val_graphs, test_graphs=self.test_graphs)

    @property
    def view(self) -> View:
        raise NotImplementedError

    def generate(self, generators: Sequence[np.random.Generator]) -> Packed:
        """One graph from each generator."""
        raise NotImplementedError

    def load(self) -> Dataset:
        """The splits. A task that also reads files has a `path` field and overrides this."""
        splits: dict[str, Graphs] = {name: Generated(self, name, getattr(self, f"{name}_graphs")) for name in SPLITS}
        for name in ("val",) if self.endless else ("train", "val"):
            # These are passed over many times, so keep them if they are small enough to come in one piece.
            first = next(in_chunks(splits[name]), None)
            if first and len(splits[name]) * (first.edge_ptr[-1] + 1) < 5_000_000:
                splits[name] = splits[name].take(np.arange(len(splits[name])))
        view = View.of(splits["train"].schema, self.view.horizon, self.view.known)
        return Dataset(splits | {"all": splits["test"]}, view, (f"Generated with seed {self.seed}.",), self.endless)


@dataclass(frozen=True, eq=False)
class Generated:
    """A split of a task, made on demand."""

    task: Task
    split: str
    size: int

    @cached_property
    def schema(self) -> Schema:
        return self.take([0]).schema

    def __len__(self) -> int:
        return self.size

    def take(self, graphs: Positions) -> Packed:
        split = SPLITS.index(self.split)
        made = self.task.generate([np.random.default_rng([self.task.seed, split, graph, 1]) for graph in graphs])
        return replace(made, graph_name=pa.array([f"{self.split}-{graph}" for graph in graphs], pa.large_string()))
