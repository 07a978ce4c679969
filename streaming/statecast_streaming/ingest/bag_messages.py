"""Deserializes the messages of a bag that hold an image or a packet of video."""

import re
from collections.abc import Callable
from compression import zstd
from functools import lru_cache, partial
from typing import Any

from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.bag_storage import MessageSchema, StoredMessage
from statecast_streaming.ingest.decoding import MAX_PIXEL_COUNT, decode_image
from statecast_streaming.ingest.packet_decoder import FrameContent, VideoPacket
from statecast_streaming.ingest.ros_images import UnsupportedEncodingError, prepare_decoding
from statecast_streaming.ingest.timeline import SECOND_NS, FrameStamp

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPES = ("sensor_msgs/msg/CompressedImage", "foxglove.CompressedImage")
FFMPEG_PACKET_TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
# For bags that hold no definition.
DEFAULT_DEFINITIONS = {
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
    FFMPEG_PACKET_TYPE: (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
        "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data"
    ),
}
PROTOBUF_TYPES = {"foxglove.CompressedImage": CompressedImage, "foxglove.CompressedVideo": CompressedVideo}
CAMERA_TYPES = frozenset((IMAGE_TYPE, *COMPRESSED_IMAGE_TYPES, *DEFAULT_DEFINITIONS, *PROTOBUF_TYPES))
# Keyed by FFmpeg's name for the decoder. A format may name a codec or an encoder: `h264`, `libx264`, `hevc_nvenc`.
FORMAT_PATTERNS_BY_CODEC = {
    "h264": re.compile(r"[hx]\.?264|avc"),
    "hevc": re.compile(r"[hx]\.?265|hevc"),
    "vp9": re.compile(r"vp9"),
    "vp8": re.compile(r"vp8|libvpx"),
    "libdav1d": re.compile(r"av1"),
}
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Four 64-bit channels are the widest encoding.
MAX_MESSAGE_BYTES = 32 * MAX_PIXEL_COUNT


def is_camera_type(message_type: str) -> bool:
    """Return whether messages of `message_type` hold images or video."""
    return _normalize_type(message_type) in CAMERA_TYPES


def parse_message(stored_message: StoredMessage) -> tuple[FrameStamp, FrameContent | VideoPacket]:
    """Return the message's stamp and log time, and its content or the reason that it has none.

    Raises `ImportError` for a ROS message if `rosbags` is not installed.
    """
    log_time_ns, serialized, schema = stored_message
    stamp_ns = None
    content: FrameContent | VideoPacket
    try:
        if serialized.startswith(ZSTD_MAGIC):
            serialized = zstd.ZstdDecompressor().decompress(serialized, MAX_MESSAGE_BYTES)
        message = _create_deserializer(schema)(serialized)
        stamp_ns = _get_stamp_ns(message) or None  # Zero means that the publisher set no stamp, or had no clock yet.
        content = _extract_content(message, _normalize_type(schema.message_type))
    except ImportError:
        raise
    except InvalidInput as error:
        content = error
    except Exception as error:  # rosbags' generated deserializers raise various built-in errors.
        content = InvalidInput(f"the message is damaged ({error!r})")
    return FrameStamp(stamp_ns, log_time_ns), content


def _normalize_type(message_type: str) -> str:
    """Return a ROS 1 name, `package/Type`, as ROS 2 spells it."""
    return message_type.replace("/", "/msg/") if message_type.count("/") == 1 else message_type


@lru_cache(maxsize=16)
def _create_deserializer(schema: MessageSchema) -> Callable[[bytes], Any]:
    message_type = _normalize_type(schema.message_type)
    if schema.encoding == "protobuf" and message_type in PROTOBUF_TYPES:
        return PROTOBUF_TYPES[message_type].FromString  # type: ignore[no-any-return]
    if schema.encoding not in ("cdr", "ros1"):
        raise UnsupportedEncodingError(f"{message_type} is serialized as {schema.encoding[:40]!r}, which is not read")
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore  # Deferred: it is an optional dependency.

    type_store = get_typestore(Stores.LATEST if schema.encoding == "cdr" else Stores.ROS1_NOETIC)
    if message_type in DEFAULT_DEFINITIONS:
        types = get_types_from_msg(schema.definition or DEFAULT_DEFINITIONS[message_type], message_type)
        type_store.register({message_type: types[message_type]})
    deserialize = type_store.deserialize_cdr if schema.encoding == "cdr" else type_store.deserialize_ros1
    return partial(deserialize, typename=message_type)


def _get_stamp_ns(message: Any) -> int:
    stamp = message.header.stamp if hasattr(message, "header") else message.timestamp
    return int(stamp.sec * SECOND_NS + stamp.nanosec if hasattr(stamp, "sec") else stamp.ToNanoseconds())


def _extract_content(message: Any, message_type: str) -> FrameContent | VideoPacket:
    if message_type == IMAGE_TYPE:
        return prepare_decoding(message)
    format_name = message.encoding if message_type == FFMPEG_PACKET_TYPE else message.format
    for codec, pattern in FORMAT_PATTERNS_BY_CODEC.items():
        if pattern.search(format_name.lower()):
            return VideoPacket(codec, bytes(message.data))
    if message_type in COMPRESSED_IMAGE_TYPES:
        return prepare_decoding(message)
    if "jpeg" in format_name.lower():
        return partial(decode_image, bytes(message.data))
    raise UnsupportedEncodingError(f"the video format {format_name[:40]!r} is not H.264, H.265, VP8, VP9, AV1 or MJPEG")
