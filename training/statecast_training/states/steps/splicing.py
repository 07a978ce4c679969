"""Augments recordings by splicing together segments of several.

A network that attends to minutes of video memorizes a few dozen recordings. Spliced recordings preserve only the order
and the appearance of the steps.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array
from statecast_training.states.steps.recordings import BACKGROUND_LABEL, StepRecording

MAX_CACHED_RECORDING_COUNT = 128
SEGMENT_REPLACEMENT_PROBABILITY = 0.8
# A replacement is shifted by this fraction of the difference between the two recordings' mean features.
MEAN_ALIGNMENT_FRACTION = 0.7
LOG_DURATION_DEVIATION = 0.3


class _Segment(NamedTuple):
    """A maximal run of seconds with the same label."""

    recording_index: int
    start_second: int
    end_second: int
    """Exclusive."""
    label: int
    next_step_label: int
    """For a background segment, the step that follows it. Otherwise `BACKGROUND_LABEL`."""


class RecordingSplicer:
    """Samples spliced recordings. `feature_mean` and `feature_deviation` describe each channel of the originals."""

    def __init__(self, recordings: Sequence[StepRecording], classes: Sequence[str]) -> None:
        self._load_features = lru_cache(MAX_CACHED_RECORDING_COUNT)(lambda index: recordings[index].load_features())
        self._segments_by_recording = [
            _split_into_segments(index, recording.build_labels(classes)) for index, recording in enumerate(recordings)
        ]
        self._interchangeable_segments: dict[tuple[int, int], list[_Segment]] = defaultdict(list)
        for segment in chain.from_iterable(self._segments_by_recording):
            self._interchangeable_segments[segment.label, segment.next_step_label].append(segment)
        means = []
        variances = []
        for features in map(self._load_features, range(len(recordings))):
            means.append(features.mean(0))
            variances.append(features.var(0))
        self._recording_means = np.array(means)
        self.feature_mean: Array = self._recording_means.mean(0)
        self.feature_deviation: Array = np.sqrt(np.mean(variances, axis=0) + self._recording_means.var(0)) + 1e-6

    def sample_recording(self, noise_scale: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return features and labels with the step order of a random recording.

        Most segments are replaced with ones of the same label, and each is resampled to a random duration. Each is
        also shifted by a random vector of `noise_scale` standard deviations.
        """
        features = []
        labels = []
        for segment in self._segments_by_recording[rng.integers(len(self._segments_by_recording))]:
            source = segment
            if rng.random() < SEGMENT_REPLACEMENT_PROBABILITY:
                candidates = self._interchangeable_segments[segment.label, segment.next_step_label]
                source = candidates[rng.integers(len(candidates))]
            source_length = source.end_second - source.start_second
            length = max(1, round(source_length * np.exp(rng.normal(0, LOG_DURATION_DEVIATION))))
            source_seconds = source.start_second + np.arange(length) * source_length // length
            rows = self._load_features(source.recording_index)[source_seconds]
            mean_difference = (
                self._recording_means[segment.recording_index] - self._recording_means[source.recording_index]
            )
            rows += MEAN_ALIGNMENT_FRACTION * mean_difference
            rows += noise_scale * self.feature_deviation * rng.standard_normal(len(self.feature_deviation), np.float32)
            features.append(rows)
            labels.append(np.full(length, segment.label))
        return np.concatenate(features), np.concatenate(labels)


def _split_into_segments(recording_index: int, labels: Array) -> list[_Segment]:
    boundaries = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    padded_labels = [*labels.tolist(), BACKGROUND_LABEL]
    segments = []
    for start_second, end_second in pairwise(boundaries):
        label = padded_labels[start_second]
        next_step_label = padded_labels[end_second] if label == BACKGROUND_LABEL else BACKGROUND_LABEL
        segments.append(_Segment(recording_index, start_second, end_second, label, next_step_label))
    return segments
