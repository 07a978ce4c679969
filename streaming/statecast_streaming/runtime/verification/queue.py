"""Shares one verifier among all streams of a process, on threads that yield the CPU to the encoder."""

import asyncio
import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter

from statecast_streaming import metrics
from statecast_streaming.core.verification.messages import Question, Verdict
from statecast_streaming.runtime.verification.invocation import call_verifier_once
from statecast_streaming.runtime.verification.verifier import BufferedFrame, Verifier, VerifierError

# For each of the two priorities, so that neither can exclude the other.
MAX_QUEUED_JOB_COUNT = 64
# From submission to the verdicts, including the time in the queue.
TIMEOUT_SECONDS = 60
# An urgent job precedes the jobs that were submitted up to this long before it. The limit prevents starvation.
URGENT_LEAD_SECONDS = 15
# A tenth of a contended core. At 19, a preempted thread that holds the GIL would delay the other threads.
WORKER_NICENESS = 10
SHUTDOWN_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Job:
    frames: Sequence[BufferedFrame]
    questions: Sequence[Question]
    is_urgent: bool
    submit_time: float
    future: Future[list[Verdict]] = field(default_factory=Future)

    @property
    def sort_key(self) -> float:
        return self.submit_time - URGENT_LEAD_SECONDS * self.is_urgent


class VerificationQueue:
    """Runs jobs in the order of their submission. That is fair, since a stream has one request outstanding at most."""

    def __init__(self, verifier: Verifier) -> None:
        self.verifier = verifier
        self._queued_jobs: list[_Job] = []
        self._condition = threading.Condition()
        self._is_closed = False
        self._is_failing = False
        metrics.VERIFICATION_QUEUE_DEPTH.set_function(lambda: self.queued_count)
        # A call of `verify` cannot be interrupted, so one that hangs must not keep the process alive.
        self._worker_threads = [
            threading.Thread(target=self._run_worker, name="verifier-worker", daemon=True)
            for _ in range(verifier.worker_count)
        ]
        for thread in self._worker_threads:
            thread.start()

    @property
    def queued_count(self) -> int:
        """The number of jobs that wait for a worker thread."""
        return len(self._queued_jobs)

    async def verify_frames(
        self, frames: Sequence[BufferedFrame], questions: Sequence[Question], *, is_urgent: bool = False
    ) -> list[Verdict]:
        """Return the verdicts of `call_verifier_once`. `is_urgent` is for a job whose caller is blocked on it.

        Raises `VerifierError` for any failure, a full queue or a timeout. Cancellation removes a queued job.
        """
        job = _Job(frames, questions, is_urgent, time.monotonic())
        source = "call" if is_urgent else "watch"
        metrics.VERIFICATION_REQUESTS.labels(source).inc()
        try:
            verdicts = await self._run_job(job)
        except VerifierError as error:
            metrics.VERIFICATION_ERRORS.labels(source).inc()
            if not self._is_failing:
                log.warning("The verifier %s is failing: %s", self.verifier.name, error)
            self._is_failing = True
            raise
        self._is_failing = False
        metrics.VERIFICATION_SECONDS.observe(time.monotonic() - job.submit_time)
        return verdicts

    def close(self) -> None:
        """Fail the queued jobs, and wait up to `SHUTDOWN_TIMEOUT_SECONDS` for the running ones. Blocks."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
            while self._queued_jobs:
                future = self._queued_jobs.pop().future
                if future.set_running_or_notify_cancel():
                    future.set_exception(VerifierError("the server is stopping"))
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        for thread in self._worker_threads:
            thread.join(max(deadline - time.monotonic(), 0))

    async def _run_job(self, job: _Job) -> list[Verdict]:
        self._enqueue_job(job)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(job.future), TIMEOUT_SECONDS)
        except TimeoutError:
            raise VerifierError(f"the verifier gave no answer within {TIMEOUT_SECONDS:g} s") from None
        finally:
            with self._condition, suppress(ValueError):
                self._queued_jobs.remove(job)

    def _enqueue_job(self, job: _Job) -> None:
        with self._condition:
            if self._is_closed:
                raise VerifierError("the server is stopping")
            queued_count = sum(queued_job.is_urgent == job.is_urgent for queued_job in self._queued_jobs)
            if queued_count >= MAX_QUEUED_JOB_COUNT:
                raise VerifierError(f"the verifier is overloaded: {MAX_QUEUED_JOB_COUNT} requests are queued")
            self._queued_jobs.append(job)
            self._condition.notify()

    def _run_worker(self) -> None:
        _lower_thread_priority()
        while self._run_next_job():
            pass

    def _run_next_job(self) -> bool:
        """Wait for a job and run it, or return False once the queue is closed. Returning releases the job's frames."""
        with self._condition:
            self._condition.wait_for(lambda: self._is_closed or self._queued_jobs)
            if self._is_closed:
                return False
            job = min(self._queued_jobs, key=attrgetter("sort_key"))
            self._queued_jobs.remove(job)
        if job.future.set_running_or_notify_cancel():
            try:
                job.future.set_result(call_verifier_once(self.verifier, job.frames, job.questions))
            except VerifierError as error:
                # A new exception has no traceback, which would keep the frames alive in a reference cycle.
                job.future.set_exception(VerifierError(str(error)))
        return True


def _lower_thread_priority() -> None:
    """Only Linux has a niceness for each thread. Threads that this one creates inherit it."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(WORKER_NICENESS)
