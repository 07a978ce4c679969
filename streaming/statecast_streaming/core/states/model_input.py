"""The state estimator's input: each patch's scores for a watch, and their differences from the anchor frame.

Text alone barely separates a closed drawer from an open one. The difference from an earlier frame of it does.
Training calls this code with many frames along a leading axis, and serving with one.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array, Float32Array
from statecast_engines.pictures import Grid
from statecast_streaming.core.states.anchor import Anchor
from statecast_streaming.core.states.frame_features import FrameFeatures, compute_arm_odds
from statecast_streaming.core.states.geometry import Box, compute_patch_coverage, get_patch_centres
from statecast_streaming.core.states.query import (
    FRAME_SCORE_COUNT,
    PATCH_SCORE_COUNT,
    QueryScore,
    WatchQuery,
    compute_query_scores,
)

# Both arrays begin with the query scores, followed by those scores minus the anchor's.
PATCH_SCORE_CHANNELS = slice(0, PATCH_SCORE_COUNT)
PATCH_SCORE_DELTA_CHANNELS = slice(PATCH_SCORE_COUNT, 2 * PATCH_SCORE_COUNT)
FRAME_SCORE_CHANNELS = slice(0, FRAME_SCORE_COUNT)
FRAME_SCORE_DELTA_CHANNELS = slice(FRAME_SCORE_COUNT, 2 * FRAME_SCORE_COUNT)


class PatchChannel(IntEnum):
    """The channels of `StateModelInput.patches` after `PATCH_SCORE_DELTA_CHANNELS`. Model files depend on the order.

    A distance is one minus the cosine of two descriptors. A patch's aligned anchor patch shows the same point of the
    scene, given the camera's shift. Its nearest anchor patch is the most similar, wherever that lies.
    """

    DIRECTION_GAIN = 2 * PATCH_SCORE_COUNT
    """`QueryScore.DIRECTION` minus that of the nearest anchor patch."""
    STATE_GAIN = auto()
    """`QueryScore.AXIS_STATE` minus that of the nearest anchor patch."""
    LOCAL_OBJECTNESS = auto()
    """The neighbourhood's mean score for showing the object, in the frame and in the anchor."""
    LOCAL_ARM = auto()
    """The neighbourhood's mean `QueryScore.ARM`."""
    LOCAL_EXCESS_DISTANCE = auto()
    """The neighbourhood's mean `EXCESS_DISTANCE`."""
    ALIGNED_DISTANCE = auto()
    """The distance to the aligned anchor patch."""
    APPEARANCE_DISTANCE = auto()
    """The distance to the nearest anchor patch. It is high where something has appeared."""
    DISAPPEARANCE_DISTANCE = auto()
    """The distance from the aligned anchor patch to its nearest in the frame. It is high where something has gone."""
    EXCESS_DISTANCE = auto()
    """`ALIGNED_DISTANCE` minus its median over the frame."""
    OVERLAPS_ANCHOR = auto()
    """1 if the patch's point of the scene lies within the anchor frame."""
    SALIENCE = auto()
    """The prior logit of the network's attention to the patch."""
    OUTSIDE_REGION = auto()
    """1 if the watch has a fixed region, and the patch lies outside it."""


class FrameChannel(IntEnum):
    """The channels of `StateModelInput.frame` after `FRAME_SCORE_DELTA_CHANNELS`. Model files depend on the order."""

    EMBEDDING_DISTANCE = 2 * FRAME_SCORE_COUNT
    """One minus the cosine between the embeddings of the frame and the anchor."""
    MEDIAN_PATCH_DISTANCE = auto()
    """The median of `PatchChannel.APPEARANCE_DISTANCE`."""
    CAMERA_SHIFT = auto()
    """The length of the camera's shift since the anchor, as a fraction of the frame."""
    HAS_AXIS = auto()
    HAS_DEMONSTRATIONS = auto()
    HAS_REGION = auto()
    IS_REVERSIBLE = auto()
    IS_ANCHOR_INITIAL = auto()


PATCH_CHANNEL_COUNT = 2 * PATCH_SCORE_COUNT + len(PatchChannel)
FRAME_CHANNEL_COUNT = 2 * FRAME_SCORE_COUNT + len(FrameChannel)
FLAG_CHANNEL_COUNT = FRAME_CHANNEL_COUNT - FrameChannel.HAS_AXIS
"""The number of trailing frame channels that are 0 or 1, and describe the watch."""
_GAIN_SCORES = np.array([QueryScore.DIRECTION, QueryScore.AXIS_STATE])


class StateModelInput(NamedTuple):
    """The estimator's input for one watch."""

    patches: Float32Array
    """`PATCH_CHANNEL_COUNT` channels for each patch."""
    frame: Float32Array
    """`FRAME_CHANNEL_COUNT` channels."""

    @property
    def anchor_similarity(self) -> float:
        """For a single frame, its `compute_scene_similarity` to the anchor."""
        return 1 - float(self.frame[FrameChannel.MEDIAN_PATCH_DISTANCE])


def build_model_input(frame_features: FrameFeatures, query: WatchQuery, anchor: Anchor) -> StateModelInput:
    """Compare one frame, or several along a leading axis, with `anchor`, which must be for the same `query`."""
    grid = frame_features.grid
    patch_scores, frame_scores = compute_query_scores(frame_features, query)
    cosines = frame_features.patch_descriptors @ anchor.patch_descriptors.T
    nearest_indices = cosines.argmax(-1)
    camera_shift = _estimate_camera_shift(grid, anchor.grid, nearest_indices)
    aligned_indices, overlaps_anchor = _align_patches(grid, anchor.grid, camera_shift)
    aligned_scores = anchor.query_scores.patches[aligned_indices]

    aligned_distance = 1 - _select_cosines(cosines, aligned_indices)
    appearance_distance = 1 - _select_cosines(cosines, nearest_indices)
    disappearance_distance = 1 - np.take_along_axis(cosines.max(-2), aligned_indices, -1)
    excess_distance = aligned_distance - _compute_median(aligned_distance)[..., None]

    summed_scores = patch_scores + aligned_scores
    objectness = summed_scores[..., QueryScore.RELEVANCE] / 2 + summed_scores[..., QueryScore.AXIS_LOCATION] / 4
    arm_scores = patch_scores[..., QueryScore.ARM]
    arm_penalty = np.log1p(compute_arm_odds(np.maximum(arm_scores, aligned_scores[..., QueryScore.ARM])))
    salience = 2 * np.log(aligned_distance + 0.03) + objectness - arm_penalty
    outside_region = _compute_outside_mask(grid, query.region) + np.zeros_like(aligned_distance)

    # These three groups are in the order of `PatchChannel`.
    gains = patch_scores[..., _GAIN_SCORES] - anchor.query_scores.patches[:, _GAIN_SCORES][nearest_indices]
    local_means = _get_blur_matrix(grid) @ np.stack([objectness, arm_scores, excess_distance], axis=-1)
    comparisons = np.stack(
        [
            aligned_distance,
            appearance_distance,
            disappearance_distance,
            excess_distance,
            overlaps_anchor,
            salience,
            outside_region,
        ],
        axis=-1,
        dtype=np.float32,
    )
    patches = np.concatenate([patch_scores, patch_scores - aligned_scores, gains, local_means, comparisons], axis=-1)

    frame = np.empty((*frame_scores.shape[:-1], FRAME_CHANNEL_COUNT), np.float32)
    frame[..., FRAME_SCORE_CHANNELS] = frame_scores
    frame[..., FRAME_SCORE_DELTA_CHANNELS] = frame_scores - anchor.query_scores.frame
    frame[..., FrameChannel.EMBEDDING_DISTANCE] = 1 - frame_features.embedding @ anchor.embedding
    frame[..., FrameChannel.MEDIAN_PATCH_DISTANCE] = _compute_median(appearance_distance)
    frame[..., FrameChannel.CAMERA_SHIFT] = np.hypot(*camera_shift)
    frame[..., FrameChannel.HAS_AXIS] = bool(query.axis)
    frame[..., FrameChannel.HAS_DEMONSTRATIONS] = bool(query.demonstrations)
    frame[..., FrameChannel.HAS_REGION] = bool(query.region)
    frame[..., FrameChannel.IS_REVERSIBLE] = query.is_reversible
    frame[..., FrameChannel.IS_ANCHOR_INITIAL] = anchor.is_known_initial
    return StateModelInput(patches, frame)


def _compute_median(values: Array) -> Array:
    """Return the upper median along the last axis."""
    return np.asarray(np.sort(values, axis=-1)[..., values.shape[-1] // 2])


def _select_cosines(cosines: Array, anchor_indices: Array) -> Array:
    return np.take_along_axis(cosines, anchor_indices[..., None], -1)[..., 0]


def _estimate_camera_shift(grid: Grid, anchor_grid: Grid, nearest_indices: Array) -> list[Array]:
    """Return the median x and y displacement from each patch to its nearest anchor patch."""
    centres = get_patch_centres(grid)
    anchor_centres = get_patch_centres(anchor_grid)
    return [_compute_median(anchor_centres[nearest_indices, axis] - centres[:, axis]) for axis in (0, 1)]


def _align_patches(grid: Grid, anchor_grid: Grid, camera_shift: Sequence[Array]) -> tuple[Array, Array]:
    """Return the index of each patch's aligned anchor patch, and whether that point lies within the anchor frame."""
    x, y = (get_patch_centres(grid)[:, axis] + camera_shift[axis][..., None] for axis in (0, 1))
    columns = (x * anchor_grid.columns).astype(int).clip(0, anchor_grid.columns - 1)
    rows = (y * anchor_grid.rows).astype(int).clip(0, anchor_grid.rows - 1)
    overlaps_anchor = (np.minimum(x, y) >= 0) & (np.maximum(x, y) <= 1)
    return rows * anchor_grid.columns + columns, overlaps_anchor


def _compute_outside_mask(grid: Grid, region: Box | None) -> Array | bool:
    if region is None:
        return False
    coverage = compute_patch_coverage(grid, region)
    return np.asarray(coverage < coverage.max() / 4)


@cache
def _get_blur_matrix(grid: Grid) -> Float32Array:
    """Return a Gaussian blur with a standard deviation of one patch, as a matrix over patches."""
    cells = get_patch_centres(grid) * grid
    weights = np.exp(-((cells[:, None] - cells) ** 2).sum(-1) / 2)
    return np.asarray(np.where(weights > 1e-3, weights, 0) / weights.sum(1, keepdims=True), np.float32)
