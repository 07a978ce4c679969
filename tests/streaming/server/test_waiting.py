"""The WaitForState RPC."""

from datetime import timedelta

import grpc
import pytest

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from support.rpc import push_script
from support.waiting import wait_until


@pytest.fixture
def start_wait(server):
    """Returns a WaitForState call, once the server has registered it or has responded."""

    async def start_wait(timeout_seconds=20, **fields):
        stream = await server.registry.open_stream("bench")
        request = api.WaitForStateRequest(stream="bench", timeout=timedelta(seconds=timeout_seconds), **fields)
        call = server.rpc.WaitForState(request)
        await wait_until(lambda: stream.cache.listeners or call.done())
        return call

    return start_wait


async def wait_until_stalled(server, clock):
    await clock.wait_until(lambda: server.get_cache().state.status == pb.STREAM_STATUS_STALLED)


async def test_a_wait_started_before_any_video_is_reached(start_wait, push_frames):
    call = await start_wait()
    await push_frames("iiiiEEEEE")
    response = await call
    assert response.outcome == api.WAIT_OUTCOME_REACHED
    assert response.watch.witnessed


async def test_a_short_phase_is_not_missed(start_wait, push_frames):
    call = await start_wait(phase=pb.PHASE_TRANSITIONING)
    await push_frames("iiiittttEEEEE")
    assert (await call).watch.phase == pb.PHASE_TRANSITIONING


async def test_a_wait_times_out_below_its_minimum_confidence(start_wait, push_frames, clock):
    call = await start_wait(timeout_seconds=0.8, min_confidence=0.999)
    await push_frames("iiiiEEEEE")
    await clock.sleep(0.8)
    assert (await call).outcome == api.WAIT_OUTCOME_TIMED_OUT


@pytest.mark.parametrize("fields", [{}, {"min_confidence": 0.6}, {"after_offset": timedelta(seconds=1.5)}])
async def test_a_satisfied_wait_is_reached_on_a_stalled_stream(server, start_wait, push_frames, clock, fields):
    await push_frames("iiiiEEEEE")
    await wait_until_stalled(server, clock)
    call = await start_wait(**fields)
    response = await call
    assert response.outcome == api.WAIT_OUTCOME_REACHED
    assert response.watch.witnessed


@pytest.mark.parametrize("fields", [{"phase": pb.PHASE_INITIAL}, {"after_offset": timedelta(seconds=2)}])
async def test_an_unsatisfied_wait_is_lost_on_a_stalled_stream(server, start_wait, push_frames, clock, fields):
    await push_frames("iiiiEEEEE")
    await wait_until_stalled(server, clock)
    call = await start_wait(**fields)
    assert (await call).outcome == api.WAIT_OUTCOME_STREAM_LOST


@pytest.mark.parametrize(
    "fields",
    [
        {"min_confidence": 0.6},
        {"after_offset": timedelta(seconds=2)},
        {"after_capture_time": create_timestamp(1002 * 10**9)},
    ],
)
async def test_a_time_or_a_confidence_needs_the_object_in_view(server, fields):
    await push_script(server.rpc, "iiiiEEEEE____")
    request = api.WaitForStateRequest(stream="bench", timeout=timedelta(0), **fields)
    response = await server.rpc.WaitForState(request)
    assert response.outcome != api.WAIT_OUTCOME_REACHED
    assert response.watch.phase == pb.PHASE_END

    await push_script(server.rpc, "E", start_seconds=1003.25)
    response = await server.rpc.WaitForState(request)
    assert response.outcome == api.WAIT_OUTCOME_REACHED
    assert response.watch.last_sighting.capture_time.ToMilliseconds() == 1_003_250


async def test_a_completion_satisfies_a_default_wait_after_the_object_leaves_the_view(server, start_wait):
    await push_script(server.rpc, "iiiiEEEEE____")
    call = await start_wait()
    assert (await call).outcome == api.WAIT_OUTCOME_REACHED


async def test_a_wait_can_be_limited_to_a_later_sequence_or_offset(server, start_wait, push_frames):
    await push_frames("iiiiEEEEE")
    call = await start_wait(after_sequence=server.get_cache().state.sequence)
    await push_frames("EEEEiiiiiiiiiiEEEEE")
    assert (await call).watch.cycle == 2
    call = await start_wait(after_offset=timedelta(seconds=8))
    await push_frames("E" * 8)
    assert (await call).offset.ToMilliseconds() == 8250


async def test_deleting_the_stream_or_the_watch_ends_a_wait(server, start_wait):
    call = await start_wait()
    await server.rpc.DeleteStream(api.DeleteStreamRequest(stream="bench"))
    assert (await call).outcome == api.WAIT_OUTCOME_STREAM_LOST
    call = await start_wait()
    await server.rpc.RemoveWatch(api.RemoveWatchRequest(stream="bench"))
    assert await call.code() == grpc.StatusCode.NOT_FOUND
