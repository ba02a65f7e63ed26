"""Sequences of graphs: read from tables, or handed over as Python objects."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pyarrow as pa

from dagplan.core.packed import Packed
from dagplan.core.schema import SPLITS, Schema
from dagplan.core.sources import Graphs, Subset
from dagplan.graph.dag import DAG, to_batch, to_dag
from dagplan.graph.objects import Objects, refuse_options
from dagplan.tables.files import find_files, unread_files
from dagplan.tables.read import read_tables


class DAGs(Sequence[DAG]):
    """A sequence that makes each `DAG` when asked for it, so that it may be larger than memory."""

    def __init__(
        self, graphs: Graphs, split: np.ndarray | None = None, convert: Callable[[Packed], DAG] = to_dag
    ) -> None:
        self.graphs = graphs
        self.convert = convert
        self.split = split  # [G] positions in SPLITS, when the tables have a split column

    def __len__(self) -> int:
        return len(self.graphs)

    @overload
    def __getitem__(self, at: int) -> DAG: ...
    @overload
    def __getitem__(self, at: slice) -> DAGs: ...
    def __getitem__(self, at: int | slice) -> DAG | DAGs:
        if isinstance(at, slice):
            positions = np.arange(*at.indices(len(self)))
            split = None if self.split is None else self.split[at]
            return DAGs(Subset(self.graphs, positions), split, self.convert)
        dag = self.convert(self.graphs.take([range(len(self))[at]]))
        if self.split is not None:
            dag.split = SPLITS[self.split[at]]
        return dag

    def __repr__(self) -> str:
        return f"DAGs({len(self)})"


def read_dags(
    path: Any,
    *,
    features: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    categorical: Sequence[str] = (),
    where: Mapping[str, Any] | None = None,
    encoding: str | None = None,
) -> DAGs:
    """The graphs in an edges file, a folder of tables, a pandas frame, or a mapping from table names to frames.

    `features` selects feature columns, `columns` maps our column names to yours, and `categorical` names columns of
    numbers that are really labels. `where` keeps the rows with these values, and `encoding` is that of text files
    which are not UTF-8. Rewards may be absent, as for planning. Warns of any column or file that it leaves out.
    """
    tables = read_tables(
        path,
        features=features,
        columns=columns,
        categorical=categorical,
        where=where,
        encoding=encoding,
        rewards="if present",
    )
    for note in tables.notes:
        warnings.warn(note, stacklevel=2)
    return DAGs(tables.graphs, tables.split)


def is_table(source: Any) -> bool:
    return isinstance(source, (str, os.PathLike, Mapping, pa.Table)) or hasattr(type(source), "iloc")


def graphs_of(
    dags: Any,
    columns: Mapping[str, str] | None = None,
    like: Schema | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Graphs:
    """Whatever a user passes for `dags`, with the columns of `like`. Without `like`, no feature need be read."""
    if is_table(dags):
        if like is None:
            return read_dags(dags, features=(), columns=columns).graphs
        if isinstance(dags, str | os.PathLike):
            for note in unread_files(dags, find_files(dags)):
                warnings.warn(note, stacklevel=3)
        return read_tables(dags, columns=columns, aliases=aliases, like=like, rewards="optional").graphs
    if not isinstance(dags, DAGs):
        features = () if like is None else None
        return Objects(dags, columns, aliases, features=features, like=like)
    refuse_options(columns)
    if dags.convert is not to_dag:  # Their nodes have names that packed arrays cannot hold.
        return Objects(dags, features=() if like is None else None)
    return dags.graphs


def as_batch(dags: Any) -> DAG:
    """One DAG, or batch of them, that holds all of `dags`."""
    if isinstance(dags, DAG):
        return dags
    graphs = graphs_of(dags)
    return to_batch(graphs.take(np.arange(len(graphs))))
