"""A human arm or a robot gripper that enters the frame from the camera's side."""

from dataclasses import dataclass

import numpy as np

from .shapes import (
    BLACK,
    STEEL,
    Float64Array,
    Shape,
    Vector,
    create_look_rotation,
    create_rod,
    create_rotation,
    transform_shapes,
)


@dataclass(frozen=True)
class Arm:
    """The appearance of an arm. A robot arm ignores `skin_colour`."""

    skin_colour: Vector
    sleeve_colour: Vector
    is_robot: bool = False

    def build_shapes(
        self, shoulder_position: Float64Array, grip_position: Float64Array, closure: float, roll: float = 0.0
    ) -> list[Shape]:
        """Return the forearm and the hand.

        `closure` runs from 0 (open) to 1 (grasping), and `roll` from 0 (palm down) to pi / 2 (thumb up).
        """
        # The hand's pitch is smaller than the arm's, as in a real reach.
        rotation = create_look_rotation((grip_position - shoulder_position) * (1, 1, 0.4)) @ create_rotation("y", roll)
        wrist = grip_position + rotation @ (0, -0.13, 0.015)
        to_shoulder = (shoulder_position - wrist) / np.linalg.norm(shoulder_position - wrist)
        forearm = create_rod(wrist, wrist + to_shoulder * 0.15, 0.025, STEEL if self.is_robot else self.skin_colour)
        sleeve = create_rod(
            wrist + to_shoulder * 0.12, wrist + to_shoulder * 1.5, 0.036, self.sleeve_colour, "cylinder"
        )
        hand = _build_gripper(closure) if self.is_robot else _build_hand(closure, self.skin_colour)
        return [forearm, sleeve, *transform_shapes(hand, grip_position, rotation)]


def _build_hand(closure: float, colour: Vector) -> list[Shape]:
    shapes = [Shape("ellipsoid", (0.041, 0.06, 0.018), (0, -0.08, 0.02), colour)]
    bend_angle = 0.2 + closure * 1.1
    for x, segment_length in ((-0.027, 0.036), (-0.009, 0.04), (0.009, 0.037), (0.027, 0.029)):
        knuckle = np.array((x, -0.04, 0.025))
        joint = knuckle + (x * 0.25 * (1 - closure), segment_length, 0)
        fingertip = joint + np.array((0, np.cos(bend_angle), -np.sin(bend_angle))) * segment_length
        shapes.append(create_rod((x * 0.5, -0.11, 0.02), knuckle, 0.011, colour))
        shapes.append(create_rod(knuckle, joint, 0.009, colour))
        shapes.append(create_rod(joint, fingertip, 0.008, colour))
    thumb_joint = (-0.052, -0.065, 0.008)
    shapes.append(create_rod((-0.02, -0.11, 0.012), thumb_joint, 0.013, colour))
    shapes.append(create_rod(thumb_joint, (0.025 * closure - 0.068, -0.03, 0), 0.01, colour))
    return shapes


def _build_gripper(closure: float) -> list[Shape]:
    half_gap = 0.04 - 0.027 * closure
    jaws = [Shape("box", (0.006, 0.045, 0.011), (side * half_gap, -0.035, 0.008), BLACK) for side in (-1, 1)]
    return [*jaws, Shape("box", (0.052, 0.025, 0.022), (0, -0.1, 0.012), STEEL)]
