"""Limits the total size of the recordings in a directory, and keeps them from filling the disk."""

import os
import shutil
import threading
import time
from pathlib import Path

from statecast_streaming.storage.recording import layout

RECOUNT_INTERVAL_SECONDS = 5
MIN_FREE_BYTES = 256 << 20
# A stopped recording restarts only with this much capacity, so that a full directory does not collect tiny files.
RESTART_MARGIN_BYTES = 64 << 20
RESTART_MARGIN_FRACTION = 0.1


class DiskQuota:
    """Creates `directory` for its owner only, and counts the recordings in it against `limit_gb` gigabytes.

    Methods are thread-safe, and block on the disk.
    """

    def __init__(self, directory: Path, limit_gb: float) -> None:
        self._directory = directory
        self._limit_gb = limit_gb
        self._limit_bytes = limit_gb * 1e9
        self._lock = threading.Lock()
        self._used_bytes = 0
        self._next_recount_time = 0.0
        self._create_directory()

    def reserve_bytes(self, byte_count: int) -> None:
        """Count `byte_count` more bytes against the limit. Raises `OSError` with the cause if they do not fit."""
        with self._lock:
            if time.monotonic() > self._next_recount_time:  # Users delete files, and other workers write them.
                self._recount_used_bytes()
            self._check_capacity(byte_count)
            self._used_bytes += byte_count

    def has_restart_margin(self) -> bool:
        """Return whether the directory is writable and has the restart margin free. A deleted one is recreated."""
        try:
            self._create_directory()
            with self._lock:
                self._recount_used_bytes()
                self._check_capacity(min(RESTART_MARGIN_BYTES, self._limit_bytes * RESTART_MARGIN_FRACTION))
        except OSError:
            return False
        return os.access(self._directory, os.W_OK | os.X_OK)

    def _create_directory(self) -> None:
        self._directory.mkdir(0o700, parents=True, exist_ok=True)

    def _recount_used_bytes(self) -> None:
        self._used_bytes = sum(map(_get_file_size, self._directory.glob(f"*{layout.FILE_SUFFIX}")))
        self._next_recount_time = time.monotonic() + RECOUNT_INTERVAL_SECONDS

    def _check_capacity(self, byte_count: float) -> None:
        if self._used_bytes + byte_count > self._limit_bytes:
            raise OSError(f"the directory is at its limit of {self._limit_gb:g} GB")
        if shutil.disk_usage(self._directory).free < byte_count + MIN_FREE_BYTES:
            raise OSError("the disk is nearly full")


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
