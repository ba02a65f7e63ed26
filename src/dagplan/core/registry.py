"""Tasks, encoders and methods by name. A checkpoint holds names alone, so loading one imports nothing that it names."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

from dagplan.core.errors import InputError, suggestion


class Registry:
    """Classes by name. Those that ship with dagplan are imported when first asked for, since torch is slow to load.

    Args:
        kind: What the entries are, for messages.
        advice: What to do about a name that is not registered.
    """

    def __init__(self, kind: str, advice: str = "") -> None:
        self.kind = kind
        self.advice = advice
        self._shipped: dict[str, str] = {}
        self._entries: dict[str, Any] = {}

    def ship(self, name: str, home: str) -> None:
        """List one of dagplan's own classes, whose `home` is "module:Class"."""
        self._shipped[name] = home

    def register[Entry](self, name: str) -> Callable[[Entry], Entry]:
        """A class decorator."""
        if not isinstance(name, str):
            raise InputError(f'Register a {self.kind} under a name: @dagplan.register_{self.kind}("name").')

        def add(entry: Entry) -> Entry:
            self._entries[name] = entry
            return entry

        return add

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*self._shipped, *self._entries}))

    def __getitem__(self, name: str) -> Any:
        for known, entry in self._entries.items():
            if name == known:
                return entry
        if name in list(self._shipped):
            module, _, attribute = self._shipped[name].partition(":")
            return getattr(importlib.import_module(module), attribute)
        for entry in self._entries.values():  # It may have been saved before it was registered.
            if name == entry.__name__:
                return entry
        raise InputError(f"Unknown {self.kind} {name!r}. {suggestion(str(name), self)} {self.advice}".strip())

    def stored_name(self, entry: Any) -> str:
        """The name by which a checkpoint asks for this very class, and never that of a base class."""
        for name, known in self._entries.items():
            if known is entry:
                return name
        for name, home in self._shipped.items():
            if home == f"{entry.__module__}:{entry.__qualname__}":
                return name
        return entry.__name__


def _advice(kind: str, flag: str) -> str:
    return f"If it is your own, import it with its @dagplan.register_{kind} first, or give {flag} FILE.py:Name."


TASKS = Registry("task", _advice("task", "--data.task"))
ENCODERS = Registry("encoder", _advice("encoder", "--model.encoder"))
METHODS = Registry("method", _advice("method", "--method"))
WORLD_MODELS = Registry("world model")  # the networks with which VPN plans, by a task's `world`
LAYERED_POLICIES = Registry("layered policy")  # the policy that OASS trains, where a `world` unrolls its own graphs
