"""A bounded, owner-only cache of small values, with one file for each value."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from statecast_engines.caching.artifact_cache import create_kind_directory, get_cache_root
from statecast_engines.caching.atomic_write import write_atomically
from statecast_engines.caching.retention import KEY_PATTERN, record_access, restrict_private_directories

# Evicting below the limit means that only one write in many has to read every file's modification time.
RETAINED_FRACTION = 0.9

log = logging.getLogger(__name__)


class ValueCache:
    """At most `max_entry_count` files under the cache's directory `kind`. The least recently used are evicted.

    A key is a relative path whose parts start with a result of `compute_digest`. Threads and processes may share the
    directory. The constructor applies the limit and the permissions to any files that are already there.
    """

    def __init__(self, kind: str, max_entry_count: int) -> None:
        self._kind = kind
        self._max_entry_count = max_entry_count
        self._has_warned = False
        restrict_private_directories(get_cache_root())
        self._evict_excess_entries()

    def read_value(self, key: str) -> bytes | None:
        """Return the stored bytes, which the caller must validate, or None if there are none that can be read."""
        path = self._directory / key
        try:
            value = path.read_bytes()
        except OSError:
            return None
        record_access(path)
        return value

    def write_values(self, values_by_key: Mapping[str, bytes]) -> None:
        """Store each value atomically. If the disk is full or read-only, log a warning, once, instead of raising."""
        try:
            directory = create_kind_directory(self._kind)
            for key, value in values_by_key.items():
                path = directory / key
                path.parent.mkdir(mode=0o700, exist_ok=True)
                with write_atomically(path) as temporary_path:
                    temporary_path.touch(mode=0o600)
                    temporary_path.write_bytes(value)
        except OSError as error:
            if not self._has_warned:
                log.warning("Cannot write to the cache directory %s: %s", self._directory, error.strerror)
            self._has_warned = True
        self._evict_excess_entries()

    @property
    def _directory(self) -> Path:
        return get_cache_root() / self._kind

    def _evict_excess_entries(self) -> None:
        listing = os.walk(self._directory)
        entries = [(directory, name) for directory, _, names in listing for name in names if KEY_PATTERN.match(name)]
        if len(entries) <= self._max_entry_count:
            return
        access_times = {}
        for directory, name in entries:
            with suppress(OSError):  # Another process evicted it.
                path = Path(directory, name)
                access_times[path] = path.stat().st_mtime_ns
        newest_first = sorted(access_times, key=access_times.__getitem__, reverse=True)
        for path in newest_first[int(self._max_entry_count * RETAINED_FRACTION) :]:
            with suppress(OSError):
                path.unlink()
