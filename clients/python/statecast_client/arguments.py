"""Converts plain Python arguments to the API's messages."""

from datetime import datetime
from pathlib import Path
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from statecast_client.errors import StatecastError
from statecast_proto.durations import create_duration
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.events_pb2 import Region

FileLike = bytes | Path
"""A file's content, or its path."""
TimestampLike = float | datetime | Timestamp
"""A number is seconds on any clock."""
DurationLike = float | Duration
"""A number is seconds."""
WatchLike = str | FileLike | api.Watch
"""A change in words, a `.change` file, or the complete message."""

PIXEL_FORMATS_BY_CHANNEL_SHAPE: dict[tuple[int, ...], str] = {(): "gray", (1,): "gray", (3,): "rgb24", (4,): "rgba"}
JPEG_SIGNATURE = b"\xff\xd8"
PNG_SIGNATURE = b"\x89PNG"


def read_content(source: FileLike) -> bytes:
    """Return the content of the file at a `Path`. Any other `source` is returned unchanged."""
    return source.read_bytes() if isinstance(source, Path) else source


def convert_duration(value: DurationLike | None) -> Duration | None:
    """Return `value` as a `Duration`, or None for None."""
    if value is None or isinstance(value, Duration):
        return value
    return create_duration(value)


def convert_timestamp(value: TimestampLike | None) -> Timestamp | None:
    """Return `value` as a `Timestamp`, or None for None. A number is rounded to the nearest microsecond."""
    if value is None or isinstance(value, Timestamp):
        return value
    seconds = value.timestamp() if isinstance(value, datetime) else value
    timestamp = Timestamp()
    timestamp.FromMicroseconds(round(seconds * 1e6))
    return timestamp


def build_watch(source: WatchLike) -> api.Watch:
    """Return a new `Watch` message, which the caller may modify without affecting `source`."""
    if isinstance(source, api.Watch):
        return api.Watch.FromString(source.SerializeToString())
    if isinstance(source, str):
        return api.Watch(change=source)
    return api.Watch(taught=read_content(source))


def build_region(box: tuple[float, float, float, float]) -> Region:
    """Return the `Region` for (left, top, right, bottom)."""
    left, top, right, bottom = box
    return Region(left=left, top=top, right=right, bottom=bottom)


def build_raw_image(pixels: Any, pixel_format: str | None, size: tuple[int, int] | None) -> api.RawImage:
    """Return a `RawImage` for a buffer of 8-bit `pixels`.

    For a (height, width) or (height, width, channels) array, `pixel_format` and the (width, height) `size` default to
    what its shape implies.
    """
    pixel_view = memoryview(pixels)
    shape = pixel_view.shape or ()
    if pixel_view.itemsize != 1:
        raise StatecastError("pixels must be bytes, such as an array of uint8")
    if size is None and len(shape) < 2:
        raise StatecastError("raw pixels need size=(width, height)")
    if not pixel_format and len(shape) > 1:
        pixel_format = PIXEL_FORMATS_BY_CHANNEL_SHAPE.get(shape[2:])
    if not pixel_format:
        raise StatecastError("say how the pixels are laid out, such as format='rgb24'")
    width, height = size or (shape[1], shape[0])
    return api.RawImage(width=width, height=height, format=pixel_format, data=pixel_view.tobytes())


def build_candidate(candidate_id: str, source: FileLike | api.Embedding) -> api.Candidate:
    """Return a `Candidate` for an embedding, a JPEG or PNG image, or else a video clip."""
    if isinstance(source, api.Embedding):
        return api.Candidate(id=candidate_id, embedding=source)
    content = read_content(source)
    if content.startswith((JPEG_SIGNATURE, PNG_SIGNATURE)):
        return api.Candidate(id=candidate_id, image=content)
    return api.Candidate(id=candidate_id, clip=content)
