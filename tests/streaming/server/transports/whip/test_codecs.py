"""The decoder's output for real bitstreams that arrive over WebRTC."""

import re

import numpy as np
import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.offline.replay import replay_file
from support.events import get_phase_names
from support.media import create_phase_image, encode_h264
from support.servers import start_test_server
from support.waiting import wait_until
from support.webrtc import (
    H264_BASELINE,
    H264_HIGH,
    H264_MAIN,
    VP8,
    FakeCamera,
    capture_samples,
    connect_sender,
    create_sender,
)


def create_packet_camera(packets):
    """Return a camera that sends each of `packets` once."""
    return FakeCamera(dict(enumerate(packets)).get)


@pytest.mark.parametrize(
    ("profile", "profile_name"), [(H264_BASELINE, "baseline"), (H264_MAIN, "main"), (H264_HIGH, "high")]
)
async def test_offsets_are_correct_with_b_frames_across_timestamp_wraparound(
    server, monkeypatch, profile, profile_name
):
    monkeypatch.setattr("aiortc.rtcrtpsender.random32", lambda: 2**32 - 30_000)
    images = [create_phase_image(letter, 128, 64) for letter in "itE" * 9]
    packets = encode_h264(images, profile=profile_name, bf="3", b_strategy="0")
    samples = capture_samples(await server.registry.open_stream("bench"))
    async with create_sender(create_packet_camera(packets), [profile]) as peer:
        answer = await (await connect_sender(server, peer)).text()
        await wait_until(lambda: len(samples) >= 4)
    assert f"profile-level-id={profile}" in answer
    assert [sample.offset for sample in samples[:4]] == [0, 0.25, 0.5, 0.75]
    assert [sample.image.mean() for sample in samples[:4]] == pytest.approx([75, 175, 125, 75], abs=5)


@pytest.mark.slow
@pytest.mark.parametrize(("height", "width"), [(1080, 1920), (2160, 3840)])
async def test_a_keyframe_of_hundreds_of_packets_is_decoded(server, height, width):
    image = np.full((height, width, 3), 128, np.uint8)
    image[:512, :1024] = np.random.default_rng(0).integers(256, size=(512, 1024, 1))
    packets = encode_h264([image] * 2, preset="ultrafast", tune="zerolatency", qp="20")
    assert packets[0].size > 400 * 1200
    samples = capture_samples(await server.registry.open_stream("bench"))
    async with create_sender(create_packet_camera(packets), [H264_BASELINE]) as peer:
        await connect_sender(server, peer)
        await wait_until(lambda: samples)
    assert abs(samples[0].image - 128.0).max() < 8


@pytest.mark.parametrize(
    ("is_recording", "is_features_only", "expected_codec"),
    [(False, False, "VP8"), (True, False, "H264"), (True, True, "VP8")],
)
async def test_h264_is_preferred_only_when_video_is_recorded(
    models, tmp_path, is_recording, is_features_only, expected_codec
):
    flags = {"record": tmp_path if is_recording else None, "record_features_only": is_features_only}
    async with start_test_server(models, **flags) as server, create_sender(profiles=[VP8, H264_BASELINE]) as peer:
        answer = await (await connect_sender(server, peer)).text()
        await wait_until(lambda: server.get_cache().analysed_frame_count)
    preferred_payload_type = re.search(r"m=video \d+ \S+ (\d+)", answer)[1]
    assert f"a=rtpmap:{preferred_payload_type} {expected_codec}/" in answer


@pytest.mark.slow
async def test_portrait_odd_and_changing_sizes_keep_the_history_and_replay(models, tmp_path):
    images = [create_phase_image("i", 128, 64), create_phase_image("t", 75, 133), create_phase_image("E", 321, 179)]
    camera = FakeCamera(lambda index: images[min(index // 25, 2)])
    async with start_test_server(models, record=tmp_path) as server, create_sender(camera) as peer:
        await connect_sender(server, peer)
        await wait_until(lambda: server.get_cache().state.watches[0].phase == pb.PHASE_END)
    (recording_path,) = tmp_path.glob("*.mcap")
    for from_video in (False, True):
        events = replay_file(recording_path, models, [], 4, from_video=from_video)
        changes = [event for event in events if event.HasField("state_changed")]
        assert get_phase_names(changes) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
        assert changes[-1].state_changed.witnessed
