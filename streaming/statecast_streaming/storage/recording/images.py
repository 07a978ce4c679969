"""Chooses the topic and schema of a pushed frame, so that each of Foxglove's messages follows its definition."""

import numpy as np
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from google.protobuf.message import Message

from statecast_proto.durations import create_timestamp
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import SourceFrame
from statecast_streaming.storage.recording import layout

PNG_SIGNATURE = b"\x89P"
# Pixel formats are FFmpeg's names, and encodings are those of ROS.
ENCODINGS_BY_PIXEL_FORMAT = {
    "rgb24": "rgb8",
    "bgr24": "bgr8",
    "rgba": "rgba8",
    "bgra": "bgra8",
    "gray": "mono8",
    "yuyv422": "yuv422_yuy2",
    "uyvy422": "yuv422",
    "nv12": "nv12",
    "yuv420p": "yuv420p",
}
PLANAR_ENCODINGS = ("nv12", "yuv420p")
# The colour and grey encodings of `foxglove.RawImage`, with the bytes that a pixel takes in the first plane.
FOXGLOVE_PIXEL_BYTES = {
    **dict.fromkeys(("mono8", "8UC1", "nv12", "bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg8"), 1),
    **dict.fromkeys(("mono16", "yuv422", "uyvy", "yuv422_yuy2", "yuyv"), 2),
    **dict.fromkeys(("rgb8", "bgr8", "8UC3"), 3),
    **dict.fromkeys(("rgba8", "bgra8"), 4),
}


def convert_pushed_frame(request: api.PushFrameRequest, time_ns: int) -> tuple[str, Message] | None:
    """Return a topic and a message that holds the request's pixels without loss, or None if it has no image.

    The request need not be valid, since one that is not due is never decoded.
    """
    timestamp = create_timestamp(time_ns)
    if content := request.image or request.ros_compressed_image.data:
        image_format = "png" if content.startswith(PNG_SIGNATURE) else "jpeg"
        return layout.IMAGES_TOPIC, CompressedImage(timestamp=timestamp, data=content, format=image_format)
    image = _convert_raw_image(request.raw) if request.raw.height else request.ros_image
    if not image.data:
        return None
    if image.encoding == "yuv420p" and image.step == image.width and _has_420_size(image):
        image = _interleave_chroma(image)
    if not _is_valid_for_foxglove(image):
        return layout.SOURCE_TOPIC, SourceFrame(timestamp=timestamp, image=image)
    return layout.RAW_TOPIC, RawImage(
        timestamp=timestamp,
        width=image.width,
        height=image.height,
        encoding=image.encoding,
        step=image.step,
        data=image.data,
    )


def _convert_raw_image(raw: api.RawImage) -> api.RosImage:
    encoding = ENCODINGS_BY_PIXEL_FORMAT.get(raw.format, "")
    step = raw.width if encoding in PLANAR_ENCODINGS else len(raw.data) // raw.height
    return api.RosImage(width=raw.width, height=raw.height, encoding=encoding, step=step, data=raw.data)


def _has_420_size(image: api.RosImage) -> bool:
    return image.width % 2 == image.height % 2 == 0 and len(image.data) == image.step * image.height * 3 // 2


def _interleave_chroma(image: api.RosImage) -> api.RosImage:
    """Return unpadded `yuv420p` as `nv12`, which has the same samples with U and V in one plane."""
    content = image.data
    luma_size = image.width * image.height
    chroma_planes = np.frombuffer(content, np.uint8, offset=luma_size).reshape(2, -1)
    data = content[:luma_size] + np.stack(list(chroma_planes), axis=-1).tobytes()
    return api.RosImage(width=image.width, height=image.height, encoding="nv12", step=image.step, data=data)


def _is_valid_for_foxglove(image: api.RosImage) -> bool:
    pixel_bytes = FOXGLOVE_PIXEL_BYTES.get(image.encoding)
    if pixel_bytes is None or image.step < image.width * pixel_bytes:
        return False
    if image.encoding == "nv12":
        return _has_420_size(image)
    return len(image.data) == image.step * image.height and not (image.encoding == "mono16" and image.is_bigendian)
