"""The protocol that local, playback and cluster serving implement."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from google.protobuf.message import Message

from statecast_streaming.runtime.capacity import Utilization
from statecast_streaming.server.rpcs import BackendRequest
from statecast_streaming.server.stream_registry import StreamRegistry

if TYPE_CHECKING:
    from statecast_streaming.ingest.webrtc.whip_session import WhipOffer


class WhipAnswer(NamedTuple):
    """The result of an accepted WHIP offer."""

    session_id: str
    sdp: str


class Backend(Protocol):
    """Runs a server's streams. Methods are called on the event loop, after the caller's permissions are checked."""

    @property
    def streams(self) -> StreamRegistry[Any]:
        """The streams by name. Their type is the backend's own, and always has a `cache`."""

    @property
    def is_healthy(self) -> bool:
        """False while no stream can be analysed, so that a restart may help."""

    def measure_utilization(self) -> Utilization | None:
        """Return the capacity and the load, or None if the backend analyses no video."""

    async def execute_request(self, request: BackendRequest) -> Message:
        """Return the RPC's response, once the stream's cache has every event that the request caused."""

    async def open_whip_session(self, offer: WhipOffer) -> WhipAnswer:
        """Make the sender of `offer` the stream's publisher, creating the stream if necessary."""

    async def update_whip_session(self, stream_name: str, session_id: str, sdp_fragment: str) -> None:
        """Add the ICE candidates in `sdp_fragment`, which may be empty. Raises `NotFound` if the session is gone."""

    async def close_whip_session(self, stream_name: str, session_id: str) -> None:
        """End the session, and wait until its resources are freed. Raises `NotFound` if it is already gone."""

    async def render_metrics(self) -> bytes:
        """Return the metrics of all of the backend's processes, in Prometheus's text format."""

    async def close(self) -> None:
        """Close every stream, and stop the backend's tasks and threads."""
