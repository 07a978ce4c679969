"""Trains a state model on a user's videos: encodes them, pseudo-labels them, fits, and compares with a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rich.progress import Progress

from statecast_engines.encoder import Encoder
from statecast_engines.formats.state_file import StateFile
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.compilation import compile_state_model
from statecast_streaming.settings import Settings
from statecast_streaming.storage.model_files import read_model_file
from statecast_training.data.footage.features import encode_excerpts
from statecast_training.data.footage.sources import VideoSources
from statecast_training.states.augmented_clips import AugmentedClip
from statecast_training.states.comparison import is_worse, is_worse_than_existing, score_models, split_held_out_clips
from statecast_training.states.cues import CUE_WEIGHTS, CueScorer
from statecast_training.states.episodes import UNRELATED_CHANGE
from statecast_training.states.labelling import ANY_VERB, PseudoLabeller
from statecast_training.states.loading import load_augmented_clips, prepare_queries
from statecast_training.states.pseudo_labels import LabelThresholds
from statecast_training.states.train import compute_weights_digest, fit_state_model
from statecast_training.states.training_config import FINE_TUNING_DEFAULTS, PSEUDO_LABEL_DEFAULTS, StateTrainingConfig


@dataclass(frozen=True)
class FineTuningConfig:
    """How videos are pseudo-labelled, and how a model is trained on them."""

    training_config: StateTrainingConfig
    base_model: StateFile | None = None
    """The initial weights, and the source of the `model` cue. None trains from scratch."""
    cues: Sequence[str] = tuple(CUE_WEIGHTS)
    enforce_order: bool = True
    thresholds: LabelThresholds | None = None
    """None searches for them."""


class FineTuningResult(NamedTuple):
    """A new model, and how it compares with earlier ones."""

    state_file: StateFile
    held_out_metrics: dict[str, dict[str, object]]
    """The metrics of the model (`new`) and of the baseline (`before`). Empty if no clips could be held out."""
    is_worse_than_baseline: bool | None
    """None if there are no `held_out_metrics`."""
    is_regression: bool
    """Whether the new model is worse than the one that it would replace."""


def load_current_model(settings: Settings, *, required: bool) -> StateFile | None:
    """Return the model that `serve` would run with `settings`.

    If it is for another encoder, return None, or raise `InvalidInput` if it is `required`.
    """
    state_file = read_model_file(settings.state_model, StateFile.from_bytes)
    if state_file.encoder == settings.encoder:
        return state_file
    if required:
        raise InvalidInput(f"{settings.state_model} was fitted for {state_file.encoder}, not {settings.encoder}")
    return None


def select_training_config(sources: VideoSources, base_model: StateFile | None) -> StateTrainingConfig:
    """Return the default hyperparameters for fine-tuning, for labelled clips, or for pseudo-labels alone."""
    if base_model:
        return FINE_TUNING_DEFAULTS
    return StateTrainingConfig() if sources.clips else PSEUDO_LABEL_DEFAULTS


def train_on_sources(
    sources: VideoSources,
    config: FineTuningConfig,
    encoder: Encoder,
    baseline_model: StateFile | None,
    progress: Progress,
    existing_model: StateFile | None = None,
) -> FineTuningResult:
    """Train a model. With a `baseline_model`, hold out some clips and compare the two on those.

    `existing_model` is the model that the result would replace.
    """
    labeller = _create_labeller(config, encoder)
    sources = sources.convert_long_clips()
    clips = _load_clips(sources, labeller, config.training_config.augmentation_count, encoder, progress)
    training_clips, held_out_clips = split_held_out_clips(clips, baseline_model) if baseline_model else (clips, [])
    state_file = fit_state_model(training_clips, encoder, config.training_config, progress, config.base_model)

    base_digest = compute_weights_digest(config.base_model) if config.base_model else None
    record = state_file.training | {"base": base_digest}
    if any(excerpt.change and not excerpt.labelled_clip for excerpt in sources.excerpts):
        record |= {"cues": labeller.scorer.cues, "ordering": labeller.enforce_order, "thresholds": labeller.thresholds}
    state_file = replace(state_file, training=record)

    metrics = {}
    is_worse_than_baseline = None
    if baseline_model and held_out_clips:
        metrics = score_models({"new": state_file, "before": baseline_model}, held_out_clips, encoder, progress)
        is_worse_than_baseline = is_worse(metrics["new"], metrics["before"])
    if existing_model and existing_model.encoder == state_file.encoder:
        is_regression = is_worse_than_existing(state_file, existing_model, held_out_clips or clips, encoder, progress)
    else:
        is_regression = bool(is_worse_than_baseline)
    return FineTuningResult(state_file, metrics, is_worse_than_baseline, is_regression)


def restore_labeller(state_file: StateFile, encoder: Encoder, teacher_file: StateFile) -> PseudoLabeller | None:
    """Return the labeller that made the model's pseudo-labels.

    Return None if it had no pseudo-labels, or if their `model` cue came from a model other than `teacher_file`.
    """
    record = state_file.training
    if "cues" not in record:
        return None
    teacher_model = None
    if "model" in record["cues"]:
        if record["base"] != compute_weights_digest(teacher_file):
            return None
        teacher_model = compile_state_model(teacher_file)
    thresholds = {verb: LabelThresholds(*values) for verb, values in record["thresholds"].items()}
    return PseudoLabeller(CueScorer(encoder, record["cues"], teacher_model), record["ordering"], thresholds)


def _create_labeller(config: FineTuningConfig, encoder: Encoder) -> PseudoLabeller:
    cues = [cue for cue in config.cues if cue != "model" or config.base_model]
    teacher_model = compile_state_model(config.base_model) if config.base_model else None
    thresholds = {ANY_VERB: config.thresholds} if config.thresholds else {}
    return PseudoLabeller(CueScorer(encoder, cues, teacher_model), config.enforce_order, thresholds)


def _load_clips(
    sources: VideoSources, labeller: PseudoLabeller, augmentation_count: int, encoder: Encoder, progress: Progress
) -> list[AugmentedClip]:
    """Return the augmentations of the labelled clips, followed by the clips that `labeller` builds from excerpts."""
    clips = load_augmented_clips(sources.clips, augmentation_count, encoder, progress)
    if not sources.excerpts:
        return clips
    chunks_by_excerpt = encode_excerpts(sources.excerpts, encoder, progress)
    get_query = prepare_queries([*sources.clips, *chunks_by_excerpt], encoder, UNRELATED_CHANGE)
    return [*clips, *labeller.build_clips(chunks_by_excerpt, clips, get_query, progress)]
