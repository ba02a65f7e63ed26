"""What the feature columns of a set of graphs are called, and what they hold."""

from dataclasses import dataclass, field
from typing import Literal

LEVELS = ("edge", "node", "graph", "step")
SPLITS = ("train", "val", "test")
MAX_CATEGORIES = 10_000  # labels in one column
FEW_LABELS = 20  # Up to this many are categories even if no label repeats.
# How people mark a node as a start or an end, or as neither.
MARKS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y", "x"), 1),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), 0),
}

Sense = Literal["reward", "cost"]


@dataclass(frozen=True)
class Column:
    """One feature column. Its values are float64, NaN where missing; a category is its position in `categories`.

    A `raw` column is a task's own, in the data's units, for its planner, its baselines and its drawings. No network
    takes it as an input, since such a level drifts out of the range that was seen in training.
    An `optional` column is one that only some graphs had, so in a graph that lacks it, it is missing and no fault.
    """

    name: str
    categories: tuple[str, ...] | None = None
    raw: bool = False
    optional: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Schema:
    """The feature columns at each level, in array order.

    `step` columns are a time series, with a row for each time step. `sense` is the user's word for what paths
    collect (arrays always hold rewards, so costs are negated), or None when the graphs carry neither.
    """

    edge: tuple[Column, ...] = ()
    node: tuple[Column, ...] = ()
    graph: tuple[Column, ...] = ()
    step: tuple[Column, ...] = ()
    sense: Sense | None = "reward"

    def columns(self, level: str) -> tuple[Column, ...]:
        return getattr(self, level)

    @property
    def names(self) -> list[str]:
        return [column.name for level in LEVELS for column in self.columns(level)]

    @property
    def sign(self) -> float:
        """The factor that turns a reward into the user's sense."""
        return -1.0 if self.sense == "cost" else 1.0


def numeric(*names: str) -> tuple[Column, ...]:
    """Columns of numbers with these names."""
    return tuple(Column(name) for name in names)
