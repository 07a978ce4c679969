"""A complete episode: the hand reaches, performs an action and withdraws, in a random room."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from ..arm import Arm
from ..random_scenes import sample_arm, sample_camera, sample_room
from ..scene import Camera, SceneState
from ..shapes import Float64Array, Pose, Shape, Vector, create_rotation, interpolate_vectors
from .action import Action
from .head_motion import HeadCamera, sample_head_camera
from .opening import sample_opening
from .pick_and_place import sample_pick, sample_put, sample_take
from .pouring import sample_pour
from .trajectory import compute_minimum_jerk
from .wiping import sample_wipe

ACTION_SAMPLERS: dict[str, Callable[[Generator, bool], Action]] = {
    "put": sample_put,
    "take": sample_take,
    "pick": sample_pick,
    "pour": sample_pour,
    "wipe": sample_wipe,
    "open": partial(sample_opening, is_closing=False),
    "close": partial(sample_opening, is_closing=True),
}
HEAD_CAMERA_PROBABILITY = 0.8
ROBOT_PROBABILITY = 0.1
# The camera is closer than in the clips, because hand-held items are small.
CAMERA_DISTANCE_FACTOR = 0.88
# The additional distance, in metres, that keeps the room's clutter clear of the distractors.
CLUTTER_MARGIN = 0.05
# The duration of the fingers' closing, and of their opening.
GRASP_SECONDS = 0.25


@dataclass(frozen=True)
class Episode:
    """A `RenderableScene` of one action. Offsets are in seconds from the first frame."""

    action: Action
    room: list[Shape]
    camera: Camera | HeadCamera
    arm: Arm
    shoulder_position: Float64Array
    rest_position: Float64Array
    """The hand's position before the reach and after the withdrawal."""
    grasp_offset: float
    reach_seconds: float
    duration_seconds: float
    light_colour: Vector
    light_direction: Vector
    texture_seed: int

    def compute_offset(self, progress: float) -> float:
        """Return the offset at which the action has reached `progress`."""
        return self.grasp_offset + progress * self.action.duration_seconds

    def compute_subject_pose(self, offset: float) -> Pose:
        """Return the subject's pose at `offset`."""
        progress = (offset - self.grasp_offset) / self.action.duration_seconds
        return self.action.subject.compute_pose(min(1.0, max(0.0, progress)))

    def compute_camera_pose(self, offset: float) -> tuple[Float64Array, Float64Array]:
        """Return the position and the rotation, as `Camera.compute_pose` does."""
        return self.camera.compute_pose(offset)

    def compute_state(self, offset: float) -> SceneState:
        """Return the state at `offset`. It marks no shape as changing, because episodes have no bounding boxes."""
        pose = self.compute_subject_pose(offset)
        contact_offset = self.grasp_offset - GRASP_SECONDS / 2
        reach_fraction = compute_minimum_jerk(offset, contact_offset - self.reach_seconds, contact_offset)
        closure = compute_minimum_jerk(offset, self.grasp_offset - GRASP_SECONDS, self.grasp_offset)
        if self.action.has_release:
            release_offset = self.compute_offset(1)
            withdrawal_offset = release_offset + GRASP_SECONDS / 2
            reach_fraction -= compute_minimum_jerk(offset, withdrawal_offset, withdrawal_offset + self.reach_seconds)
            closure -= compute_minimum_jerk(offset, release_offset, release_offset + GRASP_SECONDS)
        grip_position = interpolate_vectors(self.rest_position, pose.grip_position, reach_fraction)
        grip_position += (0, 0, 0.07 * np.sin(np.pi * reach_fraction))  # The reach is an arc above the props.
        # The torso follows the hand, so the forearm translates as well as rotates.
        shoulder_position = self.shoulder_position + 0.25 * (grip_position - self.rest_position)
        arm_shapes = self.arm.build_shapes(shoulder_position, grip_position, closure, pose.hand_roll * reach_fraction)
        shapes = pose.changing_shapes + pose.context_shapes + self.room + arm_shapes
        return SceneState(shapes, changing_shape_count=0, lamp_intensity=0)


def sample_episode(rng: Generator, verb: str, is_success: bool) -> Episode:
    """Return an episode of 4 to 7 seconds. `verb` is a key of `ACTION_SAMPLERS`."""
    action = ACTION_SAMPLERS[verb](rng, is_success)
    reach_seconds = rng.uniform(0.8, 1.2)
    grasp_offset = reach_seconds + rng.uniform(0.2, 0.7)
    end_offset = grasp_offset + action.duration_seconds + reach_seconds + rng.uniform(0.4, 1)
    clip_camera = sample_camera(rng, action.subject)
    fixed_camera = replace(clip_camera, distance=clip_camera.distance * CAMERA_DISTANCE_FACTOR, sway_amplitude=0)
    camera: Camera | HeadCamera = fixed_camera
    if rng.random() < HEAD_CAMERA_PROBABILITY:
        fixations = [
            # The gaze leads the hand.
            (
                grasp_offset + progress * action.duration_seconds - 0.2,
                action.subject.compute_pose(progress).grip_position,
            )
            for progress in (0, 0.5, 1)
        ]
        camera = sample_head_camera(rng, fixed_camera, fixations)
        body_yaw = rng.uniform(-0.15, 0.15)
    else:
        body_yaw = rng.uniform(0.1, 0.6)  # The person stands beside a fixed camera.
    return Episode(
        action,
        sample_room(rng, replace(action.subject, radius=action.subject.radius + CLUTTER_MARGIN)),
        camera,
        sample_arm(rng, ROBOT_PROBABILITY),
        shoulder_position=_compute_body_position(fixed_camera, body_yaw, (0.3, -0.15, -0.3), min_height=0.22),
        rest_position=_compute_body_position(fixed_camera, body_yaw, (0.34, 0.15, -0.32), min_height=0.08),
        grasp_offset=grasp_offset,
        reach_seconds=reach_seconds,
        duration_seconds=float(np.clip(end_offset, 4.2, 7)),
        light_colour=rng.uniform(0.25, 0.55) * rng.uniform(0.85, 1.1, 3),
        light_direction=(rng.uniform(-0.8, 0.8), rng.uniform(0.2, 0.9), -1),
        texture_seed=int(rng.integers(2**31)),
    )


def _compute_body_position(camera: Camera, yaw: float, local_position: Vector, min_height: float) -> Float64Array:
    """Convert `local_position` from the camera's frame, rotate it about the z axis, and keep it above the table."""
    camera_position, camera_rotation = camera.compute_pose(0)
    position = create_rotation("z", yaw) @ (camera_position + camera_rotation @ local_position)
    return np.asarray(np.maximum(position, (-np.inf, -np.inf, min_height)))
