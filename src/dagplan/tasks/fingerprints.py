"""Recognising training graphs by their rewards, however their file is sorted or split afterwards."""

import zlib
from collections.abc import Mapping

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.core.packed import Packed
from dagplan.core.sources import Graphs, in_chunks

MOST_KEPT = 10_000  # the least fingerprints, which are a random sample of the graphs
BY_REWARDS = "training graphs"
BY_NAME_TOO = "training graphs, by name"  # where different graphs have the same rewards


def remember_training(splits: Mapping[str, Graphs]) -> dict[str, np.ndarray]:
    """For `Dataset.memory`."""
    for key in (BY_REWARDS, BY_NAME_TOO):
        prints = {split: _fingerprints(splits[split], key) for split in ("train", "val", "test")}
        every = np.concatenate(list(prints.values()))
        if len(np.unique(every)) == len(every):
            break
    own = np.setdiff1d(prints["train"], np.concatenate([prints["val"], prints["test"]]))
    return {key: own[:MOST_KEPT]}


def refuse_trained(graphs: Graphs, split: str, memory: Mapping[str, np.ndarray]) -> None:
    """Raise `InputError` if a split that should be held out has graphs that the model was trained on."""
    for key in memory.keys() & {BY_REWARDS, BY_NAME_TOO}:
        trained = np.flatnonzero(np.isin(_fingerprints(graphs, key), memory[key]))
        if len(trained):
            names = listing(graphs.take(trained[:3]).graph_names().to_pylist())
            raise InputError(
                f"The {split} split has graphs that the model was trained on, such as {names}: the data has been "
                "sorted or split anew. Restore its order, or give it a split column that keeps them in train. "
                "To score every graph all the same, give --data.split all."
            )


def _fingerprints(graphs: Graphs, key: str) -> np.ndarray:
    """[G] int64"""
    prints = [np.zeros(0, dtype=np.uint64)]
    for chunk in in_chunks(graphs):
        prints.append(_summed(chunk, "edge") + _summed(chunk, "node"))
        if key == BY_NAME_TOO:
            prints[-1] += np.array([zlib.crc32(name.encode()) for name in chunk.graph_names().to_pylist()], np.uint64)
    return np.concatenate(prints).view(np.int64)


def _summed(graphs: Packed, level: str) -> np.ndarray:
    """[G] a sum of hashes, which no order of the rows changes. In float32, it survives being saved again."""
    rewards = np.nan_to_num(getattr(graphs, f"{level}_reward")).astype(np.float32) + np.float32(0)
    bits = rewards.view(np.uint32).astype(np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(factor)
    totals = np.append(np.uint64(0), np.cumsum(bits))
    return np.diff(totals[graphs.ptr(level)])
