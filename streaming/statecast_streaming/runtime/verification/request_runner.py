"""Runs the verification requests of one live stream through the shared queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from statecast_proto.v1.storage_pb2 import VerificationRecord
from statecast_streaming.core.verification.messages import VerificationRequest, VerificationResult
from statecast_streaming.core.verification.records import create_verification_record
from statecast_streaming.runtime.verification.queue import VerificationQueue
from statecast_streaming.runtime.verification.verifier import BufferedFrame, VerifierError

type ApplyRecord = Callable[[VerificationRecord], Awaitable[None]]

log = logging.getLogger(__name__)


class RequestRunner:
    """Owns the task of a stream's outstanding request. Only the event loop may use it."""

    def __init__(self, queue: VerificationQueue, stream_name: str) -> None:
        self._queue = queue
        self._stream_name = stream_name
        self._tasks: set[asyncio.Task[None]] = set()

    def start_request(
        self, request: VerificationRequest, frames: Sequence[BufferedFrame], apply_record: ApplyRecord
    ) -> None:
        """Verify `frames`, and pass the verdicts or the error to `apply_record`. An earlier request is cancelled."""
        self._cancel_tasks()
        task = asyncio.create_task(self._run_request(request, frames, apply_record))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def wait_until_idle(self) -> None:
        """Return once the outstanding request's result has been applied, and that of each request that it leads to."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Cancel the outstanding request. It does not wait for a running call of the verifier."""
        self._cancel_tasks()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _run_request(
        self, request: VerificationRequest, frames: Sequence[BufferedFrame], apply_record: ApplyRecord
    ) -> None:
        verifier_name = self._queue.verifier.name
        try:
            verdicts = await self._queue.verify_frames(frames, request.questions)
            result = VerificationResult(request.id, verifier_name, tuple(verdicts))
            # The watches that got no verdict stay due, so the core asks for them next.
            request = replace(request, questions=request.questions[: len(verdicts)])
        except VerifierError as error:
            result = VerificationResult(request.id, verifier_name, error=str(error))
        try:
            await apply_record(create_verification_record(request, result))
        except Exception:
            log.exception("A verification result of %r failed", self._stream_name, extra={"stream": self._stream_name})
