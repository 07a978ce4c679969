"""Boxes for cropping frames. Coordinates are fractions of the frame, unless they are stated to be pixels."""

import math

from statecast_streaming.core.states.geometry import Box

WHOLE_FRAME: Box = (0, 0, 1, 1)


def expand_box(box: Box, margin: float, min_side: float) -> Box:
    """Return `box` with `margin` added all round and each side at least `min_side`, shifted to lie in the frame."""
    left, top, right, bottom = box
    edges = []
    for low, high in ((left, right), (top, bottom)):
        side = min(1, max(min_side, high - low + 2 * margin))
        start = min(1 - side, max(0, (low + high - side) / 2))
        edges.append((start, start + side))
    (left, right), (top, bottom) = edges
    return left, top, right, bottom


def scale_box(box: Box, image_size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return `box` in whole pixels, rounded outwards, so that it is never empty."""
    left, top, right, bottom = box
    width, height = image_size
    return (
        math.floor(left * width),
        math.floor(top * height),
        min(width, math.ceil(right * width)),
        min(height, math.ceil(bottom * height)),
    )
