"""Giving each run a folder of its own."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from dagplan.core.errors import InputError
from dagplan.policy.checkpoint import read_checkpoint

MARKER = ".run"  # holds the id that the run's checkpoints carry too
LOCK = ".run.lock"
CONFIG = "config.yaml"
METRICS = "metrics.json"


def run_of(checkpoint: Path) -> str | None:
    """The id of the run that saved this file."""
    try:
        return read_checkpoint(checkpoint)["dagplan"].get("run")
    except InputError:
        return "another program's, or damaged"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    id: str

    @staticmethod
    def new(path: str | Path | None = None) -> RunFolder:
        """For a new run: at `path`, or else under runs/."""
        run = uuid.uuid4().hex
        return RunFolder(Path(path or f"runs/{datetime.now():%Y%m%d-%H%M%S}-{run[:6]}"), run)

    @staticmethod
    def at(path: Path) -> RunFolder | None:
        """The run that is in this folder, if one is."""
        if not (path / MARKER).is_file():
            return None
        return RunFolder(path, (path / MARKER).read_text())

    @property
    def last(self) -> Path:
        return self.path / "last.ckpt"

    @property
    def finished(self) -> bool:
        return (self.path / METRICS).exists()

    def check_free(self) -> None:
        """Refuse a folder that holds anything but this run, or the remains of one that never saved a result."""
        if not self.path.exists():
            return
        if self.path.is_dir() and all(entry.name == LOCK for entry in self.path.iterdir()):
            return
        occupant = RunFolder.at(self.path)
        if occupant == self or (occupant is not None and occupant._has_no_result()):
            return
        advice = "Choose another --run_dir"
        if self.last.is_file():
            advice += f", or resume that run with --ckpt_path {self.last}"
        raise InputError(f"{self.path} is in use and will not be overwritten. {advice}.")

    def _has_no_result(self) -> bool:
        """A run saves its starting model as the best just before it first saves `last.ckpt`."""
        if self.finished:
            return False
        for file in self.path.rglob("*.ckpt"):
            if file != self.path / "best.ckpt" or read_checkpoint(file)["global_step"] > 0:
                return False
        return True

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder against any other process."""
        self.check_free()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is running in {self.path}.") from None
        with lock:
            self.check_free()
            if RunFolder.at(self.path) != self:
                (self.path / "best.ckpt").unlink(missing_ok=True)
                (self.path / MARKER).write_text(self.id)
            for left_by_a_kill in self.path.glob(".*.partial"):
                left_by_a_kill.unlink()
            yield
