"""`Verify` over gRPC and HTTP, with a scripted verifier."""

import asyncio
import threading
import time
from datetime import timedelta

import grpc
import pytest

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.runtime.verification.verifier import VerifierError
from statecast_streaming.server.local import stream_verifier
from statecast_streaming.server.security.access import create_limited_token
from support.fakes import FakeEngine
from support.rpc import build_push_requests, get_error_code, get_state, push_script
from support.servers import RPC_PATH_PREFIX, get_http_response, start_test_server
from support.verifiers import add_scripted_verifier
from support.waiting import wait_until

SECRET = "a-secret-of-some-length"


@pytest.fixture
def scripted_models(models):
    return add_scripted_verifier(models)


@pytest.fixture
def verifier(scripted_models):
    return scripted_models.verifier


@pytest.fixture
def start_server(scripted_models):
    """The streams have no watch, so that each of the verifier's calls comes from `Verify`."""
    return lambda **flags: start_test_server(scripted_models, (), **flags)


@pytest.fixture
def advance_clock(monkeypatch):
    """A function that moves `time.monotonic` ahead in one step."""

    def advance_clock(seconds):
        get_time = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: get_time() + seconds)

    return advance_clock


def call_verify(server, *streams, instruction="open the drawer", timeout=None, metadata=None, **fields):
    request = api.VerifyRequest(streams=streams or ["bench"], instruction=instruction, **fields)
    return server.rpc.Verify(request, timeout=timeout, metadata=metadata)


async def get_reason_name(call):
    return api.ReasonCode.Name((await call).reason_code).removeprefix("REASON_CODE_")


async def has_queue_depth(server, expected_depth):
    _, text = await get_http_response(server.http, "/metrics")
    return f"statecast_verification_queue_depth {expected_depth}.0" in text


async def test_the_outcome_follows_an_attempt_and_no_call_changes_the_stream(server, push_frames):
    await server.rpc.CreateStream(api.CreateStreamRequest(stream="bench"))
    assert await get_reason_name(call_verify(server)) == "NO_VIDEO"
    for script, expected_name in [("__", "NOT_IN_VIEW"), ("iiii", "NOT_STARTED"), ("tt", "UNFINISHED")]:
        await push_frames(script)
        assert await get_reason_name(call_verify(server)) == expected_name
    await push_frames("EEEE")
    state_before = await get_state(server.rpc)
    response = await call_verify(server)
    assert (response.outcome, round(response.confidence, 2), response.verifier) == (api.OUTCOME_DONE, 0.97, "scripted")
    (result,) = response.streams
    assert (result.stream, seconds_of(result.start_offset), seconds_of(result.offset)) == ("bench", 0, 2.75)
    assert await get_reason_name(call_verify(server, look_back=timedelta(seconds=0.5))) == "DONE_AT_START"
    assert await get_reason_name(call_verify(server, look_back=timedelta(0))) == "FOUND_DONE"
    state_after = await get_state(server.rpc)
    assert (state_after.sequence, state_after.history) == (state_before.sequence, state_before.history)


async def test_cameras_are_combined_over_http(server):
    for name, script in {"head": "iitE", "wrist": "ii__", "side": "iitt"}.items():
        await push_script(server.rpc, script, name)

    async def post_request(*streams):
        body = {"streams": streams, "instruction": "open the drawer", "lookBack": "5s"}
        return await (await server.http.post(RPC_PATH_PREFIX + "Verify", json=body)).json()

    response = await post_request("wrist", "head")
    assert response["outcome"] == "OUTCOME_DONE"
    assert [result["outcome"] for result in response["streams"]] == ["OUTCOME_CANNOT_TELL", "OUTCOME_DONE"]
    response = await post_request("head", "side")
    assert (response["outcome"], response["confidence"]) == ("OUTCOME_CANNOT_TELL", 0)
    assert response["reason"] == "the cameras disagree: 'head' shows the end state, and 'side' does not"
    assert (await post_request("head", "missing"))["code"] == "not_found"


async def test_the_verifier_gets_the_exact_text_and_the_region(server, verifier):
    await push_script(server.rpc, "i")
    await call_verify(server, instruction="Is the drawer open now?", region={"left": 0.5, "right": 1, "bottom": 1})
    (question,) = verifier.calls[-1].questions
    assert (question.instruction, str(question.change)) == ("Is the drawer open now?", "open drawer")
    assert (question.region, verifier.prepared_changes) == ((0.5, 0, 1, 1), [question.change])
    assert await get_error_code(call_verify(server, instruction="抽屉开着吗")) == "INVALID_ARGUMENT"
    verifier.accepts_any_text = True
    assert await get_reason_name(call_verify(server, instruction="抽屉开着吗")) == "NOT_STARTED"
    assert verifier.calls[-1].questions[0].instruction == "抽屉开着吗"


async def test_a_change_during_a_gap_is_not_done(server):
    await push_script(server.rpc, "iiii", start_seconds=1000)
    await push_script(server.rpc, "iEEEEE", start_seconds=1006)  # The second frame confirms the jump.
    response = await call_verify(server)
    assert response.outcome == api.OUTCOME_ALREADY_DONE
    assert seconds_of(response.streams[0].start_offset) >= 6


async def test_a_frame_that_is_still_in_the_encoder_is_included(server, monkeypatch):
    first_request, second_request = build_push_requests("iE")
    await server.rpc.PushFrame(first_request)
    is_encoding = threading.Event()
    is_released = threading.Event()
    run_batch = FakeEngine.run_batch

    def run_batch_when_released(*arguments, **options):
        is_encoding.set()
        assert is_released.wait(10)
        return run_batch(*arguments, **options)

    monkeypatch.setattr(FakeEngine, "run_batch", run_batch_when_released)
    push = server.rpc.PushFrame(second_request)
    await wait_until(is_encoding.is_set)
    call = call_verify(server)
    await asyncio.sleep(0.1)  # A call that did not wait for the frame would be answered by now.
    is_released.set()
    await push
    assert await get_reason_name(call) == "WITNESSED"


async def test_pushed_video_is_stale_only_after_the_client_has_stopped(server, advance_clock):
    requests = build_push_requests("itE")
    for request in requests:
        advance_clock(60)
        await server.rpc.PushFrame(request)
    advance_clock(60)
    requests[-1].capture_time.nanos += 10**6
    assert not (await server.rpc.PushFrame(requests[-1])).analysed
    advance_clock(5)
    assert await get_reason_name(call_verify(server)) == "WITNESSED"
    assert await get_reason_name(call_verify(server, max_frame_age=timedelta(seconds=1))) == "VIDEO_STALE"
    advance_clock(6)
    assert await get_reason_name(call_verify(server)) == "VIDEO_STALE"
    assert await get_reason_name(call_verify(server, max_frame_age=timedelta(seconds=60))) == "WITNESSED"


async def test_a_stopped_camera_abstains_unless_it_shows_the_same_moment(server, advance_clock):
    await push_script(server.rpc, "iit", "simultaneous")
    await push_script(server.rpc, "iit", "earlier", start_seconds=940)
    advance_clock(60)
    await push_script(server.rpc, "itE", "head")
    assert await get_reason_name(call_verify(server, "earlier", "head")) == "WITNESSED"
    assert await get_reason_name(call_verify(server, "simultaneous", "head")) == "CAMERAS_DISAGREE"


async def test_a_verifier_that_fails_or_hangs_gives_cannot_tell(server, verifier, monkeypatch):
    await push_script(server.rpc, "itE")
    verifier.error = VerifierError("HTTP 500")
    response = await call_verify(server)
    assert (response.outcome, response.reason) == (api.OUTCOME_CANNOT_TELL, "the verifier is unavailable: HTTP 500")
    verifier.is_released.clear()
    monkeypatch.setattr(stream_verifier, "JUDGEMENT_TIMEOUT_SECONDS", 0.05)
    response = await call_verify(server)
    verifier.is_released.set()
    assert response.reason == "the verifier is unavailable: it did not finish within 0.05 s"


async def test_calls_are_limited_and_abandoned_ones_leave_the_queue(server, verifier, monkeypatch):
    monkeypatch.setattr(stream_verifier, "MAX_CONCURRENT_STREAM_COUNT", 3)
    await push_script(server.rpc, "i")
    verifier.is_released.clear()
    running_call = call_verify(server)
    await wait_until(lambda: verifier.calls)
    grpc_call = call_verify(server)
    body = {"streams": ["bench"], "instruction": "open the drawer"}
    http_call = asyncio.ensure_future(server.http.post(RPC_PATH_PREFIX + "Verify", json=body))
    await wait_until(lambda: has_queue_depth(server, 2))
    assert await get_error_code(call_verify(server)) == "RESOURCE_EXHAUSTED"
    grpc_call.cancel()
    http_call.cancel()
    await wait_until(lambda: has_queue_depth(server, 0))
    assert await get_error_code(call_verify(server, timeout=0.2)) == "DEADLINE_EXCEEDED"
    assert await get_error_code(call_verify(server, "bench", "missing")) == "NOT_FOUND"
    await wait_until(lambda: has_queue_depth(server, 0))
    verifier.is_released.set()
    assert await get_reason_name(running_call) == "NOT_STARTED"
    assert await get_reason_name(call_verify(server)) == "NOT_STARTED"
    assert len(verifier.calls) == 2


async def test_a_bad_request_is_refused_with_the_name_of_its_field(server):
    valid_body = {"streams": ["a", "b"], "instruction": "open the drawer"}
    for field, value in [
        ("streams", []),
        ("streams", list("abcdefghi")),
        ("streams", ["a", "a"]),
        ("instruction", " "),
        ("instruction", "open the drawer" + " " * 200),
        ("look_back", "-1s"),
        ("max_frame_age", "0s"),
        ("region", {}),
        ("region", {"right": 1, "bottom": 1}),
    ]:
        response = await server.http.post(RPC_PATH_PREFIX + "Verify", json=valid_body | {field: value})
        assert (response.status, (await response.json())["message"].split()[0]) == (400, field)


@pytest.mark.parametrize("server_flags", [{"token": SECRET}])
async def test_a_token_must_allow_control_of_every_stream(server):
    for name in ("head", "wrist"):
        await server.registry.open_stream(name)
    for streams, scope, expected_code in [
        (["head"], "control", grpc.StatusCode.PERMISSION_DENIED),
        (["wrist"], "control", grpc.StatusCode.PERMISSION_DENIED),
        (["head", "wrist"], "subscribe", grpc.StatusCode.PERMISSION_DENIED),
        (["head", "wrist"], "control", grpc.StatusCode.OK),
    ]:
        metadata = [("authorization", f"Bearer {create_limited_token(SECRET, streams, [scope], None)}")]
        assert await call_verify(server, "head", "wrist", metadata=metadata).code() == expected_code


async def test_a_server_with_no_verifier_names_the_cause(models):
    async with start_test_server(models) as server:
        call = call_verify(server)
        assert await call.code() == grpc.StatusCode.FAILED_PRECONDITION
        assert "--verifier none" in await call.details()
