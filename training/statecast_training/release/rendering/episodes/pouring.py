"""Pouring from a bottle into one of two containers."""

import numpy as np
from numpy.random import Generator

from ..shapes import ORIGIN, WHITE, Pose, Shape, Subject, Vector, create_rod, create_rotation, transform_shapes
from .action import Action, sample_element
from .props import COLOURS, Container, create_shadow, sample_container, sample_distinct_nouns
from .trajectory import Trajectory, compute_minimum_jerk

LIQUID_COLOURS: dict[str, Vector] = {
    "juice": (1, 0.6, 0.05),
    "milk": WHITE,
    "wine": (0.55, 0.04, 0.12),
    "coffee": (0.25, 0.12, 0.05),
    "water": (0.5, 0.75, 0.95),
}
# Both are relative to the bottle's centre.
BOTTLE_BASE_DEPTH = 0.07
BOTTLE_MOUTH = (0, 0, 0.125)
POURING_TILT = 1.8
FLOW_START_PROGRESS = 0.3
FLOW_END_PROGRESS = 0.72


def sample_pour(rng: Generator, is_success: bool) -> Action:
    """Return "pour the X into the Y". A near miss spills X beside Y, or tilts the bottle too little for a flow."""
    nouns = sample_distinct_nouns(rng, ("glass", "mug", "bowl", "pot"))
    container, distractor = (sample_container(rng, noun) for noun in nouns)
    liquid_name = sample_element(rng, list(LIQUID_COLOURS))
    colour = LIQUID_COLOURS[liquid_name]
    bottle = _create_bottle(colour, sample_element(rng, list(COLOURS.values())))
    container_position = rng.uniform((-0.12, -0.08, 0), (-0.06, -0.02, 0))
    static_shapes = transform_shapes(container.shapes, container_position)
    static_shapes += transform_shapes(distractor.shapes, rng.uniform((-0.2, 0.17, 0), (0.1, 0.19, 0)))
    static_shapes.append(create_shadow(container_position, container.rim_radius))

    variant = "success" if is_success else sample_element(rng, ("spill", "no_flow"))
    max_tilt = rng.uniform(0.4, 0.9) if variant == "no_flow" else POURING_TILT
    impact_position = container_position
    if variant == "spill":
        miss_direction = create_rotation("z", rng.uniform(0.8, 1.6)) @ (0, -1, 0)
        impact_position = container_position + miss_direction * (container.rim_radius + 0.045)
    mouth_position = impact_position + (0, 0, container.height + rng.uniform(0.05, 0.08))
    rest_position = rng.uniform((0.15, -0.1, BOTTLE_BASE_DEPTH), (0.2, 0, BOTTLE_BASE_DEPTH))
    path = Trajectory(rest_position)
    path.add_move(mouth_position - create_rotation("y", -POURING_TILT) @ BOTTLE_MOUTH, 0, 0.28)
    path.add_move(rest_position + rng.uniform((-0.02, -0.02, 0), (0.02, 0.02, 0)), 0.75, 1)

    def compute_pose(progress: float) -> Pose:
        tilt = max_tilt * (compute_minimum_jerk(progress, 0.08, 0.36) - compute_minimum_jerk(progress, 0.68, 0.92))
        rotation = create_rotation("y", -tilt)
        position = path.compute_position(progress)
        poured_fraction = float(np.interp(progress, (FLOW_START_PROGRESS, FLOW_END_PROGRESS), (0, 1)))
        if variant == "no_flow":
            poured_fraction = 0
        liquid = _create_liquid(container, container_position, colour, poured_fraction if is_success else 0)
        spilled_fraction = poured_fraction if variant == "spill" else 0
        puddle = _create_puddle(impact_position, colour, spilled_fraction)
        jet_colour = (*colour, float(0 < poured_fraction < 1))
        jet = create_rod(position + rotation @ BOTTLE_MOUTH, impact_position, 0.005, jet_colour)
        context_shapes = [*static_shapes, *transform_shapes(bottle, position, rotation), create_shadow(position, 0.04)]
        grip_position = position + rotation @ (-0.012, 0.022, 0.005)
        return Pose([liquid, jet, *puddle], context_shapes, grip_position, hand_roll=np.pi / 2 - tilt)

    wrong_instructions = [
        f"pour the {liquid_name} into the {distractor.name}",
        f"pour the {liquid_name} out of the {container.name}",
        f"put the bottle in the {container.name}",
    ]
    subject = Subject(compute_pose, (0.02, -0.02, 0.09), 0.2, (35, 52))
    instruction = f"pour the {liquid_name} into the {container.name}"
    return Action(instruction, wrong_instructions, subject, rng.uniform(2.8, 3.5), 0.4, FLOW_END_PROGRESS)


def _create_bottle(colour: Vector, label_colour: Vector) -> list[Shape]:
    return [
        Shape("cylinder", (0.032, BOTTLE_BASE_DEPTH - 0.01), (0, 0, -0.01), colour),
        Shape("cylinder", (0.033, 0.028), (0, 0, -0.005), label_colour),
        Shape("ellipsoid", (0.032, 0.032, 0.04), (0, 0, 0.05), colour),
        create_rod(ORIGIN, BOTTLE_MOUTH, 0.013, colour, "cylinder"),
        Shape("cylinder", (0.015, 0.004), BOTTLE_MOUTH, WHITE),
    ]


def _create_liquid(container: Container, position: Vector, colour: Vector, fraction: float) -> Shape:
    """Return the liquid in `container`, which is transparent at `fraction` 0 and at 80% of its height at 1."""
    level = 0.1 + 0.7 * fraction
    radius = container.base_radius + (container.rim_radius - container.base_radius) * level - 0.003
    surface_height = container.height * level
    # In a flared container, a cylinder of the full depth would intersect the wall.
    half_depth = 0.001 if radius > container.base_radius else surface_height / 2
    centre = np.add(position, (0, 0, surface_height - half_depth))
    return Shape("cylinder", (radius, half_depth), centre, (*colour, min(1, 30 * fraction)))


def _create_puddle(position: Vector, colour: Vector, fraction: float) -> list[Shape]:
    spread = fraction**0.5
    size = (0.001 + 0.036 * spread, 0.001)
    centres = np.add(position, spread * np.array(((0, 0, 0), (0.03, -0.015, 0), (-0.005, -0.03, 0))))
    return [Shape("cylinder", size, centre, (*colour, min(1, 30 * fraction))) for centre in centres]
