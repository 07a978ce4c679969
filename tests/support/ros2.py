"""The node in a child process, and a peer that acts as the robot. Only a command of ros2/run.sh can import this."""

import asyncio
import signal
import subprocess
import threading
from contextlib import asynccontextmanager, contextmanager

import rclpy
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from sensor_msgs.msg import Image
from statecast_interfaces.action import WaitForChange
from statecast_interfaces.msg import Anticipation, Completion, WatchState
from statecast_interfaces.srv import Verify
from std_msgs.msg import Header

from support.isolation import has_only_loopback
from support.media import create_phase_image
from support.programs import start_program
from support.waiting import wait_until

TIMEOUT_SECONDS = 60
SAMPLE_INTERVAL_NS = 250_000_000
# Neither a float of seconds nor a count of microseconds can hold this.
FIRST_STAMP_NS = 1_800_000_000_123_456_789


def build_image(pixels, encoding="rgb8"):
    """Return an Image for an array with the axes (row, column) or (row, column, channel)."""
    image = Image(height=pixels.shape[0], width=pixels.shape[1], encoding=encoding, step=pixels[0].nbytes)
    image.data.frombytes(pixels.tobytes())
    return image


def get_stamp_ns(message):
    return Time.from_msg(message.header.stamp).nanoseconds


async def wait_for_result(future):
    """Return the result of an rclpy future."""
    await wait_until(future.done, TIMEOUT_SECONDS)
    return future.result()


async def wait_for_message(messages, header):
    """Return the first of `messages` that has `header`, once there is one."""
    await wait_until(lambda: any(message.header == header for message in messages), TIMEOUT_SECONDS)
    return next(message for message in messages if message.header == header)


class NodeProcess:
    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path

    def read_log(self):
        return self._log_path.read_text()

    async def wait_for_log(self, text, count=1, timeout_seconds=TIMEOUT_SECONDS):
        await wait_until(
            lambda: self.read_log().count(text) >= count or self.process.returncode is not None, timeout_seconds
        )
        assert self.read_log().count(text) >= count

    async def wait_for_exit(self):
        return await asyncio.wait_for(self.process.wait(), TIMEOUT_SECONDS)

    async def interrupt_process(self):
        """Send SIGINT, as Ctrl-C does, and require a clean exit."""
        self.process.send_signal(signal.SIGINT)
        assert await self.wait_for_exit() == 0
        assert "Traceback" not in self.read_log()


@asynccontextmanager
async def start_node_process(command, log_path):
    """Yield a NodeProcess. Its log is printed on exit, for pytest to show with a failure."""
    with log_path.open("w") as log:
        async with start_program(*command, stdout=log, stderr=subprocess.STDOUT) as process:
            try:
                yield NodeProcess(process, log_path)
            finally:
                print(log_path.read_text())


class FakeCamera:
    """Publishes with sensor-data QoS. Each stamp is `interval_ns` after the previous one."""

    def __init__(self, robot, topic, message_type=Image):
        self._robot = robot
        self._publisher = robot.node.create_publisher(message_type, topic, qos_profile_sensor_data)
        self.frame_id = f"{topic}_optical_frame"
        self.next_stamp_ns = FIRST_STAMP_NS
        self.interval_ns = SAMPLE_INTERVAL_NS
        self.encode_pixels = build_image

    def publish_image(self, image):
        """Stamp and publish `image`, and return its header."""
        image.header = Header(stamp=Time(nanoseconds=self.next_stamp_ns).to_msg(), frame_id=self.frame_id)
        self.next_stamp_ns += self.interval_ns
        self._publisher.publish(image)
        return image.header

    def publish_phase(self, letter):
        return self.publish_image(self.encode_pixels(create_phase_image(letter)))

    async def publish_until(self, condition, pixels):
        """Publish `pixels` repeatedly, since best-effort delivery drops images until discovery ends."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not condition():
                self.publish_image(self.encode_pixels(pixels))
                await asyncio.sleep(0.1)

    async def connect_to_node(self, pixels=None):
        """Publish `pixels`, by default an initial state, until the node publishes a new state for this camera."""
        states = self._robot.states
        start_index = len(states)
        await self.publish_until(
            lambda: any(state.header.frame_id == self.frame_id for state in states[start_index:]),
            create_phase_image("i") if pixels is None else pixels,
        )

    async def play_script(self, script):
        """Publish each letter of `script` once the node has published a state for the previous one."""
        for letter in script:
            await wait_for_message(self._robot.states, self.publish_phase(letter))


class Goal:
    def __init__(self):
        self.handle = None
        self.states = []

    def record_feedback(self, message):
        self.states.append(message.feedback.state)

    async def get_response(self):
        return await wait_for_result(self.handle.get_result_async())


class FakeRobot:
    """A node that records the Statecast node's topics, and calls its action and its service."""

    def __init__(self, node):
        self.node = node
        self.states = self._record_topic(WatchState, "states")
        self.completions = self._record_topic(Completion, "completions")
        self.anticipations = self._record_topic(Anticipation, "anticipations")
        self._action_client = ActionClient(node, WaitForChange, "/statecast/wait_for_change")
        self._verify_client = node.create_client(Verify, "/statecast/verify")

    def _record_topic(self, message_type, name):
        messages = []
        self.node.create_subscription(message_type, f"/statecast/{name}", lambda message: messages.append(message), 100)
        return messages

    async def send_goal(self, change, timeout=TIMEOUT_SECONDS, **fields):
        await wait_until(self._action_client.server_is_ready, TIMEOUT_SECONDS)
        goal = Goal()
        request = WaitForChange.Goal(change=change, timeout=float(timeout), **fields)
        goal.handle = await wait_for_result(self._action_client.send_goal_async(request, goal.record_feedback))
        return goal

    async def call_verify(self, instruction, **fields):
        await wait_until(self._verify_client.service_is_ready, TIMEOUT_SECONDS)
        return await wait_for_result(self._verify_client.call_async(Verify.Request(instruction=instruction, **fields)))


@contextmanager
def start_fake_robot():
    """Yield a FakeRobot whose executor spins in a thread."""
    assert has_only_loopback(), "DDS discovery must stay inside a network namespace"
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("robot")
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    robot = FakeRobot(node)
    thread = threading.Thread(target=executor.spin)
    thread.start()
    try:
        yield robot
    finally:
        executor.shutdown()
        thread.join()
        node.destroy_node()
        rclpy.shutdown()
