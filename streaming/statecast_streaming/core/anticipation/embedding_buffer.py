"""The whole-frame embeddings of about the last minute."""

from collections import deque

import numpy as np

from statecast_engines.engine import Float32Array, l2_normalize

MAX_EMBEDDING_COUNT = 240


class EmbeddingBuffer:
    """The embeddings of the latest `MAX_EMBEDDING_COUNT` frames. Offsets are media time in seconds."""

    def __init__(self) -> None:
        self._entries: deque[tuple[float, Float32Array]] = deque(maxlen=MAX_EMBEDDING_COUNT)

    def add_embedding(self, offset: float, embedding: Float32Array) -> None:
        """Store a frame's embedding, in place of the oldest if the buffer is full."""
        self._entries.append((offset, embedding))

    def compute_mean(self, start_offset: float, end_offset: float) -> Float32Array | None:
        """Return the normalized mean of the embeddings in the closed interval, or None if there are none."""
        embeddings = [embedding for offset, embedding in self._entries if start_offset <= offset <= end_offset]
        return l2_normalize(np.mean(embeddings, axis=0)) if embeddings else None
