"""Tables whose columns have types, such as pandas frames."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dagplan.core.errors import InputError
from dagplan.tables.rows import quoted
from dagplan.tables.sheet import BATCH_ROWS, Sheet, read_faults
from dagplan.tables.text import TEXT, null_if_empty, single_spaced, spelt, trimmed

_SAMPLE_ROWS = 1024  # that show whether lists are vectors, and whether bytes are text
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class TypedSheet(Sheet):
    """After the schema's fields, each number of a vector is a column: `embedding_0`, `embedding_1` and so on."""

    def _stored(self, fields: Sequence[int], rows: int | None = None) -> Iterator[list[pa.Array]]:
        """These fields of the schema, as they are stored, in batches of up to so many rows."""
        raise NotImplementedError

    def _describe(self, schema: pa.Schema) -> None:
        self.names = [single_spaced(name) for name in schema.names]
        self.nested = [i for i, kind in enumerate(schema.types) if pa.types.is_nested(kind)]
        self.categorical = [i for i, kind in enumerate(schema.types) if pa.types.is_dictionary(kind)]
        self.binary = [i for i, kind in enumerate(schema.types) if _is_bytes(kind) and not _is_utf8(self._sample(i))]
        vectors = {}
        for field, kind in enumerate(schema.types):
            width = _vector_width(self._sample(field)) if _is_list_of_numbers(kind) else 0
            if width:
                vectors[field] = range(len(self.names), len(self.names) + width)
                self.names += [f"{self.names[field]}_{i}" for i in range(width)]
        self.vectors = vectors

    def _sample(self, field: int) -> pa.Array:
        """The first cells of a field that are not empty."""
        for (cells,) in self._stored([field], _SAMPLE_ROWS):
            if cells.null_count < len(cells):
                return cells.drop_null()
        return pa.array([], TEXT)

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        vector_of = {column: field for field, numbers in self.vectors.items() for column in numbers}
        vectors = {vector_of[column] for column in columns if column in vector_of}
        fields = sorted({vector_of.get(column, column) for column in columns})
        with read_faults(self.title):
            for batch in self._stored(fields):
                cells = dict(zip(fields, batch, strict=True))
                for field in vectors:
                    cells.update(zip(self.vectors[field], self._numbers(field, cells[field]), strict=True))
                yield [_plain(cells[column]) for column in columns]

    def _numbers(self, field: int, lists: pa.Array) -> list[pa.Array]:
        """A column for each number of the vectors, which is empty where the list is."""
        width = len(self.vectors[field])
        lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
        if not np.isin(lengths, (0, width)).all():
            problem = f"column {quoted(self.names[field])} has lists of {width} numbers, and others of another length"
            raise InputError(f"{self.title}: {problem}. Make them alike, or leave it out with the option features.")
        numbers = lists.flatten()
        starts = np.cumsum(lengths) - lengths
        return [numbers.take(pa.array(starts + i, mask=lengths == 0)) for i in range(width)]


class FrameSheet(TypedSheet):
    """A pandas frame or an Arrow table."""

    def __init__(self, frame: Any, title: str) -> None:
        self.title = title
        self._table = frame if isinstance(frame, pa.Table) else _as_arrow(frame)
        self._describe(self._table.schema)

    def _stored(self, fields: Sequence[int], rows: int | None = None) -> Iterator[list[pa.Array]]:
        for batch in self._table.select(fields).to_batches(rows or BATCH_ROWS):
            yield batch.columns


def _as_arrow(frame: Any) -> pa.Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    arrays = [_from_pandas(series) for _, series in frame.items()]
    return pa.table(arrays, names=[str(name) for name in frame.columns])


def _from_pandas(series: Any) -> pa.Array:
    """The column as Arrow has it, or as text if it mixes types or holds pandas' own, such as intervals."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(series, from_pandas=True)
        value_type = getattr(array.type, "value_type", array.type)
        if not isinstance(value_type, pa.BaseExtensionType):
            return array
    return pa.array([spelt(cell) for cell in series], TEXT, mask=series.isna().to_numpy())


def _is_bytes(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)


def _is_utf8(cells: pa.Array) -> bool:
    return all(_decoded(cell) is not None for cell in getattr(cells, "storage", cells).to_pylist())


def _decoded(cell: bytes) -> str | None:
    try:
        text = cell.decode()
    except UnicodeError:
        return None
    return None if "\0" in text else text


def _bytes_as_text(cell: bytes | None) -> str | None:
    """Some programs store text as bytes. Other bytes, such as a UUID's, still serve as an id."""
    if cell is None:
        return None
    return _decoded(cell) or cell.hex()


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    if not isinstance(kind, _LISTS):
        return False
    return pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)


def _vector_width(lists: pa.Array) -> int:
    """The length that the lists share, or 0 if they differ or are single whole numbers, as tags are."""
    lengths = {len(cell) for cell in lists} - {0}
    if len(lengths) != 1 or (lengths == {1} and pa.types.is_integer(lists.type.value_type)):
        return 0
    return lengths.pop()


def _plain(cells: pa.Array) -> pa.Array:
    """The cells as numbers or trimmed text, with null for NaN and for empty text."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_float16(cells.type):
        cells = cells.cast(pa.float32())
    if pa.types.is_integer(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        return pc.if_else(pc.is_nan(cells), None, cells)
    if pa.types.is_duration(cells.type):  # In seconds, whatever unit the program that made it chose.
        return pc.divide(cells, pa.scalar(1, pa.duration("s")))
    if pa.types.is_decimal(cells.type):
        return _without_trailing_zeros(cells.cast(TEXT))
    if _is_bytes(cells.type):
        cells = pa.array(map(_bytes_as_text, cells.to_pylist()), TEXT)
    return trimmed(null_if_empty(cells.cast(TEXT)))


def _without_trailing_zeros(decimals: pa.Array) -> pa.Array:
    """One spelling for a number whatever its column's scale, so that the ids 2.00 and 2 are the same."""
    decimals = pc.replace_substring_regex(decimals, r"^0E.*", "0")
    return pc.replace_substring_regex(decimals, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
