"""The demo clip: a drawer is pulled open from 3.0 s to 5.0 s."""

from pathlib import Path

import numpy as np

from .arm import Arm
from .openables import sample_chest
from .renderer import render_frames
from .scene import Camera, Motion, Scene
from .shapes import ORIGIN, WHITE, Shape, create_rotation
from .video import write_video

WIDTH = 640
HEIGHT = 360
FPS = 15


def build_demo_scene() -> Scene:
    """Return the demo's scene. No training scene has so wide a chest, brass handles or this room."""
    subject = sample_chest(
        np.random.default_rng(5),
        x=0.43,
        row_count=3,
        moving_row=2,
        colour=(0.86, 0.56, 0.3),
        texture="wood",
        handle_colour=(1, 0.85, 0.45),
    )
    floor = Shape("plane", (4, 4), ORIGIN, (0.72, 0.66, 0.58), "planks")
    wall = Shape("plane", (3, 3), (0, 0.27, 0), (0.74, 0.83, 0.84), rotation=create_rotation("x", np.pi / 2))
    skirting_board = Shape("box", (3, 0.01, 0.05), (0, 0.26, 0.05), WHITE)
    return Scene(
        subject,
        [floor, wall, skirting_board],
        Motion(start_offset=3, end_offset=5, initial_amount=0, final_amount=1, reach_seconds=1.1, hold_seconds=0.3),
        Camera(target=(0, -0.24, 0.46), distance=1.08, yaw=-0.22, pitch=0.68, sway_amplitude=0.008),
        Arm(skin_colour=(0.93, 0.7, 0.57), sleeve_colour=(0.2, 0.33, 0.55)),
        duration_seconds=9,
        light_colour=(0.5, 0.48, 0.44),
        light_direction=(0.5, 0.45, -1),
        texture_seed=1,
    )


def write_demo_clip(path: Path) -> None:
    """Render the demo clip to `path`, replacing any existing file."""
    frames = render_frames(build_demo_scene(), WIDTH, HEIGHT, FPS, high_quality=True)
    write_video(path, [image for image, _ in frames], FPS)
