"""Detects frames that show something new, from patch descriptors alone, so that it works for any verb."""

import math
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Float32Array, l2_normalize
from statecast_streaming.core.states.frame_features import FrameFeatures
from statecast_streaming.core.states.frames import EvidenceFrame

# Cosine distances between blocks of 2 x 2 patches. Sensor and codec noise reach about 0.09, and a moving arm 0.5.
MIN_CHANGE_DISTANCE = 0.11
# A moving camera alters every block, so the threshold rises with their median distance, up to a limit.
MEDIAN_DISTANCE_WEIGHT = 2.5
MAX_CHANGE_THRESHOLD = 0.35
COMPARED_BLOCK_COUNT = 2
MINOR_CHANGE_SCORE = 0.5
# A view that recurs within this time, as with a trembling hand, is not new.
MAX_TREMOR_SECONDS = 1.1
# A swaying head is slower, but only just passes the threshold: by at most this factor.
MAX_SWAY_SECONDS = 20
MAX_SWAY_FACTOR = 1.3
MAX_VIEW_COUNT = 4
# Until there are recent views, any tremor would be new, so a change this early in a stream is only minor.
WARM_UP_SECONDS = 0.35


class SceneChange(NamedTuple):
    """Whether a frame shows something new."""

    is_major: bool
    is_minor: bool
    """At `MINOR_CHANGE_SCORE`, which noise can reach."""


class _View(NamedTuple):
    block_descriptors: Float32Array
    last_seen_offset: float


class _RecentViews:
    """The distinct views of the last moments. A view keeps its first descriptors, so a slow change adds up."""

    def __init__(self, min_change_score: float) -> None:
        self._min_change_score = min_change_score
        self._views: list[_View] = []
        """The most recently seen is first."""

    def match_view(self, view: _View) -> bool:
        """Return whether `view` matches a recent one, and add it if not."""
        max_age_seconds = math.inf
        for index, recent in enumerate(self._views):
            if view.last_seen_offset - recent.last_seen_offset > max_age_seconds:
                break
            score = compute_change_score(view.block_descriptors, recent.block_descriptors) / self._min_change_score
            if score < 1:
                del self._views[index]
                self.add_view(recent._replace(last_seen_offset=view.last_seen_offset))
                return True
            if index == 0:
                max_age_seconds = MAX_SWAY_SECONDS if score < MAX_SWAY_FACTOR else MAX_TREMOR_SECONDS
        self.add_view(view)
        return False

    def add_view(self, view: _View) -> None:
        """Make `view` the most recently seen."""
        self._views = [view, *self._views[: MAX_VIEW_COUNT - 1]]


class ChangeDetector:
    """Compares each of a stream's evidence frames with its recent views, at a constant cost."""

    def __init__(self) -> None:
        self._major_views = _RecentViews(1)
        self._minor_views = _RecentViews(MINOR_CHANGE_SCORE)
        self._first_offset = math.inf

    def detect_change(self, evidence_frame: EvidenceFrame, *, ignores_lighting: bool) -> SceneChange:
        """Advance by one frame. A break is a change; with `ignores_lighting`, a step in the lighting is not."""
        frame = evidence_frame.frame
        view = _View(pool_descriptors(frame.frame_features), frame.offset)
        is_major = not self._major_views.match_view(view)
        if is_major:
            self._minor_views.add_view(view)
        is_minor = is_major or not self._minor_views.match_view(view)
        before = evidence_frame.before_lighting_change
        # Only if the step itself explains the difference, so that flicker hides no slow change.
        if is_major and before and ignores_lighting:
            is_major = compute_change_score(view.block_descriptors, pool_descriptors(before)) < 1
        self._first_offset = min(self._first_offset, frame.offset)
        if frame.offset - self._first_offset < WARM_UP_SECONDS:
            is_major = False
        return SceneChange(is_major or bool(evidence_frame.discontinuity), is_minor)


def pool_descriptors(frame_features: FrameFeatures) -> Float32Array:
    """Return a unit descriptor for each overlapping block of 2 x 2 patches. It is far less noisy than a patch's."""
    grid = frame_features.grid
    descriptors = frame_features.patch_descriptors.reshape(grid.rows, grid.columns, -1)
    row_sums = descriptors[1:] + descriptors[:-1]
    block_sums = row_sums[:, 1:] + row_sums[:, :-1]
    return l2_normalize(block_sums.reshape(-1, block_sums.shape[-1]))


def compute_change_score(block_descriptors: Float32Array, reference_descriptors: Float32Array) -> float:
    """Return how much appeared or disappeared between two frames, as a multiple of the threshold for a change.

    Each block is compared with its most similar one in the other frame, so a shift of the camera counts for little.
    """
    cosines = block_descriptors @ reference_descriptors.T
    distances = np.sort(1 - np.concatenate([cosines.max(0), cosines.max(1)]))
    threshold = min(MIN_CHANGE_DISTANCE + MEDIAN_DISTANCE_WEIGHT * distances[len(distances) // 2], MAX_CHANGE_THRESHOLD)
    return float(distances[-2 * COMPARED_BLOCK_COUNT :].mean() / threshold)
