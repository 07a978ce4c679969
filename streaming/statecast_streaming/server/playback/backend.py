"""The `Backend` that loads no model, and answers every RPC through the handlers of the real one."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from google.protobuf.message import Message
from prometheus_client import generate_latest

from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import SavedStream
from statecast_streaming.errors import Conflict, NotFound
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.stream_state_cache import generate_initial_sequence
from statecast_streaming.server.backend import WhipAnswer
from statecast_streaming.server.local.encoder_executor import EncoderExecutor
from statecast_streaming.server.playback.clocks import PlaybackClock
from statecast_streaming.server.playback.script import Script
from statecast_streaming.server.playback.scripted_models import create_scripted_models
from statecast_streaming.server.playback.scripted_stream import ScriptedStream
from statecast_streaming.server.playback.stored_events import StoredEvents
from statecast_streaming.server.playback.stored_stream import StoredStream
from statecast_streaming.server.pushing import build_push_response, validate_push_request
from statecast_streaming.server.request_handler import RequestHandler
from statecast_streaming.server.rpcs import BackendRequest
from statecast_streaming.server.stream_registry import RegistrySettings, StreamRegistry
from statecast_streaming.storage.stream_store import SqliteStreamStore

if TYPE_CHECKING:
    from statecast_streaming.ingest.webrtc.whip_session import WhipOffer
    from statecast_streaming.runtime.next_state_service import NextStateService

NO_WHIP_MESSAGE = "this server plays stored events, and takes no video over WHIP"
VERIFIER_NAME = "playback"


class PlaybackBackend:
    """The `Backend` and `StreamHost` whose new streams each play `source`, at `rate` frames a second. It saves nothing.

    With `accepts_any_text`, it accepts the words that a server with a chat verifier does.
    """

    is_healthy = True

    def __init__(
        self,
        settings: RegistrySettings,
        source: Script | StoredEvents,
        clock: PlaybackClock,
        *,
        rate: float,
        accepts_any_text: bool,
        generate_sequence: Callable[[], int] = generate_initial_sequence,
    ) -> None:
        self.source = source
        self.streams: StreamRegistry[ScriptedStream] = StreamRegistry(settings, SqliteStreamStore(None), self)
        self._clock = clock
        self._rate = rate
        self._generate_sequence = generate_sequence
        self._models = create_scripted_models(accepts_any_text=accepts_any_text)
        self._encoder_executor = EncoderExecutor()
        get_next_state_service = cache(partial(_create_next_state_service, self._models))
        self._handler = RequestHandler(self.streams, self._models, self._encoder_executor, get_next_state_service)

    async def start_stream(self, name: str, saved_stream: SavedStream | None) -> ScriptedStream:
        """Start a stream. It plays a file from the first event, and a script from the present time."""
        sequence = self._generate_sequence()
        stream: ScriptedStream
        if isinstance(self.source, Script):
            stream = ScriptedStream(name, self.source, self._models, self._clock, rate=self._rate, sequence=sequence)
        else:
            stream = StoredStream(name, self.source, self._models, self._clock, rate=self._rate, sequence=sequence)
        self._clock.add_player(stream)
        return stream

    async def stop_stream(self, stream: ScriptedStream, *, server_stopping: bool) -> None:
        """Stop playing."""
        self._clock.remove_player(stream)
        stream.close(server_stopping=server_stopping)

    def measure_utilization(self) -> None:
        """Return None: playback analyses no video, so it has no capacity to exceed."""

    async def execute_request(self, request: BackendRequest) -> Message:
        """Return the RPC's response. service.proto states each RPC's contract."""
        match request:
            case api.PushFrameRequest():
                validate_push_request(request)
                async with self.streams.open_with_rollback(request.stream) as stream:
                    return build_push_response(request, stream.cache, stream.push_frame(request))
            case api.VerifyRequest():
                stream = await self.streams.find_stream(request.streams[0])
                return api.VerifyResponse(verifier=VERIFIER_NAME, streams=[await stream.verify_instruction(request)])
            case _:
                return await self._handler.execute_request(request)

    async def open_whip_session(self, offer: WhipOffer) -> WhipAnswer:
        """Raise `Conflict`."""
        raise Conflict(NO_WHIP_MESSAGE)

    async def update_whip_session(self, stream_name: str, session_id: str, sdp_fragment: str) -> None:
        """Raise `NotFound`."""
        raise NotFound(NO_WHIP_MESSAGE)

    async def close_whip_session(self, stream_name: str, session_id: str) -> None:
        """Raise `NotFound`."""
        raise NotFound(NO_WHIP_MESSAGE)

    async def render_metrics(self) -> bytes:
        """Return this process's metrics."""
        return generate_latest()

    async def close(self) -> None:
        """Stop every stream."""
        await self.streams.close()
        self._encoder_executor.close()


def _create_next_state_service(models: Models) -> NextStateService:
    # Deferred: it loads FFmpeg and the settings, which most tests do not need.
    from statecast_streaming.runtime.next_state_service import NextStateService

    return NextStateService(models.encoder, None)
