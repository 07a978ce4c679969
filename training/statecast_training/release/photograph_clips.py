"""Composites cutting clips from Chop & Learn's green-screen photographs and real head-camera video."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np

from statecast_engines.engine import Array
from statecast_training.release.rendering.video import write_video

FRAME_WIDTH = 320
FRAME_HEIGHT = 180
FRAME_RATE_HZ = 4
DURATION_SECONDS = 6
CHANGE_START_SECONDS = 1.5
CHANGE_END_SECONDS = 4.25
VERBS_BY_CUT_STYLE = {"round_slices": "slice", "half_round_slices": "slice", "small_cut": "chop", "large_cut": "cut"}


def write_cutting_clips(
    photograph_directory: Path, background_paths: Sequence[Path], output_directory: Path
) -> Iterator[dict[str, object]]:
    """Write two clips for each kind of produce, and yield their rows for labels.csv.

    In each clip, a wipe from left to right replaces the whole item with a cut one.
    """
    rng = np.random.default_rng(0)
    for whole_path in sorted((photograph_directory / "whole").glob("*_[03].jpg")):
        noun = whole_path.stem.partition("_")[0]
        cut_paths = [
            path
            for style in VERBS_BY_CUT_STYLE
            for path in sorted((photograph_directory / style).glob(f"{noun}_*.jpg"))
        ]
        cut_path = cut_paths[rng.integers(len(cut_paths))]
        size = int(rng.integers(60, 110))
        left = int(rng.integers(20, FRAME_WIDTH - size - 10))
        top = int(rng.integers(20, FRAME_HEIGHT - size - 10))
        images = _read_background_images(background_paths[int(rng.integers(len(background_paths)))])
        _draw_wipe([image[top : top + size, left : left + size] for image in images], whole_path, cut_path)
        clip_path = output_directory / f"{whole_path.stem}.mp4"
        write_video(clip_path, images, FRAME_RATE_HZ)
        yield {
            "file": clip_path,
            "watch": f"{VERBS_BY_CUT_STYLE[cut_path.parent.name]} {noun.replace('bellpepper', 'bell pepper')}",
            "kind": "change",
            "starts": CHANGE_START_SECONDS,
            "ends": CHANGE_END_SECONDS,
            "left": left / FRAME_WIDTH,
            "top": top / FRAME_HEIGHT,
            "right": (left + size) / FRAME_WIDTH,
            "bottom": (top + size) / FRAME_HEIGHT,
            "place": f"photograph-{noun}",
        }


def _read_background_images(video_path: Path) -> list[Array]:
    """Return one clip's number of frames, evenly spaced over the first half of the video."""
    with av.open(video_path) as container:
        frames = container.decode(video=0)
        images = [frame.to_ndarray(width=FRAME_WIDTH, height=FRAME_HEIGHT, format="rgb24") for frame in frames]
    return [images[int(index)] for index in np.linspace(0, len(images) / 2, FRAME_RATE_HZ * DURATION_SECONDS)]


def _draw_wipe(regions: Sequence[Array], whole_path: Path, cut_path: Path) -> None:
    """Draw the item into a square region of each frame, in place."""
    size = len(regions[0])
    whole_pixels, whole_mask = _extract_foreground(whole_path, size)
    cut_pixels, cut_mask = _extract_foreground(cut_path, size)
    for index, region in enumerate(regions):
        elapsed_seconds = index / FRAME_RATE_HZ - CHANGE_START_SECONDS
        cut_width = size * elapsed_seconds / (CHANGE_END_SECONDS - CHANGE_START_SECONDS)
        is_cut = (np.arange(size) < cut_width)[None, :, None]
        np.copyto(region, np.where(is_cut, cut_pixels, whole_pixels), where=np.where(is_cut, cut_mask, whole_mask))


def _extract_foreground(photograph_path: Path, size: int) -> tuple[Array, Array]:
    """Return the photograph's centre, `size` pixels square, and a mask that is false on the green screen."""
    with av.open(photograph_path) as container:
        pixels = next(container.decode(video=0)).to_ndarray(width=2 * size, height=2 * size, format="rgb24")
    centre = pixels[size // 2 : size // 2 + size, size // 2 : size // 2 + size]
    red, green, blue = np.moveaxis(centre.astype(int), -1, 0)
    is_green_screen = (green > red + 25) & (blue > red)
    return centre, ~is_green_screen[..., None]
