"""Finding the files that ship with dagplan, and writing a file so that it is whole or absent."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def shipped(folder: str) -> Path:
    """A top-level folder of the project. A wheel holds it inside the package."""
    return PACKAGE / folder if (PACKAGE / folder).is_dir() else PACKAGE.parents[1] / folder


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A sibling of `path` to write to. It takes the place of `path` if the block succeeds, and is removed if not."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
