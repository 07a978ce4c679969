"""The action `~/wait_for_change`."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from contextlib import aclosing
from typing import TypeAlias

from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from statecast_interfaces.action import WaitForChange
from statecast_interfaces.msg import Completion, WatchState

from statecast_client import AsyncClient, Phase, StatecastError
from statecast_ros.camera import Camera, get_camera
from statecast_ros.event_converter import EventConverter
from statecast_ros.loop_bridge import LoopBridge

MAX_GOAL_COUNT = 64
MAX_TIMEOUT_SECONDS = 3600
Result: TypeAlias = WaitForChange.Result


class WaitAction:
    """Accepts every goal, since a rejection cannot carry a reason. An invalid one is aborted with its cause."""

    def __init__(self, node: Node, client: AsyncClient, bridge: LoopBridge, cameras: Mapping[str, Camera]) -> None:
        self._client = client
        self._bridge = bridge
        self._cameras = cameras
        self._tasks_by_goal_id: dict[bytes, Future[Result]] = {}
        self._server = ActionServer(
            node,
            WaitForChange,
            "~/wait_for_change",
            self._execute_goal,
            cancel_callback=self._cancel_goal,
            callback_group=ReentrantCallbackGroup(),
        )

    async def _execute_goal(self, goal: ServerGoalHandle) -> Result:
        """Runs in the executor, as `_cancel_goal` does, so a cancellation cannot race with the goal's end."""
        result = None if goal.is_cancel_requested else await self._get_result(goal)
        if result is None or goal.is_cancel_requested:
            goal.canceled()
            return Result(outcome=Result.CANCELED, reason="the goal was canceled")
        if result.outcome == Result.COMPLETED:
            goal.succeed()
        else:
            goal.abort()
        return result

    def _cancel_goal(self, goal: ServerGoalHandle) -> CancelResponse:
        if task := self._tasks_by_goal_id.get(bytes(goal.goal_id.uuid)):
            task.cancel()
        return CancelResponse.ACCEPT

    async def _get_result(self, goal: ServerGoalHandle) -> Result:
        if len(self._tasks_by_goal_id) >= MAX_GOAL_COUNT:
            return Result(outcome=Result.FAILED, reason=f"the node runs at most {MAX_GOAL_COUNT} goals at once")
        task = self._bridge.start_task(self._wait_with_timeout(goal))
        self._tasks_by_goal_id[bytes(goal.goal_id.uuid)] = task
        try:
            return await self._bridge.wait_for_result(task)
        except CancelledError:
            return Result(outcome=Result.FAILED, reason="the node is stopping")
        finally:
            del self._tasks_by_goal_id[bytes(goal.goal_id.uuid)]

    async def _wait_with_timeout(self, goal: ServerGoalHandle) -> Result:
        request = goal.request
        try:
            _validate_request(request)
            camera = get_camera(self._cameras, request.stream)
            completion = await asyncio.wait_for(self._wait_for_completion(goal, camera), request.timeout)
        except StatecastError as error:
            return Result(outcome=Result.FAILED, reason=str(error))
        except asyncio.TimeoutError:
            return Result(outcome=Result.TIMED_OUT, reason=f"no completion was seen within {request.timeout:g} s")
        return Result(outcome=Result.COMPLETED, completion=completion)

    async def _wait_for_completion(self, goal: ServerGoalHandle, camera: Camera) -> Completion:
        async with camera.watches.acquire_watch(goal.request.change) as watch:
            # END can last for ever, so it is reset. A change that is under way keeps its evidence.
            if watch.phase == Phase.PHASE_END:
                watch = await self._client.reset_watch(camera.stream, watch.watch_id)
            converter = EventConverter(camera.sender.find_header, [watch])
            subscription = self._client.events(camera.stream, after=watch.entered_sequence, observations=True)
            async with aclosing(subscription) as events:
                async for event in events:
                    for message in converter.convert_event(event):
                        if isinstance(message, Completion) and message.watch_id == watch.watch_id:
                            return message
                        if isinstance(message, WatchState) and message.watch_id == watch.watch_id:
                            goal.publish_feedback(WaitForChange.Feedback(state=message))
                    if event.stream_changed.removed_watch_id == watch.watch_id:
                        break
        raise StatecastError(f"the watch {watch.watch_id!r} was removed, or its stream was deleted")


def _validate_request(request: WaitForChange.Goal) -> None:
    if not request.change.strip():
        raise StatecastError("change must not be empty")
    if not 0 < request.timeout <= MAX_TIMEOUT_SECONDS:
        raise StatecastError(f"timeout must be over 0 and at most {MAX_TIMEOUT_SECONDS} s; got {request.timeout:g}")
