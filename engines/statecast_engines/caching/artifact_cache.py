"""A cache of built artifacts. An entry is a directory that is built once, appears atomically, and is verified."""

import atexit
import functools
import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from statecast_engines.caching.checksums import is_entry_intact, record_checksums
from statecast_engines.caching.retention import (
    MAX_BYTES_BY_KIND,
    PRIVATE_KINDS,
    evict_idle_entries,
    record_access,
    restrict_private_directories,
    restrict_to_owner,
)

# The longest wait for another thread or process that is building the same entry.
LOCK_TIMEOUT_SECONDS = 3600
DIGEST_HEX_LENGTH = 24
PARTIAL_SUFFIX = ".partial"

log = logging.getLogger(__name__)


def get_cache_root() -> Path:
    """Return `STATECAST_CACHE_DIR`, or else the user's cache directory. It may not exist yet."""
    return Path(os.environ.get("STATECAST_CACHE_DIR") or user_cache_path("statecast"))


def compute_digest(*parts: object) -> str:
    """Return a hexadecimal cache key that changes when any part does.

    A `Path` is hashed by its file's content, `bytes` as they are, and any other object by its `repr`.
    """
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                part = hashlib.file_digest(file, "sha256").hexdigest()
        hasher.update(part if isinstance(part, bytes) else repr(part).encode())
    return hasher.hexdigest()[:DIGEST_HEX_LENGTH]


def create_kind_directory(kind: str) -> Path:
    """Return the cache's directory for `kind`, created if missing, and subject to the rules in `retention`."""
    directory = get_cache_root() / kind
    restrict_private_directories(directory.parent)
    directory.mkdir(mode=0o700 if kind in PRIVATE_KINDS else 0o777, parents=True, exist_ok=True)
    if kind in MAX_BYTES_BY_KIND:
        _schedule_eviction(directory)
    return directory


def get_or_build_entry(kind: str, key: str, build: Callable[[Path], object]) -> Path:
    """Return the directory of the entry `key`. If it is missing or corrupt, `build` first fills an empty directory.

    Threads and processes may share the cache: one builds while the others wait.
    """
    entry = create_kind_directory(kind) / key
    record_access(entry)
    if is_entry_intact(entry):
        return entry
    with _create_lock(entry):
        if not is_entry_intact(entry):
            _discard_entry(entry)
            partial_entry = entry.with_suffix(PARTIAL_SUFFIX)
            partial_entry.mkdir()
            build(partial_entry)
            record_checksums(partial_entry)
            if kind in PRIVATE_KINDS:
                restrict_to_owner(partial_entry)
            partial_entry.rename(entry)
    return entry


def discard_entry_if_corrupt(entry: Path) -> bool:
    """Verify every byte of an entry that has failed in use. Return True if the caller should request it again."""
    if is_entry_intact(entry, read_all_files=True):
        return False
    with _create_lock(entry):
        if not is_entry_intact(entry, read_all_files=True):
            _discard_entry(entry)
    return True


@functools.cache
def _schedule_eviction(directory: Path) -> None:
    """Evict at exit: before then, an entry that this run has yet to read could still count as idle."""
    atexit.register(evict_idle_entries, directory)


def _create_lock(entry: Path) -> FileLock:
    return FileLock(entry.with_suffix(".lock"), timeout=LOCK_TIMEOUT_SECONDS)


def _discard_entry(entry: Path) -> None:
    """Delete `entry`, and the partial directory of any interrupted build."""
    partial_entry = entry.with_suffix(PARTIAL_SUFFIX)
    shutil.rmtree(partial_entry, ignore_errors=True)
    if entry.exists():
        log.warning("%s is damaged, and will be made again", entry)
        # Renamed first, so that a partly deleted directory is never read as an entry.
        entry.rename(partial_entry)
        shutil.rmtree(partial_entry)
