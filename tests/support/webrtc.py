"""WebRTC publishers that a test can script."""

import asyncio
from contextlib import asynccontextmanager
from fractions import Fraction

import av
from aiortc import AudioStreamTrack, MediaStreamTrack, RTCRtpSender, RTCSessionDescription

from statecast_streaming.ingest.webrtc.aiortc_private import bind_media_socket
from statecast_streaming.ingest.webrtc.whip_session import create_peer_connection
from support.media import create_phase_image

SDP_HEADERS = {"Content-Type": "application/sdp"}
SDP_FRAGMENT_HEADERS = {"Content-Type": "application/trickle-ice-sdpfrag"}
# A profile is an H.264 `profile-level-id` or a codec's name.
H264_BASELINE = "42e01f"
H264_MAIN = "4d001f"
H264_HIGH = "64001f"
VP8 = "VP8"


class FakeCamera(MediaStreamTrack):
    """Sends `get_frame(index)`: an RGB image, an encoded packet, or None to send nothing more.

    On a busy machine its media time runs slower than real time.
    """

    kind = "video"

    def __init__(self, get_frame=lambda index: create_phase_image("i", 128, 64), fps=20):
        super().__init__()
        self._get_frame = get_frame
        self._fps = fps
        self.sent_count = 0

    @property
    def sent_seconds(self):
        return self.sent_count / self._fps

    async def recv(self):
        await asyncio.sleep(1 / self._fps if self.sent_count else 0)
        frame = self._get_frame(self.sent_count)
        if frame is None:
            await asyncio.Future()
        if not isinstance(frame, av.Packet):
            frame = av.VideoFrame.from_ndarray(frame, format="rgb24")
            frame.pts = self.sent_count
            frame.time_base = Fraction(1, self._fps)
        self.sent_count += 1
        return frame


def _select_codecs(profiles):
    supported_codecs = RTCRtpSender.getCapabilities("video").codecs
    return [
        codec
        for profile in (*profiles, "rtx")
        for codec in supported_codecs
        if profile in (codec.name, *codec.parameters.values())
    ]


@asynccontextmanager
async def create_sender(camera=None, profiles=(VP8,), *, has_audio=False):
    """Yield a peer connection whose offer is ready. With no `profiles`, it offers no video."""
    peer = create_peer_connection()
    try:
        if has_audio:
            peer.addTransceiver(AudioStreamTrack(), "sendonly")
        if profiles:
            peer.addTransceiver(camera or FakeCamera(), "sendonly").setCodecPreferences(_select_codecs(profiles))
        bind_media_socket(peer, "127.0.0.1")
        await peer.setLocalDescription()
        yield peer
    finally:
        await peer.close()


async def post_offer(server, sdp, stream="bench"):
    return await server.http.post(f"/v1/streams/{stream}/whip", data=sdp, headers=SDP_HEADERS)


async def connect_sender(server, peer, stream="bench", *, relay=None, edit_offer=lambda sdp: sdp):
    """Post the offer of `peer`, apply the answer, and return the HTTP response. Media passes through `relay`."""
    response = await post_offer(server, edit_offer(peer.localDescription.sdp), stream)
    answer = await response.text()
    assert response.status == 201, answer
    if relay:
        answer = await relay.reroute_answer(answer)
    await peer.setRemoteDescription(RTCSessionDescription(answer, "answer"))
    return response


def capture_samples(stream):
    """Return a list that receives each sample that is submitted to `stream` from now on."""
    samples = []
    submit_sample = stream.submit_sample

    def capture_and_submit(publisher, sample):
        samples.append(sample)
        return submit_sample(publisher, sample)

    stream.submit_sample = capture_and_submit
    return samples
