"""`fit`, `validate`, `test` and `predict`."""

import json
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import lightning as L
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from dagplan.cli.config import FINE_TUNING, Config, as_yaml
from dagplan.cli.folders import choose_folder
from dagplan.cli.predictions import PathWriter
from dagplan.cli.quiet import quiet
from dagplan.cli.stated import nested, read_config
from dagplan.cli.stored import RECIPE, setup_to_store
from dagplan.cli.tables import format_report
from dagplan.cli.trainer import build_trainer, wandb_run
from dagplan.core.catalogue import CARD
from dagplan.core.errors import InputError
from dagplan.core.files import atomic_path
from dagplan.data.sample import thinned
from dagplan.policy.checkpoint import read_checkpoint
from dagplan.sweeps import use_gpu_kernels
from dagplan.tables.write import check_output, check_table_output
from dagplan.training.clock import is_dry_run
from dagplan.training.folder import CONFIG, METRICS
from dagplan.training.path_logger import PathRewardLogger
from dagplan.training.saving import RunCheckpoints
from dagplan.training.signals import Stopped
from dagplan.training.storing import check_same_data


def run(command: str, args: Sequence[str]) -> None:
    # With no folder of its own, a Trainer under SLURM would load any hpc_ckpt that lies in the working directory.
    with quiet(), tempfile.TemporaryDirectory() as scratch:
        config = Config(command, args)
        if config["print_config"]:
            print(as_yaml(config.repeatable()), end="")
            return
        try:
            Command(config, Path(scratch)).run()
        except MisconfigurationException as error:
            raise InputError(str(error)) from None


class Command:
    def __init__(self, config: Config, scratch: Path) -> None:
        self.config = config
        self.name = config.command
        seed = config["seed_everything"]
        if seed is not False:
            config.values["seed_everything"] = L.seed_everything(None if seed is True else seed, True, verbose=False)
        use_gpu_kernels(config["gpu_kernels"])
        self.folder, self.resumed = choose_folder(config)
        self.data = config.data()
        self.model = config.model(read_checkpoint(self.resumed) if self.resumed else None)
        self.model.check_units = config["check_units"]
        self.model.top = config["top"]
        self.trainer = build_trainer(
            config, self.folder, self._callbacks(), self.folder.path if self.folder else scratch
        )

    def _callbacks(self) -> list[L.Callback]:
        if self.name == "predict":
            return [PathWriter(self.config["out"], self.config.inputs)]
        if self.folder is None:
            return []
        if self.name != "fit":
            return [PathRewardLogger(self.folder.path)]
        record = {
            "run": self.folder.id,
            "recipe": {key: self.config[key] for key in RECIPE},
            "setup": setup_to_store(self.config.values),
            "parent": self.config.parent,
        }
        self.saver = RunCheckpoints(self.folder.path, self.config["save_every_seconds"], record)
        return [PathRewardLogger(self.folder.path), self.saver]

    def say(self, *lines: str) -> None:
        if self.trainer.is_global_zero:
            # With no --out, the standard output of predict is the paths alone.
            print(*lines, sep="\n", file=sys.stderr if self.name == "predict" else sys.stdout, flush=True)

    def run(self) -> None:
        folder = self.folder if self.trainer.is_global_zero else None
        # Whatever can be refused is refused before a folder is made, so that the corrected command can have it.
        if self.config["out"] is not None:
            self._check_out(self.config["out"])
        if folder is not None:
            folder.check_free()
        self._open_data()
        self.say(*self.model.describe(self.data))

        with ExitStack() as stack:
            if folder is not None:
                stack.enter_context(folder.claimed())
                self._save_config(folder.path / CONFIG)
                stack.enter_context(wandb_run(self.trainer, nested(self.config.repeatable())))
            if self.name == "fit":
                self.fit()
            elif self.name == "predict":
                self.trainer.predict(self.model, self.data, return_predictions=False)
            else:
                self.score(self.name)

    def _open_data(self) -> None:
        self.model.open(self.data, self.name)
        if self.name != "fit":
            return
        if self.data.split and not len(self.data.graphs(self.data.split)):
            raise InputError(f"The {self.data.split} split, which --data.split asks to score, has no graphs.")
        if self.resumed:
            check_same_data(self.model.policy.spec, self.data)
            self.model.adapted_to = self.data.version
        self.model.adapt(self.data)

    def _check_out(self, out: str) -> None:
        if self.name == "predict":
            check_table_output(out, self.config.inputs)
            return
        check_output(out, self.config.inputs)
        if Path(out).name == CARD and Path(out).exists():
            raise InputError(f"{out} is a model's card, and will not be overwritten. Choose another name.")
        if Path(out).suffix.lower() != ".json" or Path(out).is_dir():
            raise InputError(f"{self.name} writes its metrics as JSON, so --out must be a .json file, not {out}.")

    def _save_config(self, path: Path) -> None:
        settings = self.config.repeatable()
        if self.resumed and path.exists():  # To be repeated, the run must start from where it first did.
            settings |= {each.key: each.value for each in read_config(path) if each.key in ("pretrained", *FINE_TUNING)}
        with atomic_path(path) as partial:
            partial.write_text(as_yaml(settings), encoding="utf-8")

    def fit(self) -> None:
        assert self.folder is not None
        watched = len(thinned(self.data.graphs("val")))
        if watched < len(self.data.graphs("val")):
            self.say(f"  While training, {watched:,} of the validation graphs are scored, evenly spaced.")
        self.say(f"Run folder: {self.folder.path}")
        if self.resumed:
            self.say(f"Resuming from {self.resumed}")
        try:
            self.trainer.fit(self.model, datamodule=self.data, ckpt_path=self.resumed)
        except Stopped:
            step = self.trainer.global_step
            self.say(f"Stopped at step {step}. To resume, repeat the command with --run_dir {self.folder.path}")
            raise
        if is_dry_run(self.trainer):
            return

        why = "the last: nothing was validated"
        if watched and self.trainer.limit_val_batches:
            why = "the best on the validation split"
            if self.saver.best_step == 0:
                why = "the starting model: on the validation split no later one beat it by more than noise"
        self.say(f"Model: {self.saver.best}, from step {self.saver.best_step} ({why})")
        self.data.split = self.data.split or self.data.fairest_split()
        self.score("test", self.trainer.strategy.broadcast(self.saver.best))

    def score(self, stage: str, checkpoint: Path | None = None) -> None:
        self.model.report = None
        getattr(self.trainer, stage)(self.model, datamodule=self.data, ckpt_path=checkpoint, verbose=False)
        if self.model.report is None or not self.trainer.is_global_zero:
            return
        split = self.data.split_for(stage)
        view = self.model.policy.spec.view
        self.say("", format_report(self.model.report, split))
        summary = self.model.report.summary() | {"split": split, "horizon": view.horizon, "known": view.known}
        files = [self.config["out"]] if self.config["out"] else []
        if self.folder is not None:
            files.append(self.folder.path / METRICS)
        for file in files:
            with atomic_path(file) as partial:
                partial.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
