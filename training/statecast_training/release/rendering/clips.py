"""Writes a directory of training clips with their labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from statecast_streaming.storage.outputs import write_output
from statecast_streaming.storage.tables import format_table

from .random_scenes import SUBJECT_SAMPLERS, sample_scene
from .renderer import Mask, render_frames
from .video import write_video

WIDTH = 320
HEIGHT = 180
FPS = 8
COLUMNS = ("file", "watch", "kind", "starts", "ends", "left", "top", "right", "bottom", "place")
# Watches and kinds are assigned round-robin, not sampled, so that a small set still has every watch, and the kinds
# `change`, `partial` and `stalled` in the ratio 70:15:15.
KIND_CYCLE = ["change", "change", "partial", "change", "change", "stalled"] * 3 + ["change"] * 2


def write_clips(directory: Path, count: int, seed: int) -> None:
    """Render `count` clips into `directory`, then write their labels.csv. Files with the same names are replaced."""
    watches = list(SUBJECT_SAMPLERS)
    rows = []
    for index in range(count):
        watch = watches[index % len(watches)]
        kind = KIND_CYCLE[index % len(KIND_CYCLE)]
        if kind == "partial" and watch.endswith("lamp"):
            kind = "stalled"  # A switch has no intermediate state.
        scene = sample_scene(np.random.default_rng((seed, index)), watch, kind)
        images, masks = zip(*render_frames(scene, WIDTH, HEIGHT, FPS), strict=True)
        file_name = f"{index:03}-{watch.replace(' ', '-')}.mp4"
        write_video(directory / file_name, images, FPS)
        offsets = ("", "") if kind == "stalled" else (scene.motion.start_offset, scene.motion.end_offset)
        rows.append((file_name, watch, kind, *offsets, *_compute_bounding_box(masks), f"rendered-{index}"))
    write_output(directory / "labels.csv", format_table(COLUMNS, rows), overwrite=True)


def _compute_bounding_box(masks: Sequence[Mask]) -> list[float]:
    """Return the left, top, right and bottom of the union of `masks`, as fractions of the frame."""
    _, rows, columns = np.nonzero(np.stack(masks))
    edges = (columns.min() / WIDTH, rows.min() / HEIGHT, (columns.max() + 1) / WIDTH, (rows.max() + 1) / HEIGHT)
    return [round(float(edge), 3) for edge in edges]
