"""When a stream asks its verifier, about which window, and what clients see while it waits."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from statecast_engines.engine import l2_normalize
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.core.event_player import EventPlayer
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.states.phases import INITIAL
from statecast_streaming.core.verification.change_detector import compute_change_score, pool_descriptors
from statecast_streaming.core.verification.messages import Verdict, VerificationResult
from statecast_streaming.core.verification.request_limiter import MAX_BURST_REQUEST_COUNT
from support.events import get_phase_names
from support.scripted_stream import ScriptedStream
from support.verified_stream import VerifiedStream, create_scene_features, start_verified_stream


@pytest.fixture
def verified(models):
    return start_verified_stream(models, "open drawer")


def test_a_noisy_still_scene_is_verified_only_once(models):
    verified = VerifiedStream(models, "open drawer")
    verified.answer = "before"
    features = create_scene_features(models, "i", 0)
    generator = np.random.default_rng(0)
    for index in range(120):
        noise = generator.normal(0, 0.04, features.patch_descriptors.shape).astype(np.float32)
        noisy_features = replace(features, patch_descriptors=l2_normalize(features.patch_descriptors + noise))
        verified.collect_events(verified.stream.process_frame(Frame(index / 4, noisy_features)))
    assert verified.get_windows() == [(0, 0)]


def test_a_question_describes_its_watch(models):
    (spec,) = models.build_watch_specs([api.Watch(change="open drawer")])
    region = (0.0, 0.0, 0.5, 1.0)
    spec = replace(spec, instruction="Open the drawer!", query=replace(spec.query, region=region))
    (question,) = start_verified_stream(models, spec).requests[0].questions
    assert (question.instruction, str(question.change), question.region) == ("Open the drawer!", "open drawer", region)
    assert np.argmax(question.estimator_probabilities) == INITIAL


def test_a_change_is_verified_once_it_settles_whatever_the_estimator_says(verified):
    verified.answer = "before"
    verified.move_object(2, "_")
    verified.hold_scene(10, "_")
    assert verified.get_windows() == [(0, 0), (0, 4.5)]


def test_a_tremor_between_a_few_views_counts_as_settled(verified):
    verified.answer = "before"
    for object_state in [1, 2, 3] * 20:
        verified.object_state = object_state
        verified.hold_scene(0.25)
    assert verified.get_windows() == [(0, 0), (0, 3.25)]


def test_a_slow_sway_that_barely_passes_the_threshold_is_verified_only_once(models):
    verified = VerifiedStream(models, "open drawer")
    verified.answer = "before"
    features = create_scene_features(models, "i", 0)
    first = pool_descriptors(features)
    other_descriptors = np.random.default_rng(1).normal(size=features.patch_descriptors.shape).astype(np.float32)
    for weight in np.arange(0, 1, 0.01):
        swayed = replace(
            features, patch_descriptors=l2_normalize(features.patch_descriptors + weight * other_descriptors)
        )
        if compute_change_score(first, pool_descriptors(swayed)) > 1.05:
            break
    for index, frame_features in enumerate(([features] * 12 + [swayed] * 12) * 4):
        verified.collect_events(verified.stream.process_frame(Frame(index / 4, frame_features)))
    assert verified.get_windows() == [(0, 0), (0, 3.75)]


def test_a_return_to_an_earlier_view_is_a_change(verified):
    verified.answer = "before"
    verified.change_scene()
    verified.object_state = 0
    verified.hold_scene(1)
    assert verified.get_windows() == [(0, 0), (0, 2.75), (2.75, 3.75)]


@pytest.mark.parametrize(("change", "request_count"), [("open drawer", 1), ("turn on lamp", 2)])
def test_a_lighting_step_is_a_change_only_for_a_light_source(models, change, request_count):
    verified = start_verified_stream(models, change)
    verified.object_state += 1
    verified.hold_scene(0.25, assessment=ImageAssessment(lighting_changed=True))
    verified.hold_scene(2)
    assert len(verified.requests) == request_count


def test_a_change_that_never_settles_is_verified_in_overlapping_windows(verified):
    verified.answer = "before"
    verified.move_object(15)
    assert verified.get_windows() == [(0, 0), (0, 8), (6, 14.25)]


def test_the_window_keeps_its_start_while_transitioning_up_to_twenty_seconds(verified):
    verified.answer = "during"
    verified.move_object(25)
    assert verified.get_windows()[1:] == [(0, 8), (0, 14.25), (0.5, 20.5), (6.75, 26.75)]


def test_the_estimators_end_asks_once_and_about_the_same_action(verified):
    verified.answer = "before"
    verified.change_scene()
    for letter in "EiEiEi":
        verified.hold_scene(1, letter)
    assert verified.get_windows() == [(0, 0), (0, 2.75), (0, 3.25)]


def test_a_transitioning_verdict_is_checked_again_once_after_a_slight_change(models, verified):
    verified.answer = "during"
    verified.change_scene()
    features = create_scene_features(models, "i", verified.object_state)
    for index in range(40):
        deviation = create_scene_features(models, "i", 100 + index // 20).patch_descriptors
        shifted = replace(features, patch_descriptors=l2_normalize(features.patch_descriptors + 0.4 * deviation))
        verified.collect_events(verified.stream.process_frame(Frame(3 + index / 4, shifted)))
    assert verified.get_windows() == [(0, 0), (0, 2.75), (0, 4.75)]
    verified.collect_events(verified.stream.end_source())
    assert verified.get_windows()[3:] == [(0, 12.75)]


def test_the_rate_is_limited_and_a_held_back_change_is_verified_later(verified):
    verified.answer = "before"
    for _ in range(60):
        verified.change_scene()
    assert 15 <= len(verified.requests) <= 15 + MAX_BURST_REQUEST_COUNT
    assert verified.watch.verification == pb.VERIFICATION_STATUS_PENDING
    verified.hold_scene(4)
    assert verified.requests[-1].end_offset > 62
    assert verified.watch.verification == pb.VERIFICATION_STATUS_IDLE


def test_the_end_of_a_source_verifies_an_unsettled_change(verified):
    verified.move_object(1)
    verified.collect_events(verified.stream.end_source())
    verified.answer_request("done")
    assert verified.get_windows() == [(0, 0), (0, 2.75)]
    assert verified.history == ["open drawer"]


def test_the_end_of_a_still_source_asks_nothing(verified):
    verified.collect_events(verified.stream.end_source())
    assert verified.get_windows() == [(0, 0)]


def test_a_disconnection_verifies_an_unsettled_change(verified):
    verified.move_object(1)
    verified.collect_events(verified.stream.set_status(pb.STREAM_STATUS_DISCONNECTED))
    assert verified.get_windows() == [(0, 0), (0, 2.75)]


@pytest.mark.parametrize("status", [pb.STREAM_STATUS_STALLED, pb.STREAM_STATUS_DISCONNECTED])
@pytest.mark.parametrize("earlier_answer", ["before", "error"])
def test_neither_the_rate_nor_the_backoff_delays_a_request_once_video_stops(verified, status, earlier_answer):
    verified.answer = earlier_answer
    for _ in range(MAX_BURST_REQUEST_COUNT + 1):
        verified.change_scene()
    verified.move_object(0.25)
    verified.answer = "done"
    verified.collect_events(verified.stream.set_status(status))
    assert (verified.history, verified.watch.verification) == (["open drawer"], pb.VERIFICATION_STATUS_IDLE)


def test_watches_share_a_request_unless_its_window_precedes_one(models):
    verified = start_verified_stream(models, "open drawer", "fold towel")
    verified.answer = "before"
    verified.move_object(1)
    verified.add_watch("wipe table")
    verified.change_scene()
    verified.hold_scene(8)
    verified.change_scene()
    watch_ids = [[question.watch_id for question in request.questions] for request in verified.requests]
    earlier_ids = ["open drawer", "fold towel"]
    assert watch_ids[:3] == [earlier_ids, ["wipe table"], earlier_ids]
    for request, ids in zip(verified.requests, watch_ids, strict=True):
        assert "wipe table" not in ids or request.start_offset >= 3
    assert watch_ids[-1] == ["wipe table", *earlier_ids]


def test_no_window_spans_a_gap(verified):
    verified.answer = "during"
    verified.move_object(1)
    verified.hold_scene(0.25, is_discontinuous=True)
    verified.change_scene()
    assert verified.get_windows() == [(0, 0), (3, 3), (3, 4)]
    assert verified.stream.continuous_since_offset == 3


def test_an_unanswered_request_is_pending_then_late_then_retried(verified):
    verified.events.clear()
    verified.change_scene("E")
    verified.hold_scene(63, "E")
    changes = [change for event in verified.events for change in event.stream_changed.verification_changes]
    assert [change.status for change in changes] == [
        pb.VERIFICATION_STATUS_PENDING,
        pb.VERIFICATION_STATUS_LATE,
        pb.VERIFICATION_STATUS_UNAVAILABLE,
    ]
    assert "60 s" in verified.watch.verification_error
    assert get_phase_names(verified.events) == []
    assert len(verified.requests) == 3
    assert verified.answer_request("done", index=1) == []


def test_errors_are_retried_with_backoff_until_there_is_a_verdict(verified):
    verified.answer = "error"
    verified.change_scene()
    verified.hold_scene(16)
    assert (verified.watch.verification, verified.watch.verification_error) == (
        pb.VERIFICATION_STATUS_UNAVAILABLE,
        "connection refused",
    )
    end_offsets = [request.end_offset for request in verified.requests[1:]]
    assert [later - earlier for earlier, later in pairwise(end_offsets)] == [1, 2, 4, 8]
    verified.answer = "done"
    verified.hold_scene(16)
    assert (verified.watch.witnessed, verified.watch.verification_error) == (True, "")


def test_errors_after_the_end_of_a_source_are_not_retried(verified):
    verified.answer = "error"
    verified.move_object(1)
    verified.collect_events(verified.stream.end_source())
    assert len(verified.requests) == 2


@pytest.mark.parametrize(
    ("verdicts", "cause"),
    [
        ((), "0 verdicts for 1 questions"),
        ((Verdict((0, 0, 0, float("nan")), 1),), "sum to 1"),
        ((Verdict((0, 1), 1),), "4 probabilities"),
        ((Verdict((0, 0, 0, 1), 0),), "part_count"),
    ],
)
def test_a_malformed_result_is_an_error(verified, verdicts, cause):
    verified.change_scene()
    verified.stream.apply_verification_result(VerificationResult(verified.requests[-1].id, "broken", verdicts))
    assert verified.watch.phase == pb.PHASE_INITIAL
    assert cause in verified.watch.verification_error


def test_an_event_player_follows_the_status(verified):
    verified.answer = "error"
    verified.change_scene()
    player = EventPlayer("bench")
    for event in verified.events:
        player.process_event(event)
    (played,) = player.get_state().watches
    assert (played.verification, played.verification_error) == (verified.watch.verification, "connection refused")


def test_no_event_shows_a_watch_as_idle_before_its_end(verified):
    verified.move_object(1)
    verified.collect_events(verified.stream.set_status(pb.STREAM_STATUS_DISCONNECTED))
    player = EventPlayer("bench")
    for event in verified.events:
        player.process_event(event)
    for event in verified.answer_request("done"):
        player.process_event(event)
        (played,) = player.get_state().watches
        assert (played.phase, played.verification) == (pb.PHASE_END, pb.VERIFICATION_STATUS_IDLE)


def test_a_stream_with_no_verifier_or_no_watch_asks_nothing(models):
    scripted = ScriptedStream(models, "open drawer")
    scripted.play_script("iiiiEEEEE")
    assert scripted.stream.take_verification_request() is None
    assert (scripted.watch.verification, scripted.watch.confirmed_by) == (pb.VERIFICATION_STATUS_UNSPECIFIED, "")
    verified = start_verified_stream(models)
    verified.change_scene()
    assert verified.requests == []
