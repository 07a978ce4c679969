"""Wiping a stain off the table with a sponge or a cloth."""

import numpy as np
from numpy.random import Generator

from ..shapes import Pose, Shape, Subject, transform_shapes
from .action import Action, sample_element
from .pick_and_place import format_put_instruction
from .props import CONTAINER_NOUNS, PRODUCE_NOUNS, sample_container, sample_item
from .trajectory import Trajectory

STAIN_COLOURS = ((0.16, 0.08, 0.03), (0.62, 0.04, 0.04), (0.35, 0.03, 0.2), (0.12, 0.3, 0.08), (0.1, 0.15, 0.5))
STAIN_HALF_LENGTH = 0.08
SPOT_COUNT = 16
# A spot fades out while the tool's centre covers this distance towards it, in metres.
FADE_DISTANCE = 0.025
WIPE_START_PROGRESS = 0.15
WIPE_END_PROGRESS = 0.85


def sample_wipe(rng: Generator, is_success: bool) -> Action:
    """Return a wipe from right to left. A near miss wipes beside the stain, or stops at or before its middle."""
    tool = sample_item(rng, sample_element(rng, ("sponge", "cloth")))
    container = sample_container(rng, sample_element(rng, CONTAINER_NOUNS))
    distractor = sample_item(rng, sample_element(rng, PRODUCE_NOUNS))
    static_shapes = transform_shapes(container.shapes, rng.uniform((-0.22, 0.17, 0), (-0.05, 0.19, 0)))
    static_shapes += transform_shapes(distractor.shapes, rng.uniform((0.13, 0.14, 0), (0.22, 0.2, 0)))
    colour = sample_element(rng, STAIN_COLOURS)
    spot_xs = np.linspace(-STAIN_HALF_LENGTH, STAIN_HALF_LENGTH, SPOT_COUNT)
    spot_ys = rng.uniform(-0.035, 0.035, SPOT_COUNT)
    spot_radii = rng.uniform(0.007, 0.028, SPOT_COUNT)

    variant = "success" if is_success else sample_element(rng, ("beside", "half"))
    stroke_y = -0.14 if variant == "beside" else 0
    start_x = STAIN_HALF_LENGTH + FADE_DISTANCE
    end_x = rng.uniform(0, 0.025) if variant == "half" else -STAIN_HALF_LENGTH
    stroke_count = int(rng.integers(4, 7))
    path = Trajectory(rng.uniform((0.18, -0.1, 0), (0.21, 0, 0)))
    path.add_move((start_x, stroke_y, 0), 0, WIPE_START_PROGRESS)
    stroke_progresses = np.linspace(WIPE_START_PROGRESS, WIPE_END_PROGRESS, stroke_count + 1)
    stroke_xs = np.linspace(start_x, end_x, stroke_count + 1)
    for index in range(1, stroke_count + 1):
        y = stroke_y + (-1) ** index * rng.uniform(0.025, 0.045)
        path.add_move((stroke_xs[index], y, 0), stroke_progresses[index - 1], stroke_progresses[index])
    path.add_move(rng.uniform((0.06, -0.15, 0), (0.16, -0.12, 0)), WIPE_END_PROGRESS, 1, arc_height=0.02)

    def compute_pose(progress: float) -> Pose:
        wiped_x = np.inf if variant == "beside" else path.compute_position(min(progress, WIPE_END_PROGRESS))[0]
        opacities = np.clip((wiped_x - spot_xs) / FADE_DISTANCE, 0, 1)
        spots = [
            Shape("cylinder", (radius, 0.0004), (x, y, 0.0004), (*colour, 0.9 * opacity))
            for x, y, radius, opacity in zip(spot_xs, spot_ys, spot_radii, opacities, strict=True)
        ]
        position = path.compute_position(progress)
        context_shapes = transform_shapes(tool.shapes, position) + static_shapes
        return Pose(spots, context_shapes, position + (-0.005, 0.012, tool.height - 0.005))

    instructions = ("wipe the table", "wipe up the spill", f"wipe the stain off the table with the {tool.name}")
    wrong_instructions = [
        f"wipe the {container.name}",
        format_put_instruction(tool, container),
        f"pick up the {distractor.name}",
    ]
    subject = Subject(compute_pose, (0.03, -0.02, 0.02), 0.19, (40, 62))
    instruction = sample_element(rng, instructions)
    return Action(instruction, wrong_instructions, subject, rng.uniform(2.6, 3.5), 0.5, WIPE_END_PROGRESS)
