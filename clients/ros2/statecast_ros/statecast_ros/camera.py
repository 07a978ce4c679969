"""The parts that serve one camera."""

from collections.abc import Mapping
from dataclasses import dataclass

from statecast_client import StatecastError
from statecast_ros.image_sender import ImageSender
from statecast_ros.stream_watches import StreamWatches


@dataclass(frozen=True)
class Camera:
    """One image topic, as a stream on the server."""

    stream: str
    sender: ImageSender
    watches: StreamWatches


def get_camera(cameras: Mapping[str, Camera], stream: str) -> Camera:
    """Return the camera of `stream`, or the only one if `stream` is empty. Raises `StatecastError`.

    ROS callers have no credentials, so they get no access to other streams that the node's token allows.
    """
    if not stream and len(cameras) == 1:
        return next(iter(cameras.values()))
    if stream not in cameras:
        raise StatecastError(f"stream must be one of {list(cameras)}; got {stream!r}")
    return cameras[stream]
