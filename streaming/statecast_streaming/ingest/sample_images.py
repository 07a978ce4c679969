"""Converts a decoded frame to the images of a sample: the encoder's input, and a JPEG for the verifier."""

import io
from typing import NamedTuple

from av import VideoFrame
from PIL import Image

from statecast_engines.engine import Array
from statecast_engines.pictures import Layouts
from statecast_streaming.ingest.scaling import LongSidePolicy, Scaler

MAX_JPEG_SIDE_PIXELS = 448
JPEG_QUALITY = 85


class SampleImages(NamedTuple):
    """The fields of a `Sample` that hold pixels."""

    image: Array
    jpeg: bytes


class SampleScaler:
    """Converts the frames of one source. `pixel_aspect` is the displayed width of a pixel over its height."""

    def __init__(self, layouts: Layouts, pixel_aspect: float = 1, *, includes_jpeg: bool = False) -> None:
        self._image_scaler = Scaler(layouts, pixel_aspect)
        self._jpeg_encoder = _JpegEncoder(pixel_aspect) if includes_jpeg else None

    def convert_frame(self, frame: VideoFrame, rotation: int = 0) -> SampleImages:
        """Return `frame` upright, and then rotated clockwise by `rotation` degrees."""
        jpeg = self._jpeg_encoder.encode_frame(frame, rotation) if self._jpeg_encoder else b""
        return SampleImages(self._image_scaler.convert_frame(frame, rotation), jpeg)


class _JpegEncoder:
    """Encodes one source's whole frames at their displayed aspect ratio."""

    def __init__(self, pixel_aspect: float) -> None:
        self._pixel_aspect = pixel_aspect
        self._size_policy = LongSidePolicy(MAX_JPEG_SIDE_PIXELS)
        self._scaler = Scaler(self._size_policy, pixel_aspect)

    def encode_frame(self, frame: VideoFrame, rotation: int) -> bytes:
        """Return `frame` upright, and then rotated clockwise by `rotation` degrees. No axis is upscaled."""
        displayed_width = frame.width * min(self._pixel_aspect, 1)
        displayed_height = frame.height / max(self._pixel_aspect, 1)
        self._size_policy.long_side = min(max(displayed_width, displayed_height), MAX_JPEG_SIDE_PIXELS)
        buffer = io.BytesIO()
        Image.fromarray(self._scaler.convert_frame(frame, rotation)).save(buffer, "JPEG", quality=JPEG_QUALITY)
        return buffer.getvalue()
