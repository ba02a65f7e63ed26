"""The layers of settings: a checkpoint's own, then each config in turn, then flags.

Which `--data.*` options exist depends on the task and the path, so those two are read here, before the parser is made.
"""

import argparse
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dagplan.core.errors import InputError, suggestion
from dagplan.core.files import shipped
from dagplan.core.registry import TASKS
from dagplan.policy.checkpoint import check_resumable, read_checkpoint
from dagplan.tasks.base import Task

CONFIGS = shipped("configs")
# A price task's options that name the columns of one file.
PRICE_COLUMNS = tuple(f"data.{key}" for key in ("price", "bid", "ask", "known", "features", "time", "date_format"))
LIMITS = {"trainer.max_steps": "-1", "trainer.max_epochs": "null"}  # with the value that lifts each

# What a checkpoint may say about its run. None of these can name code.
RECIPE = (
    *("seed_everything", "save_every_seconds", "trainer.max_steps", "trainer.max_epochs", "trainer.precision"),
    *("trainer.val_check_interval", "trainer.check_val_every_n_epoch", "trainer.accumulate_grad_batches"),
    *("trainer.gradient_clip_val", "trainer.limit_train_batches", "trainer.limit_val_batches"),
    "trainer.log_every_n_steps",
)


def config_path(name: str) -> Path:
    named = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
    if name in named or Path(name).is_file():
        return named.get(name, Path(name))
    raise InputError(f"--config {name} is neither a file nor a shipped config. {suggestion(name, named)}")


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys, two levels deep: what lies deeper is one option's value."""
    for key, value in nested.items():
        if isinstance(value, Mapping) and not prefix:
            yield from flatten(value, f"{key}.")
        else:
            yield f"{prefix}{key}", value


class Settings:
    """What must be known before the command line can be parsed."""

    def __init__(self, command: str, args: Sequence[str]) -> None:
        scanner = argparse.ArgumentParser(f"dagplan {command}", add_help=False, allow_abbrev=False)
        scanner.add_argument("-c", "--config", action="append", default=[])
        found, flags = scanner.parse_known_args(args)
        paths = [config_path(name) for name in found.config]
        # Configs go first so that flags override them wherever they stand.
        self.args = [*(f"--config={path}" for path in paths), *flags]

        self.stated: dict[str, Any] = {}
        unlimited = []  # A number of epochs replaces an earlier number of steps, and the reverse.
        for layer in [*map(_read_config, paths), dict(_read_flags(flags))]:
            if limits := {key for key in LIMITS if layer.get(key) is not None}:
                unlimited = [f"--{key}={LIMITS[key]}" for key in LIMITS.keys() - limits]
            self.stated |= layer
        self.args += unlimited

        pretrained, resumed = self.stated.get("pretrained"), self.stated.get("ckpt_path")
        if pretrained and resumed and "--pretrained" in {flag.partition("=")[0] for flag in flags}:
            raise InputError("Give --pretrained to start a new run from a model, or --ckpt_path to resume; not both.")
        self.resuming = command == "fit" and bool(resumed)
        self.checkpoint = read_checkpoint(start) if (start := resumed or pretrained) else None
        self.parent = pretrained and "/".join(Path(pretrained).parts[-2:])  # the model that this run fine-tunes
        if self.resuming and self.checkpoint is not None:
            check_resumable(self.checkpoint)
            self.parent = self.checkpoint["dagplan"].get("parent")
        self.stored = {} if self.checkpoint is None else self._stored(command, self.checkpoint)

        task, path = ((self.stored | self.stated).get(key) for key in ("data.task", "data.path"))
        self.task_name: str | None = task
        self.task: type[Task] | None = None if task is None else TASKS[str(task)]
        if self.task is not None and path is not None and "path" not in self._task_options(self.task):
            self.task = None  # A task of generated graphs gives way to the user's tables.
        if self.stored.get("data.task") != (self.task and task):
            self.stored = {key: value for key, value in self.stored.items() if not key.startswith("data.")}
        elif self.task is not None and (path is None or self.stated.keys() & PRICE_COLUMNS[:3]):
            self.stored = {key: value for key, value in self.stored.items() if key not in PRICE_COLUMNS}

    @staticmethod
    def _task_options(task: type[Task]) -> list[str]:
        return [field.name for field in dataclasses.fields(task)]

    def _stored(self, command: str, checkpoint: dict[str, Any]) -> dict[str, Any]:
        header = checkpoint["dagplan"]
        sections = {"model": checkpoint["hyper_parameters"], "data": header.get("data", {})}
        stored = dict(flatten(sections))
        stored.pop("data.columns", None)  # The model remembers them, for the files that have them.
        if command == "fit":
            if "data.path" in self.stated and not self.resuming:
                stored.pop("data.features", None)
            stored |= {key: value for key, value in header.get("recipe", {}).items() if key in RECIPE}
            # The view of new graphs is for the user to state.
            if "data.task" not in stored and (self.resuming or "data.path" not in self.stated):
                stored["data.horizon"] = header["view"].get("horizon")
        if not all(map(_is_inert, stored.items())):
            raise InputError("The checkpoint's settings name a class or hold a ${...} interpolation; they are refused.")
        return stored


def _is_inert(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_inert, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_inert, value))
    if isinstance(value, str):
        return "${" not in value and "class_path" not in value
    return value is None or isinstance(value, int | float)


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold a mapping of options.")
    return dict(flatten({str(key): value for key, value in config.items()}))


def _read_flags(flags: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for flag, following in zip(flags, [*flags[1:], None], strict=False):
        if flag.startswith("--"):
            key, equals, value = flag[2:].partition("=")
            given = value if equals else following
            yield key, None if given == "null" else given
