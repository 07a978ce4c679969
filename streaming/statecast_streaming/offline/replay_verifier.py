"""Answers a replayed stream's verification requests synchronously, so that its events do not depend on timing."""

import logging
import math
from collections import deque
from collections.abc import Iterator

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.stream import Stream
from statecast_streaming.core.verification.messages import VerificationRequest, VerificationResult
from statecast_streaming.core.verification.records import create_verification_record
from statecast_streaming.errors import Unavailable
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.runtime.verification.frame_buffer import FrameBuffer, extract_usable_frame
from statecast_streaming.runtime.verification.invocation import call_verifier
from statecast_streaming.runtime.verification.verifier import BufferedFrame, Verifier, VerifierError

log = logging.getLogger(__name__)


class ReplayVerifier:
    """The verifier and the frame buffer of one replayed source. With no `verifier`, its methods do nothing."""

    def __init__(self, verifier: Verifier | None) -> None:
        self._verifier = verifier
        # A source is read ahead of the core, by many seconds in hindsight. These frames must not yet evict others.
        self._pending_frames: deque[BufferedFrame] = deque()
        self._frame_buffer = FrameBuffer()
        self._request_count = 0
        self._error_count = 0
        self._first_error = ""

    @property
    def is_enabled(self) -> bool:
        """Whether there is a verifier, so that samples need a JPEG."""
        return self._verifier is not None

    def add_sample(self, sample: Sample) -> None:
        """Store an inspected sample's JPEG, before the core gets its frame. The reading thread may call this."""
        if frame := extract_usable_frame(sample):
            self._pending_frames.append(frame)

    def answer_requests(self, stream: Stream) -> Iterator[pb.Event]:
        """Apply a result for each request that `stream` makes, and yield the events. Call it after each input."""
        current_offset = -math.inf if stream.offset is None else stream.offset
        while self._pending_frames and self._pending_frames[0].offset <= current_offset:
            self._frame_buffer.add_frame(self._pending_frames.popleft())
        while self._verifier and (request := stream.take_verification_request()):
            record = create_verification_record(request, self._verify_request(self._verifier, request))
            self._count_result(record.error)
            yield from stream.apply_verification_record(record)

    def raise_if_failed(self) -> None:
        """Raise `Unavailable` if any request failed, since completions may then be missing or late."""
        if self._error_count:
            raise Unavailable(
                f"{self._error_count} of {self._request_count} verification requests failed, "
                f"so completions may be missing: {self._first_error}"
            )

    def _verify_request(self, verifier: Verifier, request: VerificationRequest) -> VerificationResult:
        frames = self._frame_buffer.get_frames(request.start_offset, request.end_offset)
        try:
            verdicts = call_verifier(verifier, frames, request.questions)
        except VerifierError as error:
            return VerificationResult(request.id, verifier.name, error=str(error))
        return VerificationResult(request.id, verifier.name, tuple(verdicts))

    def _count_result(self, error: str) -> None:
        self._request_count += 1
        self._error_count += bool(error)
        if error and not self._first_error:
            self._first_error = error
            log.warning("The verifier is failing: %s", error)
