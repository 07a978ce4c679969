"""Fits state networks on episodes: first the causal one, and then the bidirectional one for hindsight."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor

from statecast_engines.formats.state_file import HINDSIGHT_FRAME_COUNT, PHASE_COUNT, StateShape
from statecast_engines.networks.states import StateNetwork
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.model_input import FRAME_CHANNEL_COUNT, PATCH_CHANNEL_COUNT
from statecast_training.states.episode_pool import EpisodePool
from statecast_training.states.loss import compute_state_loss, stack_model_inputs
from statecast_training.states.training_config import HeadMode, StateTrainingConfig
from statecast_training.training_loop import TrainingSchedule, select_device, train_with_checkpoints

BATCH_SIZE = 24
# The mean and deviation of each input channel are estimated on this many episodes.
STATISTICS_EPISODE_COUNT = 256
# The logarithm of an attention decay so fast that a frame attends only to itself.
NO_HISTORY_LOG_DECAY = 12
MAX_HINDSIGHT_LEARNING_RATE = 3e-3
HINDSIGHT_WEIGHT_DECAY = 0.05


def expand_network(source: StateNetwork, shape: StateShape) -> StateNetwork:
    """Return a network with other heads or lookahead that gives the same outputs as `source`.

    A new head is a copy of the head with which `source` serves that task.
    """
    network = StateNetwork(shape)
    source_heads = [source.shape.get_head_index(task, task.partition(" ")[0]) for task in shape.tasks]
    output_rows = [*range(shape.outputs), *(head + phase for head in source_heads for phase in range(PHASE_COUNT))]
    weights = {
        name: tensor[output_rows] if name.startswith("decode.1.") else tensor
        for name, tensor in source.state_dict().items()
    }
    network.load_state_dict(weights, strict=False)
    return network


def fit_causal_network(
    pool: EpisodePool,
    initial_network: StateNetwork | None,
    config: StateTrainingConfig,
    checkpoint_path: Path,
    progress: Progress,
) -> StateNetwork:
    """Return a causal network on the CPU, trained from a copy of `initial_network` or else from scratch."""
    torch.manual_seed(config.seed)
    tasks = _select_tasks(pool.changes, config.head_mode)
    if initial_network:
        tasks.update(initial_network.shape.tasks)
        network = expand_network(initial_network, replace(initial_network.shape, tasks=tuple(sorted(tasks))))
    else:
        network = _create_network(pool, tuple(sorted(tasks)), config)
    step_count = max(config.step_count, pool.min_step_count)
    schedule = TrainingSchedule(step_count, config.learning_rate, config.weight_decay, config.seed)
    _train_network(network, pool, config, schedule, checkpoint_path, progress)
    return network


def fit_hindsight_network(
    pool: EpisodePool,
    initial_network: StateNetwork,
    tasks: tuple[str, ...],
    config: StateTrainingConfig,
    checkpoint_path: Path,
    progress: Progress,
) -> StateNetwork:
    """Return a bidirectional network on the CPU, with a head for each of `tasks`.

    `initial_network` already locates the object, so only the layers after the pooling are trained.
    """
    network = expand_network(initial_network, replace(initial_network.shape, ahead=HINDSIGHT_FRAME_COUNT, tasks=tasks))
    for name, parameter in network.named_parameters():
        parameter.requires_grad = name.startswith(("blocks.", "decode."))
    schedule = TrainingSchedule(
        step_count=max(config.hindsight_step_count, pool.min_step_count),
        learning_rate=min(config.learning_rate, MAX_HINDSIGHT_LEARNING_RATE),
        weight_decay=HINDSIGHT_WEIGHT_DECAY,
        seed=config.seed + 1,
    )
    if not initial_network.shape.ahead:
        config = replace(config, initial_weight_fraction=0)
    _train_network(network, pool, config, schedule, checkpoint_path, progress)
    return network


def _select_tasks(changes: Collection[Change], head_mode: HeadMode) -> set[str]:
    """Return the verbs or changes that get a head of their own."""
    match head_mode:
        case "shared":
            return set()
        case "verb":
            return {change.verb for change in changes}
        case "change":
            return {str(change) for change in changes}


def _create_network(pool: EpisodePool, tasks: tuple[str, ...], config: StateTrainingConfig) -> StateNetwork:
    """Return a network with random weights, whose input standardization is fitted on the pool."""
    patch_channel_count = PATCH_CHANNEL_COUNT if config.use_patch_features else 0
    network = StateNetwork(StateShape(patch_channel_count, FRAME_CHANNEL_COUNT, tasks=tasks))
    episodes = pool.sample_batch(0, STATISTICS_EPISODE_COUNT, np.random.default_rng(config.seed))
    patch_inputs, frame_inputs = stack_model_inputs(episodes)
    network.frame_scale.fit_statistics(frame_inputs)
    if config.use_patch_features:
        network.patch_scale.fit_statistics(patch_inputs)
    return network


def _train_network(
    network: StateNetwork,
    pool: EpisodePool,
    config: StateTrainingConfig,
    schedule: TrainingSchedule,
    checkpoint_path: Path,
    progress: Progress,
) -> None:
    if not config.use_temporal_attention:
        for name, parameter in network.named_parameters():
            if name.endswith("log_decay"):
                parameter.requires_grad_(False).fill_(NO_HISTORY_LOG_DECAY)
    network.to(select_device(config.device))
    initial_network = deepcopy(network).eval().requires_grad_(False)
    reference_network = initial_network if config.initial_weight_fraction else None

    def compute_loss(step: int, rng: np.random.Generator) -> Tensor:
        episodes = pool.sample_batch(step / schedule.step_count, BATCH_SIZE, rng)
        return compute_state_loss(network, episodes, config.input_noise_scale, rng, reference_network)

    train_with_checkpoints(network, compute_loss, schedule, checkpoint_path, progress)
    network.cpu()
    initial_network.cpu()
    for parameter, initial_parameter in zip(network.parameters(), initial_network.parameters(), strict=True):
        parameter.detach().lerp_(initial_parameter, config.initial_weight_fraction)
