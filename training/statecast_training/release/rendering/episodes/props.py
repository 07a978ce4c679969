"""Named items and containers. Each stands on the plane z = 0, centred on the z axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from ..shapes import (
    BLACK,
    ORIGIN,
    STEEL,
    WHITE,
    Shape,
    Vector,
    create_ring,
    create_rod,
    create_rotation,
    create_tray,
    transform_shapes,
)
from .action import sample_element

COLOURS: dict[str, Vector] = {
    "red": (0.85, 0.1, 0.1),
    "green": (0.15, 0.62, 0.22),
    "blue": (0.14, 0.32, 0.85),
    "yellow": (0.98, 0.85, 0.12),
    "purple": (0.52, 0.2, 0.7),
    "pink": (0.98, 0.52, 0.7),
    "white": WHITE,
    "black": (0.16, 0.16, 0.17),
}
LEAF_GREEN = (0.2, 0.55, 0.15)
STEM_BROWN = (0.3, 0.18, 0.08)
PRODUCE_NOUNS = ("apple", "banana", "carrot", "orange")
ITEM_NOUNS = (*PRODUCE_NOUNS, "ball", "block", "can", "cup", "marker", "sponge")
CONTAINER_NOUNS = ("bowl", "box", "pot", "pan", "plate", "tray")
WALL_SEGMENT_COUNT = 18


@dataclass(frozen=True)
class Item:
    """An object that one hand can carry. The first of its `shapes` is near its centre."""

    name: str
    shapes: list[Shape]
    radius: float
    height: float


@dataclass(frozen=True)
class Container:
    """A destination for items or liquids. The first of its `shapes` is its base."""

    name: str
    shapes: list[Shape]
    base_radius: float
    rim_radius: float
    height: float
    is_flat: bool = False
    """True if an item is said to be on it, and not in it."""


def sample_distinct_nouns(rng: Generator, nouns: Sequence[str]) -> list[str]:
    """Return two different `nouns`."""
    return [str(noun) for noun in rng.choice(nouns, 2, replace=False)]


def sample_item(rng: Generator, noun: str) -> Item:
    """Return the item for `noun`, which is "cloth" or one of `ITEM_NOUNS`, at a random yaw."""
    name, colour = _sample_name_and_colour(rng, noun)
    item = _create_produce(noun) if noun in PRODUCE_NOUNS else _create_manufactured_item(noun, name, colour)
    shapes = transform_shapes(item.shapes, ORIGIN, create_rotation("z", rng.uniform(-0.7, 0.7)))
    return Item(item.name, shapes, item.radius, item.height)


def sample_container(rng: Generator, noun: str) -> Container:
    """Return the container for `noun`, which is "glass", "mug" or one of `CONTAINER_NOUNS`."""
    name, colour = _sample_name_and_colour(rng, noun)
    match noun:
        case "bowl":
            return Container(name, _create_vessel(0.062, 0.1, 0.055, colour), 0.062, 0.1, 0.055)
        case "box":
            return Container(name, _create_rectangular_vessel(0.095, 0.08, 0.028, colour), 0.095, 0.11, 0.056)
        case "pot":
            handles = [create_rod((x, -0.025, 0.06), (x, 0.025, 0.06), 0.009, BLACK) for x in (-0.1, 0.1)]
            return Container(name, _create_vessel(0.088, 0.09, 0.068, colour) + handles, 0.088, 0.09, 0.068)
        case "pan":
            handle = create_rod((0, 0.1, 0.03), (0, 0.2, 0.045), 0.011, BLACK)
            shapes = [*_create_vessel(0.085, 0.1, 0.03, colour), handle]
            shapes = transform_shapes(shapes, ORIGIN, create_rotation("z", rng.uniform(-0.5, 0.5)))
            return Container(name, shapes, 0.085, 0.1, 0.03)
        case "plate":
            return Container(name, _create_vessel(0.07, 0.105, 0.014, colour), 0.07, 0.105, 0.014, is_flat=True)
        case "tray":
            return Container(
                name, _create_rectangular_vessel(0.11, 0.08, 0.008, colour), 0.11, 0.12, 0.016, is_flat=True
            )
        case "mug":
            shapes = _create_vessel(0.046, 0.048, 0.085, colour) + _create_cup_handle(-0.048, colour)
            return Container(name, shapes, 0.046, 0.048, 0.085)
        case "glass":
            base = Shape("cylinder", (0.04, 0.004), (0, 0, 0.004), (0.75, 0.83, 0.87))
            wall = Shape("cylinder", (0.042, 0.058), (0, 0, 0.058), (0.8, 0.9, 0.95, 0.3))
            return Container(noun, [base, wall, *create_ring(0.042, 0.116, 0.002, WHITE)], 0.042, 0.042, 0.116)
    raise ValueError(f"Unknown container noun: {noun!r}")


def create_shadow(position: Vector, radius: float) -> Shape:
    """Return a translucent disc on the table under `position`. It costs far less than a shadow map."""
    x, y, z = position
    return Shape("cylinder", (radius, 0.0002), (x, y, 0.0004), (0, 0, 0, 0.25 / (1 + 8 * max(z, 0))))


def _sample_name_and_colour(rng: Generator, noun: str) -> tuple[str, Vector]:
    colour_name = sample_element(rng, list(COLOURS))
    name = f"{colour_name} {noun}" if rng.random() < 0.5 else noun
    return name, np.multiply(COLOURS[colour_name], rng.uniform(0.85, 1, 3))


def _create_produce(noun: str) -> Item:
    match noun:
        case "apple":
            body = Shape("ellipsoid", (0.041, 0.041, 0.037), (0, 0, 0.037), (0.8, 0.12, 0.1))
            stem = create_rod((0, 0, 0.07), (0.004, 0, 0.09), 0.0025, STEM_BROWN)
            leaf = Shape("ellipsoid", (0.016, 0.008, 0.003), (-0.014, 0, 0.081), LEAF_GREEN)
            return Item(noun, [body, stem, leaf], 0.041, 0.074)
        case "banana":
            points = [(0.075 * np.sin(angle), 0.055 - 0.075 * np.cos(angle), 0.017) for angle in (-1, -0.35, 0.35, 1)]
            left, middle, right = (create_rod(*ends, 0.016, (0.98, 0.84, 0.2)) for ends in pairwise(points))
            stem = create_rod(points[-1], np.add(points[-1], (0.014, 0.024, 0)), 0.005, STEM_BROWN)
            return Item(noun, [middle, left, right, stem], 0.06, 0.034)
        case "carrot":
            body = Shape("ellipsoid", (0.065, 0.016, 0.016), (0, 0, 0.016), (0.95, 0.42, 0.06))
            top = create_rod((-0.035, 0, 0.017), (-0.01, 0, 0.016), 0.017, body.colour)
            leaves = [create_rod((-0.05, 0, 0.018), (-0.08, y, 0.03), 0.004, LEAF_GREEN) for y in (-0.014, 0, 0.014)]
            return Item(noun, [body, top, *leaves], 0.06, 0.034)
        case "orange":
            body = Shape("sphere", (0.039,), (0, 0, 0.039), (1, 0.55, 0.05))
            return Item(noun, [body, Shape("sphere", (0.005,), (0, 0, 0.076), LEAF_GREEN)], 0.039, 0.078)
    raise ValueError(f"Unknown produce noun: {noun!r}")


def _create_manufactured_item(noun: str, name: str, colour: Vector) -> Item:
    match noun:
        case "ball":
            stripe = Shape("cylinder", (0.0368, 0.004), (0, 0, 0.036), WHITE, rotation=create_rotation("y", 1))
            return Item(name, [Shape("sphere", (0.036,), (0, 0, 0.036), colour), stripe], 0.036, 0.072)
        case "block":
            return Item(name, [Shape("box", (0.028, 0.028, 0.028), (0, 0, 0.028), colour, "wood")], 0.038, 0.056)
        case "can":
            body = Shape("cylinder", (0.031, 0.046), (0, 0, 0.05), colour)
            ends = Shape("cylinder", (0.028, 0.051), (0, 0, 0.051), STEEL)
            label = Shape("cylinder", (0.0315, 0.01), (0, 0, 0.05), WHITE)
            tab = Shape("box", (0.005, 0.011, 0.001), (0, -0.008, 0.102), BLACK)
            return Item(name, [body, ends, label, tab], 0.031, 0.102)
        case "cup":
            shapes = _create_vessel(0.032, 0.037, 0.08, colour) + _create_cup_handle(-0.035, colour)
            return Item(name, shapes, 0.045, 0.08)
        case "marker":
            barrel = create_rod((-0.06, 0, 0.011), (0.06, 0, 0.011), 0.01, colour, "cylinder")
            label = create_rod((-0.045, 0, 0.011), (0.015, 0, 0.011), 0.011, WHITE, "cylinder")
            return Item(name, [barrel, label], 0.055, 0.022)
        case "sponge":
            foam = Shape("box", (0.05, 0.034, 0.013), (0, 0, 0.013), colour, "speckle")
            pad = Shape("box", (0.05, 0.034, 0.004), (0, 0, 0.03), np.multiply(colour, 0.55), "speckle")
            return Item(name, [foam, pad], 0.052, 0.034)
        case "cloth":
            layers = [
                Shape("box", (0.06, 0.055, 0.003), (0, 0, z), colour, "tiles", rotation=create_rotation("z", 40 * z))
                for z in (0.004, 0.01)
            ]
            return Item(name, [*layers, Shape("ellipsoid", (0.05, 0.035, 0.012), (0, 0, 0.012), colour)], 0.06, 0.024)
    raise ValueError(f"Unknown item noun: {noun!r}")


def _create_cup_handle(wall_x: float, colour: Vector) -> list[Shape]:
    points = [(wall_x, 0, 0.066), (wall_x - 0.026, 0, 0.062), (wall_x - 0.024, 0, 0.03), (wall_x, 0, 0.02)]
    return [create_rod(start, end, 0.005, colour) for start, end in pairwise(points)]


def _create_vessel(base_radius: float, rim_radius: float, height: float, colour: Vector) -> list[Shape]:
    """Return a base and a conical wall of flat segments, because MuJoCo has no hollow primitive."""
    flare = rim_radius - base_radius
    size = (rim_radius * np.tan(np.pi / WALL_SEGMENT_COUNT), 0.002, np.hypot(flare, height) / 2)
    tilt = create_rotation("x", -np.arctan2(flare, height))
    segment = Shape("box", size, (0, base_radius + flare / 2, height / 2), colour, rotation=tilt)
    shapes = [Shape("cylinder", (base_radius + 0.003, 0.003), (0, 0, 0.003), np.multiply(colour, 0.8))]
    for angle in np.linspace(0, 2 * np.pi, WALL_SEGMENT_COUNT, endpoint=False):
        shapes += transform_shapes([segment], ORIGIN, create_rotation("z", angle))
    return shapes


def _create_rectangular_vessel(x: float, y: float, z: float, colour: Vector) -> list[Shape]:
    """Return the shapes of `create_tray`, with the base first and shaded as in `_create_vessel`."""
    *walls, base = create_tray(x, y, z, colour)
    return [replace(base, colour=np.multiply(colour, 0.8)), *walls]
