"""The workflows of `statecast train anticipator` and `statecast eval anticipator`."""

import filecmp
from collections.abc import Collection, Sequence
from pathlib import Path

from rich.progress import Progress

from statecast_engines.formats.anticipator_file import AnticipatorFile
from statecast_streaming.runtime.compilation import compile_anticipator
from statecast_streaming.settings import WEIGHTS_DIRECTORY
from statecast_streaming.storage.model_files import read_model_file
from statecast_streaming.storage.outputs import write_output
from statecast_training.anticipation import fit
from statecast_training.anticipation.ablations import evaluate_input_ablations, evaluate_noise_rates, evaluate_routines
from statecast_training.anticipation.dataset import read_test_set, read_training_set
from statecast_training.anticipation.metrics import compute_constant_baseline_metrics, compute_metrics
from statecast_training.anticipation.predictions import predict_videos
from statecast_training.reports import MetricsReport, MetricsTable

SHIPPED_ANTICIPATOR_PATH = WEIGHTS_DIRECTORY / "anticipator.safetensors"


def train_anticipator(
    data_paths: Sequence[Path], encoder_name: str | None, output_path: Path, overwrite: bool, progress: Progress
) -> None:
    """Train an anticipator with the shipped word pieces, and write it to `output_path`.

    `encoder_name` names the encoder that produced the data's visual features, if there are any.
    """
    dataset = read_training_set(data_paths, encoder_name)
    word_pieces = read_model_file(SHIPPED_ANTICIPATOR_PATH, AnticipatorFile.from_bytes).word_pieces
    anticipator_file = fit.fit_anticipator(dataset, word_pieces, fit.AnticipatorTrainingConfig(), progress)
    write_output(output_path, anticipator_file.to_bytes(), overwrite)


def evaluate_anticipator(
    data_paths: Sequence[Path], encoder_name: str | None, model_path: Path, include_ablations: bool, progress: Progress
) -> MetricsReport:
    """Evaluate the anticipator at `model_path` and a constant baseline on the test videos of `data_paths`."""
    anticipator_file = read_model_file(model_path, AnticipatorFile.from_bytes)
    dataset = read_test_set(data_paths, _get_training_digests(anticipator_file, model_path), encoder_name)
    anticipator = compile_anticipator(anticipator_file, dataset.encoder_name)
    predictions = predict_videos(anticipator, dataset.videos, progress)
    metrics = compute_metrics(predictions)
    baseline_metrics = compute_constant_baseline_metrics(predictions)
    tables: dict[str, MetricsTable] = {"methods": {"anticipator": metrics, "constant": baseline_metrics}}
    if include_ablations:
        tables["streams"] = evaluate_input_ablations(anticipator, dataset.videos, progress)
        tables["noise"] = evaluate_noise_rates(anticipator, dataset.videos, progress)
        tables["routines"] = evaluate_routines(anticipator, progress)
    return MetricsReport({**metrics, "constant_pinball_loss": baseline_metrics["pinball_loss"]}, tables)


def _get_training_digests(anticipator_file: AnticipatorFile, model_path: Path) -> Collection[str] | None:
    """Return the digests of the videos to exclude, or None if the training videos are unknown."""
    if anticipator_file.training_digests:
        return anticipator_file.training_digests
    is_shipped = filecmp.cmp(model_path, SHIPPED_ANTICIPATOR_PATH, shallow=False)
    return () if is_shipped else None
