"""The image encoder's inputs and outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from statecast_engines.engine import Array, Float32Array


class Grid(NamedTuple):
    """An image's size, in patches."""

    columns: int
    rows: int


@dataclass(frozen=True)
class Layouts:
    """The image shapes that an encoder accepts. All have the same patch count, so one batch can mix them."""

    patch_size: int
    """The side of a square patch, in pixels."""
    grids: tuple[Grid, ...]

    def select_image_size(self, aspect_ratio: float) -> tuple[int, int]:
        """Return the accepted width and height, in pixels, that are closest to `aspect_ratio` (width / height)."""
        grid = min(self.grids, key=lambda grid: abs(math.log(aspect_ratio * grid.rows / grid.columns)))
        return grid.columns * self.patch_size, grid.rows * self.patch_size

    def compute_grid(self, image: Array) -> Grid:
        """Return the size in patches of an image of shape (height, width, 3)."""
        return Grid(image.shape[1] // self.patch_size, image.shape[0] // self.patch_size)

    def pack(self, pictures: Sequence[Array]) -> list[Array]:
        """Convert uint8 RGB images of shape (height, width, 3) to the network's two inputs.

        `patches` is uint8 of shape (image, patch, patch_size * patch_size * 3), with patches in row-major order.
        `layout` is int32 of shape (image,), and holds each image's index in `grids`. Raises `ValueError` for an
        image of any other size.
        """
        size = self.patch_size
        grids = [self.compute_grid(image) for image in pictures]
        patches = [
            image.reshape(rows, size, columns, size * 3).swapaxes(1, 2).reshape(rows * columns, -1)
            for image, (columns, rows) in zip(pictures, grids, strict=True)
        ]
        return [np.stack(patches), np.array([self.grids.index(grid) for grid in grids], np.int32)]


@dataclass(frozen=True)
class Features:
    """The encoder's outputs for one frame. Every vector has a Euclidean norm of 1."""

    embedding: Float32Array
    """Shape (channel,): the whole frame, in the same space as text embeddings."""
    meaning: Float32Array
    """Shape (patch, channel): each patch, in the same space as text embeddings."""
    appearance: Float32Array
    """Shape (patch, channel): each patch at the network's middle layer, where a token is still local to its patch."""
    grid: Grid
