"""A server's streams by name: their creation, restoring, expiry and deletion, wherever they run."""

import asyncio
import logging
import time
import unicodedata
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import SavedStream
from statecast_streaming.errors import (
    AlreadyExists,
    InvalidInput,
    LimitReached,
    LoadError,
    NotFound,
    StatecastError,
    Unavailable,
)
from statecast_streaming.runtime.stream_state_cache import StreamStateCache
from statecast_streaming.storage.stream_store import SqliteStreamStore
from statecast_streaming.storage.stream_summary import StreamSummary

MAX_NAME_LENGTH = 128
# Unicode's controls, surrogates, and line and paragraph separators.
UNPRINTABLE_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
MAX_REVOKED_SESSION_COUNT = 1024
EXPIRY_CHECKS_PER_TIMEOUT = 20
FLUSH_INTERVAL_SECONDS = 1

log = logging.getLogger(__name__)


class RegistrySettings(Protocol):
    """The fields of `Settings` that a registry reads."""

    @property
    def max_streams(self) -> int: ...
    @property
    def idle_seconds(self) -> float: ...
    @property
    def procedure(self) -> Path | None: ...


class ServedStream(Protocol):
    """What the registry and the service need of a stream, wherever it runs."""

    @property
    def cache(self) -> StreamStateCache:
        """The stream's published state."""


class StreamHost[StreamType: ServedStream](Protocol):
    """Starts and stops streams for a registry."""

    async def start_stream(self, name: str, saved_stream: SavedStream | None) -> StreamType:
        """Start a new stream, or restore `saved_stream`. Raises `LoadError` if that can never succeed."""

    async def stop_stream(self, stream: StreamType, *, server_stopping: bool) -> None:
        """Publish the status CLOSED, and free the stream's resources."""


class StreamRegistry[StreamType: ServedStream]:
    """The loaded and the saved streams of a server. Create and use it on the event loop; it closes `store`.

    `read_snapshot` replaces `store` as the source of saved streams.
    """

    def __init__(
        self,
        settings: RegistrySettings,
        store: SqliteStreamStore,
        host: StreamHost[StreamType],
        read_snapshot: Callable[[str], Awaitable[SavedStream | None]] | None = None,
    ) -> None:
        self.store = store
        self.by_name: dict[str, StreamType] = {}
        """The loaded streams."""
        self.default_watch_states: Sequence[pb.WatchState] = ()
        """The initial states of the watches that `--watch` gives every stream."""
        self.revoked_session_ids: deque[str] = deque(maxlen=MAX_REVOKED_SESSION_COUNT)
        """WHIP sessions that were replaced or whose stream was deleted. Their publishers must not reconnect."""
        self._settings = settings
        self._host = host
        self._read_snapshot = read_snapshot or self.read_stored_snapshot
        self._locks_by_name: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._starting_count = 0
        self._is_closing = False
        self._tasks = [asyncio.create_task(self._unload_idle_streams()), asyncio.create_task(self._flush_store())]

    def __contains__(self, name: str) -> bool:
        return name in self.by_name or name in self.store

    async def open_stream(self, name: str, *, create: bool = True) -> StreamType:
        """Return the stream, restoring or creating it if necessary, and count one call against its rate limit."""
        stream = self.by_name.get(name)
        if stream is None:
            stream = await asyncio.shield(self._load_stream(name, create=create))
        stream.cache.count_call()
        return stream

    async def find_stream(self, name: str) -> StreamType:
        """Return a loaded or saved stream, as `open_stream` does. Raises `NotFound` instead of creating one."""
        return await self.open_stream(name, create=False)

    @asynccontextmanager
    async def open_with_rollback(self, name: str, *, create: bool = True) -> AsyncIterator[StreamType]:
        """Open a stream. If the block raises a `StatecastError`, a new stream that no other call used is deleted."""
        is_new = create and name not in self
        stream = await self.open_stream(name, create=create)
        try:
            yield stream
        except StatecastError:
            if is_new and self.by_name.get(name) is stream and stream.cache.call_count == 1:
                await self.delete_stream(name)
            raise

    @asynccontextmanager
    async def create_exclusive(self, name: str) -> AsyncIterator[StreamType]:
        """Create a stream, as `open_with_rollback` does. Raises `AlreadyExists` if the name is in use."""
        existed_before = name in self
        async with self.open_with_rollback(name) as stream:
            if existed_before or stream.cache.call_count > 1:
                raise AlreadyExists(f"there is already a stream {name!r}")
            yield stream

    def describe_streams(self) -> list[api.Stream]:
        """Return every loaded or saved stream, sorted by name, without loading any."""
        summaries = self.store.get_summaries()
        streams = {name: self.describe_saved_stream(name, summary) for name, summary in summaries.items()}
        streams |= {name: stream.cache.describe_stream() for name, stream in self.by_name.items()}
        return [streams[name] for name in sorted(streams)]

    def describe_saved_stream(self, name: str, summary: StreamSummary) -> api.Stream:
        """Return a saved stream as it would be once this server had loaded it."""
        return summary.describe_stream(
            name, self.default_watch_states, has_server_procedure=bool(self._settings.procedure)
        )

    async def delete_stream(self, name: str) -> None:
        """Close a stream and erase its saved state, even if the caller is cancelled. Raises `NotFound`."""
        await asyncio.shield(self._delete_stream(name))

    async def close_stream(self, name: str, *, server_stopping: bool = False) -> None:
        """Stop a stream, if it is loaded, and keep its saved state."""
        stream = self.by_name.pop(name, None)
        if stream is None:
            return
        if not server_stopping:
            self.revoked_session_ids.append(stream.cache.whip_session_id)
        await self._host.stop_stream(stream, server_stopping=server_stopping)

    async def read_stored_snapshot(self, name: str) -> SavedStream | None:
        """Return a stream from the store, with its offset advanced by the time since it was saved."""
        saved_stream = await asyncio.to_thread(self.store.load, name)
        if saved_stream and saved_stream.HasField("offset"):
            saved_stream.offset += max(0, time.time() - seconds_of(saved_stream.save_time))
        return saved_stream

    def get_name_lock(self, name: str) -> asyncio.Lock:
        """Return the lock that serializes the loading, unloading, failover and deletion of the stream `name`."""
        return self._locks_by_name.setdefault(name, asyncio.Lock())

    async def close(self) -> None:
        """Stop every stream, refuse new ones, and close the store."""
        self._is_closing = True
        for task in self._tasks:
            task.cancel()
        close_calls = [self.close_stream(name, server_stopping=True) for name in self.by_name]
        try:
            await asyncio.gather(*self._tasks, *close_calls, return_exceptions=True)
        finally:
            self.store.close()

    async def _load_stream(self, name: str, *, create: bool) -> StreamType:
        async with self.get_name_lock(name):
            if name in self.by_name:
                return self.by_name[name]
            if not create and name not in self.store:
                raise _create_not_found_error(name)
            validate_stream_name(name)
            if self._is_closing:
                raise LimitReached("the server is stopping")
            if len(self.by_name) + self._starting_count >= self._settings.max_streams:
                raise LimitReached(f"the server is at its limit of {self._settings.max_streams} streams")
            self._starting_count += 1
            try:
                saved_stream = await self._read_snapshot(name)
                stream = await self._host.start_stream(name, saved_stream)
            except Exception as error:
                load_error = str(error) if isinstance(error, LoadError) else ""
                await asyncio.to_thread(self.store.release, name, load_error)
                raise
            finally:
                self._starting_count -= 1
            self.by_name[name] = stream
            return stream

    async def _delete_stream(self, name: str) -> None:
        async with self.get_name_lock(name):
            if name not in self:
                raise _create_not_found_error(name)
            await self.close_stream(name)
            try:
                await asyncio.to_thread(self.store.delete, name)
            except Unavailable:
                await asyncio.to_thread(self.store.release, name)
                raise

    async def _unload_stream(self, name: str) -> None:
        """The store keeps whatever a client put into the stream."""
        async with self.get_name_lock(name):
            try:
                await self.close_stream(name)
            finally:
                await asyncio.to_thread(self.store.release, name)

    async def _unload_idle_streams(self) -> None:
        timeout_seconds = self._settings.idle_seconds
        if not timeout_seconds:
            return
        while True:
            await asyncio.sleep(timeout_seconds / EXPIRY_CHECKS_PER_TIMEOUT)
            for name, stream in list(self.by_name.items()):
                # A stream with unsaved changes stays loaded, so that `max_streams` bounds the memory that they take.
                is_idle = stream.cache.measure_idle_seconds() > timeout_seconds and not self.store.get_save_error(name)
                if is_idle and self.by_name.get(name) is stream:
                    log.info("%r has expired", name, extra={"stream": name})
                    with log_stream_errors(name):
                        await self._unload_stream(name)

    async def _flush_store(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_INTERVAL_SECONDS)
            await asyncio.to_thread(self.store.flush)


def validate_stream_name(name: str) -> None:
    """Raise `InvalidInput` unless `name` can be a stream's name, which is also one segment of a URL's path."""
    is_printable = all(
        unicodedata.category(character) not in UNPRINTABLE_CATEGORIES for character in name[:MAX_NAME_LENGTH]
    )
    if not name.strip(" .") or len(name) > MAX_NAME_LENGTH or "/" in name or not is_printable:
        raise InvalidInput(f"a stream's name is 1 to {MAX_NAME_LENGTH} printable characters, without a slash")


@contextmanager
def log_stream_errors(name: str) -> Iterator[None]:
    """Log and suppress an exception of the stream `name`, so that it cannot end a task that serves all streams."""
    try:
        yield
    except StatecastError as error:
        log.warning("%r: %s", name, error, extra={"stream": name})
    except Exception:
        log.exception("A periodic check of %r failed", name, extra={"stream": name})


def _create_not_found_error(name: str) -> NotFound:
    return NotFound(f"there is no stream {name[:MAX_NAME_LENGTH]!r}")
