"""One command's settings, from its layers: a checkpoint's own, then each config in turn, then flags."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from dagplan.cli.parser import Parser, option_of
from dagplan.cli.stated import NO_LIMIT, escaped, nested, read_settings
from dagplan.cli.stored import stored_recipe, stored_setup
from dagplan.cli.user_files import REGISTRIES, registered_name
from dagplan.core.catalogue import find_checkpoint
from dagplan.core.errors import InputError, check_range
from dagplan.core.ranking import check_top
from dagplan.data.modules import TaskDataModule, task_class
from dagplan.policy.checkpoint import Checkpoint, check_resumable, plain, read_checkpoint
from dagplan.training.method import Method, method_class

FINE_TUNING = ("freeze_encoder", "refit_scaling")
# The default model starts from a fitted plan on graph tables, so it needs fewer steps there.
SHORT_RECIPE = {"trainer.max_steps": 300, "model.learning_rate": 0.02}
_OF_THIS_COMMAND = ("run_dir", "ckpt_path", "out", "top", "print_config")


class Config:
    """Which options exist depends on the method and the task, so those are settled before the rest is parsed."""

    def __init__(self, command: str, args: Sequence[str]) -> None:
        self.command = command
        settings = read_settings(args)
        stated = {option_of(setting.key): setting.value for setting in settings}
        flags = {setting.key for setting in settings if setting.flag}
        if stated.get("pretrained") and stated.get("ckpt_path") and "pretrained" in flags:
            raise InputError("Give --pretrained to start a new run from a model, or --ckpt_path to resume; not both.")
        self.stated = set(stated)
        self.resuming = command == "fit" and bool(stated.get("ckpt_path"))
        start = stated.get("ckpt_path") or stated.get("pretrained")
        self.checkpoint: Checkpoint | None = read_checkpoint(str(start)) if start else None

        stored = self._stored_run(start)
        # The user's files are imported first, so that whatever they register can be named.
        names = {key: registered_name(key, str(stated[key])) for key in REGISTRIES if stated.get(key) is not None}
        header = self.checkpoint["dagplan"] if self.checkpoint else {}
        stored["method"] = header.get("model", "oass")
        self.method = method_class(names.get("method", stored["method"]))
        self.task = _task(names.get("data.task"), header.get("data", {}), stated)
        stored |= self._stored_data(header.get("data", {}), stated)
        if self.checkpoint is not None:
            stored |= {f"model.{name}": value for name, value in self.checkpoint["hyper_parameters"].items()}
        elif names.get("method", "oass") == "oass" and self.task == "tables" and not _states_a_recipe(stated):
            stored |= SHORT_RECIPE

        self.parser = Parser(command, self.method, task_class(self.task))
        if "help" in stated:
            self.parser.print_help()
            raise SystemExit(0)
        self.values = self.parser.parse(settings, stored)
        if "data.task" not in names or names["data.task"] != self.task:
            self.values["data.task"] = self.task
        self._encoder = names.get("model.encoder", self.values.get("model.encoder"))
        if not isinstance(self["seed_everything"], bool):
            check_range(0, 2**32 - 1, seed_everything=self["seed_everything"])
        check_top(self["top"])
        if self["top"] is not None and command != "predict":
            raise InputError(f"--top is for predict and solve, not for {command}.")
        for key in ("run_dir", "out"):  # A shell leaves the ~ in --out=~/x alone.
            if self[key] is not None:
                self.values[key] = os.path.expanduser(self[key])

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def _stored_run(self, start: Any) -> dict[str, Any]:
        if self.checkpoint is None or self.command != "fit":
            return {}
        stored = stored_recipe(self.checkpoint["dagplan"])
        if self.resuming:
            check_resumable(self.checkpoint)
            stored |= stored_setup(self.checkpoint, find_checkpoint(str(start)), self.stated)
        return stored

    def _stored_data(self, data: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
        if data.get("task") != self.task:
            return {}
        given = [key.removeprefix("data.") for key, value in stated.items() if key[:5] == "data." and value is not None]
        fine_tuning = self.command == "fit" and not self.resuming
        if self.resuming:  # It is the same data, wherever it now lies.
            given = [name for name in given if name == "path"]
        kept = task_class(self.task).still_apply(data, given, fine_tuning)
        return {f"data.{name}": value for name, value in kept.items()}

    def section(self, name: str) -> dict[str, Any]:
        return dict(nested(self.values).get(name, {}))

    def data(self) -> TaskDataModule:
        options = self.section("data")
        options["task"] = self.task
        return TaskDataModule(**options)

    def model(self, resumed: Checkpoint | None) -> Method:
        """The model that the command starts from: that of the run that it resumes, a pretrained one, or a new one."""
        options = self.section("model")
        if "encoder" in options:
            options["encoder"] = self._encoder
        tuning = {key: True for key in FINE_TUNING if self[key]}
        if resumed is not None:
            for name, value in resumed["hyper_parameters"].items():
                if plain(options.get(name, value)) != value:
                    raise InputError(
                        f"A resumed run keeps its model.{name}. To change it, fine-tune with --pretrained."
                    )
            return self.method.from_checkpoint(resumed)
        if self.checkpoint is not None:
            return self.method.from_checkpoint(self.checkpoint, **options, **tuning)
        if tuning:
            raise InputError(f"--{next(iter(tuning))} is for fine-tuning: give --pretrained too.")
        if self.command != "fit":
            raise InputError(f"{self.command} needs a trained model: give --pretrained MODEL. See dagplan zoo.")
        return self.method(**options)

    def repeatable(self) -> dict[str, Any]:
        """The settings, by dotted key, that repeat the run in a new folder."""
        return escaped(plain({key: value for key, value in self.values.items() if key not in _OF_THIS_COMMAND}))

    @property
    def inputs(self) -> list[str]:
        """The files that no output may replace."""
        return [self.values[key] for key in ("data.path", "pretrained", "ckpt_path") if self.values.get(key)]

    @property
    def parent(self) -> str | None:
        """The model that this run fine-tunes."""
        if self.resuming and self.checkpoint is not None:
            return self.checkpoint["dagplan"].get("parent")
        if self["pretrained"] is None:
            return None
        return "/".join(Path(self["pretrained"]).parts[-2:])


def as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(nested(settings), sort_keys=False, allow_unicode=True)


def _states_a_recipe(stated: Iterable[str]) -> bool:
    return any(key.startswith("model.") or key in NO_LIMIT for key in stated)


def _task(named: str | None, stored: dict[str, Any], stated: dict[str, Any]) -> str:
    """A task of generated graphs gives way to the user's tables when they give a path."""
    name = named or stored.get("task", "tables")
    options = [field.name for field in dataclasses.fields(task_class(name))]
    if stated.get("data.path") is not None and "path" not in options:
        return "tables"
    return name
