"""The time by which a stream's frames age and its waits time out."""

import asyncio
import time
from typing import Any, Protocol


class Clock(Protocol):
    """Wall time in a server, and virtual time under the pytest fixture."""

    def get_time(self) -> float:
        """Return seconds since an arbitrary origin. The result never decreases."""

    async def wait_for_future(self, future: asyncio.Future[Any], timeout_seconds: float) -> None:
        """Return once `future` is done or the timeout has passed. It is not cancelled."""


class SystemClock:
    """The `Clock` of wall time."""

    def get_time(self) -> float:
        """Return `time.monotonic()`."""
        return time.monotonic()

    async def wait_for_future(self, future: asyncio.Future[Any], timeout_seconds: float) -> None:
        """Wait in wall time."""
        await asyncio.wait([future], timeout=timeout_seconds)


SYSTEM_CLOCK = SystemClock()
