"""Giving each run a folder of its own."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from dagplan.core.errors import InputError

MARKER = ".run"  # holds the id that the run's checkpoints carry too


@dataclass(frozen=True)
class RunFolder:
    path: Path
    id: str

    @staticmethod
    def choose(asked: str | None, checkpoint: str | None = None, resumed_id: str | None = None) -> "RunFolder":
        """The folder asked for; or else the resumed run's, if its checkpoint is still in it; or else a new one."""
        new_id = uuid.uuid4().hex
        if checkpoint is not None:
            home = Path(asked) if asked else Path(checkpoint).parent
            if (home / MARKER).is_file() and (home / MARKER).read_text() == resumed_id:
                return RunFolder(home, str(resumed_id))
        return RunFolder(Path(asked or f"runs/{datetime.now():%Y%m%d-%H%M%S}-{new_id[:6]}"), new_id)

    def check_free(self) -> None:
        marker = self.path / MARKER
        if not self.path.exists() or (marker.is_file() and marker.read_text() == self.id):
            return
        if not self.path.is_dir() or any(entry.name != f"{MARKER}.lock" for entry in self.path.iterdir()):
            last = self.path / "last.ckpt"
            resume = f", or resume that run with --ckpt_path {last}" if last.is_file() else ""
            raise InputError(f"{self.path} is in use and will not be overwritten. Choose another --run_dir{resume}.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder against any other process."""
        self.check_free()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / f"{MARKER}.lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another process is running in {self.path}.") from None
        with lock:
            self.check_free()
            if not (self.path / MARKER).exists():
                (self.path / MARKER).write_text(self.id)
            for left_by_a_kill in self.path.glob(".*.partial"):
                left_by_a_kill.unlink()
            yield
