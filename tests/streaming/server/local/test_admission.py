"""Admission control through the API. Time is manual, and the engine has a known cost."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest
from grpc import StatusCode
from prometheus_client.parser import text_string_to_metric_families

from statecast_client import AsyncClient, Client, StatecastError
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.ingest.webrtc.whip_session import CONNECT_TIMEOUT_SECONDS
from statecast_streaming.server.local.admission import RECONNECT_GRACE_SECONDS, SESSION_RAMP_SECONDS
from statecast_streaming.server.pushing import LOCK_STEP_STALL_SECONDS
from support.manual_clock import ManualClock
from support.media import create_phase_image, encode_jpeg
from support.rpc import get_state, list_streams, push_script
from support.servers import get_http_response, start_test_server
from support.webrtc import create_sender, post_offer

# Longer than a stream at the sample rate takes to stall.
PAUSE_SECONDS = 2


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return ManualClock(monkeypatch.setattr)


@pytest.fixture
def server_flags():
    return {"capacity": 1}


@pytest.fixture
def set_batch_cost(models, clock, monkeypatch):
    """Makes each batch advance the clock by the given seconds, on an engine with one worker."""
    engine = models.encoder.engine
    run_batch = engine.run_batch
    monkeypatch.setattr(engine, "worker_count", 1)

    def set_batch_cost(seconds):
        def run_timed_batch(inputs, **options):
            clock.advance(seconds)
            return run_batch(inputs, **options)

        monkeypatch.setattr(engine, "run_batch", run_timed_batch)

    return set_batch_cost


@pytest.fixture
async def try_push(server):
    """Pushes a frame that is due, and returns whether it was admitted."""
    frame_indices = {}

    async def try_push(stream, **options):
        capture_time = next(frame_indices.setdefault(stream, itertools.count())) / 4
        try:
            await client.push_frame(stream, create_phase_image("i"), capture_time=capture_time, **options)
        except StatecastError as error:
            if error.retry_after is None:
                raise
            return False
        return True

    async with AsyncClient(server.grpc_address) as client:
        yield try_push


@pytest.fixture
async def sdp():
    """An offer whose sender never connects."""
    async with create_sender() as peer:
        yield peer.localDescription.sdp


async def get_capacity_and_load(server):
    response = await server.rpc.ListStreams(api.ListStreamsRequest())
    return response.capacity, response.load


async def test_a_refusal_gives_its_reason_on_every_transport_and_creates_nothing(start_server, sdp):
    async with start_server(capacity=1) as server:
        await push_script(server.rpc, "i", "first")
        jpeg = encode_jpeg(create_phase_image("i"))
        with Client(server.grpc_address) as client, pytest.raises(StatecastError) as failure:
            await asyncio.to_thread(client.push_frame, "second", jpeg)
        assert (failure.value.code, failure.value.retry_after) == (StatusCode.RESOURCE_EXHAUSTED, 5)
        assert "its capacity is 1.0 and its load is 1.0. Retry later" in str(failure.value)
        for response in (
            await post_offer(server, sdp, "second"),
            await server.http.post("/v1/streams/second/frames", data=jpeg, headers={"Content-Type": "image/jpeg"}),
        ):
            assert (response.status, response.headers["Retry-After"]) == (503, "5")
            assert await response.json() == {"code": "resource_exhausted", "message": str(failure.value)}
        assert list(await list_streams(server.rpc)) == ["first"]
        assert server.service.backend.publishers.sessions == {}
        assert await get_capacity_and_load(server) == (1, 1)


async def test_the_first_stream_is_admitted_and_corrects_a_slow_start(models, set_batch_cost):
    set_batch_cost(2)
    async with start_test_server(models, capacity=None) as server:
        assert await get_capacity_and_load(server) == (0.25, 0)
        set_batch_cost(1 / 16)
        await push_script(server.rpc, "iiii", "first")
        assert await get_capacity_and_load(server) == (8, 1)
        await push_script(server.rpc, "i", "second")

        set_batch_cost(1 / 4)
        await push_script(server.rpc, "i" * 12, "first", start_seconds=1001)
        assert await get_capacity_and_load(server) == (2, 1)


async def test_new_whip_sessions_leave_room_for_their_decoding(models, set_batch_cost, clock, sdp):
    set_batch_cost(1 / 16)
    async with start_test_server(models, capacity=None) as server:
        responses = await asyncio.gather(*(post_offer(server, sdp, f"camera {index}") for index in range(8)))
        assert sorted(response.status for response in responses) == [201] * 5 + [503] * 3
        clock.advance(SESSION_RAMP_SECONDS)
        assert await get_capacity_and_load(server) == (8, 5)


@pytest.mark.parametrize("server_flags", [{"capacity": 3}])
async def test_simultaneous_arrivals_fill_only_the_capacity(server, try_push):
    results = await asyncio.gather(*(try_push(f"camera {index}") for index in range(10)))
    assert sum(results) == len(await list_streams(server.rpc)) == 3


async def test_simultaneous_frames_of_one_new_stream_are_all_admitted(try_push):
    assert await asyncio.gather(*(try_push("first") for _ in range(4))) == [True] * 4


async def test_streams_without_video_are_no_load(server, try_push, subscribe, clock):
    await subscribe("subscribed")
    with pytest.raises(StatecastError, match="rotation"):
        await try_push("invalid", rotation=1)
    assert (await post_offer(server, "not an offer", "invalid")).status == 400
    assert await try_push("stalled")
    assert not await try_push("subscribed")
    clock.advance(PAUSE_SECONDS)
    assert await try_push("deleted")
    await server.rpc.DeleteStream(api.DeleteStreamRequest(stream="deleted"))
    assert await try_push("subscribed")


@pytest.mark.parametrize("server_flags", [{"capacity": 2}])
async def test_a_slow_stream_counts_in_proportion(server, try_push, clock):
    assert [await try_push(name) for name in "abc"] == [True, True, False]
    clock.advance(1)
    assert [await try_push(name) for name in "abcd"] == [True, True, True, False]
    assert await get_capacity_and_load(server) == (2, 2)


async def test_a_publisher_may_reconnect_to_a_full_server_until_the_grace_period_ends(server, try_push, clock, sdp):
    assert await try_push("returning")
    clock.advance(PAUSE_SECONDS)
    assert await try_push("late")
    clock.advance(RECONNECT_GRACE_SECONDS - PAUSE_SECONDS)
    assert await try_push("newcomer")
    assert (await post_offer(server, sdp, "returning")).status == 201
    clock.advance(PAUSE_SECONDS + 1)
    assert not await try_push("late")


async def test_an_offer_is_load_until_it_is_deleted_or_times_out(server, try_push, clock, sdp):
    assert (await post_offer(server, sdp, "first")).status == 201
    response = await post_offer(server, sdp, "first")
    assert not await try_push("second")
    await server.http.delete(response.headers["Location"])
    assert (await post_offer(server, sdp, "second")).status == 201
    assert (await post_offer(server, sdp, "first")).status == 503
    clock.advance(CONNECT_TIMEOUT_SECONDS)
    assert await try_push("third")


async def test_lock_step_streams_are_limited_only_beside_real_time_video(server, try_push, clock):
    assert [await try_push(name, lock_step=True) for name in "abc"] == [True] * 3
    assert not await try_push("camera")
    clock.advance(LOCK_STEP_STALL_SECONDS)
    assert await try_push("camera")
    assert not await try_push("d", lock_step=True)
    assert await try_push("a", lock_step=True)


async def test_state_and_metrics_show_the_rate_capacity_and_load(server, try_push, clock):
    stream = await server.registry.open_stream("bench")
    stream.cache.clock = SimpleNamespace(get_time=clock.monotonic)
    for _ in range(4):
        clock.advance(0.5)
        await try_push("bench", lock_step=True)
    assert (await get_state(server.rpc)).analysed_rate == 2
    assert (await list_streams(server.rpc))["bench"].analysed_rate == 2
    await server.registry.open_stream("idle")
    _, text = await get_http_response(server.http, "/metrics")
    values = {
        family.name: [sample.value for sample in family.samples] for family in text_string_to_metric_families(text)
    }
    assert values["statecast_analysed_rate"] == [2, 2, 2]
    assert values["statecast_capacity"] == values["statecast_load"] == [1]
