"""Metrics of the anticipator's predictions. All are percentages, except losses and the count of actions."""

from collections.abc import Sequence

import numpy as np

from statecast_engines.engine import Array
from statecast_engines.formats.anticipator_file import KINDS, PERCENTILES
from statecast_training.anticipation.predictions import ActionPredictions
from statecast_training.calibration import compute_calibration_error

type Metrics = dict[str, object]

CALIBRATION_BIN_COUNT = 15
TOP_K_VALUES = (1, 5)


def compute_metrics(predictions: ActionPredictions) -> Metrics:
    """Return the metrics of the next action's kind, its time, and its verb and noun."""
    return {
        **compute_kind_metrics(predictions),
        **_compute_gap_metrics(predictions),
        **{f"action_top{k}": _compute_mean_percent(predictions.action_ranks < k) for k in TOP_K_VALUES},
        "actions": len(predictions.expected_kinds),
    }


def compute_constant_baseline_metrics(predictions: ActionPredictions) -> Metrics:
    """Return the metrics of the best constant prediction: these rows' own kind frequencies and gap percentiles."""
    kind_frequencies = np.bincount(predictions.expected_kinds, minlength=len(KINDS)) / len(predictions.expected_kinds)
    gaps = predictions.expected_gaps[~np.isnan(predictions.expected_gaps)]
    gap_percentiles = np.quantile(gaps, PERCENTILES) if len(gaps) else 0
    constant_predictions = predictions._replace(
        kind_probabilities=np.broadcast_to(kind_frequencies, predictions.kind_probabilities.shape),
        gap_percentiles=np.broadcast_to(gap_percentiles, predictions.gap_percentiles.shape),
    )
    return compute_kind_metrics(constant_predictions) | _compute_gap_metrics(constant_predictions)


def compute_kind_metrics(predictions: ActionPredictions) -> Metrics:
    """Return the metrics of the next action's kind. Macro averages are over the kinds that occur."""
    probabilities = predictions.kind_probabilities
    expected_kinds = predictions.expected_kinds
    ranks = np.argsort(np.argsort(-probabilities, kind="stable"))[np.arange(len(expected_kinds)), expected_kinds]
    predicted_kinds = probabilities.argmax(1)
    is_correct = ranks == 0
    row_masks = {kind: expected_kinds == kind for kind in np.unique(expected_kinds)}
    f1_scores = [
        2 * is_correct[mask].sum() / (mask.sum() + (predicted_kinds == kind).sum()) for kind, mask in row_masks.items()
    ]
    calibration_error = compute_calibration_error(probabilities, expected_kinds, CALIBRATION_BIN_COUNT)
    metrics: Metrics = {
        "top1": _compute_mean_percent(is_correct),
        "macro_f1": _compute_mean_percent(f1_scores),
        "log_loss": round(float(predictions.compute_log_losses().mean()), 3),
        "calibration_error": round(100 * calibration_error, 1),
    }
    for k in TOP_K_VALUES:
        recalls = [(ranks[mask] < k).mean() for mask in row_masks.values()]
        metrics[f"top{k}_mean_accuracy"] = _compute_mean_percent(recalls)
    return metrics


def _compute_gap_metrics(predictions: ActionPredictions) -> Metrics:
    timed_predictions = predictions.select_rows(~np.isnan(predictions.expected_gaps))
    if not len(timed_predictions.expected_gaps):
        return {"interval_coverage": None, "pinball_loss": None}
    quantile_levels = np.array(PERCENTILES)
    errors = timed_predictions.expected_gaps[:, None] - timed_predictions.gap_percentiles
    lower_errors, _, upper_errors = errors.T
    return {
        "interval_coverage": _compute_mean_percent((lower_errors >= 0) & (upper_errors <= 0)),
        "pinball_loss": round(float(np.maximum(quantile_levels * errors, (quantile_levels - 1) * errors).mean()), 3),
    }


def _compute_mean_percent(fractions: Array | Sequence[float]) -> float:
    return round(100 * float(np.mean(fractions)), 1)
