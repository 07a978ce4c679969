"""Tests of planner.py with the `statecast` fixture, to copy for your own planner. Run them with `pytest`."""

import base64

import pytest
from planner import MAX_ATTEMPT_COUNT, Planner, StepError

STREAM = "kitchen"
INSTRUCTION = "open the drawer"
# A black PNG file. The script decides what the server sees in it.
IMAGE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAABAAAAAQCAAAAAA6mKC9AAAADUlEQVR42mNgGAXIAAABEAABf80DtQAAAABJRU5ErkJggg=="
)
FRAMES_PER_SECOND = 4


class FakeRobot:
    """Each attempt takes five seconds, and leaves the object in the next of `final_phases`."""

    def __init__(self, statecast, final_phases):
        self.attempt_count = 0
        self._statecast = statecast
        self._final_phases = final_phases
        self._frame_count = 0

    def perform_skill(self, instruction):
        self._statecast.script_change(instruction, {1: "transitioning", 3: self._final_phases[self.attempt_count]})
        self.attempt_count += 1
        return self._generate_frames(seconds=5)

    def observe_scene(self):
        return self._generate_frames(seconds=1)

    def _generate_frames(self, seconds):
        for _ in range(seconds * FRAMES_PER_SECOND):
            yield IMAGE, self._frame_count / FRAMES_PER_SECOND
            self._frame_count += 1


def run_planner(statecast, robot):
    Planner(statecast.client, STREAM, robot, lock_step=True).execute_plan([INSTRUCTION])


def get_reported_instructions(statecast):
    return [call.request.verb for call in statecast.get_calls("ReportAction")]


def test_a_successful_attempt_is_reported(statecast):
    robot = FakeRobot(statecast, ["end"])
    run_planner(statecast, robot)
    assert robot.attempt_count == 1
    assert get_reported_instructions(statecast) == [INSTRUCTION]


def test_a_failed_attempt_is_repeated_and_only_the_success_is_reported(statecast):
    robot = FakeRobot(statecast, ["initial", "end"])
    run_planner(statecast, robot)
    assert robot.attempt_count == 2
    assert get_reported_instructions(statecast) == [INSTRUCTION]


def test_a_step_that_never_succeeds_stops_the_plan(statecast):
    robot = FakeRobot(statecast, ["initial"] * MAX_ATTEMPT_COUNT)
    with pytest.raises(StepError, match="is not done"):
        run_planner(statecast, robot)
    assert robot.attempt_count == MAX_ATTEMPT_COUNT
    assert get_reported_instructions(statecast) == []


def test_an_attempt_that_was_not_seen_is_not_repeated(statecast):
    robot = FakeRobot(statecast, ["background"])
    with pytest.raises(StepError, match="not in view"):
        run_planner(statecast, robot)
    assert robot.attempt_count == 1
