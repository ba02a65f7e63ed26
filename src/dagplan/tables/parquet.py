"""Parquet: one file, or a folder of parts as Spark and Dask write it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from dagplan.core.errors import InputError, printable
from dagplan.tables.sheet import BATCH_ROWS, data_files, read_faults
from dagplan.tables.text import TEXT
from dagplan.tables.typed import TypedSheet

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class ParquetSheet(TypedSheet):
    def __init__(self, path: Path) -> None:
        self.title = printable(path)
        if (path / "_delta_log").exists():
            raise InputError(f"{self.title} is a Delta table, whose files include deleted rows. Export it as Parquet.")
        self._parts = {file: _partition(file.relative_to(path)) for file in data_files(path)}
        if not self._parts:
            raise InputError(f"{self.title} holds no Parquet files.")
        with read_faults(self.title):
            schemas = [self._schema_of(file) for file in self._parts]
            for file, schema in zip(self._parts, schemas, strict=True):
                if set(schema.names) != set(schemas[0].names):
                    raise InputError(f"{printable(file)} has other columns than the first part of its folder.")
            self._schema = schemas[0]
            if len(schemas) > 1:
                self._schema = pa.unify_schemas(schemas, promote_options="permissive")
            self._describe(self._schema)

    def _schema_of(self, file: Path) -> pa.Schema:
        schema = _open(file).schema_arrow
        return pa.schema([*schema, *((name, TEXT) for name in self._parts[file] if name not in schema.names)])

    def _stored(self, fields: Sequence[int], rows: int | None = None) -> Iterator[list[pa.Array]]:
        wanted = [self._schema.field(field) for field in fields]
        for file, partition in self._parts.items():
            part = _open(file)
            stored = set(part.schema_arrow.names)
            names = [field.name for field in wanted if field.name in stored]
            for batch in part.iter_batches(rows or BATCH_ROWS, columns=names, use_threads=False):
                yield [_column(batch, partition, field) for field in wanted]


def _open(file: Path) -> pq.ParquetFile:
    return pq.ParquetFile(pa.OSFile(str(file)), pre_buffer=False, buffer_size=1 << 20)


def _partition(file: Path) -> dict[str, str | None]:
    """The columns that a part's folders stand for, as in `day=3/part-0.parquet`. They stay text, as ids must."""
    pairs = [folder.split("=", 1) for folder in file.parent.parts if "=" in folder]
    return {unquote(name): None if value == _NO_VALUE else unquote(value) for name, value in pairs}


def _column(batch: pa.RecordBatch, partition: dict[str, str | None], field: pa.Field) -> pa.Array:
    if batch.schema.get_all_field_indices(field.name):
        return batch[field.name].cast(field.type)
    return pa.repeat(pa.scalar(partition[field.name], TEXT), len(batch))
