"""The settings that a command takes from its checkpoint. They are plain data: none is imported or interpolated."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dagplan.cli.stated import flatten, read_config
from dagplan.cli.user_files import REGISTRIES, names_a_file
from dagplan.core.errors import InputError, listing
from dagplan.policy.checkpoint import Checkpoint
from dagplan.training.folder import CONFIG, RunFolder

# How a model was trained. Fine-tuning starts from these, and a model's card shows them.
RECIPE = (
    "seed_everything",
    "save_every_seconds",
    "trainer.max_steps",
    "trainer.max_epochs",
    "trainer.precision",
    "trainer.val_check_interval",
    "trainer.check_val_every_n_epoch",
    "trainer.accumulate_grad_batches",
    "trainer.gradient_clip_val",
    "trainer.limit_train_batches",
    "trainer.limit_val_batches",
    "trainer.log_every_n_steps",
)
_SETUP = (
    "logger",
    "check_units",
    "gpu_kernels",
    "data.num_workers",
    "data.split",
)  # with the Trainer's options, what else a resumed run keeps
_WORD = re.compile(r"[\w:-]*")  # With no dot or slash it names no class and no file.
_LEFT_OUT = "(see the run's config)"


def stored_recipe(header: Mapping[str, Any]) -> dict[str, Any]:
    recipe = flatten(header.get("recipe", {}))
    return {key: value for key, value in recipe.items() if key in RECIPE and _is_inert(value)}


def setup_to_store(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a resumed run needs of a flat `config`. Of an option that names code, only the fact is kept."""
    setup = {}
    for key, value in config.items():
        if key in REGISTRIES and names_a_file(value):
            setup[key] = _LEFT_OUT
        elif key in _SETUP or key.startswith("trainer."):
            setup[key] = value if _is_inert(value) else _LEFT_OUT
    return setup


def stored_setup(checkpoint: Checkpoint, file: Path, stated: Collection[str]) -> dict[str, Any]:
    """How the run was set up. Refuses to go on without a part that only the user can name again."""
    header = checkpoint["dagplan"]
    config = file.with_name(CONFIG)
    in_its_folder = RunFolder.at(file.parent) == RunFolder(file.parent, header.get("run")) and config.is_file()
    setup = header.get("setup", {})
    if "setup" not in header and in_its_folder:  # Format 1 kept it in the config alone.
        setup = {setting.key: setting.value for setting in read_config(config)}
    left_out = [key for key, value in setup.items() if value == _LEFT_OUT]
    setup = setup_to_store(setup)
    left_out += [key for key, value in setup.items() if value == _LEFT_OUT]
    lacking = [key for key in dict.fromkeys(left_out) if key not in stated]
    if lacking:
        raise InputError(
            f"The run was set up with {listing(lacking)}, and a checkpoint never names code or files. Add --config "
            f"{config if in_its_folder else 'with its ' + CONFIG}, or give --{lacking[0]} yourself."
        )
    return {key: value for key, value in setup.items() if key not in left_out}


def _is_inert(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, int) for item in value)
    if isinstance(value, str):
        return bool(_WORD.fullmatch(value))
    return value is None or isinstance(value, int | float)
