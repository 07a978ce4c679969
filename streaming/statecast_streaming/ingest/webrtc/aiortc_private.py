"""Every use of aiortc's and aioice's private attributes. A test fails when a release moves one of them."""

import asyncio
import contextlib
import copy
import logging
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

from aioice import Candidate
from aioice.candidate import candidate_foundation, candidate_priority
from aioice.ice import StunProtocol, relayed_candidate, server_reflexive_candidate
from aioice.stun import TransactionError
from aiortc import RTCIceCandidate, RTCIceTransport, RTCPeerConnection, RTCRtpReceiver, RTCRtpTransceiver, jitterbuffer
from aiortc.codecs import CODECS
from aiortc.jitterbuffer import JitterBuffer
from aiortc.rtcicetransport import parse_stun_turn_uri
from aiortc.rtp import AnyRtcpPacket, RtcpSrPacket

from statecast_streaming.errors import LimitReached
from statecast_streaming.ice_servers import IceServer
from statecast_streaming.ingest.webrtc.rtp_clock import RTP_CLOCK_RATE

# Main, High and Constrained High. aiortc negotiates only Baseline, though its decoder reads them all.
EXTRA_H264_PROFILE_IDS = ("4d001f", "64001f", "640c1f")
# A 4K keyframe takes more than aiortc's default of 512 packets.
JITTER_BUFFER_PACKET_COUNT = 2048
RECEIVE_BUFFER_BYTES = 4 << 20
# asyncio allocates 256 KiB for each datagram by default.
MAX_DATAGRAM_BYTES = 9216
# Long enough to request a lost packet twice. With aiortc's 1 s, a new keyframe could not arrive within 1 s of a loss.
PACKET_LOSS_TIMEOUT_SECONDS = 0.5
ICE_SERVER_TIMEOUT_SECONDS = 1.5
TURN_CLOSE_TIMEOUT_SECONDS = 0.5
# Python's name mangling gives the receiver's `__private` attributes this prefix.
RECEIVER_PREFIX = "_RTCRtpReceiver__"

log = logging.getLogger(__name__)


class FrameDecoder(Protocol):
    """A replacement for the decoder of an `RTCRtpReceiver`."""

    def enqueue_frame(self, codec: str, data: bytes, rtp_timestamp: int) -> None:
        """Accept a reassembled frame. Called on the event loop."""

    def run(self) -> None:
        """Decode frames until `stop` is called. Called on the receiver's decoder thread."""

    def stop(self) -> None:
        """Make `run` return."""


def bind_media_socket(
    peer: RTCPeerConnection,
    address: str,
    port_range: tuple[int, int] = (0, 0),
    advertised_address: str = "",
    ice_servers: Sequence[IceServer] = (),
) -> None:
    """Make `peer` gather its candidates from one UDP socket on `address`, and from `ice_servers`.

    By default aioice binds every interface except loopback, each on any port. `port_range` is inclusive, and (0, 0)
    means any port. Gathering raises `LimitReached` if no port is free.
    """

    def override_gathering(connection: Any) -> None:
        async def gather_candidates(component: int, addresses: list[str]) -> list[Candidate]:
            media_socket = _bind_udp_socket(address, port_range)
            transport, protocol = await asyncio.get_running_loop().create_datagram_endpoint(
                lambda: StunProtocol(connection), sock=media_socket
            )
            setattr(transport, "max_size", MAX_DATAGRAM_BYTES)  # noqa: B010  # The type stubs lack the attribute.
            protocol.local_candidate = Candidate(
                foundation=candidate_foundation("host", "udp", address),
                component=component,
                transport="udp",
                priority=candidate_priority(component, "host"),
                host=advertised_address or address,
                port=media_socket.getsockname()[1],
                type="host",
            )
            connection._protocols.append(protocol)
            candidates = await asyncio.gather(*(_request_candidate(server, protocol) for server in ice_servers))
            return [protocol.local_candidate, *filter(None, candidates)]

        connection.get_component_candidates = gather_candidates

    for ice_transport in _get_ice_transports(peer):
        override_gathering(ice_transport._connection)
        _skip_consent_checks_once_closed(ice_transport._connection)


async def add_remote_candidate(peer: RTCPeerConnection, candidate: RTCIceCandidate) -> None:
    """Add `candidate` to every transport. WHIP bundles all media (RFC 9725 section 4.4.1), so it applies to all."""
    for ice_transport in _get_ice_transports(peer):
        await ice_transport.addRemoteCandidate(candidate)


def install_decoder(receiver: RTCRtpReceiver, decoder: FrameDecoder) -> None:
    """Send the receiver's frames to `decoder`, bypassing aiortc's decoder and its two unbounded queues."""
    jitter_buffer = JitterBuffer(capacity=JITTER_BUFFER_PACKET_COUNT, is_video=True)
    _replace_attribute(receiver, f"{RECEIVER_PREFIX}decoder_queue", _DecoderQueueAdapter(decoder))
    _replace_attribute(receiver, f"{RECEIVER_PREFIX}jitter_buffer", jitter_buffer)
    # Sender reports refer to RTP timestamps as they were sent, so they must not be rebased.
    _replace_attribute(receiver, f"{RECEIVER_PREFIX}timestamp_mapper", SimpleNamespace(map=int))


def add_sender_report_listener(receiver: RTCRtpReceiver, listener: Callable[[int, int], None]) -> None:
    """Call `listener` with the NTP and the RTP timestamp of each RTCP sender report."""
    original_handler = receiver._handle_rtcp_packet

    async def handle_rtcp_packet(packet: AnyRtcpPacket) -> None:
        if isinstance(packet, RtcpSrPacket):
            listener(packet.sender_info.ntp_timestamp, packet.sender_info.rtp_timestamp)
        await original_handler(packet)

    _replace_attribute(receiver, "_handle_rtcp_packet", handle_rtcp_packet)


async def send_picture_loss_indication(receiver: RTCRtpReceiver) -> None:
    """Request a keyframe with an RTCP PLI. Unlike with `get_keyframe_requester`, decoding continues meanwhile."""
    for source in receiver.getSynchronizationSources():
        await receiver._send_rtcp_pli(source.source)


def get_keyframe_requester(receiver: RTCRtpReceiver) -> Callable[[], None]:
    """Return a thread-safe function that makes `receiver` request a keyframe and discard frames until it arrives."""
    request_keyframe: Callable[[], None] = getattr(receiver, f"{RECEIVER_PREFIX}decoder_error").set
    return request_keyframe


def discard_media(receiver: RTCRtpReceiver) -> None:
    """Drop the receiver's RTP packets. aiortc would decode them into an unbounded queue that has no reader."""

    async def discard_packet(*arguments: object, **keywords: object) -> None:
        pass

    _replace_attribute(receiver, "_handle_rtp_packet", discard_packet)


def prefer_h264(transceiver: RTCRtpTransceiver) -> None:
    """List H.264 first in the answer. A publisher sends the first codec that the answer lists."""
    transceiver._codecs.sort(key=lambda codec: codec.name != "H264")


@dataclass(frozen=True)
class _DecoderQueueAdapter:
    """Has the interface of the queue that feeds aiortc's decoder thread."""

    decoder: FrameDecoder

    def put(self, task: tuple[Any, Any] | None) -> None:
        if task is None:
            self.decoder.stop()
            return
        codec, encoded_frame = task
        self.decoder.enqueue_frame(codec.name, encoded_frame.data, encoded_frame.timestamp)

    def get(self) -> None:
        """Run the decoder in the thread's first call. Returning None then ends the thread."""
        self.decoder.run()


class _TurnProtocol(StunProtocol):
    async def close(self) -> None:
        """Close with a timeout. aioice would wait a minute for an unreachable TURN server."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(super().close(), TURN_CLOSE_TIMEOUT_SECONDS)


def _get_ice_transports(peer: RTCPeerConnection) -> set[RTCIceTransport]:
    transports = {receiver.transport.transport for receiver in peer.getReceivers()}
    if peer.sctp:
        transports.add(peer.sctp.transport.transport)
    return transports


def _skip_consent_checks_once_closed(connection: Any) -> None:
    """A connection that is closed just as its checks succeed would still start the consent task, which never ends."""
    query_consent = connection.query_consent

    async def query_consent_if_open() -> None:
        if not connection._closing:
            await query_consent()

    connection.query_consent = query_consent_if_open


async def _request_candidate(server: IceServer, host_protocol: StunProtocol) -> Candidate | None:
    """Return the server-reflexive or relayed candidate from `server`. If that fails, log a warning and return None."""
    uri = parse_stun_turn_uri(server.url)
    server_address = (uri["host"], uri["port"])
    connection = host_protocol.receiver
    try:
        async with asyncio.timeout(ICE_SERVER_TIMEOUT_SECONDS):
            if uri["scheme"] == "stun":
                candidate, _ = await server_reflexive_candidate(host_protocol, server_address)
                return candidate
            candidate, turn_protocol = await relayed_candidate(
                component=host_protocol.local_candidate.component,
                hide_related_address=False,
                protocol_factory=lambda: _TurnProtocol(connection),
                turn_server=server_address,
                turn_username=server.username,
                turn_password=server.credential,
                turn_ssl=uri["scheme"] == "turns",
                turn_transport=uri["transport"],
            )
    except (OSError, TransactionError, KeyError, UnicodeError) as error:
        cause = str(error) or f"no answer in {ICE_SERVER_TIMEOUT_SECONDS} s"
        log.warning("Going on without %s: %s", server.url, cause)
        return None
    connection._protocols.append(turn_protocol)
    return candidate


def _bind_udp_socket(address: str, port_range: tuple[int, int]) -> socket.socket:
    first_port, last_port = port_range
    udp_socket = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
    for port in range(first_port, last_port + 1):
        with contextlib.suppress(OSError):
            udp_socket.bind((address, port))
            return udp_socket
    udp_socket.close()
    raise LimitReached(f"no UDP port from {first_port} to {last_port} is free on {address}")


def _replace_attribute(target: object, name: str, value: object) -> None:
    """Like `setattr`, but raise `AttributeError` if the attribute has moved, as setting it would have no effect."""
    getattr(target, name)
    setattr(target, name, value)


def _register_h264_profiles() -> None:
    """Append each extra profile to aiortc's codecs, followed by its retransmission (RTX) codec."""
    video_codecs = CODECS["video"]
    for profile_id in EXTRA_H264_PROFILE_IDS:
        codec, rtx_codec = copy.deepcopy(video_codecs[-2:])
        payload_type = (rtx_codec.payloadType or 0) + 1
        codec.parameters["profile-level-id"] = profile_id
        codec.payloadType = payload_type
        rtx_codec.parameters["apt"] = payload_type
        rtx_codec.payloadType = payload_type + 1
        video_codecs.extend((codec, rtx_codec))


_register_h264_profiles()
_replace_attribute(jitterbuffer, "MAX_VIDEO_WAIT", round(PACKET_LOSS_TIMEOUT_SECONDS * RTP_CLOCK_RATE))
