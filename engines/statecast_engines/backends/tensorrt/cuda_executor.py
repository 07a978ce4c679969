"""Runs every call on a CUDA context in one thread, because a context is current in only one thread."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from statecast_engines.engine import EngineError


class CudaContextExecutor:
    """A single-thread executor that is still running during `atexit` hooks, so that one can release the context.

    `ThreadPoolExecutor` cannot serve: Python joins its threads, and it refuses new jobs, before those hooks run.
    """

    def __init__(self) -> None:
        # Each caller waits for its job, so the number of calling threads bounds the queue's length.
        self._jobs: queue.Queue[tuple[Callable[[], Any], Future[Any]]] = queue.Queue()
        # Python joins a non-daemon thread before it runs the exit hook that would stop this one.
        self._thread = threading.Thread(target=self._run_jobs, name="statecast-gpu", daemon=True)
        self._thread.start()

    def run_job[Result](self, job: Callable[[], Result], timeout_seconds: float) -> Result:
        """Run `job` in the context's thread and return its result. Any failure or timeout raises `EngineError`."""
        future: Future[Result] = Future()
        try:
            self._jobs.put((job, future))
            return future.result(timeout_seconds)
        except queue.ShutDown:
            raise EngineError("the engine is closed") from None
        except TimeoutError:
            future.cancel()
            raise EngineError(f"the GPU did not answer within {timeout_seconds:g} s") from None

    def shut_down(self, final_job: Callable[[], None], timeout_seconds: float) -> None:
        """Run the queued jobs and then `final_job`, and wait at most `timeout_seconds` for the thread to end.

        `final_job` runs even after the timeout, because pycuda aborts when a thread ends with a context current.
        """
        with suppress(queue.ShutDown):  # Two threads closed the engine at once.
            self._jobs.put((final_job, Future()))
        self._jobs.shutdown()
        self._thread.join(timeout_seconds)

    def _run_jobs(self) -> None:
        with suppress(queue.ShutDown):
            while True:
                job, future = self._jobs.get()
                if future.set_running_or_notify_cancel():
                    _complete_future(future, job)


def _complete_future[Result](future: Future[Result], job: Callable[[], Result]) -> None:
    try:
        future.set_result(job())
    except Exception as error:
        # The original's traceback refers to CUDA objects, which would then be freed in a thread without the context.
        message = str(error) if isinstance(error, EngineError) else f"the GPU failed: {error!r}"
        future.set_exception(EngineError(message))
