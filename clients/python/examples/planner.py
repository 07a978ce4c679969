"""A planner with no threads: it runs a skill, asks `Verify` whether it worked, and retries a failure that was seen.

Import `Planner` and give it your robot, or be the robot, in front of a camera that publishes to STREAM:

    python planner.py STREAM [ADDRESS]
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from statecast_client import Client, Outcome, StatecastError, seconds_of
from statecast_proto.v1.service_pb2 import VerifyResponse

PLAN = ["open the drawer", "take the spoon from the drawer", "close the drawer"]
MAX_ATTEMPT_COUNT = 3
MAX_OBSERVATION_COUNT = 2

Frames = Iterable[tuple[Any, float]]
"""Each is an image that `push_frame` takes, and its capture time in seconds."""


class Robot(Protocol):
    """Yields its camera's frames while it moves, or none if the video reaches the stream in another way."""

    def perform_skill(self, instruction: str) -> Frames:
        """Make one attempt at `instruction`."""

    def observe_scene(self) -> Frames:
        """Give the camera a clear view for a moment, and move no object."""


class StepError(Exception):
    """A step failed or could not be verified, so the plan must not continue."""


@dataclass
class Planner:
    """Executes instructions with `robot`, whose camera is `stream`. Set `lock_step` for a simulator."""

    statecast: Client
    stream: str
    robot: Robot
    lock_step: bool = False

    def execute_plan(self, plan: Iterable[str]) -> None:
        """Execute each instruction in turn. Raises `StepError` or `StatecastError`."""
        self._push_frames(self.robot.observe_scene())
        for instruction in plan:
            self._execute_step(instruction)

    def _execute_step(self, instruction: str) -> None:
        for _ in range(MAX_ATTEMPT_COUNT):
            start_offset = self._get_offset()
            self._push_frames(self.robot.perform_skill(instruction))
            reply = self._verify_attempt(instruction, start_offset)
            print(f"{instruction}: {reply.reason}")
            if reply.outcome == Outcome.OUTCOME_DONE:
                # With `start`, this report and a watch's completion count as one action, however far apart they are.
                self.statecast.report_action(self.stream, instruction, start=start_offset)
                return
            if reply.outcome == Outcome.OUTCOME_ALREADY_DONE:
                return  # The goal holds, but no action was seen, so there is none to report.
            if reply.outcome != Outcome.OUTCOME_NOT_DONE:
                # The attempt may have worked, and repeating it could do damage.
                raise StepError(f"cannot tell whether {instruction!r} is done: {reply.reason}")
        raise StepError(f"{instruction!r} is not done after {MAX_ATTEMPT_COUNT} attempts")

    def _verify_attempt(self, instruction: str, start_offset: float) -> VerifyResponse:
        """Judge the video since `start_offset` seconds. After CANNOT_TELL, get a better view and ask again."""
        for observation_count in range(MAX_OBSERVATION_COUNT + 1):
            if observation_count:
                self._push_frames(self.robot.observe_scene())
            reply = self.statecast.verify(self.stream, instruction, look_back=self._get_offset() - start_offset)
            if reply.outcome != Outcome.OUTCOME_CANNOT_TELL:
                break
        return reply

    def _push_frames(self, frames: Frames) -> None:
        for image, capture_time in frames:
            self.statecast.push_frame(self.stream, image, capture_time=capture_time, lock_step=self.lock_step)

    def _get_offset(self) -> float:
        return seconds_of(self.statecast.get_state(self.stream).offset)


class Operator:
    """A person at the terminal, as a `Robot`."""

    def perform_skill(self, instruction: str) -> Frames:
        input(f"Please {instruction}, then press Enter.\n")
        return ()

    def observe_scene(self) -> Frames:
        input("Give the camera a clear view, then press Enter.\n")
        return ()


def main(stream: str, address: str = "127.0.0.1:50051") -> None:
    """Guide a person through `PLAN`."""
    try:
        with Client(address) as statecast:
            Planner(statecast, stream, Operator()).execute_plan(PLAN)
    except (StatecastError, StepError) as error:
        sys.exit(f"stopped: {error}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
