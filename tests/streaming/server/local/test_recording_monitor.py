"""A recording that reaches its limit. tests/streaming/cluster runs these tests through the gateway too."""

import os
from contextlib import suppress

import av
import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader
from support.events import get_phase_names
from support.rpc import get_state, list_streams, push_script
from support.servers import get_http_response
from support.waiting import wait_until
from support.webrtc import connect_sender, create_sender

LIMIT_GB = 0.01


async def read_recording_error(subscription):
    while True:
        if error := (await subscription.read()).stream_changed.recording_error:
            return error


async def is_recording(server):
    return not (await get_state(server.rpc)).recording_error


async def test_a_stopped_recording_is_reported_and_continues_in_a_file_that_replays(
    start_server, models, tmp_path, clock
):
    filler_path = tmp_path / "earlier.mcap"
    filler_path.touch()
    os.truncate(filler_path, round(LIMIT_GB * 1e9))
    async with start_server(record=tmp_path, record_limit_gb=LIMIT_GB) as server:
        subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench"), timeout=60)
        await subscription.read()
        await server.rpc.AddWatch(api.AddWatchRequest(stream="bench", watch={"change": "peel banana"}))
        await push_script(server.rpc, "iiii")
        error = await read_recording_error(subscription)
        assert "limit of 0.01 GB" in error
        assert (await get_state(server.rpc)).recording_error == error
        assert (await list_streams(server.rpc))["bench"].recording_error == error
        assert await get_http_response(server.http, "/healthz") == (200, f"degraded\nrecording: {error}\n")
        assert 'statecast_storage_degraded{of="recording"} 1' in await (await server.http.get("/metrics")).text()
        assert list(tmp_path.iterdir()) == [filler_path]

        filler_path.unlink()
        await clock.wait_until(lambda: is_recording(server), timeout_seconds=20)
        assert await (await server.http.get("/healthz")).text() == "ok\n"
        await push_script(server.rpc, "iiiittttEEEE", start_seconds=1001)
        live_history = (await get_state(server.rpc)).history
    (recording_path,) = tmp_path.iterdir()
    events = list(replay_file(recording_path, models, [], 4))
    for watch_id in ("open drawer", "peel banana"):
        watch_events = [event for event in events if event.state_changed.watch_id == watch_id]
        assert get_phase_names(watch_events)[-3:] == ["INITIAL", "TRANSITIONING", "END"]
    assert [event.action for event in events if event.HasField("action")] == list(live_history)
    assert len(live_history) == 2


@pytest.mark.slow
async def test_a_deleted_recording_continues_in_a_file_whose_video_can_be_decoded(start_server, tmp_path):
    async with start_server(record=tmp_path) as server, create_sender() as peer:
        subscription = server.rpc.Subscribe(api.SubscribeRequest(stream="bench"), timeout=60)
        await subscription.read()
        await connect_sender(server, peer)
        await wait_until(lambda: list(tmp_path.iterdir()))
        next(tmp_path.iterdir()).unlink()
        assert "deleted" in await read_recording_error(subscription)
        await wait_until(lambda: list(tmp_path.iterdir()), timeout_seconds=20)
        cache = server.get_cache()
        expected_count = cache.analysed_frame_count + 4
        await wait_until(lambda: cache.analysed_frame_count >= expected_count)
    decoder = av.CodecContext.create("vp8", "r")
    frames = []
    for message in RecordingReader(next(tmp_path.iterdir())).read_messages(layout.SOURCE_TOPIC):
        with suppress(av.InvalidDataError):  # The frames before the keyframe.
            frames += decoder.decode(av.Packet(message.data))
    assert frames
