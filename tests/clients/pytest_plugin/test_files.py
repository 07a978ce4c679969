"""Recordings and events files in virtual time, through the `statecast` fixture."""

import json

import pytest

from statecast_client import NotFound, Outcome, Phase, StatecastError, StepStatus, StreamLost, TimedOut, seconds_of
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.storage.event_files import read_events
from support.media import create_phase_image
from support.rpc import push_script
from support.servers import start_test_server


def write_events_file(path, phases_by_offset):
    events = [
        {"offset": f"{offset}s", "stateChanged": {"change": "open drawer", "phase": f"PHASE_{phase}"}}
        for offset, phase in phases_by_offset.items()
    ]
    path.write_text("\n".join(map(json.dumps, events)))
    return path


@pytest.fixture
def client(statecast, tmp_path):
    """Its stream `kitchen` plays a drawer that is open at 4.1 s, and shut again at 20 s."""
    phases_by_offset = {0: "INITIAL", 2: "TRANSITIONING", 4.1: "END", 20: "INITIAL"}
    statecast.play_file(write_events_file(tmp_path / "events.jsonl", phases_by_offset))
    statecast.client.create_stream("kitchen")
    return statecast.client


def get_payloads(events):
    """Return the offset and the payload of each event of an action, an anticipation or a procedure."""
    names = ("action", "anticipation", "step", "procedure")
    return [(event.offset, getattr(event, name)) for event in events for name in names if event.HasField(name)]


async def test_a_recording_is_played_as_it_is_whatever_the_client_sets(models, statecast, tmp_path):
    procedure = b"[open drawer, close drawer]"
    async with start_test_server(models, record=tmp_path) as server:
        await server.rpc.SetProcedure(api.SetProcedureRequest(stream="bench", procedure=procedure))
        await push_script(server.rpc, "iiiittttEEEEE")
    (path,) = tmp_path.glob("*.mcap")
    statecast.play_file(path)
    statecast.client.create_stream("kitchen")
    statecast.client.set_step("kitchen", "close drawer")
    with pytest.raises(NotFound):
        statecast.client.set_step("kitchen", "cut bread")
    statecast.client.set_procedure("kitchen", procedure)
    statecast.client.report_action("kitchen", "cut the bread")
    subscription = statecast.client.events("kitchen", after=0)
    events = [next(subscription)]
    statecast.advance_time(10)
    statecast.client.delete_stream("kitchen")
    events += subscription
    expected_payloads = get_payloads(read_events(path))
    assert len(expected_payloads) > 4
    assert get_payloads(events) == expected_payloads


def test_a_watch_and_verify_agree_with_the_file(client):
    assert client.verify("kitchen", "open drawer").outcome == Outcome.OUTCOME_CANNOT_TELL
    client.add_watch("kitchen", "open drawer", region=(0, 0, 0.5, 0.5))
    client.wait_for("kitchen", phase=Phase.PHASE_TRANSITIONING)
    assert client.verify("kitchen", "open drawer").outcome == Outcome.OUTCOME_NOT_DONE
    assert client.reset_watch("kitchen", "open drawer").phase == Phase.PHASE_TRANSITIONING
    assert seconds_of(client.wait_for("kitchen").watch.last_sighting.offset) == 4.25
    assert client.verify("kitchen", "open drawer").outcome == Outcome.OUTCOME_DONE


def test_a_watch_that_the_file_lacks_is_tracked_until_the_file_ends(client):
    client.add_watch("kitchen", "cut bread")
    client.add_watch("kitchen", "open drawer", id="duplicate")
    assert client.wait_for("kitchen", "duplicate").watch.witnessed
    with pytest.raises(TimedOut):
        client.wait_for("kitchen", "cut bread", timeout=5)
    with pytest.raises(StreamLost):
        client.wait_for("kitchen", "cut bread")


def test_a_removed_watch_is_hidden_until_it_is_added_again(client, statecast):
    client.remove_watch("kitchen", "open drawer")
    statecast.advance_time(5)
    with pytest.raises(NotFound):
        client.wait_for("kitchen", "open drawer")
    assert client.add_watch("kitchen", "open drawer").phase == Phase.PHASE_END


def test_a_procedure_follows_a_file_that_has_none(client, statecast):
    client.set_procedure("kitchen", "[open drawer, cut bread]")
    statecast.advance_time(10)
    state = client.get_state("kitchen")
    assert state.procedure.steps[0].status == StepStatus.STEP_STATUS_COMPLETED
    assert {watch.watch_id for watch in state.watches} == {"open drawer", "cut bread"}


def test_pushed_frames_move_through_the_file(client):
    image = create_phase_image("i")
    replies = [client.push_frame("kitchen", image, capture_time=seconds, return_state=True) for seconds in (50, 53, 55)]
    phases = [reply.state.watches[0].phase for reply in replies]
    assert phases == [Phase.PHASE_INITIAL, Phase.PHASE_TRANSITIONING, Phase.PHASE_END]


def test_each_stream_starts_at_the_first_event(client, statecast):
    statecast.advance_time(100.03)
    client.create_stream("late")
    client.wait_for("late")
    assert statecast.elapsed_seconds == 104.28


def test_a_file_is_not_combined_with_a_script_or_an_existing_stream(client, statecast, tmp_path):
    with pytest.raises(StatecastError, match="cannot be combined"):
        statecast.script_change("cut bread", {0: "end"})
    with pytest.raises(StatecastError, match="before any stream exists"):
        statecast.play_file(tmp_path / "events.jsonl")


def test_an_offset_that_is_a_date_is_refused(statecast, tmp_path):
    with pytest.raises(StatecastError, match="must span under 86400 s"):
        statecast.play_file(write_events_file(tmp_path / "events.jsonl", {0: "INITIAL", 1_800_000_000: "END"}))
