"""Runs an exported text tower with OpenVINO. This is what `ExportedTextModel` calls in its process."""

import functools
import logging
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from statecast_engines.backends.openvino_background import ComputeMode, run_graph
from statecast_engines.backends.openvino_cpu import MAX_THREADS_PER_FRAME, count_usable_cores, has_fast_int8
from statecast_engines.engine import EngineError, Float32Array
from statecast_engines.loading.export_config import ONNX_FILE, REFERENCE_FILE, TEST_PHRASES, Precision
from statecast_engines.text.token_table import TokenTable
from statecast_engines.text.tokenizer import MappedTokenizer

# One watch's phrases fit in a batch. Larger batches need more memory, and are no faster.
MAX_BATCH_SIZE = 12
# A query is the difference between similar embeddings, whose error is about 7 times theirs.
MIN_COSINE = 0.998

log = logging.getLogger(__name__)


def embed_phrases(
    phrases: Sequence[str], directory: Path, precision: Precision, max_core_count: int | None
) -> Float32Array:
    """Return a unit vector for each phrase. The first call compiles and validates the export in `directory`."""
    return _load_tower(directory, precision, max_core_count).embed_phrases(phrases)


class _ExportedTower:
    """A tokenizer, a token table and a graph. The constructor raises `EngineError` if they disagree with torch."""

    def __init__(self, directory: Path, precision: Precision, max_core_count: int | None) -> None:
        self._directory = directory
        self._thread_count = min(count_usable_cores(max_core_count), MAX_THREADS_PER_FRAME)
        self._tokenizer = MappedTokenizer(directory)
        self._token_table = TokenTable(directory)
        self._compute_mode: ComputeMode = "int8"
        if precision == "int8" and has_fast_int8():
            try:
                self._validate_embeddings()
                return
            except EngineError as error:
                log.warning("The text tower will compute in fp32, which is slower, because int8 failed: %s", error)
        self._compute_mode = "int8 weights" if precision == "int8" else "fp32"
        self._validate_embeddings()

    def embed_phrases(self, phrases: Sequence[str]) -> Float32Array:
        # In the other modes OpenVINO repacks the weights, and keeps another copy if a batch size needs another layout.
        batch_size = MAX_BATCH_SIZE if self._compute_mode == "int8 weights" else 1
        return np.concatenate([self._embed_batch(batch) for batch in batched(phrases, batch_size, strict=False)])

    def _embed_batch(self, phrases: Sequence[str]) -> Float32Array:
        token_vectors = self._token_table.get_vectors(self._tokenizer.tokenize_phrases(phrases))
        (embeddings,) = run_graph([token_vectors], self._directory / ONNX_FILE, self._compute_mode, self._thread_count)
        return embeddings

    def _validate_embeddings(self) -> None:
        expected_embeddings = np.load(self._directory / REFERENCE_FILE)
        cosine = float((self.embed_phrases(TEST_PHRASES) * expected_embeddings).sum(-1).min())
        if not cosine >= MIN_COSINE:  # Also true for NaN.
            raise EngineError(
                f"openvino {self._compute_mode} disagrees with the text tower's torch reference (cosine {cosine:.4f})"
            )


_load_tower = functools.cache(_ExportedTower)
