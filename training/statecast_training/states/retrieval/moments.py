"""Embeds frames with the help of the state model, and ranks them against a query."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from statecast_engines.engine import Array, l2_normalize
from statecast_engines.networks.states import StateNetwork
from statecast_engines.pictures import Features
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.ingest.image_sequences import IMAGE_SUFFIXES, is_image_sequence
from statecast_streaming.offline.hindsight import predict_bidirectional
from statecast_streaming.runtime.models import Models
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import FeatureChunk, encode_excerpts, iterate_chunk_frames
from statecast_training.states.augmented_clips import SAMPLE_RATE_HZ

# Of frames that are closer together than this, only the best is returned.
MIN_MOMENT_SEPARATION_SECONDS = 3


class EmbeddedFrame(NamedTuple):
    """A frame's offset in seconds, and its unit vector for retrieval."""

    offset: float
    vector: Array
    phase_probabilities: Array
    """Empty if there is no watch."""


class Moment(NamedTuple):
    """A search result. `score` is a cosine or a probability, and `offset` is in seconds."""

    score: float
    file: Path
    offset: float


class FrameEmbedder:
    """Computes retrieval vectors.

    Without a watch, a vector is the frame's embedding. With one, it concatenates three equally weighted parts: that
    embedding, the mean embedding of the object's patches, and the phase probabilities.
    """

    def __init__(self, models: Models, hindsight_network: StateNetwork, spec: WatchSpec | None) -> None:
        self._state_model = models.state_model
        self._network = hindsight_network
        self._spec = spec

    def embed_frames(self, frames: Iterable[tuple[float, Features]]) -> Iterator[EmbeddedFrame]:
        """Embed consecutive frames of one video, each of which is an offset in seconds and its features."""
        if not self._spec:
            for offset, features in frames:
                yield EmbeddedFrame(offset, l2_normalize(features.embedding), np.empty(0))
            return
        predicted_frames = predict_bidirectional(self._state_model, self._network, [self._spec], frames)
        for offset, features, (prediction,) in predicted_frames:
            object_embedding = prediction.attention @ features.meaning
            parts = [features.embedding, object_embedding, prediction.phase_probabilities]
            vector = l2_normalize(np.concatenate([l2_normalize(part) for part in parts]))
            yield EmbeddedFrame(offset, vector, prediction.phase_probabilities)


def embed_reference_frame(
    path: Path, offset: float, embedder: FrameEmbedder, models: Models, progress: Progress
) -> Array:
    """Return the vector of a photograph, or of the frame at `offset` seconds in the context of its whole video."""
    if path.suffix.lower() in IMAGE_SUFFIXES and not is_image_sequence(path):
        if offset:
            raise InvalidInput(f"--at has no effect: {path} is a photograph")
        images = [sample.image for sample in read_samples(path, models.encoder.layouts, SAMPLE_RATE_HZ)]
        (features,) = models.encoder.encode_images(images[:1])
        return next(embedder.embed_frames([(0, features)])).vector
    (chunks,) = encode_excerpts([Excerpt(path, None)], models.encoder, progress).values()
    last_offset = chunks[-1].offsets[-1]
    if offset > last_offset + 1:
        raise InvalidInput(f"{path} ends at {last_offset:.1f} s, so it has no frame at {offset:g} s")
    frames = embedder.embed_frames(iterate_chunk_frames(chunks))
    return min(frames, key=lambda frame: abs(frame.offset - offset)).vector


def find_best_moments(
    chunks_by_video: Iterable[Sequence[FeatureChunk]], embedder: FrameEmbedder, query: Array | int, count: int
) -> list[Moment]:
    """Return at most `count` moments, best first. `query` is a vector to match by cosine, or a phase to find."""
    moments = (
        moment for chunks in chunks_by_video for moment in islice(_rank_video_moments(chunks, embedder, query), count)
    )
    return heapq.nlargest(count, moments)


def _rank_video_moments(
    chunks: Sequence[FeatureChunk], embedder: FrameEmbedder, query: Array | int
) -> Iterator[Moment]:
    """Yield one video's moments, best first, with non-maximum suppression."""
    candidates = []
    for frame in embedder.embed_frames(iterate_chunk_frames(chunks)):
        score = frame.phase_probabilities[query] if isinstance(query, int) else frame.vector @ query
        candidates.append((float(score), frame.offset))
    while candidates:
        best_score, best_offset = max(candidates)
        yield Moment(best_score, chunks[0].excerpt.path, best_offset)
        candidates = [
            (score, offset)
            for score, offset in candidates
            if abs(offset - best_offset) >= MIN_MOMENT_SEPARATION_SECONDS
        ]
