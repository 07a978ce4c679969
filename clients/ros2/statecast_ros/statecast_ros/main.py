"""The executable `statecast_node`.

The main thread runs an asyncio event loop, which makes every call to the server. The ROS executor runs in a second
thread, and its callbacks only pass work to that loop.
"""

import asyncio
import signal
from collections.abc import Awaitable
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from statecast_client import AsyncClient, StatecastError
from statecast_ros.camera import Camera
from statecast_ros.event_publisher import EventPublisher
from statecast_ros.image_sender import ImageSender
from statecast_ros.loop_bridge import LoopBridge
from statecast_ros.parameters import NodeConfig, read_config
from statecast_ros.stream_watches import REMOVAL_TIMEOUT_SECONDS, StreamWatches
from statecast_ros.verify_service import VerifyService
from statecast_ros.wait_action import WaitAction
from statecast_ros.warning_log import WarningLog

# The time for the executor to send the results of the goals and requests that the shutdown cancels.
RESULT_DELIVERY_SECONDS = 0.25


def main() -> int:
    """Run the node until SIGINT or SIGTERM. Return the exit status, which is 1 for an invalid parameter."""
    # rclpy's own signal handler would invalidate the context before the running goals get their results.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("statecast")
    try:
        asyncio.run(_run_node(node, read_config(node)))
    except StatecastError as error:
        node.get_logger().fatal(str(error))
        return 1
    finally:
        node.destroy_node()
        rclpy.shutdown()
    return 0


async def _run_node(node: Node, config: NodeConfig) -> None:
    loop = asyncio.get_running_loop()
    is_stopping = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, is_stopping.set)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    bridge = LoopBridge(executor)
    client = AsyncClient(config.server, token=config.token, certificate=config.certificate, insecure=config.insecure)
    async with client:
        jobs = _create_jobs(node, bridge, client, config)
        spinning = loop.run_in_executor(None, executor.spin)
        tasks = [asyncio.ensure_future(job) for job in (is_stopping.wait(), spinning, *jobs)]
        try:
            finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in finished_tasks:
                task.result()
        finally:
            await _cancel_tasks([*tasks, *bridge.running_tasks])
            await asyncio.sleep(RESULT_DELIVERY_SECONDS)
            executor.shutdown(timeout_sec=RESULT_DELIVERY_SECONDS)


def _create_jobs(node: Node, bridge: LoopBridge, client: AsyncClient, config: NodeConfig) -> list[Awaitable[Any]]:
    """Create the node's interfaces, and return the coroutines that serve them until they are cancelled."""
    warning_log = WarningLog(node)
    cameras = {
        camera.stream: Camera(
            camera.stream,
            ImageSender(node, client, warning_log, camera, config.rate_hz),
            StreamWatches(client, camera.stream, config.watches),
        )
        for camera in config.cameras
    }
    WaitAction(node, client, bridge, cameras)
    VerifyService(node, client, bridge, cameras)
    publisher = EventPublisher(node, client, warning_log)
    jobs: list[Awaitable[Any]] = []
    for camera in cameras.values():
        jobs += [camera.sender.send_images(), publisher.publish_events(camera)]
    return jobs


async def _cancel_tasks(tasks: list[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks, timeout=REMOVAL_TIMEOUT_SECONDS)
