"""The server's side of one WHIP session (RFC 9725)."""

import asyncio
import contextlib
import secrets
from dataclasses import dataclass

from aiortc import RTCConfiguration, RTCPeerConnection, RTCRtpReceiver, RTCSessionDescription
from aiortc.sdp import SessionDescription

from statecast_engines.pictures import Layouts
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.webrtc import aiortc_private
from statecast_streaming.ingest.webrtc.sdp import (
    CANDIDATE_LINE_PATTERN,
    add_bitrate_hint,
    parse_contactable_candidate,
    sanitize_offer,
)
from statecast_streaming.ingest.webrtc.track_decoder import RecordFrame, SubmitSample, TrackDecoder
from statecast_streaming.settings import Settings

CONNECT_TIMEOUT_SECONDS = 15
MAX_REMOTE_CANDIDATE_COUNT = 32
SESSION_ID_BYTES = 18


def create_peer_connection() -> RTCPeerConnection:
    """Return a connection with no ICE servers. aiortc's default would contact a public STUN server."""
    return RTCPeerConnection(RTCConfiguration(iceServers=[]))


@dataclass(frozen=True)
class WhipOffer:
    """A publisher's request to send video to a stream."""

    stream_name: str
    sdp: str
    local_address: str
    """The server's address on which the offer arrived, which the publisher can therefore reach."""
    rotation: int = 0
    """Degrees clockwise by which to rotate each frame."""
    lifetime_seconds: float | None = None
    """The time until the publisher's token expires, or None if it does not."""


class WhipSession:
    """Owns one publisher's peer connection. Call `create_answer`, and if that succeeds, `run`.

    `submit_sample` and `record_frame` are called on the decoder thread.
    """

    def __init__(
        self,
        layouts: Layouts,
        settings: Settings,
        offer: WhipOffer,
        submit_sample: SubmitSample,
        record_frame: RecordFrame,
        *,
        includes_jpeg: bool = False,
    ) -> None:
        self.id = secrets.token_urlsafe(SESSION_ID_BYTES)
        self._layouts = layouts
        self._settings = settings
        self._offer = offer
        self._submit_sample = submit_sample
        self._record_frame = record_frame
        self._includes_jpeg = includes_jpeg
        self._remote_addresses: set[tuple[str, int]] = set()
        self._ended = asyncio.Event()
        self._peer = create_peer_connection()
        self._peer.on("connectionstatechange", self._handle_state_change)

    async def create_answer(self) -> str:
        """Return the SDP answer. Raises `InvalidInput` or `LimitReached`, after closing the connection."""
        try:
            await self._set_remote_offer(sanitize_offer(self._offer.sdp))
            self._configure_receivers()
            aiortc_private.bind_media_socket(
                self._peer,
                self._offer.local_address,
                self._settings.udp_ports,
                self._settings.advertise,
                self._settings.ice_server,
            )
            await self._peer.setLocalDescription()
            await self.add_remote_candidates(self._offer.sdp)
        except BaseException:
            await self._peer.close()
            raise
        return add_bitrate_hint(self._peer.localDescription.sdp)

    async def run(self) -> None:
        """Return once the connection has ended, failed to connect or expired, and its resources are released."""
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._offer.lifetime_seconds):
                    await self._wait_until_ended()
        finally:
            await self._peer.close()
            del self._submit_sample, self._record_frame  # They form a reference cycle through the stream.

    async def add_remote_candidates(self, sdp: str) -> None:
        """Start connectivity checks to the candidates in an offer or a trickle ICE fragment.

        The publisher's checks reveal its address, so the server's are needed only to traverse a NAT. They are therefore
        sent only if an ICE server is configured.
        """
        if not self._settings.ice_server:
            return
        for line in CANDIDATE_LINE_PATTERN.findall(sdp):
            candidate = parse_contactable_candidate(line, self._offer.local_address)
            if candidate and len(self._remote_addresses) < MAX_REMOTE_CANDIDATE_COUNT:
                self._remote_addresses.add((candidate.ip, candidate.port))
                await aiortc_private.add_remote_candidate(self._peer, candidate)

    async def request_keyframe(self) -> None:
        """Ask the publisher for a keyframe. It may ignore the request."""
        for transceiver in self._peer.getTransceivers():
            if transceiver.kind == "video":
                await aiortc_private.send_picture_loss_indication(transceiver.receiver)

    def end(self) -> None:
        """Make `run` close the connection and return."""
        self._ended.set()

    def _handle_state_change(self) -> None:
        if self._peer.connectionState in ("failed", "closed"):
            self.end()

    async def _wait_until_ended(self) -> None:
        """Return early if the peer is not connected after `CONNECT_TIMEOUT_SECONDS`."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), CONNECT_TIMEOUT_SECONDS)
        if self._peer.connectionState == "connected":
            await self._ended.wait()

    async def _set_remote_offer(self, sdp: str) -> None:
        try:
            description = SessionDescription.parse(sdp)
            grouped_ids = {media_id for group in description.group for media_id in group.items}
            # aiortc accepts such an offer, and then cannot close the connection.
            if grouped_ids - {media.rtp.muxId for media in description.media}:
                raise ValueError("a group names a section that is not there")
            await self._peer.setRemoteDescription(RTCSessionDescription(sdp, "offer"))
        except Exception as error:  # aiortc's parser raises various built-in errors.
            raise InvalidInput(f"the offer is malformed: {error or type(error).__name__}") from error

    def _configure_receivers(self) -> None:
        """Decode the first video track, and discard all other media."""
        transceivers = self._peer.getTransceivers()
        video_transceivers = [
            transceiver for transceiver in transceivers if transceiver.kind == "video" and transceiver.receiver.track
        ]
        if not video_transceivers:
            raise InvalidInput("the offer sends no video that we can read: use H.264 (packetization mode 1) or VP8")
        video_transceiver = video_transceivers[0]
        for transceiver in transceivers:
            if transceiver is not video_transceiver:
                aiortc_private.discard_media(transceiver.receiver)
        if self._settings.record and not self._settings.record_features_only:
            aiortc_private.prefer_h264(video_transceiver)  # Foxglove cannot show a recording in VP8.
        self._install_decoder(video_transceiver.receiver)

    def _install_decoder(self, receiver: RTCRtpReceiver) -> None:
        decoder = TrackDecoder(
            self._layouts,
            self._settings.rate,
            self._submit_sample,
            aiortc_private.get_keyframe_requester(receiver),
            self._offer.rotation,
            self._record_frame,
            includes_jpeg=self._includes_jpeg,
        )
        aiortc_private.install_decoder(receiver, decoder)
        aiortc_private.add_sender_report_listener(receiver, decoder.clock.add_sender_report)
