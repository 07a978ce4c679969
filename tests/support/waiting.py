"""Waiting for a condition, in real time or in virtual time."""

import asyncio
import inspect
import math
import time
from time import monotonic as get_real_time

POLL_INTERVAL_SECONDS = 0.01
# Shorter than the period of every timer in the server, so that each still fires as often as it would in real time.
VIRTUAL_STEP_SECONDS = 0.05


async def _evaluate_condition(condition):
    result = condition()
    return await result if inspect.iscoroutine(result) else result


async def wait_until(condition, timeout_seconds=10):
    """Poll `condition`, a function or a coroutine function, until it is true. Raise TimeoutError otherwise."""
    async with asyncio.timeout(timeout_seconds):
        while not await _evaluate_condition(condition):
            await asyncio.sleep(POLL_INTERVAL_SECONDS)


class VirtualClock:
    """Moves `time.monotonic`, and with it the event loop's timers, ahead of real time in this process.

    Between calls the clock runs at real speed, so sockets and threads work as usual.
    """

    def __init__(self, monkeypatch):
        self._offset_seconds = 0.0
        monkeypatch.setattr(time, "monotonic", lambda: get_real_time() + self._offset_seconds)

    async def sleep(self, seconds):
        """Advance the clock by at least `seconds`."""
        for _ in range(math.ceil(seconds / VIRTUAL_STEP_SECONDS)):
            await self._advance_one_step()

    async def wait_until(self, condition, timeout_seconds=10):
        """Advance the clock until `condition` is true. `timeout_seconds` is real time."""
        deadline = get_real_time() + timeout_seconds
        while not await _evaluate_condition(condition):
            if get_real_time() > deadline:
                raise TimeoutError(f"the condition is still false after {timeout_seconds} s")
            await self._advance_one_step()

    async def _advance_one_step(self):
        self._offset_seconds += VIRTUAL_STEP_SECONDS
        await asyncio.sleep(0.001)  # Runs the timers that became due, and releases the GIL for their threads.


class RealClock:
    """The interface of `VirtualClock`, for a server whose timers run in other processes."""

    sleep = staticmethod(asyncio.sleep)
    wait_until = staticmethod(wait_until)
