"""Decides which frames are continuous video of one scene, and where gaps and scene cuts lie."""

from collections import deque

import numpy as np

from statecast_engines.engine import Float32Array
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import ImageAssessment
from statecast_streaming.core.states.estimator import SceneThresholds
from statecast_streaming.core.states.frames import EvidenceFrame, Frame

# The longest time without a usable frame of the scene that is no break. It covers a head that turns away and back.
MAX_UNSEEN_SECONDS = 3.5
REFERENCE_FRAME_COUNT = 8
# Pixel correlations between consecutive frames. Unrelated frames reach about 0.35, and a fixed camera 0.8 or more.
MIN_SAME_VIEW_CORRELATION = 0.5
MIN_STEADY_CORRELATION = 0.8
MAX_UNRELATED_CORRELATION = 0.35


def compute_scene_similarity(descriptors: Float32Array, reference_descriptors: Float32Array) -> float:
    """Return the median over patches of the highest cosine to any patch of the reference frame."""
    return float(np.median((descriptors @ reference_descriptors.T).max(axis=1)))


def get_required_similarity(
    assessment: ImageAssessment, previous_assessment: ImageAssessment, thresholds: SceneThresholds
) -> float | None:
    """Return the similarity that shows two consecutive frames to be of one scene, or None if their pixels do."""
    if assessment.correlation >= MIN_SAME_VIEW_CORRELATION or assessment.lighting_changed:
        return None
    # A steady view does not vanish from one frame to the next, so that is a cut even to a similar scene.
    was_steady = previous_assessment.correlation >= MIN_STEADY_CORRELATION
    is_abrupt = was_steady and assessment.correlation < MAX_UNRELATED_CORRELATION
    return thresholds.same_view if is_abrupt else thresholds.same_scene


def _compare_frames(frame: Frame, reference: Frame) -> float:
    return compute_scene_similarity(frame.frame_features.patch_descriptors, reference.frame_features.patch_descriptors)


class ContinuityTracker:
    """Withholds unusable frames, and frames of another scene until it is known whether the camera returns."""

    def __init__(self, thresholds: SceneThresholds) -> None:
        self._thresholds = thresholds
        self._reference_descriptors: deque[Float32Array] = deque(maxlen=REFERENCE_FRAME_COUNT)
        self._min_return_similarity = thresholds.same_scene
        self._previous_frame: Frame | None = None
        self._withheld_frames: list[EvidenceFrame] = []
        self._last_released_offset = 0.0
        self._has_gap = False
        self._break_offset = 0.0

    @property
    def continuous_since_offset(self) -> float:
        """The offset of the first frame after the latest gap or cut, or 0. Withheld frames count as a new scene."""
        return self._withheld_frames[0].frame.offset if self._withheld_frames else self._break_offset

    def process_frame(self, frame: Frame) -> list[EvidenceFrame]:
        """Return the frames that are now evidence: none, this one, or those of a new scene up to this one."""
        if frame.is_discontinuous:
            self._has_gap = True
        if frame.quality != pb.IMAGE_QUALITY_USABLE:
            return []
        previous = self._previous_frame
        self._previous_frame = frame
        if previous is None:
            return self._release_frames([EvidenceFrame(frame)])
        is_overdue = self._has_gap or frame.offset - self._last_released_offset > MAX_UNSEEN_SECONDS
        discontinuity = pb.DISCONTINUITY_GAP if is_overdue else pb.DISCONTINUITY_UNSPECIFIED
        before_lighting_change = previous.frame_features if frame.assessment.lighting_changed else None
        required_similarity = get_required_similarity(frame.assessment, previous.assessment, self._thresholds)
        is_continuous = required_similarity is None or _compare_frames(frame, previous) >= required_similarity
        if not self._withheld_frames:
            if is_continuous:
                return self._release_frames([EvidenceFrame(frame, discontinuity, before_lighting_change)])
            self._min_return_similarity = required_similarity or self._thresholds.same_scene
        if self._matches_reference(frame):
            return self._release_frames([EvidenceFrame(frame, discontinuity)])

        follows_gap = self._has_gap or frame.offset - previous.offset > MAX_UNSEEN_SECONDS
        if is_continuous and not follows_gap:
            self._withheld_frames.append(EvidenceFrame(frame, before_lighting_change=before_lighting_change))
        else:
            self._withheld_frames = [EvidenceFrame(frame, pb.DISCONTINUITY_SCENE_CUT)]
        if is_overdue:
            return self.flush_frames()
        return []

    def flush_frames(self) -> list[EvidenceFrame]:
        """Accept the withheld frames, if any, as a new scene and return them."""
        if not self._withheld_frames:
            return []
        self._reference_descriptors.clear()
        return self._release_frames(self._withheld_frames)

    def _matches_reference(self, frame: Frame) -> bool:
        descriptors = frame.frame_features.patch_descriptors
        similarities = (compute_scene_similarity(descriptors, reference) for reference in self._reference_descriptors)
        return any(similarity >= self._min_return_similarity for similarity in similarities)

    def _release_frames(self, frames: list[EvidenceFrame]) -> list[EvidenceFrame]:
        self._reference_descriptors.extend(
            evidence_frame.frame.frame_features.patch_descriptors for evidence_frame in frames
        )
        if frames[0].discontinuity:
            self._break_offset = frames[0].frame.offset
        self._last_released_offset = frames[-1].frame.offset
        self._withheld_frames = []
        self._has_gap = False
        return frames
