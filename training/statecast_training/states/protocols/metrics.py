"""Metrics for one video, from the expected phase and the four phase probabilities of each second."""

from collections.abc import Iterable

import numpy as np

from statecast_engines.engine import Array
from statecast_engines.formats.state_file import PHASE_COUNT
from statecast_streaming.core.states.phases import END, INITIAL, TRANSITIONING

# The phases in which the object is in view.
STATE_PHASES = (INITIAL, TRANSITIONING, END)
# A completion that is announced at most this long before the labelled one is still correct.
MAX_EARLY_SECONDS = 1


def rasterize_spans(duration_seconds: int, spans: Iterable[tuple[float, float, int]]) -> Array:
    """Return a label for each second, from spans of start, end and label. A later span wins, and the default is 0."""
    labels = np.zeros(duration_seconds, int)
    for start_offset, end_offset, label in spans:
        labels[max(0, round(start_offset)) : max(0, round(end_offset))] = label
    return labels


def compute_overlap_metrics(expected_phases: Array, predicted_phases: Array) -> dict[str, float]:
    """Return F1 and precision from 0 to 1, each averaged over the states that occur in `expected_phases`."""
    f1_scores = []
    precisions = []
    for phase in _find_present_states(expected_phases):
        is_expected = expected_phases == phase
        is_predicted = predicted_phases == phase
        true_positive_count = (is_expected & is_predicted).sum()
        f1_scores.append(2 * true_positive_count / (is_expected.sum() + is_predicted.sum()))
        precisions.append(true_positive_count / max(1, is_predicted.sum()))
    return {"f1": float(np.mean(f1_scores)), "precision": float(np.mean(precisions))}


def compute_how_to_change_metrics(expected_phases: Array, probabilities: Array) -> dict[str, float]:
    """Return the overlap metrics, and the fraction of states whose most probable second is correct."""
    is_top_second_correct = [
        expected_phases[probabilities[:, phase].argmax()] == phase for phase in _find_present_states(expected_phases)
    ]
    overlap_metrics = compute_overlap_metrics(expected_phases, probabilities.argmax(1))
    return overlap_metrics | {"precision_at_1": float(np.mean(is_top_second_correct))}


def compute_change_it_metrics(expected_phases: Array, probabilities: Array) -> dict[str, float]:
    """Return the precision of the best ordered seconds: for the two stable states, and for the action."""
    selected_seconds = list(find_best_ordered_seconds(probabilities))
    is_initial_correct, is_action_correct, is_end_correct = expected_phases[selected_seconds] == STATE_PHASES
    return {
        "state_precision_at_1": (int(is_initial_correct) + int(is_end_correct)) / 2,
        "action_precision_at_1": float(is_action_correct),
    }


def find_best_ordered_seconds(probabilities: Array) -> tuple[int, int, int]:
    """Return the ascending INITIAL, TRANSITIONING and END seconds whose probabilities have the greatest product."""
    if len(probabilities) < len(STATE_PHASES):
        return 0, 0, len(probabilities) - 1
    max_earlier_initial = np.maximum.accumulate(probabilities[:, INITIAL])[:-2]
    max_later_end = np.maximum.accumulate(probabilities[::-1, END])[::-1][2:]
    action_second = 1 + int((max_earlier_initial * probabilities[1:-1, TRANSITIONING] * max_later_end).argmax())
    initial_second = int(probabilities[:action_second, INITIAL].argmax())
    end_second = action_second + 1 + int(probabilities[action_second + 1 :, END].argmax())
    return initial_second, action_second, end_second


def predict_by_thirds(duration_seconds: int) -> Array:
    """Return the `clock` baseline's scores: each third of the video is one state, which peaks in its middle."""
    seconds = np.arange(duration_seconds)
    third_indices, remainders = np.divmod(3 * seconds, duration_seconds)
    scores = np.zeros((duration_seconds, PHASE_COUNT))
    scores[seconds, INITIAL + third_indices] = 1 - abs(remainders / duration_seconds - 0.5)
    return scores


def find_rising_edges(offsets: Array, is_active: Array) -> Array:
    """Return the offsets at which `is_active` becomes true, including the first if it starts true."""
    return np.asarray(offsets[np.diff(is_active, prepend=False) & is_active])


class CompletionMetrics:
    """Accumulates how late completions are announced, and how often a false one is."""

    def __init__(self) -> None:
        self._delays_seconds: list[float] = []
        self._expected_completion_count = 0
        self._false_completion_count = 0
        self._unfinished_seconds = 0.0

    def add_video(self, announced_offsets: Array, expected_offset: float, duration_seconds: float) -> None:
        """Add one video's completions, in seconds. `expected_offset` is infinite if its change never completes."""
        is_false = announced_offsets < expected_offset - MAX_EARLY_SECONDS
        self._false_completion_count += int(is_false.sum())
        self._unfinished_seconds += min(expected_offset, duration_seconds)
        if np.isfinite(expected_offset):
            self._expected_completion_count += 1
        correct_offsets = announced_offsets[~is_false]
        if len(correct_offsets):
            self._delays_seconds.append(float(correct_offsets[0] - expected_offset))

    def compute_metrics(self) -> dict[str, object]:
        """Return the detection count, the median delay, and the false completions per minute of unfinished video."""
        return {
            "detected": f"{len(self._delays_seconds)}/{self._expected_completion_count}",
            "delay_s": round(float(np.median(self._delays_seconds)), 2) if self._delays_seconds else None,
            "false_per_minute": round(60 * self._false_completion_count / max(self._unfinished_seconds, 1), 2),
        }


def _find_present_states(expected_phases: Array) -> list[int]:
    return [phase for phase in STATE_PHASES if (expected_phases == phase).any()]
