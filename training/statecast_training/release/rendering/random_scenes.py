"""Samples training scenes. Adding, removing or reordering a random draw changes the clips of every seed."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from . import openables, tabletop
from .arm import Arm
from .scene import Camera, Motion, Scene
from .shapes import WHITE, Shape, Subject, create_rotation, interpolate_vectors, sample_clutter, sample_material

OPENABLE_SAMPLERS = {
    "drawer": openables.sample_drawer,
    "cabinet": openables.sample_cabinet,
    "box": openables.sample_box,
    "laptop": openables.sample_laptop,
    "microwave": openables.sample_microwave,
}
SUBJECT_SAMPLERS: dict[str, Callable[[Generator], Subject]] = {
    **{f"{verb} {noun}": sampler for verb in ("open", "close") for noun, sampler in OPENABLE_SAMPLERS.items()},
    "fill glass": partial(tabletop.sample_glass, is_filling=True),
    "empty glass": partial(tabletop.sample_glass, is_filling=False),
    "switch on lamp": tabletop.sample_lamp,
    "switch off lamp": tabletop.sample_lamp,
    "melt butter": tabletop.sample_butter,
    "slice carrot": partial(tabletop.sample_vegetable, is_carrot=True),
    "slice cucumber": partial(tabletop.sample_vegetable, is_carrot=False),
    "fry egg": tabletop.sample_egg,
    "brown toast": tabletop.sample_toast,
}
# These changes happen without a hand.
UNATTENDED_WATCHES = ("melt butter", "fry egg", "brown toast")


def sample_scene(rng: Generator, watch: str, kind: str) -> Scene:
    """Return a scene of 6 to 10 seconds. `watch` is a key of `SUBJECT_SAMPLERS`; `kind` is as for `sample_motion`."""
    subject = SUBJECT_SAMPLERS[watch](rng)
    motion = sample_motion(rng, watch, kind)
    arm = sample_arm(rng)
    camera = sample_camera(rng, subject)
    room = sample_room(rng, subject)
    duration_seconds = float(np.clip(motion.end_offset + rng.uniform(2.25, 3.5), 6, 10))
    light_intensity = rng.uniform(0.25, 0.55)
    if watch.endswith("lamp"):
        light_intensity *= 0.4
    return Scene(
        subject,
        room,
        motion,
        camera,
        arm=None if watch in UNATTENDED_WATCHES and kind != "stalled" else arm,
        duration_seconds=duration_seconds,
        light_colour=light_intensity * rng.uniform(0.85, 1.1, 3),
        light_direction=(rng.uniform(-0.8, 0.8), rng.uniform(0.2, 0.9), -1),
        texture_seed=int(rng.integers(2**31)),
    )


def sample_motion(rng: Generator, watch: str, kind: str) -> Motion:
    """Return the motion for a clip whose `kind` is `change`, `partial` (25% to 50% of the change) or `stalled`."""
    duration_range = (0.8, 2.8) if watch.startswith(("open", "close")) else (2, 4)
    duration_seconds = rng.uniform(*duration_range)
    if kind == "partial":
        duration_seconds *= 0.6
    elif kind == "change" and watch.endswith("lamp"):
        duration_seconds = 0.2
    initial_amount = 1.0 if watch.startswith(("close", "empty", "switch off")) else 0.0
    partial_fraction = rng.uniform(0.25, 0.5)
    completed_fraction = {"change": 1, "partial": partial_fraction, "stalled": 0}[kind]
    start_offset = round(rng.uniform(2, 3.5), 2)
    end_offset = round(start_offset + duration_seconds, 2)
    pause_fraction = 0.0
    if end_offset - start_offset > 1.5 and rng.random() < 0.3:
        pause_fraction = rng.uniform(0.15, 0.3)
    hold_range = (1, 5) if kind == "change" and rng.random() < 0.4 else (0.05, 0.4)
    hold_seconds = rng.uniform(*hold_range)
    reach_seconds = rng.uniform(0.6, 1.4)
    final_amount = abs(initial_amount - completed_fraction)
    return Motion(start_offset, end_offset, initial_amount, final_amount, pause_fraction, reach_seconds, hold_seconds)


def sample_room(rng: Generator, subject: Subject) -> list[Shape]:
    """Return the floor, then the wall, then a counter if `subject` needs one, then clutter on either side."""
    wall_colour, floor_colour = (
        interpolate_vectors(rng.random(3), WHITE, rng.uniform(0.3, 0.8)) * 0.85 for _ in range(2)
    )
    floor_z = 0 if subject.is_on_floor else -0.75
    wall_y = rng.uniform(0.3, 0.55)
    floor_texture = str(rng.choice(("tiles", "planks")))
    wall_texture = str(rng.choice(("tiles", "")))
    room = [
        Shape("plane", (4, 4), (0, 0, floor_z), floor_colour, floor_texture),
        Shape("plane", (3, 3), (0, wall_y, 0), wall_colour, wall_texture, rotation=create_rotation("x", np.pi / 2)),
    ]
    if not subject.is_on_floor:
        room.append(Shape("box", (rng.uniform(0.6, 1), 0.5, 0.02), (0, 0.1, -0.02), *sample_material(rng)))
    clearance = 0.8 if subject.is_on_floor else subject.radius + 0.14
    sides = rng.choice((-1, 1), rng.integers(1, 6))
    positions = [(side * (clearance + rng.uniform(0, 0.15)), rng.uniform(-0.05, 0.25), 0) for side in sides]
    return room + sample_clutter(rng, positions, 0.12 if subject.is_on_floor else 0.05)


def sample_arm(rng: Generator, robot_probability: float = 0.25) -> Arm:
    """Return a robot arm, or a human arm that is bare or sleeved."""
    skin_colour = interpolate_vectors((0.4, 0.25, 0.17), (0.98, 0.78, 0.66), rng.random())
    has_bare_arm = rng.random() < 0.4
    sleeve_colour = skin_colour if has_bare_arm else rng.uniform(0.1, 0.8, 3)
    if rng.random() < robot_probability:
        return Arm(skin_colour, WHITE, is_robot=True)
    return Arm(skin_colour, sleeve_colour)


def sample_camera(rng: Generator, subject: Subject) -> Camera:
    """Return a camera that frames `subject`."""
    return Camera(
        target=subject.centre + rng.uniform(-1, 1, 3) * (0.35, 0.1, 0.1) * subject.radius,
        distance=subject.radius * rng.uniform(2.4, 3.5),
        yaw=rng.uniform(-0.5, 0.5),
        pitch=np.radians(rng.uniform(*subject.pitch_range_degrees)),
        sway_amplitude=rng.uniform(0.015, 0.04) * rng.integers(2),  # Half of the cameras are fixed.
        sway_phase=rng.uniform(0, 2 * np.pi),
    )
