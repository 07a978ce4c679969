"""Assigns streams to workers, and moves them when a worker fails or has no room for their video."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from statecast_proto.v1.storage_pb2 import SavedStream
from statecast_streaming.cluster.stream_replica import StreamReplica
from statecast_streaming.cluster.worker_client import WorkerClient
from statecast_streaming.cluster.worker_config import WorkerConfig
from statecast_streaming.errors import LimitReached, LoadError, StatecastError
from statecast_streaming.runtime.capacity import Utilization
from statecast_streaming.server.stream_registry import StreamRegistry
from statecast_streaming.settings import Settings
from statecast_streaming.storage.stream_store import SqliteStreamStore

STOP_TIMEOUT_SECONDS = 2
FAILOVER_RETRY_SECONDS = 0.5


class WorkerPool:
    """The `StreamHost` that runs streams on the Ray handles `actors`. `settings.max_streams` limits each worker."""

    def __init__(self, settings: Settings, actors: Sequence[Any], config: WorkerConfig) -> None:
        store = SqliteStreamStore(settings.state_directory)
        cluster_settings = settings.model_copy(update={"max_streams": settings.max_streams * len(actors)})
        self.streams: StreamRegistry[StreamReplica] = StreamRegistry(cluster_settings, store, self)
        self.workers = [
            WorkerClient(number, actor, config, store, self._schedule_failover)
            for number, actor in enumerate(actors, start=1)
        ]
        self._max_streams_per_worker = settings.max_streams
        self._workers_by_replica: dict[StreamReplica, WorkerClient] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def healthy_workers(self) -> list[WorkerClient]:
        """The workers that respond and whose engines work."""
        return [worker for worker in self.workers if worker.is_healthy]

    async def start(self) -> None:
        """Start every worker, and wait until all are ready."""
        await asyncio.gather(*(worker.start() for worker in self.workers))
        self.streams.default_watch_states = self.workers[0].default_watch_states
        self._tasks.update(asyncio.create_task(worker.follow_updates()) for worker in self.workers)

    def sum_utilization(self) -> Utilization:
        """Return the total over the healthy workers."""
        utilizations = [worker.utilization for worker in self.healthy_workers]
        return Utilization(
            capacity=sum(utilization.capacity for utilization in utilizations),
            load=sum(utilization.load for utilization in utilizations),
            has_real_time_load=any(utilization.has_real_time_load for utilization in utilizations),
        )

    def check_room(self, *, is_lock_step: bool) -> None:
        """Raise `OverCapacity` if workers are healthy, and none has room for another stream's video."""
        workers = self.healthy_workers
        if workers and not any(worker.utilization.has_room(is_lock_step=is_lock_step) for worker in workers):
            raise self.sum_utilization().create_refusal("the cluster")

    async def move_stream(self, replica: StreamReplica, source: WorkerClient, *, is_lock_step: bool) -> None:
        """Move a stream with no video off `source`, even if the caller is cancelled. It keeps its saved state.

        Raises `OverCapacity` if no other worker has room. Does nothing if the stream has already left `source`.
        """
        await asyncio.shield(self._move_stream(replica, source, is_lock_step=is_lock_step))

    def get_worker(self, replica: StreamReplica) -> WorkerClient | None:
        """Return the worker that runs the stream, or None during a failover."""
        return self._workers_by_replica.get(replica)

    async def start_stream(self, name: str, saved_stream: SavedStream | None) -> StreamReplica:
        """Start or restore a stream on the least loaded worker. Raises `LimitReached` if none has capacity."""
        replica = StreamReplica(name, is_restored=saved_stream is not None)
        await self._assign_worker(replica, saved_stream)
        if saved_stream:
            replica.finish_restore()
        return replica

    async def stop_stream(self, stream: StreamReplica, *, server_stopping: bool) -> None:
        """Close a stream. Its subscribers are told even if its worker has failed."""
        if worker := self.get_worker(stream):
            await worker.stop_stream(stream.name, server_stopping=server_stopping)
            self._workers_by_replica.pop(stream, None)
        stream.mark_closed(server_stopping=server_stopping)

    async def close(self) -> None:
        """Close every stream and stop the workers, waiting `STOP_TIMEOUT_SECONDS` at most."""
        with suppress(TimeoutError):
            async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
                await self.streams.close()
                await asyncio.gather(*(worker.stop() for worker in self.healthy_workers), return_exceptions=True)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _rank_workers(self) -> list[WorkerClient]:
        """Return the healthy workers that can load another stream, the least loaded first."""
        workers = [worker for worker in self.healthy_workers if len(worker.replicas) < self._max_streams_per_worker]
        return sorted(workers, key=WorkerClient.project_load_fraction)

    async def _assign_worker(self, replica: StreamReplica, saved_stream: SavedStream | None) -> None:
        workers = self._rank_workers()
        if not workers:
            raise LimitReached(f"every worker is down, or at its limit of {self._max_streams_per_worker} streams")
        await workers[0].start_stream(replica, saved_stream)
        self._workers_by_replica[replica] = workers[0]

    async def _move_stream(self, replica: StreamReplica, source: WorkerClient, *, is_lock_step: bool) -> None:
        async with self.streams.get_name_lock(replica.name):
            if self.get_worker(replica) is not source:
                return
            other_workers = [worker for worker in self._rank_workers() if worker is not source]
            candidates = [worker for worker in other_workers if worker.utilization.has_room(is_lock_step=is_lock_step)]
            if not candidates:
                raise self.sum_utilization().create_refusal("the cluster")
            target = candidates[0]
            # The replica is detached first, so that its subscribers do not get the status CLOSED.
            del source.replicas[replica.name]
            del self._workers_by_replica[replica]
            replica.begin_restore()
            try:
                await source.stop_stream(replica.name, server_stopping=True)
                await target.start_stream(replica, await self.streams.read_stored_snapshot(replica.name))
            except StatecastError:
                self._start_failover(replica)
                raise
            self._workers_by_replica[replica] = target
            replica.finish_restore()

    def _schedule_failover(self, replica: StreamReplica) -> None:
        # A replica with no worker was still being assigned, and the caller of `_assign_worker` gets the error.
        if replica not in self._workers_by_replica:
            return
        del self._workers_by_replica[replica]
        self._start_failover(replica)

    def _start_failover(self, replica: StreamReplica) -> None:
        replica.mark_disconnected()
        task = asyncio.create_task(self._fail_over(replica))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _fail_over(self, replica: StreamReplica) -> None:
        """Retry until the stream runs on another worker, has been closed, or turns out not to load."""
        replica.begin_restore()
        while True:
            async with self.streams.get_name_lock(replica.name):
                if self.streams.by_name.get(replica.name) is not replica:
                    return
                with suppress(StatecastError):
                    await self._restore_or_close(replica)
                    return
            await asyncio.sleep(FAILOVER_RETRY_SECONDS)

    async def _restore_or_close(self, replica: StreamReplica) -> None:
        try:
            saved_stream = await self.streams.read_stored_snapshot(replica.name)
            await self._assign_worker(replica, saved_stream)
        except LoadError as error:
            await self.streams.close_stream(replica.name)
            await asyncio.to_thread(self.streams.store.release, replica.name, str(error))
        else:
            replica.finish_restore()
