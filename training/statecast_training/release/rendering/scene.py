"""The poses of the subject, the arm and the camera as functions of the offset, in seconds, within a clip."""

from dataclasses import dataclass

import numpy as np

from .arm import Arm
from .shapes import (
    Float64Array,
    Shape,
    Subject,
    Vector,
    create_look_rotation,
    create_rotation,
    interpolate_vectors,
    transform_shapes,
)


@dataclass(frozen=True)
class Motion:
    """The timing of a change and of the hand that makes it. Amounts are as for `Subject.compute_pose`."""

    start_offset: float
    end_offset: float
    initial_amount: float
    final_amount: float
    """Equals `initial_amount` if the hand touches the subject without changing it."""
    pause_fraction: float = 0.0
    """The fraction of the change's duration that is spent motionless at its midpoint."""
    reach_seconds: float = 1.0
    """The duration of the hand's approach, and of its withdrawal."""
    hold_seconds: float = 0.2
    """The delay from `end_offset` to the hand's withdrawal."""

    def compute_amount(self, offset: float) -> float:
        """Return the subject's amount of change at `offset`."""
        if self.pause_fraction:
            half_seconds = (self.end_offset - self.start_offset) * (1 - self.pause_fraction) / 2
            first_half = _compute_smoothstep(offset, self.start_offset, self.start_offset + half_seconds)
            second_half = _compute_smoothstep(offset, self.end_offset - half_seconds, self.end_offset)
            progress = (first_half + second_half) / 2
        else:
            progress = _compute_smoothstep(offset, self.start_offset, self.end_offset)
        return self.initial_amount + (self.final_amount - self.initial_amount) * progress

    def compute_reach_fraction(self, offset: float) -> float:
        """Return the hand's position at `offset`, from 0 (at rest) to 1 (at the subject)."""
        contact_offset = self.start_offset - 0.15
        release_offset = self.end_offset + self.hold_seconds
        approach = _compute_smoothstep(offset, contact_offset - self.reach_seconds, contact_offset)
        withdrawal = _compute_smoothstep(offset, release_offset, release_offset + self.reach_seconds)
        return approach - withdrawal


@dataclass(frozen=True)
class Camera:
    """A camera that looks at `target` from `distance` metres. Angles are in radians."""

    target: Vector
    distance: float
    yaw: float
    pitch: float
    sway_amplitude: float = 0.0
    """The amplitude of simulated head movement. It is 0 for a fixed camera."""
    sway_phase: float = 0.0

    def compute_pose(self, offset: float) -> tuple[Float64Array, Float64Array]:
        """Return the camera's position, and a rotation whose columns point right, forward and up."""
        # Yaw, pitch and roll are each the sum of two sinusoids.
        phases = np.outer((1.1, 0.9, 0.7), (1, 2.7)) * offset + self.sway_phase * np.c_[[1, 2, 3]]
        yaw_sway, pitch_sway, roll_sway = np.sin(phases) @ (1, 0.3) * self.sway_amplitude
        yaw_drift = 4 * self.sway_amplitude * np.sin(0.25 * offset + self.sway_phase)
        orbit = create_rotation("z", self.yaw + yaw_drift) @ create_rotation("x", -self.pitch)
        position = self.target + orbit @ (0, -self.distance, 0)
        rotation = (
            create_look_rotation(self.target - position)
            @ create_rotation("z", yaw_sway)
            @ create_rotation("x", pitch_sway * 0.7)
            @ create_rotation("y", roll_sway)
        )
        return position, rotation


@dataclass(frozen=True)
class SceneState:
    """Everything that is drawn in one frame."""

    shapes: list[Shape]
    changing_shape_count: int
    """The number of leading `shapes` that belong to the changing object."""
    lamp_intensity: float


@dataclass(frozen=True)
class Scene:
    """A complete description of one clip. `arm` is None if the subject changes without being touched."""

    subject: Subject
    room: list[Shape]
    motion: Motion
    camera: Camera
    arm: Arm | None
    duration_seconds: float
    light_colour: Vector
    light_direction: Vector
    texture_seed: int

    def compute_camera_pose(self, offset: float) -> tuple[Float64Array, Float64Array]:
        """Return the result of `Camera.compute_pose`."""
        return self.camera.compute_pose(offset)

    def compute_state(self, offset: float) -> SceneState:
        """Return the state at `offset`. The number and types of its shapes do not depend on `offset`."""
        pose = self.subject.compute_pose(self.motion.compute_amount(offset))
        shapes = pose.changing_shapes + pose.context_shapes + self.room
        if self.arm:
            camera_position, camera_rotation = self.camera.compute_pose(offset)
            shoulder_position = camera_position + camera_rotation @ (0.3, -0.05, -0.3)
            rest_position = camera_position + camera_rotation @ (0.36, 0.2, -0.36)
            target_position = np.asarray(pose.grip_position)
            if self.motion.initial_amount == self.motion.final_amount:
                # In a stalled attempt, the hand oscillates about the grip position.
                target_position = target_position + np.sin(np.array((7, 5, 9)) * offset) * 0.015
            reach_fraction = self.motion.compute_reach_fraction(offset)
            grip_position = interpolate_vectors(rest_position, target_position, reach_fraction)
            closure = _compute_smoothstep(reach_fraction, 0.85, 1)
            shapes += self.arm.build_shapes(shoulder_position, grip_position, closure, pose.hand_roll)
            shapes += transform_shapes(pose.tool_shapes, grip_position)
        return SceneState(shapes, len(pose.changing_shapes), pose.lamp_intensity)


def _compute_smoothstep(value: float, start: float, end: float) -> float:
    fraction = min(1.0, max(0.0, (value - start) / (end - start)))
    return fraction * fraction * (3 - 2 * fraction)
