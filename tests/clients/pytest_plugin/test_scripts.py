"""Scripts in virtual time, through the `statecast` fixture."""

import asyncio
import itertools

import pytest

from statecast_client import (
    AsyncClient,
    Client,
    NotFound,
    Outcome,
    Phase,
    ReasonCode,
    StatecastError,
    StepStatus,
    StreamLost,
    StreamStatus,
    TimedOut,
    Unavailable,
    seconds_of,
)
from statecast_pytest.playback import start_playback
from support.media import create_phase_image

OPENING = {0: "initial", 2: "transitioning", 4: "end"}
IMAGE = create_phase_image("i")


def read_events(client, stream="kitchen"):
    """Return every numbered event so far."""
    last_sequence = client.get_state(stream).sequence
    events = []
    for event in client.events(stream, after=0):
        events.append(event)
        if event.sequence == last_sequence:
            break
    return events


def test_a_watch_goes_through_the_scripted_phases_and_completes(statecast):
    statecast.script_change("opening the drawer", OPENING)
    statecast.client.add_watch("kitchen", "open drawer")
    statecast.advance_time(10)
    watches = [event.state_changed for event in read_events(statecast.client) if event.HasField("state_changed")]
    assert [(watch.phase, seconds_of(watch.onset_offset)) for watch in watches[1:]] == [
        (Phase.PHASE_INITIAL, 0),
        (Phase.PHASE_TRANSITIONING, 2),
        (Phase.PHASE_END, 4),
    ]
    assert [action.verb for action in statecast.client.get_state("kitchen").history] == ["open"]


def test_a_wait_times_out_after_exactly_its_timeout(statecast):
    statecast.script_change("open drawer", {61: "end"})
    statecast.client.add_watch("kitchen", "open drawer")
    with pytest.raises(TimedOut):
        statecast.client.wait_for("kitchen", timeout=60.1)
    assert statecast.elapsed_seconds == 60.1
    assert statecast.client.wait_for("kitchen").watch.witnessed
    statecast.client.wait_for("kitchen")
    assert statecast.elapsed_seconds == 61.25


def test_a_short_phase_after_a_long_pause_is_seen_and_no_gap_is_reported(statecast):
    statecast.script_change("open drawer", {600.1: Phase.PHASE_TRANSITIONING, 600.9: "INITIAL"})
    statecast.client.add_watch("kitchen", "open drawer")
    statecast.client.wait_for("kitchen", phase=Phase.PHASE_TRANSITIONING, timeout=3600)
    assert statecast.elapsed_seconds == 600.5
    assert not any(event.stream_changed.discontinuity for event in read_events(statecast.client))
    assert statecast.client.get_stream("kitchen").analysed_frames < 300


def test_a_procedure_and_a_compound_watch_follow_the_script(statecast):
    statecast.script_change("open drawer", OPENING)
    statecast.script_change("take spoon", {20: "transitioning", 22: "end"})
    statecast.client.set_procedure("kitchen", "[open drawer, take spoon]")
    statecast.client.add_watch("kitchen", "open the drawer and take the spoon", id="both")
    assert statecast.client.wait_for("kitchen", "both").watch.witnessed
    steps = [event.step.step for event in read_events(statecast.client) if event.HasField("step")]
    completed_ids = [step.id for step in steps if step.status == StepStatus.STEP_STATUS_COMPLETED]
    assert completed_ids == ["open drawer", "take spoon"]


@pytest.mark.parametrize(
    ("phases", "camera_states", "expected_code"),
    [
        (OPENING, {}, ReasonCode.REASON_CODE_WITNESSED),
        ({0: "end"}, {}, ReasonCode.REASON_CODE_DONE_AT_START),
        ({2: "transitioning"}, {}, ReasonCode.REASON_CODE_UNFINISHED),
        ({}, {}, ReasonCode.REASON_CODE_NOT_STARTED),
        ({5: "background"}, {}, ReasonCode.REASON_CODE_NOT_IN_VIEW),
        (OPENING, {5: "stalled"}, ReasonCode.REASON_CODE_VIDEO_STALE),
        (OPENING, {5: "dark"}, ReasonCode.REASON_CODE_VIDEO_UNUSABLE),
        (OPENING, {0: "disconnected"}, ReasonCode.REASON_CODE_NO_VIDEO),
        (OPENING, {1: "stalled", 6: "live"}, ReasonCode.REASON_CODE_DONE_AT_START),
    ],
)
def test_verify_judges_the_script(statecast, phases, camera_states, expected_code):
    statecast.script_change("open drawer", phases)
    statecast.script_camera("kitchen", camera_states)
    statecast.advance_time(10)
    assert statecast.client.verify("kitchen", "is the drawer open?").reason_code == expected_code


def test_a_new_script_replaces_the_future_and_leaves_the_frames_already_seen(statecast):
    statecast.script_change("open drawer", {6: "background"})
    statecast.script_camera("kitchen", {})
    statecast.advance_time(5)
    statecast.script_change("open drawer", {0: "end"})
    assert statecast.client.verify("kitchen", "open drawer").outcome == Outcome.OUTCOME_NOT_DONE
    statecast.advance_time(2)
    assert statecast.client.verify("kitchen", "open drawer", look_back=2).outcome == Outcome.OUTCOME_DONE


def test_cameras_can_disagree(statecast):
    statecast.script_change("open drawer", OPENING)
    statecast.script_change("open drawer", {0: "initial"}, stream="wrist")
    for stream in ("head", "wrist"):
        statecast.script_camera(stream, {})
    statecast.advance_time(5)
    reply = statecast.client.verify(["head", "wrist"], "open drawer")
    assert reply.reason_code == ReasonCode.REASON_CODE_CAMERAS_DISAGREE


def test_a_change_during_a_stall_is_not_witnessed(statecast):
    statecast.script_change("open drawer", OPENING)
    statecast.script_camera("kitchen", {1: "stalled", 10: "live"})
    statecast.client.add_watch("kitchen", "open drawer")
    with pytest.raises(StreamLost):
        statecast.client.wait_for("kitchen")
    assert statecast.elapsed_seconds == 2.5
    assert statecast.client.get_state("kitchen").status == StreamStatus.STREAM_STATUS_STALLED
    statecast.advance_time(8)
    assert not statecast.client.wait_for("kitchen").watch.witnessed


def test_time_follows_the_capture_times_of_two_cameras(statecast):
    statecast.script_change("open drawer", OPENING)
    for stream in ("head", "wrist"):
        statecast.client.add_watch(stream, "open drawer")
    phases = {}
    for index, stream in itertools.product(range(46), ("head", "wrist")):
        reply = statecast.client.push_frame(stream, IMAGE, capture_time=1000 + index / 10, return_state=True)
        phases[stream, index] = reply.state.watches[0].phase
    assert statecast.elapsed_seconds == 4.5
    assert seconds_of(reply.state.capture_time) == 1004.5
    for stream in ("head", "wrist"):
        assert (phases[stream, 42], phases[stream, 43]) == (Phase.PHASE_TRANSITIONING, Phase.PHASE_END)


def push_frames(client, indices, *, lock_step=False):
    """Push four frames a second, and return the state after the last."""
    for index in indices:
        reply = client.push_frame("kitchen", IMAGE, capture_time=index / 4, return_state=True, lock_step=lock_step)
    return reply.state


def test_a_planner_that_stops_pushing_loses_its_video(statecast):
    statecast.script_change("open drawer", OPENING)
    statecast.client.add_watch("kitchen", "open drawer")
    push_frames(statecast.client, range(8))
    with pytest.raises(StreamLost):
        statecast.client.wait_for("kitchen")
    statecast.advance_time(10)
    assert statecast.client.verify("kitchen", "open drawer").reason_code == ReasonCode.REASON_CODE_VIDEO_STALE


def test_a_pause_in_lock_step_has_no_frames_and_is_no_break(statecast):
    statecast.script_change("open drawer", OPENING)
    statecast.client.add_watch("kitchen", "open drawer")
    push_frames(statecast.client, range(8), lock_step=True)
    with pytest.raises(TimedOut):
        statecast.client.wait_for("kitchen", timeout=60)
    assert statecast.client.verify("kitchen", "open drawer").reason_code == ReasonCode.REASON_CODE_NOT_STARTED
    state = push_frames(statecast.client, range(8, 13), lock_step=True)
    assert seconds_of(state.offset) == 3
    assert state.watches[0].witnessed


def test_pushing_resumes_after_a_scripted_camera_has_sent_the_frames_of_a_wait(statecast):
    statecast.script_camera("kitchen", {0: "live"})
    statecast.script_change("open drawer", OPENING)
    statecast.client.add_watch("kitchen", "open drawer")
    statecast.client.push_frame("kitchen", IMAGE, capture_time=0)
    statecast.client.wait_for("kitchen")
    for capture_time in (0.25, 1.25):
        assert statecast.client.push_frame("kitchen", IMAGE, capture_time=capture_time).analysed
    assert statecast.elapsed_seconds == 5.25


def test_a_frame_with_no_capture_time_is_one_sample_even_if_the_camera_stalls(statecast):
    statecast.script_change("open drawer", OPENING)
    statecast.client.create_stream("kitchen")
    replies = [statecast.client.push_frame("kitchen", IMAGE) for _ in range(3)]
    statecast.script_camera("kitchen", {0: "stalled"})
    replies += [statecast.client.push_frame("kitchen", IMAGE) for _ in range(2)]
    assert [reply.analysed for reply in replies] == [True, True, True, False, False]
    assert statecast.elapsed_seconds == 1


def test_a_loop_over_events_moves_time(statecast):
    statecast.script_change("open drawer", {100: "end"})
    statecast.client.add_watch("kitchen", "open drawer")
    event = next(event for event in statecast.client.events("kitchen") if event.state_changed.witnessed)
    assert seconds_of(event.offset) == 100.25


async def test_concurrent_waits_each_end_by_their_own_condition(statecast):
    statecast.script_change("open drawer", {1000: "end"})
    async with AsyncClient(statecast.address) as client:
        await client.create_stream("kitchen", ["open drawer", "cut bread"])
        drawer_result, bread_result = await asyncio.gather(
            client.wait_for("kitchen", "open drawer", timeout=1200),
            client.wait_for("kitchen", "cut bread", timeout=1),
            return_exceptions=True,
        )
    assert seconds_of(drawer_result.offset) == 1000.25
    assert isinstance(bread_result, TimedOut)


def test_sessions_share_nothing_and_give_the_same_events(_statecast_process):
    event_lists = []
    for _ in range(2):
        with start_playback(_statecast_process) as playback:
            assert (playback.elapsed_seconds, playback.get_calls()) == (0, [])
            with pytest.raises(NotFound):
                playback.client.get_state("kitchen")
            playback.script_change("open drawer", OPENING)
            playback.client.add_watch("kitchen", "open drawer")
            playback.client.wait_for("kitchen")
            event_lists.append(read_events(playback.client))
    assert event_lists[0] == event_lists[1]
    with Client(playback.address) as client, pytest.raises(Unavailable):
        client.list_streams()


def test_calls_are_logged_with_their_time_and_without_pixels(statecast):
    statecast.client.push_frame("kitchen", IMAGE, rotation=90)
    statecast.advance_time(2)
    with pytest.raises(NotFound):
        statecast.client.reset_watch("kitchen", "cut bread")
    push, reset = statecast.get_calls()
    assert (push.request.rotation, push.request.WhichOneof("picture")) == (90, None)
    assert (reset.method, reset.request.watch_id, reset.time) == ("ResetWatch", "cut bread", 2)
    assert statecast.get_calls("ResetWatch") == [reset]


@pytest.mark.parametrize(
    ("method", "arguments", "expected_text"),
    [
        ("script_change", ("open drawer", {0: "done"}), "'done' is not one of background"),
        ("script_change", ("open drawer", {-1: "end"}), "got -1"),
        ("script_change", ("drawer", {0: "end"}), "'drawer'"),
        ("script_change", ("open drawer and take spoon", {0: "end"}), "script each part"),
        ("script_camera", ("kitchen", {0: "end"}), "'end' is not one of live"),
        ("script_camera", ("a/b", {}), "a stream's name"),
        ("advance_time", (1e6,), "from 0 to 86400 seconds"),
        ("play_file", ("missing.jsonl",), "cannot read .*missing.jsonl"),
        ("get_calls", ("verify",), "there is no RPC 'verify'"),
    ],
)
def test_a_mistake_in_a_test_is_named(statecast, method, arguments, expected_text):
    with pytest.raises(StatecastError, match=expected_text):
        getattr(statecast, method)(*arguments)
