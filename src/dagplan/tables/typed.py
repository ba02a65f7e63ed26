"""Tables whose columns have types: Parquet files and pandas frames."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dagplan.core.errors import printable
from dagplan.tables.sheet import BATCH_ROWS, Sheet, read_faults
from dagplan.tables.text import TEXT, null_if_empty, single_spaced, trimmed


class _TypedSheet(Sheet):
    def _describe(self, schema: pa.Schema) -> None:
        self.names = [single_spaced(name) for name in schema.names]
        self.nested = [i for i, kind in enumerate(schema.types) if pa.types.is_nested(kind)]
        self.categorical = [i for i, kind in enumerate(schema.types) if pa.types.is_dictionary(kind)]

    def _stored(self, fields: Sequence[int]) -> Iterator[list[pa.Array]]:
        """These fields of the schema, as they are stored, a batch at a time."""
        raise NotImplementedError

    def batches(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        with read_faults(self.title):
            for batch in self._stored(columns):
                yield [_plain(cells) for cells in batch]


class ParquetSheet(_TypedSheet):
    def __init__(self, path: Path) -> None:
        self.title = printable(path)
        with read_faults(self.title):
            self._file = pq.ParquetFile(pa.OSFile(str(path)), pre_buffer=False, buffer_size=1 << 20)
        self._describe(self._file.schema_arrow)

    def _stored(self, fields: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self._file.schema_arrow.names[field] for field in fields]
        for batch in self._file.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
            yield [batch[name] for name in names]


class FrameSheet(_TypedSheet):
    def __init__(self, frame: Any, title: str) -> None:
        self.title = title
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        if levels:
            frame = frame.reset_index(levels)
        arrays = [_from_pandas(series) for _, series in frame.items()]
        self._table = pa.table(arrays, names=[str(name) for name in frame.columns])
        self._describe(self._table.schema)

    def _stored(self, fields: Sequence[int]) -> Iterator[list[pa.Array]]:
        for batch in self._table.select(fields).to_batches(BATCH_ROWS):
            yield batch.columns


def _from_pandas(series: Any) -> pa.Array:
    """The column as Arrow has it, or as text if it mixes types or holds pandas' own, such as intervals."""
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(series, from_pandas=True)
        value_type = getattr(array.type, "value_type", array.type)
        if not isinstance(value_type, pa.BaseExtensionType):
            return array
    return pa.array([_spelt(cell) for cell in series], TEXT, mask=series.isna().to_numpy())


def _spelt(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def _plain(cells: pa.Array) -> pa.Array:
    """The cells as numbers or trimmed text, with null for NaN and for empty text."""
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
    return trimmed(null_if_empty(cells.cast(TEXT)))
