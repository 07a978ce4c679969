"""Validates an engine against the outputs that fp32 torch computes for the same test images or test clip."""

from collections.abc import Sequence

import numpy as np

from statecast_engines.clips import PATCH_SIZE
from statecast_engines.engine import Array, Engine, EngineError, Float32Array, l2_normalize
from statecast_engines.pictures import Grid, Layouts

MIN_COSINE = 0.9
DISC_COUNT = 6


def generate_test_images(layouts: Layouts) -> list[Array]:
    """Return uint8 RGB images: one black, one white, then coloured discs on a gradient for each grid of `layouts`."""
    random = np.random.RandomState(0)  # Unlike Generator's, its sequence is the same in every NumPy release.
    images = []
    for columns, rows in layouts.grids:
        height = rows * layouts.patch_size
        width = columns * layouts.patch_size
        y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
        image = np.stack([x, y, 1 - x], axis=-1)
        for centre_x, centre_y, radius, *colour in random.rand(DISC_COUNT, 6):
            image[np.hypot(x - centre_x, y - centre_y) < 0.05 + radius / 5] = colour
        images.append((image * 255).astype(np.uint8))
    return [np.zeros_like(images[0]), np.full_like(images[0], 255), *images]


def validate_engine(
    engine: Engine, layouts: Layouts, expected_embeddings: Float32Array, min_cosine: float = MIN_COSINE
) -> float:
    """Run every test image at every batch size, which also warms the engine up. Return the lowest cosine similarity.

    `expected_embeddings` has a row for each test image. Raises `EngineError` if any output is not finite, or if an
    embedding's cosine similarity to its expected row is below `min_cosine`.
    """
    images = generate_test_images(layouts)
    lowest_cosine = 1.0
    for batch_size in range(1, engine.max_batch_size + 1):
        for start_index in range(0, len(images), batch_size):
            # Each batch size starts at a different image, so that a stale row from the previous batch is detected.
            image_indices = (start_index + batch_size - 1 + np.arange(batch_size)) % len(images)
            inputs = layouts.pack([images[index] for index in image_indices])
            outputs = engine.run_batch(inputs, use_all_cores=start_index == 0)
            if not all(np.isfinite(output).all() for output in outputs):
                raise EngineError(f"{engine.description} gives values that are not finite at batch size {batch_size}")
            cosines = (outputs[0] * expected_embeddings[image_indices]).sum(axis=1)
            lowest_cosine = min(lowest_cosine, float(cosines.min()))
            if lowest_cosine < min_cosine:
                raise EngineError(
                    f"{engine.description} disagrees with the torch reference at batch size {batch_size} "
                    f"(cosine {lowest_cosine:.3f})"
                )
    return lowest_cosine


def generate_test_clips(frame_count: int, image_size: int) -> Array:
    """Return a batch of one uint8 RGB clip, in which a test image scrolls between a black and a white stripe."""
    grid_size = image_size // PATCH_SIZE
    *_, image = generate_test_images(Layouts(PATCH_SIZE, (Grid(grid_size, grid_size),)))
    clip = np.stack([np.roll(image, index * PATCH_SIZE // 4, axis=1) for index in range(frame_count)])
    clip[:, :PATCH_SIZE] = 0
    clip[:, -PATCH_SIZE:] = 255
    return clip[None]


def validate_video_engine(
    engine: Engine, test_clips: Array, expected_outputs: Sequence[Float32Array], min_cosine: float
) -> None:
    """Run `test_clips`, which also warms the engine up.

    Raises `EngineError` if an output is not finite, or if its cosine similarity to the expected one is below
    `min_cosine`.
    """
    for actual, expected in zip(engine.run_batch([test_clips], use_all_cores=True), expected_outputs, strict=True):
        if not np.isfinite(actual).all():
            raise EngineError(f"{engine.description} gives values that are not finite for the video model")
        cosine = float((l2_normalize(actual) * l2_normalize(expected)).sum(-1).min())
        if cosine < min_cosine:
            raise EngineError(
                f"{engine.description} disagrees with the video model's torch reference (cosine {cosine:.3f})"
            )
