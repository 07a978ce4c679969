"""Actions that move an item, in a layout that also has a second item and a second container as distractors."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..shapes import Float64Array, Pose, Shape, Subject, create_rotation, transform_shapes
from .action import Action, sample_element
from .props import (
    CONTAINER_NOUNS,
    ITEM_NOUNS,
    Container,
    Item,
    create_shadow,
    sample_container,
    sample_distinct_nouns,
    sample_item,
)
from .trajectory import Trajectory

ITEM_SHADOW_RADIUS = 0.036


@dataclass(frozen=True)
class Layout:
    """The props on the table, and the item's resting positions outside and inside `container`."""

    item: Item
    container: Container
    distractor_item: Item
    distractor_container: Container
    outside_position: Float64Array
    inside_position: Float64Array
    static_shapes: list[Shape]
    """The shapes of `container`, then those of the distractors."""


def sample_put(rng: Generator, is_success: bool) -> Action:
    """Return "put the X in the Y". A near miss puts X beside Y, puts X back, or grasps nothing."""
    layout = _sample_layout(rng)
    variant = "success" if is_success else sample_element(rng, ("put_back", "beside", "beside", "empty_grasp"))
    path = Trajectory(layout.outside_position)
    arc_height = layout.container.height + rng.uniform(0.04, 0.08)
    if variant == "put_back":
        _add_lift_and_return(rng, path, rng.uniform(0.06, 0.12))
    elif variant == "beside":
        path.add_move(_sample_adjacent_position(rng, layout), 0, 1, arc_height)
    else:
        path.add_move(layout.inside_position, 0, 1, arc_height)
    wrong_instructions = [
        _format_take_instruction(layout.item, layout.container),
        format_put_instruction(layout.distractor_item, layout.container),
        format_put_instruction(layout.item, layout.distractor_container),
    ]
    subject = _create_subject(layout, path, is_grasped=variant != "empty_grasp")
    instruction = format_put_instruction(layout.item, layout.container)
    return Action(instruction, wrong_instructions, subject, rng.uniform(1.3, 2.4), 0.55, 1)


def sample_take(rng: Generator, is_success: bool) -> Action:
    """Return "take the X out of the Y". A near miss lifts X by at most 4 cm and puts it back, or grasps nothing."""
    layout = _sample_layout(rng)
    variant = "success" if is_success else sample_element(rng, ("put_back", "empty_grasp"))
    path = Trajectory(layout.inside_position)
    if variant == "put_back":
        _add_lift_and_return(rng, path, rng.uniform(0.025, 0.04))
    else:
        path.add_move(layout.outside_position, 0, 1, layout.container.height + rng.uniform(0.04, 0.08))
    wrong_instructions = [
        format_put_instruction(layout.item, layout.container),
        _format_take_instruction(layout.distractor_item, layout.container),
        format_put_instruction(layout.item, layout.distractor_container),
    ]
    subject = _create_subject(layout, path, is_grasped=variant != "empty_grasp")
    instruction = _format_take_instruction(layout.item, layout.container)
    return Action(instruction, wrong_instructions, subject, rng.uniform(1.3, 2.4), 0.15, 0.7)


def sample_pick(rng: Generator, is_success: bool) -> Action:
    """Return "pick up the X". A near miss pushes X along the table, or grasps nothing."""
    layout = _sample_layout(rng)
    variant = "success" if is_success else sample_element(rng, ("push", "empty_grasp", "empty_grasp"))
    path = Trajectory(layout.outside_position)
    if variant == "push":
        displacement = rng.uniform((-0.03, 0.01, 0), (0.03, 0.04, 0))
    else:
        displacement = rng.uniform((-0.02, -0.05, 0.14), (0.02, 0, 0.19)) - layout.outside_position * (0.6, 0, 0)
    path.add_move(layout.outside_position + displacement, 0, 1)
    wrong_instructions = [
        f"pick up the {layout.distractor_item.name}",
        f"pick up the {layout.container.name}",
        format_put_instruction(layout.item, layout.container),
    ]
    subject = _create_subject(layout, path, is_grasped=variant != "empty_grasp")
    # Some empty hands also stay in view, so that a visible hand does not imply a success.
    has_release = not is_success and (variant == "push" or rng.random() < 0.6)
    instruction = f"pick up the {layout.item.name}"
    return Action(instruction, wrong_instructions, subject, rng.uniform(0.9, 1.5), 0.1, 0.7, has_release)


def format_put_instruction(item: Item, container: Container) -> str:
    """Return the instruction to put `item` in or on `container`."""
    preposition = "on" if container.is_flat else "in"
    return f"put the {item.name} {preposition} the {container.name}"


def _format_take_instruction(item: Item, container: Container) -> str:
    preposition = "off" if container.is_flat else "out of"
    return f"take the {item.name} {preposition} the {container.name}"


def _sample_layout(rng: Generator) -> Layout:
    item, distractor_item = (sample_item(rng, noun) for noun in sample_distinct_nouns(rng, ITEM_NOUNS))
    container, distractor_container = (
        sample_container(rng, noun) for noun in sample_distinct_nouns(rng, CONTAINER_NOUNS)
    )
    mirror = np.array((rng.choice((-1, 1)), 1, 1))
    outside_position = rng.uniform((0.14, -0.13, 0), (0.2, -0.06, 0)) * mirror
    container_position = rng.uniform((-0.15, -0.06, 0), (-0.1, 0.02, 0)) * mirror
    distractor_item_position = rng.uniform((0, 0.13, 0), (0.02, 0.19, 0)) * mirror
    distractor_container_position = rng.uniform((0.2, 0.12, 0), (0.24, 0.17, 0)) * mirror
    static_shapes = [
        *transform_shapes(container.shapes, container_position),
        *transform_shapes(distractor_item.shapes, distractor_item_position),
        *transform_shapes(distractor_container.shapes, distractor_container_position),
        create_shadow(container_position, 0.85 * container.rim_radius),
        create_shadow(distractor_item_position, ITEM_SHADOW_RADIUS),
        create_shadow(distractor_container_position, 0.85 * distractor_container.rim_radius),
    ]
    inside_position = container_position + rng.uniform((-0.01, -0.01, 0.008), (0.01, 0.015, 0.008))
    return Layout(
        item, container, distractor_item, distractor_container, outside_position, inside_position, static_shapes
    )


def _sample_adjacent_position(rng: Generator, layout: Layout) -> Float64Array:
    """Return a position on the table beside the container, on the side that faces the camera."""
    distance = layout.container.rim_radius + layout.item.radius + rng.uniform(0.015, 0.03)
    angle = np.sign(layout.outside_position[0]) * rng.uniform(0.3, 1.3)
    return np.asarray(layout.inside_position * (1, 1, 0) + create_rotation("z", angle) @ (0, -distance, 0))


def _add_lift_and_return(rng: Generator, path: Trajectory, lift_height: float) -> None:
    position = path.compute_position(0)
    path.add_move(position + lift_height * rng.uniform((-0.5, -0.2, 1), (0.5, 0.3, 1)), 0, 0.45)
    path.add_move(position + rng.uniform((-0.01, -0.01, 0), (0.01, 0.01, 0)), 0.55, 1)


def _create_subject(layout: Layout, path: Trajectory, is_grasped: bool) -> Subject:
    """Return a subject whose hand follows `path`. The item follows it too only if `is_grasped`."""
    item = layout.item
    grip_offset = np.array((0.008, -0.008, 0.6 * item.height) if is_grasped else (0.045, -0.04, item.height + 0.015))

    def compute_pose(progress: float) -> Pose:
        item_position = path.compute_position(progress if is_grasped else 0)
        context_shapes = [*layout.static_shapes, create_shadow(item_position, ITEM_SHADOW_RADIUS)]
        grip_position = path.compute_position(progress) + grip_offset
        return Pose(transform_shapes(item.shapes, item_position), context_shapes, grip_position, hand_roll=0.65)

    return Subject(compute_pose, (0, -0.02, 0.05), 0.21, (35, 58))
