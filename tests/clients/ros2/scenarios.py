"""The node, with real rclpy and a real server. test_ros2.py runs this file through run.sh."""

import asyncio
import contextlib
import json
import shlex
import sys
import threading
import time

import av
import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from rcl_interfaces.srv import GetParameters, ListParameters
from sensor_msgs.msg import CompressedImage
from statecast_interfaces.action import WaitForChange
from statecast_interfaces.msg import WatchState
from statecast_interfaces.srv import Verify

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_client import Outcome, Phase
from statecast_streaming.server.transports.statuses import RETRY_AFTER_SECONDS
from support.manual_clock import ManualClock
from support.media import create_phase_image, encode_jpeg
from support.programs import is_listening, start_program
from support.ros2 import (
    FIRST_STAMP_NS,
    SAMPLE_INTERVAL_NS,
    TIMEOUT_SECONDS,
    FakeCamera,
    build_image,
    get_stamp_ns,
    start_fake_robot,
    start_node_process,
    wait_for_message,
    wait_for_result,
)
from support.waiting import wait_until

pytestmark = pytest.mark.isolated

OPENING_SCRIPT = "iiiittttEEEE"
MODEL_LOAD_TIMEOUT_SECONDS = 300
Result = WaitForChange.Result


@pytest.fixture
def robot():
    with start_fake_robot() as robot:
        yield robot


@pytest.fixture
def camera(robot):
    return FakeCamera(robot, "/camera")


@pytest.fixture
async def start_command(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *command: stack.enter_async_context(start_node_process(command, tmp_path / "node.log"))


@pytest.fixture
def start_node(start_command, server, tmp_path):
    """Launches the node, with its keyword arguments in a parameter file."""

    def start_node(**parameters):
        path = tmp_path / "parameters.yaml"
        path.write_text(json.dumps({"/**": {"ros__parameters": parameters}}))
        arguments = ["image:=/camera", "watch:=open drawer", f"server:={server.grpc_address}", f"params_file:={path}"]
        return start_command("ros2", "launch", "statecast_ros", "statecast.launch.xml", *arguments)

    return start_node


async def wait_for_count(messages, count):
    await wait_until(lambda: len(messages) >= count, TIMEOUT_SECONDS)


async def start_goal(robot, camera, change):
    """Send a goal, and publish the initial state until its feedback confirms it."""
    goal = await robot.send_goal(change)
    await camera.publish_until(
        lambda: goal.states and goal.states[-1].phase == WatchState.PHASE_INITIAL, create_phase_image("i")
    )
    return goal


async def get_watch_ids(client):
    return [watch.watch_id for watch in (await client.get_stream("camera")).watches]


def test_the_constants_equal_those_of_the_api():
    for name, value in Phase.items()[1:]:
        assert getattr(WatchState, name) == value
    for name, value in Outcome.items()[1:]:
        assert getattr(Verify.Response, name.removeprefix("OUTCOME_")) == value


async def test_two_cameras_give_messages_with_the_source_header(robot, start_node):
    raw_camera = FakeCamera(robot, "/head/image_raw")
    raw_camera.encode_pixels = lambda pixels: build_image(pixels[..., 0], "bayer_rggb8")
    compressed_camera = FakeCamera(robot, "/wrist/compressed", CompressedImage)
    compressed_camera.encode_pixels = lambda pixels: CompressedImage(format="jpeg", data=encode_jpeg(pixels))
    node = await start_node(images=["/head/image_raw", "/wrist/compressed"])
    for index, (camera, stream) in enumerate([(raw_camera, "head.image_raw"), (compressed_camera, "wrist.compressed")]):
        await camera.connect_to_node()
        await camera.play_script(OPENING_SCRIPT)
        await wait_for_count(robot.completions, index + 1)
        completion = robot.completions[index]
        anticipation = await wait_for_message(robot.anticipations, completion.header)
        end_state = next(state for state in robot.states if state.stream == stream and state.witnessed)
        assert (completion.stream, completion.change) == (stream, "open drawer")
        assert completion.header == end_state.header
        assert completion.header.frame_id == camera.frame_id
        assert (get_stamp_ns(completion) - FIRST_STAMP_NS) % SAMPLE_INTERVAL_NS == 0
        assert anticipation.stream == stream
        assert anticipation.actions[0].probability > 0
    ambiguous_goal = await robot.send_goal("open drawer")
    assert "stream must be one of" in (await ambiguous_goal.get_response()).result.reason
    await node.interrupt_process()
    assert len(robot.completions) == node.read_log().count("completed 'open drawer'") == 2


async def test_faulty_sources_are_handled_or_named(robot, camera, start_node):
    node = await start_node()
    camera.next_stamp_ns = 0  # Simulated time.
    await camera.connect_to_node(create_phase_image("E"))
    await camera.play_script("E" * 8)
    assert (robot.states[-1].phase, robot.states[-1].witnessed) == (WatchState.PHASE_END, False)
    await camera.play_script("i" * 8 + OPENING_SCRIPT)
    await wait_for_count(robot.completions, 1)
    assert robot.completions[0].cycle == 2

    camera.next_stamp_ns = 1  # A bag that loops.
    await camera.play_script("i" * 8 + OPENING_SCRIPT)
    await wait_for_count(robot.completions, 2)
    assert get_stamp_ns(robot.completions[1]) % SAMPLE_INTERVAL_NS == 1

    camera.next_stamp_ns = camera.interval_ns = 0  # A driver that sets no stamp.
    await camera.publish_until(lambda: robot.states[-1].phase == WatchState.PHASE_INITIAL, create_phase_image("i"))
    await camera.publish_until(lambda: len(robot.completions) == 3, create_phase_image("E"))
    assert (get_stamp_ns(robot.completions[2]), robot.completions[2].header.frame_id) == (0, camera.frame_id)

    camera.interval_ns = SAMPLE_INTERVAL_NS
    camera.encode_pixels = lambda pixels: build_image(pixels, "16UC1")
    await camera.publish_until(lambda: "'16UC1' is depth" in node.read_log(), np.zeros((4, 4), np.uint16))


async def test_a_slow_server_gets_only_the_newest_image(robot, camera, start_node, models, monkeypatch):
    await start_node()
    await camera.connect_to_node()
    await camera.play_script("i")
    is_blocked = threading.Event()
    is_released = threading.Event()
    run_batch = models.encoder.engine.run_batch

    def run_batch_once_released(*arguments, **options):
        is_blocked.set()
        is_released.wait(TIMEOUT_SECONDS)
        return run_batch(*arguments, **options)

    monkeypatch.setattr(models.encoder.engine, "run_batch", run_batch_once_released)
    headers = [camera.publish_phase("i")]
    try:
        await wait_until(is_blocked.is_set, TIMEOUT_SECONDS)
        headers += [camera.publish_phase("i") for _ in range(3)]
        # The executor takes one message of each kind in turn, so these replies follow the images.
        for _ in headers:
            assert (await robot.call_verify("open drawer", streams=["other"])).reason_code == "INVALID_ARGUMENT"
    finally:
        is_released.set()
    await wait_for_message(robot.states, headers[-1])
    analysed_headers = [state.header for state in robot.states]
    assert [header in analysed_headers for header in headers] == [True, False, False, True]


@pytest.mark.parametrize("server_flags", [{"capacity": 1}])
async def test_a_refused_camera_is_logged_and_retried_later(
    server, robot, camera, start_node, client, push_frames, monkeypatch
):
    ManualClock(monkeypatch.setattr)
    await push_frames("i", "other")
    node = await start_node()
    start_time = time.monotonic()
    await camera.publish_until(lambda: "no room for another stream" in node.read_log(), create_phase_image("i"))
    await client.delete_stream("other")
    cache = server.running_server.service.streams.by_name["camera"].cache
    await camera.publish_until(lambda: cache.analysed_frame_count, create_phase_image("i"))
    assert time.monotonic() - start_time >= RETRY_AFTER_SECONDS


async def test_a_goal_succeeds_only_on_a_new_completion(robot, camera, start_node, client):
    node = await start_node()
    await camera.connect_to_node()
    await camera.play_script(OPENING_SCRIPT)
    await wait_for_count(robot.completions, 1)

    goal = await robot.send_goal("open the drawer")
    await camera.publish_until(
        lambda: goal.states and goal.states[-1].phase == WatchState.PHASE_END, create_phase_image("E")
    )
    assert not goal.states[-1].witnessed
    await camera.play_script("i" * 8 + OPENING_SCRIPT)
    response = await goal.get_response()
    await wait_for_count(robot.completions, 2)
    assert (response.status, response.result.outcome) == (GoalStatus.STATUS_SUCCEEDED, Result.COMPLETED)
    assert response.result.completion == robot.completions[1]

    for change, timeout, outcome, reason in [
        ("open drawer", 0.2, Result.TIMED_OUT, "within 0.2 s"),
        ("open drawer", float("nan"), Result.FAILED, "timeout must be"),
        (" ", 30, Result.FAILED, "must not be empty"),
        ("do not open the drawer", 30, Result.FAILED, "not"),
    ]:
        response = await (await robot.send_goal(change, timeout)).get_response()
        assert (response.status, response.result.outcome) == (GoalStatus.STATUS_ABORTED, outcome)
        assert reason in response.result.reason

    # Two goals share a watch, which is removed after the last.
    canceled_goal = await start_goal(robot, camera, "fold towel")
    other_goal = await start_goal(robot, camera, "fold the towel")
    await wait_for_result(canceled_goal.handle.cancel_goal_async())
    response = await canceled_goal.get_response()
    assert (response.status, response.result.outcome) == (GoalStatus.STATUS_CANCELED, Result.CANCELED)
    await camera.play_script(OPENING_SCRIPT)
    assert (await other_goal.get_response()).result.completion.change == "fold towel"
    assert await get_watch_ids(client) == ["open drawer"]

    interrupted_goal = await start_goal(robot, camera, "fill jug")
    result_future = interrupted_goal.handle.get_result_async()
    await robot.call_verify("open drawer")  # The result's request arrives before this reply.
    await node.interrupt_process()
    assert (await wait_for_result(result_future)).result.reason == "the node is stopping"
    assert await get_watch_ids(client) == ["open drawer"]


async def test_verify_answers_while_images_continue(verifier, robot, camera, start_node):
    await start_node()
    await camera.connect_to_node()
    await camera.play_script("iiii")
    assert (await robot.call_verify("fold towel")).outcome == Verify.Response.NOT_DONE
    await camera.play_script("ttttEEEE")
    await camera.publish_until(lambda: robot.completions, create_phase_image("E"))
    assert robot.completions[0].confirmed_by == verifier.name
    verifier.is_released.clear()
    verifier.calls.clear()
    call = asyncio.create_task(robot.call_verify("fold towel"))
    await wait_for_count(verifier.calls, 1)
    await camera.play_script("EEEE")
    assert not call.done()
    verifier.is_released.set()
    response = await call
    assert (response.outcome, response.reason_code) == (Verify.Response.DONE, "WITNESSED")
    assert (await robot.call_verify("fold towel", look_back=0.0)).outcome == Verify.Response.ALREADY_DONE
    assert "look_back must be" in (await robot.call_verify("fold towel", look_back=-1.0)).reason


async def test_watches_and_goals_survive_a_late_start_and_a_restart(
    robot, camera, start_node, server, client, tmp_path
):
    for index, letter in enumerate(OPENING_SCRIPT):
        await client.push_frame("demonstration", create_phase_image(letter), capture_time=index / 4)
    change_path = tmp_path / "lid.change"
    change_path.write_bytes((await client.teach("demonstration", "close lid", 0.9, 2)).taught)
    await server.stop()
    node = await start_node(watches=["open drawer", str(change_path)])
    await node.wait_for_log(f"no Statecast server answers at {server.grpc_address}")
    response = await robot.call_verify("open drawer")
    assert (response.outcome, response.reason_code) == (Verify.Response.CANNOT_TELL, "UNAVAILABLE")

    await server.start()
    await node.wait_for_log("connected, with the watches ['open drawer', 'close lid']")
    goal = await start_goal(robot, camera, "fold towel")
    await server.stop()
    server.flags["state_folder"] = tmp_path / "state"
    await server.start()
    await node.wait_for_log("connected, with the watches ['open drawer', 'close lid', 'fold towel']")
    goal.states.clear()
    await camera.publish_until(lambda: goal.states, create_phase_image("i"))
    await camera.play_script(OPENING_SCRIPT)
    assert (await goal.get_response()).result.outcome == Result.COMPLETED

    # This server restores the END, which is no second completion.
    await server.stop()
    await server.start()
    await node.wait_for_log("connected, with", count=3)
    await camera.connect_to_node(create_phase_image("E"))
    await camera.play_script("EE")
    assert [completion.change for completion in robot.completions].count("open drawer") == 1


@pytest.mark.parametrize("server_flags", [{"host": "0.0.0.0"}])
async def test_tls_works_and_the_token_is_no_parameter(robot, start_node, server, tmp_path):
    credentials = server.running_server.credentials
    token_path = tmp_path / "token.txt"
    token_path.write_text(f"{credentials.token}\r\n", "utf-8-sig")
    node = await start_node(
        server=server.grpc_address.replace("0.0.0.0", "127.0.0.2"),
        token_file=str(token_path),
        certificate=str(credentials.tls.certificate),
    )
    await node.wait_for_log("connected")
    list_client = robot.node.create_client(ListParameters, "/statecast/list_parameters")
    get_client = robot.node.create_client(GetParameters, "/statecast/get_parameters")
    await wait_until(lambda: list_client.service_is_ready() and get_client.service_is_ready(), TIMEOUT_SECONDS)
    names = (await wait_for_result(list_client.call_async(ListParameters.Request()))).result.names
    values = str(await wait_for_result(get_client.call_async(GetParameters.Request(names=names))))
    assert str(token_path) in values
    assert credentials.token not in values + node.read_log()


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"rate": 0}, "rate must be a number over 0"),
        ({"image": "no spaces"}, "valid topic names"),
        ({"streams": ["head", "wrist"]}, "each topic needs a distinct stream name"),
        ({"watches": "open drawer"}, "expecting type 'STRING_ARRAY'"),
        ({"watch": "missing.change"}, "cannot read missing.change"),
        ({"watch": "do not open the drawer"}, "cannot watch 'do not open the drawer'"),
    ],
)
async def test_an_invalid_parameter_stops_the_node(start_node, parameters, cause):
    node = await start_node(**parameters)
    assert await node.wait_for_exit() == 1
    assert cause in node.read_log()
    assert "Traceback" not in node.read_log()


@pytest.mark.slow
async def test_the_documented_commands_log_a_completion(robot, start_command, read_doc_examples):
    blocks = read_doc_examples("start-robot.md", "sh")
    (block,) = [block for block in blocks if "ros2 launch" in block]
    assert block in read_doc_examples("ros2.md", "sh")
    serve_command, launch_command = map(shlex.split, block.splitlines())
    with av.open(SAMPLE_VIDEO_PATH) as container:
        stream = container.streams.video[0]
        step = round(stream.average_rate / 4)
        images = [frame.to_ndarray(format="bgr24") for frame in container.decode(stream)][::step]
        interval_ns = round(step / stream.average_rate * 10**9)

    async with start_program(sys.executable, "-m", *serve_command):
        node = await start_command(*launch_command)
        await wait_until(lambda: is_listening(50051), MODEL_LOAD_TIMEOUT_SECONDS)
        await node.wait_for_log("connected", timeout_seconds=MODEL_LOAD_TIMEOUT_SECONDS)
        camera = FakeCamera(robot, "/camera/image_raw")
        camera.interval_ns = interval_ns
        camera.encode_pixels = lambda pixels: build_image(pixels, "bgr8")
        await camera.connect_to_node(images[0])
        start_stamp_ns = camera.next_stamp_ns
        for pixels in images:
            await wait_for_message(robot.states, camera.publish_image(camera.encode_pixels(pixels)))
        await node.wait_for_log("completed 'open drawer'")
        await wait_for_count(robot.completions, 1)
        await node.interrupt_process()
    (completion,) = robot.completions
    assert get_stamp_ns(completion) - start_stamp_ns > 4 * 10**9
