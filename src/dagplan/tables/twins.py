"""Ids that are probably one id typed in two ways, such as `DEPOT` and `depot`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.build import GraphError, RawGraphs
from dagplan.core.packed import pointers
from dagplan.tables.labels import Labels
from dagplan.tables.rows import quoted
from dagplan.tables.text import matches, normalised, unusual_bytes

_STRAY = r"[\p{Cc}\p{Cf}\p{Z}]|[.,;]$"


def folded(names: pa.Array) -> pa.Array:
    """One spelling for ids that differ only in ways that a typist or a data frame brings in.

    These are letter case and width, spaces, unseen characters, a closing stop, and `.0` after a whole number.
    """
    if len(unusual_bytes(names)):
        names = normalised(names, "NFKC")
    names = pc.utf8_lower(names)
    if matches(names, _STRAY).any():
        names = pc.replace_substring_regex(names, _STRAY, "")
    # A single such id is more likely a name of its own than the mark of a column that was saved as floats.
    if pc.ends_with(names, ".0").true_count > 1:
        names = pc.replace_substring_regex(names, r"^(-?\d+)\.0$", r"\1")
    return names


def find_twins(names: pa.Array, scope: np.ndarray | None = None) -> np.ndarray:
    """[pairs, 2] the positions of distinct ids of one scope that `folded` spells alike, the earlier one first."""
    plain = folded(names)
    if plain.equals(names):
        return np.zeros((0, 2), dtype=np.int64)
    labels = Labels()
    number = labels.number(plain, scope, add=True)
    if len(labels) == len(names):
        return np.zeros((0, 2), dtype=np.int64)
    _, firsts = np.unique(number, return_index=True)
    later = np.flatnonzero(firsts[number] != np.arange(len(names)))
    return np.stack([firsts[number[later]], later], axis=1)


def check_node_twins(raw: RawGraphs, names: pa.Array, listed: np.ndarray) -> str | None:
    """Refuse twins of which one would be a start or an end, and return a line about any others.

    Args:
        names: [N] the nodes' ids.
        listed: [N] whether the nodes table has a row for each. Twins that both have one are meant.
    """
    if pa.types.is_integer(names.type):
        return None
    graphs = np.arange(len(raw.node_counts), dtype=np.int32)
    owner = np.repeat(graphs, raw.node_counts)
    twins = find_twins(names, owner)
    twins = twins[~listed[twins].all(axis=1)]
    if not len(twins):
        return None
    edge_owner = np.repeat(graphs, raw.edge_counts)
    first_node = pointers(raw.node_counts)[edge_owner]
    source = raw.source + first_node
    target = raw.target + first_node
    loose = ~(np.isin(twins, source) & np.isin(twins, target)).all(axis=1)
    pair = twins[loose.argmax()]
    ids = " and ".join(quoted(name) for name in names.take(pair).to_pylist())
    if not loose.any():
        return f"{ids} are read as two nodes."
    graph = int(owner[pair[0]])
    first_edge = edge_owner.searchsorted(graph)
    edges = {int(np.argmax((source == node) | (target == node)) - first_edge) for node in pair}
    fix = "Spell them alike or, if they are two nodes, list both in the nodes table."
    raise GraphError(f"{ids} look like one node, and would make a start or an end. {fix}", graph, sorted(edges))
