import asyncio

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.runtime import event_log
from support.events import get_phase_names
from support.rpc import TRANSITION_INTERVAL, delete_and_read_events, get_error_code, get_state, list_streams
from support.waiting import wait_until

COMPLETION_SCRIPT = "iiiittttEEEEE"


async def test_streams_are_created_listed_and_deleted(server):
    request = api.CreateStreamRequest(stream="Küche 2", watches=[{"change": "cut bread"}])
    created_stream = await server.rpc.CreateStream(request)
    assert [watch.watch_id for watch in created_stream.watches] == ["open drawer", "cut bread"]
    assert await get_error_code(server.rpc.CreateStream(api.CreateStreamRequest(stream="Küche 2"))) == "ALREADY_EXISTS"
    await server.rpc.AddWatch(api.AddWatchRequest(stream="Garage", watch={"change": "close door"}))
    assert await server.rpc.GetStream(api.GetStreamRequest(stream="Küche 2")) == created_stream
    assert list(await list_streams(server.rpc)) == ["Garage", "Küche 2"]
    await server.rpc.DeleteStream(api.DeleteStreamRequest(stream="Garage"))
    assert list(await list_streams(server.rpc)) == ["Küche 2"]


async def test_exactly_one_concurrent_creation_of_a_name_succeeds(server):
    calls = [server.rpc.CreateStream(api.CreateStreamRequest(stream="bench")) for _ in range(8)]
    assert sorted([(await call.code()).name for call in calls]) == ["ALREADY_EXISTS"] * 7 + ["OK"]
    assert list(server.registry.by_name) == ["bench"]


async def test_an_unknown_stream_is_not_found(server):
    for name in (
        "GetStream",
        "DeleteStream",
        "GetState",
        "WaitForState",
        "Anticipate",
        "ResetWatch",
        "RemoveWatch",
        "Teach",
    ):
        request = getattr(api, f"{name}Request")(stream="unknown")
        assert await get_error_code(getattr(server.rpc, name)(request)) == "NOT_FOUND"


async def test_invalid_requests_are_refused_and_create_no_stream(server):
    for stream, watch in [
        ("bench", {}),
        ("bench", {"change": "open"}),
        ("bench", {"taught": b"junk"}),
        ("bench", {"change": "open box", "descriptions": {"initial": "a shut box"}}),
        ("bench", {"change": "open box", "region": {"left": 0.5, "right": 0.4, "bottom": 1}}),
        *((name, {"change": "open box"}) for name in ("", "..", "a/b", "a\nb", "x" * 129)),
    ]:
        request = api.AddWatchRequest(stream=stream, watch=watch)
        assert await get_error_code(server.rpc.AddWatch(request)) == "INVALID_ARGUMENT"
    assert server.registry.by_name == {}


@pytest.mark.in_process
@pytest.mark.parametrize("server_flags", [{"max_streams": 1}])
async def test_a_full_server_refuses_another_stream(server):
    await server.rpc.CreateStream(api.CreateStreamRequest(stream="one"))
    assert await get_error_code(server.rpc.CreateStream(api.CreateStreamRequest(stream="two"))) == "RESOURCE_EXHAUSTED"


async def test_a_subscription_yields_a_snapshot_then_changes_then_the_closed_status(server, subscribe, push_frames):
    subscription = await subscribe()
    await push_frames(COMPLETION_SCRIPT)
    first_event, *events, last_event = await delete_and_read_events(server.rpc, subscription)
    assert first_event.snapshot.state.status == pb.STREAM_STATUS_WAITING
    assert not first_event.snapshot.reset
    assert get_phase_names(events) == ["INITIAL", "TRANSITIONING", "END"]
    assert [event.sequence for event in events] == list(range(first_event.sequence + 1, last_event.sequence))
    assert last_event.stream_changed.status == pb.STREAM_STATUS_CLOSED


async def test_resuming_loses_and_repeats_no_event(server, subscribe, push_frames):
    full_subscription = await subscribe(observations=True)
    await push_frames(COMPLETION_SCRIPT)
    after_sequence = server.get_cache().state.sequence - 4
    resumed_subscription = await subscribe(after_sequence=after_sequence, observations=True)
    events = await delete_and_read_events(server.rpc, full_subscription)
    assert sum(event.HasField("observation") for event in events) == len(COMPLETION_SCRIPT)
    expected_events = [event for event in events if event.sequence > after_sequence]
    assert [event async for event in resumed_subscription] == expected_events


async def test_resuming_outside_the_replay_buffer_yields_a_reset(subscribe, push_frames, monkeypatch):
    monkeypatch.setattr(event_log, "REPLAY_BUFFER_SIZE", 3)
    await push_frames(COMPLETION_SCRIPT)
    for after_sequence in (0, 1, 2**60):
        subscription = await subscribe(after_sequence=after_sequence)
        snapshot = (await subscription.read()).snapshot
        assert snapshot.reset
        assert snapshot.state.watches[0].phase == pb.PHASE_END


async def test_a_subscription_that_overflows_is_aborted(server, subscribe, monkeypatch):
    monkeypatch.setattr(event_log, "MAX_UNREAD_EVENT_COUNT", 4)
    subscription = await subscribe()
    await subscription.read()
    for sequence in range(2, 12):
        server.get_cache().event_log.append_event(pb.Event(sequence=sequence))
    assert await get_error_code(subscription.read()) == "ABORTED"


@pytest.mark.slow
async def test_cancelled_subscriptions_are_released(server, subscribe):
    for _ in range(1000):
        (await subscribe()).cancel()
    await wait_until(lambda: not server.get_cache().event_log.subscriptions)
    subscription = await subscribe()
    assert (await subscription.read()).HasField("snapshot")


async def test_watches_are_reset_and_removed_in_any_wording(server, push_frames):
    await push_frames(COMPLETION_SCRIPT)
    watch = await server.rpc.ResetWatch(api.ResetWatchRequest(stream="bench", watch_id="Opening the drawer"))
    assert (watch.phase, watch.cycle) == (pb.PHASE_UNKNOWN, 2)
    await server.rpc.RemoveWatch(api.RemoveWatchRequest(stream="bench", watch_id="open drawer"))
    state = await get_state(server.rpc)
    assert not state.watches
    assert 0 < state.frame_age.ToNanoseconds() < 5e9


async def test_streams_do_not_affect_each_other(server, subscribe, push_frames):
    solo_subscription = await subscribe("solo", observations=True)
    concurrent_subscription = await subscribe("concurrent", observations=True)
    await push_frames(COMPLETION_SCRIPT, "solo")
    await asyncio.gather(push_frames(COMPLETION_SCRIPT, "concurrent"), push_frames(COMPLETION_SCRIPT[::-1], "other"))
    solo_events = await delete_and_read_events(server.rpc, solo_subscription, "solo")
    concurrent_events = await delete_and_read_events(server.rpc, concurrent_subscription, "concurrent")
    for event in (*solo_events, *concurrent_events):
        event.ClearField("stream")
        event.ClearField("sequence")
        if event.HasField("state_changed"):
            event.state_changed.ClearField("entered_sequence")
    assert solo_events[1:] == concurrent_events[1:]


async def test_reported_actions_enter_the_history(server, push_frames):
    await push_frames("i")
    before = await server.rpc.Anticipate(api.AnticipateRequest(stream="bench"))
    after = await server.rpc.ReportAction(api.ReportActionRequest(stream="bench", verb="switching on", noun="kettle"))
    assert (before.history_length, after.history_length, len(after.kinds)) == (0, 1, 9)
    assert before.kinds != after.kinds
    (action,) = (await get_state(server.rpc)).history
    assert (action.verb, action.noun, action.kind, action.reported) == ("switch on", "kettle", pb.KIND_ACTIVATE, True)
    for invalid_fields in ({"verb": " "}, {"verb": "cut", "kind": 77}):
        request = api.ReportActionRequest(stream="bench", **invalid_fields)
        assert await get_error_code(server.rpc.ReportAction(request)) == "INVALID_ARGUMENT"


async def test_a_change_file_taught_on_one_stream_loads_on_another(server, push_frames):
    await push_frames(COMPLETION_SCRIPT)
    fields = {"stream": "bench", **TRANSITION_INTERVAL}
    correction = api.TeachRequest(watch_id="open drawer", correction=pb.PHASE_INITIAL, **fields)
    assert await get_error_code(server.rpc.Teach(correction)) == "FAILED_PRECONDITION"
    request = api.TeachRequest(watch_id="fill the jug", **fields)
    first_response = await server.rpc.Teach(request)
    second_response = await server.rpc.Teach(request)
    assert (first_response.watch.cycle, second_response.watch.cycle) == (1, 2)
    assert len(second_response.taught) > len(first_response.taught)
    watch = await server.rpc.AddWatch(api.AddWatchRequest(stream="other", watch={"taught": second_response.taught}))
    assert watch.watch_id == "fill jug"


async def test_the_health_and_reflection_services_respond(server):
    health = await health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    request = reflection_pb2.ServerReflectionRequest(file_containing_symbol="statecast.v1.StatecastService")
    call = reflection_pb2_grpc.ServerReflectionStub(server.channel).ServerReflectionInfo([request])
    (response,) = [response async for response in call]
    assert b"WaitForState" in response.file_descriptor_response.file_descriptor_proto[0]
