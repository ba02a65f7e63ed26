"""Bringing checkpoints of earlier formats up to date. Each step is tested on files that its release wrote."""

from collections.abc import Callable
from typing import Any

import torch

from dagplan.policy.header import read_spec
from dagplan.policy.migrate_scaling import with_new_scaling

STATES = ("state_dict", "current_model_state")  # Weight averaging keeps the second.


def from_format_1(checkpoint: dict[str, Any]) -> None:
    """The networks moved into `policy`, and what had been told from column names is now stated."""
    header = checkpoint["dagplan"]
    header["model"] = header["model"].lower()
    header["familiar"] = header.pop("at_home", False)
    header["memory"] = {}
    header["coded"] = []
    for columns in header["columns"].values():
        for column in columns:
            column["raw"] = bool(header["columns"]["step"]) and column["name"].startswith("raw ")

    steps = {column["name"] for column in header["columns"]["step"]}
    header["encoder"] = "gnn"
    if steps:
        header["encoder"] = "series"
    if "raw expected price" in steps:
        header["encoder"] = "day-ahead"
    if "raw cost" in steps:
        header["encoder"] = "drift"

    header["world"] = "dag"
    if [column["name"] for column in header["columns"]["node"]] == ["maze square", "maze piece"]:
        header["world"] = "maze"

    data = header.setdefault("data", {})
    header["aliases"] = {}
    if "task" not in data:
        header["aliases"] = data.pop("columns", None) or {}
        data |= {"task": "tables", "horizon": header["view"]["horizon"]}

    for key in STATES:
        if key in checkpoint:
            state = with_new_scaling(checkpoint[key], read_spec(header))
            checkpoint[key] = {f"policy.{name}": tensor for name, tensor in state.items()}


def from_format_2(checkpoint: dict[str, Any]) -> None:
    """The regressions gained a degree, which had always been 1."""
    for key in STATES:
        state = checkpoint.get(key, {})
        for name in list(state):
            module, _, tensor = name.rpartition(".")
            if tensor == "error" and module.endswith((".baseline", ".linear")):
                state[f"{module}.bend"] = torch.zeros(())
                state[f"{module}.largest_root"] = torch.zeros(())


# By the format that each one reads
MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: from_format_1, 2: from_format_2}
