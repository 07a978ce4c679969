"""Executes the requests that change a stream or need a model, on streams in this process."""

from collections.abc import Sequence

from google.protobuf.message import Message
from prometheus_client import generate_latest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming import metrics
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import Conflict
from statecast_streaming.ingest.webrtc.whip_session import CONNECT_TIMEOUT_SECONDS, WhipOffer
from statecast_streaming.runtime.capacity import Utilization
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.next_state_service import NextStateService
from statecast_streaming.server.backend import WhipAnswer
from statecast_streaming.server.local.admission import AdmissionController, PublisherKind
from statecast_streaming.server.local.publishers import PublisherManager
from statecast_streaming.server.local.push_tracker import PushTracker
from statecast_streaming.server.local.stream_host import LocalStreamHost, Upstream
from statecast_streaming.server.local.stream_verifier import StreamVerifier
from statecast_streaming.server.request_handler import RequestHandler
from statecast_streaming.server.rpcs import BackendRequest
from statecast_streaming.settings import Settings


class LocalBackend:
    """The `Backend` whose streams are `StreamActor`s in this process. Only a cluster's worker has an `upstream`."""

    def __init__(
        self,
        models: Models,
        settings: Settings,
        default_watches: Sequence[WatchSpec],
        next_state_service: NextStateService,
        upstream: Upstream | None = None,
    ) -> None:
        self._host = LocalStreamHost(models, settings, default_watches, upstream)
        encoder_executor = self._host.encoder_executor
        self.streams = self._host.streams
        self.scheduler = self._host.scheduler
        self.publishers = PublisherManager(self.streams, settings, models)
        self._admission = AdmissionController(settings, self.scheduler, self.streams.by_name)
        self._request_handler = RequestHandler(self.streams, models, encoder_executor, lambda: next_state_service)
        self._push_tracker = PushTracker(self.streams)
        self._stream_verifier: StreamVerifier | None = None
        if queue := self._host.verification_queue:
            self._stream_verifier = StreamVerifier(self.streams, self._push_tracker, queue, encoder_executor)

    @property
    def is_healthy(self) -> bool:
        """Whether the encoder works."""
        return self.scheduler.is_healthy

    def measure_utilization(self) -> Utilization:
        """Return this process's capacity and load."""
        return self._admission.measure_utilization()

    async def execute_request(self, request: BackendRequest) -> Message:
        """Return the RPC's response. service.proto states each RPC's contract."""
        match request:
            case api.PushFrameRequest():
                kind = PublisherKind.LOCK_STEP if request.lock_step else PublisherKind.PUSH
                with (
                    self._admission.admit_publisher(request.stream, kind),
                    self._push_tracker.track_push(request.stream),
                ):
                    return await self.publishers.push_frame(request)
            case api.VerifyRequest():
                return await self._verify_stream(request)
            case _:
                return await self._request_handler.execute_request(request)

    async def open_whip_session(self, offer: WhipOffer) -> WhipAnswer:
        """Answer `offer`. Its session replaces the stream's publisher. Raises `OverCapacity`."""
        with self._admission.admit_publisher(offer.stream_name, PublisherKind.WHIP):
            answer = await self.publishers.open_session(offer)
            if stream := self.streams.by_name.get(offer.stream_name):
                stream.demand.reserve_for_offer(CONNECT_TIMEOUT_SECONDS)
        return answer

    async def update_whip_session(self, stream_name: str, session_id: str, sdp_fragment: str) -> None:
        """Add ICE candidates to a session. Raises `NotFound`."""
        await self.publishers.get_session(stream_name, session_id).add_remote_candidates(sdp_fragment)

    async def close_whip_session(self, stream_name: str, session_id: str) -> None:
        """End a session. Raises `NotFound`."""
        await self.publishers.close_session(stream_name, session_id)
        stream = self.streams.by_name.get(stream_name)
        if stream and stream.publisher is None:
            stream.demand.release_reservation()

    async def render_metrics(self) -> bytes:
        """Return this process's metrics."""
        self.update_gauges()
        return generate_latest()

    def update_gauges(self) -> None:
        """Set the metrics of capacity and load."""
        utilization = self.measure_utilization()
        metrics.CAPACITY.set(utilization.capacity)
        metrics.LOAD.set(utilization.load)

    async def close(self) -> None:
        """Close every stream, then wait for the WHIP sessions to end."""
        await self._host.close()
        await self.publishers.close()

    async def _verify_stream(self, request: api.VerifyRequest) -> api.VerifyResponse:
        if self._stream_verifier is None:
            raise Conflict("Verify needs a verifier, and this server runs with --verifier none; use local or a URL")
        return await self._stream_verifier.verify_stream(request)
