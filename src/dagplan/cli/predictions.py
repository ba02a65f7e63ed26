"""Writing `predict`'s rows as they come."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning as L
import pyarrow as pa

from dagplan.tables.write import write_tables
from dagplan.training.distributed import gather


class PathWriter(L.Callback):
    """Rank 0 spools every process's rows to disk in order, and writes `out` only once all are in."""

    def __init__(self, out: str | None, inputs: Sequence[str]) -> None:
        self.out = out
        self.inputs = inputs

    def on_predict_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        folder = None
        if self.out is not None and trainer.is_global_zero:
            folder = Path(self.out).resolve().parent  # The system's temporary folder may be in memory.
            folder.mkdir(parents=True, exist_ok=True)
        self.spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.writer: Any = None

    def on_predict_batch_end(self, trainer: L.Trainer, pl_module: Any, outputs: Any, *args: Any, **kwargs: Any) -> None:
        for table in gather(outputs):
            if table is not None and trainer.is_global_zero:
                self.writer = self.writer or pa.ipc.new_stream(self.spool, table.schema)
                self.writer.write_table(table)

    def on_predict_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        with self.spool:
            if self.writer is not None:
                self.writer.close()
                self.spool.seek(0)
                batches = pa.ipc.open_stream(self.spool)
                write_tables((pa.Table.from_batches([batch]) for batch in batches), self.out, self.inputs)
