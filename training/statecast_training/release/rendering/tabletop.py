"""Subjects that fill, light up, melt, cook or are sliced."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from .shapes import (
    BLACK,
    ORIGIN,
    STEEL,
    WHITE,
    Pose,
    Shape,
    Subject,
    create_ring,
    create_rod,
    create_rotation,
    interpolate_vectors,
    transform_shapes,
)

SLICE_COUNT = 9


def sample_glass(rng: Generator, is_filling: bool) -> Subject:
    """Return a glass of liquid: with a bottle that pours into it if `is_filling`, and otherwise with a straw."""
    radius, height = rng.uniform((0.034, 0.11), (0.045, 0.15))
    colour = ((1, 0.6, 0.05), WHITE, (0.55, 0.04, 0.12), (0.25, 0.12, 0.05), (0.4, 0.7, 0.95))[rng.integers(5)]
    glass = [Shape("cylinder", (radius, height / 2), (0, 0, height / 2), (0.8, 0.9, 0.95, 0.25))]
    glass += create_ring(radius, height, 0.0015, WHITE)
    glass += create_ring(radius - 0.002, 0.004, 0.003, (0.75, 0.83, 0.87))
    straw = create_rod((0.01, 0, 0.01), (-radius * 1.2, 0, height * 1.4), 0.003, rng.random(3))
    shoulder = (-0.02, 0.03, -0.01)
    bottle = [
        create_rod(shoulder, (0.09, 0.03, 0.015), 0.03, interpolate_vectors(colour, STEEL, 0.3)),
        create_rod((-0.1, 0.03, -0.028), shoulder, 0.012, interpolate_vectors(colour, STEEL, 0.5), "cylinder"),
    ]

    def compute_pose(amount: float) -> Pose:
        half_depth = 0.0005 + amount * height * 0.42
        liquid_colour = (*colour, min(1, amount * 30))
        liquid = Shape("cylinder", (radius - 0.003, half_depth), (0, 0, 0.005 + half_depth), liquid_colour)
        if not is_filling:
            return Pose([liquid, *glass], [straw], (radius + 0.015, 0, height * 0.4))
        jet_opacity = 1 if 0 < amount < 1 else 0
        jet = create_rod((0, 0, 0.01), (0, 0, height + 0.025), 0.004, (*colour, jet_opacity))
        return Pose([liquid, *glass], [jet], (0.1, -0.03, height + 0.055), bottle)

    return Subject(compute_pose, (0.01, 0, height * 0.7), 0.125, (12, 32))


def sample_lamp(rng: Generator) -> Subject:
    """Return a table lamp whose amount is its brightness."""
    radius, stem_height = rng.uniform((0.09, 0.2), (0.13, 0.27))
    base_colour = rng.uniform(0.1, 0.8, 3)
    unlit_colour = rng.uniform(0.35, 0.5) + rng.uniform(0, 0.1, 3)
    body_radius = rng.uniform(0.02, 0.06)
    stand = [
        Shape("cylinder", (0.07, 0.01), (0, 0, 0.01), base_colour),
        create_rod((0, 0, 0.01), (0, 0, stem_height), 0.008, STEEL),
        Shape("ellipsoid", (body_radius, body_radius, 0.07), (0, 0, 0.085), base_colour),
    ]

    def compute_pose(amount: float) -> Pose:
        colour = interpolate_vectors(unlit_colour, (1, 0.92, 0.65), amount)
        # MuJoCo has no cone, so the shade is a stack of discs of decreasing radius.
        shade = []
        for fraction in np.linspace(0, 1, 24):
            size = (radius * (1 - 0.4 * fraction), 0.004)
            shade.append(Shape("cylinder", size, (0, 0, stem_height + 0.14 * fraction), colour, emission=0.6 * amount))
        return Pose(shade + stand, [], (0.04, -0.05, 0.035), lamp_intensity=amount)

    return Subject(compute_pose, (0, 0, stem_height * 0.75), 0.25, (5, 22))


def sample_butter(rng: Generator) -> Subject:
    """Return a block of butter that melts in a pan."""
    pan = _sample_pan(rng)
    initial_size = rng.uniform((0.026, 0.018, 0.012), (0.04, 0.025, 0.018))
    puddle_centres = rng.uniform(-0.032, 0.032, (6, 2))
    rotation = create_rotation("z", rng.uniform(0, np.pi))

    def build_shapes(amount: float) -> list[Shape]:
        size = initial_size * (1 - amount + 1e-3) ** np.array((0.4, 0.4, 1))
        puddle_radius = 0.001 + 0.048 * amount**0.5
        shapes = [Shape("box", size, (0, 0, size[2]), (1, 0.93, 0.58), emission=0.15)]
        for centre in puddle_centres:
            shapes.append(Shape("cylinder", (puddle_radius, 0.001), (*centre * amount, 0.001), (0.93, 0.73, 0.2)))
        return transform_shapes(shapes, (0, 0, 0.03), rotation)

    return _create_pan_subject(pan, build_shapes)


def sample_egg(rng: Generator) -> Subject:
    """Return an egg that fries in a pan."""
    pan = _sample_pan(rng)
    centres = rng.uniform(-0.026, 0.026, (7, 2))

    def build_shapes(amount: float) -> list[Shape]:
        white_colour = interpolate_vectors((0.42, 0.4, 0.3), WHITE, amount)
        edge_colour = interpolate_vectors((0.3, 0.29, 0.23), (0.7, 0.45, 0.18), amount)
        yolk_colour = interpolate_vectors((1, 0.55, 0), (1, 0.75, 0.1), amount)
        white = [
            Shape("cylinder", (0.045, 0.002), (x, y, 0.032), white_colour, emission=0.2 * amount) for x, y in centres
        ]
        edge = [Shape("cylinder", (0.049, 0.001), (x, y, 0.031), edge_colour) for x, y in centres]
        return [*white, *edge, Shape("ellipsoid", (0.022, 0.022, 0.013), (0, 0, 0.035), yolk_colour)]

    return _create_pan_subject(pan, build_shapes)


def sample_toast(rng: Generator) -> Subject:
    """Return a slice of bread that browns in a pan."""
    pan = _sample_pan(rng)
    rotation = create_rotation("z", rng.uniform(-1, 1))
    browned_colour = np.multiply((0.7, 0.42, 0.16), rng.uniform(0.7, 1))

    def build_shapes(amount: float) -> list[Shape]:
        crumb_colour = interpolate_vectors((1, 0.95, 0.8), browned_colour, amount)
        crust_colour = interpolate_vectors((0.78, 0.55, 0.28), (0.3, 0.15, 0.06), amount)
        shapes = []
        for half_width, half_height, colour in ((0.058, 0.006, crust_colour), (0.052, 0.007, crumb_colour)):
            shapes.append(Shape("box", (half_width, half_width, half_height), ORIGIN, colour, "speckle"))
            for x in (-0.028, 0.028):
                shapes.append(Shape("cylinder", (half_width - 0.02, half_height), (x, 0.045, 0), colour, "speckle"))
        return transform_shapes(shapes, (0, -0.01, 0.037), rotation)

    return _create_pan_subject(pan, build_shapes)


def sample_vegetable(rng: Generator, is_carrot: bool) -> Subject:
    """Return a carrot or a cucumber on a board, from which a knife cuts `SLICE_COUNT` slices."""
    skin_colour = (0.95, 0.42, 0.06) if is_carrot else (0.12, 0.36, 0.1)
    flesh_colour = (1, 0.62, 0.22) if is_carrot else (0.8, 0.92, 0.62)
    max_radius = rng.uniform(0.018, 0.023)
    slice_y_offsets = rng.uniform(-0.022, 0.022, SLICE_COUNT)
    board_colour = interpolate_vectors((0.85, 0.65, 0.4), WHITE, rng.random())
    board = Shape("box", (0.2, 0.11, 0.006), (0.02, 0, 0.006), board_colour, "wood")
    stem_end = [create_rod((-0.11, 0, 0.012 + max_radius), (-0.045, 0, 0.012 + max_radius), max_radius, skin_colour)]
    if is_carrot:
        stem_end += [
            create_rod((-0.12, 0, 0.03), (-0.18, y, 0.035), 0.004, (0.2, 0.55, 0.15)) for y in (-0.02, 0, 0.02)
        ]
    blade = Shape("box", (0.001, 0.07, 0.018), (0, 0.09, -0.008), STEEL, emission=0.3)
    handle = create_rod((0, -0.07, 0), (0, 0.02, 0), 0.01, BLACK)
    knife = transform_shapes([blade, handle], ORIGIN, create_rotation("z", 0.35))

    def compute_pose(amount: float) -> Pose:
        shapes = list(stem_end)
        for index in range(SLICE_COUNT):
            cut_fraction = float(np.clip(amount * SLICE_COUNT - index, 0, 1))
            radius = max_radius * (0.45 + 0.55 * index / SLICE_COUNT) if is_carrot else max_radius
            half_thickness = 0.008 - 0.005 * cut_fraction
            skin = Shape("cylinder", (radius, half_thickness), ORIGIN, skin_colour)
            flesh_size = (radius * 0.85, half_thickness + 0.001 * cut_fraction - 0.0002)
            flesh = Shape("cylinder", flesh_size, ORIGIN, flesh_colour)
            x = 0.085 - 0.016 * index + cut_fraction * (0.08 - 0.007 * index)
            y = slice_y_offsets[index] * cut_fraction * 2
            z = 0.012 + max_radius * (1 - 0.55 * cut_fraction)
            shapes += transform_shapes([skin, flesh], (x, y, z), create_rotation("y", np.pi / 2 - 1.25 * cut_fraction))
        knife_height = 0.045 + 0.03 * abs(np.cos(amount * SLICE_COUNT * np.pi))
        return Pose(shapes, [board], (0.12 - 0.14 * amount, -0.09, knife_height), knife)

    return Subject(compute_pose, (0.01, 0, 0.02), 0.14, (35, 60))


def _sample_pan(rng: Generator) -> list[Shape]:
    """Return a frying pan on a hob, with its cooking surface at z = 0.03."""
    radius = rng.uniform(0.11, 0.135)
    colour = interpolate_vectors(BLACK, STEEL, rng.uniform(0.03, 0.25))
    hob = Shape("box", (0.24, 0.19, 0.004), (0, 0, 0.004), (BLACK, STEEL)[rng.choice((0, 1))])
    pan = [
        Shape("cylinder", (radius, 0.01), (0, 0, 0.02), colour),
        create_rod((radius, 0, 0.05), (0.28, 0, 0.07), 0.012, BLACK),
        *create_ring(radius, 0.036, 0.008, colour),
        *create_ring(radius + 0.007, 0.048, 0.006, interpolate_vectors(colour, STEEL, 0.3)),
    ]
    return [hob, *transform_shapes(pan, ORIGIN, create_rotation("z", rng.uniform(-3.5, 0.4)))]


def _create_pan_subject(pan: list[Shape], build_food_shapes: Callable[[float], list[Shape]]) -> Subject:
    def compute_pose(amount: float) -> Pose:
        return Pose(build_food_shapes(amount), pan, (0.07, -0.07, 0.08))

    return Subject(compute_pose, (0, 0, 0.03), 0.125, (35, 65))
