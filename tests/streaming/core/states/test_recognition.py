"""A script has a letter for each frame: `s` shut, `o` open, `a` an arm over the shut drawer, `x` another room."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from statecast_engines.engine import l2_normalize
from statecast_engines.formats.state_file import SHARED_OUTPUT_COUNT
from statecast_engines.pictures import Grid
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.frame_features import ARM_PROBE_INDEX, PROBE_NAMES, FrameFeatures
from statecast_streaming.core.states.model_input import PATCH_SCORE_DELTA_CHANNELS
from statecast_streaming.core.states.phases import END, INITIAL
from statecast_streaming.core.states.query import QueryScore, WatchQuery
from statecast_streaming.core.states.recognition import ActionRecogniser, RecognitionResult, StateLabel, infer_verb

GRID = Grid(8, 6)
DRAWER_PATCHES = [18, 19, 20, 21, 26, 27, 28, 29]
NOUNS = ("door", "drawer", "towel")


class ProbeNetwork:
    """Predicts END when any patch's state probe has increased, even if that patch shows an arm."""

    def run_batch(self, inputs, *, use_all_cores=False):
        patches, _, _, cache_entries = inputs
        is_done = patches[..., PATCH_SCORE_DELTA_CHANNELS][..., QueryScore.AXIS_STATE].max(1) > 1
        logits = 5 * np.eye(SHARED_OUTPUT_COUNT, dtype=np.float32)[np.where(is_done, END, INITIAL)]
        return [logits, np.ones(patches.shape[:2], np.float32), cache_entries[:, :, 0]]


@cache
def create_frame_features(letter):
    room_seed = 1 if letter == "x" else 0
    patch_descriptors = l2_normalize(np.random.default_rng(room_seed).normal(size=(48, 512)))
    patch_descriptors[DRAWER_PATCHES] = l2_normalize(np.random.default_rng(ord(letter)).normal(size=(8, 512)))
    patch_embeddings = np.zeros((48, 3), np.float32)
    patch_embeddings[DRAWER_PATCHES, NOUNS.index("drawer")] = 0.1
    probe_scores = np.zeros((48, len(PROBE_NAMES)), np.float32)
    probe_scores[:, ARM_PROBE_INDEX] = -3
    probe_scores[DRAWER_PATCHES, ARM_PROBE_INDEX] = 4 if letter == "a" else -3
    probe_scores[DRAWER_PATCHES, PROBE_NAMES.index("open state")] = 0 if letter == "s" else 2
    return FrameFeatures(GRID, l2_normalize(np.ones(3)), patch_embeddings, patch_descriptors, probe_scores)


@pytest.fixture
def estimator(models):
    vocabulary = {}
    for change in map(Change.parse, ("open door", "open drawer", "close door", "close drawer", "fold towel")):
        text_vectors = np.zeros((3, 4))
        text_vectors[NOUNS.index(change.noun), QueryScore.NOUN] = 1
        vocabulary[change] = WatchQuery.from_text_vectors(change, text_vectors)
    return replace(models.state_model, engine=ProbeNetwork(), vocabulary=vocabulary)


def recognise_script(estimator, script, frame_rate=4):
    recogniser = ActionRecogniser(estimator)
    combined_result = RecognitionResult([], [])
    for index, letter in enumerate(script):
        result = recogniser.process_frame_features(index / frame_rate, create_frame_features(letter))
        combined_result.watch_states.extend(result.watch_states)
        combined_result.actions.extend(result.actions)
    return combined_result


@pytest.mark.parametrize(
    ("pre_state", "post_state", "expected_verb"),
    [
        (StateLabel("turn on", False), StateLabel("turn on", True), "turn on"),
        (StateLabel("turn on", False), StateLabel("turn off", True), None),
        (StateLabel("take", True), StateLabel("take", True), None),
        (StateLabel("take", True), StateLabel("put", True), "put"),
        (StateLabel("fold", False), StateLabel("chop", True), "chop"),
    ],
)
def test_the_verb_follows_the_osca_rule(pre_state, post_state, expected_verb):
    assert infer_verb(pre_state, post_state) == expected_verb


@pytest.mark.parametrize("frame_rate", [1, 4, 10])
def test_a_stream_is_segmented_into_actions_with_objects_and_start_offsets(estimator, frame_rate):
    script = "s" * 3 * frame_rate + "o" * 15 * frame_rate + "s" * 8 * frame_rate
    actions = recognise_script(estimator, script, frame_rate).actions
    assert [action for action, _ in actions] == [("open", "drawer", "other"), ("close", "drawer", "other")]
    assert [start_offset for _, start_offset in actions] == pytest.approx([3, 18], abs=1)


def test_an_action_is_announced_as_transitioning_and_then_as_end_with_its_region(estimator):
    states = recognise_script(estimator, "s" * 8 + "o" * 16).watch_states
    expected = [(pb.PHASE_TRANSITIONING, False), (pb.PHASE_END, True)]
    assert [(state.phase, state.witnessed) for state in states] == expected
    assert 0.25 <= states[-1].region.left < states[-1].region.right <= 0.75


def test_a_change_that_is_undone_immediately_is_retracted(estimator):
    result = recognise_script(estimator, "s" * 8 + "o" * 6 + "s" * 20)
    assert [state.phase for state in result.watch_states] == [pb.PHASE_TRANSITIONING, pb.PHASE_UNKNOWN]
    assert result.actions == []


@pytest.mark.parametrize("script", ["s" * 8 + "a" * 30, "s" * 8 + "x" * 30, "o" * 100], ids=["arm", "room", "open"])
def test_an_arm_another_room_and_an_already_open_drawer_are_no_action(estimator, script):
    assert recognise_script(estimator, script) == ([], [])


def test_a_change_is_recognised_after_the_camera_moves_to_another_room(estimator):
    actions = recognise_script(estimator, "x" * 8 + "s" * 20 + "o" * 16).actions
    assert [action.verb for action, _ in actions] == ["open"]
