"""The options of `fit`, `validate`, `test` and `predict`. jsonargparse takes their types and help from the classes."""

from argparse import Action, ArgumentError
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, Literal

import lightning as L
import yaml
from jsonargparse import ArgumentParser, Namespace
from omegaconf.errors import OmegaConfBaseException

from dagplan.cli import COMMANDS
from dagplan.cli.names import Reader, reader_for
from dagplan.cli.stated import SECTIONS, Setting, escaped, flatten, interpolate
from dagplan.core.errors import InputError, suggestion
from dagplan.data.base import DataModule
from dagplan.tasks.base import BaseTask
from dagplan.training.method import Method

TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "devices": 1,
    "max_steps": 1000,
    "val_check_interval": 100,
    "check_val_every_n_epoch": None,
    "log_every_n_steps": 20,
    "enable_model_summary": False,
}
LoggerName = Literal["wandb", "wandb-online", "csv", "tensorboard", "none"]


class Parser:
    """For one command, method and task."""

    def __init__(self, command: str, method: type[Method], task: type[BaseTask]) -> None:
        parser = ArgumentParser(
            prog=f"dagplan {command}", description=COMMANDS[command], exit_on_error=False, dump_header=None
        )
        add = parser.add_argument
        add("-c", "--config", type=str | None, help="A shipped config's name, or a path. It may repeat.")
        add("--print_config", type=bool, default=False, help="Print every setting as YAML, and do nothing else.")
        add("--seed_everything", type=bool | int, default=0, help="Seeds the weights and the order of batches.")
        add(
            "--method", type=str, default="oass", help="oass, vpn or FILE.py:Name; give it with --help for its options."
        )
        add("--pretrained", type=str | None, help="A zoo name or a checkpoint, whose model and settings to start from.")
        add("--freeze_encoder", type=bool, default=False, help="Fine-tune all but the encoder.")
        add("--refit_scaling", type=bool, default=False, help="Fine-tune on data in other units: scale to it again.")
        add("--check_units", type=bool, default=True, help="Refuse columns in other units, or with other labels.")
        add("--ckpt_path", type=str | None, help="A checkpoint whose run to resume.")
        add("--run_dir", type=str | None, help="The run's folder. For fit, by default a new one under runs/.")
        add("--out", type=str | None, help="Where to write the paths (CSV or Parquet) or the metrics (JSON).")
        add("--top", type=int | None, help="For predict: up to so many paths a graph, ranked on what its start sees.")
        add("--logger", type=LoggerName, default="wandb", help="wandb is offline; wandb-online uploads.")
        add("--save_every_seconds", type=float, default=30.0, help="The longest wait between saves of last.ckpt.")
        add("--gpu_kernels", type=bool, default=False, help="On CUDA, sweep with Triton. Never yet run on a GPU.")
        add("--data.task", type=str | None, help="A task or FILE.py:Name; give it with --help for its options.")
        parser.add_class_arguments(DataModule, "data", skip={"task"}, instantiate=False, as_group=False)
        parser.add_class_arguments(task, "data", instantiate=False, as_group=False)
        parser.add_class_arguments(method, "model", instantiate=False, as_group=False, fail_untyped=False)
        parser.add_class_arguments(L.Trainer, "trainer", instantiate=False, sub_configs=True, fail_untyped=False)
        parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})
        self._parser = parser
        # argparse has no public list of its options.
        self._options: dict[str, Action] = {action.dest: action for action in parser._actions}

    def __contains__(self, key: str) -> bool:
        return key in self._options and key not in SECTIONS

    def print_help(self) -> None:
        self._parser.print_help()

    def parse(self, settings: Sequence[Setting], stored: Mapping[str, Any]) -> dict[str, Any]:
        """Every option's value, by dotted key: as stated, or else as stored, or else its default."""
        defaults = flatten(self._parser.get_defaults().as_dict())
        context = defaults | escaped(dict(stored)) | {s.key: s.value for s in settings if s.key in self}
        names = {}
        values = {}
        args = []
        for setting in settings:
            self._check_known(setting.key)
            reader = self._reader(setting.key)
            if reader is None:
                values[setting.key] = _interpolated(setting, context)
                args.append(f"--{setting.key}={_as_text(values[setting.key])}")
            else:
                names[setting.key] = _read_name(setting, reader, context)

        self._parsed = self._parse(args)
        config = flatten(_plain(self._parsed)) | names
        for key, value in values.items():
            if config.get(key) == _as_text(value):  # Where an option takes both, a config's number came back as text.
                config[key] = value
        stated = {setting.key for setting in settings}
        for key, value in stored.items():
            if key in stated or key not in self:
                continue
            if isinstance(value, dict) and isinstance(config[key], dict):  # A flag has set one of its entries.
                value = value | config[key]
            config[key] = value
        del config["config"]
        return config

    def trainer_options(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """With each `class_path` made into its object."""
        made = self._parser.instantiate(self._parsed)
        options = {}
        for key, value in config.items():
            if key.startswith("trainer."):
                # What comes from a checkpoint is not among the parsed options, and never holds a class.
                options[key.removeprefix("trainer.")] = made[key] if _plain(self._parsed[key]) == value else value
        return options

    def _check_known(self, key: str) -> None:
        if option_of(key) in self:
            return
        if key == "model":
            raise InputError("Choose the method with --config or, for example, --method vpn.")
        offered = [f"--{option}" for option in self._options if option in self]
        raise InputError(f"Unknown option --{key}. {suggestion(f'--{key}', offered)}")

    def _reader(self, key: str) -> Reader | None:
        if key not in self or key.startswith("trainer."):
            return None
        return reader_for(getattr(self._options[key], "_typehint", None))

    def _parse(self, args: list[str]) -> Namespace:
        try:
            return self._parser.parse_args(args)
        except (ArgumentError, TypeError) as error:
            raise self._explain(args, error) from None

    def _explain(self, args: list[str], error: Exception) -> InputError:
        """jsonargparse explains a bad value over many lines, one for each type that it tried. Its help says more."""
        for arg in args:
            key, _, value = arg[2:].partition("=")
            if key in self and not key.startswith("trainer.") and not self._accepts(arg):
                return InputError(f"--{key} cannot be {value!r}. {self._options[key].help or ''}".strip())
        return InputError(" ".join(str(error).split()))

    def _accepts(self, arg: str) -> bool:
        try:
            self._parser.parse_args([arg])
        except ArgumentError, TypeError:
            return False
        return True


def _plain(value: Any) -> Any:
    """Parsed options as YAML can hold them. jsonargparse's own `dump` fails on the defaults of some callbacks."""
    if isinstance(value, Namespace):
        value = value.as_dict()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if not str(key).startswith("__")}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, int | float | str):
        return value
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    return str(value)


def option_of(key: str) -> str:
    """The option that a flag sets part of, as `trainer.callbacks+` and `trainer.callbacks.patience` do."""
    return ".".join(key.rstrip("+").split(".")[:2])


def _interpolated(setting: Setting, context: Mapping[str, Any]) -> Any:
    try:
        return interpolate(setting.value, context)
    except OmegaConfBaseException as error:
        raise InputError(f"{setting.key}: {str(error).splitlines()[0]}") from None


def _read_name(setting: Setting, reader: Reader, context: Mapping[str, Any]) -> Any:
    if setting.value is None:
        return None
    try:
        spelt = interpolate(setting.spelt, context)
    except OmegaConfBaseException:  # It is a name, such as ${EUR}.
        spelt = setting.spelt
    return None if spelt is None else reader(setting.key, spelt)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return yaml.safe_dump(value, default_flow_style=True, width=float("inf")).removesuffix("...\n").strip()
