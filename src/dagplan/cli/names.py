"""Options that hold names and paths. YAML would make `NO` false and `1e3` a thousand, so they are read as spelt."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import yaml

from dagplan.core.errors import InputError

Reader = Callable[[str, Any], Any]  # from an option's key and its value as spelt

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[({]*[\])}])")


def reader_for(annotation: Any) -> Reader | None:
    """How to read an option of this type, if it holds only text."""
    kinds = {annotation}
    if get_origin(annotation) in (Union, UnionType):
        kinds = set(get_args(annotation)) - {NoneType}
    if kinds == {str}:
        return read_name
    if kinds - {str} in ({Sequence[str]}, {list[str]}):
        return read_names
    if kinds in ({Mapping[str, str]}, {dict[str, str]}):
        return read_mapping
    return None


def read_name(key: str, spelt: Any) -> str:
    if isinstance(spelt, list | dict):
        raise InputError(f"--{key} takes one name or path. Put quotes around one that begins with a bracket.")
    return str(spelt)


def read_names(key: str, spelt: Any) -> list[str]:
    """`[a, b]`, or one name by itself."""
    if isinstance(spelt, str) and not (spelt.startswith("[") and spelt.endswith("]")):
        return [spelt]
    names = _as_yaml(spelt)
    if names is None:  # A name holds brackets, as "Load [MW]" does.
        names = _items(spelt)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f'--{key} must be a list of names, such as "[length, road]".')
    return names


def read_mapping(key: str, spelt: Any) -> dict[str, str]:
    """`{ours: yours, ...}`"""
    mapping = _as_yaml(spelt)
    if mapping is None and spelt.startswith("{") and spelt.endswith("}"):
        pairs = [item.partition(": ") for item in _items(spelt)]
        mapping = {name: _unquoted(value) for name, _, value in pairs}
    if not isinstance(mapping, dict) or not all(isinstance(name, str) and name for name in mapping.values()):
        example = "{source: from, cost: minutes}"
        raise InputError(f'--{key} must be a mapping with a space after each colon, such as "{example}".')
    return mapping


def _as_yaml(spelt: Any) -> Any:
    """With every scalar as text; None if it is no YAML."""
    if not isinstance(spelt, str):
        return spelt
    try:
        return yaml.load(spelt, yaml.BaseLoader)
    except yaml.YAMLError:
        return None


def _items(bracketed: str) -> list[str]:
    return [_unquoted(item) for item in _COMMA_OUTSIDE_BRACKETS.split(bracketed[1:-1])]


def _unquoted(text: str) -> str:
    return text.strip().strip("'\"")
