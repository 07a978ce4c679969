"""Implements PredictNextState, RankCandidates and ScoreLiveView, and loads the next-state adapter."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from statecast_engines.encoder import Encoder
from statecast_engines.engine import Float32Array, l2_normalize
from statecast_engines.formats.next_state_file import MAX_HISTORY_LENGTH, NextStateFile
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.anticipation.next_state import (
    BASELINE_WEIGHTS,
    EmbeddingTransform,
    NextStatePredictor,
    build_history_matrix,
    embed_instructions,
)
from statecast_streaming.core.language import MAX_TEXT_LENGTH
from statecast_streaming.core.language.parser import check_free_text
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.candidates import CandidateEncoder, parse_embedding
from statecast_streaming.runtime.compilation import compile_graph
from statecast_streaming.settings import WEIGHTS_DIRECTORY
from statecast_streaming.storage.model_files import read_model_file

SHIPPED_ADAPTER_PATH = WEIGHTS_DIRECTORY / "next_state.safetensors"
MAX_INSTRUCTION_LENGTH = 1000


class NextStateService:
    """Predicts the embedding of the scene after an instruction. Methods block, and threads may share an instance.

    Their inputs come from `Stream.get_context_embeddings`: `action_embeddings` are the mean embeddings of earlier
    actions, oldest first, and `current_embedding` is the mean over the last second.
    """

    def __init__(self, encoder: Encoder, adapter_path: Path | None) -> None:
        self._encoder = encoder
        self._adapter_file = load_adapter_file(adapter_path, encoder.name, uses_encoder_features=True)
        self._compilation_lock = threading.Lock()
        self._predictor: NextStatePredictor | None = None
        # Scoring needs no network, so it has a predictor of its own and never waits for an export.
        self._scorer: NextStatePredictor | None = None
        if file := self._adapter_file:
            self._scorer = NextStatePredictor(EmbeddingTransform.from_arrays(file.arrays), file.weights)

    def predict_next_state(
        self,
        action_embeddings: Sequence[Float32Array],
        current_embedding: Float32Array,
        request: api.PredictNextStateRequest,
    ) -> api.Prediction:
        """Return the predicted embedding, and the anchor that `score_live_view` compares against."""
        anchor = l2_normalize(current_embedding)
        instruction = normalize_instruction(request.instruction)
        _, predicted_embedding = self._predict_embedding(action_embeddings, anchor, instruction)
        adapter_history_length = self._adapter_file.shape.history if self._adapter_file else 0
        return api.Prediction(
            instruction=request.instruction,
            embedding=predicted_embedding.tolist(),
            anchor=anchor.tolist(),
            encoder=self._encoder.name,
            method=self._get_predictor(len(anchor)).method,
            history_length=min(len(action_embeddings), MAX_HISTORY_LENGTH, adapter_history_length),
        )

    def rank_candidates(
        self,
        action_embeddings: Sequence[Float32Array],
        current_embedding: Float32Array,
        request: api.RankCandidatesRequest,
    ) -> api.RankCandidatesResponse:
        """Return the request's candidates by descending score. Ties keep the request's order."""
        anchor = l2_normalize(current_embedding)
        instruction = normalize_instruction(request.instruction)
        predictor = self._get_predictor(len(anchor))
        candidate_encoder = CandidateEncoder(self._encoder, len(anchor), MAX_TEXT_LENGTH)
        embeddings = candidate_encoder.compute_embeddings(request.candidates)
        text_embedding, predicted_embedding = self._predict_embedding(action_embeddings, anchor, instruction)
        signals = predictor.compute_signals(text_embedding, anchor, predicted_embedding, embeddings)
        scores = predictor.compute_scores(signals)
        text_signals, continuity_signals, prediction_signals = signals.T
        candidates = [
            api.RankedCandidate(
                id=request.candidates[index].id,
                index=index,
                score=scores[index],
                text=text_signals[index],
                continuity=continuity_signals[index],
                prediction=prediction_signals[index],
                embedding=api.Embedding(values=embeddings[index].tolist()),
            )
            for index in np.argsort(-scores, kind="stable").tolist()
        ]
        return api.RankCandidatesResponse(candidates=candidates, method=predictor.method)

    def score_live_view(
        self, current_embedding: Float32Array, request: api.ScoreLiveViewRequest
    ) -> api.ScoreLiveViewResponse:
        """Compare `current_embedding` with an earlier prediction. It runs no network."""
        if request.prediction.encoder != self._encoder.name:
            raise InvalidInput(f"give the prediction as PredictNextState gave it, from {self._encoder.name}")
        embedding = l2_normalize(current_embedding)
        channel_count = len(embedding)
        predicted_embedding = parse_embedding(request.prediction.embedding, channel_count, "the prediction's embedding")
        anchor = parse_embedding(request.prediction.anchor, channel_count, "the prediction's anchor")
        scorer = self._scorer or self._get_predictor(channel_count)
        return api.ScoreLiveViewResponse(
            similarity=float(scorer.compute_similarity(embedding, predicted_embedding)),
            similarity_before=float(scorer.compute_similarity(anchor, predicted_embedding)),
            agreement=float(scorer.compute_agreement(embedding, anchor, predicted_embedding)),
        )

    def _predict_embedding(
        self, action_embeddings: Sequence[Float32Array], anchor: Float32Array, instruction: str
    ) -> tuple[Float32Array, Float32Array]:
        """Return the instruction's text embedding, and the predicted image embedding."""
        text_embeddings = embed_instructions([instruction], self._encoder.embed_text)
        history = build_history_matrix(action_embeddings, len(anchor))
        predictor = self._get_predictor(len(anchor))
        return text_embeddings[0], predictor.predict_embeddings(text_embeddings, anchor[None], history[None])[0]

    def _get_predictor(self, channel_count: int) -> NextStatePredictor:
        """The adapter is compiled on first use, since most servers never need it."""
        with self._compilation_lock:
            if self._predictor is None:
                file = self._adapter_file
                self._predictor = compile_adapter(file) if file else create_sum_predictor(channel_count)
            return self._predictor


def load_adapter_file(path: Path | None, encoder_name: str, *, uses_encoder_features: bool) -> NextStateFile | None:
    """Return the adapter at `path`, raising `InvalidInput` if it was fitted for different features.

    With no `path`, return the shipped adapter, or None if it was fitted for different features.
    """
    if path is None and not SHIPPED_ADAPTER_PATH.exists():
        return None
    file = read_model_file(path or SHIPPED_ADAPTER_PATH, NextStateFile.from_bytes)
    if file.encoder == encoder_name and file.uses_encoder_features == uses_encoder_features:
        return file
    if path is None:
        return None
    actual = _describe_features(file.encoder, file.uses_encoder_features)
    expected = _describe_features(encoder_name, uses_encoder_features)
    raise InvalidInput(f"{path} was fitted for {actual}, not for {expected}")


def compile_adapter(file: NextStateFile) -> NextStatePredictor:
    """Return the predictor in `file`, compiled for one CPU thread."""
    return NextStatePredictor.from_file(file, compile_graph(file.export_onnx()))


def create_sum_predictor(channel_count: int) -> NextStatePredictor:
    """Return the untrained baseline, which adds the instruction's embedding to the image's."""
    return NextStatePredictor(EmbeddingTransform.create_identity(channel_count), BASELINE_WEIGHTS)


def normalize_instruction(text: str) -> str:
    """Return `text` with its whitespace collapsed. Raises `InvalidInput` if it is empty, too long or refused."""
    if not text.strip() or len(text) > MAX_INSTRUCTION_LENGTH:
        raise InvalidInput(f'an instruction has 1 to {MAX_INSTRUCTION_LENGTH} characters, such as "open the drawer"')
    check_free_text(text)
    return " ".join(text.split())


def _describe_features(encoder_name: str, uses_encoder_features: bool) -> str:
    if uses_encoder_features:
        return f"the features of {encoder_name}"
    return f"precomputed features, with text from {encoder_name}"
