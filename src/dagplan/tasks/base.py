"""What a task is: a frozen dataclass whose fields are its `--data.*` options, and which yields graphs."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from dagplan.core.errors import check_range
from dagplan.core.packed import Packed
from dagplan.core.paths import Paths, Ranked, best_paths, visited
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Dataset, Graphs
from dagplan.core.spec import Spec
from dagplan.core.view import View
from dagplan.evaluation.baselines import regression_paths
from dagplan.evaluation.report import Results
from dagplan.graph.dag import DAG, to_dag
from dagplan.tables.write import paths_table
from dagplan.tasks.generated import Generated
from dagplan.tasks.ranks import table_by_rank

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LISTED_NODES = 50


class Need(NamedTuple):
    """What a task's graphs are wanted for."""

    stage: str = "predict"  # "fit", "validate", "test" or "predict"
    model: Spec | None = None  # of the model, if it is trained


class Chooser(Protocol):
    """What a task needs of a policy in order to score it."""

    spec: Spec

    def choose(self, graphs: Packed) -> Paths: ...

    def estimates(self, graphs: Packed) -> np.ndarray: ...

    def expected_rewards(self, graphs: Packed) -> np.ndarray: ...

    @property
    def reward_scale(self) -> float: ...


@dataclass(frozen=True, kw_only=True)
class BaseTask:
    """Graphs from any source, and how they are scored, drawn and written out. The defaults suit any graph."""

    encoder: ClassVar[str | None] = None  # what `encoder="auto"` means; by default "gnn", or "series" for a time series
    world: ClassVar[str] = "dag"  # the world model with which VPN plans
    played: ClassVar[bool] = False  # whether a graph is the board of a game, and not a set of paths to choose from
    free_reward_unit: ClassVar[bool] = False  # whether the task's own options set the size of its rewards
    file_options: ClassVar[tuple[str, ...]] = ()  # options that describe one file, such as the names of its columns
    key_options: ClassVar[tuple[str, ...]] = ()  # those of them that, given anew, show that the file is another
    path_options: ClassVar[tuple[str, ...]] = ("path",)  # options that name a file or a folder

    # Graphs

    def load(self) -> Dataset:
        """The splits and the view."""
        raise NotImplementedError

    def load_for(self, need: Need) -> Dataset:
        """Override this and `can_reuse` in place of `load` if the graphs depend on the stage or the trained model."""
        return self.load()

    def can_reuse(self, dataset: Dataset, loaded_for: Need, need: Need) -> bool:
        """Whether what was loaded for one need serves another."""
        return True

    def curriculum(self, graphs: Packed, progress: float) -> Packed:
        """A training batch as it should be when this share of training is done. Evaluation never passes here."""
        return graphs

    def spec(self, dataset: Dataset, schema: Schema, view: View) -> Spec:
        """What a policy that trains on `dataset` is built for."""
        general = "series" if schema.step else "gnn"
        return Spec(schema, view, self.encoder or general, self.world, memory=dataset.memory)

    def describe(self) -> list[str] | None:
        """Lines that say what a policy sees, where a list of the columns would not."""
        return None

    def own_view_check(self, policy: Any, seed: int) -> bool:
        """Where the graphs' columns are not what a policy sees, do `check_view`'s work here, and return True."""
        return False

    # Checks

    def own_columns(self, schema: Schema) -> list[str]:
        """The columns that the task derives itself. Their units are not judged, since no user could change them."""
        return []

    def check_training(self, sample: Packed, model: Spec | None) -> None:
        """Raise `InputError` if a model that is trained on these graphs would get scores that cannot be had in use."""

    def check_held_out(self, graphs: Graphs, split: str, model: Spec) -> None:
        """Raise `InputError` if the model was trained on some of these graphs."""

    # Options

    def settings(self) -> dict[str, Any]:
        """The options that a checkpoint keeps, so that a later command need not repeat them."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in self.path_options:
            if isinstance(options.get(name), str | os.PathLike):
                options[name] = Path(options[name]).expanduser().resolve()
        return options

    @classmethod
    def still_apply(cls, stored: Mapping[str, Any], stated: Collection[str], fine_tuning: bool) -> dict[str, Any]:
        """Those of a checkpoint's `settings` that hold for a command that states these options itself."""
        has_file = "path" in stated or stored.get("path") is not None
        if has_file and not set(stated) & set(cls.key_options):
            return dict(stored)
        return {name: value for name, value in stored.items() if name not in cls.file_options}

    # Scores

    def evaluate(self, policy: Chooser, graphs: Packed) -> Results:
        """The policy beside the baselines and the optimum."""
        paths = {"model": policy.choose(graphs), "optimum": best_paths(graphs)}
        if not graphs.schema.step:  # The regressions read no time series.
            paths |= regression_paths(graphs, policy.estimates(graphs), policy.spec.view.horizon)
        paths |= self.baselines(graphs)
        return Results.of(graphs, paths, self)

    def baselines(self, graphs: Packed) -> dict[str, Paths]:
        """The task's own simple rules, by name. They must obey the view."""
        return {}

    def measure(self, graphs: Packed, paths: Paths) -> dict[str, np.ndarray]:
        """Arrays about one policy's paths. They are joined, in order, over a split and given to `summarise`."""
        return {}

    def summarise(self, measures: Mapping[str, np.ndarray]) -> dict[str, float]:
        """One policy's extra figures for a split, from what `measure` gave and "reward" [G]. NaN is undefined."""
        return {}

    def remarks(self, statistics: Mapping[str, Mapping[str, float]]) -> list[str]:
        """Sentences to print below a split's scores, from what `summarise` gave for each policy."""
        return []

    # Output

    def predict(self, policy: Chooser, graphs: Packed) -> pa.Table:
        """The rows that `dagplan predict` writes."""
        return self.table(graphs, policy.choose(graphs))

    def table(self, graphs: Packed, paths: Paths) -> pa.Table:
        """These paths as rows."""
        return paths_table(graphs, paths)

    def ranked_table(self, graphs: Packed, ranked: Ranked) -> pa.Table:
        """The rows that `dagplan predict --top` writes."""
        if type(self).table is BaseTask.table:
            return paths_table(graphs, ranked)
        return table_by_rank(self.table, graphs, ranked)

    def dag(self, graph: Packed) -> DAG:
        """One graph as `model.read` gives it, with the ids that a user would know its nodes and edges by."""
        return to_dag(graph)

    def route(self, graph: Packed, path: Paths) -> list[str]:
        """The first nodes of one graph's path, for the table of the worst graphs."""
        nodes = visited(graph, path).node
        names = graph.node_names(nodes[:MOST_LISTED_NODES]).to_pylist()
        if len(nodes) > MOST_LISTED_NODES:
            names.append("…")
        return names

    def draw(self, figure: Figure, graph: Packed, paths: Mapping[str, Paths]) -> None:
        """Draw one graph with the paths of "model", "optimum" and the baselines."""
        from dagplan.evaluation.plots import draw_paths

        draw_paths(figure, graph, paths)

    def draw_split(self, figure: Figure, rewards: Mapping[str, np.ndarray]) -> None:
        """Draw a whole split from each policy's reward [G] on its graphs."""
        from dagplan.evaluation.plots import draw_regrets

        draw_regrets(figure, rewards)


@dataclass(frozen=True, kw_only=True)
class Task(BaseTask):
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

    def own_columns(self, schema: Schema) -> list[str]:
        return schema.names

    def generate(self, generators: Sequence[np.random.Generator]) -> Any:
        """One graph from each generator: a list of `DAG`s or, which is quicker, one `Packed`."""
        raise NotImplementedError

    def load(self) -> Dataset:
        """A task that also reads files has a `path` field and overrides this."""
        generated = {split: Generated(self, split, getattr(self, f"{split}_graphs")) for split in SPLITS}
        splits: dict[str, Graphs] = {**generated, "all": generated["test"]}
        splits["val"] = generated["val"].kept_if_small()
        if not self.endless:
            splits["train"] = generated["train"].kept_if_small()
        view = View.of(splits["train"].schema, self.view.horizon, self.view.known)
        return Dataset(splits, view, (f"Generated with seed {self.seed}.",), self.endless)
