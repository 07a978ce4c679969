"""Routines: sequences of changes to several subjects in one room. Each step is rendered as a few still images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from .random_scenes import SUBJECT_SAMPLERS, sample_motion, sample_room, sample_scene
from .renderer import render_frames
from .scene import Motion, Scene
from .shapes import Float64Array, Shape, Subject, sample_clutter, sample_material, transform_shapes

SUBJECT_COUNT = 3
MAX_STEP_COUNT = 6
STILLS_PER_STEP = 4
COUNTER_HEIGHT = 0.75
FLOOR_SUBJECT_HALF_WIDTH = 0.85
INVERSE_VERBS = {"open": "close", "fill": "empty", "switch on": "switch off"}
INVERSE_WATCHES = {
    watch: watch.replace(verb, inverse_verb)
    for watch in SUBJECT_SAMPLERS
    for verb, inverse_verb in INVERSE_VERBS.items()
    if watch.startswith(verb)
}
# The watches that take their subject from amount 0 to amount 1.
FORWARD_WATCHES = [watch for watch in SUBJECT_SAMPLERS if watch not in INVERSE_WATCHES.values()]


class RoutineStep(NamedTuple):
    """One change of a routine. Offsets are in seconds from the routine's start."""

    change: str
    start_offset: float
    end_offset: float
    scene: Scene
    """At one frame per second, it has one frame before the change, two during it, and one after it."""


def write_routines(directory: Path, count: int, width: int, height: int) -> None:
    """Write `count` files, from 0.npz on, each with one routine's `changes`, `starts`, `ends` and `stills`."""
    for index in range(count):
        changes, start_offsets, end_offsets, scenes = zip(*sample_routine(np.random.default_rng(index)), strict=True)
        stills = [[image for image, _ in render_frames(scene, width, height, fps=1)] for scene in scenes]
        np.savez(directory / str(index), changes=changes, starts=start_offsets, ends=end_offsets, stills=stills)


def sample_routine(rng: Generator) -> Iterator[RoutineStep]:
    """Yield `MAX_STEP_COUNT` steps, or fewer if no subject can change any more."""
    watches = [str(watch) for watch in rng.choice(FORWARD_WATCHES, SUBJECT_COUNT, replace=False)]
    seeds = rng.integers(2**31, size=SUBJECT_COUNT)
    scenes = [
        sample_scene(np.random.default_rng(seed), watch, "change") for seed, watch in zip(seeds, watches, strict=True)
    ]
    room, positions = _sample_layout(rng, [scene.subject for scene in scenes])
    amounts = [1.0 if watch in INVERSE_WATCHES and rng.random() < 0.25 else 0.0 for watch in watches]
    arm = next((scene.arm for scene in scenes if scene.arm), None)
    elapsed_seconds = 0.0
    subject_index: int | None = None
    for _ in range(MAX_STEP_COUNT):
        weights = _compute_subject_weights(watches, amounts, subject_index)
        if not weights.any():
            return
        subject_index = int(rng.choice(SUBJECT_COUNT, p=weights / weights.sum()))
        scene = scenes[subject_index]
        watch = watches[subject_index]
        initial_amount = amounts[subject_index]
        change = INVERSE_WATCHES[watch] if initial_amount else watch
        amounts[subject_index] = 1 - initial_amount
        surroundings = list(room)
        for index in range(SUBJECT_COUNT):
            if index != subject_index:
                pose = scenes[index].subject.compute_pose(amounts[index])
                surroundings += transform_shapes(pose.changing_shapes + pose.context_shapes, positions[index])
        timing = sample_motion(rng, change, "change")
        yaw = scene.camera.yaw + rng.normal(0, 0.1)
        step_scene = replace(
            scenes[0],
            # The same seed gives the same subject, with the tool that `change` needs.
            subject=SUBJECT_SAMPLERS[change](np.random.default_rng(seeds[subject_index])),
            room=transform_shapes(surroundings, -positions[subject_index]),
            motion=Motion(
                0.5, STILLS_PER_STEP - 1.5, initial_amount, 1 - initial_amount, reach_seconds=0.3, hold_seconds=0.1
            ),
            camera=replace(scene.camera, yaw=yaw, sway_phase=rng.uniform(0, 2 * np.pi)),
            arm=arm if scene.arm else None,
            duration_seconds=STILLS_PER_STEP,
        )
        start_offset = round(elapsed_seconds + timing.start_offset, 2)
        end_offset = round(elapsed_seconds + timing.end_offset, 2)
        yield RoutineStep(change, start_offset, end_offset, step_scene)
        elapsed_seconds += timing.end_offset + timing.hold_seconds


def _sample_layout(rng: Generator, subjects: Sequence[Subject]) -> tuple[list[Shape], Float64Array]:
    """Return a room for `subjects` in a row along the x axis, and the position of each subject."""
    half_widths = np.array(
        [FLOOR_SUBJECT_HALF_WIDTH if subject.is_on_floor else subject.radius + 0.15 for subject in subjects]
    )
    heights = [0 if subject.is_on_floor else COUNTER_HEIGHT for subject in subjects]
    positions = np.c_[2 * half_widths.cumsum() - half_widths - half_widths.sum(), np.zeros(len(subjects)), heights]
    floor, wall, *_ = sample_room(rng, replace(subjects[0], is_on_floor=True))
    room = [floor, wall]
    colour, texture = sample_material(rng)
    for subject, position, half_width in zip(subjects, positions, half_widths, strict=True):
        if not subject.is_on_floor:
            counter = Shape("box", (half_width, 0.5, 0.02), (0, 0.1, -0.02), colour, texture)
            clutter = sample_clutter(rng, [(half_width - 0.04, 0.2, 0)], 0.05)
            room += transform_shapes([counter, *clutter], position)
    return room, positions


def _compute_subject_weights(watches: Sequence[str], amounts: Sequence[float], last_index: int | None) -> Float64Array:
    """Return each subject's relative probability of changing next, which is 0 after an irreversible change."""
    can_change = [watch in INVERSE_WATCHES or amount == 0 for watch, amount in zip(watches, amounts, strict=True)]
    weights = np.array(can_change, np.float64)
    if last_index is not None:
        # A subject that was just opened is likely to be closed next. One that was just closed is unlikely to change.
        weights[last_index] *= 3 if amounts[last_index] else 0.3
    return weights
