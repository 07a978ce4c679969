"""The workflows of `statecast train next-state` and `statecast eval next-state`."""

from contextlib import closing
from pathlib import Path

from rich.progress import Progress

from statecast_engines.loading import engine_selection
from statecast_streaming.runtime.next_state_service import load_adapter_file
from statecast_streaming.settings import Settings
from statecast_streaming.storage.outputs import write_output
from statecast_training.next_state import fit
from statecast_training.next_state.dataset import has_precomputed_features, read_corpus
from statecast_training.next_state.evaluate import evaluate_ablations, evaluate_next_state
from statecast_training.reports import MetricsReport


def train_adapter(data_path: Path, output_path: Path, overwrite: bool, settings: Settings, progress: Progress) -> None:
    """Train a next-state adapter on the steps table in `data_path`, and write it to `output_path`."""
    with closing(engine_selection.open_encoder(settings.encoder, settings.engine)) as encoder:
        corpus = read_corpus(data_path, encoder, progress)
        adapter_file, _ = fit.fit_next_state(corpus, fit.AdapterTrainingConfig(), progress)
    write_output(output_path, adapter_file.to_bytes(), overwrite)


def evaluate_adapter(
    data_path: Path, model_path: Path | None, include_ablations: bool, settings: Settings, progress: Progress
) -> MetricsReport:
    """Evaluate the adapter at `model_path`, or the shipped one if it fits the features, on the `test` split."""
    uses_encoder_features = not has_precomputed_features(data_path)
    adapter_file = load_adapter_file(model_path, settings.encoder, uses_encoder_features=uses_encoder_features)
    training_digests = adapter_file.training_digests if adapter_file else ()
    with closing(engine_selection.open_encoder(settings.encoder, settings.engine)) as encoder:
        corpus = read_corpus(data_path, encoder, progress, training_digests)
        summary, tables = evaluate_next_state(corpus, adapter_file)
        if include_ablations:
            tables |= evaluate_ablations(corpus, progress)
    return MetricsReport(summary, tables)
