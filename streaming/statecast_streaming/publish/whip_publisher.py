"""Sends a file, a webcam or an RTSP camera to a WHIP endpoint in real time, and reconnects after a failure."""

import asyncio
import contextlib
import json
import logging
import ssl
from collections.abc import AsyncIterator, Iterator
from http import HTTPStatus
from typing import Any, NoReturn
from urllib.parse import quote

import aiohttp
import av
from aiortc import MediaStreamTrack, RTCPeerConnection, RTCRtpSender, RTCSessionDescription
from yarl import URL

from statecast_streaming.errors import Conflict, InvalidInput, Unavailable
from statecast_streaming.ice_servers import parse_link_headers
from statecast_streaming.ingest.scaling import check_rotation
from statecast_streaming.ingest.webrtc.aiortc_private import bind_media_socket
from statecast_streaming.ingest.webrtc.whip_session import CONNECT_TIMEOUT_SECONDS, create_peer_connection
from statecast_streaming.publish.sources import VideoSource, generate_retry_delays

SESSION_CHECK_INTERVAL_SECONDS = 2
RESPONSE_TIMEOUT_SECONDS = 3
DELETE_TIMEOUT_SECONDS = 0.5
# Closing the connection sooner after the last frame would discard that frame before it is analysed.
DRAIN_SECONDS = 0.5
MAX_ERROR_MESSAGE_LENGTH = 200
# Before the first connection, a refusal with `Retry-After` is retried this many times.
MAX_INITIAL_REFUSAL_COUNT = 12
MIN_RETRY_AFTER_SECONDS = 1
MAX_RETRY_AFTER_SECONDS = 120

log = logging.getLogger(__name__)


def build_whip_url(server_url: URL, stream_name: str) -> URL:
    """Return the WHIP endpoint of a stream on a Statecast server."""
    return server_url.with_path(f"/v1/streams/{quote(stream_name, safe='')}/whip", encoded=True)


async def publish_video(
    source: str,
    endpoint: URL,
    codec: str = "h264",
    *,
    token: str | None = None,
    tls: ssl.SSLContext | None = None,
    rotation: int = 0,
    fps: float | None = None,
) -> None:
    """Send `source` at `fps`, as `VideoSource` takes them, until it ends. `rotation` is in degrees clockwise.

    Raises `InvalidInput` if the source is unreadable or the server refuses it, and `Conflict` if another publisher
    takes the stream. Raises `Unavailable` if the first connection fails, or if the source ends during a reconnection.
    """
    check_rotation(rotation)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    offer_url = endpoint.update_query(rotation=rotation) if rotation else endpoint
    with contextlib.closing(VideoSource(source, fps)) as video_source:
        await video_source.open()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls or True), headers=headers) as http:
            publisher = _WhipPublisher(http, offer_url, codec, video_source)
            was_connected_at_end = await publisher.send_until_source_ends()
    if error := video_source.ended.result():
        raise error
    if not was_connected_at_end:
        raise Unavailable(f"the video ended while {endpoint.origin()} could not be reached")


class _TemporaryRefusal(Unavailable):
    """A server error with a `Retry-After` header."""

    def __init__(self, message: str, retry_after_seconds: float) -> None:
        super().__init__(message)
        self.retry_after_seconds = min(max(retry_after_seconds, MIN_RETRY_AFTER_SECONDS), MAX_RETRY_AFTER_SECONDS)


class _SourceTrack(MediaStreamTrack):
    """Starts playback at the first `recv`, which aiortc calls once the connection is established."""

    kind = "video"

    def __init__(self, video_source: VideoSource) -> None:
        super().__init__()
        self._video_source = video_source
        self._has_started = False

    async def recv(self) -> av.VideoFrame:
        if not self._has_started:
            self._has_started = True
            self._video_source.start_playback()
        return await self._video_source.receive_frame()


class _WhipPublisher:
    """The client's side of WHIP (RFC 9725). It has one session at a time."""

    def __init__(self, http: aiohttp.ClientSession, endpoint: URL, codec: str, video_source: VideoSource) -> None:
        self._http = http
        self._endpoint = endpoint
        self._video_source = video_source
        self._codec_preferences = [
            capability
            for capability in RTCRtpSender.getCapabilities("video").codecs
            if capability.mimeType.lower() in (f"video/{codec}", "video/rtx")
        ]
        self._session_url: URL | None = None
        self._is_connected = False

    async def send_until_source_ends(self) -> bool:
        """Return whether a session was connected when the source ended."""
        # A TaskGroup would wrap the task's error in an ExceptionGroup.
        send_task = asyncio.create_task(self._send_with_reconnects())
        try:
            end_conditions: list[asyncio.Future[Any]] = [send_task, self._video_source.ended]
            await asyncio.wait(end_conditions, return_when=asyncio.FIRST_COMPLETED)
            was_connected = self._is_connected
            await asyncio.wait([send_task], timeout=DRAIN_SECONDS)
            if send_task.done():
                send_task.result()  # It can end only with an error.
            return was_connected
        finally:
            send_task.cancel()
            await asyncio.gather(send_task, return_exceptions=True)

    async def _send_with_reconnects(self) -> None:
        """Send until cancelled. Before the first successful connection, only a `_TemporaryRefusal` is retried."""
        retry_delays: Iterator[float] | None = None
        refusal_count = 0
        while True:
            try:
                async with self._connect() as state_changed:
                    if retry_delays is not None:
                        log.info("Connected again")
                    retry_delays = generate_retry_delays()
                    self._is_connected = True
                    await self._monitor_session(state_changed)
            except Unavailable as error:
                may_retry_refusal = retry_delays is not None or refusal_count < MAX_INITIAL_REFUSAL_COUNT
                if isinstance(error, _TemporaryRefusal) and may_retry_refusal:
                    refusal_count += 1
                    delay_seconds = error.retry_after_seconds
                elif retry_delays is None:
                    raise
                else:
                    delay_seconds = next(retry_delays)
                self._is_connected = False
                log.warning("Trying again in %g s: %s", delay_seconds, error)
                await asyncio.sleep(delay_seconds)

    @contextlib.asynccontextmanager
    async def _connect(self) -> AsyncIterator[asyncio.Event]:
        """Connect a new session, and yield an event that is set when its connection ends."""
        peer = create_peer_connection()
        state_changed = asyncio.Event()
        peer.addTransceiver(_SourceTrack(self._video_source), "sendonly").setCodecPreferences(self._codec_preferences)
        peer.on("connectionstatechange", state_changed.set)
        try:
            await self._check_session()  # Another publisher may have taken the stream since the last connection.
            await self._negotiate_session(peer)
            await _wait_until_connected(peer, state_changed)
            yield state_changed
        except asyncio.CancelledError:
            if self._session_url:
                with contextlib.suppress(Unavailable):
                    await self._send_request("DELETE", self._session_url, DELETE_TIMEOUT_SECONDS)
            raise
        finally:
            await peer.close()

    async def _negotiate_session(self, peer: RTCPeerConnection) -> None:
        response = await self._send_request("OPTIONS", self._endpoint)
        ice_servers = parse_link_headers(response.headers.getall("Link", ()))
        with self._translate_connection_errors():
            local_address = await _find_local_address(self._endpoint)
        bind_media_socket(peer, local_address, ice_servers=ice_servers)
        await peer.setLocalDescription()
        # If the answer is lost, this offer has still replaced the old session, which must not count as a conflict.
        self._session_url = None
        response = await self._send_request("POST", self._endpoint, CONNECT_TIMEOUT_SECONDS, peer.localDescription.sdp)
        if response.status != HTTPStatus.CREATED:
            await _raise_refusal(response)
        try:
            self._session_url = response.url.join(URL(response.headers["Location"], encoded=True))
            await peer.setRemoteDescription(RTCSessionDescription(await response.text(errors="replace"), "answer"))
        except Exception as error:  # aiortc's parser raises various built-in errors.
            raise InvalidInput(f"{self._endpoint.origin()} gave no usable WHIP answer: {error!r}") from error

    async def _monitor_session(self, connection_ended: asyncio.Event) -> NoReturn:
        """Raise once the connection has ended or the server no longer has the session."""
        while await self._check_session() and not connection_ended.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SESSION_CHECK_INTERVAL_SECONDS):
                    await connection_ended.wait()
        raise Unavailable("the server closed the connection")

    async def _check_session(self) -> bool:
        """Return whether the server has the session. Raises if it was replaced, or if the token is refused."""
        if self._session_url is None:
            return False
        response = await self._send_request("GET", self._session_url)
        if response.status == HTTPStatus.CONFLICT:
            raise Conflict(f"the server closed the connection: {await _read_error_message(response)}")
        if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            await _raise_refusal(response)
        return response.status != HTTPStatus.NOT_FOUND and response.status < HTTPStatus.INTERNAL_SERVER_ERROR

    async def _send_request(
        self, method: str, url: URL, timeout_seconds: float = RESPONSE_TIMEOUT_SECONDS, sdp: str | None = None
    ) -> aiohttp.ClientResponse:
        """Return the response, with its body already read."""
        headers = {"Content-Type": "application/sdp"} if sdp else {}
        with self._translate_connection_errors():
            async with (
                asyncio.timeout(timeout_seconds),
                self._http.request(method, url, data=sdp, headers=headers) as response,
            ):
                await response.read()
        return response

    @contextlib.contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        origin = self._endpoint.origin()
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
            raise InvalidInput(f"the certificate of {origin} is not trusted: {reason}") from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"no Statecast server answers at {origin}; is `statecast serve` running?") from error


async def _wait_until_connected(peer: RTCPeerConnection, state_changed: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            while peer.connectionState in ("new", "connecting"):
                await state_changed.wait()
                state_changed.clear()
    if peer.connectionState != "connected":
        raise Unavailable("the server answers, but video cannot reach it over UDP; is a firewall or NAT between?")


async def _read_error_message(response: aiohttp.ClientResponse) -> str:
    """Return the `message` of a JSON error, or else the body, as one line of bounded length."""
    text = await response.text(errors="replace")
    with contextlib.suppress(ValueError, KeyError, TypeError):
        text = str(json.loads(text)["message"])
    return " ".join(text.split())[:MAX_ERROR_MESSAGE_LENGTH]


async def _raise_refusal(response: aiohttp.ClientResponse) -> NoReturn:
    """Raise `Unavailable` for a server error, which a retry may fix, and `InvalidInput` for any other status."""
    message = f"the server refused the video ({response.status}): {await _read_error_message(response)}"
    if response.status < HTTPStatus.INTERNAL_SERVER_ERROR:
        raise InvalidInput(message)
    retry_after = response.headers.get("Retry-After", "")
    if retry_after.isdecimal():
        raise _TemporaryRefusal(message, float(retry_after))
    raise Unavailable(message)


async def _find_local_address(endpoint: URL) -> str:
    """Return the address of the local interface that routes to `endpoint`."""
    async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
        _, writer = await asyncio.open_connection(endpoint.raw_host, endpoint.port)
    with contextlib.closing(writer):
        return str(writer.get_extra_info("sockname")[0])
