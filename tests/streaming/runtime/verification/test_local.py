"""The local verifier's rules, with the shipped head and scripted networks."""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from statecast_engines.clips import VideoFeatures
from statecast_engines.engine import EngineError, l2_normalize
from statecast_engines.formats.safetensors_file import FormatError
from statecast_engines.pictures import Features, Grid, Layouts
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.phases import END, INITIAL
from statecast_streaming.core.states.query import WatchQuery
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.verification.messages import Question
from statecast_streaming.runtime.verification.judgement import MAX_NOT_DONE_END_PROBABILITY
from statecast_streaming.runtime.verification.local.action_classes import ActionClass, classify_action
from statecast_streaming.runtime.verification.local.evidence import EvidenceExtractor
from statecast_streaming.runtime.verification.local.head import VerifierHead
from statecast_streaming.runtime.verification.local.verdicts import VerdictModel
from statecast_streaming.runtime.verification.local.verifier import (
    SHIPPED_HEAD_PATH,
    LocalVerifier,
    load_shipped_state_model,
)
from statecast_streaming.runtime.verification.local.windows import WindowEncoders
from statecast_streaming.runtime.verification.verifier import VerifierError
from support.jpeg_frames import render_frames

HEAD = VerifierHead.from_bytes(SHIPPED_HEAD_PATH.read_bytes())
GRID = Grid(12, 12)
MOVING_FRAMES = render_frames(range(0, 140, 20))
PUTTING_INTO_TEMPLATE = 106
TAKING_OUT_TEMPLATE = 148


class ScriptedVideoModel:
    """Sees the action of one template, with an average embedding plus the next of `embedding_shifts`, if any."""

    def __init__(self):
        self.template_index = PUTTING_INTO_TEMPLATE
        self.call_count = 0
        self.error = None
        self.embedding_shifts = iter(())

    def encode_clip(self, clip):
        assert clip.shape == (8, 160, 160, 3)
        self.call_count += 1
        if self.error:
            raise self.error
        logits = np.zeros(174, np.float32)
        logits[self.template_index] = 12
        embedding, last_difference = np.split(HEAD.file.arrays["clip_mean"], 2)
        embedding = embedding + next(self.embedding_shifts, 0)
        return VideoFeatures(logits, embedding, np.outer(np.arange(4), last_difference))


@pytest.fixture
def video_model():
    return ScriptedVideoModel()


@pytest.fixture(scope="module")
def state_model():
    return load_shipped_state_model()


@pytest.fixture
def verifier(video_model, state_model):
    """Every image shows a cup, and every other noun is unrelated to that."""
    cup = HEAD.get_noun_vectors()["cup"]
    embedding = l2_normalize(HEAD.file.arrays["object_mean"] + cup / 4)
    patches = np.tile(embedding, (GRID.columns * GRID.rows, 1))
    features = Features(embedding, patches, patches, GRID)
    encoders = WindowEncoders(
        video_model.encode_clip, lambda _: features, Layouts(16, (GRID,)), state_model.patch_probes
    )
    extractor = EvidenceExtractor(state_model, lambda phrases: np.tile(-cup, (len(phrases), 1)), {"cup": cup})
    return LocalVerifier(encoders, extractor, VerdictModel(HEAD, extractor), ExitStack())


def create_question(text, **fields):
    return Question(text, Change.parse(text), **fields)


def verify_text(verifier, text, frames=MOVING_FRAMES, **fields):
    (verdict,) = verifier.verify(frames, [create_question(text, **fields)])
    assert sum(verdict.probabilities) == pytest.approx(1)
    return verdict


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("shut the fridge", ActionClass.CLOSE),
        ("put the lid on the pot", ActionClass.CLOSE),
        ("put the lid on the table", ActionClass.PUT_ON),
        ("take the lid off the pot", ActionClass.OPEN),
        ("place the cup inside the sink", ActionClass.PUT_IN),
        ("put the cup in front of the box", ActionClass.PUT_ON),
        ("take the cup out of the sink", ActionClass.TAKE),
        ("pick up the cup", ActionClass.PICK_UP),
        ("move the cup to the left", ActionClass.MOVE),
        ("pour water into the cup", ActionClass.POUR),
        ("turn on the lamp", ActionClass.OTHER),
        ("slice the onion", ActionClass.OTHER),
    ],
)
def test_instructions_are_classified_by_their_motion(text, expected):
    assert classify_action(Change.parse(text)) == expected


def test_end_needs_the_right_action_and_the_right_object(verifier, video_model):
    assert verify_text(verifier, "put the cup in the cup").probabilities[END] > 0.5
    assert verify_text(verifier, "put the trumpet in the cup").probabilities[END] < 0.5
    video_model.template_index = TAKING_OUT_TEMPLATE
    assert verify_text(verifier, "put the cup in the cup").probabilities[END] < 0.5


@pytest.mark.parametrize("text", ["open the trumpet", "put the trumpet in the cup", "turn on the trumpet"])
def test_preparation_embeds_exactly_the_phrases_that_a_verdict_needs(verifier, monkeypatch, text):
    embed_text = Mock(wraps=verifier._extractor._embed_text)
    monkeypatch.setattr(verifier._extractor, "_embed_text", embed_text)
    verifier.prepare_changes([Change.parse(text)])
    verify_text(verifier, text)
    prepared_phrases, *requests = (call.args[0] for call in embed_text.call_args_list)
    assert set(prepared_phrases) == {phrase for phrases in requests for phrase in phrases}


def test_questions_about_one_region_share_one_run_of_the_video_model(verifier, video_model):
    questions = [create_question(text) for text in ("open the drawer", "pick up the cup", "wipe the cup")]
    verifier.verify(MOVING_FRAMES, [*questions, create_question("pick up the cup", region=(0, 0, 0.6, 0.6))])
    assert video_model.call_count == 2


def test_a_still_frame_shows_no_placement_and_needs_no_video_model(verifier, video_model):
    probabilities = verify_text(verifier, "put the cup in the sink", MOVING_FRAMES[:1]).probabilities
    assert 0.35 < probabilities[END] < 0.5 < probabilities[INITIAL]
    assert video_model.call_count == 0


@pytest.mark.parametrize(
    ("text", "expected_part_count"),
    [("pick up the cup and put it in the sink", 2), ("open the drawer and put the cup in it", 1)],
)
def test_only_taking_an_object_is_implied_by_the_next_part(verifier, text, expected_part_count):
    assert verify_text(verifier, text).part_count == expected_part_count


@pytest.mark.parametrize("text", ["melt the butter", "empty the cup", "push the cup to the left", "fold the shirt"])
@pytest.mark.parametrize(("end_probability", "is_end"), [(0.65, False), (0.75, True)])
def test_an_unknown_verb_is_left_to_the_estimator_and_not_confirmed(verifier, text, end_probability, is_end):
    estimate = (0, 1 - end_probability, 0, end_probability)
    verdict = verify_text(verifier, text, estimator_probabilities=estimate)
    assert (verdict.probabilities[END] > 0.5, verdict.is_independent) == (is_end, False)


@pytest.mark.parametrize("text", ["press the button", "push the cup to the left"])
def test_missing_an_unknown_verb_is_no_evidence_that_it_is_not_done(verifier, text):
    assert MAX_NOT_DONE_END_PROBABILITY < verify_text(verifier, text).probabilities[END] < 0.5


def test_a_taught_change_that_the_video_model_misses_still_ends_but_is_not_confirmed(verifier, video_model):
    video_model.template_index = TAKING_OUT_TEMPLATE
    verdict = verify_text(
        verifier, "put the cup in the cup", estimator_probabilities=(0, 0.25, 0, 0.75), is_taught=True
    )
    assert (verdict.probabilities[END] > 0.5, verdict.is_independent) == (True, False)


def test_an_engine_failure_is_a_verifier_error(verifier, video_model):
    video_model.error = EngineError("the worker died")
    with pytest.raises(VerifierError, match="the worker died"):
        verify_text(verifier, "pick up the cup")


def test_a_head_with_a_wrong_array_is_refused():
    arrays = HEAD.file.arrays | {"finish_clip_weights": np.zeros(3, np.float32)}
    with pytest.raises(FormatError, match="finish_clip_weights"):
        VerifierHead.from_bytes(replace(HEAD.file, arrays=arrays).to_bytes())


def teach_verifier(verifier, text):
    change = Change.parse(text)
    cup = HEAD.get_noun_vectors()["cup"]
    query = WatchQuery.from_text_vectors(change, np.tile(cup, (4, 1)).T)
    return verifier.teach_change(WatchSpec(text, change, change.build_descriptions(), query), [MOVING_FRAMES])


def test_a_taught_verifier_prefers_a_clip_like_the_whole_demonstration_to_one_like_its_half(verifier, video_model):
    end_probabilities = []
    for whole_shift in (0.01, -0.01):
        video_model.embedding_shifts = iter((whole_shift, -whole_shift, 0.01))
        verdict = verify_text(teach_verifier(verifier, "put cup in box"), "put cup in box")
        end_probabilities.append(verdict.probabilities[END])
    assert end_probabilities[0] > 0.5 > end_probabilities[1]


def test_a_taught_verifier_does_not_confirm_a_still_window(verifier, video_model):
    taught_verifier = teach_verifier(verifier, "put cup in box")
    video_model.call_count = 0
    assert not verify_text(taught_verifier, "put cup in box", render_frames([0] * 8)).is_independent
    assert video_model.call_count == 0
