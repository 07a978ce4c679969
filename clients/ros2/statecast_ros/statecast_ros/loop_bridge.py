"""Lets a callback of the ROS executor await work in the asyncio event loop, without blocking either."""

import asyncio
import concurrent.futures
from collections.abc import Coroutine
from typing import Any, TypeVar

import rclpy.task
from rclpy.executors import Executor

ResultT = TypeVar("ResultT")


class LoopBridge:
    """Create it in the event loop, and call it from the executor's thread."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._loop = asyncio.get_running_loop()
        self.running_tasks: set[asyncio.Task[Any]] = set()
        """Only the event loop may use it."""

    def start_task(self, coroutine: Coroutine[Any, Any, ResultT]) -> concurrent.futures.Future[ResultT]:
        """Run `coroutine` in the event loop. Cancelling the returned future cancels it."""
        return asyncio.run_coroutine_threadsafe(self._track_task(coroutine), self._loop)

    async def wait_for_result(self, task: concurrent.futures.Future[ResultT]) -> ResultT:
        """Return the result of `task`. Raises its exception, or `concurrent.futures.CancelledError`."""
        is_done = rclpy.task.Future(executor=self._executor)

        def resume_callback(_: object) -> None:
            is_done.set_result(True)
            self._executor.wake()

        task.add_done_callback(resume_callback)
        await is_done
        return task.result()

    async def _track_task(self, coroutine: Coroutine[Any, Any, ResultT]) -> ResultT:
        task = asyncio.create_task(coroutine)
        self.running_tasks.add(task)
        task.add_done_callback(self.running_tasks.discard)
        return await task
