"""`fit`, `validate`, `test` and `predict`."""

import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import lightning as L
import yaml
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from dagplan.cli.parser import FINE_TUNING, CommandLine
from dagplan.cli.predictions import PathWriter
from dagplan.cli.settings import RECIPE
from dagplan.cli.tables import format_report
from dagplan.core.errors import InputError, check_choice, check_range, printable
from dagplan.core.files import atomic_path
from dagplan.policy.checkpoint import plain, read_checkpoint
from dagplan.tables.write import check_output, check_table_name
from dagplan.training.folder import RunFolder
from dagplan.training.path_logger import PathRewardLogger
from dagplan.training.progress import RunProgress
from dagplan.training.saving import RunCheckpoints, Stopped
from dagplan.zoo.cards import CARD, find_checkpoint

# Lightning's advice on things that dagplan has settled.
NOISE = (
    ".*does not have many workers",
    ".*smaller than the logging interval",
    ".*dataloader is not resumable",
    ".*Total length of `list` across ranks is zero",
    ".*it is recommended to use `Trainer.devices=1",
    ".*predict returned None",
    ".*LeafSpec",
    ".*args parameter is intended",
    ".*Be aware that when using `ckpt_path`",
)
PRECISIONS = ("32", "32-true", "bf16", "bf16-mixed", "16", "16-mixed")


def run(command: str, args: Sequence[str]) -> None:
    with quiet():
        try:
            Command(CommandLine(command, args)).run()
        except MisconfigurationException as error:
            raise InputError(str(error)) from None


@contextmanager
def quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *where: print("warning:", printable(message), file=sys.stderr)
        for message in NOISE:
            warnings.filterwarnings("ignore", message)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)  # They speak only when asked to.
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


class Command:
    def __init__(self, cli: CommandLine) -> None:
        self.cli, self.name, self.config = cli, cli.command, cli.config
        self.model: Any = cli.model
        self.data: Any = cli.datamodule
        self.inputs = [path for key in ("data.path", "pretrained", "ckpt_path") if (path := self.config.get(key))]
        self.folder: RunFolder | None = None
        if cli.settings.resuming:
            resumed: Any = cli.settings.checkpoint
            source = find_checkpoint(self.config.ckpt_path)
            # Going back to an earlier checkpoint starts a branch, so that the later one is not lost.
            last = source.with_name("last.ckpt")
            behind = last != source and last.is_file() and read_checkpoint(last)["global_step"] > resumed["global_step"]
            run = None if behind and not self.config.run_dir else resumed["dagplan"].get("run")
            self.folder = RunFolder.choose(self.config.run_dir, str(source), run)
        elif self.name == "fit" or self.config.run_dir:
            self.folder = RunFolder.choose(self.config.run_dir)
        self.trainer = self._trainer()

    def say(self, *lines: str) -> None:
        if self.trainer.is_global_zero:
            # With no --out, the standard output of predict is the paths alone.
            print(*lines, sep="\n", file=sys.stderr if self.name == "predict" else sys.stdout, flush=True)

    def run(self) -> None:
        leads = self.trainer.is_global_zero
        # Whatever can be refused is refused before a folder is made, so that the corrected command can have it.
        if self.config.out is not None:
            self._check_out(self.config.out)
        if self.folder is not None and leads:
            self.folder.check_free()
        self.data.open(self.name, self.model)
        if self.name == "fit":
            if self.data.split and not len(self.data.graphs(self.data.split)):
                raise InputError(f"The {self.data.split} split, which --data.split asks to score, has no graphs.")
            self.model.adapt(self.data)
        self.say(*self.data.describe(self.model.view))
        if self.model.changes and not self.cli.settings.resuming:
            self.say("Fine-tuning. The model's columns:", *self.model.changes)

        with ExitStack() as stack:
            if self.folder is not None and leads:
                stack.enter_context(self.folder.claimed())
                stack.push(self._finish_wandb)
                self._save_config(self.folder.path / "config.yaml")
                self._start_wandb()
            if self.name == "fit":
                self.fit()
            elif self.name == "predict":
                self.trainer.predict(self.model, self.data, return_predictions=False)
            else:
                self.score(self.name)

    def _check_out(self, out: str) -> None:
        check_output(out, self.inputs)
        if self.name == "predict":
            check_table_name(out)
        elif Path(out).name == CARD and Path(out).exists():
            raise InputError(f"{out} is a model's card, and will not be overwritten. Choose another name.")
        elif Path(out).suffix.lower() != ".json" or Path(out).is_dir():
            raise InputError(f"{self.name} writes its metrics as JSON, so --out must be a .json file, not {out}.")

    def fit(self) -> None:
        assert self.folder is not None
        saver, trainer = self.saver, self.trainer
        if (watched := len(self.data.watched())) < len(self.data.graphs("val")):
            self.say(f"  While training, {watched:,} of the validation graphs are scored, evenly spaced.")
        self.say(f"Run folder: {self.folder.path}")
        try:
            trainer.fit(self.model, datamodule=self.data, ckpt_path=self.config.ckpt_path)
        except Stopped:
            self.say(f"Stopped at step {trainer.global_step}. Resume with: dagplan fit --ckpt_path {saver.last}")
            raise
        found = trainer.is_global_zero and saver.best.exists()
        if best := trainer.strategy.broadcast(read_checkpoint(saver.best)["state_dict"] if found else None):
            self.model.load_state_dict(best)
            validated = len(self.data.graphs("val")) and trainer.limit_val_batches
            why = "the best on the validation split" if validated else "the last: nothing was validated"
            self.say(f"Model: {saver.best}, from step {saver.best_step} ({why})")
        self.data.split = self.data.split or self.data.fairest_split()
        self.score("test")

    def score(self, stage: str) -> None:
        self.model.report = None
        getattr(self.trainer, stage)(self.model, datamodule=self.data, verbose=False)
        if self.model.report is None or not self.trainer.is_global_zero:
            return
        split, view = self.data.split_for(stage), self.model.view
        self.say("", format_report(self.model.report, split))
        summary = self.model.report.summary() | {"split": split, "horizon": view.horizon, "known": view.known}
        for path in filter(None, [self.config.out, None if self.folder is None else self.folder.path / "metrics.json"]):
            with atomic_path(path) as partial:
                partial.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")

    def _trainer(self) -> L.Trainer:
        options = self.cli.config_init.trainer.as_dict()
        given = options.get("callbacks") or []
        callbacks = list(given) if isinstance(given, list) else [given]
        if options["enable_progress_bar"] is not False:
            callbacks.append(RunProgress())
        if self.name == "predict":
            callbacks.append(PathWriter(self.config.out, self.inputs))
        elif self.folder is not None:
            callbacks.append(PathRewardLogger(self.folder.path))
        if self.name == "fit" and self.folder is not None:
            recipe = {key: self.config[key] for key in RECIPE}
            record = {"run": self.folder.id, "recipe": recipe, "parent": self.cli.settings.parent}
            self.saver = RunCheckpoints(self.folder.path, self.config.save_every_seconds, record)
            callbacks.append(self.saver)
        if options["logger"] in (None, True):
            options["logger"] = self.folder is not None and self._logger(self.folder)
        if "TORCHELASTIC_RUN_ID" in os.environ and "trainer.devices" not in self.cli.settings.stated:
            options["devices"] = int(os.environ["LOCAL_WORLD_SIZE"])
            options["num_nodes"] = int(os.environ["WORLD_SIZE"]) // options["devices"]
        options |= {"callbacks": callbacks, "enable_checkpointing": self.name == "fit"}
        options["default_root_dir"] = options["default_root_dir"] or (self.folder and self.folder.path)
        check_range(1, accumulate_grad_batches=options["accumulate_grad_batches"])
        if options["val_check_interval"] == 0 or options["overfit_batches"]:
            raise InputError("val_check_interval must be above 0. To overfit, give few graphs, not overfit_batches.")
        check_choice("precision", str(options["precision"] or 32), PRECISIONS)
        if any(way in str(options["strategy"]) for way in ("spawn", "fork", "notebook")):
            raise InputError("That strategy leaves its results in other processes. Use --trainer.strategy ddp.")
        try:
            return L.Trainer(**options)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _logger(self, folder: RunFolder) -> Logger | bool:
        name = self.config.logger
        if name == "csv":
            return CSVLogger(folder.path, name)
        if name == "tensorboard":
            try:
                return TensorBoardLogger(folder.path, name)
            except ModuleNotFoundError:
                raise InputError("--logger tensorboard needs that package: pip install tensorboard") from None
        if name == "none":
            return False
        online = name == "wandb-online" or os.environ.get("WANDB_MODE") == "online"
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if not online:
            os.environ.setdefault("WANDB_SILENT", "true")
        logger = WandbLogger(
            name=folder.path.name,
            save_dir=folder.path,
            project=os.environ.get("WANDB_PROJECT", "dagplan"),
            mode="online" if online else "offline",
            id=folder.id if online else None,
        )
        logger._wandb_init.pop("anonymous", None)  # Lightning passes it, and wandb warns that it has no effect.
        return logger

    def _start_wandb(self) -> None:
        for logger in self.trainer.loggers:
            if isinstance(logger, WandbLogger):
                import wandb

                try:
                    logger.log_hyperparams({"data": plain(self.data.settings())})
                except wandb.Error as error:
                    raise InputError(f"Weights & Biases could not start: {error}") from None

    def _finish_wandb(self, kind: type[BaseException] | None, *details: Any) -> None:
        """Otherwise the next run in this process would be logged into this one."""
        for logger in self.trainer.loggers:
            if isinstance(logger, WandbLogger) and logger._experiment is not None:
                logger.experiment.finish(exit_code=int(kind is not None))

    def _save_config(self, path: Path) -> None:
        """`--config` with this file repeats the run in a new folder."""
        config = yaml.safe_load(self.cli.parser.dump(self.config, skip_unset=False))
        config = {key: value for key, value in config.items() if key not in ("run_dir", "ckpt_path", "out")}
        if self.cli.settings.resuming and path.exists():
            config |= {key: value for key, value in yaml.safe_load(path.read_text()).items() if key in FINE_TUNING}
        with atomic_path(path) as partial:
            partial.write_text(yaml.safe_dump(config, sort_keys=False))
