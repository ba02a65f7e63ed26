"""`file.py:Name`: a task, an encoder or a method in the user's own file. Only what the user states comes here."""

import hashlib
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType

from dagplan.core.errors import InputError, suggestion
from dagplan.core.registry import ENCODERS, METHODS, TASKS

REGISTRIES = {"data.task": TASKS, "model.encoder": ENCODERS, "method": METHODS}  # by the option that takes a name


def names_a_file(value: object) -> bool:
    return isinstance(value, str) and value.rpartition(":")[0].endswith(".py")


def registered_name(option: str, value: str) -> str:
    """The name that a checkpoint will hold. If `value` is `file.py:Name`, that class is imported and registered."""
    if not names_a_file(value):
        return value
    file, _, name = value.rpartition(":")
    module = _import(Path(file).expanduser().resolve())
    if not hasattr(module, name):
        classes = inspect.getmembers(module, inspect.isclass)
        defined = [label for label, kind in classes if kind.__module__ == module.__name__]
        raise InputError(f"{file} has no {name}. {suggestion(name, defined)}")
    entry = getattr(module, name)
    registry = REGISTRIES[option]
    stored = registry.stored_name(entry)
    registry.register(stored)(entry)
    return stored


def _import(path: Path) -> ModuleType:
    """Once for each version of the file, under a name that no other module has."""
    if not path.is_file():
        raise InputError(f"There is no Python file at {path}.")
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # As a script may, it imports the files beside it.
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
