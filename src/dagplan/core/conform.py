"""Matching feature columns by name, and categories by label."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.core.packed import Packed
from dagplan.core.schema import LEVELS, Column, Schema


def conform(graphs: Packed, schema: Schema) -> Packed:
    """The graphs with exactly the columns of `schema`. A category that it lacks becomes missing."""
    schema = replace(schema, sense=graphs.schema.sense)
    if graphs.schema == schema:
        return graphs
    changed: dict[str, Any] = {}
    for level in LEVELS:
        given, wanted = graphs.schema.columns(level), schema.columns(level)
        if given == wanted:
            continue
        positions = _positions(level, given, wanted)
        features = changed[f"{level}_features"] = getattr(graphs, f"{level}_features")[:, positions]
        for values, column, position in zip(features.T, wanted, positions, strict=True):
            present = ~np.isnan(values)
            if given[position].categories != column.categories and present.any():
                values[present] = _recoding(given[position], column)[values[present].astype(np.int64)]
    return replace(graphs, schema=schema, **changed)


def union(schemas: Sequence[Schema]) -> Schema:
    """One schema for graphs that have the same columns but perhaps other categories."""
    first, *others = dict.fromkeys(schemas)
    merged: dict[str, Any] = {}
    for other in others:
        if other.sense != first.sense:
            senses = " and others with ".join(f"{s.sense or 'no reward'}s" for s in (first, other))
            raise InputError(f"Some graphs come with {senses}.")
        if odd := set(other.names) ^ set(first.names):
            raise InputError(f"The graphs must have the same columns, but only some have {listing(sorted(odd))}.")
    for level in LEVELS if others else ():
        columns = []
        for column in first.columns(level):
            twins = [c for s in (first, *others) for c in s.columns(level) if c.name == column.name]
            labels = {label for twin in twins for label in twin.categories or ()}
            columns.append(Column(column.name, tuple(sorted(labels))) if labels else column)
        merged[level] = tuple(columns)
    return replace(first, **merged)


def _positions(level: str, given: Sequence[Column], wanted: Sequence[Column]) -> list[int]:
    positions = {column.name.lower(): position for position, column in enumerate(given)}
    if lacking := [column.name for column in wanted if column.name.lower() not in positions]:
        raise InputError(
            f"The model was trained on {level} columns that these graphs lack: {listing(lacking)}. "
            f"They have: {listing([column.name for column in given]) or 'none'}."
        )
    return [positions[column.name.lower()] for column in wanted]


@lru_cache(maxsize=64)
def _recoding(given: Column, wanted: Column) -> np.ndarray:
    if given.categories is None or wanted.categories is None:
        has, needs = ("numbers", "categories") if given.categories is None else ("categories", "numbers")
        raise InputError(f"Column {given.name!r} holds {has} here, where {needs} are expected.")
    codes = {label: code for code, label in enumerate(wanted.categories)}
    return np.array([codes.get(label, np.nan) for label in given.categories], dtype=np.float32)
