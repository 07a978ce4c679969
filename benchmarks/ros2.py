"""The time from a published image to its state, and the ROS 2 node's CPU, for a 30 fps camera.

    make ros2
    tests/clients/ros2/run.sh .venv/bin/python benchmarks/ros2.py [--real-models]

run.sh enters a network namespace. By default the server has the fake models, so the latency is that of the transports,
the node and the decoder.
"""

import argparse
import asyncio
import os
import time

import av
import psutil
import rclpy
from harness import (
    FAKE_MODELS_COMMAND,
    STATECAST_COMMAND,
    compute_percentiles_ms,
    encode_jpeg,
    get_cpu_seconds,
    print_measurement,
    start_server,
)
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import CompressedImage, Image
from statecast_interfaces.msg import WatchState

from statecast.sample import SAMPLE_VIDEO_PATH, SAMPLE_WATCH

FRAME_RATE_HZ = 30
DURATION_SECONDS = 10
START_TIMEOUT_SECONDS = 60


def build_images() -> dict[str, Image | CompressedImage]:
    """Return the first frame of the sample video as each kind of message, by label."""
    with av.open(SAMPLE_VIDEO_PATH) as container:
        frame = next(container.decode(video=0))
    images = {}
    for width, height in ((320, 240), (1920, 1080)):
        image = Image(width=width, height=height, encoding="bgr8", step=3 * width)
        image.data.frombytes(frame.to_ndarray(width=width, height=height, format="bgr24").tobytes())
        images[f"{width}x{height} bgr8"] = image
    images["1920x1080 jpeg"] = CompressedImage(format="jpeg", data=encode_jpeg(frame, 1920, 1080))
    return images


class BenchmarkCamera:
    """Publishes one image repeatedly, stamped with the present time, and records each state's latency by stamp."""

    def __init__(self, topic: str, image: Image | CompressedImage) -> None:
        self.node = rclpy.create_node("camera")
        self.latencies_by_stamp_ns: dict[int, float] = {}
        self._image = image
        self._publisher = self.node.create_publisher(type(image), topic, qos_profile_sensor_data)
        self.node.create_subscription(WatchState, "/statecast/states", self._record_latency, 10)
        self.node.create_timer(1 / FRAME_RATE_HZ, self._publish_image)

    def spin_node(self, seconds: float, *, stops_at_first_state: bool = False) -> None:
        """Forget the earlier latencies, and run for at most `seconds`."""
        self.latencies_by_stamp_ns.clear()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (stops_at_first_state and self.latencies_by_stamp_ns):
            rclpy.spin_once(self.node, timeout_sec=0.1)

    def _publish_image(self) -> None:
        self._image.header.stamp = Time(nanoseconds=time.time_ns()).to_msg()
        self._publisher.publish(self._image)

    def _record_latency(self, state: WatchState) -> None:
        stamp_ns = Time.from_msg(state.header.stamp).nanoseconds
        self.latencies_by_stamp_ns.setdefault(stamp_ns, (time.time_ns() - stamp_ns) / 1e9)


async def measure_node(label: str, image: Image | CompressedImage, address: str) -> None:
    """Start the node for a camera that publishes `image`, and print its figures."""
    topic = f"/camera_{label.split()[0]}/{'compressed' if isinstance(image, CompressedImage) else 'image_raw'}"
    arguments = [f"image:={topic}", f"watch:={SAMPLE_WATCH}", f"server:={address}"]
    process = await asyncio.create_subprocess_exec(
        "ros2", "launch", "statecast_ros", "statecast.launch.xml", *arguments
    )
    camera = BenchmarkCamera(topic, image)
    try:
        node_process = psutil.Process(process.pid)
        camera.spin_node(START_TIMEOUT_SECONDS, stops_at_first_state=True)
        start_cpu_seconds = get_cpu_seconds(node_process)
        camera.spin_node(DURATION_SECONDS)
        latencies_seconds = list(camera.latencies_by_stamp_ns.values())
        print_measurement(
            f"image to state, {label}",
            **compute_percentiles_ms(latencies_seconds),
            states_per_second=len(latencies_seconds) / DURATION_SECONDS,
            node_cores=round((get_cpu_seconds(node_process) - start_cpu_seconds) / DURATION_SECONDS, 3),
            node_memory_mb=node_process.memory_info().rss // 10**6,
        )
    finally:
        camera.node.destroy_node()
        process.terminate()
        await process.wait()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--real-models", action="store_true", help="They must have been downloaded already.")
    command = STATECAST_COMMAND if parser.parse_args().real_models else FAKE_MODELS_COMMAND
    if psutil.net_if_addrs().keys() != {"lo"}:
        parser.error("run this through tests/clients/ros2/run.sh")
    os.environ["HF_HUB_OFFLINE"] = "1"
    rclpy.init(args=[])
    async with start_server("--verifier=none", command=command) as server:
        for label, image in build_images().items():
            await measure_node(label, image, server.grpc_address)
    rclpy.shutdown()


if __name__ == "__main__":
    asyncio.run(main())
