"""Real WebRTC through a relay that drops and delays packets. Gaps are measured in media time."""

import numpy as np
import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.publish.whip_publisher import build_whip_url, publish_video
from support.events import get_phase_names, read_until_status
from support.media import create_phase_image, write_scripted_video
from support.waiting import wait_until
from support.webrtc import H264_BASELINE, VP8, FakeCamera, capture_samples, connect_sender, create_sender
from support.whip_relay import WhipRelay, is_rtp

pytestmark = pytest.mark.slow

FPS = 20
# Frames, rows, columns, and one grey level.
TILE_LEVELS = np.random.default_rng(0).integers(40, 216, size=(200, 4, 8, 1))
NOISE = np.random.default_rng(1).integers(-12, 13, size=(128, 256, 3))


def create_tiled_image(index):
    """Return an image that needs several packets, differs from the previous one everywhere, and identifies `index`."""
    tiles = np.kron(TILE_LEVELS[index % len(TILE_LEVELS)], np.ones((32, 32, 1)))
    return (tiles + np.roll(NOISE, index, 1)).astype(np.uint8)


def identify_frame(sample):
    """Return the index of the tiled image in `sample`, which must not be corrupt."""
    errors = abs(TILE_LEVELS - sample.image[2::4, 2::4].mean(-1, keepdims=True)).max((1, 2, 3))
    assert errors.min() < 25, f"the image at {sample.offset} s is corrupt"
    return errors.argmin()


class VideoPacketFilter:
    """Drops the video packets for which `is_dropped(frame_index, packet_index)` is true."""

    def __init__(self, is_dropped, *, drops_retransmissions=False):
        self._is_dropped = is_dropped
        self._drops_retransmissions = drops_retransmissions
        self._video_ssrc = None
        self._timestamps = set()
        self._packet_index = 0

    def should_drop(self, packet):
        if not is_rtp(packet):
            return False
        timestamp = packet[4:8]
        ssrc = packet[8:12]
        self._video_ssrc = self._video_ssrc or ssrc
        if ssrc != self._video_ssrc:
            return self._drops_retransmissions
        self._packet_index = self._packet_index + 1 if timestamp in self._timestamps else 0
        self._timestamps.add(timestamp)
        return self._is_dropped(len(self._timestamps) - 1, self._packet_index)


PACKET_FILTER_FACTORIES = {
    "first-keyframe": lambda: VideoPacketFilter(lambda frame_index, _: frame_index == 0),
    "first-packet": lambda: VideoPacketFilter(lambda *indices: indices == (0, 0)),
    "unrecoverable-packet": lambda: VideoPacketFilter(lambda *indices: indices == (6, 0), drops_retransmissions=True),
}


@pytest.fixture
def server_flags():
    return {"rate": FPS}


@pytest.mark.parametrize("profile", [H264_BASELINE, VP8])
@pytest.mark.parametrize("loss_pattern", [*PACKET_FILTER_FACTORIES, "random"])
async def test_video_recovers_within_a_second_and_is_never_corrupt(server, profile, loss_pattern):
    is_random = loss_pattern == "random"
    expected_sample_count = 40 if is_random else 12
    samples = capture_samples(await server.registry.open_stream("bench"))
    camera = FakeCamera(create_tiled_image, FPS)
    async with WhipRelay(delay_seconds=0.01) as relay, create_sender(camera, [profile]) as peer:
        if not is_random:
            relay.should_drop = PACKET_FILTER_FACTORIES[loss_pattern]().should_drop
        await connect_sender(server, peer, relay=relay)
        await wait_until(lambda: peer.connectionState == "connected")
        if is_random:
            relay.loss_probability = 0.05
        await wait_until(lambda: relay.dropped_count and len(samples) >= expected_sample_count, timeout_seconds=30)
    frame_indices = [identify_frame(sample) for sample in samples]
    max_gap_frame_count = np.diff([0, *frame_indices]).max()
    print(f"the longest gap is {max_gap_frame_count} frames")
    assert max_gap_frame_count <= FPS
    expected_offsets = [(index - frame_indices[0]) / FPS for index in frame_indices]
    assert [sample.offset for sample in samples] == pytest.approx(expected_offsets)


async def test_a_lossy_slow_link_gives_the_same_completion(server, tmp_path):
    clip_path = write_scripted_video(tmp_path / "clip.mp4", "iiiittEEEEEE")
    async with WhipRelay(server.url, loss_probability=0.05, delay_seconds=0.02, jitter_seconds=0.01) as relay:
        await publish_video(str(clip_path), build_whip_url(relay.url, "bench"))
    assert relay.dropped_count
    assert server.get_cache().state.watches[0].phase == pb.PHASE_END


async def test_a_network_outage_is_reported_and_a_new_offer_resumes_the_stream(server, subscribe):
    subscription = await subscribe(observations=True)
    initial_image = create_phase_image("i", 128, 64)
    end_image = create_phase_image("E", 128, 64)
    first_camera = FakeCamera(lambda index: initial_image if index < 20 else end_image)
    async with (
        WhipRelay() as relay,
        create_sender(first_camera) as first_peer,
        create_sender(FakeCamera(lambda _: end_image)) as second_peer,
    ):
        await connect_sender(server, first_peer, relay=relay)
        await wait_until(lambda: server.get_cache().state.watches[0].phase == pb.PHASE_END)
        relay.loss_probability = 1
        events = await read_until_status(subscription, pb.STREAM_STATUS_STALLED)
        assert first_camera.sent_seconds - events[-1].offset.ToMilliseconds() / 1000 < 2
        await connect_sender(server, second_peer)
        events += await read_until_status(subscription, pb.STREAM_STATUS_LIVE)
        events += [await subscription.read() for _ in range(10)]
    assert get_phase_names(events) == ["INITIAL", "END"]
    offsets = [event.offset.ToNanoseconds() for event in events if event.HasField("observation")]
    assert offsets == sorted(set(offsets))
    assert set(np.diff([event.sequence for event in events if not event.HasField("observation")])) == {1}
