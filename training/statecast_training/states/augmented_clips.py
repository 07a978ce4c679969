"""Encodes a clip, or an augmentation of it, and caches the features on disk by the clip's content."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array
from statecast_engines.loading.validation import generate_test_images
from statecast_engines.pictures import Features, Grid, Layouts
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples, read_span
from statecast_streaming.ingest.sampling import Sample
from statecast_training.data.provenance import identify_video
from statecast_training.states.augmentation import augment_clip, has_camera_motion
from statecast_training.states.clips import WHOLE_FILE_SPAN, Clip

SAMPLE_RATE_HZ = 4
FULL_FRAME_BOX = (0.0, 0.0, 1.0, 1.0)
# The array fields of `Features`. Each is also the name of a cached file.
FEATURE_ARRAY_NAMES = ("embedding", "meaning", "appearance")

type FrameIndices = Sequence[int] | Array | slice


@dataclass(frozen=True, eq=False)
class AugmentedClip:
    """The encoder's features of one augmentation of a clip.

    The features stay on disk and no file stays open, so the number of instances is not limited.
    """

    clip: Clip
    augmentation_index: int
    """Zero for the original clip. See `augmentation.py`."""
    grid: Grid
    offsets: Array
    """Each frame's offset in seconds."""
    boxes: Array
    """The labelled box in each frame, or `FULL_FRAME_BOX`."""
    read_rows: Callable[[str, FrameIndices], Array]
    """Reads some frames of one of `FEATURE_ARRAY_NAMES`."""
    background_clip: AugmentedClip | None = None
    """Frames of the same video in which the object is not in view."""

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def is_original(self) -> bool:
        """Whether no augmentation was applied."""
        return self.augmentation_index == 0

    @property
    def has_camera_motion(self) -> bool:
        """Whether the augmentation added camera motion."""
        return has_camera_motion(self.augmentation_index)

    @property
    def shows_whole_change(self) -> bool:
        """Whether the clip shows its change from start to end."""
        return self.clip.kind == "change"

    def load_embeddings(self) -> Array:
        """Return each frame's embedding, in the stored precision."""
        return self.read_rows("embedding", slice(None))

    def load_features(self, frame_indices: FrameIndices = slice(None)) -> Features:
        """Return the float32 features of several frames, stacked along a leading axis."""
        embedding, meaning, appearance = (
            np.asarray(self.read_rows(name, frame_indices), np.float32) for name in FEATURE_ARRAY_NAMES
        )
        return Features(embedding, meaning, appearance, self.grid)


def load_augmented_clip(clip: Clip, augmentation_index: int, encoder: Encoder) -> AugmentedClip:
    """Encode one augmentation of `clip`, unless it is cached.

    Raises `InvalidInput` if the video cannot be read, or ends before its change starts.
    """
    span = () if clip.span == WHOLE_FILE_SPAN else clip.span
    video_key = identify_video(clip.path)
    cache_key = compute_digest(video_key, clip.box, augmentation_index, compute_encoder_fingerprint(encoder), *span)
    directory = get_or_build_entry("features", cache_key, partial(_write_features, clip, augmentation_index, encoder))
    with np.load(directory / "index.npz") as index:
        offsets = index["offsets"]
        boxes = index["boxes"]
        grid = Grid(*map(int, index["grid"]))
    if augmentation_index == 0 and clip.start_offset > offsets[-1]:
        raise InvalidInput(f"{clip.path} ends at {offsets[-1]:.1f} s, but starts is {clip.start_offset:g}")
    return AugmentedClip(clip, augmentation_index, grid, offsets, boxes, partial(read_feature_rows, directory))


def select_frames(features: Features, frame_indices: int | Array) -> Features:
    """Index the leading axis of stacked features."""
    return Features(
        features.embedding[frame_indices],
        features.meaning[frame_indices],
        features.appearance[frame_indices],
        features.grid,
    )


def read_feature_rows(directory: Path, array_name: str, frame_indices: FrameIndices) -> Array:
    """Read some frames of one of `FEATURE_ARRAY_NAMES` from a cache entry."""
    return np.asarray(np.load(directory / f"{array_name}.npy", mmap_mode="r")[frame_indices])


@cache
def compute_encoder_fingerprint(encoder: Encoder) -> str:
    """Return a digest that changes with the encoder's features: with its model, precision, layouts or code."""
    (features,) = encoder.encode_images(generate_test_images(encoder.layouts)[-1:])
    return compute_digest(features.meaning.round(2).tobytes())


def _write_features(clip: Clip, augmentation_index: int, encoder: Encoder, directory: Path) -> None:
    if augmentation_index == 0:
        samples = _read_original_samples(clip, encoder.layouts)
        boxes = [clip.box] * len(samples) if clip.box else []
    else:
        samples, boxes = augment_clip(clip, augmentation_index, encoder.layouts, SAMPLE_RATE_HZ)
    if not clip.box:
        boxes = [FULL_FRAME_BOX] * len(samples)
    features_by_frame = [encoder.encode_images([sample.image])[0] for sample in samples]
    for name in FEATURE_ARRAY_NAMES:
        rows = np.stack([getattr(features, name) for features in features_by_frame])
        np.save(directory / name, rows.astype(np.float16))
    offsets = [sample.offset for sample in samples]
    np.savez(directory / "index", offsets=offsets, boxes=boxes, grid=features_by_frame[0].grid)


def _read_original_samples(clip: Clip, layouts: Layouts) -> list[Sample]:
    if clip.span == WHOLE_FILE_SPAN:
        return list(read_samples(clip.path, layouts, SAMPLE_RATE_HZ))
    return list(read_span(clip.path, layouts, SAMPLE_RATE_HZ, *clip.span))
