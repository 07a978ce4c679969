import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.core.states.watch_set import MAX_WATCH_COUNT
from statecast_streaming.errors import AlreadyExists, LimitReached, NotFound
from support.events import get_phase_names
from support.scripted_stream import ScriptedStream


@pytest.fixture
def scripted(models):
    return ScriptedStream(models, "open drawer")


def test_a_witnessed_change_completes_and_enters_the_history(scripted):
    events = scripted.play_script("iiiittttEEEEE")
    assert get_phase_names(events) == ["INITIAL", "TRANSITIONING", "END"]
    assert (scripted.watch.witnessed, scripted.watch.cycle, scripted.watch.progress) == (True, 1, 1)
    assert scripted.watch.onset_offset.ToMilliseconds() == 2000
    assert scripted.history == ["open drawer"]
    assert [event.anticipation.history_length for event in events if event.HasField("anticipation")] == [0, 1]


def test_events_are_numbered_in_order_and_observations_are_not(scripted):
    events = scripted.play_script("iiiittttEEEEE")
    sequences = [event.sequence for event in events if not event.HasField("observation")]
    assert sequences == list(range(2, scripted.state.sequence + 1))
    assert [event.sequence for event in events if event.HasField("observation")] == [0] * 13


def test_a_single_outlier_frame_appears_only_in_its_observation(scripted):
    events = scripted.play_script("iiiiEiiii_iiii")
    assert get_phase_names(events) == ["INITIAL"]
    end_probabilities = [event.observation.watches[0].end for event in events if event.HasField("observation")]
    assert [index for index, probability in enumerate(end_probabilities) if probability > 0.5] == [4]


def test_ambiguous_frames_leave_the_phase_unknown(scripted):
    assert get_phase_names(scripted.play_script("?" * 20)) == []
    assert scripted.watch.phase == pb.PHASE_UNKNOWN


def test_a_phase_may_be_skipped(scripted):
    assert get_phase_names(scripted.play_script("iiiiEEEEE")) == ["INITIAL", "END"]


def test_an_unwitnessed_end_is_no_completion(scripted):
    assert get_phase_names(scripted.play_script("______EEEEEEEE")) == ["BACKGROUND", "END"]
    assert not scripted.watch.witnessed
    assert scripted.history == []


def test_end_holds_until_the_initial_state_is_seen_again(scripted):
    scripted.play_script("iiiiEEEEE")
    assert get_phase_names(scripted.play_script("________tttttEEEEEiiEEEE")) == []
    assert get_phase_names(scripted.play_script("iiiiiiiiiiEEEEE")) == ["INITIAL", "END"]
    assert scripted.watch.cycle == 2
    assert scripted.history == ["open drawer"] * 2


def test_a_reset_starts_a_cycle_that_has_witnessed_nothing(scripted):
    scripted.play_script("iiiiEEEEE")
    events = scripted.stream.reset_watch("open drawer")
    events += scripted.play_script("EEEEEEEE")
    assert get_phase_names(events) == ["UNKNOWN", "END"]
    assert (scripted.watch.cycle, scripted.watch.witnessed) == (2, False)
    assert scripted.history == ["open drawer"]


def test_time_without_video_confirms_no_phase(scripted):
    scripted.play_script("iiiiE")
    scripted.stream.set_status(pb.STREAM_STATUS_STALLED)
    scripted.offset += 10
    assert get_phase_names(scripted.play_script("Eiiii")) == []


@pytest.mark.parametrize("is_reported_first", [True, False])
def test_an_action_both_reported_and_watched_counts_once(scripted, is_reported_first):
    operations = [
        lambda: scripted.stream.report_action(Action.parse("Opening", "the drawer")),
        lambda: scripted.play_script("iiiiEEEEE"),
    ]
    for operation in operations if is_reported_first else reversed(operations):
        operation()
        scripted.stream.report_action(Action.parse("take", "spoon"))
    assert scripted.history.count("open drawer") == 1
    scripted.stream.report_action(Action.parse("open", "drawer"))
    assert scripted.history.count("open drawer") == 2


def test_adding_a_watch_twice_keeps_its_state(models, scripted):
    scripted.play_script("iiiiEEEEE")
    equivalent_spec, conflicting_spec = models.build_watch_specs(
        [api.Watch(change="Opening the drawer"), api.Watch(id="open drawer", change="cut bread")]
    )
    assert scripted.stream.add_watch(equivalent_spec) == []
    with pytest.raises(AlreadyExists):
        scripted.stream.add_watch(conflicting_spec)
    assert scripted.watch.phase == pb.PHASE_END


def test_removing_an_unknown_watch_is_refused(scripted):
    with pytest.raises(NotFound):
        scripted.stream.remove_watch("peel banana")


def test_the_watch_count_is_limited(models):
    with pytest.raises(LimitReached):
        ScriptedStream(models, *(f"open box{index}" for index in range(MAX_WATCH_COUNT + 1)))
