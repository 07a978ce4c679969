"""The workflows of `statecast eval states`, one for each data format. Each excludes the model's training videos."""

import logging
from pathlib import Path
from typing import Literal

from rich.progress import Progress

from statecast_engines.formats.state_file import StateFile
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import SHIPPED_STATE_MODEL_PATH, Settings
from statecast_streaming.storage.model_files import read_model_file
from statecast_training.data.footage.sources import read_test_clips
from statecast_training.data.provenance import compute_file_digest, exclude_training_data
from statecast_training.reports import MetricsReport
from statecast_training.states.evaluate import StateEvaluation
from statecast_training.states.fine_tuning import restore_labeller
from statecast_training.states.protocols import change_it, how_to_change
from statecast_training.states.protocols.benchmark import AnnotatedVideo, run_benchmark
from statecast_training.states.protocols.metrics import compute_change_it_metrics, compute_how_to_change_metrics
from statecast_training.states.steps.evaluate import evaluate_steps
from statecast_training.states.steps.model import StepModel
from statecast_training.states.steps.recordings import read_step_dataset
from statecast_training.states.train import get_training_digests

log = logging.getLogger(__name__)


def evaluate_on_clips(
    data_path: Path, fold: str | None, split: str | None, settings: Settings, progress: Progress
) -> MetricsReport:
    """Evaluate `settings.state_model` on the labelled clips at `data_path` that are in `fold` and `split`."""
    clips = read_test_clips(data_path, progress, fold, split)
    state_file = read_model_file(settings.state_model, StateFile.from_bytes)
    training_digests = _get_digests_or_warn(state_file, settings.state_model)
    clips = exclude_training_data(clips, lambda clip: [compute_file_digest(clip.path)], training_digests)
    shipped_file = read_model_file(SHIPPED_STATE_MODEL_PATH, StateFile.from_bytes)
    evaluation = StateEvaluation()
    with Models.load(settings) as models:
        evaluation.add_clips(models, clips, progress, restore_labeller(state_file, models.encoder, shipped_file))
    return MetricsReport({}, {"methods": evaluation.compute_metrics()})


def evaluate_on_benchmark(
    data_path: Path, benchmark_name: Literal["HowToChange", "ChangeIt"], settings: Settings, progress: Progress
) -> MetricsReport:
    """Evaluate `settings.state_model` on a published benchmark, with that benchmark's metrics."""
    if benchmark_name == "HowToChange":
        videos = how_to_change.read_evaluation_set(data_path)
        compute_metrics = compute_how_to_change_metrics
    else:
        videos = change_it.read_evaluation_set(data_path)
        compute_metrics = compute_change_it_metrics
    state_file = read_model_file(settings.state_model, StateFile.from_bytes)
    training_digests = _get_digests_or_warn(state_file, settings.state_model)
    videos = exclude_training_data(videos, AnnotatedVideo.compute_digests, training_digests)
    return MetricsReport({}, run_benchmark(videos, compute_metrics, lambda: Models.load(settings), progress))


def evaluate_on_steps(data_path: Path, model_path: Path | None, split: str, progress: Progress) -> MetricsReport:
    """Evaluate the step model at `model_path` on `split` of a steps table. No step model is shipped, so None raises."""
    if not model_path:
        raise InvalidInput(
            f"the shipped model cannot read these features; give --model from `train states {data_path}`"
        )
    dataset = read_step_dataset(data_path)
    model = read_model_file(model_path, StepModel.from_bytes)
    held_out_set = dataset.get_held_out(split, model.training_digests)
    metrics_by_method = evaluate_steps(model, dataset.get_split("train"), held_out_set, progress)
    summary = {
        "accuracy": metrics_by_method["causal"]["accuracy"],
        "bidirectional_accuracy": metrics_by_method["bidirectional"]["accuracy"],
    }
    return MetricsReport(summary, {"methods": metrics_by_method})


def _get_digests_or_warn(state_file: StateFile, model_path: Path) -> set[str]:
    """Return the digests of the model's training videos, and log a warning if the file has none."""
    training_digests = get_training_digests(state_file)
    if not training_digests:
        log.warning("%s does not record its training videos, so they cannot be excluded", model_path)
    return training_digests
