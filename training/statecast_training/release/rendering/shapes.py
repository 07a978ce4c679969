"""Geometric primitives that scenes are built from.

Lengths are in metres and angles in radians. The x axis points right, y away from the camera, and z up.
Colours are RGB or RGBA, from 0 to 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

type Float64Array = NDArray[np.float64]
type Vector = Sequence[float] | Float64Array

ORIGIN = (0, 0, 0)
STEEL = (0.78, 0.79, 0.82)
BLACK = (0.1, 0.1, 0.11)
WHITE = (0.97, 0.97, 0.95)


@dataclass(frozen=True)
class Shape:
    """One MuJoCo geom, with its pose and material."""

    geom_type: str
    size: Vector
    """Half-lengths, as MuJoCo defines them for `geom_type`."""
    position: Vector
    colour: Vector
    texture: str = ""
    """A key of the result of `generate_textures`, or empty for a uniform colour."""
    emission: float = 0.0
    rotation: Float64Array = field(default_factory=lambda: np.eye(3))


@dataclass(frozen=True)
class Pose:
    """The geometry of a subject at one amount of change."""

    changing_shapes: list[Shape]
    """The shapes that the label's bounding box encloses."""
    context_shapes: list[Shape]
    grip_position: Vector
    tool_shapes: list[Shape] = field(default_factory=list)
    """What the hand holds, positioned relative to `grip_position`."""
    lamp_intensity: float = 0.0
    hand_roll: float = 0.0
    """The `roll` of `Arm.build_shapes`."""


@dataclass(frozen=True)
class Subject:
    """An object that changes state, and the region that the camera must frame."""

    compute_pose: Callable[[float], Pose]
    """Takes an amount from 0 (closed, empty, off, raw) to 1. The number and types of the shapes never vary."""
    centre: Vector
    radius: float
    pitch_range_degrees: tuple[float, float] = (25, 50)
    """The camera elevations from which the change is visible."""
    is_on_floor: bool = False


def interpolate_vectors(start: Vector, end: Vector, fraction: float) -> Float64Array:
    """Return the linear interpolation that is `start` at `fraction` 0 and `end` at 1."""
    return np.asarray(np.multiply(start, 1 - fraction) + np.multiply(end, fraction), np.float64)


def create_rotation(axis: str, angle: float) -> Float64Array:
    """Return the matrix of a right-handed rotation about `axis`, which is "x", "y" or "z"."""
    first, second = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
    rotation = np.eye(3)
    rotation[first, first] = np.cos(angle)
    rotation[second, second] = np.cos(angle)
    rotation[second, first] = np.sin(angle)
    rotation[first, second] = -np.sin(angle)
    return rotation


def create_look_rotation(direction: Vector) -> Float64Array:
    """Return the rotation, with zero roll, that aligns the y axis with `direction`."""
    x, y, z = direction
    return create_rotation("z", np.arctan2(-x, y)) @ create_rotation("x", np.arctan2(z, np.hypot(x, y)))


def transform_shapes(shapes: list[Shape], translation: Vector, rotation: Float64Array | None = None) -> list[Shape]:
    """Return copies of `shapes`, rotated about the origin and then translated."""
    matrix = np.eye(3) if rotation is None else rotation
    return [
        replace(shape, position=matrix @ np.asarray(shape.position) + translation, rotation=matrix @ shape.rotation)
        for shape in shapes
    ]


def create_rod(start: Vector, end: Vector, radius: float, colour: Vector, geom_type: str = "capsule") -> Shape:
    """Return a capsule or cylinder whose axis runs from `start` to `end`."""
    direction = np.subtract(end, start)
    size = (radius, float(np.linalg.norm(direction)) / 2)
    rotation = create_look_rotation(direction) @ create_rotation("x", -np.pi / 2)
    return Shape(geom_type, size, interpolate_vectors(start, end, 0.5), colour, rotation=rotation)


def create_ring(radius: float, height: float, tube_radius: float, colour: Vector) -> list[Shape]:
    """Return a horizontal torus of capsules around the z axis, at `height`."""
    points = [(radius * np.cos(angle), radius * np.sin(angle), height) for angle in np.linspace(0, 2 * np.pi, 21)]
    return [create_rod(start, end, tube_radius, colour) for start, end in pairwise(points)]


def create_tray(x: float, y: float, z: float, colour: Vector, texture: str = "") -> list[Shape]:
    """Return an open-topped box with the half-lengths `x`, `y` and `z`, whose base is centred on the origin."""
    sides = [Shape("box", (0.005, y, z), (side * x, 0, z), colour, texture) for side in (-1, 1)]
    ends = [Shape("box", (x, 0.005, z), (0, side * y, z), colour, texture) for side in (-1, 1)]
    return [*sides, *ends, Shape("box", (x, y, 0.004), (0, 0, 0.004), np.multiply(colour, 0.6), texture)]


def sample_clutter(rng: Generator, positions: Sequence[Vector], max_half_length: float) -> list[Shape]:
    """Return one random shape in a saturated colour standing on each of `positions`."""
    shapes = []
    for position in positions:
        x, y, z = rng.uniform(0.55, 1, 3) * max_half_length
        geom_type, size = [("box", (x, y, z)), ("cylinder", (x, z)), ("sphere", (z,))][rng.integers(3)]
        colour = rng.permutation([0.92, rng.uniform(0.15, 0.8), 0.15])
        rotation = create_rotation("z", rng.uniform(-0.4, 0.4))
        shapes.append(Shape(geom_type, size, np.add(position, (0, 0, z)), colour, rotation=rotation))
    return shapes


def sample_material(rng: Generator) -> tuple[Vector, str]:
    """Return the colour and texture of a wooden or a painted surface."""
    if rng.random() < 0.6:
        return interpolate_vectors((0.5, 0.28, 0.15), (0.98, 0.78, 0.52), rng.random()), "wood"
    return interpolate_vectors(rng.random(3), WHITE, rng.uniform(0.3, 1)), ""
