"""Greyscale textures, which are multiplied by each shape's colour."""

import numpy as np

from .shapes import Float64Array

TEXTURE_SIZE = 256


def generate_textures(seed: int) -> dict[str, Float64Array]:
    """Return each texture by name, as a square array of `TEXTURE_SIZE` rows with values from 0 to 1."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] / TEXTURE_SIZE
    speckle = 1 - 0.16 * np.kron(rng.random((TEXTURE_SIZE // 8, TEXTURE_SIZE // 8)), np.ones((8, 8))) ** 3
    grain_displacement = 0.012 * sum(
        np.sin(2 * np.pi * (frequency * x + (3 - frequency) * y + rng.random())) / frequency for frequency in (1, 2, 3)
    )
    wood = np.interp(y + grain_displacement, np.linspace(0, 1, 90), rng.uniform(0.76, 1, 90), period=1)
    tile_count = rng.integers(3, 7)
    tiles = np.where((x * tile_count % 1 < 0.04) | (y * tile_count % 1 < 0.04), 0.68, 1.0)
    planks = wood * rng.uniform(0.8, 1, 8)[(y * 8).astype(int)] * np.where(y * 8 % 1 < 0.05, 0.65, 1)
    return {"wood": wood, "speckle": speckle, "tiles": tiles, "planks": planks}
