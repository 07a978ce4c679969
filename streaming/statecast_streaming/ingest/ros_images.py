"""Decodes `sensor_msgs/Image` and `sensor_msgs/CompressedImage` messages, from a bag or from `PushFrame`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import av
import numpy as np

from statecast_engines.engine import Array
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.decoding import MAX_PIXEL_COUNT, decode_image, wrap_pixels

# OpenCV's matrix types, such as 8UC3. As in cv_bridge, their channel order is BGR.
MATRIX_TYPE_PATTERN = re.compile(r"(8U|8S|16U|16S|32S|32F|64F)C(\d*)")
MATRIX_DTYPES = {"8U": "u1", "8S": "i1", "16U": "u2", "16S": "i2", "32S": "i4", "32F": "f4", "64F": "f8"}
MATRIX_PIXEL_FORMATS = {1: "gray", 3: "bgr24", 4: "bgra"}
# The first and last markers of JPEG and PNG.
IMAGE_MARKERS = ((b"\xff\xd8", b"\xff\xd9"), (b"\x89PNG", b"IEND\xaeB`\x82"))


class UnsupportedEncodingError(InvalidInput):
    """The message is well formed, but holds depth, or an image in an unknown encoding."""


class _Encoding(NamedTuple):
    pixel_format: str
    """FFmpeg's name for the same layout with 8 bits in each value."""
    dtype: str
    channel_count: int = 1
    row_factor: float = 1
    """For a planar format, the rows of `width` values that all planes take for each row of the image."""
    has_subsampled_columns: bool = False


def _list_named_encodings() -> dict[str, _Encoding]:
    encodings = {
        **dict.fromkeys(("uyvy", "yuv422"), _Encoding("uyvy422", "u1", 2, has_subsampled_columns=True)),
        **dict.fromkeys(("yuyv", "yuv422_yuy2"), _Encoding("yuyv422", "u1", 2, has_subsampled_columns=True)),
        **{name: _Encoding(name, "u1", 1, 1.5, has_subsampled_columns=True) for name in ("nv12", "nv21", "yuv420p")},
        "nv24": _Encoding("nv24", "u1", row_factor=3),
    }
    for bit_count, dtype in ((8, "u1"), (16, "u2")):
        encodings[f"mono{bit_count}"] = _Encoding("gray", dtype)
        for order in ("rgb", "bgr"):
            encodings[f"{order}{bit_count}"] = _Encoding(f"{order}24", dtype, 3)
            encodings[f"{order}a{bit_count}"] = _Encoding(f"{order}a", dtype, 4)
        for pattern in ("rggb", "bggr", "gbrg", "grbg"):
            encodings[f"bayer_{pattern}{bit_count}"] = _Encoding(f"bayer_{pattern}8", dtype)
    return encodings


NAMED_ENCODINGS = _list_named_encodings()


def prepare_decoding(message: Any) -> Callable[[], av.VideoFrame]:
    """Check an image message cheaply, and return a function that decodes it.

    Both raise `InvalidInput` for a message that cannot be read. So a caller can count the unreadable messages of a
    topic while it decodes only those that it needs.
    """
    if hasattr(message, "encoding"):
        encoding = _find_encoding(message)
        return partial(_decode_rows, _get_rows(message, encoding), message.width, message.height, encoding)
    if "compresseddepth" in message.format.lower() or _is_depth(message.format.partition(";")[0]):
        raise _create_depth_error(message.format)
    content = bytes(message.data)
    if not any(content.startswith(first) and content.rstrip(b"\0").endswith(last) for first, last in IMAGE_MARKERS):
        frame = decode_image(content)
        return lambda: frame
    return partial(decode_image, content)


def _is_depth(encoding_name: str) -> bool:
    """REP 118 gives depth as 16UC1 or 32FC1. Other wide single-channel matrices are measurements too."""
    match = MATRIX_TYPE_PATTERN.fullmatch(encoding_name.upper())
    return bool(match and not match[1].startswith("8") and match[2] in ("", "1"))


def _create_depth_error(encoding_name: str) -> UnsupportedEncodingError:
    return UnsupportedEncodingError(f"{encoding_name[:40]!r} is depth, not colour or grey; choose another topic")


def _find_encoding(message: Any) -> _Encoding:
    name = message.encoding
    if not 0 < message.width * message.height <= MAX_PIXEL_COUNT:
        raise InvalidInput(f"an image has 1 to {MAX_PIXEL_COUNT:,} pixels; got {message.width} x {message.height}")
    if encoding := NAMED_ENCODINGS.get(name.lower()):
        return encoding
    if _is_depth(name):
        raise _create_depth_error(name)
    match = MATRIX_TYPE_PATTERN.fullmatch(name.upper())
    if match and (channel_count := int(match[2][:9] or 1)) in MATRIX_PIXEL_FORMATS:
        return _Encoding(MATRIX_PIXEL_FORMATS[channel_count], MATRIX_DTYPES[match[1]], channel_count)
    raise UnsupportedEncodingError(
        f"the encoding {name[:40]!r} is no colour or grey encoding of sensor_msgs/image_encodings"
    )


def _get_rows(message: Any, encoding: _Encoding) -> list[Array]:
    """Return a view of each plane, with the axes (row, value) and with no padding."""
    width = message.width
    height = message.height
    description = f"{width} x {height} of {message.encoding}"
    if (encoding.has_subsampled_columns and width % 2) or (height * encoding.row_factor) % 1:
        raise InvalidInput(f"{description} needs an even size")
    dtype = np.dtype(encoding.dtype).newbyteorder(">" if message.is_bigendian else "<")
    row_size = width * encoding.channel_count * dtype.itemsize
    row_count = int(height * encoding.row_factor)
    content = np.frombuffer(message.data, np.uint8)
    # Some drivers set a planar image's `step` to the size of all planes divided by `height`.
    stride = len(content) // row_count if len(content) == message.step * height else message.step
    if stride < row_size or len(content) < stride * row_count:
        raise InvalidInput(f"{description} with step {message.step} does not fit in {len(content)} bytes")
    luma = content[: stride * height].reshape(height, stride)[:, :row_size].view(dtype)
    if encoding.row_factor == 1:
        return [luma]
    chroma_width_factor = {"yuv420p": 0.5, "nv24": 2}.get(encoding.pixel_format, 1)
    chroma_stride = int(stride * chroma_width_factor)
    chroma_size = chroma_stride * int((row_count - height) / chroma_width_factor)
    chroma = content[stride * height :][:chroma_size].reshape(-1, chroma_stride)
    return [luma, chroma[:, : int(width * chroma_width_factor)]]


def _decode_rows(planes: list[Array], width: int, height: int, encoding: _Encoding) -> av.VideoFrame:
    pixels = np.concatenate([_convert_to_bytes(plane).ravel() for plane in planes])
    return wrap_pixels(pixels, width, height, encoding.pixel_format)


def _convert_to_bytes(values: Array) -> Array:
    """Map the range of an integer type, or 0 to 1 of a float type, to 0 to 255, as OpenCV displays them."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f":
        return np.asarray(np.rint(255 * np.nan_to_num(values).clip(0, 1)), np.uint8)
    high_bytes = values.astype(np.int32) >> 8 * (values.dtype.itemsize - 1)
    return np.asarray(high_bytes + 128 * (values.dtype.kind == "i"), np.uint8)
