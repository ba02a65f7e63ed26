"""The LightningCLI behind `fit`, `validate`, `test` and `predict`."""

import os
import re
from argparse import ArgumentError
from collections.abc import Sequence
from typing import Any, Literal

from jsonargparse import Namespace, set_parsing_settings
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from dagplan.cli import COMMANDS
from dagplan.cli.settings import Settings
from dagplan.core.errors import InputError, check_choice, check_range, suggestion
from dagplan.data.modules import GraphDataModule, TaskDataModule
from dagplan.zoo.loading import MODELS, model_class

TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "devices": 1,
    "max_steps": 1000,
    "val_check_interval": 100,
    "check_val_every_n_epoch": None,
    "num_sanity_val_steps": -1,  # The starting model is validated in full, and may turn out the best.
    "log_every_n_steps": 20,
    "enable_model_summary": False,
}
FINE_TUNING = ("pretrained", "freeze_encoder", "refit_scaling")
EXAMPLES = {
    "data.horizon": "a whole number from 0, or all",
    "data.columns": 'a mapping with a space after each colon, such as "{source: from, cost: minutes}"',
    **{f"data.{key}": 'a list of names, such as "[length, road]"' for key in ("known", "features", "categorical")},
}
METHODS = {name.lower(): kind for name, kind in MODELS.items()}
LoggerName = Literal["wandb", "wandb-online", "csv", "tensorboard", "none"]


class CommandLine(LightningCLI):
    """Parses one command's options. It makes the model and the DataModule; the command makes the Trainer."""

    def __init__(self, command: str, args: Sequence[str]) -> None:
        self.command, self.settings = command, Settings(command, args)
        # Without this, ${...} would keep a config's value after a flag has changed it.
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        super().__init__(
            self._method(),
            args=self.settings.args,
            run=False,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults=TRAINER_DEFAULTS,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={
                "prog": f"dagplan {command}",
                "description": COMMANDS[command],
                "parser_mode": "omegaconf+",
                "exit_on_error": False,
                "dump_header": None,
            },
        )

    def _method(self) -> Any:
        """The model's class: the checkpoint's, or else the one that `method` names."""
        stated, checkpoint = self.settings.stated.get("method"), self.settings.checkpoint
        if stated is not None:
            check_choice("method", stated, METHODS)
        if checkpoint is None:
            return METHODS[stated or "oass"]
        kind = model_class(checkpoint["dagplan"].get("model"))
        if stated is not None and METHODS[stated] is not kind:
            raise InputError(
                f"The checkpoint holds a model of method {kind.kind.lower()}, which cannot become {stated}."
            )
        return kind

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        method = self._model_class.kind.lower()  # type: ignore[union-attr]
        add("--method", type=str, default=method, help="oass or vpn; give it with --help to see its options.")
        add("--pretrained", type=str | None, help="A zoo name or a checkpoint, whose model and settings to start from.")
        switch: dict[str, Any] = {"type": bool, "default": False, "nargs": "?", "const": True}
        add("--freeze_encoder", **switch, help="Fine-tune all but the encoder.")
        add("--refit_scaling", **switch, help="Fine-tune on data in other units: scale the model to it again.")
        add("--ckpt_path", type=str | None, help="A checkpoint whose run to resume.")
        add("--run_dir", type=str | None, help="The run's folder. For fit, by default a new one under runs/.")
        add("--out", type=str | None, help="Where to write the paths (CSV or Parquet) or the metrics (JSON).")
        add("--logger", type=LoggerName, default="wandb", help="wandb is offline; wandb-online uploads.")
        add("--save_every_seconds", type=float, default=30.0, help="The longest wait between saves of last.ckpt.")
        add("--data.task", type=str | None, help="A task; give it with --help to see its options.")
        if (task := self.settings.task) is None:
            add("--data.path", type=str | None, help="An edges file, or a folder of tables.")
            parser.add_class_arguments(GraphDataModule, "data", skip={"path"}, instantiate=False, as_group=False)
        else:
            parser.add_class_arguments(TaskDataModule, "data", skip={"task"}, instantiate=False, as_group=False)
            parser.add_class_arguments(task, "data", instantiate=False, as_group=False)
        parser.add_class_arguments(self._model_class, "model", instantiate=False)
        parser.add_lightning_class_args(self.trainer_class, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in self.trainer_defaults.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        options = {flag[2:] for action in parser._actions for flag in action.option_strings if flag.startswith("--")}
        leaves = options - {"data", "model", "trainer"}
        if self.settings.stated.get("model") in tuple(METHODS):
            raise InputError(f"Choose the method with --config or --method {self.settings.stated['model']}.")
        for key in [*self.settings.stated, *self.settings.stored]:
            if key not in options and ".".join(key.rstrip("+").split(".")[:2]) not in leaves:
                task = f" for the {self.settings.task_name} task" * bool(self.settings.task and key[:5] == "data.")
                raise InputError(f"Unknown option --{key}{task}. {suggestion(f'--{key}', [f'--{o}' for o in leaves])}")
        try:
            parser.set_defaults(self.settings.stored)
            self.config = parser.parse_args(args)
        except (ArgumentError, TypeError) as error:
            raise InputError(_shortened(str(error))) from None
        if not isinstance(self.config.seed_everything, bool):
            check_range(0, 2**32 - 1, seed_everything=self.config.seed_everything)
        for key in ("run_dir", "out"):  # A shell leaves the ~ in --out=~/x alone.
            self.config[key] = self.config[key] and os.path.expanduser(self.config[key])

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate(self.config)
        self.datamodule, self.model = self._data(_options(self.config.data)), self._model(_options(self.config.model))

    def _data(self, options: dict[str, Any]) -> GraphDataModule | TaskDataModule:
        if self.settings.task is not None:
            return TaskDataModule(**options)
        del options["task"]
        if options["path"] is None:
            raise InputError("Name your graphs with --data.path, or a task with --data.task or --config oass-routing.")
        return GraphDataModule(**options)

    def _model(self, options: dict[str, Any]) -> Any:
        kind: Any = self._model_class
        tuning = {key: True for key in FINE_TUNING[1:] if self.config[key] and not self.settings.resuming}
        if (checkpoint := self.settings.checkpoint) is None:
            if tuning:
                raise InputError(f"--{next(iter(tuning))} is for fine-tuning: give --pretrained too.")
            if self.command != "fit":
                raise InputError(f"{self.command} needs a trained model: give --pretrained MODEL. See dagplan zoo.")
            return kind(**options)
        changed = [key for key, value in checkpoint["hyper_parameters"].items() if options.get(key) != value]
        if self.settings.resuming and changed:
            raise InputError(f"A resumed run keeps its model.{changed[0]}. To change it, fine-tune with --pretrained.")
        return kind.from_checkpoint(checkpoint, **options, **tuning)


def _options(section: Namespace) -> dict[str, Any]:
    return {key: value for key, value in section.as_dict().items() if not key.startswith("__")}


def _shortened(message: str) -> str:
    """jsonargparse explains a bad value over many lines, one for each type that it tried."""
    if (key := re.search(r'key "([\w.]+)"', message)) and key[1] in EXAMPLES:
        return f"--{key[1]} must be {EXAMPLES[key[1]]}."
    lines = [line.strip(" -") for line in message.splitlines() if line.strip()]
    return " ".join(line for line in lines if not line.startswith(("Subtypes", "Errors", "Given value type")))
