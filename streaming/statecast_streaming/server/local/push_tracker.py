"""Tracks the `PushFrame` calls of each stream, for a reader that needs its latest frame."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from statecast_streaming.runtime.stream_actor import StreamActor
from statecast_streaming.server.stream_registry import StreamRegistry

PENDING_PUSH_TIMEOUT_SECONDS = 10


class PushTracker:
    """Knows which calls are running, and when each stream's last one succeeded. Only the event loop may use it."""

    def __init__(self, streams: StreamRegistry[StreamActor]) -> None:
        self._streams = streams
        self._stream_names_by_push: dict[asyncio.Future[None], str] = {}
        self._last_push_times: WeakKeyDictionary[StreamActor, float] = WeakKeyDictionary()

    @contextmanager
    def track_push(self, stream_name: str) -> Iterator[None]:
        """Count the block as a running call."""
        push: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stream_names_by_push[push] = stream_name
        try:
            yield
        finally:
            del self._stream_names_by_push[push]
            push.set_result(None)
        if stream := self._streams.by_name.get(stream_name):
            self._last_push_times[stream] = time.monotonic()

    async def wait_for_pushes(self, stream_name: str) -> None:
        """Wait up to `PENDING_PUSH_TIMEOUT_SECONDS` for the calls that are running now, and not for later ones."""
        pushes = [push for push, name in self._stream_names_by_push.items() if name == stream_name]
        if pushes:
            await asyncio.wait(pushes, timeout=PENDING_PUSH_TIMEOUT_SECONDS)

    def measure_frame_age(self, stream: StreamActor) -> float:
        """Return the seconds since the last frame that was analysed, or that was pushed between two samples."""
        push_age_seconds = time.monotonic() - self._last_push_times.get(stream, float("-inf"))
        return min(stream.cache.frame_age_seconds, push_age_seconds)
