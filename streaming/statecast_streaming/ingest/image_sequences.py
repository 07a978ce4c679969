"""Reads numbered image files as a video: a directory of frames, or a pattern such as `frame_%06d.jpg`."""

import logging
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from os import PathLike
from pathlib import Path
from typing import Self

import av

from statecast_engines.pictures import Layouts
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bag_files import is_bag
from statecast_streaming.ingest.decoding import decode_image_file
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.sampling import Sample, Sampler
from statecast_streaming.ingest.skipped_frames import SkippedFrames
from statecast_streaming.ingest.urls import format_source_name

IMAGE_SUFFIXES = frozenset((".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"))
MIN_FPS = 0.01
MAX_FPS = 1000
NUMBER_PATTERN = re.compile(r"([0-9]+)")
# A file name in the syntax of printf and FFmpeg: one `%d` or `%0Nd`, and `%%` for a percent sign.
NAME_PATTERN = re.compile(r"(?P<prefix>(?:[^%]|%%)*)%(?P<width>[0-9]{0,2})d(?P<suffix>(?:[^%]|%%)*)")
UNUSED_FPS_WARNING = "--fps has no effect on %s: it applies only to a directory of frames or a pattern"

log = logging.getLogger(__name__)


class PathWithFps(Path):
    """A path that carries `--fps` to wherever it is read. Derived paths, such as a table's files, carry it too."""

    def __init__(self, *segments: str | PathLike[str], fps: float) -> None:
        super().__init__(*segments)
        self.fps = fps

    def with_segments(self, *segments: str | PathLike[str]) -> Self:
        """Return the path of `segments` with the same `fps`. pathlib creates every derived path with this."""
        return type(self)(*segments, fps=self.fps)

    def __reduce__(self) -> tuple[Callable[[str], Self], tuple[str]]:
        return partial(type(self), fps=self.fps), (str(self),)


def attach_fps(path: Path, fps: float | None) -> Path:
    """Return `path` with the frame rate of any image sequence that is reached through it. None attaches nothing."""
    if fps is None:
        return path
    if not MIN_FPS <= fps <= MAX_FPS:
        raise InvalidInput(f"--fps is from {MIN_FPS} to {MAX_FPS} frames a second; got {fps:g}")
    return PathWithFps(path, fps=fps)


def warn_if_fps_unused(paths: Iterable[Path]) -> None:
    """Log one warning if any of `paths` has an attached frame rate, but is no image sequence."""
    timed_paths = [
        path for path in dict.fromkeys(paths) if isinstance(path, PathWithFps) and not is_image_sequence(path)
    ]
    if timed_paths:
        name = format_source_name(timed_paths[0])
        others = f" or on {len(timed_paths) - 1} more" if timed_paths[1:] else ""
        log.warning(UNUSED_FPS_WARNING, name + others)


def check_frame_rates(paths: Sequence[Path]) -> None:
    """Before any work starts, raise `InvalidInput` for a sequence that cannot be opened, and warn of an unused rate."""
    for path in filter(is_image_sequence, dict.fromkeys(paths)):
        ImageSequence(path)
    warn_if_fps_unused(paths)


def is_image_sequence(path: Path) -> bool:
    """Return whether `path` is a directory with a numbered image in it, or a pattern that is not a file's own name."""
    if path.is_dir():
        return not is_bag(path) and any(map(_get_numbers, _iterate_images(path)))
    return path.suffix.lower() in IMAGE_SUFFIXES and bool(NAME_PATTERN.fullmatch(path.name)) and not path.exists()


def list_frame_paths(path: Path) -> list[Path]:
    """Return the images of the sequence `path` in natural order. Raises `InvalidInput` unless they are one sequence."""
    try:
        frame_paths = list(filter(_get_numbers, _iterate_images(path))) if path.is_dir() else _expand_pattern(path)
    except OSError as error:
        raise InvalidInput(f"cannot list the images of {path}: {error.strerror}") from error
    if not frame_paths:
        raise InvalidInput(f"no image matches {path}")
    frame_paths.sort(key=lambda frame_path: (_get_numbers(frame_path), frame_path.name))
    if conflict := _find_conflict(frame_paths):
        raise InvalidInput(
            f"{path} holds more than one image sequence, with {conflict[0].name} and {conflict[1].name}; "
            "select one with a pattern such as frame_%06d.jpg"
        )
    return frame_paths


class ImageSequence:
    """The frames at `path`, to which `attach_fps` has given a rate. Raises `InvalidInput` if it has none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._frame_paths = list_frame_paths(path)
        if not isinstance(path, PathWithFps):
            raise InvalidInput(f"{path} is an image sequence, which has no timestamps; give its frame rate with --fps")
        self.fps = path.fps
        self._frame_indexes = _compute_frame_indexes(self._frame_paths)
        self.offsets = [frame_index / self.fps for frame_index in self._frame_indexes]
        """Each image's offset in seconds."""
        self.duration_seconds = (self._frame_indexes[-1] + 1) / self.fps
        self.skipped_frames = SkippedFrames(str(path))

    def read_samples(
        self,
        layouts: Layouts,
        rate: float,
        start_offset: float = 0,
        end_offset: float = math.inf,
        *,
        includes_jpeg: bool = False,
        includes_last_frame: bool = False,
    ) -> Iterator[Sample]:
        """Yield `rate` samples a second from `start_offset` until `end_offset`. Raises `InvalidInput` if there is none.

        Offsets count from the sequence's first image. An unreadable image is replaced by the next one. With
        `includes_last_frame`, the sequence's last image is a sample even if it is not due.
        """
        sampler = Sampler(rate, origin=start_offset)
        scaler = SampleScaler(layouts, includes_jpeg=includes_jpeg)
        last_offset = self.offsets[-1] if includes_last_frame else None
        has_sample = False
        for offset, frame in self.decode_frames(lambda time: sampler.is_due(time) or time == last_offset, end_offset):
            has_sample = True
            yield sampler.create_sample(offset, scaler.convert_frame(frame))._replace(offset=round(offset, 6))
        if not has_sample:
            cause = self.skipped_frames.first_cause or f"it lasts {self.duration_seconds:g} s"
            raise InvalidInput(f"{self._path} has no readable frame from {start_offset:g} s on: {cause}")

    def decode_frames(
        self, is_due: Callable[[float], bool], end_offset: float = math.inf
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield the offset in seconds and the frame of each image before `end_offset` for which `is_due(offset)`.

        No other image is opened. One that cannot be read is counted in `skipped_frames`.
        """
        self._warn_of_gaps()
        for offset, frame_path in zip(self.offsets, self._frame_paths, strict=True):
            if offset >= end_offset:
                return
            if not is_due(offset):
                continue
            try:
                frame = decode_image_file(frame_path)
            except InvalidInput as error:
                self.skipped_frames.add_frame(offset, f"{frame_path.name}: {error}")
            else:
                self.skipped_frames.end_range()
                yield offset, frame

    def _warn_of_gaps(self) -> None:
        if missing_count := self._frame_indexes[-1] + 1 - len(self._frame_paths):
            position = next(position for position, index in enumerate(self._frame_indexes) if index != position)
            name = self._frame_paths[position - 1].name
            log.warning("%s: the numbering lacks %d frames, the first after %s", self._path, missing_count, name)


def _iterate_images(directory: Path) -> Iterator[Path]:
    """Yield the paths that are named as images, except hidden ones, which hold operating system metadata."""
    return (path for path in directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != ".")


def _expand_pattern(pattern: Path) -> list[Path]:
    """Return the images whose stem matches the stem of `pattern`, and whose suffix is its suffix in any case."""
    parts = NAME_PATTERN.fullmatch(pattern.stem)
    assert parts
    prefix, suffix = (re.escape(parts[name].replace("%%", "%")) for name in ("prefix", "suffix"))
    stem_pattern = re.compile(f"{prefix}[0-9]{{{int(parts['width'] or 1)},}}{suffix}")
    return [
        path
        for path in _iterate_images(pattern.parent)
        if stem_pattern.fullmatch(path.stem) and path.suffix.lower() == pattern.suffix.lower()
    ]


def _get_numbers(path: Path) -> list[int]:
    return [int(digits) for digits in NUMBER_PATTERN.findall(path.stem)]


def _find_conflict(frame_paths: Sequence[Path]) -> tuple[Path, Path] | None:
    """Return two of the sorted `frame_paths` that belong to different sequences, such as two cameras, if any do."""
    for earlier_path, later_path in pairwise(frame_paths):
        has_same_text = NUMBER_PATTERN.sub("0", earlier_path.stem) == NUMBER_PATTERN.sub("0", later_path.stem)
        if not has_same_text or _get_numbers(earlier_path) == _get_numbers(later_path):
            return earlier_path, later_path
    # In cam0_0001, cam0_0002, cam1_0001 and so on, the last number restarts. In a date and time it only wraps around.
    runs: dict[tuple[int, ...], list[Path]] = defaultdict(list)
    for path in frame_paths:
        runs[tuple(_get_numbers(path)[:-1])].append(path)
    first_paths = [paths[0] for paths in runs.values() if len(paths) > 1]
    if len(first_paths) > 1 and len({_get_numbers(path)[-1] for path in first_paths}) == 1:
        return first_paths[0], first_paths[1]
    return None


def _compute_frame_indexes(frame_paths: Sequence[Path]) -> list[int]:
    """Return each image's index in the video. If only one number in the names varies, a gap in it stays a gap.

    The median step of that number is one frame, so it may count in any unit, such as nanoseconds.
    """
    varying_columns = [column for column in zip(*map(_get_numbers, frame_paths), strict=True) if len(set(column)) > 1]
    if len(varying_columns) != 1:
        return list(range(len(frame_paths)))
    steps = [later - earlier for earlier, later in pairwise(varying_columns[0])]
    frame_step = statistics.median_low(steps)
    return list(accumulate((max(1, round(step / frame_step)) for step in steps), initial=0))
