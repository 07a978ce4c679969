"""Evaluates the step model on each second of recordings, beside two baselines."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor
from torch.nn.functional import cross_entropy

from statecast_engines.engine import Array
from statecast_streaming.errors import InvalidInput
from statecast_training.states.steps.model import StepModel
from statecast_training.states.steps.recordings import BACKGROUND_LABEL, StepRecording
from statecast_training.training_loop import OptimizerConfig, Trainer

# The linear baseline is fitted on at most this many seconds of the training split.
MAX_LINEAR_TRAINING_SECONDS = 50_000
LINEAR_STEP_COUNT = 1500
LINEAR_BATCH_SIZE = 256
LINEAR_OPTIMIZER_CONFIG = OptimizerConfig(learning_rate=3e-3, weight_decay=0.1)
CLOCK_BIN_SECONDS = 30

type StepPredictor = Callable[[Array], Array]
"""From a recording's features to a label for each second."""


def evaluate_steps(
    model: StepModel,
    training_recordings: Sequence[StepRecording],
    test_recordings: Sequence[StepRecording],
    progress: Progress,
) -> dict[str, dict[str, object]]:
    """Return each method's accuracy in percent: on all seconds, and on the seconds within a step.

    The baselines are fitted on `training_recordings`. A step that is not among the model's classes is always wrong.
    """
    for recording in (*test_recordings, *training_recordings):
        if recording.channel_count != model.channel_count:
            raise InvalidInput(
                f"{recording.path} has {recording.channel_count} feature channels, "
                f"but the model was fitted on {model.channel_count}"
            )
    predictors: dict[str, StepPredictor] = {
        "causal": model.predict_labels,
        "bidirectional": partial(model.predict_labels, use_hindsight=True),
        "frame by frame": _fit_linear_baseline(training_recordings, model.classes),
        "clock": _fit_clock_baseline(training_recordings, model.classes),
    }
    second_count = 0
    step_second_count = 0
    correct_counts: Counter[str] = Counter()
    correct_step_counts: Counter[str] = Counter()
    for recording in progress.track(test_recordings, description="Scoring"):
        labels = recording.build_labels(model.classes)
        features = recording.load_features()
        is_step = labels != BACKGROUND_LABEL
        second_count += len(labels)
        step_second_count += int(is_step.sum())
        for method, predict_labels in predictors.items():
            is_correct = predict_labels(features) == labels
            correct_counts[method] += int(is_correct.sum())
            correct_step_counts[method] += int(is_correct[is_step].sum())
    return {
        method: {
            "accuracy": _compute_percentage(correct_counts[method], second_count),
            "within_steps": _compute_percentage(correct_step_counts[method], step_second_count),
        }
        for method in predictors
    }


def is_less_accurate(model: StepModel, existing_model: StepModel, recordings: Sequence[StepRecording]) -> bool:
    """Return whether `model` labels fewer seconds of `recordings` correctly than `existing_model` does."""
    if model.channel_count != existing_model.channel_count:
        return False
    return _count_correct_seconds(model, recordings) < _count_correct_seconds(existing_model, recordings)


def _count_correct_seconds(model: StepModel, recordings: Sequence[StepRecording]) -> int:
    return sum(
        int((model.predict_labels(recording.load_features()) == recording.build_labels(model.classes)).sum())
        for recording in recordings
    )


def _compute_percentage(count: int, total_count: int) -> float:
    return float(np.round(100 * count / max(1, total_count), 1))


def _build_training_labels(recording: StepRecording, classes: Sequence[str]) -> Array:
    """The baselines treat a step that is not among `classes` as background."""
    return recording.build_labels(classes).clip(BACKGROUND_LABEL)


def _fit_linear_baseline(recordings: Sequence[StepRecording], classes: Sequence[str]) -> StepPredictor:
    """Fit a linear classifier that reads one second at a time."""
    stride = 1 + sum(recording.duration_seconds for recording in recordings) // MAX_LINEAR_TRAINING_SECONDS
    seconds = slice(None, None, stride)
    rows = torch.from_numpy(np.concatenate([recording.load_features(seconds) for recording in recordings]))
    labels_by_recording = [_build_training_labels(recording, classes)[seconds] for recording in recordings]
    labels = torch.from_numpy(np.concatenate(labels_by_recording))
    mean = rows.mean(0)
    deviation = rows.std(0).max() + 1e-6
    torch.manual_seed(0)
    classifier = torch.nn.Linear(rows.shape[1], 1 + len(classes))

    def compute_loss(row_indices: Tensor) -> Tensor:
        return cross_entropy(classifier((rows[row_indices] - mean) / deviation), labels[row_indices])

    def predict_labels(features: Array) -> Array:
        logits: Tensor = classifier((torch.from_numpy(features) - mean) / deviation)
        return logits.argmax(1).numpy()

    batches = torch.randint(len(rows), (LINEAR_STEP_COUNT, LINEAR_BATCH_SIZE))
    Trainer(classifier, LINEAR_OPTIMIZER_CONFIG).run_steps(batches, compute_loss)
    return predict_labels


def _fit_clock_baseline(recordings: Sequence[StepRecording], classes: Sequence[str]) -> StepPredictor:
    """Fit a predictor that ignores the features, and returns the most frequent label at each elapsed time."""
    label_counts_by_bin: dict[int, Counter[int]] = defaultdict(lambda: Counter({BACKGROUND_LABEL: 0}))
    for recording in recordings:
        for second, label in enumerate(_build_training_labels(recording, classes).tolist()):
            label_counts_by_bin[second // CLOCK_BIN_SECONDS][label] += 1

    def predict_label(second: int) -> int:
        ((label, _),) = label_counts_by_bin[second // CLOCK_BIN_SECONDS].most_common(1)
        return label

    return lambda features: np.array([predict_label(second) for second in range(len(features))])
