"""The gateway's backend. Reads are answered from replicas, and every other request goes to the stream's worker."""

import asyncio
from collections.abc import Awaitable, Callable

from google.protobuf.message import Message
from prometheus_client import REGISTRY, generate_latest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.cluster.merged_metrics import GATEWAY_LABEL, MergedCollector
from statecast_streaming.cluster.stream_replica import StreamReplica
from statecast_streaming.cluster.worker_client import WorkerClient
from statecast_streaming.cluster.worker_pool import WorkerPool
from statecast_streaming.errors import NotFound, OverCapacity, Unavailable
from statecast_streaming.ingest.webrtc.whip_session import WhipOffer
from statecast_streaming.runtime.capacity import Utilization
from statecast_streaming.server.backend import WhipAnswer
from statecast_streaming.server.rpcs import BackendRequest

# These create their stream if it does not exist.
STREAM_CREATING_REQUESTS = (api.AddWatchRequest, api.SetProcedureRequest)
# These succeed even while the stream's state cannot be saved.
NON_DURABLE_REQUESTS = (api.PredictNextStateRequest, api.RankCandidatesRequest, api.ScoreLiveViewRequest)


class ClusterBackend:
    """The `Backend` whose streams run on the workers of a started `pool`. It closes the pool."""

    def __init__(self, pool: WorkerPool) -> None:
        self.streams = pool.streams
        self.workers = pool.workers
        self._pool = pool

    @property
    def is_healthy(self) -> bool:
        """Whether any worker is healthy."""
        return bool(self._pool.healthy_workers)

    def measure_utilization(self) -> Utilization:
        """Return the total capacity and load of the healthy workers."""
        return self._pool.sum_utilization()

    async def execute_request(self, request: BackendRequest) -> Message:
        """Return the worker's response. Raises `Unavailable` during a failover, or if a change was not saved."""
        if isinstance(request, api.CreateStreamRequest):
            return await self._create_stream(request)
        if isinstance(request, api.PushFrameRequest):
            return await self._call_as_publisher(
                request.stream, lambda worker: worker.execute_request(request), is_lock_step=request.lock_step
            )
        if isinstance(request, api.VerifyRequest):
            replica = await self.streams.find_stream(request.streams[0])
            return await self._get_stream_worker(replica).execute_request(request)
        creates_stream = isinstance(request, STREAM_CREATING_REQUESTS)
        async with self.streams.open_with_rollback(request.stream, create=creates_stream) as replica:
            response = await self._get_stream_worker(replica).execute_request(request)
        if not isinstance(request, NON_DURABLE_REQUESTS):
            self._check_saved(request.stream)
        return response

    async def open_whip_session(self, offer: WhipOffer) -> WhipAnswer:
        """Return the answer of the stream's worker."""
        return await self._call_as_publisher(offer.stream_name, lambda worker: worker.open_whip_session(offer))

    async def update_whip_session(self, stream_name: str, session_id: str, sdp_fragment: str) -> None:
        """Add ICE candidates to a session. Raises `NotFound`."""
        await self._get_session_worker(stream_name).update_whip_session(stream_name, session_id, sdp_fragment)

    async def close_whip_session(self, stream_name: str, session_id: str) -> None:
        """End a session. Raises `NotFound`."""
        await self._get_session_worker(stream_name).close_whip_session(stream_name, session_id)

    async def render_metrics(self) -> bytes:
        """Return the metrics of the gateway and of each worker that responds."""
        workers = self._pool.healthy_workers
        reports = await asyncio.gather(*(worker.collect_metrics() for worker in workers), return_exceptions=True)
        families_by_label = {GATEWAY_LABEL: list(REGISTRY.collect())}
        for worker, report in zip(workers, reports, strict=True):
            if not isinstance(report, BaseException):
                families_by_label[str(worker.number)] = report
        return generate_latest(MergedCollector(families_by_label))

    async def close(self) -> None:
        """Close every stream, and stop the workers."""
        await self._pool.close()

    async def _call_as_publisher[Result](
        self, stream_name: str, call_worker: Callable[[WorkerClient], Awaitable[Result]], *, is_lock_step: bool = False
    ) -> Result:
        """The stream's worker decides on admission. If it refuses, the stream moves once, to a worker with room."""
        if stream_name not in self.streams.by_name:
            self._pool.check_room(is_lock_step=is_lock_step)
        async with self.streams.open_with_rollback(stream_name) as replica:
            worker = self._get_stream_worker(replica)
            try:
                return await call_worker(worker)
            except OverCapacity:
                await self._pool.move_stream(replica, worker, is_lock_step=is_lock_step)
            return await call_worker(self._get_stream_worker(replica))

    async def _create_stream(self, request: api.CreateStreamRequest) -> api.Stream:
        async with self.streams.create_exclusive(request.stream) as replica:
            for watch in request.watches:
                add_watch_request = api.AddWatchRequest(stream=request.stream, watch=watch)
                await self._get_stream_worker(replica).execute_request(add_watch_request)
                self._check_saved(request.stream)
        return replica.cache.describe_stream()

    def _check_saved(self, stream_name: str) -> None:
        if error := self.streams.store.get_save_error(stream_name):
            raise Unavailable(f"done, but not saved: {error}")

    def _get_stream_worker(self, replica: StreamReplica) -> WorkerClient:
        worker = self._pool.get_worker(replica)
        if worker is None:
            raise Unavailable("the stream is moving to another worker; try again in a moment")
        return worker

    def _get_session_worker(self, stream_name: str) -> WorkerClient:
        """A WHIP session does not survive a failover."""
        replica = self.streams.by_name.get(stream_name)
        worker = self._pool.get_worker(replica) if replica else None
        if worker is None:
            raise NotFound("there is no such WHIP session")
        return worker
