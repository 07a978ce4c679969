"""The overwrite policy for files and directories that a user names as a command's output."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from statecast_engines.caching.atomic_write import write_atomically
from statecast_streaming.errors import AlreadyExists, InvalidInput


def check_output_path(path: Path, overwrite: bool, *, is_directory: bool = False) -> None:
    """Check, without creating anything, that `path` can be written and that doing so destroys no data.

    Raises `AlreadyExists` if `path` is a non-empty file or directory and `overwrite` is false, and `InvalidInput` if it
    has the wrong type or its directory is not writable.
    """
    if path.exists():
        if not (path.is_dir() if is_directory else path.is_file()):
            raise InvalidInput(f"{path} exists and is not a {'directory' if is_directory else 'regular file'}")
        has_content = any(path.iterdir()) if is_directory else path.stat().st_size > 0
        if has_content and not overwrite:
            raise AlreadyExists(f"{path} exists; choose another name, or add --overwrite to replace it")
    target = path.resolve()
    candidates = [target, *target.parents] if is_directory else target.parents
    directory = next(candidate for candidate in candidates if candidate.exists())
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {directory}: {error.strerror}") from error


def write_output(path: Path, content: bytes, overwrite: bool) -> None:
    """Write `content` to `path`, as `stage_output` does."""
    with stage_output(path, overwrite) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def stage_output(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path for the caller to create, which atomically replaces `path` or its symbolic link's target.

    If `overwrite` is false and another process created `path` after `check_output_path`, both results are kept:
    the new one is written to a sibling file, which the raised `AlreadyExists` names.
    """
    has_conflict = not overwrite and path.exists() and path.stat().st_size > 0
    target = path.with_stem(f"{path.stem}-{os.getpid()}") if has_conflict else path
    with write_atomically(target.resolve()) as temporary_path:
        yield temporary_path
    if has_conflict:
        raise AlreadyExists(f"{path} was created while this command ran, so the result is in {target}")
