"""The store of saved streams: which ones are kept or evicted, and how a failed save is retried."""

import logging
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from statecast_proto.v1.storage_pb2 import SavedStream
from statecast_streaming import metrics
from statecast_streaming.errors import LoadError, Unavailable
from statecast_streaming.storage.state_database import StateDatabase
from statecast_streaming.storage.stream_summary import StreamSummary

MAX_VIDEO_ONLY_STREAM_COUNT = 1000

log = logging.getLogger(__name__)


class SnapshotWriter(Protocol):
    """Where a stream saves its snapshots."""

    def save(self, saved: SavedStream) -> None:
        """Store a snapshot. `saved.setup` is absent if it is unchanged. May raise `Unavailable`."""


class _FailedSave(NamedTuple):
    progress: bytes
    setup: bytes | None
    error: str


class SqliteStreamStore:
    """Saved streams, on disk or in memory. Methods are thread-safe, and those that may block say so.

    A stream is in use, and safe from eviction, from `load` or its first `save` until `release`.
    """

    def __init__(self, directory: Path | None) -> None:
        """Raises `InvalidInput` if `directory` is unusable. A damaged stream is only logged."""
        self._database = StateDatabase(directory)
        self._lock = threading.Lock()
        self._failed_saves: dict[str, _FailedSave] = {}
        self._sync_error = ""
        self._logged_error = ""
        self._summaries: dict[str, StreamSummary] = {}
        self._loaded_names: set[str] = set()
        for name in sorted(self._database.names):
            self.release(name)

    def __contains__(self, name: str) -> bool:
        return name in self._failed_saves or name in self._database.names

    @property
    def error(self) -> str:
        """Why some state would not survive a restart; empty if all would."""
        return self._sync_error or next((save.error for save in self._failed_saves.copy().values()), "")

    def get_save_error(self, name: str) -> str:
        """Return why this stream's last change would not survive a restart; empty if it would."""
        failed_save = self._failed_saves.get(name)
        return failed_save.error if failed_save else self._sync_error

    def get_summaries(self) -> dict[str, StreamSummary]:
        """Return each saved stream as it was at its last `release`, by name."""
        return self._summaries.copy()

    def save(self, saved: SavedStream) -> None:
        """Write a stream; blocks. Raises `Unavailable` if the write is not durable, and `flush` then retries it.

        `saved.setup` is absent if it is unchanged, and is cleared here. A client's setup is synced before returning.
        """
        name = saved.stream
        setup = saved.setup.SerializeToString() if saved.HasField("setup") else None
        saved.ClearField("setup")
        try:
            with self._lock:
                if name not in self:
                    if setup is None:  # A worker's last save can arrive after the stream's deletion.
                        return
                    self._evict_video_only_stream()
                self._write(name, saved.SerializeToString(), setup)
            if setup:
                self._sync()
        except Unavailable:
            metrics.STORAGE_FAILURES.labels("state").inc()
            raise
        finally:
            self._log_error_change()

    def load(self, name: str) -> SavedStream | None:
        """Return a stream, which is then in use, or None if it is not saved; blocks. Raises `LoadError`."""
        with self._lock:
            self._loaded_names.add(name)
            return self._read(name) if name in self else None

    def release(self, name: str, load_error: str = "") -> None:
        """End a stream's use; blocks. It is deleted if it holds nothing, like a mistyped name."""
        with self._lock:
            self._loaded_names.discard(name)
            if name not in self:
                return
            try:
                summary = replace(StreamSummary.from_saved(self._read(name)), load_error=load_error)
            except LoadError as error:
                summary = StreamSummary(load_error=str(error))
            previous_summary = self._summaries.get(name, StreamSummary())
            if summary.load_error and summary.load_error != previous_summary.load_error:
                log.error("%s", summary.load_error, extra={"stream": name})
            self._summaries[name] = summary
            if summary.is_evictable and not summary.has_history:
                with suppress(Unavailable):  # The next start deletes it.
                    self._delete(name)

    def delete(self, name: str) -> None:
        """Erase a stream, if it is saved; blocks. Raises `Unavailable`."""
        with self._lock:
            self._delete(name)
            self._database.erase_deleted_rows()

    def flush(self) -> None:
        """Retry failed saves, sync all writes, and update `error`; blocks."""
        try:
            with self._lock:
                self._database.repair_files()
        except Unavailable as error:
            self._sync_error = str(error)
        else:
            for name in self._failed_saves.copy():
                with suppress(Unavailable), self._lock:
                    if failed_save := self._failed_saves.get(name):
                        self._write(name, failed_save.progress, failed_save.setup)
            with suppress(Unavailable):
                self._sync()
        self._log_error_change()

    def close(self) -> None:
        """Flush and unlock the database; blocks."""
        self.flush()
        if self.error:
            log.error("Stopping with unsaved state: %s", self.error)
        with self._lock:
            self._database.close()

    def _write(self, name: str, progress: bytes, setup: bytes | None) -> None:
        if setup is None and name in self._failed_saves:
            setup = self._failed_saves[name].setup
        try:
            self._database.write(name, progress, setup)
        except Unavailable as error:
            self._failed_saves[name] = _FailedSave(progress, setup, str(error))
            raise
        self._failed_saves.pop(name, None)

    def _read(self, name: str) -> SavedStream:
        if not (failed_save := self._failed_saves.get(name)):
            return self._database.read(name)
        saved = SavedStream.FromString(failed_save.progress)
        if failed_save.setup is None:
            saved.setup.CopyFrom(self._database.read(name).setup)
        else:
            saved.setup.ParseFromString(failed_save.setup)
        return saved

    def _delete(self, name: str) -> None:
        if name in self._database.names:
            self._database.delete(name)
        self._failed_saves.pop(name, None)
        self._summaries.pop(name, None)
        self._loaded_names.discard(name)

    def _sync(self) -> None:
        try:
            self._database.sync()
        except Unavailable as error:
            self._sync_error = str(error)
            raise
        self._sync_error = ""

    def _evict_video_only_stream(self) -> None:
        """Evict the oldest stream at the limit, before a new one is saved. Opening a store evicts nothing."""
        save_times = {
            name: summary.save_time_ns
            for name, summary in self._summaries.items()
            if summary.is_evictable and name not in self._loaded_names
        }
        if len(save_times) >= MAX_VIDEO_ONLY_STREAM_COUNT:
            with suppress(Unavailable):  # The write that follows fails too, and reports the cause.
                self._delete(min(save_times, key=save_times.__getitem__))

    def _log_error_change(self) -> None:
        error = self.error
        if error == self._logged_error:
            return
        self._logged_error = error
        if error:
            log.error("Cannot save to %s: %s", self._database.path or "memory", error)
        else:
            log.info("All state is saved again")
