"""Recognises the text file that Git leaves in place of a large file when it is cloned without Git LFS."""

from pathlib import Path

from statecast_streaming.errors import InvalidInput

POINTER_PREFIX = b"version https://git-lfs.github.com/spec/"


def refuse_lfs_pointer(path: Path) -> None:
    """Raise `InvalidInput` if `path` is a Git LFS pointer. Any other fault is left for the file's reader to report."""
    if not path.is_file():
        return
    try:
        with path.open("rb") as file:
            prefix = file.read(len(POINTER_PREFIX))
    except OSError:
        return
    if prefix == POINTER_PREFIX:
        raise InvalidInput(f"{path} is a Git LFS pointer; run `git lfs pull` to download its content")
