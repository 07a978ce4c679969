"""Encodes videos of any length once, into a compact cache that is keyed by their content and the encoder."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from rich.progress import Progress

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Array, l2_normalize
from statecast_engines.pictures import Features, Grid
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import decode_frames, open_video, read_duration, read_span
from statecast_streaming.ingest.image_sequences import is_image_sequence
from statecast_streaming.runtime.pipelining import encode_samples
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.provenance import compute_file_digest, identify_video
from statecast_training.states.augmented_clips import (
    FEATURE_ARRAY_NAMES,
    SAMPLE_RATE_HZ,
    FrameIndices,
    compute_encoder_fingerprint,
    read_feature_rows,
    select_frames,
)

CACHE_FORMAT_VERSION = 1
# The sample rate is the one that gives `TARGET_FRAME_COUNT` frames, limited to the range from `MIN_SAMPLE_RATE_HZ`
# (the paper's rate, for long excerpts) to `SAMPLE_RATE_HZ` (the live rate, for short ones).
TARGET_FRAME_COUNT = 48
MIN_SAMPLE_RATE_HZ = 1
MAX_CHUNK_SECONDS = 120
# In standard deviations. This step minimises the squared error of a 16-level uniform quantiser on a normal
# distribution, at about 1% of the variance (Max, 1960).
QUANTISATION_STEP = 0.335

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FeatureChunk:
    """The features of up to `MAX_CHUNK_SECONDS` of an excerpt, on disk.

    Each chunk is a separate cache entry, so an interrupted run loses at most one.
    """

    excerpt: Excerpt
    directory: Path

    @property
    def offsets(self) -> Array:
        """Each frame's offset, in seconds from the start of the file."""
        return read_feature_rows(self.directory, "offsets", slice(None)).copy()

    @property
    def grid(self) -> Grid:
        """The patch grid, which all frames of the chunk share."""
        return Grid(*read_feature_rows(self.directory, "grid", slice(None)).tolist())

    def read_part(self, part: str, frame_indices: FrameIndices) -> Array:
        """Return the float32 rows `frame_indices` of `part`, which is one of `FEATURE_ARRAY_NAMES`."""
        rows = read_feature_rows(self.directory, part, frame_indices)
        if part == "embedding":
            return rows.astype(np.float32)
        lowest_level, step = np.load(self.directory / f"{part}-levels.npy")
        codes = np.concatenate([rows >> 4, rows & 15], axis=-1)
        return l2_normalize(codes * step + lowest_level)

    def read_features(self, frame_indices: FrameIndices = slice(None)) -> Features:
        """Return the encoder features of `frame_indices`, with frames along the first axis of each array."""
        embedding, meaning, appearance = (self.read_part(part, frame_indices) for part in FEATURE_ARRAY_NAMES)
        return Features(embedding, meaning, appearance, self.grid)


def iterate_chunk_frames(chunks: Sequence[FeatureChunk]) -> Iterator[tuple[float, Features]]:
    """Yield the offset and the encoder features of each frame. One chunk at a time is in memory."""
    for chunk in chunks:
        features = chunk.read_features()
        for index, offset in enumerate(chunk.offsets.tolist()):
            yield offset, select_frames(features, index)


def encode_excerpts(
    excerpts: Sequence[Excerpt], encoder: Encoder, progress: Progress
) -> dict[Excerpt, list[FeatureChunk]]:
    """Return each excerpt's chunks, encoding those that are not cached.

    An unreadable video is logged and skipped. Raises `InvalidInput` if no video is readable.
    """
    chunks_by_excerpt = {}
    for excerpt in progress.track(excerpts, description="Encoding videos"):
        try:
            chunks_by_excerpt[excerpt] = _encode_excerpt(excerpt, encoder)
        except InvalidInput as error:
            log.warning("Left out: %s", error)
    if not chunks_by_excerpt:
        raise InvalidInput(f"none of the {len(excerpts)} videos could be read")
    return chunks_by_excerpt


def measure_duration(path: Path) -> float:
    """Return the duration of a video in seconds."""
    if duration_seconds := read_duration(path):
        return duration_seconds
    with open_video(path) as container:
        # A file that a browser recorded has no duration in its header.
        timestamps = [timestamp for timestamp, _ in decode_frames(container, path)]
        return timestamps[-1] - timestamps[0]


def _encode_excerpt(excerpt: Excerpt, encoder: Encoder) -> list[FeatureChunk]:
    video_seconds = measure_duration(excerpt.path)
    start_offset = excerpt.start_offset
    end_offset = min(excerpt.end_offset, video_seconds)
    if start_offset >= end_offset:
        raise InvalidInput(f"{excerpt.path} lasts {video_seconds:.1f} s, so it has nothing from {start_offset:g} s on")
    clip = excerpt.labelled_clip
    if clip and clip.start_offset >= video_seconds:
        raise InvalidInput(f"{excerpt.path} lasts {video_seconds:.1f} s, but starts is {clip.start_offset:g}")
    excerpt_seconds = end_offset - start_offset
    rate_hz = float(np.clip(TARGET_FRAME_COUNT / excerpt_seconds, MIN_SAMPLE_RATE_HZ, SAMPLE_RATE_HZ))
    chunk_count = math.ceil(excerpt_seconds / MAX_CHUNK_SECONDS)
    boundaries = np.linspace(start_offset, end_offset, chunk_count + 1).tolist()
    return [_encode_chunk(excerpt, encoder, rate_hz, *interval) for interval in pairwise(boundaries)]


def _encode_chunk(
    excerpt: Excerpt, encoder: Encoder, rate_hz: float, start_offset: float, end_offset: float
) -> FeatureChunk:
    def build_entry(directory: Path) -> None:
        samples = read_span(excerpt.path, encoder.layouts, rate_hz, start_offset, end_offset)
        _write_chunk(directory, [(sample.offset, features) for sample, features in encode_samples(encoder, samples)])

    path = excerpt.path
    video_key = identify_video(path) if is_image_sequence(path) else compute_file_digest(path)
    encoder_fingerprint = compute_encoder_fingerprint(encoder)
    key = compute_digest(CACHE_FORMAT_VERSION, video_key, start_offset, end_offset, rate_hz, encoder_fingerprint)
    return FeatureChunk(excerpt, get_or_build_entry("footage", key, build_entry))


def _write_chunk(directory: Path, frames: Sequence[tuple[float, Features]]) -> None:
    """Write the frames whose grid is that of the first frame."""
    _, first_features = frames[0]
    frames = [(offset, features) for offset, features in frames if features.grid == first_features.grid]
    np.save(directory / "offsets", [offset for offset, _ in frames])
    np.save(directory / "grid", first_features.grid)
    np.save(directory / "embedding", np.array([features.embedding for _, features in frames], np.float16))
    _write_quantised_patches(directory, "meaning", np.stack([features.meaning for _, features in frames]))
    _write_quantised_patches(directory, "appearance", np.stack([features.appearance for _, features in frames]))


def _write_quantised_patches(directory: Path, part: str, values: Array) -> None:
    """Write `values`, of shape (frames, patches, channels), at four bits each, with each channel's 16 levels."""
    step = QUANTISATION_STEP * values.std((0, 1)) + 1e-9
    lowest_level = values.mean((0, 1)) - 7.5 * step
    codes = ((values - lowest_level) / step).round().clip(0, 15).astype(np.uint8)
    high_nibbles, low_nibbles = np.split(codes, 2, axis=-1)
    np.save(directory / part, high_nibbles << 4 | low_nibbles)
    np.save(directory / f"{part}-levels", np.array([lowest_level, step], np.float32))
