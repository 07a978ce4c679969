"""The API, independent of any transport and of where streams run."""

import asyncio
import statistics
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming import metrics
from statecast_streaming.errors import LoadError
from statecast_streaming.runtime.event_log import Subscription
from statecast_streaming.runtime.stream_state_cache import StreamStateCache
from statecast_streaming.server.backend import Backend, WhipAnswer
from statecast_streaming.server.rpcs import RPC_NAMES, UnaryRequest
from statecast_streaming.server.security.access import Grant
from statecast_streaming.server.stream_registry import ServedStream, StreamRegistry
from statecast_streaming.server.verification import verify_streams
from statecast_streaming.server.waiting import wait_for_state
from statecast_streaming.storage.stream_summary import StreamSummary

if TYPE_CHECKING:
    from statecast_streaming.ingest.webrtc.whip_session import WhipOffer


class StatecastService:
    """Checks permissions, answers reads from the streams' caches, and passes all other requests to `backend`."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.streams: StreamRegistry[ServedStream] = backend.streams

    async def handle_request(self, request: UnaryRequest, grant: Grant) -> Message:
        """Return the response to a unary RPC, or raise one of the errors in `statecast_streaming.errors`."""
        rpc_name = RPC_NAMES[type(request)]
        if isinstance(request, api.ListStreamsRequest):
            grant.check_scope(rpc_name)
            return self._list_streams(grant)
        if isinstance(request, api.VerifyRequest):
            grant.check_scope(rpc_name)
            for name in request.streams:
                grant.check_permission(rpc_name, name)
            return await verify_streams(self.backend, request)
        grant.check_permission(rpc_name, request.stream)
        match request:
            case api.GetStreamRequest():
                return await self._describe_stream(request.stream)
            case api.DeleteStreamRequest():
                await self.streams.delete_stream(request.stream)
                return Empty()
            case api.GetStateRequest():
                cache = await self._find_cache(request.stream)
                return cache.get_state_with_age()
            case api.WaitForStateRequest():
                cache = await self._find_cache(request.stream)
                return await wait_for_state(cache, request)
            case api.AnticipateRequest():
                cache = await self._find_cache(request.stream)
                return cache.get_anticipation_with_age()
            case _:
                return await self.backend.execute_request(request)

    async def open_subscription(
        self, request: api.SubscribeRequest, grant: Grant
    ) -> AbstractContextManager[Subscription]:
        """Handle `Subscribe`, creating the stream if necessary. Enter the result before awaiting anything else."""
        grant.check_permission("Subscribe", request.stream)
        stream = await self.streams.open_stream(request.stream)
        after_sequence = request.after_sequence if request.HasField("after_sequence") else None
        return stream.cache.event_log.open_subscription(
            stream.cache.get_state_with_age(), after_sequence, include_observations=request.observations
        )

    async def open_whip_session(self, offer: WhipOffer) -> WhipAnswer:
        """Answer `offer`, and revoke the stream's previous session. The caller has checked the permission."""
        answer = await self.backend.open_whip_session(offer)
        if stream := self.streams.by_name.get(offer.stream_name):
            self.streams.revoked_session_ids.append(stream.cache.whip_session_id)
            stream.cache.whip_session_id = answer.session_id
        return answer

    def get_storage_errors(self) -> dict[str, str]:
        """Return why state is unsaved and why recordings are stopped; each is empty if there is no error.

        The texts hold no path and no stream's name, since `/healthz` takes no token.
        """
        recording_errors = {stream.cache.state.recording_error for stream in self.streams.by_name.values()} - {""}
        return {"state": self.streams.store.error, "recording": "; ".join(sorted(recording_errors))}

    async def render_metrics(self) -> bytes:
        """Update the gauges, and return all metrics in Prometheus's text format."""
        streams = self.streams.by_name.values()
        metrics.TASKS.set(len(asyncio.all_tasks()))
        metrics.STREAMS.set(len(streams))
        metrics.SUBSCRIBERS.set(sum(len(stream.cache.event_log.subscriptions) for stream in streams))
        rates = [rate for stream in streams if (rate := stream.cache.measure_analysed_rate())] or [0]
        metrics.ANALYSED_RATE.labels("min").set(min(rates))
        metrics.ANALYSED_RATE.labels("median").set(statistics.median(rates))
        metrics.ANALYSED_RATE.labels("max").set(max(rates))
        for subsystem, error in self.get_storage_errors().items():
            metrics.STORAGE_DEGRADED.labels(subsystem).set(bool(error))
        return await self.backend.render_metrics()

    def _list_streams(self, grant: Grant) -> api.ListStreamsResponse:
        streams = [stream for stream in self.streams.describe_streams() if grant.covers_stream(stream.name)]
        response = api.ListStreamsResponse(streams=streams)
        if utilization := self.backend.measure_utilization():
            response.capacity = utilization.capacity
            response.load = utilization.load
        return response

    async def _find_cache(self, name: str) -> StreamStateCache:
        stream = await self.streams.find_stream(name)
        return stream.cache

    async def _describe_stream(self, name: str) -> api.Stream:
        try:
            cache = await self._find_cache(name)
        except LoadError as error:
            summary = self.streams.store.get_summaries().get(name, StreamSummary(load_error=str(error)))
            return self.streams.describe_saved_stream(name, summary)
        return cache.describe_stream()
