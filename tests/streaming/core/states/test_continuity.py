"""Scripts use `PHASE_LETTERS`. In `scenes`, each character names the scene of the frame at that index."""

from dataclasses import replace

import numpy as np
import pytest

from statecast_engines.engine import l2_normalize
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.core.states.estimator import SceneThresholds
from statecast_streaming.core.states.frames import Frame
from support.events import get_phase_names
from support.scripted_stream import ScriptedStream, encode_phase_letter

COMPOUND = "Open the drawer and put the toys in it"
DARK = "d"


class MultiSceneStream(ScriptedStream):
    """A scripted stream with the real scene thresholds, and distinct patch descriptors for each scene."""

    def __init__(self, models, *changes, procedure=None):
        state_model = replace(models.state_model, scene_thresholds=SceneThresholds())
        super().__init__(replace(models, state_model=state_model), *changes, procedure=procedure)

    def play_script(self, script, scenes="", *, after_seconds=0, interval_seconds=0.25, is_discontinuous=False):
        """Process a frame for each letter. `after_seconds` and `is_discontinuous` apply to the first frame."""
        self.offset += after_seconds
        events = []
        for index, (letter, scene) in enumerate(zip(script, scenes or "a" * len(script), strict=True)):
            quality = pb.IMAGE_QUALITY_TOO_DARK if scene == DARK else pb.IMAGE_QUALITY_USABLE
            frame = Frame(
                self.offset,
                self._create_frame_features(letter, scene),
                assessment=ImageAssessment(quality=quality),
                is_discontinuous=is_discontinuous and index == 0,
            )
            events += self.stream.process_frame(frame)
            self.offset += interval_seconds
        return events

    def get_outcome(self):
        return pb.Phase.Name(self.watch.phase).removeprefix("PHASE_"), self.watch.witnessed

    def get_step_statuses(self):
        return [pb.StepStatus.Name(step.status).removeprefix("STEP_STATUS_") for step in self.state.procedure.steps]

    def _create_frame_features(self, letter, scene):
        frame_features = self.models.state_model.project_features(encode_phase_letter(self.models, letter))
        # The fake model's descriptors are too short to separate scenes, and only teaching depends on their length.
        shape = (len(frame_features.patch_descriptors), 256)
        patch_descriptors = l2_normalize(np.random.default_rng(ord(scene)).normal(size=shape))
        # The object takes eight of the patches, and looks different in each phase.
        patch_descriptors[:8] = l2_normalize(np.random.default_rng([ord(scene), ord(letter)]).normal(size=(8, 256)))
        return replace(frame_features, patch_descriptors=patch_descriptors)


@pytest.fixture
def scripted(models):
    return MultiSceneStream(models, "open drawer", procedure="- open drawer")


def get_discontinuities(events):
    return [event.stream_changed.discontinuity for event in events if event.stream_changed.discontinuity]


def assert_already_done(scripted):
    assert scripted.get_outcome() == ("END", False)
    assert scripted.history == []
    assert "COMPLETED" not in scripted.get_step_statuses()


@pytest.mark.parametrize("interruption", [{"after_seconds": 300}, {"after_seconds": 4}, {"is_discontinuous": True}])
@pytest.mark.parametrize("script", ["EEEEEE", "tttEEEEEE"])
def test_a_change_across_a_gap_is_already_done(scripted, interruption, script):
    scripted.play_script("iiii")
    assert get_discontinuities(scripted.play_script(script, **interruption)) == [pb.DISCONTINUITY_GAP]
    assert_already_done(scripted)


def test_a_change_that_begins_after_a_gap_is_witnessed(scripted):
    scripted.play_script("iiii")
    scripted.play_script("iittEE", after_seconds=300)
    assert scripted.get_outcome() == ("END", True)


def test_three_seconds_without_frames_are_no_gap(scripted):
    scripted.play_script("iiiitt")
    assert get_discontinuities(scripted.play_script("EE", after_seconds=3)) == []
    assert scripted.get_outcome() == ("END", True)


def test_time_without_frames_does_not_count_towards_a_phase(models):
    scripted = MultiSceneStream(models, "open drawer")
    assert get_phase_names(scripted.play_script("EE", interval_seconds=120)) == []
    assert get_phase_names(scripted.play_script("E", interval_seconds=120)) == ["END"]


def test_a_change_across_a_scene_cut_is_already_done(scripted):
    scripted.play_script("iiii")
    assert get_discontinuities(scripted.play_script("E" * 16, "b" * 16)) == [pb.DISCONTINUITY_SCENE_CUT]
    assert_already_done(scripted)


def test_a_scene_cut_just_before_the_end_of_a_source_is_decided(scripted):
    scripted.play_script("iiiiEEEEEE", "aaaabbbbbb")
    assert get_discontinuities(scripted.stream.end_source()) == [pb.DISCONTINUITY_SCENE_CUT]
    assert_already_done(scripted)


def test_a_change_right_after_a_scene_cut_is_witnessed(scripted):
    scripted.play_script("iiii")
    scripted.play_script("iiittEEEEEEEEEEE", "b" * 16)
    assert scripted.get_outcome() == ("END", True)
    assert scripted.history == ["open drawer"]


@pytest.mark.parametrize(("letter", "scene"), [("E", "b"), ("E", DARK), ("_", "a")])
def test_two_seconds_without_the_object_are_no_break(scripted, letter, scene):
    scripted.play_script("iiiitt")
    events = scripted.play_script(letter * 8, scene * 8)
    assert "END" not in get_phase_names(events)
    events += scripted.play_script("EE")
    assert get_discontinuities(events) == []
    assert scripted.get_outcome() == ("END", True)


@pytest.mark.parametrize(("letter", "scene"), [("i", "b"), ("i", DARK), ("_", "a")])
def test_six_seconds_without_the_object_are_a_break(scripted, letter, scene):
    scripted.play_script("iiiitt")
    scripted.play_script(letter * 24, scene * 24)
    scripted.play_script("E" * 20)
    assert_already_done(scripted)


def test_a_completion_persists_across_a_gap_and_a_scene_cut(scripted):
    scripted.play_script("iiiiEEEE")
    assert get_phase_names(scripted.play_script("E" * 20, "b" * 20, after_seconds=300)) == []
    assert scripted.get_outcome() == ("END", True)
    # Another scene shows nothing about this object.
    assert scripted.watch.last_sighting.offset.ToMilliseconds() == 1750


def test_an_unusable_run_is_announced_after_a_second_and_again_when_it_ends(scripted):
    events = scripted.play_script("i" * 14, "adaaadddddddda")
    changes = [event for event in events if event.stream_changed.image_quality]
    assert [(event.offset.ToMilliseconds(), event.stream_changed.image_quality) for event in changes] == [
        (2250, pb.IMAGE_QUALITY_TOO_DARK),
        (3250, pb.IMAGE_QUALITY_USABLE),
    ]
    observations = [event.observation for event in events if event.HasField("observation")]
    assert observations[1].image_quality == pb.IMAGE_QUALITY_TOO_DARK


@pytest.mark.parametrize(
    ("script", "expected"),
    [("iiiittE", ("END", True)), ("iiiitt", ("TRANSITIONING", False)), ("iiii", ("INITIAL", False))],
)
def test_the_end_of_a_source_decides_a_pending_phase(scripted, script, expected):
    scripted.play_script(script)
    events = scripted.stream.end_source()
    assert scripted.get_outcome() == expected
    watch = scripted.watch
    last_milliseconds = 250 * (len(script) - 1)
    assert all(event.offset.ToMilliseconds() == last_milliseconds for event in events)
    assert watch.last_sighting.offset.ToMilliseconds() == last_milliseconds
    assert scripted.history == (["open drawer"] if watch.witnessed else [])


def test_the_end_of_a_source_adds_nothing_to_a_state_that_appeared_two_seconds_earlier(scripted):
    scripted.play_script("iiiitt" + "Ettt" * 2 + "E")
    assert scripted.stream.end_source() == []


def test_a_compound_watch_completes_only_with_its_last_part(models):
    scripted = MultiSceneStream(models, procedure=f"- {COMPOUND}")
    scripted.play_script("iiiittEE" + "E" * 20)
    watch = scripted.watch
    assert (watch.phase, watch.completed_part_count) == (pb.PHASE_TRANSITIONING, 1)
    assert (scripted.history, scripted.get_step_statuses()) == (["open drawer"], ["STARTED"])

    scripted.play_script("iiiittEE")
    assert scripted.get_outcome() == ("END", True)
    assert scripted.watch.completed_part_count == 2
    assert scripted.history == ["open drawer", "put toys in drawer"]
    assert scripted.get_step_statuses() == ["COMPLETED"]


def test_a_compound_watch_with_an_unwitnessed_first_part_is_no_completion(models):
    scripted = MultiSceneStream(models, procedure=f"- {COMPOUND}")
    scripted.play_script("EEEEEiiiittEE")
    assert scripted.get_outcome() == ("END", False)
    assert scripted.get_step_statuses() == ["STARTED"]


def test_a_compound_step_takes_reports_of_its_parts_in_order(models):
    scripted = MultiSceneStream(models, procedure=f"- {COMPOUND}")
    statuses = []
    for report in ("put the toys in the drawer", "open the drawer", "place toys into drawer"):
        scripted.stream.report_action(Action.parse(report))
        statuses += scripted.get_step_statuses()
    assert statuses == ["READY", "STARTED", "COMPLETED"]


def test_an_action_that_two_watches_witness_counts_once(models):
    scripted = MultiSceneStream(models, "open drawer", COMPOUND, procedure="[open drawer, open drawer]")
    scripted.play_script("iiiittEE")
    assert (scripted.history, scripted.get_step_statuses()) == (["open drawer"], ["COMPLETED", "READY"])
