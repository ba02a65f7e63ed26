"""A `Spec` as plain data, for a checkpoint's header."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dagplan.core.errors import InputError
from dagplan.core.schema import LEVELS, Column, Schema
from dagplan.core.spec import Spec
from dagplan.core.view import View

_TENSORS: WeakKeyDictionary[Spec, dict[str, Tensor]] = WeakKeyDictionary()


def write_spec(spec: Spec) -> dict[str, Any]:
    """The part of the header that, with the hyperparameters, rebuilds the policy."""
    return {
        "sense": spec.schema.sense,
        "columns": {level: [asdict(column) for column in spec.schema.columns(level)] for level in LEVELS},
        "view": {"horizon": spec.view.horizon, "known": list(spec.view.known)},
        "encoder": spec.encoder,
        "world": spec.world,
        "coded": list(spec.coded),
        "aliases": {str(ours): str(theirs) for ours, theirs in spec.aliases.items()},
        "memory": _memory_tensors(spec),
    }


def _memory_tensors(spec: Spec) -> dict[str, Tensor]:
    """The same ones each time. A checkpoint describes its policy twice, and `torch.save` then writes them once."""
    if spec not in _TENSORS:
        _TENSORS[spec] = {name: torch.tensor(values) for name, values in spec.memory.items()}
    return dict(_TENSORS[spec])


def read_spec(header: Mapping[str, Any]) -> Spec:
    try:
        columns = {level: tuple(_column(**entry) for entry in header["columns"][level]) for level in LEVELS}
        return Spec(
            Schema(**columns, sense=header["sense"]),
            View(header["view"]["horizon"], tuple(header["view"]["known"])),
            header["encoder"],
            header["world"],
            {str(ours): str(theirs) for ours, theirs in header["aliases"].items()},
            {name: values.numpy(force=True) for name, values in header["memory"].items()},
            tuple(header["coded"]),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The checkpoint's description of its columns is damaged ({error}).") from None


def _column(name: str, categories: list[str] | None, raw: bool, optional: bool = False) -> Column:
    if categories is None:
        return Column(name, raw=raw, optional=optional)
    return Column(name, tuple(categories), raw, optional)
