"""Compares a newly trained state model with another, on clips that neither was trained on."""

import logging
from collections.abc import Mapping, Sequence

from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_engines.formats.state_file import StateFile
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_training.data.provenance import compute_file_digest
from statecast_training.states.augmented_clips import AugmentedClip
from statecast_training.states.evaluate import run_text_only_trials
from statecast_training.states.train import get_training_digests
from statecast_training.states.trial_metrics import compute_trial_metrics

COMPARED_METRIC_NAMES = ("f1", "caught", "false_completed")
HELD_OUT_FRACTION = 0.2
MAX_SCORED_CLIP_COUNT = 40

log = logging.getLogger(__name__)


def split_held_out_clips(
    clips: Sequence[AugmentedClip], baseline_model: StateFile
) -> tuple[list[AugmentedClip], list[AugmentedClip]]:
    """Return the training clips and the held-out clips, which share no location and no video content.

    A fifth of the locations is held out, and at least one. Only a location that `baseline_model` was not trained on
    qualifies. Nothing is held out if no location qualifies, or if no change would be left to train on.
    """
    baseline_digests = get_training_digests(baseline_model)
    baseline_locations = {
        augmented.clip.location_id for augmented in clips if _compute_video_digest(augmented) in baseline_digests
    }
    # Ordering by content keeps most of the selection when videos are added or moved.
    change_clips = sorted((augmented for augmented in clips if augmented.shows_whole_change), key=_compute_video_digest)
    locations = list(dict.fromkeys(augmented.clip.location_id for augmented in change_clips))
    location_count = min(MAX_SCORED_CLIP_COUNT, max(1, int(HELD_OUT_FRACTION * len(locations))))
    held_out_locations = [location for location in locations if location not in baseline_locations][:location_count]
    held_out_clips = [augmented for augmented in clips if augmented.clip.location_id in held_out_locations]
    held_out_digests = set(map(_compute_video_digest, held_out_clips))
    training_clips = [augmented for augmented in clips if _compute_video_digest(augmented) not in held_out_digests]
    if held_out_clips and any(augmented.shows_whole_change for augmented in training_clips):
        log.info("%d of %d locations or videos are held out for the check", len(held_out_locations), len(locations))
        return training_clips, held_out_clips
    return list(clips), []


def score_models(
    state_files: Mapping[str, StateFile], clips: Sequence[AugmentedClip], encoder: Encoder, progress: Progress
) -> dict[str, dict[str, object]]:
    """Return each model's metrics on the same unaugmented `clips`, of which at least one must show a whole change."""
    original_clips = [augmented for augmented in clips if augmented.is_original]
    scored_clips = sorted(original_clips, key=lambda original: not original.shows_whole_change)[:MAX_SCORED_CLIP_COUNT]
    metrics_by_model = {}
    for name, state_file in state_files.items():
        results = run_text_only_trials(compile_state_model(state_file), scored_clips, encoder, progress)
        metrics_by_model[name] = compute_trial_metrics(results)
    return metrics_by_model


def is_worse(metrics: Mapping[str, object], baseline_metrics: Mapping[str, object]) -> bool:
    """Return whether `metrics` are worse. Any rise in false completions is, whatever the other metrics gain."""
    f1_change, caught_change, false_completion_change = (
        float(str(metrics[name])) - float(str(baseline_metrics[name])) for name in COMPARED_METRIC_NAMES
    )
    return false_completion_change > 0 or f1_change + caught_change - 2 * false_completion_change < 0


def is_worse_than_existing(
    new_model: StateFile,
    existing_model: StateFile,
    clips: Sequence[AugmentedClip],
    encoder: Encoder,
    progress: Progress,
) -> bool:
    """Return whether `new_model` is worse on the `clips` that `existing_model` was not trained on, or else on all.

    The metrics are not returned, since they may come from training clips.
    """
    existing_digests = get_training_digests(existing_model)
    unseen_clips = [augmented for augmented in clips if _compute_video_digest(augmented) not in existing_digests]
    scored_clips = unseen_clips if any(augmented.shows_whole_change for augmented in unseen_clips) else clips
    metrics = score_models({"new": new_model, "existing": existing_model}, scored_clips, encoder, progress)
    return is_worse(metrics["new"], metrics["existing"])


def _compute_video_digest(augmented: AugmentedClip) -> str:
    return compute_file_digest(augmented.clip.path)
