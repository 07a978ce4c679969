"""The shipped anticipator, called through `ActionHistory` as the server calls it."""

from dataclasses import replace

import numpy as np
import pytest

from statecast_engines.engine import l2_normalize
from statecast_engines.formats.anticipator_file import KINDS, MAX_HISTORY_LENGTH, AnticipatorFile, VisualProjection
from statecast_proto.durations import seconds_of
from statecast_streaming.core.anticipation.actions import API_KINDS, Action, ActionRecord, ActionSource
from statecast_streaming.core.anticipation.anticipator import Anticipator
from statecast_streaming.core.anticipation.history import ActionHistory
from statecast_streaming.settings import Settings

TEA_ROUTINE = ["switch on kettle", "pour water", "peel ginger", "cut ginger", "press ginger", "stir tea", "shake tin",
               "check colour", "pour water", "switch off kettle"]  # fmt: skip
UNKNOWN_WORD_ROUTINE = [
    f"{verb} {noun}" for verb in ("deburr", "zorch", "校准", "anodise", "qux") for noun in ("flange", "pcb7")
]


def create_reports(texts, start_offsets=None):
    if start_offsets is None:
        start_offsets = [None] * len(texts)
    return [
        ActionRecord(Action.parse(text, lenient=True), start_offset, start_offset or 0, ActionSource.REPORTED)
        for text, start_offset in zip(texts, start_offsets, strict=True)
    ]


def build_anticipation(anticipator, records):
    history = ActionHistory(anticipator)
    history.records.extend(records)
    return history.build_anticipation()


def get_kind_probability(anticipation, kind):
    return next(entry.probability for entry in anticipation.kinds if entry.kind == API_KINDS[kind])


def test_an_empty_history_gives_the_prior_and_is_flagged(models):
    prior = build_anticipation(models.anticipator, [])
    posterior = build_anticipation(models.anticipator, create_reports(["cut bread"], [7.0]))
    assert (prior.is_prior, prior.history_length, prior.HasField("last_action_offset")) == (True, 0, False)
    assert (posterior.is_prior, posterior.history_length, seconds_of(posterior.last_action_offset)) == (False, 1, 7)
    for anticipation in (prior, posterior):
        assert sum(entry.probability for entry in anticipation.kinds) == pytest.approx(1, abs=1e-3)
        assert (len(anticipation.kinds), len(anticipation.actions)) == (9, 5)
        assert all(action.verb and action.probability > 0 for action in anticipation.actions)
        for kind in KINDS:
            total = sum(action.probability for action in anticipation.actions if action.kind == API_KINDS[kind])
            assert total <= get_kind_probability(anticipation, kind) + 1e-3
        percentiles = anticipation.time_to_next
        assert 0 < seconds_of(percentiles.p10) < seconds_of(percentiles.p50) < seconds_of(percentiles.p90)


@pytest.mark.parametrize("routine", [TEA_ROUTINE, UNKNOWN_WORD_ROUTINE])
@pytest.mark.parametrize("round_count", [2, 30])
def test_a_routine_is_predicted_with_and_without_start_offsets(models, routine, round_count):
    durations = [3, 40, 8, 8, 20, 2, 12, 90, 5, 30]
    start_offsets = np.cumsum([0, *durations * (round_count + 1)])[:-1].tolist()
    timed_records = create_reports(routine * (round_count + 1), start_offsets)
    untimed_records = create_reports(routine * (round_count + 1))
    for index in range(round_count * len(routine), len(timed_records)):
        verb, noun, kind = timed_records[index].action
        untimed_anticipation = build_anticipation(models.anticipator, untimed_records[:index])
        timed_anticipation = build_anticipation(models.anticipator, timed_records[:index])
        for anticipation in (untimed_anticipation, timed_anticipation):
            assert anticipation.kinds[0].kind == API_KINDS[kind]
            assert (anticipation.actions[0].verb, anticipation.actions[0].noun) == (verb, noun)
        expected_gap = start_offsets[index] - start_offsets[index - 1]
        assert seconds_of(timed_anticipation.time_to_next.p50) == pytest.approx(expected_gap, rel=0.5)
        assert timed_anticipation.history_length == min(index, MAX_HISTORY_LENGTH)


def test_the_inverse_of_an_action_is_anticipated_for_any_object(models):
    after_tap = build_anticipation(models.anticipator, create_reports(["turn on tap", "wash bowl"]))
    after_leek = build_anticipation(models.anticipator, create_reports(["cut leek", "wash bowl"]))
    assert get_kind_probability(after_tap, "deactivate") > 3 * get_kind_probability(after_leek, "deactivate")
    anticipation = build_anticipation(models.anticipator, create_reports(["open autoclave", "take tray"]))
    assert ("close", "autoclave") in [(action.verb, action.noun) for action in anticipation.actions]


def test_words_with_similar_meanings_have_similar_embeddings(models):
    knife, blade, kettle = map(models.anticipator.featurizer.embedder.embed_phrase, ("knife", "blade", "kettle"))
    assert knife @ blade > 2 * knife @ kettle


def test_only_the_last_embedding_is_used_and_only_from_the_fitted_encoder(models):
    generator = np.random.default_rng(0)
    projection = VisualProjection("fitted", np.zeros(40), generator.normal(size=(40, 32)))
    file = replace(AnticipatorFile.from_bytes(Settings().anticipator_model.read_bytes()), visual_projection=projection)
    matching = Anticipator.from_file(file, models.anticipator.engine, "fitted")
    mismatched = Anticipator.from_file(file, models.anticipator.engine, "different")
    text_records = create_reports(TEA_ROUTINE[:3])
    video_records = [replace(record, mean_embedding=l2_normalize(generator.normal(size=40))) for record in text_records]

    with_video = build_anticipation(matching, video_records)
    without_video = build_anticipation(matching, text_records)
    assert with_video.used_video
    assert with_video.kinds != without_video.kinds
    assert build_anticipation(matching, text_records[:2] + video_records[2:]) == with_video
    assert build_anticipation(mismatched, video_records) == without_video
