"""Subjects that open and close. In each function, `x`, `y` and `z` are half-lengths along those axes."""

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
    Vector,
    create_rod,
    create_rotation,
    create_tray,
    interpolate_vectors,
    sample_clutter,
    sample_material,
    transform_shapes,
)


def sample_chest(
    rng: Generator, x: float, row_count: int, moving_row: int, colour: Vector, texture: str, handle_colour: Vector
) -> Subject:
    """Return a chest of `row_count` drawers with random contents. `moving_row` counts from 0 at the bottom."""
    y = 0.22
    z = 0.095
    leg_height = 0.08
    height = leg_height + 2 * z * row_count
    front = [Shape("box", (x - 0.016, 0.01, z - 0.007), (0, -y - 0.012, z), colour, texture)]
    front += _create_handle((-0.07, -y - 0.05, z), (0.07, -y - 0.05, z), handle_colour)
    body = [
        Shape("box", (x + 0.025, y + 0.02, 0.012), (0, 0, height + 0.012), colour, texture),
        Shape("box", (x - 0.005, y, z * row_count), (0, 0, leg_height + z * row_count), np.multiply(colour, 0.15)),
    ]
    side_colour = np.multiply(colour, 0.75)
    for side in (-1, 1):
        body.append(Shape("box", (0.012, y + 0.008, height / 2), (side * x, 0, height / 2), side_colour, texture))
    for row in range(row_count):
        if row != moving_row:
            body += transform_shapes(front, (0, 0, leg_height + 2 * z * row))
    body += sample_clutter(rng, [(-x * 0.7, 0.1, height + 0.024), (x * 0.65, 0.08, height + 0.024)], 0.05)
    positions = [(item_x, item_y, 0.03) for item_x in np.linspace(0.11 - x, x - 0.11, 4) for item_y in (-0.11, 0.01)]
    interior = create_tray(x - 0.035, y - 0.007, z * 0.75, interpolate_vectors(colour, WHITE, 0.45), texture)
    interior += sample_clutter(rng, positions, 0.055)
    drawer = front + transform_shapes(interior, (0, 0, 0.015))
    travel_distance = rng.uniform(0.26, 0.34)

    def compute_pose(amount: float) -> Pose:
        position = np.array((0, -travel_distance * amount, leg_height + 2 * z * moving_row))
        return Pose(transform_shapes(drawer, position), body, position + (0, -y - 0.05, z))

    centre = (0, -0.25, leg_height + z * (row_count + moving_row + 0.2))
    return Subject(compute_pose, centre, 0.38, (28, 50), is_on_floor=True)


def sample_drawer(rng: Generator) -> Subject:
    """Return a chest of two to four drawers, of which one of the top two moves."""
    row_count = int(rng.integers(2, 5))
    moving_row = row_count - int(rng.integers(1, 3))
    x = rng.uniform(0.22, 0.4)
    colour, texture = sample_material(rng)
    handle_colour = interpolate_vectors(BLACK, STEEL, rng.random())
    return sample_chest(rng, x, row_count, moving_row, colour, texture, handle_colour)


def sample_cabinet(rng: Generator) -> Subject:
    """Return a cabinet with a hinged door, beside an identical one that stays closed."""
    x, y, z = rng.uniform((0.18, 0.14, 0.26), (0.26, 0.2, 0.36))
    colour, texture = sample_material(rng)
    hinge_side = rng.choice((-1, 1))
    max_angle = rng.uniform(1.5, 2)
    body = _create_front_opening_box(x, y, z, np.multiply(colour, 0.8), texture)
    body.append(Shape("box", (x, y - 0.01, 0.008), (0, 0, z), colour, texture))
    positions = [(fraction * x, -0.04, height) for fraction in (-0.6, 0, 0.6) for height in (0.01, z)]
    body += sample_clutter(rng, positions, 0.06)
    door = [
        Shape("box", (x - 0.003, 0.01, z), (-hinge_side * x, 0, 0), colour, texture),
        Shape("box", (x - 0.05, 0.012, z - 0.05), (-hinge_side * x, 0, 0), np.multiply(colour, 0.85), texture),
    ]
    handle_index = len(door)
    handle_x = -hinge_side * 1.8 * x
    handle_colour = interpolate_vectors(BLACK, STEEL, rng.random())
    door += _create_handle((handle_x, -0.04, 0), (handle_x, -0.04, 0.12), handle_colour)
    hinge = (hinge_side * x, -y - 0.012, z + 0.01)
    neighbour = transform_shapes(body + transform_shapes(door, hinge), (-hinge_side * (2 * x + 0.012), 0, 0))

    def compute_pose(amount: float) -> Pose:
        rotated_door = transform_shapes(door, hinge, create_rotation("z", hinge_side * max_angle * amount))
        return Pose(body + rotated_door, neighbour, rotated_door[handle_index].position)

    return Subject(compute_pose, (0, -y, z), z * 1.3, (8, 28), is_on_floor=True)


def sample_microwave(rng: Generator) -> Subject:
    """Return a microwave oven with a hinged door and one item inside."""
    x, y, z = rng.uniform((0.16, 0.14, 0.12), (0.2, 0.17, 0.14))
    colour = (WHITE, STEEL, (0.25, 0.25, 0.27), (0.75, 0.12, 0.1))[rng.integers(4)]
    max_angle = rng.uniform(1.4, 1.9)
    panel = Shape("box", (0.05, y + 0.01, z + 0.005), (x + 0.05, -0.01, z + 0.01), colour)
    display = Shape("box", (0.035, 0.002, 0.014), (x + 0.05, -y - 0.02, 1.7 * z), (0.1, 0.6, 0.4), emission=0.5)
    buttons = [
        Shape("box", (0.009, 0.002, 0.009), (x + x_offset, -y - 0.02, z * z_factor), (0.45, 0.45, 0.47))
        for x_offset in (0.025, 0.05, 0.075)
        for z_factor in (0.5, 0.75, 1, 1.25)
    ]
    back_wall = Shape("box", (x - 0.01, 0.002, z - 0.01), (0, y - 0.02, z), (0.9, 0.82, 0.6), emission=0.3)
    turntable = Shape("cylinder", (0.12, 0.004), (0, 0, 0.025), WHITE)
    body = [*_create_front_opening_box(x, y, z, colour), panel, display, *buttons, back_wall, turntable]
    body += sample_clutter(rng, [(0, -0.02, 0.03)], 0.055)
    door = [Shape("box", (x, 0.01, z), (x, 0, 0), colour), Shape("box", (x * 0.75, 0.012, z * 0.7), (x, 0, 0), BLACK)]
    handle_index = len(door)
    door += _create_handle((1.88 * x, -0.04, -0.08), (1.88 * x, -0.04, 0.08), STEEL)

    def compute_pose(amount: float) -> Pose:
        rotated_door = transform_shapes(door, (-x, -y - 0.012, z + 0.01), create_rotation("z", -max_angle * amount))
        return Pose(body + rotated_door, [], rotated_door[handle_index].position)

    return Subject(compute_pose, (0, -y, z), 0.27, (8, 25))


def sample_box(rng: Generator) -> Subject:
    """Return a wooden, painted or cardboard box with a hinged lid and three items inside."""
    x, y, z = rng.uniform((0.12, 0.09, 0.045), (0.18, 0.12, 0.08))
    colour: Vector = (0.76, 0.58, 0.38)
    texture = ""
    if rng.random() < 0.5:
        colour, texture = sample_material(rng)
    base = create_tray(x, y, z, np.multiply(colour, 0.9), texture)
    base += sample_clutter(rng, [(fraction * x, y * 0.3, 0.01) for fraction in (-0.55, 0, 0.55)], z * 0.8)
    rim = create_tray(x + 0.008, y + 0.008, 0.012, colour, texture)
    lid = transform_shapes(rim, (0, 0, 0.01), create_rotation("x", np.pi))
    lid.append(Shape("box", (x + 0.008, y + 0.008, 0.002), (0, 0, 0.011), colour, texture))
    lid.append(Shape("box", (0.02, y + 0.014, 0.001), (0, 0, 0.013), interpolate_vectors(colour, WHITE, 0.4)))
    return _create_lidded_subject(base, lid, y, 2 * z, rng.uniform(1.7, 2.2))


def sample_laptop(rng: Generator) -> Subject:
    """Return a laptop with a lit screen."""
    x = rng.uniform(0.15, 0.18)
    y = 0.11
    colour = interpolate_vectors((0.25, 0.25, 0.28), STEEL, rng.random())
    touchpad = Shape("box", (0.045, 0.028, 0.001), (0, -0.07, 0.012), colour * 0.75)
    keys = [
        Shape("box", (x * 0.06, 0.0095, 0.001), (fraction * x, key_y, 0.012), BLACK)
        for fraction in np.linspace(-0.8, 0.8, 12)
        for key_y in np.linspace(-0.015, 0.08, 5)
    ]
    base = [Shape("box", (x, y, 0.006), (0, 0, 0.006), colour), touchpad, *keys]
    logo = Shape("cylinder", (0.016, 0.001), (0, 0, 0.006), WHITE)
    bezel = Shape("box", (x - 0.003, y - 0.003, 0.001), ORIGIN, BLACK)
    screen = Shape("box", (x - 0.012, y - 0.012, 0.001), (0, 0, -0.001), rng.random(3) * (0.4, 0.6, 1), emission=0.6)
    window = Shape("box", (x * 0.45, y * 0.5, 0.001), (rng.uniform(-0.05, 0.05), 0, -0.002), WHITE, emission=0.6)
    lid = [Shape("box", (x, y, 0.003), (0, 0, 0.003), colour), logo, bezel, screen, window]
    return _create_lidded_subject(base, lid, y, 0.016, rng.uniform(1.7, 2.05))


def _create_handle(start: Vector, end: Vector, colour: Vector) -> list[Shape]:
    """Return a bar from `start` to `end`, followed by its two posts."""
    posts = [create_rod(endpoint, np.add(endpoint, (0, 0.03, 0)), 0.006, colour) for endpoint in (start, end)]
    return [create_rod(start, end, 0.008, colour), *posts]


def _create_front_opening_box(x: float, y: float, z: float, colour: Vector, texture: str = "") -> list[Shape]:
    return transform_shapes(create_tray(x, z, y, colour, texture), (0, y, z + 0.01), create_rotation("x", np.pi / 2))


def _create_lidded_subject(base: list[Shape], lid: list[Shape], y: float, height: float, max_angle: float) -> Subject:
    """Hinge `lid`, which is given closed and centred on the origin, on its far edge at `height`."""
    hinge = (0, y, height)

    def compute_pose(amount: float) -> Pose:
        rotation = create_rotation("x", -max_angle * amount)
        rotated_lid = transform_shapes(transform_shapes(lid, (0, -y, 0)), hinge, rotation)
        return Pose(base + rotated_lid, [], rotation @ (0.05, -2 * y, 0) + hinge)

    return Subject(compute_pose, (0, 0, height / 2 + y * 0.8), height / 2 + y * 1.7, (25, 45))
