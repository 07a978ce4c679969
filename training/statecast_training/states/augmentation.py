"""Simulates other cameras by cropping, mirroring, shaking and recolouring a clip.

An augmentation is identified by its index. Index 0 is the original clip. Odd indices are mirrored, even ones have the
motion of a head camera, and those from `FIRST_CLOSE_UP_INDEX` on are also close-ups. The random parameters depend only
on the index and on the file's content.
"""

from pathlib import Path

import av
import numpy as np

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.engine import Array
from statecast_engines.pictures import Layouts
from statecast_streaming.ingest.files import decode_due_frames
from statecast_streaming.ingest.sampling import Sample, Sampler
from statecast_streaming.ingest.scaling import Scaler
from statecast_training.data.provenance import identify_video
from statecast_training.states.clips import Clip

FIRST_CLOSE_UP_INDEX = 3
MAX_AUGMENTED_FRAME_COUNT = 32
# Where the object is assumed to be in a clip that has no labelled box.
DEFAULT_OBJECT_BOX = (0.2, 0.2, 0.8, 0.8)
CAMERA_DRIFT_DECAY = 0.9
PIXEL_NOISE_DEVIATION = 1.5


def has_camera_motion(augmentation_index: int) -> bool:
    """Return whether this augmentation moves its crop from frame to frame."""
    return augmentation_index > 0 and augmentation_index % 2 == 0


def augment_clip(
    clip: Clip, augmentation_index: int, layouts: Layouts, rate_hz: float
) -> tuple[list[Sample], list[tuple[float, ...]]]:
    """Return the augmented samples, at about `rate_hz` or less, and the object's box in each, as fractions of it."""
    rng = np.random.default_rng(int(compute_digest(identify_video(clip.path), augmentation_index), 16))
    is_close_up = augmentation_index >= FIRST_CLOSE_UP_INDEX
    is_mirrored = augmentation_index % 2 == 1
    box_corners = np.reshape(clip.box or DEFAULT_OBJECT_BOX, (2, 2))
    crop_origin, crop_size = _sample_crop(box_corners, rng, is_close_up=is_close_up)
    motion_deviation = 0.0
    if has_camera_motion(augmentation_index):
        motion_deviation = rng.uniform(0.008, 0.03)
        if is_close_up:
            motion_deviation *= min(1, 1.5 * crop_size[1])
    channel_gains = rng.uniform(0.75, 1.2) * rng.uniform(0.93, 1.07, 3)
    gamma = rng.uniform(0.75, 1.3)

    scaler = Scaler(layouts)
    drift = np.zeros(2)
    samples = []
    boxes: list[tuple[float, ...]] = []
    for offset, full_image in _read_full_size_images(clip.path, rate_hz):
        drift = CAMERA_DRIFT_DECAY * drift + rng.normal(0, motion_deviation, 2)
        origin = np.clip(crop_origin + drift, 0, 1 - crop_size)
        image = scaler.convert_frame(_crop_image(full_image, origin, crop_size))
        noise = rng.normal(0, PIXEL_NOISE_DEVIATION, image.shape)
        image = np.clip((image / 255) ** gamma * channel_gains * 255 + noise, 0, 255)
        left, top, right, bottom = ((box_corners - origin) / crop_size).ravel()
        if is_mirrored:
            image = image[:, ::-1]
            boxes.append((1 - right, top, 1 - left, bottom))
        else:
            boxes.append((left, top, right, bottom))
        samples.append(Sample(offset, image.astype(np.uint8)))
    return samples, boxes


def _read_full_size_images(path: Path, rate_hz: float) -> list[tuple[float, Array]]:
    """Return at most `MAX_AUGMENTED_FRAME_COUNT` evenly spaced upright RGB images, each with its offset."""
    sampler = Sampler(2 * rate_hz)
    frames = []
    for timestamp, frame in decode_due_frames(path, sampler.is_due):
        offset = sampler.accept_if_due(timestamp) or 0.0
        frames.append((offset, np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))))
    last_offset, _ = frames[-1]
    frame_count = int(np.clip(last_offset * rate_hz, 2, MAX_AUGMENTED_FRAME_COUNT))
    return [frames[index] for index in np.unique(np.linspace(0, len(frames) - 1, frame_count).round().astype(int))]


def _sample_crop(box_corners: Array, rng: np.random.Generator, *, is_close_up: bool) -> tuple[Array, Array]:
    """Return the origin and size of a random crop that keeps the object in view, as fractions of the frame."""
    top_left, bottom_right = box_corners
    box_size = bottom_right - top_left
    scale = rng.uniform(0.5, 0.95)
    aspect_factors = np.array([rng.choice([1, 1, 0.7]), 1])
    size = np.clip(scale * aspect_factors, box_size + 0.1, 0.94)
    if is_close_up:
        size = np.minimum(size, max(0.25, *box_size * rng.uniform(1.3, 2.2)))
    margin = np.maximum(size - bottom_right + top_left, 0)
    origin = (top_left + bottom_right - size) / 2 + rng.uniform(-0.4, 0.4, 2) * margin
    return np.clip(origin, 0.03, 0.97 - size), size


def _crop_image(image: Array, origin: Array, size: Array) -> av.VideoFrame:
    image_size = np.array(image.shape[1::-1])
    left, top = (origin * image_size).astype(int)
    width, height = (size * image_size).astype(int)
    pixels = np.ascontiguousarray(image[top : top + height, left : left + width], np.uint8)
    return av.VideoFrame.from_ndarray(pixels, format="rgb24")
