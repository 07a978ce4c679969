"""Sends the same calls to a real server and to playback, and compares their status codes and messages."""

import json
from datetime import timedelta

import grpc
import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from statecast_engines.loading.export_config import DEFAULT_ENCODER
from statecast_proto.v1.service_pb2_grpc import StatecastServiceStub
from statecast_streaming.server.playback.scripted_models import CHANNEL_COUNT
from statecast_streaming.server.playback.stored_events import load_stored_events
from statecast_streaming.server.rpcs import REQUEST_TYPES
from statecast_streaming.server.startup import start_playback_server
from statecast_streaming.settings import Settings
from support.fakes import EMBEDDING_WIDTH, FAKE_ENCODER_NAME
from support.media import create_phase_image, encode_png
from support.servers import GRPC_CHANNEL_OPTIONS, connect_to_server, start_test_server
from support.verifiers import add_scripted_verifier

CALL_TIMEOUT_SECONDS = 60
IMAGE = encode_png(create_phase_image("i"))
PROCEDURE = b"[fold towel, wipe table]"
INVALID_REGION = {"left": 0.9, "right": 0.1, "bottom": 1}
NO_TIME = timedelta(0)
TAUGHT_SPAN = {"start_offset": timedelta(seconds=0.5), "end_offset": timedelta(seconds=1.5)}
# Stands for the reply to the latest successful PredictNextState, which is specific to a server's encoder.
LATEST_PREDICTION = object()


def build_call(method, expected_code, **fields):
    """The stream is `bench`, unless `fields` names another."""
    stream_field = {"ListStreams": {}, "Verify": {"streams": ["bench"]}}.get(method, {"stream": "bench"})
    return method, expected_code, stream_field | fields


UNKNOWN_STREAM_CALLS = [
    build_call(method, "NOT_FOUND")
    for method in (
        *("GetStream", "DeleteStream", "ResetWatch", "RemoveWatch", "GetState", "WaitForState", "Anticipate"),
        *("Teach", "RemoveProcedure", "SetStep", "PredictNextState", "RankCandidates", "ScoreLiveView"),
    )
]
SETUP_CALLS = [
    *UNKNOWN_STREAM_CALLS,
    build_call("ReportAction", "NOT_FOUND", verb="open the drawer"),
    build_call("Verify", "NOT_FOUND", instruction="open the drawer"),
    build_call("PushFrame", "INVALID_ARGUMENT", image=b"no image"),
    build_call("CreateStream", "INVALID_ARGUMENT", watches=[{"change": "drawer"}]),
    build_call("CreateStream", "RESOURCE_EXHAUSTED", watches=[{"change": "open drawer"}] * 33),
    build_call("GetStream", "NOT_FOUND"),
    build_call("CreateStream", "INVALID_ARGUMENT", stream="a/b"),
    build_call("CreateStream", "OK", watches=[{"change": "opening the drawer"}]),
    build_call("CreateStream", "ALREADY_EXISTS"),
    build_call("GetStream", "OK"),
    build_call("ListStreams", "OK"),
    build_call("GetState", "OK"),
    build_call("Anticipate", "OK"),
    build_call("Subscribe", "OK"),
    build_call("Subscribe", "INVALID_ARGUMENT", stream=""),
    build_call("AddWatch", "OK", watch={"change": "open the drawer"}),
    build_call("AddWatch", "OK", watch={"change": "cut bread", "id": "bread"}),
    build_call("AddWatch", "ALREADY_EXISTS", watch={"change": "peel banana", "id": "bread"}),
    build_call("AddWatch", "INVALID_ARGUMENT", watch={}),
    build_call("AddWatch", "INVALID_ARGUMENT", watch={"change": "do not open the drawer"}),
    build_call("AddWatch", "INVALID_ARGUMENT", watch={"taught": b"no change file"}),
    build_call("AddWatch", "INVALID_ARGUMENT", watch={"change": "cut apple", "region": INVALID_REGION}),
    build_call("AddWatch", "INVALID_ARGUMENT", watch={"change": "cut apple", "descriptions": {"end": "slices"}}),
    build_call("WaitForState", "OK", watch_id="bread", timeout=NO_TIME, phase="PHASE_UNKNOWN"),
    build_call("WaitForState", "INVALID_ARGUMENT"),
    build_call("WaitForState", "INVALID_ARGUMENT", watch_id="bread", timeout=timedelta(hours=2)),
    build_call("WaitForState", "INVALID_ARGUMENT", watch_id="bread", min_confidence=2),
    build_call("WaitForState", "NOT_FOUND", watch_id="peel banana"),
    build_call("ResetWatch", "OK", watch_id="cutting the bread"),
    build_call("ResetWatch", "NOT_FOUND", watch_id="peel banana"),
    build_call("RemoveWatch", "OK", watch_id="bread"),
    build_call("RemoveWatch", "NOT_FOUND", watch_id="bread"),
    build_call("ReportAction", "OK", verb="open", noun="jar"),
    build_call("ReportAction", "OK", verb="take the cup, then put the cup in the sink"),
    build_call("ReportAction", "INVALID_ARGUMENT"),
    build_call("ReportAction", "INVALID_ARGUMENT", verb="do not open the drawer"),
    build_call("ReportAction", "INVALID_ARGUMENT", verb="open", noun="jar", kind=99),
    build_call("ReportAction", "INVALID_ARGUMENT", verb="open", noun="jar", start_offset=timedelta(seconds=-1)),
    build_call("SetStep", "FAILED_PRECONDITION", step_id="fold towel"),
    build_call("SetProcedure", "INVALID_ARGUMENT", procedure=b"steps: ["),
    build_call("SetProcedure", "INVALID_ARGUMENT", procedure=b"[towel]"),
    build_call("SetProcedure", "INVALID_ARGUMENT", procedure=b""),
    build_call("SetProcedure", "OK", procedure=PROCEDURE),
    build_call("RemoveWatch", "FAILED_PRECONDITION", watch_id="fold towel"),
    build_call("SetStep", "OK", step_id="wipe table"),
    build_call("SetStep", "NOT_FOUND", step_id="peel banana"),
    build_call("RemoveProcedure", "OK"),
    build_call("Verify", "OK", instruction="is the drawer open?"),
    build_call("Verify", "INVALID_ARGUMENT"),
    build_call("Verify", "INVALID_ARGUMENT", instruction="what colour is the drawer?"),
    build_call("Verify", "INVALID_ARGUMENT", instruction="open drawer", streams=["bench", "bench"]),
    build_call("Verify", "INVALID_ARGUMENT", instruction="open drawer", look_back=timedelta(seconds=-1)),
    build_call("Verify", "INVALID_ARGUMENT", instruction="open drawer", region=INVALID_REGION),
    build_call("Teach", "INVALID_ARGUMENT", watch_id="open drawer", correction="PHASE_BACKGROUND"),
    build_call("PushFrame", "INVALID_ARGUMENT", stream="other"),
    build_call("PushFrame", "INVALID_ARGUMENT", stream="other", image=IMAGE, rotation=45),
    build_call("PushFrame", "INVALID_ARGUMENT", stream="other", image=IMAGE, lock_step=True),
    build_call("PushFrame", "INVALID_ARGUMENT", stream="other", image=IMAGE, capture_time=Timestamp(seconds=-1)),
    build_call("PushFrame", "INVALID_ARGUMENT", stream="other", raw={"width": 8, "height": 8, "format": "rgb24"}),
]
# In real time, a stream has video from its creation, so these need virtual time.
VIDEO_CALLS = [
    build_call("Teach", "FAILED_PRECONDITION", watch_id="open drawer", **TAUGHT_SPAN),
    build_call("PredictNextState", "FAILED_PRECONDITION", instruction="open the drawer"),
    *(
        build_call("PushFrame", "OK", image=IMAGE, lock_step=True, capture_time=Timestamp(seconds=seconds))
        for seconds in range(4)
    ),
    build_call("WaitForState", "OK", timeout=NO_TIME),
    build_call("Verify", "OK", instruction="open the drawer"),
    build_call("Teach", "FAILED_PRECONDITION", watch_id="open drawer", correction="PHASE_END", **TAUGHT_SPAN),
    build_call("Teach", "INVALID_ARGUMENT", watch_id="open drawer", end_offset=timedelta(seconds=60)),
    build_call("Teach", "INVALID_ARGUMENT", watch_id="drawer", **TAUGHT_SPAN),
    build_call("Teach", "OK", watch_id="open drawer", **TAUGHT_SPAN),
    build_call("PredictNextState", "INVALID_ARGUMENT"),
    build_call("PredictNextState", "OK", instruction="open the drawer"),
    build_call("ScoreLiveView", "INVALID_ARGUMENT"),
    build_call("ScoreLiveView", "OK", prediction=LATEST_PREDICTION),
    build_call("RankCandidates", "INVALID_ARGUMENT", instruction="open the drawer"),
    build_call("RankCandidates", "INVALID_ARGUMENT", instruction="open the drawer", candidates=[{"clip": b"no clip"}]),
    build_call("RankCandidates", "INVALID_ARGUMENT", instruction="cut it", candidates=[{"embedding": {"values": [1]}}]),
    build_call("RankCandidates", "OK", instruction="open the drawer", candidates=[{"image": IMAGE}]),
]
FINAL_CALLS = [
    build_call("PushFrame", "OK", stream="other", image=IMAGE, return_state=True),
    build_call("DeleteStream", "OK"),
    *UNKNOWN_STREAM_CALLS,
]
ALL_CALLS = [*SETUP_CALLS, *VIDEO_CALLS, *FINAL_CALLS]


async def send_calls(address, calls):
    """Return each call's method, status code and message."""
    results = []
    prediction = None
    async with grpc.aio.insecure_channel(address, GRPC_CHANNEL_OPTIONS) as channel:
        stub = StatecastServiceStub(channel)
        for method, _, fields in calls:
            fields = {name: prediction if value is LATEST_PREDICTION else value for name, value in fields.items()}
            call = getattr(stub, method)(REQUEST_TYPES[method](**fields), timeout=CALL_TIMEOUT_SECONDS)
            try:
                response = await (call.read() if method == "Subscribe" else call)
            except grpc.aio.AioRpcError as error:
                results.append((method, error.code().name, error.details()))
            else:
                results.append((method, "OK", ""))
                prediction = response if method == "PredictNextState" else prediction
            call.cancel()
    return results


async def assert_conformance(models, playback_address, calls):
    async with start_test_server(add_scripted_verifier(models), ()) as server:
        real_results = await send_calls(server.grpc_address, calls)
    assert [result[:2] for result in real_results] == [call[:2] for call in calls]
    # Two messages describe the encoder, and playback imitates the default one.
    expected_results = [
        (
            method,
            code,
            message.replace(FAKE_ENCODER_NAME, DEFAULT_ENCODER).replace(
                f"have {EMBEDDING_WIDTH}", f"have {CHANNEL_COUNT}"
            ),
        )
        for method, code, message in real_results
    ]
    assert await send_calls(playback_address, calls) == expected_results


@pytest.fixture
def events_path(tmp_path):
    """Ten minutes of video, with no watch."""
    path = tmp_path / "events.jsonl"
    events = [{"offset": offset, "streamChanged": {"status": "STREAM_STATUS_LIVE"}} for offset in ("0s", "600s")]
    path.write_text("\n".join(map(json.dumps, events)))
    return path


def test_every_rpc_has_a_good_call_and_a_bad_one():
    assert {method for method, code, _ in ALL_CALLS if code == "OK"} == set(REQUEST_TYPES)
    assert {method for method, code, _ in ALL_CALLS if code != "OK"} == set(REQUEST_TYPES) - {"ListStreams"}


async def test_a_script_conforms(models, statecast):
    await assert_conformance(models, statecast.address, ALL_CALLS)


async def test_a_file_in_virtual_time_conforms(models, statecast, events_path):
    statecast.play_file(events_path)
    await assert_conformance(models, statecast.address, ALL_CALLS)


async def test_a_file_in_real_time_conforms(models, events_path):
    settings = Settings(http_port=0, grpc_port=0)
    async with connect_to_server(start_playback_server(settings, load_stored_events(events_path, 4))) as server:
        await assert_conformance(models, server.grpc_address, [*SETUP_CALLS, *FINAL_CALLS])
