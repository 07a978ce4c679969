"""Boxes and patch positions. All coordinates are fractions of the upright frame."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from statecast_engines.engine import Float32Array
from statecast_engines.pictures import Grid
from statecast_proto.v1 import events_pb2 as pb

type Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


def is_in_frame(box: Sequence[float]) -> bool:
    """Return whether `box` has a positive area and lies within the frame."""
    left, top, right, bottom = box
    return 0 <= left < right <= 1 and 0 <= top < bottom <= 1


@cache
def get_patch_centres(grid: Grid) -> Float32Array:
    """Return the x and y of each patch, in row-major order. The array is shared, and must not be modified."""
    rows, columns = np.divmod(np.arange(grid.columns * grid.rows), grid.columns)
    return np.asarray((np.stack([columns, rows], axis=-1) + 0.5) / grid, np.float32)


def compute_patch_coverage(grid: Grid, box: Box | Float32Array) -> Float32Array:
    """Return the fraction of each patch that lies in `box`, which may have leading batch axes."""
    edges = np.asarray(box)[..., None, :]
    centres = get_patch_centres(grid)
    half_size = 0.5 / np.array(grid)
    overlap = np.minimum(centres + half_size, edges[..., 2:]) - np.maximum(centres - half_size, edges[..., :2])
    return np.asarray((overlap.clip(0) * grid).prod(-1), np.float32)


def compute_bounding_box(grid: Grid, patch_weights: Float32Array, trim_fraction: float = 0.1) -> Box:
    """Return the box that remains when `trim_fraction` of the total weight is trimmed from each side."""
    weight_map = patch_weights.reshape(grid.rows, grid.columns)
    edges = []
    for profile in (weight_map.sum(0), weight_map.sum(1)):
        cumulative_weights = np.concatenate([[0], profile.cumsum()])
        positions = np.arange(len(cumulative_weights)) / len(profile)
        edges.append(
            np.interp((trim_fraction, 1 - trim_fraction), cumulative_weights / cumulative_weights[-1], positions)
        )
    (left, right), (top, bottom) = np.round(edges, 3).tolist()
    return left, top, right, bottom


def create_region(box: Box) -> pb.Region:
    """Return `box` as the API's message."""
    left, top, right, bottom = box
    return pb.Region(left=left, top=top, right=right, bottom=bottom)
