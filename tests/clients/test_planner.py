"""The example planner against a real server, with a simulated robot whose attempts are scripts of phase letters."""

import asyncio
import itertools
import runpy
import sys
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from statecast_client import Client, StepStatus
from support.media import SAMPLES_PER_SECOND, create_phase_image
from support.paths import REPOSITORY_ROOT

PLANNER_PATH = REPOSITORY_ROOT / "clients/python/examples/planner.py"
example = SimpleNamespace(**runpy.run_path(str(PLANNER_PATH)))

INSTRUCTION = "open the drawer"
INITIAL_VIEW = "i" * 8
FAILED_ATTEMPT = "iittiiii"
SUCCESSFUL_ATTEMPT = "iiiiiiiE"
OCCLUDED_ATTEMPT = "iitt____"

pytestmark = pytest.mark.usefixtures("verifier")


class ScriptedRobot:
    """Films the next of `scripts` for each call. `calls` has "perform" or "observe" for each."""

    def __init__(self, *scripts):
        self.calls = []
        self._scripts = iter(scripts)
        self._frame_indices = itertools.count()

    def perform_skill(self, instruction):
        return self._film_next_script("perform")

    def observe_scene(self):
        return self._film_next_script("observe")

    def _film_next_script(self, call_name):
        self.calls.append(call_name)
        for letter in next(self._scripts):
            yield create_phase_image(letter), next(self._frame_indices) / SAMPLES_PER_SECOND


@pytest.fixture
def execute_plan(server):
    async def execute_plan(robot):
        with Client(server.grpc_address) as statecast:
            planner = example.Planner(statecast, "kitchen", robot, lock_step=True)
            await asyncio.to_thread(planner.execute_plan, [INSTRUCTION])

    return execute_plan


async def push_frames_in_lock_step(client, frames):
    """Return the state after the last frame."""
    for image, capture_time in frames:
        response = await client.push_frame("kitchen", image, capture_time=capture_time, lock_step=True)
    return response.state


async def list_reported_flags(client):
    """Return whether each action in the history was reported, as opposed to watched. Recognised ones are omitted."""
    history = (await client.get_state("kitchen")).history
    return [action.reported for action in history if action.reported or action.confirmed_by]


async def test_a_failed_attempt_is_retried_and_only_the_success_is_reported(client, execute_plan):
    robot = ScriptedRobot(INITIAL_VIEW, FAILED_ATTEMPT, SUCCESSFUL_ATTEMPT)
    await execute_plan(robot)
    assert robot.calls == ["observe", "perform", "perform"]
    assert await list_reported_flags(client) == [True]


async def test_attempts_that_all_fail_complete_no_step(client, execute_plan):
    await client.set_procedure("kitchen", f"- {INSTRUCTION}")
    with pytest.raises(example.StepError, match="not done after 3 attempts"):
        await execute_plan(ScriptedRobot(INITIAL_VIEW, *[FAILED_ATTEMPT] * 3))
    state = await client.get_state("kitchen")
    assert state.procedure.steps[0].status != StepStatus.STEP_STATUS_COMPLETED
    assert not state.history


@pytest.mark.parametrize(("end_frame_count", "is_reported_first"), [(0, True), (60, False)])
async def test_the_report_and_the_watch_complete_one_step_in_either_order(
    client, execute_plan, end_frame_count, is_reported_first
):
    await client.set_procedure("kitchen", f"[{INSTRUCTION}, {INSTRUCTION}]")
    robot = ScriptedRobot(INITIAL_VIEW, FAILED_ATTEMPT, SUCCESSFUL_ATTEMPT + "E" * end_frame_count, "E" * 12)
    await execute_plan(robot)
    state = await push_frames_in_lock_step(client, robot.observe_scene())
    assert await list_reported_flags(client) == [is_reported_first]
    assert [step.status == StepStatus.STEP_STATUS_COMPLETED for step in state.procedure.steps] == [True, False]


async def test_a_goal_that_already_held_is_neither_retried_nor_reported(client, execute_plan):
    robot = ScriptedRobot("E" * 8, "E" * 8)
    await execute_plan(robot)
    assert robot.calls == ["observe", "perform"]
    assert await list_reported_flags(client) == []


async def test_cannot_tell_leads_to_another_observation_and_no_second_attempt(client, execute_plan):
    robot = ScriptedRobot(INITIAL_VIEW, OCCLUDED_ATTEMPT, "EE")
    await execute_plan(robot)
    assert robot.calls == ["observe", "perform", "observe"]
    assert await list_reported_flags(client) == [True]


async def test_the_plan_stops_if_no_observation_decides(client, execute_plan):
    robot = ScriptedRobot(INITIAL_VIEW, OCCLUDED_ATTEMPT, "__", "__")
    with pytest.raises(example.StepError, match=r"cannot tell .* not in view"):
        await execute_plan(robot)
    assert robot.calls == ["observe", "perform", "observe", "observe"]
    assert await list_reported_flags(client) == []


@pytest.mark.slow
async def test_the_script_guides_a_person_through_its_plan(server, client):
    # The fake verifier ignores the instruction, so it finds the later steps already done.
    robot = ScriptedRobot(INITIAL_VIEW, FAILED_ATTEMPT, SUCCESSFUL_ATTEMPT, "EE", "EE")
    command = [sys.executable, PLANNER_PATH, "kitchen", server.grpc_address]
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    prompts = []
    async for line in process.stdout:
        if line.endswith(b"press Enter.\n"):
            prompts.append(line.decode().split()[1])
            await push_frames_in_lock_step(client, robot.observe_scene())
            process.stdin.write(b"\n")
    assert await process.wait() == 0
    assert prompts == ["the", "open", "open", "take", "close"]
    history = (await client.get_state("kitchen")).history
    assert [action.verb for action in history if action.reported] == ["open"]
