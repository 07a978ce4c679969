"""Frames that arrive by the PushFrame RPC or by HTTP, and the calls that need video."""

import struct
import zlib

import av
import numpy as np
import pytest

from statecast_proto.durations import create_timestamp, seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.ingest.decoding import BITS_PER_PIXEL, decode_raw_image
from statecast_streaming.ingest.pushed_frames import PushSession
from statecast_streaming.runtime import stream_state_cache
from support.events import get_phase_names
from support.fakes import LAYOUTS
from support.media import create_phase_image, encode_jpeg
from support.rpc import build_push_requests, delete_and_read_events, get_error_code, get_state, push_script
from support.servers import RPC_PATH_PREFIX
from support.waiting import wait_until

FRAMES_PATH = "/v1/streams/bench/frames"


async def test_events_echo_the_capture_time_of_pushed_frames(server, subscribe):
    subscription = await subscribe()
    assert all(response.analysed for response in await push_script(server.rpc, "iiiittttEEEE"))
    events = await delete_and_read_events(server.rpc, subscription)
    changes = [event for event in events if event.HasField("state_changed")]
    assert get_phase_names(changes) == ["INITIAL", "TRANSITIONING", "END"]
    assert [seconds_of(event.capture_time) - seconds_of(event.offset) for event in changes] == [1000] * 3


async def test_capture_times_that_loop_continue_into_the_next_cycle(server, subscribe):
    subscription = await subscribe(observations=True)
    for _ in range(2):
        await push_script(server.rpc, "iiiiiiiiEEEE")
    events = await delete_and_read_events(server.rpc, subscription)
    assert get_phase_names(events) == ["INITIAL", "END"] * 2
    offsets = [seconds_of(event.offset) for event in events if event.HasField("observation")]
    assert offsets == [index / 4 for index in range(24)]


async def test_a_wait_can_be_limited_to_frames_captured_later(server):
    await push_script(server.rpc, "iiiiEEEE")
    request = api.WaitForStateRequest(stream="bench", after_capture_time=create_timestamp(1003 * 10**9))
    call = server.rpc.WaitForState(request)
    await wait_until(lambda: server.get_cache().listeners)
    await push_script(server.rpc, "E" * 8, start_seconds=1002)
    assert seconds_of((await call).capture_time) == 1003.25


@pytest.mark.parametrize("pixel_format", BITS_PER_PIXEL)
def test_every_raw_format_decodes_to_the_source_image(pixel_format):
    source_image = np.tile(np.linspace(30, 220, 34, dtype=np.uint8)[None, :, None], (18, 1, 3))
    encoder = av.CodecContext.create("rawvideo", "w")
    encoder.height, encoder.width = source_image.shape[:2]
    encoder.pix_fmt = pixel_format
    encoder.time_base = 1
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(source_image, format="rgb24").reformat(format=pixel_format))
    frame = decode_raw_image(api.RawImage(width=34, height=18, format=pixel_format, data=bytes(packet)))
    assert abs(frame.to_ndarray(format="rgb24").astype(int) - source_image).max() < 8


def test_rotation_is_clockwise():
    image = create_phase_image("_")
    image[:, :16] = 255
    sample = PushSession(LAYOUTS, 4).sample_frame(api.PushFrameRequest(image=encode_jpeg(image), rotation=90))
    assert sample.image[:8].min() > 200 > sample.image[-8:].max()


def create_oversized_png():
    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 15_000, 15_000, 8, 2, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(bytes(1000)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(encode_chunk, chunks))


async def test_invalid_frames_are_refused_and_create_no_stream(server):
    valid_jpeg = encode_jpeg(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    for fields in [
        {},
        {"image": b"GIF89a"},
        {"image": valid_jpeg[: len(valid_jpeg) // 2]},
        {"image": create_oversized_png()},
        {"image": valid_jpeg, "rotation": 45},
        {"image": valid_jpeg, "capture_time": {"seconds": 1_799_071_572_000}},
        {"raw": {"width": 2, "height": 2, "format": "rgb24", "data": bytes(11)}},
        {"raw": {"width": 100_000, "height": 100_000, "format": "gray"}},
        {"raw": {"width": 3, "height": 2, "format": "nv12", "data": bytes(9)}},
        {"raw": {"width": 1, "height": 1, "format": "cmyk", "data": bytes(4)}},
    ]:
        request = api.PushFrameRequest(stream="bench", **fields)
        assert await get_error_code(server.rpc.PushFrame(request)) == "INVALID_ARGUMENT"
    assert server.registry.by_name == {}


@pytest.mark.in_process
async def test_an_engine_error_fails_only_its_frame(server, models, monkeypatch):
    first_request, second_request, third_request = build_push_requests("iii")
    await server.rpc.PushFrame(first_request)
    with monkeypatch.context() as patch:
        patch.setattr(models.encoder.engine, "run_batch", lambda *_, **__: 1 / 0)
        assert await get_error_code(server.rpc.PushFrame(second_request)) == "UNAVAILABLE"
    assert (await server.rpc.PushFrame(third_request)).analysed


async def test_an_app_can_do_everything_over_http(server):
    async def call_rpc(name, expected_status=200, **fields):
        response = await server.http.post(RPC_PATH_PREFIX + name, json={"stream": "bench", **fields})
        assert response.status == expected_status
        return await response.json()

    assert (await call_rpc("GetState", expected_status=404))["code"] == "not_found"
    assert (await call_rpc("AddWatch", watch={"change": "Opening the drawer"}))["watchId"] == "open drawer"
    for index, letter in enumerate("iiiiEEEE"):
        query = {"capture_time": str(1799071572 + index / 4), "width": 32, "height": 16, "format": "rgb24"}
        if index % 2:
            body = encode_jpeg(create_phase_image(letter))
            content_type = "image/jpeg"
        else:
            body = create_phase_image(letter).tobytes()
            content_type = "application/octet-stream"
        response = await server.http.post(FRAMES_PATH, params=query, data=body, headers={"Content-Type": content_type})
        assert (await response.json())["analysed"]
    state = await call_rpc("GetState")
    assert state["watches"][0]["phase"] == "PHASE_END"
    assert state["captureTime"] == "2027-01-04T14:06:13.750Z"
    assert (await call_rpc("ReportAction", verb="take", noun="fork"))["historyLength"] == 2
    await call_rpc("ReportAction", expected_status=400, werb="take")
    await call_rpc("Subscribe", expected_status=404)
    assert (await server.http.post(RPC_PATH_PREFIX + "GetState", data="{}")).status == 415


async def test_next_state_calls_need_live_video(server):
    await server.rpc.CreateStream(api.CreateStreamRequest(stream="bench"))
    predict_request = api.PredictNextStateRequest(stream="bench", instruction="open the drawer")
    assert await get_error_code(server.rpc.PredictNextState(predict_request)) == "FAILED_PRECONDITION"
    await push_script(server.rpc, "iiiiEEEE")
    prediction = await server.rpc.PredictNextState(predict_request)
    score = await server.rpc.ScoreLiveView(api.ScoreLiveViewRequest(stream="bench", prediction=prediction))
    assert score.similarity == pytest.approx(score.similarity_before, abs=1e-3)
    candidates = [{"id": letter, "image": encode_jpeg(create_phase_image(letter))} for letter in "_E"]
    rank_request = api.RankCandidatesRequest(stream="bench", instruction="open the drawer", candidates=candidates)
    ranked_candidates = (await server.rpc.RankCandidates(rank_request)).candidates
    assert max(ranked_candidates, key=lambda candidate: candidate.continuity).id == "E"


async def test_a_procedure_is_set_followed_and_removed(server, subscribe):
    subscription = await subscribe()
    procedure = await server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench", procedure=b"- open drawer"))
    assert procedure.current_step_id == "open drawer"
    assert await get_error_code(server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench"))) == "INVALID_ARGUMENT"
    await push_script(server.rpc, "iiiiEEEE")
    await server.rpc.SetStep(api.SetStepRequest(stream="bench", step_id="open drawer"))
    await server.rpc.RemoveProcedure(api.RemoveProcedureRequest(stream="bench"))
    events = await delete_and_read_events(server.rpc, subscription)
    statuses = [event.step.step.status for event in events if event.HasField("step")]
    assert statuses == [pb.STEP_STATUS_COMPLETED, pb.STEP_STATUS_STARTED]


async def test_the_rate_limit_applies_to_each_stream_separately(server, monkeypatch):
    monkeypatch.setattr(stream_state_cache, "MAX_CALLS_PER_SECOND", 0.5)
    await push_script(server.rpc, "iii")
    assert await get_error_code(get_state(server.rpc)) == "RESOURCE_EXHAUSTED"
    await push_script(server.rpc, "i", "other")


async def test_frames_pushed_at_long_intervals_still_reach_a_phase(server, clock):
    first_request, *later_requests = build_push_requests("iii")
    await server.rpc.PushFrame(first_request)
    for request in later_requests:
        await clock.sleep(1.8)
        await server.rpc.PushFrame(request)
    assert server.get_cache().state.watches[0].phase == pb.PHASE_INITIAL
