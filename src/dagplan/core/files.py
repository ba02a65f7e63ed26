"""Finding the files that ship with dagplan, and writing a file so that it is whole or absent."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def shipped(folder: str) -> Path:
    """A top-level folder of the project. A wheel holds it inside the package."""
    if (PACKAGE / folder).is_dir():
        return PACKAGE / folder
    return PACKAGE.parents[1] / folder


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A sibling of `path` to write to. It takes the place of `path` if the block succeeds, and is removed if not.

    A failure to write, such as a full disk, is an `OSError` that names `path` and the cause.
    """
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save hides the OSError behind a RuntimeError about a position in its archive.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or cause.errno is None:
            raise
        if cause.filename not in (None, str(partial)):  # The block failed on some other file, which is named.
            raise
        raise OSError(cause.errno, os.strerror(cause.errno), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
