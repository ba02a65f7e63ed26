"""Which folder a command works in, and which checkpoint it resumes."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from dagplan.cli.config import Config, as_yaml
from dagplan.cli.stated import read_config
from dagplan.core.catalogue import find_checkpoint
from dagplan.core.errors import InputError
from dagplan.policy.checkpoint import read_checkpoint
from dagplan.training.folder import CONFIG, RunFolder


def choose_folder(config: Config) -> tuple[RunFolder | None, Path | None]:
    """The folder, if the command needs one, and the checkpoint of the run that it resumes, if it does."""
    if config.resuming:
        checkpoint = find_checkpoint(config["ckpt_path"])
        return _for_resuming(config, checkpoint), checkpoint
    if config.command != "fit":
        return RunFolder.new(config["run_dir"]) if config["run_dir"] else None, None
    path = config["run_dir"] or _slurm_path(config)
    earlier = RunFolder.at(Path(path)) if path else None
    if earlier is not None and _was_interrupted(earlier, config):
        return earlier, earlier.last
    if earlier is not None and earlier.finished and not config["run_dir"]:  # One job runs the same command twice.
        path = None
    return RunFolder.new(path), None


def _for_resuming(config: Config, checkpoint: Path) -> RunFolder:
    """The run's own folder, if the checkpoint is still in it or the user names it; or else a new one."""
    assert config.checkpoint is not None
    own = RunFolder(Path(config["run_dir"] or checkpoint.parent), config.checkpoint["dagplan"].get("run"))
    if RunFolder.at(own.path) != own:
        return RunFolder.new(config["run_dir"])
    # Going back to an earlier checkpoint starts a branch, so that the later one is not lost.
    with suppress(InputError):
        if not config["run_dir"] and read_checkpoint(own.last)["global_step"] > config.checkpoint["global_step"]:
            return RunFolder.new()
    return own


def _was_interrupted(folder: RunFolder, config: Config) -> bool:
    """Whether the folder holds a run of this very command that has not ended. So one command starts and resumes."""
    requeued = int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
    if not (folder.last.is_file() and (folder.path / CONFIG).is_file()) or (folder.finished and not requeued):
        return False
    now = config.repeatable()
    saved = {setting.key: setting.value for setting in read_config(folder.path / CONFIG)}
    saved["data.task"] = saved.get("data.task") or "tables"
    return all(now.get(key) == value for key, value in saved.items())


def _slurm_path(config: Config) -> str | None:
    """A name that a requeued job arrives at again."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    settings = hashlib.sha256(as_yaml(config.repeatable()).encode()).hexdigest()[:6]
    return f"runs/slurm-{os.environ['SLURM_JOB_ID']}-{settings}"
