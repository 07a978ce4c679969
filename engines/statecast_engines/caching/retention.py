"""Permissions and size limits of the cache's directories.

Only paths whose names start with a cache key are changed or deleted, in case the cache root also holds a user's files.
"""

import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

# These hold users' words or features of their video, so only the owner may read them.
PRIVATE_KINDS = ("text", "answers", "features", "footage", "seconds", "clips", "checkpoints", "labels", "briefs")
# The kinds with large entries that grow in number with users' input. `ValueCache` limits `text` and `answers`.
MAX_BYTES_BY_KIND = {
    "features": 20 * 10**9,
    "footage": 20 * 10**9,
    "seconds": 10**9,
    "checkpoints": 10**9,
    "labels": 0,  # They may hold images, so no idle entry is kept.
    "briefs": 10**8,
    "states": 10**8,
    "anticipator": 10**8,
    "next_state": 10**8,
}
# Training reads its features lazily, and they take hours to encode, so a data set in use may exceed the limit.
MIN_IDLE_SECONDS = 30 * 24 * 3600
KEY_PATTERN = re.compile(r"[0-9a-f]{24}\b")
GROUP_AND_OTHER_BITS = stat.S_IRWXG | stat.S_IRWXO


def restrict_private_directories(root: Path) -> None:
    """Make each existing private directory under `root` owner-only, with its entries, unless it already is."""
    for kind in PRIVATE_KINDS:
        with suppress(OSError):  # It does not exist, is on a read-only file system, or is another user's.
            directory = root / kind
            if directory.stat().st_mode & GROUP_AND_OTHER_BITS:
                _remove_shared_access(directory)
                for entry in _list_entries(directory):
                    restrict_to_owner(entry)


def restrict_to_owner(path: Path) -> None:
    """Remove group and other access from `path` and everything under it. Symbolic links are not followed."""
    if path.is_symlink():
        return
    with suppress(OSError):  # Another process evicted it, or the file system has no modes.
        _remove_shared_access(path)
        if path.is_dir():
            for child in path.iterdir():
                restrict_to_owner(child)


def record_access(entry: Path) -> None:
    """Set the modification time of `entry`, by which eviction orders entries, to now."""
    with suppress(OSError):  # A read-only cache is still usable.
        os.utime(entry)


def evict_idle_entries(directory: Path) -> None:
    """Delete idle entries of one kind, least recently used first, until `directory` is within its size limit."""
    with suppress(OSError):  # Another process is changing the directory. The next run evicts instead.
        access_times = {entry: entry.stat().st_mtime for entry in _list_entries(directory) if entry.suffix != ".lock"}
        idle_entries = [entry for entry in access_times if time.time() - access_times[entry] > MIN_IDLE_SECONDS]
        if not idle_entries:
            return
        byte_counts = {entry: _count_bytes(entry) for entry in access_times}
        excess_bytes = sum(byte_counts.values()) - MAX_BYTES_BY_KIND[directory.name]
        for entry in sorted(idle_entries, key=access_times.__getitem__):
            if excess_bytes <= 0:
                break
            if entry.is_dir():
                # Renamed first, so that a partly deleted directory is never read as an entry.
                evicted_entry = entry.rename(entry.with_suffix(".evicted"))
                shutil.rmtree(evicted_entry)
            else:
                entry.unlink()
            entry.with_suffix(".lock").unlink(missing_ok=True)
            excess_bytes -= byte_counts[entry]


def _list_entries(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if KEY_PATTERN.match(path.name) and not path.is_symlink()]


def _count_bytes(entry: Path) -> int:
    return sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())


def _remove_shared_access(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~GROUP_AND_OTHER_BITS)
