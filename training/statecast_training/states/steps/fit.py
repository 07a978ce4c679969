"""Fits the step model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.formats.state_file import StateShape
from statecast_engines.networks.states import StateNetwork
from statecast_training.data.provenance import compute_file_digest
from statecast_training.states.fit import expand_network
from statecast_training.states.steps.model import (
    EnsembleMember,
    StepModel,
    TimeScale,
    build_token_inputs,
    compute_logits,
)
from statecast_training.states.steps.recordings import StepRecording, collect_classes
from statecast_training.states.steps.splicing import RecordingSplicer
from statecast_training.training_loop import RunCheckpoints, TrainingSchedule, select_device, train_with_checkpoints


class _MemberConfig(NamedTuple):
    scale: TimeScale
    layer_count: int
    window_token_count: int


# The first two members attend to the whole task. The last has only trailing means of it.
MEMBER_CONFIGS = (
    _MemberConfig(TimeScale(stride=8, spans=(8,)), layer_count=2, window_token_count=128),
    _MemberConfig(TimeScale(stride=8, spans=()), layer_count=2, window_token_count=128),
    _MemberConfig(TimeScale(stride=4, spans=(4, 16, 64, 1024)), layer_count=1, window_token_count=2),
)
DEFAULT_STEP_COUNT = 900
BATCH_SIZE = 8
MAX_SEQUENCE_TOKEN_COUNT = 128
MIN_LOOKAHEAD_TOKEN_COUNT = 16
NETWORK_WIDTH = 96
ATTENTION_HEAD_COUNT = 4
# The noise that is drawn for each token, each segment and each recording, in standard deviations of the features.
TOKEN_NOISE_SCALE = 0.6
SEGMENT_NOISE_SCALE = 0.4
RECORDING_NOISE_SCALE = 0.6
PADDING_LABEL = -100


def fit_step_model(
    recordings: Sequence[StepRecording], step_count: int | None, device_name: str, progress: Progress
) -> StepModel:
    """Return a causal and a bidirectional network for each of `MEMBER_CONFIGS`. An interrupted call resumes.

    `step_count` is the number of optimizer steps for each causal network, or None for the default.
    """
    step_count = step_count or DEFAULT_STEP_COUNT
    classes = collect_classes(recordings)
    splicer = RecordingSplicer(recordings, classes)
    device = select_device(device_name)
    members = []
    run_key = compute_digest(
        step_count, *(part for recording in recordings for part in (recording.path, recording.steps))
    )
    with RunCheckpoints(run_key) as checkpoints:
        for index, config in enumerate(MEMBER_CONFIGS):
            torch.manual_seed(index)
            causal = EnsembleMember(config.scale, _create_network(config, splicer, len(classes)))
            schedule = TrainingSchedule(step_count, learning_rate=3e-3, weight_decay=0.1, seed=index)
            _train_member(causal, splicer, schedule, device, checkpoints.get_path(f"{index}"), progress)

            shape = replace(causal.network.shape, ahead=max(config.window_token_count, MIN_LOOKAHEAD_TOKEN_COUNT))
            bidirectional = EnsembleMember(config.scale, expand_network(causal.network, shape))
            schedule = TrainingSchedule(
                max(10, step_count // 3), learning_rate=2e-3, weight_decay=0.1, seed=len(MEMBER_CONFIGS) + index
            )
            checkpoint_path = checkpoints.get_path(f"{index}-hindsight")
            _train_member(bidirectional, splicer, schedule, device, checkpoint_path, progress)
            members += [causal, bidirectional]
    return StepModel(classes, members, [compute_file_digest(recording.path) for recording in recordings])


def _create_network(config: _MemberConfig, splicer: RecordingSplicer, class_count: int) -> StateNetwork:
    vector_count = config.scale.vectors_per_token
    shape = StateShape(
        patch_channels=0,
        frame_channels=vector_count * len(splicer.feature_mean),
        patch_width=0,
        width=NETWORK_WIDTH,
        heads=ATTENTION_HEAD_COUNT,
        layers=config.layer_count,
        window=config.window_token_count,
        outputs=1 + class_count,
    )
    network = StateNetwork(shape)
    # Channels are only partly standardized, or those with the least variance would count as much as the others.
    channel_scales = np.sqrt(splicer.feature_deviation * splicer.feature_deviation.mean())
    network.frame_scale.mean = torch.tensor(splicer.feature_mean).repeat(vector_count)
    network.frame_scale.deviation = torch.tensor(channel_scales).repeat(vector_count)
    return network


def _train_member(
    member: EnsembleMember,
    splicer: RecordingSplicer,
    schedule: TrainingSchedule,
    device: torch.device,
    checkpoint_path: Path,
    progress: Progress,
) -> None:
    def compute_loss(_step: int, rng: np.random.Generator) -> Tensor:
        examples = [_sample_example(splicer, member.scale, rng) for _ in range(BATCH_SIZE)]
        inputs = pad_sequence([inputs for inputs, _ in examples], batch_first=True)
        labels = pad_sequence([labels for _, labels in examples], batch_first=True, padding_value=PADDING_LABEL)
        logits = compute_logits(member.network, inputs.to(device))
        return cross_entropy(
            logits.flatten(0, 1), labels.to(device).flatten(), ignore_index=PADDING_LABEL, label_smoothing=0.1
        )

    member.network.to(device)
    train_with_checkpoints(member.network, compute_loss, schedule, checkpoint_path, progress)
    member.network.cpu()


def _sample_example(splicer: RecordingSplicer, scale: TimeScale, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the noisy inputs and the labels of consecutive tokens of a spliced recording."""
    features, labels = splicer.sample_recording(SEGMENT_NOISE_SCALE, rng)
    first_second = rng.integers(min(scale.stride, len(labels)))
    seconds = np.arange(first_second, len(labels), scale.stride)
    first_token = rng.integers(max(1, len(seconds) - MAX_SEQUENCE_TOKEN_COUNT + 1))
    seconds = seconds[first_token : first_token + MAX_SEQUENCE_TOKEN_COUNT]
    inputs = torch.from_numpy(build_token_inputs(features, scale.spans, seconds))
    deviation = torch.tensor(splicer.feature_deviation)
    recording_noise = RECORDING_NOISE_SCALE * torch.randn(len(deviation))
    token_noise = TOKEN_NOISE_SCALE * torch.randn(len(inputs), len(deviation))
    noise = (recording_noise + token_noise) * deviation
    return inputs + noise.repeat(1, scale.vectors_per_token), torch.from_numpy(labels[seconds])
