"""Matching feature columns by name, and categories by label."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from dagplan.core.errors import InputError, listing
from dagplan.core.packed import FEATURE_TYPE, Packed
from dagplan.core.schema import LEVELS, Column, Schema


def conform(graphs: Packed, schema: Schema) -> Packed:
    """The graphs with exactly the columns of `schema`. A category that it lacks becomes missing."""
    if schema.sense != graphs.schema.sense:
        schema = replace(schema, sense=graphs.schema.sense)
    if graphs.schema == schema:
        return graphs
    changed: dict[str, Any] = {}
    for level in LEVELS:
        given = graphs.schema.columns(level)
        wanted = schema.columns(level)
        if given == wanted:
            continue
        changed[f"{level}_features"] = _select(level, getattr(graphs, f"{level}_features"), given, wanted)
    return replace(graphs, schema=schema, **changed)


def union(schemas: Sequence[Schema]) -> Schema:
    """One schema for graphs that have the same columns but perhaps other categories."""
    first, *others = dict.fromkeys(schemas)
    if not others:
        return first
    for other in others:
        if other.sense != first.sense:
            senses = " and others with ".join(f"{s.sense or 'no reward'}s" for s in (first, other))
            raise InputError(f"Some graphs come with {senses}.")
        odd = set(other.names) ^ set(first.names)
        if odd:
            raise InputError(f"The graphs must have the same columns, but only some have {listing(sorted(odd))}.")
    merged: dict[str, Any] = {}
    for level in LEVELS:
        labels: dict[str, set[str]] = defaultdict(set)
        for schema in (first, *others):
            for column in schema.columns(level):
                labels[column.name].update(column.categories or ())
        columns = []
        for column in first.columns(level):
            if labels[column.name]:
                column = replace(column, categories=tuple(sorted(labels[column.name])))
            columns.append(column)
        merged[level] = tuple(columns)
    return replace(first, **merged)


def check_present(level: str, names: Sequence[str], wanted: Sequence[Column]) -> None:
    """Refuse graphs whose columns, `names`, lack a wanted one that is not optional."""
    present = {name.lower() for name in names}
    lacking = [column.name for column in wanted if column.name.lower() not in present and not column.optional]
    if lacking:
        raise InputError(
            f"The model was trained on {level} columns that these graphs lack: {listing(lacking)}. "
            f"They have: {listing(names) or 'none'}."
        )


def _select(level: str, features: np.ndarray, given: Sequence[Column], wanted: Sequence[Column]) -> np.ndarray:
    """[rows, len(wanted)] from `features` [rows, len(given)]."""
    check_present(level, [column.name for column in given], wanted)
    positions = {column.name.lower(): position for position, column in enumerate(given)}
    selected = np.full((len(features), len(wanted)), np.nan, dtype=FEATURE_TYPE)
    for values, column in zip(selected.T, wanted, strict=True):
        position = positions.get(column.name.lower())
        if position is None:
            continue
        values[:] = features[:, position]
        if given[position].categories == column.categories:
            continue
        present = ~np.isnan(values)
        if present.any():
            codes = values[present].astype(np.int64)
            values[present] = _recoding(given[position], column)[codes]
    return selected


@lru_cache(maxsize=64)
def _recoding(given: Column, wanted: Column) -> np.ndarray:
    """For each of the given categories, its position among the wanted ones, or NaN."""
    if given.categories is None:
        raise InputError(f"Column {given.name!r} holds numbers here, where categories are expected.")
    if wanted.categories is None:
        raise InputError(f"Column {given.name!r} holds categories here, where numbers are expected.")
    codes = {label: code for code, label in enumerate(wanted.categories)}
    return np.array([codes.get(label, np.nan) for label in given.categories], dtype=FEATURE_TYPE)
