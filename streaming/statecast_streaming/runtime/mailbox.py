"""An actor's input queue. It has no thread of its own, so a server's thread count does not grow with its streams."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _Message[Result]:
    handler: Callable[[], Result]
    future: Future[Result] = field(default_factory=Future)
    is_dequeued: bool = False

    def run_handler(self) -> None:
        if not self.future.set_running_or_notify_cancel():
            return
        try:
            result = self.handler()
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(result)


async def wait_for_thread_result[Result](future: Future[Result]) -> Result:
    """Return another thread's result, after the callbacks that it scheduled on this loop before setting it have run."""
    loop_future = asyncio.wrap_future(future)
    if loop_future.done():
        # Awaiting a finished future does not yield, so a reply would overtake the events that its handler published.
        await asyncio.sleep(0)
    return await loop_future


class Mailbox:
    """Runs handlers one at a time, in the order of their submission, and never on the event loop.

    Each submission supplies a thread, which drains the queue up to and including its own message. No message is
    therefore left waiting, and no thread is delayed by later messages. A handler's result or exception goes only to
    its submitter. A handler must not submit to its own mailbox.
    """

    def __init__(self) -> None:
        self._queue: deque[_Message[Any]] = deque()
        self._consumer_lock = threading.Lock()

    @property
    def queued_count(self) -> int:
        """The number of messages whose handlers have not started. The owner enforces its limit with this."""
        return len(self._queue)

    def run_blocking[Result](self, handler: Callable[[], Result]) -> Result:
        """Queue `handler` and return its result. The calling thread drains the queue, which saves a thread switch."""
        message = _Message(handler)
        self._queue.append(message)
        self._drain_through(message)
        return message.future.result()

    async def run_async[Result](self, handler: Callable[[], Result]) -> Result:
        """Queue `handler` and return its result. A thread of the loop's default executor drains the queue.

        If the caller is cancelled before the handler starts, the handler is skipped.
        """
        message = _Message(handler)
        self._queue.append(message)
        asyncio.get_running_loop().run_in_executor(None, self._drain_through, message)
        return await wait_for_thread_result(message.future)

    def _drain_through(self, last_message: _Message[Any]) -> None:
        with self._consumer_lock:
            while not last_message.is_dequeued:
                message = self._queue.popleft()
                message.is_dequeued = True
                message.run_handler()
