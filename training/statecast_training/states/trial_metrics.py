"""Scores the phases and probabilities that a method predicted for trials."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from statecast_engines.engine import Array
from statecast_streaming.core.states.phases import END
from statecast_training.calibration import compute_calibration_error
from statecast_training.states.augmented_clips import SAMPLE_RATE_HZ
from statecast_training.states.protocols.metrics import (
    MAX_EARLY_SECONDS,
    CompletionMetrics,
    compute_overlap_metrics,
    find_rising_edges,
)
from statecast_training.states.trials import UNSCORED_PHASE, Trial

# A completion is caught if it is announced at most this long after the labelled end.
MAX_LATE_SECONDS = 3
CALIBRATION_BIN_COUNT = 10

type TrialResult = tuple[Trial, Sequence[int]]
"""A trial, and the debounced phase at each of its steps."""


def compute_trial_metrics(results: Iterable[TrialResult]) -> dict[str, object]:
    """Return the mean of each metric in percent, the number of changes, and `FALSE/TOTAL` for each negative kind."""
    values_by_metric: dict[str, list[float]] = defaultdict(list)
    failures_by_kind: dict[str, list[bool]] = defaultdict(list)
    for trial, predicted_phases in results:
        phases = np.array(predicted_phases)
        completion_offsets = find_rising_edges(trial.offsets, phases == END)
        if trial.kind == "change":
            is_scored = trial.expected_phases != UNSCORED_PHASE
            overlap_metrics = compute_overlap_metrics(trial.expected_phases[is_scored], phases[is_scored])
            values_by_metric["f1"].append(overlap_metrics["f1"])
            values_by_metric["caught"].append(_is_caught(trial, completion_offsets))
        elif trial.kind == "done":
            values_by_metric["done_seen"].append(phases[-1] == END)
        else:
            has_false_completion = bool((completion_offsets >= _get_first_scored_offset(trial)).any())
            failures_by_kind[trial.kind].append(has_false_completion)
            values_by_metric["false_completed"].append(has_false_completion)
    percentages = {name: round(100 * float(np.mean(values)), 1) for name, values in sorted(values_by_metric.items())}
    failure_counts = {kind: f"{sum(failures)}/{len(failures)}" for kind, failures in sorted(failures_by_kind.items())}
    return {**percentages, "changes": len(values_by_metric["f1"]), **failure_counts}


def compute_latency_metrics(results: Iterable[TrialResult]) -> dict[str, object]:
    """Return the delay of completions, and the false completions per minute.

    Trials of the kind `done` are skipped, since an object that is found in its end state makes no completion.
    """
    completion_metrics = CompletionMetrics()
    for trial, phases in results:
        if trial.kind == "done":
            continue
        first_offset = _get_first_scored_offset(trial)
        completion_offsets = find_rising_edges(trial.offsets, np.array(phases) == END)
        completion_metrics.add_video(
            announced_offsets=completion_offsets[completion_offsets >= first_offset] - first_offset,
            expected_offset=trial.end_offset if trial.kind == "change" else np.inf,
            duration_seconds=len(phases) / SAMPLE_RATE_HZ - first_offset,
        )
    return completion_metrics.compute_metrics()


def compute_phase_calibration_error(results: Sequence[tuple[Trial, Array]]) -> float:
    """Return the calibration error in percentage points. `results` pairs trials with their phase probabilities."""
    expected_phases = np.concatenate([trial.expected_phases for trial, _ in results])
    probabilities = np.concatenate([trial_probabilities for _, trial_probabilities in results])
    is_scored = expected_phases != UNSCORED_PHASE
    error = compute_calibration_error(probabilities[is_scored], expected_phases[is_scored], CALIBRATION_BIN_COUNT)
    return round(100 * error, 1)


def _is_caught(trial: Trial, completion_offsets: Array) -> bool:
    """Return whether the first completion lies in the second half of the change or after it, and near its end."""
    min_offset = max((trial.start_offset + trial.end_offset) / 2, trial.end_offset - MAX_EARLY_SECONDS)
    max_offset = trial.end_offset + MAX_LATE_SECONDS
    return len(completion_offsets) > 0 and min_offset <= completion_offsets[0] <= max_offset


def _get_first_scored_offset(trial: Trial) -> float:
    """An inverse trial begins in the watched end state, so END is correct until the filmed change starts."""
    return trial.start_offset if trial.kind == "inverse" else 0
