"""Selects the few frames of a window that show what happened in it, and the region in which it happened."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from statecast_engines.engine import Array, Float32Array
from statecast_engines.pictures import Grid
from statecast_streaming.core.states.geometry import Box, compute_bounding_box
from statecast_streaming.runtime.verification.boxes import WHOLE_FRAME, expand_box, scale_box
from statecast_streaming.runtime.verification.verifier import BufferedFrame

THUMBNAIL_SIZE = 32
# The JPEG decoder reduces a frame to no less than this size, which is several times faster than decoding it whole.
DECODED_SIZE = 2 * THUMBNAIL_SIZE
# A thumbnail pixel that differs by less than this many levels is noise.
NOISE_LEVELS = 8
# A frame is compared with this many before it, so that swaying and trembling count as no change.
RECENT_FRAME_COUNT = 4
# In root-mean-square levels above the noise. A window whose frames all stay this close to its last one is still.
MAX_STILL_DISTANCE = 1.0
# The fraction of the total change that may lie outside the region, on each side.
REGION_TRIM_FRACTION = 0.02
REGION_MARGIN = 0.1
MIN_REGION_SIDE = 0.55


def select_keyframes(frames: Sequence[BufferedFrame], count: int) -> list[BufferedFrame]:
    """Return at most `count` distinct frames, in order, ending with the last. A still window gives only that one."""
    indices = compute_keyframe_indices(compute_thumbnails(frames), count)
    return [frames[index] for index in np.unique(indices)]


def is_video_still(frames: Sequence[BufferedFrame]) -> bool:
    """Return whether nothing visibly moves in these frames."""
    return _is_still(compute_thumbnails(frames))


def compute_thumbnails(frames: Sequence[BufferedFrame], region: Box = WHOLE_FRAME) -> Float32Array:
    """Return the RGB levels of `region`, of shape (frame, row, column, channel), with each frame's mean removed."""
    thumbnails = []
    for frame in frames:
        image = Image.open(io.BytesIO(frame.jpeg))
        image.draft("RGB", (DECODED_SIZE, DECODED_SIZE))
        box = scale_box(region, image.size)
        thumbnails.append(image.convert("RGB").resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BOX, box))
    levels = np.array(thumbnails, np.float32)
    return np.asarray(levels - levels.mean((1, 2), keepdims=True))


def compute_keyframe_indices(thumbnails: Float32Array, count: int) -> Array:
    """Return `count` frame indices that are evenly spaced in visual change, not in time. They may repeat.

    Pauses and the speed of an action therefore have no effect. For a still window, all are the last frame's.
    """
    last_index = len(thumbnails) - 1
    if _is_still(thumbnails):
        return np.full(count, last_index)
    path_lengths = compute_path_lengths(thumbnails)
    targets = np.linspace(0, path_lengths[-1], count)
    indices = np.abs(path_lengths - targets[:, None]).argmin(1)
    indices[-1] = last_index
    return np.asarray(indices)


def compute_path_lengths(thumbnails: Float32Array) -> Array:
    """Return the total visual change up to each frame. It starts at 0, and with two frames or more ends above it."""
    novelties = [
        _compute_distances(thumbnails[max(0, index - RECENT_FRAME_COUNT) : index], thumbnails[index]).min()
        for index in range(1, len(thumbnails))
    ]
    if not any(novelties):  # Any change was too gradual for one frame to exceed the noise.
        return np.arange(len(thumbnails))
    return np.cumsum([0, *novelties])


def compute_change_fractions(thumbnails: Float32Array) -> Array:
    """Return how far each frame is from the first (0) to the last (1), in the pixels in which those two differ."""
    weights = _compute_pixel_changes(thumbnails[0], thumbnails[-1]) + 1e-6
    first_distances = np.abs(thumbnails - thumbnails[0]).max(-1)
    last_distances = np.abs(thumbnails - thumbnails[-1]).max(-1)
    fractions = first_distances / (first_distances + last_distances + 1e-6)
    return np.asarray(np.tensordot(fractions, weights / weights.sum()))


def compute_changed_region(thumbnails: Float32Array) -> Box:
    """Return a box around all that moves in these frames. With a moving camera, that is the whole frame."""
    weights = _compute_pixel_changes(thumbnails, thumbnails[-1]).max(0) + 1e-6
    box = compute_bounding_box(Grid(THUMBNAIL_SIZE, THUMBNAIL_SIZE), weights, REGION_TRIM_FRACTION)
    return expand_box(box, REGION_MARGIN, MIN_REGION_SIDE)


def _is_still(thumbnails: Float32Array) -> bool:
    return bool(_compute_distances(thumbnails, thumbnails[-1]).max() <= MAX_STILL_DISTANCE)


def _compute_pixel_changes(thumbnails: Float32Array, reference: Float32Array) -> Float32Array:
    return np.asarray((np.abs(thumbnails - reference).max(-1) - NOISE_LEVELS).clip(0))


def _compute_distances(thumbnails: Float32Array, reference: Float32Array) -> Float32Array:
    return np.asarray(np.sqrt((_compute_pixel_changes(thumbnails, reference) ** 2).mean((1, 2))))
