"""The text tower's token vectors. They are most of its weights, and a phrase reads a few, so they are memory-mapped."""

from pathlib import Path

import numpy as np

from statecast_engines.engine import Array, Float32Array

# Shape (token, channel), in int8 or fp32, and the factor for each of its rows.
TABLE_FILE = "token_table.npy"
SCALES_FILE = "token_scales.npy"
# Padding fills most positions, so rounding its vector would cause 15 times the error of rounding all the others.
PADDING_FILE = "padding_vector.npy"
PADDING_ID = 0
MAX_LEVEL = 127


def save_token_table(vectors: Float32Array, output_directory: Path, *, quantize: bool) -> None:
    """Write the files of `TokenTable`. With `quantize`, each row of `vectors` is int8 with a scale of its own."""
    table: Array = vectors
    scales = np.ones((len(vectors), 1), np.float32)
    if quantize:
        scales = np.abs(vectors).max(1, keepdims=True).clip(min=np.finfo(np.float32).tiny) / MAX_LEVEL
        levels = vectors / scales
        table = levels.round(out=levels).astype(np.int8)
    np.save(output_directory / TABLE_FILE, table)
    np.save(output_directory / SCALES_FILE, scales)
    np.save(output_directory / PADDING_FILE, vectors[PADDING_ID])


class TokenTable:
    """Reads the files that `save_token_table` wrote to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._table = np.load(directory / TABLE_FILE, mmap_mode="r")
        self._scales = np.load(directory / SCALES_FILE)
        self._padding_vector = np.load(directory / PADDING_FILE)

    def get_vectors(self, token_ids: Array) -> Float32Array:
        """Return the vector of each id, along a new last axis."""
        vectors: Float32Array = self._table[token_ids] * self._scales[token_ids]
        vectors[token_ids == PADDING_ID] = self._padding_vector
        return vectors
