"""What has been done to a `DAG` since it was built, by a PyG transform for example.

A transform knows nothing of a DAG's order, rewards and column names, and may leave them out of step with its tensors.
So a DAG keeps a fingerprint of its shape and its features as they were given, and is compared with them on use.
"""

from collections.abc import Sequence

import numpy as np

from dagplan.core.errors import InputError
from dagplan.core.jit import kernel
from dagplan.core.packed import FEATURE_TYPE
from dagplan.core.recurrences import order_sign
from dagplan.core.schema import Column

LOW_BITS = 2**32 - 1  # Products of 32-bit numbers are vectorised.
RESHAPED = (
    "This DAG's nodes or edges have changed since it was built, so its rewards and its topological order no longer fit "
    "them. Change the graph first, keeping each reward with its edge or node, and then build a new dagplan.DAG."
)


def fingerprints(edge_index: np.ndarray, node_ptr: np.ndarray, edge_ptr: np.ndarray) -> np.ndarray:
    """[G, 3] int64: each graph's nodes, its edges, and a checksum of its edges in their order."""
    found = np.empty((len(node_ptr) - 1, 3), dtype=np.int64)
    found[:, 0] = np.diff(node_ptr)
    found[:, 1] = np.diff(edge_ptr)
    _fill_checksums(edge_index, found)
    return found


@kernel
def _checksum(source: np.ndarray, target: np.ndarray, first_node: int, end_node: int) -> tuple[int, bool]:
    """With whether the edges are in order among these nodes, which costs little in the same pass."""
    total = 0
    signs = 0
    previous = first_node
    for e in range(len(source)):
        ends = (target[e] - first_node) + ((source[e] - first_node) << 16)
        weight = (e & LOW_BITS) * (e & LOW_BITS) + 1
        total += (ends & LOW_BITS) * (weight & LOW_BITS)
        signs |= order_sign(previous, source[e], target[e], end_node)
        previous = source[e]
    return total, signs >= 0


@kernel
def _fill_checksums(edge_index: np.ndarray, prints: np.ndarray) -> bool:
    """Returns whether the edges are in order."""
    ordered = True
    first_node = 0
    first_edge = 0
    for g in range(len(prints)):
        edges = slice(first_edge, first_edge + prints[g, 1])
        end_node = first_node + prints[g, 0]
        prints[g, 2], in_order = _checksum(edge_index[0][edges], edge_index[1][edges], first_node, end_node)
        ordered &= in_order
        first_node = end_node
        first_edge += prints[g, 1]
    return ordered


@kernel
def has_shape(edge_index: np.ndarray, node_ptr: np.ndarray, prints: np.ndarray) -> bool:
    """Whether the graphs are still those that have these fingerprints. If so, they are certainly in order."""
    if prints.shape != (len(node_ptr) - 1, 3) or prints[:, 1].sum() != edge_index.shape[1] or node_ptr[0] != 0:
        return False
    found = prints.copy()
    for g in range(len(prints)):
        found[g, 0] = node_ptr[g + 1] - node_ptr[g]
        if found[g, 0] <= 0 or found[g, 1] < 0:
            return False
    return _fill_checksums(edge_index, found) and bool((found == prints).all())


def current_features(
    level: str, key: str, values: np.ndarray, exact: np.ndarray, columns: Sequence[Column], names: Sequence[str] | None
) -> tuple[np.ndarray, tuple[Column, ...]]:
    """The features that a DAG has now, and their columns.

    Args:
        level: "edge", "node", "graph" or "step".
        key: The attribute that holds the features, such as "edge_attr".
        values: [rows, *] that attribute.
        exact: [rows, len(columns)] the features as built. They stand in for every cell that is unchanged.
        columns: The columns as built.
        names: The names of the columns of `values`, if the user has stated them since.
    """
    same_form = values.dtype == np.float32 and values.shape == exact.shape
    if names is None and same_form and _is_rounding_of(values.ravel(), exact.ravel()):
        return exact, tuple(columns)

    rounded = exact.astype(np.float32)
    if names is None:
        _refuse_moved_columns(level, key, values, rounded)
        appended = range(len(columns), values.shape[1])
        names = [column.name for column in columns] + [f"{key}_{at}" for at in appended]
    if len({name.lower() for name in names}) != len(names) or len(names) != values.shape[1]:
        raise InputError(f"{level}_columns must give {values.shape[1]} distinct names, one for each of {key}'s.")

    built_at = {column.name: at for at, column in enumerate(columns)}
    features = values.astype(FEATURE_TYPE)
    current = []
    for cells, name in zip(features.T, names, strict=True):
        if name not in built_at:
            current.append(Column(name))
            continue
        at = built_at[name]
        np.copyto(cells, exact[:, at], where=cells == rounded[:, at])
        _check_codes(key, cells, columns[at])
        current.append(columns[at])
    return features, tuple(current)


@kernel
def _is_rounding_of(values: np.ndarray, exact: np.ndarray) -> bool:
    same = True
    for i in range(len(values)):
        same &= (values[i] == np.float32(exact[i])) | (np.isnan(values[i]) & np.isnan(exact[i]))
    return same


def _refuse_moved_columns(level: str, key: str, values: np.ndarray, rounded: np.ndarray) -> None:
    """Names stay right if values were changed in place, or if columns were appended and nothing else was done."""
    width = rounded.shape[1]
    moved = values.shape[1] < width
    if not moved:
        now = [cells.tobytes() for cells in values[:, :width].astype(np.float32).T]
        built = [cells.tobytes() for cells in rounded.T]
        changed = [at for at in range(width) if now[at] != built[at]]
        shuffled = sorted(now) == sorted(built)
        # A constant column, such as one that was blanked, can equal another by chance.
        copied = any(now[at] in built and len(np.unique(values[:, at])) > 1 for at in changed)
        moved = bool(changed) and (shuffled or copied or values.shape[1] > width)
    if moved:
        raise InputError(
            f"The columns of this DAG's {key} have been moved or dropped since it was built. "
            f"Set its {level}_columns to their names, in their new order."
        )


def _check_codes(key: str, cells: np.ndarray, column: Column) -> None:
    if column.categories is not None and not np.isin(cells[~np.isnan(cells)], range(len(column.categories))).all():
        raise InputError(
            f"Column {column.name!r} of this DAG's {key} holds categories by their positions, and those have been "
            "changed. Leave that column as it is."
        )
