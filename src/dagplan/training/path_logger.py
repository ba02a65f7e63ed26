"""Logging path reward against the DP optimum."""

import math
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightning as L
import pyarrow as pa
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger, WandbLogger

from dagplan.core.files import atomic_path
from dagplan.evaluation.report import Example, Report
from dagplan.tables.write import write_tables
from dagplan.tasks.base import BaseTask
from dagplan.training.clock import fully_validated, is_dry_run, validate_the_start

DRAWN_WORST = 2


class PathRewardLogger(L.Callback):
    """Keeps the history of path reward, the optimum and regret; a table of the worst graphs; and drawings of paths.

    Images go to W&B and TensorBoard, and the table to W&B. All are also written as files: `metrics.csv`,
    `<split>_worst.csv` and `plots/*.png`. Where a CSVLogger has a `metrics.csv` of its own, ours is `path_rewards.csv`.

    Args:
        folder: Where the files go; by default the logger's folder.
        every_seconds: The least time between drawings while training. The last validation is always drawn.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, every_seconds: float = 60.0) -> None:
        self.folder = folder
        self.every_seconds = every_seconds
        self.history: list[dict[str, float]] = []
        self._drawn_at = time.monotonic()
        self._undrawn: Report | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = list(state_dict["history"])

    def setup(self, trainer: L.Trainer, pl_module: Any, stage: str) -> None:
        validate_the_start(trainer)
        self._folder = Path(self.folder or trainer.log_dir or trainer.default_root_dir)
        if self.folder is None and trainer.is_global_zero and isinstance(trainer.logger, WandbLogger):
            self._folder = Path(trainer.logger.experiment.dir).parent  # Its log_dir is shared by every run.
        self._history_file = self._folder / "metrics.csv"
        for logger in trainer.loggers:
            if isinstance(logger, CSVLogger) and Path(logger.log_dir).resolve() == self._folder.resolve():
                self._history_file = self._folder / "path_rewards.csv"

    def on_fit_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if "PL_GLOBAL_SEED" in os.environ:
            for logger in trainer.loggers:
                logger.log_hyperparams({"seed_everything": int(os.environ["PL_GLOBAL_SEED"])})

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if trainer.is_global_zero and outputs and outputs.get("logged"):
            self.history.append({"step": trainer.global_step} | outputs["logged"])

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not (trainer.is_global_zero and fully_validated(trainer)):
            return
        if trainer.state.fn != "fit":
            self._show(trainer, pl_module, "val", pl_module.report)
            return
        self.history.append({"step": trainer.global_step} | pl_module.report.scalars("val"))
        pl_module.send_to_loggers(self._best_so_far(), trainer.global_step)
        self._undrawn = pl_module.report
        if time.monotonic() - self._drawn_at >= self.every_seconds:
            self._write_progress(trainer, pl_module)

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and self.history:
            self._write_progress(trainer, pl_module)

    def on_test_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self._show(trainer, pl_module, "test", pl_module.report)

    def _best_so_far(self) -> dict[str, float]:
        """W&B's summary keeps the last of each, by which runs are compared."""
        best = {}
        for name, pick in (("reward", max), ("regret", min), ("relative_regret", min)):
            values = [row.get(f"val/{name}", math.nan) for row in self.history]
            values = [value for value in values if not math.isnan(value)]
            if values:
                best[f"val/best_{name}"] = pick(values)
        return best

    def _write_progress(self, trainer: L.Trainer, pl_module: Any) -> None:
        from dagplan.evaluation.plots import draw_curves

        if is_dry_run(trainer):
            return
        keys = dict.fromkeys(key for row in self.history for key in row)
        columns = {key: [row.get(key) for row in self.history] for key in keys}
        write_tables([pa.table(columns)], self._history_file)
        self._image(trainer, "curves", partial(draw_curves, history=self.history, sense=pl_module.data.schema.sense))
        if self._undrawn is not None:
            self._show(trainer, pl_module, "val", self._undrawn)
        self._drawn_at = time.monotonic()
        self._undrawn = None

    def _show(self, trainer: L.Trainer, pl_module: Any, split: str, report: Report) -> None:
        if is_dry_run(trainer) or not report.measured:
            return
        task = pl_module.data.task
        rows = [_row(example, task) for example in report.worst]
        write_tables([pa.Table.from_pylist(rows)], self._folder / f"{split}_worst.csv")
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                cells = [list(row.values()) for row in rows]
                logger.log_table(f"{split}/worst", list(rows[0]), cells, step=trainer.global_step)
        self._image(trainer, f"{split}/summary", partial(task.draw_split, rewards=report.rewards))
        for kind, examples in (("path", report.first), ("worst", report.worst[:DRAWN_WORST])):
            for number, example in enumerate(examples, 1):
                draw = partial(task.draw, graph=example.graph, paths=example.paths)
                self._image(trainer, f"{split}/{kind}_{number}", draw)

    def _image(self, trainer: L.Trainer, key: str, draw: Callable[..., None]) -> None:
        from matplotlib.figure import Figure
        from matplotlib.image import imread

        figure = Figure(figsize=(11, 4.5), dpi=100, layout="constrained")
        draw(figure)
        file = self._folder / "plots" / f"{key.replace('/', '_')}.png"
        with atomic_path(file) as partial_file:
            figure.savefig(partial_file, format="png", pil_kwargs={"compress_level": 3})
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_image(key, [str(file)], step=trainer.global_step)
            elif isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(key, imread(file), trainer.global_step, dataformats="HWC")


def _row(example: Example, task: BaseTask) -> dict[str, Any]:
    graph, paths, rewards = example
    row = {
        "graph": graph.graph_names()[0].as_py(),
        str(graph.schema.sense): graph.schema.sign * rewards["model"],
        "optimum": None,
        "regret": None,
        "path": " > ".join(task.route(graph, paths["model"])),
        "optimal_path": None,
    }
    if "optimum" in paths:
        row["optimum"] = graph.schema.sign * rewards["optimum"]
        row["regret"] = example.regret
        row["optimal_path"] = " > ".join(task.route(graph, paths["optimum"]))
    return row
