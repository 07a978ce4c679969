"""Publishes the server's events on the node's topics."""

import asyncio
from contextlib import aclosing

from grpc import StatusCode
from rclpy.node import Node
from statecast_interfaces.msg import Anticipation, Completion, WatchState

from statecast_client import AsyncClient, StatecastError
from statecast_proto.v1 import events_pb2 as pb
from statecast_ros.camera import Camera
from statecast_ros.event_converter import EventConverter
from statecast_ros.warning_log import WarningLog

RETRY_INTERVAL_SECONDS = 1
# The topics are reliable and volatile: a late subscriber must not take an old completion for a new one.
QUEUE_DEPTH = 100


class EventPublisher:
    """Owns the topics, which all cameras share."""

    def __init__(self, node: Node, client: AsyncClient, warning_log: WarningLog) -> None:
        self._client = client
        self._logger = node.get_logger()
        self._warning_log = warning_log
        self._publishers_by_type = {
            WatchState: node.create_publisher(WatchState, "~/states", QUEUE_DEPTH),
            Completion: node.create_publisher(Completion, "~/completions", QUEUE_DEPTH),
            Anticipation: node.create_publisher(Anticipation, "~/anticipations", QUEUE_DEPTH),
        }

    async def publish_events(self, camera: Camera) -> None:
        """Run until cancelled, through any outage. Raises `StatecastError` if the stream or a watch is refused."""
        while True:
            try:
                await self._follow_stream(camera)
            except StatecastError as error:
                if error.code == StatusCode.INVALID_ARGUMENT:
                    raise
                self._warning_log.log_warning(f"{camera.stream}: {error}")
            await asyncio.sleep(RETRY_INTERVAL_SECONDS)

    async def _follow_stream(self, camera: Camera) -> None:
        converter = EventConverter(camera.sender.find_header)
        async with aclosing(self._client.events(camera.stream, observations=True)) as events:
            async for event in events:
                # A snapshot starts the subscription, and comes again if the server has restarted.
                if event.HasField("snapshot"):
                    await camera.watches.restore_watches()
                    await self._log_watches(camera.stream)
                self._log_video_faults(event)
                for message in converter.convert_event(event):
                    self._publishers_by_type[type(message)].publish(message)
                    if isinstance(message, Completion):
                        self._log_completion(message)

    async def _log_watches(self, stream: str) -> None:
        watch_ids = [watch.watch_id for watch in (await self._client.get_stream(stream)).watches]
        self._logger.info(f"{stream}: connected, with the watches {watch_ids}")

    def _log_video_faults(self, event: pb.Event) -> None:
        """Log the causes of a missing completion that no topic shows."""
        change = event.stream_changed
        if change.image_quality > pb.IMAGE_QUALITY_USABLE:
            self._warning_log.log_warning(f"{event.stream}: {pb.ImageQuality.Name(change.image_quality)}")
        if change.discontinuity:
            name = pb.Discontinuity.Name(change.discontinuity)
            self._warning_log.log_warning(f"{event.stream}: {name}; no change across it is witnessed")
        for verification in change.verification_changes:
            if verification.error:
                self._warning_log.log_warning(f"{event.stream}: the verifier failed: {verification.error}")

    def _log_completion(self, completion: Completion) -> None:
        stamp = completion.header.stamp
        self._logger.info(
            f"{completion.stream}: completed {completion.change!r} ({completion.confidence:.0%}) "
            f"at {stamp.sec}.{stamp.nanosec:09}"
        )
