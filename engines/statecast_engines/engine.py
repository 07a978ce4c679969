"""The interface through which every network runs, and the array types that it uses."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Float32Array = NDArray[np.float32]

MIN_NORM = 1e-9


class EngineError(Exception):
    """A network cannot be downloaded, built or run. The message names the cause."""


class Engine(Protocol):
    """One network, compiled for one device."""

    @property
    def description(self) -> str:
        """The back end, device and precision in use."""

    @property
    def worker_count(self) -> int:
        """The number of threads that must call `run_batch` concurrently to saturate the device."""

    @property
    def max_batch_size(self) -> int:
        """The batch size beyond which throughput does not increase."""

    def run_batch(self, inputs: Sequence[Array], *, use_all_cores: bool = False) -> list[Float32Array]:
        """Return the network's outputs for `inputs`. Thread-safe.

        Set `use_all_cores` when no other worker thread has a batch, so that this one may occupy the whole device.
        """

    def close(self) -> None:
        """Release the device."""


def l2_normalize(vectors: Array) -> Float32Array:
    """Scale each vector along the last axis to a Euclidean norm of 1. A zero vector stays zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return np.asarray(vectors / np.maximum(norms, MIN_NORM), np.float32)
