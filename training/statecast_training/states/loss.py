"""The state network's training loss on a batch of episodes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from statecast_engines.engine import Array
from statecast_engines.formats.state_file import PHASE_COUNT, PROGRESS_INDEX, STALE_ANCHOR_INDEX
from statecast_engines.networks.states import MASKED_LOGIT, StateNetwork
from statecast_streaming.core.states.model_input import FrameChannel, PatchChannel
from statecast_streaming.core.states.phases import END
from statecast_streaming.core.states.state_model import get_head_index
from statecast_training.states.episodes import Episode
from statecast_training.states.sequences import sample_sequence

SEQUENCES_PER_EPISODE = 2
# Relative to the phase loss.
FALSE_END_LOSS_WEIGHT = 4
PROGRESS_LOSS_WEIGHT = 0.5
STALE_ANCHOR_LOSS_WEIGHT = 0.3
REGION_LOSS_WEIGHT = 0.2


def stack_model_inputs(episodes: Sequence[Episode], device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Return the float32 patch inputs and frame inputs, each with the leading axes episode and frame."""
    patch_inputs = _stack_arrays([episode.model_input.patches for episode in episodes], device)
    frame_inputs = _stack_arrays([episode.model_input.frame for episode in episodes], device)
    return patch_inputs.float(), frame_inputs.float()


def compute_state_loss(
    network: StateNetwork,
    episodes: Sequence[Episode],
    input_noise_scale: float,
    rng: np.random.Generator,
    reference_network: StateNetwork | None = None,
) -> Tensor:
    """Return the loss on `SEQUENCES_PER_EPISODE` random sequences of each episode.

    Where END is wrong, a higher probability of END than `reference_network` gives is also penalized. This keeps
    fine-tuning from adding false completions.
    """
    device = network.frame_scale.mean.device
    patch_inputs, frame_inputs = stack_model_inputs(episodes, device)
    if network.shape.patch_channels:
        patch_deviations = network.patch_scale.deviation * input_noise_scale
        _shift_channels(patch_inputs, patch_deviations, first_flag_channel=PatchChannel.OUTSIDE_REGION)
    frame_deviations = network.frame_scale.deviation * input_noise_scale
    _shift_channels(frame_inputs, frame_deviations, first_flag_channel=FrameChannel.HAS_AXIS)
    tokens, attention = network.pool_patches(patch_inputs, frame_inputs)
    region_loss = _compute_region_loss(attention, episodes)

    episode_indices = torch.arange(len(episodes), device=device).repeat(SEQUENCES_PER_EPISODE)
    sequences = [sample_sequence(episode, rng) for episode in [*episodes] * SEQUENCES_PER_EPISODE]
    frame_indices, offsets, allowed_phases, progress, is_anchor_stale = (
        _stack_arrays(arrays, device) for arrays in zip(*sequences, strict=True)
    )
    token_indices = (episode_indices[:, None], frame_indices)
    outputs = network.predict_sequences(tokens[token_indices], offsets)

    head_indices = torch.tensor([get_head_index(network.shape, episode.change) for episode in episodes], device=device)
    head_columns = head_indices[episode_indices, None, None] + torch.arange(PHASE_COUNT, device=device)
    task_logits = outputs.take_along_dim(head_columns, -1)
    # The shared head is trained on every episode, since it serves the changes that have no head of their own.
    phase_logits = torch.stack([outputs[..., :PHASE_COUNT], task_logits])
    phase_loss = -phase_logits.log_softmax(-1).masked_fill(~allowed_phases, MASKED_LOGIT).logsumexp(-1).mean()
    if reference_network is not None:
        reference_tokens, _ = reference_network.pool_patches(patch_inputs, frame_inputs)
        reference_outputs = reference_network.predict_sequences(reference_tokens[token_indices], offsets)
        reference_logits = reference_outputs.take_along_dim(head_columns, -1)
        end_increase = task_logits.softmax(-1)[..., END] - reference_logits.softmax(-1)[..., END]
        phase_loss = phase_loss + FALSE_END_LOSS_WEIGHT * (end_increase.relu() * ~allowed_phases[..., END]).mean()

    progress_loss = binary_cross_entropy_with_logits(
        outputs[..., PROGRESS_INDEX], progress.float().clamp(min=0), weight=progress >= 0
    )
    stale_anchor_loss = binary_cross_entropy_with_logits(outputs[..., STALE_ANCHOR_INDEX], is_anchor_stale.float())
    return (
        phase_loss
        + PROGRESS_LOSS_WEIGHT * progress_loss
        + STALE_ANCHOR_LOSS_WEIGHT * stale_anchor_loss
        + REGION_LOSS_WEIGHT * region_loss
    )


def _compute_region_loss(attention: Tensor, episodes: Sequence[Episode]) -> Tensor:
    """Return the cross-entropy between each frame's labelled box and the attention over its patches."""
    coverage = _stack_arrays([episode.object_coverage for episode in episodes], attention.device).float()
    target = coverage / coverage.sum(-1, keepdim=True).clamp(min=1e-3)
    return -(target * (attention + 1e-4).log()).sum(-1).mean()


def _shift_channels(inputs: Tensor, deviations: Tensor, first_flag_channel: int) -> None:
    """Add a random constant to each channel of each episode, in place, except to the trailing boolean channels.

    There are few locations, and each has characteristic channel means. The shift keeps the network from learning them.
    """
    shape = (len(inputs), *[1] * (inputs.ndim - 2), len(deviations))
    shifts = torch.randn(shape, device=inputs.device) * deviations
    shifts[..., first_flag_channel:] = 0
    inputs.add_(shifts)


def _stack_arrays(arrays: Sequence[Array], device: torch.device | None) -> Tensor:
    return torch.as_tensor(np.stack(arrays), device=device)
