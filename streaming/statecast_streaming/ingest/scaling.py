"""Converts decoded frames to upright RGB images of a requested size."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

from statecast_engines.engine import Array
from statecast_streaming.errors import InvalidInput

# PQ and HLG.
HDR_TRANSFER_FUNCTIONS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# Values of `matrix_coefficients` (ITU-T H.273) that swscale converts. It rejects the rest, such as YCgCo and ICtCp.
SUPPORTED_COLOR_MATRICES = frozenset((0, 1, 2, 4, 5, 6, 7, 9))
UNSPECIFIED_COLOR_MATRIX = 2


class SizePolicy(Protocol):
    """Chooses the size of a converted image. An encoder's `Layouts` is one implementation."""

    def select_image_size(self, aspect_ratio: float) -> tuple[int, int]:
        """Return the width and height in pixels for an image whose displayed width over height is `aspect_ratio`."""


@dataclass
class LongSidePolicy:
    """The `SizePolicy` that keeps the aspect ratio, and makes the longer side `long_side` pixels."""

    long_side: float

    def select_image_size(self, aspect_ratio: float) -> tuple[int, int]:
        """Return the width and height in pixels. Each is at least 1."""
        width = self.long_side * min(1, aspect_ratio)
        height = self.long_side * min(1, 1 / aspect_ratio)
        return max(round(width), 1), max(round(height), 1)


class _Orientation(NamedTuple):
    is_mirrored: bool
    quarter_turn_count: int
    """Anticlockwise, and applied after mirroring."""


class Scaler:
    """Converts the frames of one source. `pixel_aspect` is the displayed width of a pixel over its height."""

    def __init__(self, size_policy: SizePolicy, pixel_aspect: float = 1) -> None:
        self._size_policy = size_policy
        self._pixel_aspect = pixel_aspect
        # Creating a reformatter for each frame is slow and inflates the heap.
        self._reformatter = VideoReformatter()

    def convert_frame(self, frame: VideoFrame, rotation: int = 0) -> Array:
        """Return RGB as a player shows `frame` on an SDR screen, then rotated clockwise by `rotation` degrees."""
        clear_unsupported_color_matrix(frame)
        orientation = _read_orientation(frame)
        quarter_turn_count = (orientation.quarter_turn_count - rotation // 90) % 4
        aspect_ratio = self._pixel_aspect * frame.width / frame.height
        if quarter_turn_count % 2:
            height, width = self._size_policy.select_image_size(1 / aspect_ratio)
        else:
            width, height = self._size_policy.select_image_size(aspect_ratio)
        is_hdr = frame.color_trc in HDR_TRANSFER_FUNCTIONS
        pixels = self._reformatter.reformat(
            frame,
            width,
            height,
            "rgb24",
            dst_color_trc=ColorTrc.BT709 if is_hdr else None,
            dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
            threads=1,
        ).to_ndarray()
        if orientation.is_mirrored:
            pixels = pixels[:, ::-1]
        return np.rot90(pixels, quarter_turn_count).copy()


def check_rotation(degrees: int) -> None:
    """Raise `InvalidInput` unless `degrees` is a rotation that `Scaler.convert_frame` supports."""
    if degrees not in (0, 90, 180, 270):
        raise InvalidInput(f"rotation is 0, 90, 180 or 270 degrees clockwise; got {degrees}")


def clear_unsupported_color_matrix(frame: VideoFrame) -> None:
    """Mark `frame` as untagged if it could not otherwise be converted. Such a tag is nearly always a mistake."""
    if frame.colorspace not in SUPPORTED_COLOR_MATRICES:
        frame.colorspace = UNSPECIFIED_COLOR_MATRIX


def _read_orientation(frame: VideoFrame) -> _Orientation:
    # `frame.side_data` makes a reference cycle, which would keep each frame alive until the cycle collector runs.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    display_matrix = side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return _Orientation(is_mirrored=False, quarter_turn_count=0)
    # The 3 x 3 matrix is stored by row. Its upper left 2 x 2 block holds the reflection and the rotation.
    a, b, _, c, d = memoryview(display_matrix).cast("i")[:5]
    determinant = a * d - b * c
    return _Orientation(is_mirrored=determinant < 0, quarter_turn_count=round(math.atan2(c, d) / (math.pi / 2)))
