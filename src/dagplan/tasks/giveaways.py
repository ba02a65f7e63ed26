"""Finding columns that give the reward away, so that a score with them could not be had in use."""

from collections.abc import Collection

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.core.packed import Packed

LEAST_ROWS = 30
LEAST_VALUES = 10  # distinct rewards; with fewer, an honest column may well tell them apart
MOST_ROWS = 20_000
UNEXPLAINED = 1e-3  # of the variance, which leaves room for rounding
MOST_COMBINED = 64  # columns


def refuse_giveaways(graphs: Packed, named: Collection[str]) -> None:
    """Raise `InputError` if the rewards can be worked out from columns, one of which the user has not `named`."""
    named = {name.lower() for name in named}
    for level in ("edge", "node"):
        columns = graphs.schema.columns(level)
        numbers = [i for i, column in enumerate(columns) if column.categories is None]
        names = [columns[i].name for i in numbers]
        unnamed = [i for i, name in enumerate(names) if name.lower() not in named]
        if not unnamed:
            continue
        rewards = getattr(graphs, f"{level}_reward")
        rows = np.flatnonzero((getattr(graphs, f"{level}_row") >= 0) & np.isfinite(rewards))[:MOST_ROWS]
        features = getattr(graphs, f"{level}_features")[rows][:, numbers].astype(np.float64)
        found = [i for i in unnamed if _rises_or_falls_with(features[:, i], rewards[rows])]
        found = found or _combining_to(features, rewards[rows], unnamed)
        if found:
            culprits = listing([repr(names[i]) for i in found])
            raise InputError(
                f"The {graphs.schema.sense} can be worked out from {culprits}, so scores would be better than any in "
                "use. List the columns that are really visible in advance in --data.features (in Python, features=)."
            )


def _enough(rewards: np.ndarray) -> bool:
    return len(rewards) >= LEAST_ROWS and len(np.unique(rewards)) >= LEAST_VALUES


def _rises_or_falls_with(values: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether the column is the reward in other units, rounded, or on another scale."""
    present = ~np.isnan(values)
    values = values[present]
    rewards = rewards[present]
    if not _enough(rewards) or values.min() == values.max():
        return False
    return np.corrcoef(_ranks(values), _ranks(rewards))[0, 1] ** 2 > 1 - UNEXPLAINED


def _ranks(values: np.ndarray) -> np.ndarray:
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[positions]


def _combining_to(features: np.ndarray, rewards: np.ndarray, unnamed: list[int]) -> list[int]:
    """The unnamed columns that a sum or a product needs in order to be the reward: arrival less departure, say."""
    if not 1 < features.shape[1] <= MOST_COMBINED:
        return []
    with np.errstate(divide="ignore"):
        forms = [(features, rewards), (np.log(np.abs(features)), np.log(np.abs(rewards)))]
    for table, target in forms:
        usable = [i for i in range(table.shape[1]) if np.isfinite(table[:, i]).mean() > 0.9]
        rows = np.isfinite(table[:, usable]).all(axis=1) & np.isfinite(target)
        table = table[rows]
        target = target[rows]
        if not _enough(target) or len(target) < 10 * len(usable) or not _fits(table[:, usable], target):
            continue
        if not _fits(table[:, [i for i in usable if i not in unnamed]], target):
            needed = [i for i in unnamed if not _fits(table[:, [j for j in usable if j != i]], target)]
            return needed or [i for i in unnamed if i in usable]
    return []


def _fits(table: np.ndarray, target: np.ndarray) -> bool:
    """Whether least squares gets nearly every row nearly right. The variance alone would go by a few odd rows."""
    table = table - table.mean(axis=0)
    target = target - target.mean()
    residual = target - table @ np.linalg.lstsq(table, target)[0]
    spread = np.ptp(np.quantile(target, [0.1, 0.9]))
    return bool(np.quantile(np.abs(residual), 0.9) < 2e-3 * spread)
