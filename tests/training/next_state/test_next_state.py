"""The next-state adapter: its dataset, training, evaluation and serving."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from drawers import DISABLED_PROGRESS
from statecast.main import app
from statecast_engines.engine import l2_normalize
from statecast_engines.formats.next_state_file import AdapterShape, NextStateFile, ScoreWeights
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.anticipation.next_state import EmbeddingTransform, NextStatePredictor
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.next_state_service import NextStateService, compile_adapter
from statecast_training.next_state.agreement import evaluate_agreement
from statecast_training.next_state.corpus import Corpus, Split, Step, Transition
from statecast_training.next_state.dataset import encode_video_seconds, read_corpus
from statecast_training.next_state.evaluate import evaluate_ablations, evaluate_next_state
from statecast_training.next_state.fit import AdapterTrainingConfig, fit_next_state
from statecast_training.next_state.ranking import NegativeType, Ranking, predict_transitions
from support.fakes import EMBEDDING_WIDTH, FakeEncoder
from support.media import create_phase_image, write_video

ENCODER = FakeEncoder()
SHORT_TRAINING_CONFIG = AdapterTrainingConfig(step_count=60)
INSTRUCTIONS = [f"do job number {index}" for index in range(6)]
HEADER = "video,start,end,text,split\n"


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """Each second's features are the sum of a vector for its video, one for its step, and noise. Steps are shuffled."""
    directory = tmp_path_factory.mktemp("dataset")
    (directory / "features").mkdir()
    rng = np.random.default_rng(0)
    step_vectors = rng.normal(size=(len(INSTRUCTIONS), EMBEDDING_WIDTH))
    lines = []
    for video_index, split in enumerate(["train"] * 40 + ["val"] * 6 + ["test"] * 8):
        step_order = rng.permutation(len(INSTRUCTIONS))
        video_vector = rng.normal(size=EMBEDDING_WIDTH)
        noise = rng.normal(size=(18, EMBEDDING_WIDTH))
        np.save(
            directory / "features" / str(video_index), video_vector + step_vectors[step_order].repeat(3, axis=0) + noise
        )
        for index, step_index in enumerate(step_order):
            lines.append(f"{video_index},{3 * index},{3 * index + 3},{INSTRUCTIONS[step_index]},{split}\n")
    (directory / "steps.csv").write_text(HEADER + "".join(lines))
    return directory


@pytest.fixture(scope="module")
def corpus(dataset_directory):
    return read_corpus(dataset_directory, ENCODER, DISABLED_PROGRESS)


@pytest.fixture(scope="module")
def training_result(corpus):
    return fit_next_state(corpus, SHORT_TRAINING_CONFIG, DISABLED_PROGRESS)


@pytest.fixture(scope="module")
def adapter_file(training_result):
    """Marked as using encoder features, so that it can be served and all tests share one export."""
    file, _ = training_result
    return replace(file, uses_encoder_features=True)


@pytest.mark.slow
def test_adapter_outperforms_each_signal_alone_and_their_sum(corpus, adapter_file):
    summary, tables = evaluate_next_state(corpus, NextStateFile.from_bytes(adapter_file.to_bytes()))
    *baseline_accuracies, adapter_accuracy = (metrics["accuracy"] for metrics in tables["methods"].values())
    assert summary["accuracy"] == adapter_accuracy > max(85, *baseline_accuracies)
    text_metrics = tables["signals"]["A: text"]
    assert text_metrics["state"] > text_metrics["identity"]
    continuity_metrics = tables["signals"]["B: continuity"]
    assert continuity_metrics["identity"] > continuity_metrics["state"]


@pytest.mark.slow
def test_exported_adapter_matches_the_eager_one(corpus, training_result, adapter_file):
    _, eager_predictor = training_result
    transitions = [*corpus.test.transitions, replace(corpus.test.transitions[0], history=())]
    instructions = corpus.get_instruction_embeddings(transitions)
    expected = predict_transitions(eager_predictor, instructions, transitions)
    actual = predict_transitions(compile_adapter(adapter_file), instructions, transitions)
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_training_does_not_depend_on_the_test_split(corpus, adapter_file):
    file, _ = fit_next_state(replace(corpus, test=Split([], [])), SHORT_TRAINING_CONFIG, DISABLED_PROGRESS)
    assert replace(file, uses_encoder_features=True).to_bytes() == adapter_file.to_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("history_length", [0, 2])
def test_adapter_ignores_history_beyond_the_length_in_its_shape(corpus, history_length):
    config = AdapterTrainingConfig(step_count=20, shape=AdapterShape(0, history=history_length))
    _, predictor = fit_next_state(corpus, config, DISABLED_PROGRESS)
    transition = corpus.test.transitions[4]
    transitions = [replace(transition, history=transition.history[5 - length :]) for length in (5, 2, 1)]
    instructions = corpus.get_instruction_embeddings(transitions)
    from_five_steps, from_two_steps, from_one_step = predict_transitions(predictor, instructions, transitions)
    assert np.allclose(from_five_steps, from_two_steps, atol=1e-6)
    assert np.allclose(from_two_steps, from_one_step, atol=1e-6) == (history_length == 0)


@pytest.mark.slow
def test_every_ablation_is_trained_and_evaluated(corpus, monkeypatch):
    config = AdapterTrainingConfig(step_count=20)
    monkeypatch.setattr("statecast_training.next_state.evaluate.AdapterTrainingConfig", lambda: config)
    tables = evaluate_ablations(corpus, DISABLED_PROGRESS)
    assert len(tables["design"]) == 4
    assert list(tables["history"]) == list("012345")
    assert all(metrics["accuracy"] > 50 for table in tables.values() for metrics in table.values())


@pytest.mark.slow
def test_trained_file_can_be_served(corpus, adapter_file, tmp_path):
    (tmp_path / "model").write_bytes(adapter_file.to_bytes())
    service = NextStateService(ENCODER, tmp_path / "model")
    query = corpus.test.sample_queries()[2]
    transition = query.transition
    history = [step.embedding for step in transition.history]
    anchor = transition.anchor.embedding

    predict_request = api.PredictNextStateRequest(instruction=transition.instruction)
    prediction = service.predict_next_state(history, anchor, predict_request)
    assert prediction.method == "adapter"
    assert prediction.history_length == 3

    candidates = [api.Candidate(embedding=api.Embedding(values=step.embedding)) for step in query.candidates[::-1]]
    rank_request = api.RankCandidatesRequest(instruction=transition.instruction, candidates=candidates)
    best_candidate = service.rank_candidates(history, anchor, rank_request).candidates[0]
    assert best_candidate.index == 9

    score = service.score_live_view(transition.answer.embedding, api.ScoreLiveViewRequest(prediction=prediction))
    assert score.similarity == pytest.approx(best_candidate.prediction, abs=1e-4)


def test_queries_have_three_negatives_of_each_type(corpus):
    for query in corpus.test.sample_queries():
        answer = query.transition.answer
        matches = [(step.video == answer.video, step.state == answer.state) for step in query.candidates[1:]]
        assert matches == [(True, False)] * 3 + [(False, True)] * 3 + [(False, False)] * 3
        assert len(set(query.candidates) & set(corpus.test.steps) - {query.transition.anchor}) == 10


def test_metrics_count_ties_as_errors_and_ignore_padding():
    margins = np.array([[1, 1, 1], [0, 1, -1], [1, 1, -1], [1, -1, 1]], np.float32)[..., None] * np.ones(3)
    full_row = [NegativeType.WRONG_STATE, NegativeType.WRONG_IDENTITY, NegativeType.EASY]
    padded_row = [NegativeType.WRONG_STATE, NegativeType.EASY, NegativeType.PADDING]
    ranking = Ranking(margins, np.array([full_row, full_row, padded_row, full_row]))
    metrics = ranking.compute_metrics(ScoreWeights(1, 0, 0))
    assert metrics == {"accuracy": 50, "mean_rank": 1.75, "state": 75, "identity": 66.7}


def test_agreement_is_evaluated_against_each_type_of_negative():
    rng = np.random.default_rng(0)
    steps = []
    transitions = []
    for change in ("open drawer", "slice pear"):
        initial_embedding = l2_normalize(rng.normal(size=EMBEDDING_WIDTH))
        final_embedding = initial_embedding + 0.5 * ENCODER.embed_text([change])[0]
        embeddings = {"before": initial_embedding, "reaching": initial_embedding, change: final_embedding}
        steps += [Step(change, change, state, embedding[None]) for state, embedding in embeddings.items()]
        transitions.append(Transition(change, anchor=steps[-3], answer=steps[-1]))
    split = Split(steps, transitions)
    corpus = Corpus(split, split, split, encoder_name="", uses_encoder_features=True, embed_text=ENCODER.embed_text)
    predictor = NextStatePredictor(EmbeddingTransform.create_identity(EMBEDDING_WIDTH), ScoreWeights(1, 1, 0))
    metrics = evaluate_agreement(predictor, corpus, split.sample_queries())
    assert [metrics[name] for name in ("not_yet_done", "opposite_asked", "other_asked")] == [100] * 3


@pytest.mark.slow
def test_video_files_are_split_trained_on_and_evaluated(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("statecast_engines.loading.engine_selection.open_encoder", lambda *_: ENCODER)
    lines = []
    for video_index in range(3):
        images = [create_phase_image(letter, 128, 64) + 3 * video_index for letter in "iittEE"]
        write_video(tmp_path / f"{video_index}.mp4", images, 1)
        for index, instruction in enumerate(INSTRUCTIONS[:3]):
            lines.append(f"{video_index}.mp4;{2 * index};{2 * index + 2};{instruction}\r\n")
    (tmp_path / "steps.csv").write_text("\ufeffVideo;Start;End;Text\r\n" + "".join(reversed(lines)))
    model_path = tmp_path / "model.safetensors"
    runner = CliRunner()
    assert runner.invoke(app, ["train", "next-state", str(tmp_path), "--output", str(model_path)]).exit_code == 0
    assert NextStateFile.from_bytes(model_path.read_bytes()).uses_encoder_features
    monkeypatch.setattr(ENCODER, "encode_images", None)  # The second run must find every video in the cache.
    metrics = json.loads(runner.invoke(app, ["eval", "next-state", str(tmp_path), "--json"]).stdout)
    assert (metrics["method"], metrics["queries"], metrics["identity"]) == ("text plus continuity", 2, None)
    assert encode_video_seconds(tmp_path / "0.mp4", ENCODER).shape == (6, EMBEDDING_WIDTH)


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("steps.csv", HEADER + "0,3,2,stir,train", "line 2: start"),
        ("steps.csv", HEADER + "0,0,2,,train", "line 2: text is empty"),
        ("steps.csv", HEADER + "0,0,2,stir,dev", "line 2: split is 'dev'"),
        ("steps.csv", HEADER + "0,0,2,stir,train\n0,2,4,mix,test", "line 3: 0 is in both"),
        ("steps.csv", HEADER + "0,0,2000,stir,train", "line 2: .* lasts 18 s"),
        ("steps.csv", HEADER + "0,0,2,stir,train", "two steps or more"),
        ("steps.csv", HEADER + "0,0,2,stir,train\n0,2,4,mix,train", "train and val"),
        ("features/0.npy", "not an array", "cannot read"),
        ("queries.csv", "anchor,answer,wrong_state,wrong_identity,easy\n0,1,999,,", "line 2: wrong_state"),
        ("queries.csv", "anchor,answer,wrong_state,wrong_identity,easy\n0,2,3,,", "line 2: give one answer"),
    ],
)
def test_invalid_data_is_reported_with_its_cause(dataset_directory, tmp_path, file_name, content, message):
    shutil.copytree(dataset_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / file_name).write_text(content)
    with pytest.raises(InvalidInput, match=message):
        fit_next_state(read_corpus(tmp_path, ENCODER, DISABLED_PROGRESS), SHORT_TRAINING_CONFIG, DISABLED_PROGRESS)
