import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest

from statecast_engines.engine import l2_normalize
from statecast_engines.formats.next_state_file import AdapterShape, NextStateFile, ScoreWeights
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.anticipation.next_state import (
    EmbeddingTransform,
    build_history_matrix,
    embed_instructions,
)
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest import candidates
from statecast_streaming.runtime.next_state_service import NextStateService
from support.fakes import EMBEDDING_WIDTH, FAKE_ENCODER_NAME, FakeEncoder
from support.media import create_phase_image, encode_png, write_video

ENCODER = FakeEncoder()
# Embeddings of two scenes and of two instructions.
CURRENT_SCENE, OTHER_SCENE = l2_normalize(np.random.default_rng(0).normal(size=(2, EMBEDDING_WIDTH)))
OPEN_DRAWER, PEEL_PEAR = embed_instructions(["open the drawer", "peel a pear"], ENCODER.embed_text)


@pytest.fixture
def service():
    return NextStateService(ENCODER, None)


def rank_candidates(service, *candidates):
    request = api.RankCandidatesRequest(instruction="open the drawer", candidates=candidates)
    return service.rank_candidates([], CURRENT_SCENE, request).candidates


def create_embedding_candidate(embedding, candidate_id=""):
    return api.Candidate(id=candidate_id, embedding=api.Embedding(values=list(embedding)))


def create_image_candidate(letter):
    return api.Candidate(image=encode_png(create_phase_image(letter)))


def create_clip_candidate(path, codec="libx264"):
    """Write a clip of 12 frames, a third in each phase, to `path`."""
    images = [create_phase_image(letter, 128, 64) for letter in "iiiittttEEEE"]
    return api.Candidate(clip=write_video(path, images, 4, codec).read_bytes())


def create_oversized_png():
    content = encode_png(create_phase_image("i"))
    header = b"IHDR" + struct.pack(">II", 12000, 12000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def test_the_best_candidate_shows_the_instruction_in_the_same_scene(service):
    ranked = rank_candidates(
        service,
        create_embedding_candidate(OTHER_SCENE + OPEN_DRAWER, "other scene"),
        create_embedding_candidate(CURRENT_SCENE + PEEL_PEAR, "other step"),
        create_embedding_candidate(CURRENT_SCENE + OPEN_DRAWER, "correct"),
    )
    expected_order = [("correct", 2), ("other scene", 0), ("other step", 1)]
    assert [(candidate.id, candidate.index) for candidate in ranked] == expected_order
    correct_embedding = l2_normalize(CURRENT_SCENE + OPEN_DRAWER)
    assert ranked[0].text == pytest.approx(correct_embedding @ OPEN_DRAWER, abs=1e-5)
    assert ranked[0].continuity == pytest.approx(correct_embedding @ CURRENT_SCENE, abs=1e-5)


def test_agreement_measures_only_the_predicted_change(service):
    request = api.PredictNextStateRequest(instruction="open the drawer")
    prediction = service.predict_next_state([OTHER_SCENE], CURRENT_SCENE, request)
    assert (prediction.method, prediction.history_length) == ("text plus continuity", 0)

    def score_change(change):
        embedding = l2_normalize(CURRENT_SCENE + change)
        return service.score_live_view(embedding, api.ScoreLiveViewRequest(prediction=prediction))

    completed_score = score_change(0.3 * OPEN_DRAWER)
    reversed_score = score_change(-0.3 * OPEN_DRAWER)
    assert (completed_score.agreement, reversed_score.agreement) == pytest.approx((1, -1), abs=1e-3)
    assert abs(score_change(0.001 * OPEN_DRAWER).agreement) < 0.05
    assert abs(score_change(0.3 * PEEL_PEAR).agreement) < 0.5
    assert completed_score.similarity > completed_score.similarity_before > reversed_score.similarity


@pytest.mark.parametrize(("file_name", "codec"), [("a.mp4", "libx264"), ("a.mov", "mpeg4"), ("a.webm", "libvpx")])
def test_a_clip_embedding_is_the_mean_of_one_frame_from_each_third(service, tmp_path, file_name, codec):
    image_embeddings = [
        rank_candidates(service, create_image_candidate(letter))[0].embedding.values for letter in "itE"
    ]
    (ranked_clip,) = rank_candidates(service, create_clip_candidate(tmp_path / file_name, codec))
    assert ranked_clip.embedding.values == pytest.approx(l2_normalize(np.mean(image_embeddings, 0)), abs=0.01)
    (ranked_embedding,) = rank_candidates(service, api.Candidate(embedding=ranked_clip.embedding))
    assert ranked_embedding.score == pytest.approx(ranked_clip.score, abs=1e-5)


def test_a_playlist_is_never_followed(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_clip_candidate(tmp_path / "private.ts")
    playlists = (
        "ffconcat version 1.0\nfile private.ts\n",
        f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{tmp_path}/private.ts\n#EXT-X-ENDLIST\n",
    )
    for playlist in playlists:
        with pytest.raises(InvalidInput, match="is not MP4"):
            rank_candidates(service, api.Candidate(clip=playlist.encode()))


@pytest.mark.parametrize(
    ("limit_name", "limit", "expected_message"),
    [("MAX_CLIP_FRAME_COUNT", 11, "at most 11 frames"), ("MAX_DECODED_PIXEL_COUNT", 9999, "over")],
)
def test_a_clip_over_a_decoding_limit_is_refused(service, tmp_path, monkeypatch, limit_name, limit, expected_message):
    monkeypatch.setattr(candidates, limit_name, limit)
    with pytest.raises(InvalidInput, match=expected_message):
        rank_candidates(service, create_clip_candidate(tmp_path / "a.mp4"))


def test_the_decoder_refuses_oversized_frames(service, tmp_path, monkeypatch):
    monkeypatch.setitem(candidates.DECODER_OPTIONS, "max_pixels", "1000")
    with pytest.raises(InvalidInput, match="pixels a frame"):
        rank_candidates(service, create_clip_candidate(tmp_path / "a.mp4"))


@pytest.mark.parametrize(
    ("invalid_candidates", "expected_message"),
    [
        ([], "give 1 to 1024"),
        ([create_embedding_candidate(CURRENT_SCENE)] * 1025, "give 1 to 1024"),
        ([api.Candidate(image=b"")] * 33, "at most 32 images"),
        ([create_embedding_candidate(CURRENT_SCENE), api.Candidate()], "candidate 1: give an image"),
        ([create_embedding_candidate(CURRENT_SCENE, "x" * 201)], "an id takes"),
        ([create_embedding_candidate(CURRENT_SCENE[1:])], "has 31 numbers"),
        ([create_embedding_candidate(CURRENT_SCENE * np.nan)], "finite"),
        ([create_embedding_candidate(CURRENT_SCENE * 0)], "not all zero"),
        ([api.Candidate(image=create_oversized_png())], "pixels"),
        ([api.Candidate(clip=b"")], "damaged"),
        ([api.Candidate(clip=encode_png(create_phase_image("i")))], "is not MP4"),
    ],
)
def test_invalid_candidates_are_refused(service, invalid_candidates, expected_message):
    with pytest.raises(InvalidInput, match=expected_message):
        rank_candidates(service, *invalid_candidates)


@pytest.mark.parametrize("instruction", ["", " \n", "x" * 1001])
def test_invalid_instructions_are_refused(service, instruction):
    with pytest.raises(InvalidInput, match="1 to 1000 characters"):
        service.predict_next_state([], CURRENT_SCENE, api.PredictNextStateRequest(instruction=instruction))


@pytest.mark.parametrize(
    ("altered_fields", "expected_message"),
    [
        ({"encoder": "other"}, f"from {FAKE_ENCODER_NAME}"),
        ({"anchor": []}, "0 numbers"),
        ({"embedding": [np.inf] * EMBEDDING_WIDTH}, "finite"),
    ],
)
def test_an_altered_prediction_is_refused(service, altered_fields, expected_message):
    valid_fields = {"encoder": ENCODER.name, "anchor": CURRENT_SCENE, "embedding": OPEN_DRAWER}
    request = api.ScoreLiveViewRequest(prediction=api.Prediction(**valid_fields | altered_fields))
    with pytest.raises(InvalidInput, match=expected_message):
        service.score_live_view(CURRENT_SCENE, request)


@pytest.mark.parametrize(
    ("altered_fields", "expected_message"),
    [({"encoder": "other"}, "features of other"), ({"uses_encoder_features": False}, "precomputed")],
)
def test_a_model_for_other_features_is_refused(tmp_path, altered_fields, expected_message):
    model_file = NextStateFile(ENCODER.name, True, AdapterShape(EMBEDDING_WIDTH), ScoreWeights(1, 1, 1), {})
    (tmp_path / "model").write_bytes(replace(model_file, **altered_fields).to_bytes())
    with pytest.raises(InvalidInput, match=expected_message):
        NextStateService(ENCODER, tmp_path / "model")


def test_the_embedding_transform_round_trips_a_prediction():
    whitening = np.random.default_rng(0).normal(size=(EMBEDDING_WIDTH, EMBEDDING_WIDTH)).astype(np.float32)
    identity = EmbeddingTransform.create_identity(EMBEDDING_WIDTH)
    transform = replace(identity, centre=0.8 * OTHER_SCENE, whitening=whitening)
    assert transform.transform(transform.inverse_transform(OPEN_DRAWER)) == pytest.approx(OPEN_DRAWER, abs=1e-4)


def test_the_history_is_the_last_five_steps_newest_first():
    assert build_history_matrix(list(np.eye(7)), 7).argmax(1).tolist() == [6, 5, 4, 3, 2]
    assert build_history_matrix([CURRENT_SCENE], EMBEDDING_WIDTH).any(1).tolist() == [True, False, False, False, False]


def test_only_a_plain_change_gets_the_direction_between_its_states():
    free_texts = ["stir", "Use a butter knife to scoop nut butter from the jar", "x " * 200]
    embeddings = embed_instructions(["open drawer", "close drawer", *free_texts], ENCODER.embed_text)
    assert embeddings[0] @ embeddings[1] < -0.25
    assert embeddings[2:] == pytest.approx(ENCODER.embed_text(free_texts), abs=1e-6)
