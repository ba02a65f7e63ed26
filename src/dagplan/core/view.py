"""What a policy may see."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dagplan.core.errors import InputError, listing, suggestion
from dagplan.core.schema import Schema

Horizon = int | Literal["all"]

NO_HORIZON = (
    "Say how far ahead a policy can see, with --data.horizon (in Python, horizon=): 0 is a node and its out-edges, "
    "N is N edges further, and 'all' is the whole graph.\n"
    "Too small gives poor paths and too large gives false results. List columns that are visible everywhere, such "
    "as a length or a forecast, in --data.known."
)


@dataclass(frozen=True)
class View:
    """From node u, `known` columns and per-graph features are visible everywhere.

    Other columns are visible on nodes at most `horizon` edges ahead and on the edges that leave those, and a time
    series up to u's time step. Horizon "all" makes every column known.
    """

    horizon: Horizon
    known: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.horizon != "all" and (type(self.horizon) is not int or self.horizon < 0):
            raise InputError(f"horizon must be a whole number from 0, or 'all', not {self.horizon!r}.")

    @staticmethod
    def of(schema: Schema, horizon: Horizon, known: Iterable[str]) -> View:
        """The view with `known` checked against the schema's columns, in any letter case."""
        names = {name.lower(): name for name in schema.names}
        if isinstance(known, str):
            known = [known]
        chosen = set()
        for name in known:
            if name.lower() not in names:
                if name.lower() in ("reward", "cost"):
                    raise InputError(f"{name!r} cannot be known: a policy never sees it. Copy it to a feature column.")
                if "," in name:
                    raise InputError(f'known names {name!r}, which is no feature. A list has brackets: "[{name}]".')
                raise InputError(f"known names {name!r}, which is no feature. {suggestion(name, names.values())}")
            chosen.add(name.lower())
        return View(horizon, tuple(sorted({name for name in schema.names if name.lower() in chosen})))

    def knows(self, level: str, name: str) -> bool:
        return level == "graph" or self.horizon == "all" or name in self.known

    def same(self, other: View) -> bool:
        """Equal, but for the letter case of the names."""
        return self.horizon == other.horizon and {*map(str.lower, self.known)} == {*map(str.lower, other.known)}

    def unlike(self, other: View) -> str:
        """What this view has in place of the other's."""
        if self.horizon != other.horizon:
            return f"horizon {self.horizon}, not {other.horizon}"
        surplus = [name for name in self.known if name not in other.known]
        if surplus:
            return f"it also knows {listing(surplus)}"
        return f"it does not know {listing([name for name in other.known if name not in self.known])}"

    def __str__(self) -> str:
        if self.horizon == "all":
            return "horizon all: every column is known"
        return f"horizon {self.horizon}; known columns: {listing(self.known) or 'none'}"
