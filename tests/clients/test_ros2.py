"""The ROS 2 packages. rclpy needs library paths when its process starts, so ros2/scenarios.py runs in a child."""

import os

import pytest

from statecast.sample import SAMPLE_WATCH
from statecast_ros.throttle import StampThrottle
from statecast_streaming.ingest.sampling import Sampler
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import Settings
from support.child_pytest import run_pytest
from support.isolation import CHILD_VARIABLE
from support.paths import REPOSITORY_ROOT

MILLISECOND_NS = 10**6
# One second at 30 fps.
CAMERA_STAMPS_NS = [index * 10**9 // 30 for index in range(30)]

needs_workspace = pytest.mark.skipif(
    not (REPOSITORY_ROOT / ".ros2" / "installed").exists() and "CI" not in os.environ, reason="run `make ros2` first"
)


def run_scenarios(marker_expression):
    run_pytest(
        ["tests/clients/ros2/scenarios.py", "-m", marker_expression],
        directory=REPOSITORY_ROOT,
        environment=os.environ | {CHILD_VARIABLE: "1", "HF_HUB_OFFLINE": "1"},
        command_prefix=["tests/clients/ros2/run.sh"],
    ).require_success()


@pytest.mark.slow
@needs_workspace
def test_the_node_with_the_fake_models():
    run_scenarios("not slow")


@pytest.mark.slow
@needs_workspace
def test_the_documented_commands_with_the_real_models():
    with Models.load(Settings()) as models:  # Nothing can be downloaded inside the namespace.
        models.build_specs_from_arguments([SAMPLE_WATCH])
    run_scenarios("slow")


def select_indices(stamps_ns, arrival_step_ns):
    throttle = StampThrottle(4)
    return [index for index, stamp in enumerate(stamps_ns) if throttle.accept_image(stamp, index * arrival_step_ns)]


@pytest.mark.parametrize("arrival_step_ms", [0, 33, 1000])
def test_the_throttle_follows_stamps_at_any_playback_speed(arrival_step_ms):
    assert select_indices(CAMERA_STAMPS_NS, arrival_step_ms * MILLISECOND_NS) == [0, 8, 15, 23]


def test_the_throttle_restarts_when_stamps_jump_back():
    assert select_indices(CAMERA_STAMPS_NS * 2, 0) == [0, 8, 15, 23, 30, 38, 45, 53]


def test_the_throttle_sends_no_burst_after_a_gap():
    later_stamps_ns = [stamp + 60 * 10**9 for stamp in CAMERA_STAMPS_NS]
    assert select_indices([0, *later_stamps_ns], 0) == [0, 1, 9, 16, 24]


@pytest.mark.parametrize("stamp_ns", [0, 10**18])
def test_stuck_stamps_are_throttled_by_arrival(stamp_ns):
    assert select_indices([stamp_ns] * 12, 50 * MILLISECOND_NS) == [0, 5, 10]


@pytest.mark.parametrize("server_origin_ms", range(-240, 1, 20))
def test_the_throttle_aligns_with_the_server_after_one_skipped_image(server_origin_ms):
    throttle = StampThrottle(4)
    sampler = Sampler(4, origin=server_origin_ms / 1000)
    skipped_count = 0
    for stamp_ns in range(0, 20 * 10**9, 33_366_667):
        if throttle.accept_image(stamp_ns, 0) and sampler.accept_if_due(stamp_ns / 10**9) is None:
            throttle.shift_intervals()
            skipped_count += 1
    assert skipped_count <= 1
