"""Keeps the node's watches on one stream of the server."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from google.protobuf.duration_pb2 import Duration
from grpc import StatusCode

from statecast_client import AsyncClient, NotFound, StatecastError
from statecast_client.call import Call
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api

REMOVAL_TIMEOUT_SECONDS = 2


class StreamWatches:
    """The configured watches, which stay on the server, and those of goals, which end with them."""

    def __init__(self, client: AsyncClient, stream: str, configured_watches: Mapping[str, str | bytes]) -> None:
        self._client = client
        self._stream = stream
        self._configured_watches = configured_watches
        self._temporary_changes_by_id: dict[str, str] = {}
        self._goal_counts_by_id: Counter[str] = Counter()
        self._lock = asyncio.Lock()

    async def restore_watches(self) -> None:
        """Add each watch that the server lacks. One that it refuses raises INVALID_ARGUMENT."""
        async with self._lock:
            await self._add_configured_watches()
            for change in list(self._temporary_changes_by_id.values()):
                await self._client.add_watch(self._stream, change)

    @asynccontextmanager
    async def acquire_watch(self, change: str) -> AsyncIterator[pb.WatchState]:
        """Yield the state of the watch that `change` names. If there is none, one is added until its last use ends."""
        async with self._lock:
            watch = await self._find_watch(change) or await self._add_watch(change)
            self._goal_counts_by_id[watch.watch_id] += 1
        try:
            yield watch
        finally:
            self._goal_counts_by_id -= Counter([watch.watch_id])
            # The goal's result does not depend on the removal.
            with suppress(StatecastError, asyncio.TimeoutError):
                await asyncio.wait_for(self._remove_if_unused(watch.watch_id), REMOVAL_TIMEOUT_SECONDS)

    async def _add_configured_watches(self) -> None:
        for name, source in self._configured_watches.items():
            try:
                await self._client.add_watch(self._stream, source)
            except StatecastError as error:
                if error.code in (StatusCode.INVALID_ARGUMENT, StatusCode.ALREADY_EXISTS):
                    raise StatecastError(f"cannot watch {name!r} on the stream {self._stream}: {error}") from error
                raise

    async def _find_watch(self, change: str) -> pb.WatchState | None:
        # A wait with a timeout of zero matches `change` by id or in any wording, and modifies nothing.
        request = api.WaitForStateRequest(stream=self._stream, watch_id=change, timeout=Duration())
        call: Call[api.WaitForStateResponse] = Call(request)
        try:
            return (await self._client.execute_call(call)).watch
        except NotFound:
            return None

    async def _add_watch(self, change: str) -> pb.WatchState:
        # A server that has just started may still lack a configured watch for this change, which may be a taught one.
        await self._add_configured_watches()
        if watch := await self._find_watch(change):
            return watch
        watch = await self._client.add_watch(self._stream, change)
        self._temporary_changes_by_id[watch.watch_id] = change
        return watch

    async def _remove_if_unused(self, watch_id: str) -> None:
        async with self._lock:
            if not self._goal_counts_by_id[watch_id] and watch_id in self._temporary_changes_by_id:
                del self._temporary_changes_by_id[watch_id]
                await self._client.remove_watch(self._stream, watch_id)
