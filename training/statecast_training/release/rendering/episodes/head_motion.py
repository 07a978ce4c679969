"""A head-mounted camera, which adds gaze shifts and leaning to the sway and drift of `Camera`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ..scene import Camera
from ..shapes import ORIGIN, Float64Array, Vector, create_look_rotation
from .trajectory import Trajectory


@dataclass(frozen=True)
class HeadCamera:
    """A `Camera` whose target and position are displaced by two trajectories."""

    camera: Camera
    gaze_displacement: Trajectory
    head_displacement: Trajectory

    def compute_pose(self, offset: float) -> tuple[Float64Array, Float64Array]:
        """Return the position and the rotation, as `Camera.compute_pose` does."""
        position, rotation = self.camera.compute_pose(offset)
        sway_rotation = create_look_rotation(self.camera.target - position).T @ rotation
        position = position + self.head_displacement.compute_position(offset)
        target = self.camera.target + self.gaze_displacement.compute_position(offset)
        return position, create_look_rotation(target - position) @ sway_rotation


def sample_head_camera(rng: Generator, camera: Camera, fixations: Sequence[tuple[float, Vector]]) -> HeadCamera:
    """Return a camera that turns and leans towards each position in `fixations` by its offset, then glances aside."""
    glance_range = camera.distance * np.array((0.14, 0.05, 0.06))
    gaze_displacement = Trajectory(rng.uniform(-glance_range, glance_range))
    head_displacement = Trajectory(ORIGIN)
    gaze_gain = rng.uniform(0.3, 0.65)
    for offset, position in fixations:
        displacement = np.subtract(position, camera.target)
        start_offset = offset - rng.uniform(0.7, 1.1)
        gaze_displacement.add_move(gaze_gain * displacement, start_offset, offset)
        lean = 0.2 * displacement + camera.distance * rng.normal(0, 0.025, 3)
        head_displacement.add_move(lean, start_offset, offset + 0.3)
    last_offset, _ = fixations[-1]
    glance_offset = last_offset + rng.uniform(0.2, 0.8)
    gaze_displacement.add_move(rng.uniform(-glance_range, glance_range), glance_offset, glance_offset + 1.2)
    head_displacement.add_move(camera.distance * rng.normal(0, 0.04, 3), glance_offset, glance_offset + 1.5)
    swaying_camera = replace(camera, sway_amplitude=rng.uniform(0.015, 0.04))
    return HeadCamera(swaying_camera, gaze_displacement, head_displacement)
