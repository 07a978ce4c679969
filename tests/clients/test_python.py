import asyncio
from datetime import UTC, datetime

import grpc
import numpy as np
import pytest

from statecast_client import (
    AsyncClient,
    Client,
    Kind,
    NotFound,
    Phase,
    StatecastError,
    StepStatus,
    StreamLost,
    StreamStatus,
    TimedOut,
    Unavailable,
    connection,
)
from statecast_proto.v1 import service_pb2 as api
from support.events import get_phase_names
from support.media import create_phase_image
from support.waiting import wait_until


class ThreadedClient:
    """Adapts `Client` to the interface of `AsyncClient`, so that one test covers both."""

    def __init__(self, *args, **options):
        self.client = Client(*args, **options)

    def __getattr__(self, name):
        return lambda *args, **options: asyncio.to_thread(getattr(self.client, name), *args, **options)

    async def events(self, *args, **options):
        events = self.client.events(*args, **options)
        while event := await asyncio.to_thread(next, events, None):
            yield event


@pytest.fixture(params=[ThreadedClient, AsyncClient])
async def create_client(request):
    """A factory of clients of each class, which are closed at the end of the test."""
    clients = []

    def create_tracked_client(*args, **options):
        statecast = request.param(*args, **options)
        clients.append(statecast)
        return statecast

    yield create_tracked_client
    for statecast in clients:
        await statecast.close()


async def start_subscription(statecast, **options):
    """Wait for the first event, and return the growing list of events and the task that appends to it."""
    events = []

    async def collect_events():
        async for event in statecast.events("kitchen", **options):
            events.append(event)

    task = asyncio.create_task(collect_events())
    await wait_until(lambda: events)
    return events, task


@pytest.mark.slow
async def test_wait_for_returns_only_when_the_phase_is_reached(server, create_client, push_frames):
    statecast = create_client(server.grpc_address)
    with pytest.raises(NotFound, match="no stream 'kitchen'"):
        await statecast.wait_for("kitchen")
    await statecast.add_watch("kitchen", "opening the drawer", id="top", region=(0, 0, 1, 1))
    await push_frames("iiii")
    with pytest.raises(TimedOut, match="'top'"):
        await statecast.wait_for("kitchen", timeout=0.05)
    await push_frames("tttEEEE")
    wait_task = asyncio.ensure_future(statecast.wait_for("kitchen", "open drawer", after_capture_time=4))
    while not wait_task.done():
        await push_frames("E")
    assert wait_task.result().watch.witnessed and wait_task.result().capture_time.ToMilliseconds() > 4000
    with pytest.raises(StreamLost):
        await statecast.wait_for("kitchen", "top", Phase.PHASE_INITIAL)


async def test_no_event_is_lost_or_repeated_after_a_disconnection(
    server, create_client, client, tcp_relay, push_frames
):
    await client.add_watch("kitchen", "open drawer")
    await tcp_relay.start(server.flags["grpc_port"])
    direct_events, direct_task = await start_subscription(client)
    relayed_events, task = await start_subscription(create_client(tcp_relay.address), observations=True)
    for _ in range(3):
        await push_frames("iiiiiiii")
        tcp_relay.close_connections()
        await push_frames("tttEEEE")
        await wait_until(lambda: [event for event in relayed_events if event.sequence][1:] == direct_events[1:])
    await client.delete_stream("kitchen")
    await asyncio.wait_for(asyncio.gather(task, direct_task), 10)
    # The first events are snapshots, whose ages differ.
    assert [event for event in relayed_events if event.sequence][1:] == direct_events[1:]
    assert get_phase_names(direct_events).count("END") == 3 and tcp_relay.connection_count >= 4
    assert any(event.HasField("observation") for event in relayed_events)


async def test_server_restart_yields_a_reset_and_deletion_ends_the_subscription(server, create_client):
    statecast = create_client(server.grpc_address)
    events, task = await start_subscription(statecast)
    await server.stop()
    with pytest.raises(Unavailable):
        await statecast.list_streams()
    await server.start()
    await wait_until(lambda: events[-1].snapshot.reset)
    await statecast.delete_stream("kitchen")
    await asyncio.wait_for(task, 10)
    assert [event.stream_changed.server_stopping for event in events] == [False, True, False, False]
    assert events[-1].stream_changed.status == StreamStatus.STREAM_STATUS_CLOSED


async def test_subscription_that_cannot_start_raises(server, create_client):
    with pytest.raises(StatecastError) as exception_info:
        await anext(create_client(server.grpc_address).events("a/b", after=1))
    assert exception_info.value.code == grpc.StatusCode.INVALID_ARGUMENT
    await server.stop()
    with pytest.raises(Unavailable, match=f"no Statecast server answers at {server.grpc_address}"):
        await anext(create_client(server.grpc_address).events("kitchen"))


async def test_close_ends_a_subscription_in_another_thread(server):
    statecast = ThreadedClient(server.grpc_address)
    _, task = await start_subscription(statecast)
    await statecast.close()
    await asyncio.wait_for(task, 5)


@pytest.mark.slow
async def test_idle_subscription_stays_connected_and_keepalive_detects_dropped_traffic(
    server, client, tcp_relay, monkeypatch
):
    assert connection.KEEPALIVE_MILLISECONDS >= 1000
    monkeypatch.setattr(connection, "KEEPALIVE_MILLISECONDS", 1000)
    await tcp_relay.start(server.flags["grpc_port"])
    async with AsyncClient(tcp_relay.address) as statecast:
        events, task = await start_subscription(statecast)
        await asyncio.sleep(5)  # A server closes the connection at the third excess ping.
        assert tcp_relay.connection_count == 1
        tcp_relay.drop_traffic()
        await client.add_watch("kitchen", "open drawer")
        await wait_until(lambda: get_phase_names(events) == ["UNKNOWN"])
        task.cancel()
    assert tcp_relay.connection_count == 2


async def test_every_image_representation_gives_the_same_state(client, create_phase_png, tmp_path):
    pixels = create_phase_image("t")
    path = tmp_path / "frame.png"
    path.write_bytes(create_phase_png("t"))
    representations = [
        (create_phase_png("t"), {}),
        (path, {}),
        (pixels[:, :, 0], {}),
        (pixels[:, :, ::-1], {"format": "bgr24"}),
        (np.dstack([pixels, pixels[:, :, 0]]), {}),
        (pixels.tobytes(), {"format": "rgb24", "size": (32, 16)}),
    ]
    for index, (image, options) in enumerate(representations):
        stream_name = f"representation {index}"
        await client.create_stream(stream_name, ["open drawer"])
        for second in range(3):
            capture_time = datetime(2030, 1, 1, 0, 0, second, 123456, UTC)
            await client.push_frame(stream_name, image, capture_time=capture_time, **options)
        state = await client.get_state(stream_name)
        assert (state.watches[0].phase, state.capture_time.ToDatetime(UTC)) == (Phase.PHASE_TRANSITIONING, capture_time)
    for image, options, cause in [(pixels / 255, {}, "uint8"), (b"123", {"format": "gray"}, "size")]:
        with pytest.raises(StatecastError, match=cause):
            await client.push_frame("kitchen", image, **options)


async def test_remaining_methods_call_their_rpcs(client, push_frames, create_phase_png):
    await client.add_watch("kitchen", "open drawer", descriptions=("shut", "sliding", "wide open"))
    await push_frames("iiiiiitttEEEEEE")
    change_file_content = (await client.teach("kitchen", "open drawer", 1.5, 2.25)).taught
    assert (await client.add_watch("workshop", change_file_content)).change == "open drawer"
    assert (await client.reset_watch("workshop", "open drawer")).cycle == 2
    await client.remove_watch("workshop", "open drawer")
    assert not (await client.get_stream("workshop")).watches
    assert [stream.name for stream in (await client.list_streams()).streams] == ["kitchen", "workshop"]

    expected = await client.report_action("kitchen", "wave", "hand", kind=Kind.KIND_NONE, start=3)
    assert (await client.anticipate("kitchen")).kinds == expected.kinds
    action = (await client.get_state("kitchen")).history[-1]
    assert (action.noun, action.kind, action.start_offset.seconds) == ("hand", Kind.KIND_NONE, 3)

    procedure = await client.set_procedure("workshop", "name: Tea\nsteps: [open cupboard, fill kettle]")
    procedure = await client.set_step("workshop", procedure.steps[0].id, completed=True)
    assert procedure.steps[0].status == StepStatus.STEP_STATUS_COMPLETED
    await client.remove_procedure("workshop")
    assert not (await client.get_state("workshop")).procedure.steps

    prediction = await client.predict_next_state("kitchen", "close the drawer")
    score = await client.score_live_view("kitchen", prediction)
    assert score.similarity == pytest.approx(score.similarity_before)
    candidates = {"image": create_phase_png("i"), "vector": api.Embedding(values=prediction.embedding)}
    ranked = await client.rank_candidates("kitchen", "close the drawer", candidates)
    assert {candidate.id for candidate in ranked.candidates} == set(candidates)


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("robot.invalid:1", {"token": "secret", "insecure": True}, "in the clear"),
        ("127.0.0.1", {}, "not an address"),
        ("http://127.0.0.1:1", {}, "not an address"),
        ("127.0.0.1:1", {"token": "sec\nret"}, "one line"),
        ("127.0.0.1:1", {"certificate": "missing.pem"}, "cannot read the certificate missing.pem"),
        ("127.0.0.1:1", {"certificate": __file__}, "holds no certificate"),
    ],
)
def test_invalid_argument_is_rejected_before_connecting(address, options, cause):
    with pytest.raises(StatecastError, match=cause):
        Client(address, **options)
