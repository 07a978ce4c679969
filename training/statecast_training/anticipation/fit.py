"""Trains the anticipator, which is an ensemble of forecasters."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from rich.progress import Progress

from statecast_engines.formats.anticipator_file import (
    KINDS,
    PERCENTILES,
    VISUAL_WIDTH,
    ActionVocabulary,
    AnticipatorFile,
    VisualProjection,
    WordPieceTable,
)
from statecast_engines.networks.anticipator import AnticipatorNetwork, Forecaster
from statecast_streaming.core.anticipation.history_features import HistoryFeaturizer
from statecast_streaming.core.anticipation.word_piece_embedder import WordPieceEmbedder
from statecast_training.anticipation.batches import (
    BATCH_ACTION_COUNT,
    Batch,
    BatchBuilder,
    compute_loss,
    forecast_batch,
    group_by_length,
)
from statecast_training.anticipation.dataset import ActionDataset, ActionSequence
from statecast_training.anticipation.examples import ExampleSampler, TrainingExample, split_into_windows
from statecast_training.training_loop import OptimizerConfig, Trainer

MIN_WORD_OCCURRENCE_COUNT = 3
MAX_VERB_COUNT = 200
MAX_NOUN_COUNT = 600
# Each member is validated on a different one of this many folds.
FOLD_COUNT = 16
MIN_SYNTHETIC_ACTION_COUNT = 3000
WARMUP_FRACTION = 0.05
MIN_CALIBRATION_GAP_COUNT = 100


@dataclass(frozen=True)
class AnticipatorTrainingConfig:
    """Hyperparameters. The learning rate rises linearly to `learning_rate`, and then falls linearly to 0."""

    member_count: int = 2
    epoch_count: int = 16
    min_step_count: int = 300
    """A small dataset gets more epochs, because learning to continue a routine takes this many optimizer steps."""
    learning_rate: float = 4e-3
    weight_decay: float = 0.25


class _TrainingStep(NamedTuple):
    batch: Batch
    learning_rate: float


def fit_anticipator(
    dataset: ActionDataset, word_pieces: WordPieceTable, config: AnticipatorTrainingConfig, progress: Progress
) -> AnticipatorFile:
    """Return an anticipator trained on `dataset`. All seeds are fixed, so equal arguments give equal weights."""
    videos = list(dataset.videos)
    Random(0).shuffle(videos)
    vocabulary = _build_vocabulary(videos)
    visual_projection = _fit_visual_projection(dataset)
    batch_builder = BatchBuilder(HistoryFeaturizer(WordPieceEmbedder(word_pieces), visual_projection), vocabulary)
    random_words = word_pieces.whole_words
    members = []
    for seed in range(config.member_count):
        torch.manual_seed(seed)
        training_videos, held_out_videos = _split_fold(videos, seed)
        sampler = ExampleSampler(training_videos, random_words, MIN_SYNTHETIC_ACTION_COUNT, Random(seed))
        # With too few videos to hold any out, a member is validated on its training videos.
        validation_sampler = ExampleSampler(
            held_out_videos or videos, random_words, MIN_SYNTHETIC_ACTION_COUNT // 5, Random(f"check {seed}")
        )
        validation_batches = batch_builder.build_batches(validation_sampler.sample_epoch())
        member = _train_member(Forecaster(vocabulary), sampler, batch_builder, validation_batches, config, progress)
        windows = (window for video in held_out_videos for window in split_into_windows(video))
        _calibrate_gaps(member, batch_builder.build_batches(TrainingExample(window[:-1], window) for window in windows))
        members.append(member)
    weights = {name: tensor.half().numpy() for name, tensor in AnticipatorNetwork(members).state_dict().items()}
    return AnticipatorFile(
        word_pieces, visual_projection, vocabulary, config.member_count, weights, dataset.training_digests
    )


def _split_fold(videos: Sequence[ActionSequence], fold_index: int) -> tuple[list[ActionSequence], list[ActionSequence]]:
    """Return the training and the held-out videos. Every repeat of a held-out video is excluded from training."""
    held_out_videos = list(videos[fold_index::FOLD_COUNT]) if len(videos) >= FOLD_COUNT else []
    held_out_ids = {id(video) for video in held_out_videos}
    return [video for video in videos if id(video) not in held_out_ids], held_out_videos


def _build_vocabulary(videos: Sequence[ActionSequence]) -> ActionVocabulary:
    actions = [record.action for video in videos for record in video]
    verb_counts = Counter((action.verb, action.kind) for action in actions).most_common(MAX_VERB_COUNT)
    noun_counts = Counter(action.noun for action in actions).most_common(MAX_NOUN_COUNT)
    verbs = [verb for verb, count in verb_counts if count >= MIN_WORD_OCCURRENCE_COUNT]
    nouns = [noun for noun, count in noun_counts if count >= MIN_WORD_OCCURRENCE_COUNT]
    return ActionVocabulary([*((None, kind) for kind in KINDS), *verbs], [None, *nouns])


def _fit_visual_projection(dataset: ActionDataset) -> VisualProjection | None:
    """Return the partly whitened principal components of the mean embeddings, or None if no action has one."""
    embeddings = np.array(
        [record.mean_embedding for video in dataset.videos for record in video if record.mean_embedding is not None]
    )
    if not len(embeddings):
        return None
    mean = embeddings.mean(0)
    _, singular_values, components = np.linalg.svd(embeddings - mean, full_matrices=False)
    basis = (components.T / np.sqrt(singular_values + 1e-3))[:, :VISUAL_WIDTH]
    return VisualProjection(dataset.encoder_name, mean, np.pad(basis, ((0, 0), (0, VISUAL_WIDTH - basis.shape[1]))))


def _train_member(
    network: Forecaster,
    sampler: ExampleSampler,
    batch_builder: BatchBuilder,
    validation_batches: Sequence[Batch],
    config: AnticipatorTrainingConfig,
    progress: Progress,
) -> Forecaster:
    """Train `network`, and return a copy of it from the epoch with the lowest validation loss."""
    optimizer_config = OptimizerConfig(
        config.learning_rate, config.weight_decay, betas=(0.9, 0.98), max_gradient_norm=1, fused=True
    )
    trainer = Trainer(network, optimizer_config)
    steps_per_epoch = len(list(group_by_length(sampler.sample_epoch())))
    epoch_count = max(config.epoch_count, math.ceil(config.min_step_count / steps_per_epoch))

    def generate_steps(epoch_index: int) -> Iterator[_TrainingStep]:
        groups = list(group_by_length(sampler.sample_epoch()))
        for step_number, group_index in enumerate(torch.randperm(len(groups)).tolist(), start=1):
            fraction = (epoch_index + step_number / len(groups)) / epoch_count
            rate_factor = min(fraction / WARMUP_FRACTION, (1 - fraction) / (1 - WARMUP_FRACTION))
            yield _TrainingStep(batch_builder.build_batch(groups[group_index]), config.learning_rate * rate_factor)

    best_network = network
    best_loss = math.inf
    for epoch_index in progress.track(range(epoch_count), description="Fitting"):
        trainer.run_steps(
            generate_steps(epoch_index),
            lambda step: compute_loss(network, step.batch) / BATCH_ACTION_COUNT,
            compute_learning_rate=lambda step: step.learning_rate,
        )
        with torch.no_grad():
            validation_loss = sum(float(compute_loss(network, batch)) for batch in validation_batches)
        if validation_loss < best_loss:
            best_network = deepcopy(network)
            best_loss = validation_loss
    return best_network


@torch.no_grad()
def _calibrate_gaps(network: Forecaster, batches: Sequence[Batch]) -> None:
    """Scale each side of the predicted gap interval so that the nominal fraction of the gaps falls outside it."""
    if sum(int(batch.has_gap.sum()) for batch in batches) < MIN_CALIBRATION_GAP_COUNT:
        return
    lower, median, upper = torch.cat([forecast_batch(network, batch).log_seconds[batch.has_gap] for batch in batches]).T
    error = torch.cat([batch.log_gaps[batch.has_gap] for batch in batches]) - median
    lower_level, _, upper_level = PERCENTILES
    lower_scale = -(error / (median - lower)).quantile(lower_level)
    upper_scale = (error / (upper - median)).quantile(upper_level)
    network.stretch = torch.stack([lower_scale, upper_scale]).nan_to_num(1).clamp(0.5, 2)
