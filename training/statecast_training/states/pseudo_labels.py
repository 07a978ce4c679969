"""VidOSC's rule from scores to labels, its ordering constraint, and the search for its two thresholds."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array
from statecast_streaming.core.states.phases import BACKGROUND, INITIAL
from statecast_training.states.protocols.metrics import STATE_PHASES, compute_overlap_metrics

AMBIGUOUS = -1
# Three cosines never sum to less, so with this `tau` no frame is background.
MIN_TAU = -3.0
# The other candidates for `tau` are these quantiles of the frames' score sums.
TAU_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.45)
DELTA_CANDIDATES = (0, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6)
# Most wrong labels are in order by coincidence, so each label that is out of order implies several wrong ones.
OUT_OF_ORDER_PENALTY = 6
MAX_SEARCH_VIDEO_COUNT = 200

type LabelledScores = tuple[Array, Array]
"""A video's scores, and the true phase of each of its frames."""


class LabelThresholds(NamedTuple):
    """The thresholds of VidOSC's rule, under the paper's names."""

    tau: float = MIN_TAU
    """A frame whose three scores sum to less is background."""
    delta: float = 0
    """A state's score must exceed both other scores by more than this."""


def assign_labels(scores: Array, thresholds: LabelThresholds, *, enforce_order: bool = True) -> Array:
    """Return a phase or `AMBIGUOUS` for each row of `scores`, whose shape is (frames, 3)."""
    sorted_scores = np.sort(scores, axis=1)
    margins = sorted_scores[:, -1] - sorted_scores[:, -2]
    labels = np.where(margins > thresholds.delta, INITIAL + scores.argmax(1), AMBIGUOUS)
    labels[scores.sum(1) < thresholds.tau] = BACKGROUND
    return enforce_state_order(labels) if enforce_order else labels


def enforce_state_order(labels: Array) -> Array:
    """Make the fewest labels `AMBIGUOUS` so that the rest run INITIAL, TRANSITIONING, END. Any state may be missing."""
    initial_counts, transitioning_counts, end_counts = (np.r_[0, np.cumsum(labels == phase)] for phase in STATE_PHASES)
    # Up to a constant, the number of labels kept is a term in the start index plus a term in the end index.
    start_terms = initial_counts - transitioning_counts
    end_terms = transitioning_counts - end_counts
    end_index = int((np.maximum.accumulate(start_terms) + end_terms).argmax())
    start_index = int(start_terms[: end_index + 1].argmax())
    expected_labels = INITIAL + np.digitize(np.arange(len(labels)), (start_index, end_index))
    return np.where((labels == expected_labels) | (labels == BACKGROUND), labels, AMBIGUOUS)


def search_thresholds(
    scores_by_video: Sequence[Array], labelled_videos: Sequence[LabelledScores] = ()
) -> LabelThresholds:
    """Return the best thresholds on a grid that is derived from `scores_by_video`.

    With `labelled_videos`, the best have the highest F1 on those, as in the paper. Without, they label the most frames
    of `scores_by_video` in order and the fewest out of order.
    """
    scores_by_video = _subsample_videos(scores_by_video)
    taus = np.quantile(np.concatenate(scores_by_video).sum(1), TAU_QUANTILES).round(4).tolist()
    candidates = [LabelThresholds(tau, delta) for tau, delta in product([MIN_TAU, *taus], DELTA_CANDIDATES)]
    if labelled_videos:
        return max(candidates, key=partial(_compute_total_f1, _subsample_videos(labelled_videos)))
    return max(candidates, key=partial(_compute_order_consistency, scores_by_video))


def _subsample_videos[Video](videos: Sequence[Video]) -> Sequence[Video]:
    return videos[:: 1 + len(videos) // MAX_SEARCH_VIDEO_COUNT]


def _compute_total_f1(videos: Sequence[LabelledScores], thresholds: LabelThresholds) -> float:
    return sum(compute_overlap_metrics(phases, assign_labels(scores, thresholds))["f1"] for scores, phases in videos)


def _compute_order_consistency(scores_by_video: Sequence[Array], thresholds: LabelThresholds) -> float:
    labels_by_video = [assign_labels(scores, thresholds, enforce_order=False) for scores in scores_by_video]
    labelled_fractions = np.array([(labels > BACKGROUND).mean() for labels in labels_by_video])
    ordered_fractions = np.array([(enforce_state_order(labels) > BACKGROUND).mean() for labels in labels_by_video])
    return float(ordered_fractions.sum() - OUT_OF_ORDER_PENALTY * (labelled_fractions - ordered_fractions).sum())
