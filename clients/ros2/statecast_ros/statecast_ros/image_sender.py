"""Sends one camera's images to the server, which decodes them."""

import asyncio
import time
from collections import OrderedDict

from google.protobuf.timestamp_pb2 import Timestamp
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header

from statecast_client import AsyncClient, StatecastError
from statecast_client.call import Call
from statecast_proto.v1 import service_pb2 as api
from statecast_ros.parameters import CameraConfig
from statecast_ros.throttle import SECOND_NS, StampThrottle
from statecast_ros.warning_log import WarningLog

MAX_HEADER_COUNT = 1024
IMAGE_TIMEOUT_SECONDS = 5


class ImageSender:
    """Subscribes to a camera's topic. It has one call in flight, and holds only the newest image that is due.

    Create it in the event loop. The executor's callback only passes each message to that loop.
    """

    def __init__(
        self, node: Node, client: AsyncClient, warning_log: WarningLog, camera: CameraConfig, rate_hz: float
    ) -> None:
        self._client = client
        self._warning_log = warning_log
        self._camera = camera
        self._throttle = StampThrottle(rate_hz)
        self._due_images: asyncio.Queue[Image | CompressedImage] = asyncio.Queue(maxsize=1)
        self._headers_by_stamp_ns: OrderedDict[int, Header] = OrderedDict()
        self._message_type = CompressedImage if camera.is_compressed else Image
        loop = asyncio.get_running_loop()
        node.create_subscription(
            self._message_type,
            camera.topic,
            lambda image: loop.call_soon_threadsafe(self._enqueue_if_due, image),
            qos_profile_sensor_data,
        )

    def find_header(self, capture_time: Timestamp) -> Header | None:
        """Return the header of the recently sent image whose stamp is `capture_time`, or None."""
        return self._headers_by_stamp_ns.get(capture_time.ToNanoseconds())

    async def send_images(self) -> None:
        """Run until cancelled. An image that fails is logged and dropped. A server with no room gets a pause."""
        while True:
            try:
                image = await asyncio.wait_for(self._due_images.get(), IMAGE_TIMEOUT_SECONDS)
                await self._send_image(image)
            except StatecastError as error:
                self._warning_log.log_warning(f"{self._camera.stream}: {error}")
                await asyncio.sleep(error.retry_after or 0)
            except asyncio.TimeoutError:
                self._warning_log.log_warning(
                    f"waiting for sensor_msgs/{self._message_type.__name__} on {self._camera.topic}"
                )

    def _enqueue_if_due(self, image: Image | CompressedImage) -> None:
        if self._throttle.accept_image(_get_stamp_ns(image.header), time.monotonic_ns()):
            if self._due_images.full():
                self._due_images.get_nowait()
            self._due_images.put_nowait(image)

    async def _send_image(self, image: Image | CompressedImage) -> None:
        stamp_ns = _get_stamp_ns(image.header)
        self._headers_by_stamp_ns[stamp_ns] = image.header
        self._headers_by_stamp_ns.move_to_end(stamp_ns)
        if len(self._headers_by_stamp_ns) > MAX_HEADER_COUNT:
            self._headers_by_stamp_ns.popitem(last=False)
        call: Call[api.PushFrameResponse] = Call(_build_request(self._camera.stream, image))
        response = await self._client.execute_call(call)
        if not response.analysed:
            self._throttle.shift_intervals()


def _get_stamp_ns(header: Header) -> int:
    return int(header.stamp.sec * SECOND_NS + header.stamp.nanosec)


def _build_request(stream: str, image: Image | CompressedImage) -> api.PushFrameRequest:
    request = api.PushFrameRequest(stream=stream)
    request.capture_time.FromNanoseconds(_get_stamp_ns(image.header))
    if isinstance(image, CompressedImage):
        request.ros_compressed_image.format = image.format
        request.ros_compressed_image.data = bytes(image.data)
    else:
        request.ros_image.width = image.width
        request.ros_image.height = image.height
        request.ros_image.encoding = image.encoding
        request.ros_image.is_bigendian = bool(image.is_bigendian)
        request.ros_image.step = image.step
        request.ros_image.data = bytes(image.data)
    return request
