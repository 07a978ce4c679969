"""`statecast train states --verifier` and `statecast eval states --verifier`."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from statecast_engines.engine import Array
from statecast_engines.loading.engine_selection import open_encoder
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.local.evidence import EvidenceExtractor
from statecast_streaming.runtime.verification.local.head import VerifierHead, compute_done_logits, compute_sigmoid
from statecast_streaming.runtime.verification.local.verifier import load_shipped_state_model, read_head
from statecast_streaming.settings import Settings
from statecast_training.data.provenance import compute_file_digest, exclude_training_data
from statecast_training.reports import MetricsReport, MetricsTable
from statecast_training.verifier.dataset import Dataset
from statecast_training.verifier.encoding import encode_episodes
from statecast_training.verifier.episodes import Episode, read_episodes
from statecast_training.verifier.examples import TARGETS, ExampleKind
from statecast_training.verifier.fit import assign_folds, fit_head, predict_held_out
from statecast_training.verifier.trials import evaluate_episodes

BASE = "the head you had"
FITTED = "fitted"


class TrainingResult(NamedTuple):
    """A fitted head, and its comparison with the base on held-out places. That is empty with only one place."""

    head: VerifierHead
    metrics: MetricsTable
    is_worse: bool | None


def train_head(table_path: Path, settings: Settings, progress: Progress) -> TrainingResult:
    """Fit the head of `settings` further on a table's episodes. Raises InvalidInput."""
    episodes = read_episodes(table_path)
    if not any(episode.is_success for episode in episodes):
        raise InvalidInput(f"{table_path} has no episode whose outcome is success")
    base_head = read_head(settings)
    with closing(open_encoder(base_head.file.encoder, settings.engine)) as encoder:
        examples = encode_episodes(episodes, encoder, settings, progress)
        if not any(example.actions for example in examples):
            raise InvalidInput(f"nothing moves in any episode of {table_path}")
        extractor = EvidenceExtractor(load_shipped_state_model(), encoder.embed_text, {})
        dataset = Dataset.from_examples(examples, base_head, extractor.embed_noun)
    head = add_training_digests(fit_head(dataset, base_head), episodes)
    if not assign_folds(dataset).any():
        return TrainingResult(head, {}, None)
    logits = {
        BASE: compute_done_logits(base_head.predict_factors(dataset.evidence)),
        FITTED: predict_held_out(dataset, base_head).actions,
    }
    calibration = base_head.file.arrays["end_calibration"]
    metrics = {name: _score_windows(np.polyval(calibration, values), dataset) for name, values in logits.items()}
    return TrainingResult(head, metrics, metrics[FITTED]["log loss"] > metrics[BASE]["log loss"])


def evaluate_head(
    table_path: Path, settings: Settings, progress: Progress, video_directory: Path | None = None
) -> MetricsReport:
    """Score the local verifier on those episodes of a table that its head was not fitted on."""
    episodes = exclude_training_data(
        read_episodes(table_path, video_directory),
        lambda episode: [compute_file_digest(episode.path)],
        read_head(settings).file.training_digests,
    )
    with Models.load(settings, needs_verifier=True, is_live=False) as models:
        return evaluate_episodes(episodes, models, settings.rate, progress)


def add_training_digests(head: VerifierHead, episodes: Sequence[Episode]) -> VerifierHead:
    """Return `head` with a record of these episodes' videos."""
    digests = {*head.file.training_digests, *(compute_file_digest(episode.path) for episode in episodes)}
    return VerifierHead(replace(head.file, training_digests=sorted(digests)))


def _score_windows(logits: Array, dataset: Dataset) -> dict[str, float]:
    is_done = np.array([TARGETS[kind].is_done for kind in dataset.kinds])
    weights = np.array([TARGETS[kind].weight for kind in dataset.kinds])
    is_unfinished = np.isin(dataset.kinds, (ExampleKind.STOPPED, ExampleKind.FAILED))
    log_loss = -np.average(np.log(compute_sigmoid(np.where(is_done, logits, -logits))), weights=weights)
    return {
        "caught": round(100 * float(np.mean(logits[dataset.kinds == ExampleKind.DONE] > 0)), 1),
        "false": round(100 * float(np.mean(logits[is_unfinished] > 0)), 1),
        "log loss": round(float(log_loss), 3),
    }
