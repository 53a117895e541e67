"""Writing a file so that it is either replaced whole or left as it was."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended without an error."""
    path = Path(path)
    check_writable(path)
    if _is_stream(path):
        # Appending spares what a redirected standard output already holds.
        with path.open("ab") as file:
            yield file
        return
    target = path.resolve()
    draft = target.with_name(f".gramian-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise an OSError that names `path` if it could not be written. Nothing is touched."""
    if code := _obstacle(Path(path)):
        raise OSError(code, os.strerror(code), os.fspath(path))


def _obstacle(path: Path) -> int | None:
    """The error number that writing would meet."""
    try:
        path.stat()
    except FileNotFoundError:
        pass
    except OSError as error:
        return error.errno
    else:
        if path.is_dir():
            return errno.EISDIR
        if not os.access(path, os.W_OK):
            return errno.EACCES
        if _is_stream(path):
            return None
    folder = path.resolve().parent
    if not folder.is_dir():
        return errno.ENOENT
    return None if os.access(folder, os.W_OK | os.X_OK) else errno.EACCES


def _is_stream(path: Path) -> bool:
    """Whether this is a device, a pipe or an open descriptor, which must not be replaced."""
    # /dev/stdout leads to a regular file when the output is redirected.
    descriptor = path.parent.resolve() in (Path("/dev"), Path("/dev/fd").resolve())
    return path.exists() and (descriptor or not path.is_file())
