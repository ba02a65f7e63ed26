"""Summaries of a window of rows whose detail fades with distance."""

from functools import cache

import numpy as np

GROWTH = 1.5


@cache
def pooling(size: int, growth: float = GROWTH) -> np.ndarray:
    """[size, groups] which group each position is in. The first few stand alone, and each group after is larger."""
    edges = [0]
    while edges[-1] < size:
        edges.append(max(edges[-1] + 1, int(edges[-1] * growth)))
    group = np.searchsorted(edges, np.arange(size), side="right") - 1
    return np.eye(len(edges) - 1, dtype=np.float32)[group]


def pooled(rows: np.ndarray, growth: float = GROWTH) -> np.ndarray:
    """[D, C * groups] the mean in each group of [D, size, C], nearest first. A group with no value gives 0."""
    groups = pooling(rows.shape[1], growth)
    columns = np.ascontiguousarray(rows.transpose(0, 2, 1), dtype=np.float32).reshape(-1, rows.shape[1])
    present = ~np.isnan(columns)
    means = (np.where(present, columns, np.float32(0)) @ groups) / np.maximum(present.astype(np.float32) @ groups, 1)
    return means.reshape(len(rows), rows.shape[2] * groups.shape[1])
