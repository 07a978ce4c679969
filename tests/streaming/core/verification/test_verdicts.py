"""What verdicts do to watches, the history and procedures."""

from dataclasses import replace

import pytest

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.estimator import SceneThresholds
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.verification.messages import Verdict, VerificationResult
from support.events import get_phase_names
from support.verified_stream import VERIFIER_NAME, VerifiedStream, start_verified_stream

PROCEDURE = """
name: tidy
steps:
  - change: wipe table
  - change: fold towel
"""


@pytest.fixture
def verified(models):
    return start_verified_stream(models, "open drawer")


def complete_change(verified, letter="i", part_count=1):
    verified.change_scene(letter)
    return verified.answer_request("done", part_count=part_count)


def test_a_verdict_completes_a_watch(verified):
    verified.change_scene()
    verified.hold_scene(1)
    (state,) = [event.state_changed for event in verified.answer_request("done") if event.HasField("state_changed")]
    assert (state.phase, state.witnessed, state.confirmed_by) == (pb.PHASE_END, True, VERIFIER_NAME)
    assert (state.confidence, seconds_of(state.onset_offset)) == (pytest.approx(0.85), 2)
    assert state.verification == pb.VERIFICATION_STATUS_IDLE
    assert [(action.verb, action.confirmed_by) for action in verified.state.history] == [("open", VERIFIER_NAME)]
    sequences = [event.sequence for event in verified.events if not event.HasField("observation")]
    assert sequences == list(range(1, verified.state.sequence + 1))


def test_a_verdict_that_repeats_the_estimator_completes_a_watch_and_confirms_nothing(verified):
    verified.change_scene()
    verified.answer_request("done", is_independent=False)
    assert (verified.watch.witnessed, verified.watch.confirmed_by) == (True, "")
    assert [action.confirmed_by for action in verified.state.history] == [""]


@pytest.mark.parametrize(("is_independent", "expected_name"), [(True, VERIFIER_NAME), (False, "")])
def test_a_compound_end_is_confirmed_only_if_every_part_was(models, is_independent, expected_name):
    verified = start_verified_stream(models, "open drawer, then put cup in drawer")
    verified.change_scene()
    verified.answer_request("done", is_independent=is_independent)
    verified.answer_request("done", part_count=2)
    assert (verified.watch.phase, verified.watch.confirmed_by) == (pb.PHASE_END, expected_name)
    assert [action.confirmed_by for action in verified.state.history] == [expected_name, VERIFIER_NAME]


def test_the_estimator_alone_never_enters_end(verified):
    verified.answer = "during"
    verified.move_object(2, "t")
    verified.hold_scene(5, "E")
    verified.collect_events(verified.stream.end_source())
    assert (verified.watch.phase, verified.history) == (pb.PHASE_TRANSITIONING, [])


@pytest.mark.parametrize(("end_probability", "is_done"), [(0.49, False), (0.5, True)])
def test_end_needs_a_probability_of_one_half(verified, end_probability, is_done):
    verified.change_scene()
    verdict = Verdict((0, 0.25, 0.75 - end_probability, end_probability), 1)
    verified.stream.apply_verification_result(VerificationResult(verified.requests[-1].id, "local", (verdict,)))
    assert (verified.watch.phase == pb.PHASE_END) == is_done


def test_an_object_that_is_found_done_is_no_completion(models):
    verified = start_verified_stream(models, "open drawer", answer="done")
    assert (verified.watch.phase, verified.watch.witnessed, verified.history) == (pb.PHASE_END, False, [])


def test_an_inconclusive_verdict_is_no_evidence_of_an_unfinished_state(models):
    verified = start_verified_stream(models, "put cup in sink", answer=None, letter="_")
    verdict = Verdict((0.25, 0.25, 0.25, 0.25), 1)
    verified.stream.apply_verification_result(VerificationResult(verified.requests[-1].id, "local", (verdict,)))
    complete_change(verified, "_")
    assert (verified.watch.phase, verified.watch.witnessed) == (pb.PHASE_END, False)


def test_end_in_an_unchanged_scene_is_no_completion(verified):
    verified.hold_scene(1, "E")
    verified.answer_request("done")
    assert (verified.watch.phase, verified.watch.witnessed) == (pb.PHASE_END, False)


def test_an_estimator_that_sees_nothing_blocks_no_completion(models):
    verified = start_verified_stream(models, "put cup in sink", letter="_")
    verified.move_object(4, "_")
    complete_change(verified, "_")
    assert verified.history == ["put cup in sink"]


@pytest.mark.parametrize(("change", "is_witnessed"), [("take cup from box", True), ("open drawer", False)])
def test_an_object_that_comes_into_view_is_witnessed_unless_it_has_a_state(models, change, is_witnessed):
    verified = start_verified_stream(models, change, answer="absent", letter="_")
    complete_change(verified, "_")
    assert (verified.watch.phase, verified.watch.witnessed) == (pb.PHASE_END, is_witnessed)


@pytest.mark.parametrize(("letter", "is_witnessed"), [("i", True), ("_", False)])
def test_the_estimator_witnesses_if_no_earlier_verdict_arrived(models, letter, is_witnessed):
    verified = start_verified_stream(models, "open drawer", answer="error", letter=letter)
    verified.answer = "error"
    verified.hold_scene(19, letter)
    verified.change_scene(letter)
    verified.answer = "done"
    verified.hold_scene(12, letter)
    assert (verified.watch.phase, verified.watch.witnessed) == (pb.PHASE_END, is_witnessed)


def test_a_change_during_a_gap_is_no_completion(verified):
    verified.answer = "done"
    verified.object_state += 1
    verified.hold_scene(0.25, "E", is_discontinuous=True)
    assert (verified.watch.phase, verified.watch.witnessed) == (pb.PHASE_END, False)


@pytest.mark.parametrize("interruption", ["reset", "remove and add", "teach"])
def test_a_result_is_dropped_after_an_interruption(verified, interruption):
    verified.change_scene()
    match interruption:
        case "reset":
            verified.stream.reset_watch("open drawer")
        case "remove and add":
            verified.stream.remove_watch("open drawer")
            verified.add_watch("open drawer")
        case "teach":
            verified.stream.teach_watch(verified.stream.get_watch_spec("open drawer"), 0, 2.75, None)
    verified.hold_scene(0.25)
    assert "END" not in get_phase_names(verified.answer_request("done"))
    assert verified.get_windows()[-1] == (3, 3)
    assert verified.requests[-1].questions[0].is_taught == (interruption == "teach")


@pytest.mark.parametrize("gap_count", [1, 2])
def test_a_completion_before_a_gap_counts_once_if_its_verdict_arrives_after_it(verified, gap_count):
    verified.change_scene()
    verified.hold_scene(0.25 * gap_count, is_discontinuous=True)
    verified.answer_request("done")
    assert (verified.watch.witnessed, verified.history) == (True, ["open drawer"])
    assert seconds_of(verified.watch.last_sighting.offset) == 2.75
    assert verified.get_windows()[-1] == (verified.stream.offset, verified.stream.offset)
    done_record = verified.inputs[-1]
    verified.answer_request("done")
    verified.stream.apply_verification_record(done_record)
    assert (verified.watch.cycle, verified.watch.phase, verified.history) == (2, pb.PHASE_INITIAL, ["open drawer"])


def test_an_end_that_was_found_before_a_gap_is_dropped(verified):
    verified.hold_scene(1, "E")
    verified.hold_scene(0.25, is_discontinuous=True)
    assert get_phase_names(verified.answer_request("done")) == []


@pytest.fixture
def panning_models(models):
    """With these, a frame with another `scene_index` is continuous video that no longer shows the anchor."""
    thresholds = SceneThresholds(overlap=0.9, same_scene=-2, same_view=0.9)
    return replace(models, state_model=replace(models.state_model, scene_thresholds=thresholds))


@pytest.mark.parametrize(("settled_seconds", "expected_history"), [(1, ["open drawer"]), (0.25, [])])
def test_a_verdict_that_arrives_in_a_new_scene_counts_only_if_it_saw_the_earlier_one(
    panning_models, settled_seconds, expected_history
):
    verified = start_verified_stream(panning_models, "open drawer")
    verified.object_state += 1
    verified.hold_scene(settled_seconds)
    verified.scene_index = 1
    verified.hold_scene(5)
    verified.answer_request("done")
    assert verified.history == expected_history


def test_an_object_in_another_direction_is_no_completion_if_the_camera_returns_before_the_verdict(panning_models):
    verified = start_verified_stream(panning_models, "take cup from box", answer="absent", letter="_")
    verified.scene_index = 1
    verified.hold_scene(1, "_")
    verified.scene_index = 0
    verified.hold_scene(0.5, "_")
    verified.answer_request("done")
    assert (verified.watch.phase, verified.history) == (pb.PHASE_END, [])


def test_a_glance_at_another_open_drawer_is_no_end(panning_models):
    verified = start_verified_stream(panning_models, "open drawer", letter="_")
    verified.scene_index = 1
    verified.hold_scene(1, "_")
    verified.answer_request("done")
    assert verified.watch.phase != pb.PHASE_END
    assert verified.history == []


def test_a_result_is_dropped_after_a_newer_one(verified):
    verified.change_scene()
    verified.answer_request("before")
    stale_record = verified.inputs[-1]
    stale_record.verdicts[0].probabilities[:] = [0, 0, 0, 1]
    verified.change_scene()
    verified.answer_request("before")
    assert verified.stream.apply_verification_record(stale_record) == []


def test_the_estimators_initial_does_not_undo_an_end_that_it_never_saw(models):
    verified = start_verified_stream(models, "put cup in sink")
    complete_change(verified)
    verified.change_scene()
    verified.hold_scene(5)
    assert (verified.watch.phase, verified.watch.cycle, len(verified.requests)) == (pb.PHASE_END, 1, 2)
    assert verified.watch.confidence == pytest.approx(0.85)


def test_an_estimator_that_saw_end_starts_the_next_cycle_after_a_change(models):
    verified = start_verified_stream(models, "put cup in sink")
    complete_change(verified, "E")
    verified.hold_scene(1, "E")
    verified.hold_scene(3, "i")
    assert verified.watch.phase == pb.PHASE_END
    verified.answer = "before"
    verified.change_scene()
    verified.hold_scene(2)
    assert (verified.watch.phase, verified.watch.cycle, verified.watch.confirmed_by) == (pb.PHASE_INITIAL, 2, "")
    verified.answer = None
    complete_change(verified)
    assert verified.history == ["put cup in sink"] * 2


def test_a_verdict_on_the_inverse_starts_the_next_cycle(models):
    verified = start_verified_stream(models, "open drawer", letter="_")
    complete_change(verified, "_")
    verified.change_scene("_")
    assert verified.requests[-1].questions[0].instruction == "close drawer"
    assert get_phase_names(verified.answer_request("before")) == []
    assert get_phase_names(complete_change(verified, "_")) == ["INITIAL"]
    verified.hold_scene(4, "_")
    complete_change(verified, "_")
    assert verified.get_windows()[-1] == (4.75, 9.75)
    assert (verified.watch.cycle, verified.history) == (2, ["open drawer"] * 2)


def test_frames_support_a_confirmed_end_until_the_scene_changes(verified):
    complete_change(verified, "_")
    verified.hold_scene(2, "_")
    verified.change_scene("_")
    assert seconds_of(verified.watch.last_sighting.offset) == 4.75


def test_a_verdict_on_the_whole_instruction_completes_each_part_once(models):
    verified = start_verified_stream(models, "open drawer, then put cup in drawer", "open drawer")
    verified.change_scene()
    events = verified.answer_request("done", "done", part_count=2)
    assert get_phase_names(events) == ["END", "END"]
    assert verified.history == ["open drawer", "put cup in drawer"]
    assert verified.watch.completed_part_count == 2


def test_the_estimators_end_for_an_earlier_part_does_not_let_it_start_the_next_cycle(models):
    verified = start_verified_stream(models, "open drawer, then put cup in drawer")
    complete_change(verified, "E", part_count=2)
    verified.change_scene()
    verified.hold_scene(3)
    assert (verified.watch.phase, verified.watch.cycle) == (pb.PHASE_END, 1)


def test_parts_that_follow_each_other_in_one_window_are_verified_in_turn(models):
    verified = start_verified_stream(models, "open drawer, then put cup in drawer, then close drawer")
    complete_change(verified)
    assert (verified.watch.phase, verified.watch.completed_part_count) == (pb.PHASE_TRANSITIONING, 1)
    verified.answer_request("done", part_count=2)
    complete_change(verified, part_count=3)
    assert [request.questions[0].part_index for request in verified.requests] == [0, 0, 1, 2]
    # The closing undoes the opening, so its window leaves that out.
    assert verified.get_windows()[1:] == [(0, 2.75), (0, 2.75), (2.75, 3.75)]
    assert verified.history == ["open drawer", "put cup in drawer", "close drawer"]
    assert verified.watch.witnessed


def test_a_part_that_was_found_done_makes_the_end_unwitnessed(models):
    verified = VerifiedStream(models, "open drawer, then put cup in drawer")
    verified.hold_scene(1)
    verified.answer_request("done")
    verified.answer_request("before", part_count=2)
    complete_change(verified, part_count=2)
    assert (verified.watch.phase, verified.watch.witnessed) == (pb.PHASE_END, False)
    assert verified.history == ["put cup in drawer"]


def test_free_text_follows_its_verdicts_and_not_the_estimator(models):
    (spec,) = models.build_watch_specs([api.Watch(change="öffne die Schublade")], for_teaching=True)
    verified = start_verified_stream(models, spec, letter="E")
    verified.change_scene("_")
    verified.answer_request("during")
    complete_change(verified, "_")
    assert get_phase_names(verified.events) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
    assert verified.watch.witnessed
    assert verified.requests[0].questions[0].estimator_probabilities is None


def test_a_step_that_is_done_while_the_previous_verdict_is_awaited_is_not_lost(models):
    verified = start_verified_stream(models, procedure=PROCEDURE, letter="_")
    verified.change_scene("_")
    verified.move_object(1, "_")
    verified.answer_request("done", "before")
    verified.hold_scene(1, "_")
    assert verified.get_windows()[-1] == (2.75, 4.5)
    verified.answer = "before"
    verified.answer_request(
        *["done" if q.watch_id == "fold towel" else "before" for q in verified.requests[-1].questions]
    )
    assert [step.status for step in verified.state.procedure.steps] == [pb.STEP_STATUS_COMPLETED] * 2


def test_a_confirmed_end_survives_a_restart(models, verified):
    complete_change(verified)
    restored = VerifiedStream(models)
    restored.stream.restore_snapshot(verified.stream.create_snapshot())
    assert (restored.watch.phase, restored.watch.confirmed_by) == (pb.PHASE_END, VERIFIER_NAME)
    assert restored.state.history[0].confirmed_by == VERIFIER_NAME


def replay_inputs(replayed, inputs):
    for item in inputs:
        apply = replayed.stream.process_frame if isinstance(item, Frame) else replayed.stream.apply_verification_record
        replayed.events += apply(item)


def test_recorded_results_replay_exactly_and_reach_only_their_own_question(models, verified):
    verified.change_scene("t")
    verified.hold_scene(6, "t")
    verified.answer_request(error="overloaded")
    verified.hold_scene(2, "E")
    verified.answer_request("done")
    replayed = VerifiedStream(models, "open drawer")
    replay_inputs(replayed, verified.inputs)
    assert replayed.events == verified.events

    (other_spec,) = models.build_watch_specs([api.Watch(change="fold towel")])
    extended = VerifiedStream(models, other_spec, "open drawer")
    replay_inputs(extended, verified.inputs)
    assert extended.history == ["open drawer"]
    renamed = VerifiedStream(models, replace(other_spec, id="open drawer"))
    replay_inputs(renamed, verified.inputs)
    assert renamed.history == []
