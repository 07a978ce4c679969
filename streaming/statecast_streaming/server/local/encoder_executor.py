"""Threads for calls that wait for the encoder."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from statecast_streaming.errors import LimitReached

MAX_CONCURRENT_CALL_COUNT = 64


class EncoderExecutor:
    """Encoding new text takes seconds. Such calls get their own threads, so that no other command waits for them."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(MAX_CONCURRENT_CALL_COUNT)
        self._running_count = 0

    async def run_function[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Return `function(*arguments)`. Raises `LimitReached` instead of queueing if all threads are busy."""
        if self._running_count >= MAX_CONCURRENT_CALL_COUNT:
            raise LimitReached(
                f"the server takes at most {MAX_CONCURRENT_CALL_COUNT} calls at once that encode text or images"
            )
        self._running_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)
        finally:
            self._running_count -= 1

    def close(self) -> None:
        """Refuse further calls, without waiting for the running ones."""
        self._executor.shutdown(wait=False, cancel_futures=True)
