"""The Trainer that a command uses, with its logger."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from dagplan.cli.config import Config
from dagplan.core.errors import InputError, check_range
from dagplan.training.folder import RunFolder
from dagplan.training.module import check_trainer
from dagplan.training.progress import RunProgress


def build_trainer(config: Config, folder: RunFolder | None, ours: Sequence[L.Callback], root: Path) -> L.Trainer:
    """From the `trainer` section, with `ours` after the user's callbacks. `root` is the default for its files."""
    try:
        options = config.parser.trainer_options(config.values)
    except (TypeError, ValueError) as error:
        raise InputError(" ".join(str(error).split())) from None
    _check(options)
    callbacks = options["callbacks"] or []
    if not isinstance(callbacks, list):
        callbacks = [callbacks]
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if options["enable_progress_bar"] is not False and not has_bar:
        callbacks.append(RunProgress())
    options["callbacks"] = [*callbacks, *ours]
    options["enable_checkpointing"] = config.command == "fit"
    options["default_root_dir"] = options["default_root_dir"] or root
    if options["logger"] in (None, True):
        options["logger"] = False if folder is None else _logger(config["logger"], folder)
    if "TORCHELASTIC_RUN_ID" in os.environ and "trainer.devices" not in config.stated:
        options["devices"] = int(os.environ["LOCAL_WORLD_SIZE"])
        options["num_nodes"] = int(os.environ["WORLD_SIZE"]) // options["devices"]
    try:
        trainer = L.Trainer(**options)
    except ValueError as error:
        raise InputError(str(error)) from None
    check_trainer(trainer)
    return trainer


def _check(options: Mapping[str, Any]) -> None:
    check_range(1, accumulate_grad_batches=options["accumulate_grad_batches"])
    if options["val_check_interval"] == 0:
        raise InputError("val_check_interval must be above 0.")
    if any(way in str(options["strategy"]) for way in ("spawn", "fork", "notebook")):
        raise InputError("That strategy leaves its results in other processes. Use --trainer.strategy ddp.")


def _logger(name: str, folder: RunFolder) -> Logger | bool:
    if name == "csv":
        return CSVLogger(folder.path, name)
    if name == "tensorboard":
        try:
            return TensorBoardLogger(folder.path, name)
        except ModuleNotFoundError:
            raise InputError("--logger tensorboard needs that package: pip install tensorboard") from None
    mode = os.environ.get("WANDB_MODE") or ("online" if name == "wandb-online" else "offline")
    if name == "none" or mode == "disabled":
        return False
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if mode != "online":
        os.environ.setdefault("WANDB_SILENT", "true")
    return WandbLogger(
        name=folder.path.name,
        save_dir=folder.path.absolute(),  # W&B writes from a process that keeps its first working folder.
        project=os.environ.get("WANDB_PROJECT", "dagplan"),
        mode=mode,
        id=folder.id if mode == "online" else None,
    )


@contextmanager
def wandb_run(trainer: L.Trainer, settings: Mapping[str, Any]) -> Iterator[None]:
    """Opens the W&B run, if there is one, and finishes it, so that the next in this process is not logged into it."""
    logger = next((logger for logger in trainer.loggers if isinstance(logger, WandbLogger)), None)
    if logger is None:
        yield
        return
    import wandb

    try:
        logger.log_hyperparams(dict(settings))
    except wandb.Error as error:
        raise InputError(f"Weights & Biases could not start: {error}") from None
    with logger.experiment:
        yield
