"""The gateway's connection to one worker."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from google.protobuf.message import Message
from prometheus_client import Metric
from ray import ObjectRef
from ray.exceptions import RayError, RayTaskError

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.service_pb2 import VerifyRequest
from statecast_proto.v1.storage_pb2 import SavedStream
from statecast_streaming.cluster.messages import Reply, UpdateBatch, WorkerInfo
from statecast_streaming.cluster.stream_replica import StreamReplica
from statecast_streaming.cluster.worker_config import WorkerConfig
from statecast_streaming.errors import StatecastError, Unavailable
from statecast_streaming.ingest.webrtc.whip_session import WhipOffer
from statecast_streaming.runtime.capacity import Utilization
from statecast_streaming.server.backend import WhipAnswer
from statecast_streaming.server.rpcs import BackendRequest
from statecast_streaming.storage.stream_store import SnapshotWriter

# Ray itself takes half a minute or more to detect an unresponsive node.
HEARTBEAT_TIMEOUT_SECONDS = 4
RESTART_DELAY_SECONDS = 1
# A stream with no video costs nothing yet, but is likely to get video.
IDLE_STREAM_LOAD = 0.5
# A worker that only decodes reports a capacity of 0.
MIN_CAPACITY = 0.01
WORKER_FAILED_MESSAGE = "the stream's worker has failed; try again in a moment"

type PendingReply[Value] = ObjectRef[Reply[Value]]

log = logging.getLogger(__name__)


class WorkerClient:
    """Calls the `Worker` behind the Ray handle `actor`, and applies its updates to the replicas of its streams.

    A call returns once the replicas show all of its effects. It raises the worker's error, or `Unavailable` if the
    worker fails. Snapshots go to `snapshot_writer`, and `on_replica_lost` gets each replica of a failed worker.
    """

    def __init__(
        self,
        number: int,
        actor: Any,
        config: WorkerConfig,
        snapshot_writer: SnapshotWriter,
        on_replica_lost: Callable[[StreamReplica], None],
    ) -> None:
        self.number = number
        """From 1; it identifies the worker in logs and metrics."""
        self.actor = actor
        self.replicas: dict[str, StreamReplica] = {}
        self.default_watch_states: list[pb.WatchState] = []
        self.is_healthy = False
        self.utilization = Utilization(capacity=0, load=0, has_real_time_load=False)
        """As of the worker's latest update or heartbeat."""
        self._config = config
        self._snapshot_writer = snapshot_writer
        self._on_replica_lost = on_replica_lost
        # Completes when the worker fails. Each start creates a new one.
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._applied_update_sequence = 0
        self._progress = asyncio.Event()

    def project_load_fraction(self) -> float:
        """Return load over capacity with one more stream. A stream that is not live adds `IDLE_STREAM_LOAD`."""
        idle_count = sum(replica.cache.state.status != pb.STREAM_STATUS_LIVE for replica in self.replicas.values())
        projected_load = self.utilization.load + idle_count * IDLE_STREAM_LOAD + 1
        return projected_load / max(self.utilization.capacity, MIN_CAPACITY)

    async def start(self) -> None:
        """Start the worker with no streams, and wait until its models are loaded."""
        reply: Reply[WorkerInfo] = await self.actor.start.remote(self._config)
        if isinstance(reply.result, Exception):
            raise reply.result
        self.default_watch_states = [pb.WatchState.FromString(state) for state in reply.result.default_watch_states]
        self.utilization = reply.result.utilization
        log.info("Worker %d is ready: %s", self.number, reply.result.engine_description)
        self._failure = asyncio.get_running_loop().create_future()
        self._applied_update_sequence = 0
        self.is_healthy = True

    async def follow_updates(self) -> None:
        """Poll the worker until cancelled, and start it again after a failure. Ray restarts it on any live node."""
        while True:
            try:
                batch = await asyncio.wait_for(self.actor.poll_updates.remote(), HEARTBEAT_TIMEOUT_SECONDS)
            except (RayError, TimeoutError) as error:
                cause = type(error).__name__
                log.error("Worker %d is lost (%s), with %d streams", self.number, cause, len(self.replicas))
                self._mark_failed()
                await self._restart_worker()
            else:
                await self._apply_batch(batch)

    async def stop(self) -> None:
        """Close the worker's streams and threads."""
        await self._wait_for_result(self.actor.stop.remote())

    async def start_stream(self, replica: StreamReplica, saved_stream: SavedStream | None) -> None:
        """Start or restore a stream on the worker, and keep `replica` up to date."""
        snapshot = saved_stream.SerializeToString() if saved_stream else None
        self.replicas[replica.name] = replica
        try:
            await self._wait_for_result(self.actor.start_stream.remote(replica.name, snapshot))
        except BaseException:
            self.replicas.pop(replica.name, None)
            raise

    async def stop_stream(self, name: str, *, server_stopping: bool) -> None:
        """Close a stream, and stop updating its replica. A failure of the worker is ignored."""
        with suppress(Unavailable):
            await self._wait_for_result(self.actor.stop_stream.remote(name, server_stopping))
        self.replicas.pop(name, None)

    async def execute_request(self, request: BackendRequest) -> Message:
        """Return the response of the worker's backend. Cancellation reaches it only for `Verify`, which only reads."""
        call: PendingReply[Message] = self.actor.execute_request.remote(type(request), request.SerializeToString())
        try:
            return await self._wait_for_result(call)
        except asyncio.CancelledError:
            if isinstance(request, VerifyRequest):
                ray.cancel(call)
            raise

    async def open_whip_session(self, offer: WhipOffer) -> WhipAnswer:
        """Return the worker's answer to `offer`."""
        call: PendingReply[WhipAnswer] = self.actor.open_whip_session.remote(offer)
        return await self._wait_for_result(call)

    async def update_whip_session(self, stream_name: str, session_id: str, sdp_fragment: str) -> None:
        """Add ICE candidates to a session on the worker."""
        await self._wait_for_result(self.actor.update_whip_session.remote(stream_name, session_id, sdp_fragment))

    async def close_whip_session(self, stream_name: str, session_id: str) -> None:
        """End a session on the worker."""
        await self._wait_for_result(self.actor.close_whip_session.remote(stream_name, session_id))

    async def collect_metrics(self) -> list[Metric]:
        """Return the metrics of the worker's process."""
        call: PendingReply[list[Metric]] = self.actor.collect_metrics.remote()
        return await self._wait_for_result(call)

    async def _wait_for_result[Value](self, call: PendingReply[Value]) -> Value:
        failure = self._failure
        reply = await self._wait_for_reply(call, failure)
        while self._applied_update_sequence < reply.update_sequence and not failure.done():
            await self._progress.wait()
        if isinstance(reply.result, Exception):
            raise reply.result
        if failure.done():
            raise Unavailable(WORKER_FAILED_MESSAGE)
        return reply.result

    async def _wait_for_reply[Value](self, call: PendingReply[Value], failure: asyncio.Future[None]) -> Reply[Value]:
        reply: asyncio.Future[Reply[Value]] = asyncio.wrap_future(call.future())
        outcomes: list[asyncio.Future[Any]] = [reply, failure]
        try:
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        finally:
            reply.cancel()
        if reply.cancelled():
            raise Unavailable(WORKER_FAILED_MESSAGE)
        error = reply.exception()
        if isinstance(error, RayTaskError):
            log.error("Worker %d: %s", self.number, error)
        if error:
            raise Unavailable(WORKER_FAILED_MESSAGE)
        return reply.result()

    async def _restart_worker(self) -> None:
        while not self.is_healthy:
            await asyncio.sleep(RESTART_DELAY_SECONDS)
            try:
                await self.start()
            except Exception as error:
                cause = str(error) if isinstance(error, StatecastError) else type(error).__name__
                log.warning("Worker %d is not back: %s", self.number, cause)

    async def _apply_batch(self, batch: UpdateBatch) -> None:
        if batch.snapshots:
            await asyncio.to_thread(self._save_snapshots, batch.snapshots)
        for update in batch.updates:
            if replica := self.replicas.get(update.stream_name):
                replica.apply_update(update)
        self.is_healthy = batch.is_healthy
        self.utilization = batch.utilization
        self._applied_update_sequence = batch.update_sequence
        self._notify_waiting_calls()

    def _save_snapshots(self, snapshots: list[bytes]) -> None:
        for snapshot in snapshots:
            with suppress(Unavailable):  # The store reports a failed save, and retries it.
                self._snapshot_writer.save(SavedStream.FromString(snapshot))

    def _mark_failed(self) -> None:
        lost_replicas = list(self.replicas.values())
        self.replicas.clear()
        self.is_healthy = False
        self._failure.set_result(None)
        self._notify_waiting_calls()
        for replica in lost_replicas:
            self._on_replica_lost(replica)

    def _notify_waiting_calls(self) -> None:
        self._progress.set()
        self._progress.clear()
