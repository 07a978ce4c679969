"""The workflows of `statecast train states`: on videos, and on a steps table with precomputed features."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rich.progress import Progress

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.formats.safetensors_file import FormatError
from statecast_engines.formats.state_file import StateFile
from statecast_engines.loading import engine_selection
from statecast_streaming.errors import Conflict, InvalidInput
from statecast_streaming.settings import Settings
from statecast_streaming.storage.outputs import write_output
from statecast_training.data.footage.sources import VideoSources, detect_data_format, read_sources
from statecast_training.data.mining.miner import ChangeMiner
from statecast_training.states import fine_tuning
from statecast_training.states.pseudo_labels import LabelThresholds
from statecast_training.states.steps.evaluate import is_less_accurate
from statecast_training.states.steps.fit import fit_step_model
from statecast_training.states.steps.model import StepModel
from statecast_training.states.steps.recordings import read_step_dataset
from statecast_training.states.training_config import HeadMode


class MissingInitialModelError(InvalidInput):
    """The cue `model` was requested, but training starts from random weights."""


class UnusedPseudoLabelOptionsError(InvalidInput):
    """Pseudo-label options were given, but every video has labels."""


@dataclass(frozen=True, kw_only=True)
class VideoTrainingOptions:
    """The flags of `statecast train states` on videos. None selects a default."""

    has_explicit_base: bool = False
    """The user named `Settings.state_model` as the base, so it must match the encoder."""
    from_scratch: bool = False
    head_mode: HeadMode | None = None
    only_verb: str | None = None
    cues: Sequence[str] | None = None
    thresholds: LabelThresholds | None = None
    enforce_order: bool = True
    use_temporal_attention: bool = True
    use_patch_features: bool = True
    held_out_fold: str | None = None
    known_only: bool = False
    step_count: int | None = None
    language_model: str | None = None
    endpoint: str | None = None
    device: str = "auto"


class VideoTrainingResult(NamedTuple):
    """A trained state model that has not been saved."""

    fine_tuning_result: fine_tuning.FineTuningResult
    has_baseline: bool
    """There was a current model to compare it with."""


def train_on_videos(
    data_path: Path, output_path: Path, settings: Settings, options: VideoTrainingOptions, progress: Progress
) -> VideoTrainingResult:
    """Train a state model on the videos at `data_path`. Save the result with `save_model`.

    `output_path` is only read, to compare the new model with the one that it would replace.
    """
    baseline_model = None
    # The current model may have been trained on the held-out fold, so then it is used only if the user names it.
    if options.has_explicit_base or not options.held_out_fold:
        baseline_model = fine_tuning.load_current_model(settings, required=options.has_explicit_base)
    initial_model = None if options.from_scratch else baseline_model
    if options.cues and "model" in options.cues and not initial_model:
        raise MissingInitialModelError("the cue `model` needs a model to start from")
    sources = _read_training_sources(data_path, options, progress)
    config = _build_fine_tuning_config(sources, initial_model, options)
    existing_model = _read_existing_model(output_path, StateFile.from_bytes)
    with closing(engine_selection.open_encoder(settings.encoder, settings.engine)) as encoder:
        result = fine_tuning.train_on_sources(sources, config, encoder, baseline_model, progress, existing_model)
    return VideoTrainingResult(result, has_baseline=baseline_model is not None)


def _read_training_sources(data_path: Path, options: VideoTrainingOptions, progress: Progress) -> VideoSources:
    miner = ChangeMiner(options.language_model, options.endpoint, options.device)
    sources = read_sources(
        data_path, miner, progress, known_only=options.known_only, requires_transcripts=bool(options.language_model)
    )
    sources = sources.select_training_set(options.held_out_fold)
    if options.only_verb is not None:
        sources = sources.select_verb(options.only_verb)
    if detect_data_format(data_path) == "videos":
        sources.check_excerpt_durations()
    has_pseudo_label_options = options.cues is not None or options.thresholds is not None or not options.enforce_order
    needs_pseudo_labels = any(excerpt.change and not excerpt.labelled_clip for excerpt in sources.excerpts)
    if has_pseudo_label_options and not needs_pseudo_labels:
        raise UnusedPseudoLabelOptionsError(f"no video in {data_path} needs pseudo-labels")
    return sources


def _build_fine_tuning_config(
    sources: VideoSources, initial_model: StateFile | None, options: VideoTrainingOptions
) -> fine_tuning.FineTuningConfig:
    defaults = fine_tuning.select_training_config(sources, initial_model)
    training_config = replace(
        defaults,
        step_count=options.step_count or defaults.step_count,
        head_mode=options.head_mode or defaults.head_mode,
        use_temporal_attention=options.use_temporal_attention,
        use_patch_features=options.use_patch_features,
        device=options.device,
    )
    config = fine_tuning.FineTuningConfig(
        training_config, initial_model, enforce_order=options.enforce_order, thresholds=options.thresholds
    )
    return replace(config, cues=options.cues or config.cues)


def train_on_steps(
    data_path: Path, output_path: Path, overwrite: bool, step_count: int | None, device: str, progress: Progress
) -> None:
    """Train a step model on the `train` split of the steps table in `data_path`, and save it with `save_model`."""
    dataset = read_step_dataset(data_path)
    training_set = dataset.get_split("train")
    content = fit_step_model(training_set, step_count, device, progress).to_bytes()
    existing_model = _read_existing_model(output_path, StepModel.from_bytes)
    is_regression = False
    if existing_model is not None:
        # The test split never selects a model. Both models are compared as stored, at the file's precision.
        comparison_set = dataset.recordings["val"] or training_set
        is_regression = is_less_accurate(StepModel.from_bytes(content), existing_model, comparison_set)
    save_model(output_path, content, overwrite=overwrite, is_regression=is_regression)


def save_model(output_path: Path, content: bytes, *, overwrite: bool, is_regression: bool) -> None:
    """Write a model file. If it would replace a better one, write it beside `output_path` and raise `Conflict`."""
    if is_regression and output_path.exists() and output_path.stat().st_size:
        rejected_path = output_path.with_stem(f"{output_path.stem}-rejected-{compute_digest(content)[:8]}")
        write_output(rejected_path, content, overwrite=True)
        raise Conflict(f"the new model did worse, so {output_path} is unchanged; the new model is in {rejected_path}")
    write_output(output_path, content, overwrite)


def _read_existing_model[Model](path: Path, deserialize: Callable[[bytes], Model]) -> Model | None:
    """Return the model in `path`, or None if there is no file or it has another format."""
    try:
        return deserialize(path.read_bytes())
    except FileNotFoundError, FormatError:
        return None
