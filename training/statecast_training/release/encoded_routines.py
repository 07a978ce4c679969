"""Renders multi-step routines and encodes their still images. The embeddings are cached."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.progress import Progress

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.encoder import Encoder
from statecast_engines.engine import Float32Array, l2_normalize
from statecast_engines.loading.subprocess_executor import run_in_subprocess

ROUTINE_COUNT = 80
# This file's content is part of the cache key.
ROUTINES_SOURCE_PATH = Path(__file__).parent / "rendering" / "routines.py"


@dataclass(frozen=True, eq=False)
class EncodedStep:
    """One change of a routine. Offsets are in seconds from the routine's start."""

    change: str
    """The change's text, such as "open drawer"."""
    start_offset: float
    end_offset: float
    still_embeddings: Float32Array
    """Four rows: one before the change, two during it, and one after it."""

    @property
    def mean_embedding(self) -> Float32Array:
        """The L2-normalised mean of the stills during and after the change."""
        return l2_normalize(self.still_embeddings[1:].mean(0))


@dataclass(frozen=True)
class EncodedRoutine:
    """Up to six steps in one location. No two locations share a room or an object."""

    location_id: str
    steps: list[EncodedStep]


def load_encoded_routines(
    encoder: Encoder, progress: Progress, routine_count: int = ROUTINE_COUNT
) -> list[EncodedRoutine]:
    """Return `routine_count` routines, rendering and encoding them first if they are not cached."""

    def build_entry(directory: Path) -> None:
        width, height = encoder.layouts.select_image_size(16 / 9)
        # OSMesa and torch each load their own LLVM, and crash if they share a process.
        run_in_subprocess(
            "statecast_training.release.rendering.routines:write_routines", directory, routine_count, width, height
        )
        for path in progress.track(sorted(directory.iterdir()), description="Encoding scenes"):
            _replace_stills_with_embeddings(path, encoder)

    key = compute_digest(ROUTINES_SOURCE_PATH, routine_count, encoder.name, encoder.layouts)
    directory = get_or_build_entry("routines", key, build_entry)
    return [_read_routine(directory / f"{index}.npz") for index in range(routine_count)]


def _replace_stills_with_embeddings(path: Path, encoder: Encoder) -> None:
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays["stills"] = [[encoder.encode_images([image])[0].embedding for image in step] for step in arrays["stills"]]
    np.savez(path, **arrays)


def _read_routine(path: Path) -> EncodedRoutine:
    with np.load(path) as archive:
        columns = (archive["changes"].tolist(), archive["starts"].tolist(), archive["ends"].tolist(), archive["stills"])
    return EncodedRoutine(f"routine-{path.stem}", [EncodedStep(*row) for row in zip(*columns, strict=True)])
