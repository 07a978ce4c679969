"""Trains the adapter with a contrastive loss, in which each answer competes with the negatives of its whole batch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor

from statecast_engines.engine import Array, Float32Array, l2_normalize
from statecast_engines.formats.next_state_file import (
    MAX_HISTORY_LENGTH,
    NETWORK_PREFIX,
    AdapterShape,
    NextStateFile,
    ScoreWeights,
)
from statecast_engines.networks.next_state import Adapter
from statecast_streaming.core.anticipation.next_state import EmbeddingTransform, NextStatePredictor
from statecast_streaming.errors import InvalidInput
from statecast_training.next_state.corpus import Corpus, Step
from statecast_training.next_state.embedding_transform import fit_embedding_transform
from statecast_training.next_state.ranking import Ranking
from statecast_training.training_loop import OneCycleConfig, OptimizerConfig, Trainer

BATCH_SIZE = 128
CROPS_PER_STEP = 8
QUERIES_PER_TRANSITION = 4
# Live streams often have no history, so this fraction of the examples has its history removed.
HISTORY_DROPOUT_RATE = 0.1
# Subtracted from the logit of each easy negative, so that hard negatives dominate the loss.
EASY_NEGATIVE_LOGIT_PENALTY = 2
WEIGHT_DECAY = 0.05
WARMUP_FRACTION = 0.1
PADDING_INDEX = 0


@dataclass(frozen=True)
class AdapterTrainingConfig:
    """Hyperparameters. `whitening_strength` and `ridge_penalty` are those of `fit_embedding_transform`."""

    step_count: int = 250
    learning_rate: float = 2e-3
    whitening_strength: float = 0.5
    ridge_penalty: float = 0.1
    logit_scale: float = 15
    """The factor from cosine similarities to the loss's logits."""
    shape: AdapterShape = field(default_factory=lambda: AdapterShape(channels=0))
    """Its `channels` is replaced by that of the data."""


def fit_next_state(
    corpus: Corpus, config: AdapterTrainingConfig, progress: Progress
) -> tuple[NextStateFile, NextStatePredictor]:
    """Train the adapter on `train`, and tune the score weights on `val`. All seeds are fixed.

    Returns the model file, and a predictor that runs the same weights without an export.
    """
    if not (corpus.train.transitions and corpus.val.transitions):
        raise InvalidInput("training needs a video of two steps or more in each of the splits train and val")
    torch.manual_seed(0)
    transform = fit_embedding_transform(corpus, config.whitening_strength, config.ridge_penalty)
    adapter = Adapter(replace(config.shape, channels=len(transform.centre)))
    _train_adapter(adapter, _TrainingSet(corpus, transform), config, progress)
    network_arrays = {NETWORK_PREFIX + name: tensor.numpy() for name, tensor in adapter.state_dict().items()}
    arrays = {name: array.astype(np.float16) for name, array in (asdict(transform) | network_arrays).items()}
    # The score weights are tuned on the values that the file stores, which are rounded to float16.
    engine = _EagerEngine(adapter.half().float().eval())
    untuned_predictor = NextStatePredictor(EmbeddingTransform.from_arrays(arrays), ScoreWeights(0, 0, 1), engine)
    weights = Ranking.from_queries(untuned_predictor, corpus, corpus.tuning_queries).find_best_weights()
    file = NextStateFile(
        corpus.encoder_name, corpus.uses_encoder_features, adapter.shape, weights, arrays, corpus.training_digests
    )
    return file, NextStatePredictor.from_file(file, engine)


@dataclass(frozen=True)
class _EagerEngine:
    """An `Engine` that runs an adapter in torch, without exporting it."""

    adapter: Adapter
    description = "torch fp32"
    worker_count = 1
    max_batch_size = BATCH_SIZE

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        with torch.no_grad():
            return [self.adapter(*map(torch.from_numpy, inputs)).numpy()]

    def close(self) -> None:
        pass


class _TrainingSet:
    """The `train` split as tensors. Steps are indexed from 1, and `PADDING_INDEX` has a zero embedding."""

    def __init__(self, corpus: Corpus, transform: EmbeddingTransform) -> None:
        steps = corpus.train.steps
        transitions = corpus.train.transitions
        step_indices = {step: index for index, step in enumerate(steps, start=1)}

        def build_index_matrix(rows: Sequence[Sequence[Step]], length: int) -> Tensor:
            padding = [PADDING_INDEX] * length
            return torch.tensor([([step_indices[step] for step in row] + padding)[:length] for row in rows])

        rng = np.random.default_rng(0)
        crops = np.stack([[_sample_crop_embedding(step, rng) for step in steps] for _ in range(CROPS_PER_STEP)])
        self._crop_embeddings = torch.from_numpy(np.pad(transform.transform(crops), ((0, 0), (1, 0), (0, 0))))
        self._instructions = torch.from_numpy(transform.transform_text(corpus.get_instruction_embeddings(transitions)))
        self._anchor_indices = torch.tensor([step_indices[transition.anchor] for transition in transitions])
        self._answer_indices = torch.tensor([step_indices[transition.answer] for transition in transitions])
        histories = [transition.history[::-1] for transition in transitions]
        self._history_indices = build_index_matrix(histories, MAX_HISTORY_LENGTH)
        queries = corpus.train.sample_queries(QUERIES_PER_TRANSITION)
        hard_negatives = [[*query.wrong_state, *query.wrong_identity] for query in queries]
        negative_indices = build_index_matrix(hard_negatives, max(1, *map(len, hard_negatives)))
        self._negative_indices = negative_indices.unflatten(0, (-1, QUERIES_PER_TRANSITION))
        self._location_labels = _encode_labels([step.location_id for step in steps])
        self._state_labels = _encode_labels([step.state for step in steps])

    def compute_batch_loss(self, adapter: Adapter, logit_scale: float) -> Tensor:
        """Sample a batch from torch's global generator, and return its mean cross-entropy."""
        rows = torch.randint(len(self._answer_indices), (BATCH_SIZE,))
        anchors = self._anchor_indices[rows]
        answers = self._answer_indices[rows, None]
        keeps_history = torch.rand(BATCH_SIZE, 1) > HISTORY_DROPOUT_RATE
        histories = torch.where(keeps_history, self._history_indices[rows], PADDING_INDEX)
        predictions = adapter(
            self._instructions[rows], self._sample_embeddings(anchors), self._sample_embeddings(histories)
        )
        negatives = self._negative_indices[rows, torch.randint(QUERIES_PER_TRANSITION, (BATCH_SIZE,))]
        candidates = torch.cat([answers, negatives], dim=1).unique()
        is_same_location = self._location_labels[candidates] == self._location_labels[answers]
        is_same_state = self._state_labels[candidates] == self._state_labels[answers]
        is_easy = ~(is_same_location | is_same_state)
        logits = (
            logit_scale * predictions @ self._sample_embeddings(candidates).T - EASY_NEGATIVE_LOGIT_PENALTY * is_easy
        )
        is_answer = candidates == answers
        is_false_negative = is_same_location & is_same_state & ~is_answer
        is_excluded = (candidates == PADDING_INDEX) | (candidates == anchors[:, None]) | is_false_negative
        return torch.nn.functional.cross_entropy(logits.masked_fill(is_excluded, -1e4), is_answer.float())

    def fit_initial_gates(self, shape: AdapterShape) -> Tensor:
        """Return the least-squares weights of the instruction, the anchor and the mean history."""
        anchors = self._sample_embeddings(self._anchor_indices)
        if not shape.residual:
            anchors = torch.zeros_like(anchors)
        history_indices = self._history_indices[:, : shape.history]
        history_lengths = (history_indices != PADDING_INDEX).sum(1, keepdim=True)
        mean_histories = self._sample_embeddings(history_indices).sum(1) / history_lengths.clamp(min=1)
        regressors = torch.stack([self._instructions, anchors, mean_histories], dim=-1).flatten(0, 1)
        targets = (self._sample_embeddings(self._answer_indices) - anchors).flatten()
        gram_matrix = regressors.T @ regressors + 1e-3 * torch.eye(3)
        return torch.as_tensor(torch.linalg.solve(gram_matrix, regressors.T @ targets))

    def _sample_embeddings(self, step_indices: Tensor) -> Tensor:
        return self._crop_embeddings[torch.randint(CROPS_PER_STEP, step_indices.shape), step_indices]


def _sample_crop_embedding(step: Step, rng: np.random.Generator) -> Float32Array:
    """Return the embedding of a random temporal crop, because a live stream represents a step by its last second."""
    frame_count = len(step.frame_embeddings)
    crop_length = max(1, round(frame_count * rng.uniform(0.2, 1)))
    first_index = rng.integers(frame_count - crop_length + 1)
    return l2_normalize(step.frame_embeddings[first_index : first_index + crop_length].mean(0))


def _encode_labels(names: list[str]) -> Tensor:
    """Return an integer for each of `names`, preceded by -1 for `PADDING_INDEX`."""
    return torch.tensor([-1, *np.unique_inverse(names).inverse_indices])


def _train_adapter(
    adapter: Adapter, training_set: _TrainingSet, config: AdapterTrainingConfig, progress: Progress
) -> None:
    adapter.gates.data[:] = training_set.fit_initial_gates(adapter.shape)[:, None]
    optimizer_config = OptimizerConfig(config.learning_rate, WEIGHT_DECAY)
    trainer = Trainer(adapter, optimizer_config, OneCycleConfig(config.step_count, WARMUP_FRACTION))
    step_indices = progress.track(range(config.step_count), description="Fitting the adapter")
    trainer.run_steps(step_indices, lambda _: training_set.compute_batch_loss(adapter, config.logit_scale))
