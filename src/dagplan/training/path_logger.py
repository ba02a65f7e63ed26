"""Logging path reward against the DP optimum."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightning as L
import pyarrow as pa
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

from dagplan.core.files import atomic_path
from dagplan.evaluation.report import Example, Report
from dagplan.tables.write import write_tables
from dagplan.tasks.base import Rules
from dagplan.training.saving import fully_validated

DRAWN_WORST = 2


class PathRewardLogger(L.Callback):
    """Logs path reward, the optimum and regret; a table of the worst graphs; and drawings of paths.

    Scalars go to any Lightning logger, images to W&B and TensorBoard, and the table to W&B. All are also written as
    files: `metrics.csv`, `<split>_worst.csv` and `plots/*.png`.

    Args:
        folder: Where the files go; by default the logger's folder.
        every_seconds: The least time between drawings while training. The last validation is always drawn.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, every_seconds: float = 60.0) -> None:
        self.folder, self.every_seconds = folder, every_seconds
        self.history: list[dict[str, float]] = []
        self._drawn_at = time.monotonic()
        self._undrawn: Report | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = list(state_dict["history"])

    def setup(self, trainer: L.Trainer, pl_module: Any, stage: str) -> None:
        self._folder = Path(self.folder or trainer.log_dir or trainer.default_root_dir)
        if self.folder is None and trainer.is_global_zero and isinstance(trainer.logger, WandbLogger):
            self._folder = Path(trainer.logger.experiment.dir).parent  # Its log_dir is shared by every run.

    def on_train_batch_end(self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        every = getattr(trainer, "log_every_n_steps", 50)
        if not (trainer.is_global_zero and every and pl_module.data.position % every == 0):
            return
        row = {"loss": outputs["loss"].item()} | pl_module.batch_scores(batch, outputs)
        row = {f"train/{name}": value for name, value in row.items()}
        self.history.append({"step": trainer.global_step} | row)
        for logger in trainer.loggers:
            logger.log_metrics(row, trainer.global_step)

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not (trainer.is_global_zero and fully_validated(trainer)):
            return
        if trainer.state.fn != "fit":
            self._show(trainer, pl_module, "val", pl_module.report)
            return
        scalars = {f"val/{name}": float(value) for name, value in pl_module.report.scalars().items()}
        self.history.append({"step": trainer.global_step} | scalars)
        self._undrawn = pl_module.report
        if time.monotonic() - self._drawn_at >= self.every_seconds:
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not (trainer.is_global_zero and self.history):
            return
        from dagplan.evaluation.plots import draw_curves

        columns = {key: [row.get(key) for row in self.history] for row in self.history for key in row}
        write_tables([pa.table(columns)], self._folder / "metrics.csv")
        self._image(trainer, "curves", partial(draw_curves, history=self.history, sense=pl_module.data.schema.sense))
        if self._undrawn is not None:
            self._show(trainer, pl_module, "val", self._undrawn)
        self._drawn_at, self._undrawn = time.monotonic(), None

    def on_test_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self._show(trainer, pl_module, "test", pl_module.report)

    def _show(self, trainer: L.Trainer, pl_module: Any, split: str, report: Report) -> None:
        rules = pl_module.data.rules
        rows = [_row(example, rules) for example in report.worst]
        write_tables([pa.Table.from_pylist(rows)], self._folder / f"{split}_worst.csv")
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                data = [list(row.values()) for row in rows]
                logger.log_table(f"{split}/worst", list(rows[0]), data, step=trainer.global_step)
        self._image(trainer, f"{split}/summary", partial(rules.draw_split, rewards=report.rewards))
        for kind, examples in (("path", report.first), ("worst", report.worst[:DRAWN_WORST])):
            for number, (graph, paths, _) in enumerate(examples, 1):
                self._image(trainer, f"{split}/{kind}_{number}", partial(rules.draw, graph=graph, paths=paths))

    def _image(self, trainer: L.Trainer, key: str, draw: Callable[..., None]) -> None:
        from matplotlib.figure import Figure
        from matplotlib.image import imread

        figure, file = Figure(figsize=(11, 4.5), dpi=100, layout="constrained"), self._folder / "plots"
        file /= f"{key.replace('/', '_')}.png"
        draw(figure)
        with atomic_path(file) as partial_file:
            figure.savefig(partial_file, format="png", pil_kwargs={"compress_level": 3})
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                logger.log_image(key, [str(file)], step=trainer.global_step)
            elif isinstance(logger, TensorBoardLogger):
                logger.experiment.add_image(key, imread(file), trainer.global_step, dataformats="HWC")


def _row(example: Example, rules: Rules) -> dict[str, Any]:
    graph, paths, rewards = example
    sign = graph.schema.sign
    solved = "optimum" in paths
    return {
        "graph": graph.graph_names()[0].as_py(),
        str(graph.schema.sense): sign * rewards["model"],
        "optimum": sign * rewards["optimum"] if solved else None,
        "regret": example.regret if solved else None,
        "path": " > ".join(rules.route(graph, paths["model"])),
        "optimal_path": " > ".join(rules.route(graph, paths["optimum"])) if solved else None,
    }
