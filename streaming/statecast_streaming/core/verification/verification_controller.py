"""Runs a stream's side of the cascade: creates its requests, applies their results, and reports who is waiting."""

from collections.abc import Sequence
from typing import NamedTuple

from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1.storage_pb2 import VerificationRecord
from statecast_streaming.core.events import EventEmitter
from statecast_streaming.core.states.frames import EvidenceFrame
from statecast_streaming.core.states.watch import Watch, WatchUpdate
from statecast_streaming.core.states.watch_set import WatchSet
from statecast_streaming.core.verification.change_detector import ChangeDetector
from statecast_streaming.core.verification.messages import VerificationRequest
from statecast_streaming.core.verification.questions import build_question
from statecast_streaming.core.verification.request_limiter import RequestLimiter
from statecast_streaming.core.verification.scene_timeline import SceneTimeline
from statecast_streaming.core.verification.verdict_tracker import VerdictTracker

LATE_SECONDS = 5
TIMEOUT_SECONDS = 60


class _OutstandingRequest(NamedTuple):
    request: VerificationRequest
    trackers: Sequence[VerdictTracker]
    creation_offset: float


class VerificationController:
    """Keeps at most one request outstanding. Offsets are media time in seconds.

    Call `update_requests` after each input that can make a verdict due.
    """

    def __init__(self, watch_set: WatchSet, emitter: EventEmitter) -> None:
        self._watch_set = watch_set
        self._emitter = emitter
        self._detector = ChangeDetector()
        self._timeline = SceneTimeline()
        self._limiter = RequestLimiter()
        self._trackers: dict[Watch, VerdictTracker] = {}
        self._outstanding: _OutstandingRequest | None = None
        self._is_request_taken = False
        self._request_count = 0
        self._has_source_ended = False
        self._error = ""

    @property
    def outstanding_request(self) -> VerificationRequest | None:
        """The request whose result is awaited."""
        return self._outstanding.request if self._outstanding else None

    def take_request(self) -> VerificationRequest | None:
        """Return the outstanding request, unless it has been returned before."""
        request = None if self._is_request_taken else self.outstanding_request
        self._is_request_taken = True
        return request

    def process_frame(self, evidence_frame: EvidenceFrame) -> None:
        """Advance by a frame that the watches have processed."""
        self._has_source_ended = False
        is_light_watched = any(watch.action_tracker.is_light_source for watch in self._watch_set)
        change = self._detector.detect_change(evidence_frame, ignores_lighting=not is_light_watched)
        self._timeline.add_frame(evidence_frame.frame, has_change=change.is_major, has_minor_change=change.is_minor)
        # A reset or a re-teach replaces the `Watch`, and so discards its tracker.
        self._trackers = {
            watch: self._trackers.get(watch) or VerdictTracker(watch, self._timeline) for watch in self._watch_set
        }
        for tracker in self._trackers.values():
            tracker.process_frame(is_break=bool(evidence_frame.discontinuity))

    def end_source(self) -> None:
        """Make every unverified change due, whatever the request rate, because no frame will follow."""
        self._has_source_ended = True
        for tracker in self._get_trackers():
            tracker.read_proposal()

    def apply_record(self, record: VerificationRecord) -> list[WatchUpdate]:
        """Apply a result, and return the updates of the watches whose state it changed."""
        # A replay with other watches or models makes other requests, which a recorded later window supersedes.
        request = self.outstanding_request
        if request and (record.request_id == request.id or record.end_offset > request.end_offset):
            self._finish_request(record.error)
        if record.error:
            return []
        trackers = {tracker.watch.spec.id: tracker for tracker in self._get_trackers()}
        verdicts = [verdict for verdict in record.verdicts if verdict.watch_id in trackers]
        updates = [trackers[verdict.watch_id].apply_verdict(verdict, record) for verdict in verdicts]
        return [update for update in updates if update]

    def update_requests(self) -> list[pb.VerificationChange]:
        """Abandon or create a request if it is time to, and return the changes of the watches' statuses."""
        if self._emitter.status == pb.STREAM_STATUS_CLOSED:
            return []
        offset = self._emitter.offset or 0
        if self._outstanding and offset - self._outstanding.creation_offset > TIMEOUT_SECONDS:
            self._finish_request(f"the verifier did not answer within {TIMEOUT_SECONDS} s")
        is_live = self._emitter.status == pb.STREAM_STATUS_LIVE
        trackers = [tracker for tracker in self._get_trackers() if build_question(tracker.watch)]
        due_trackers = [
            tracker
            for tracker in trackers
            if tracker.is_verdict_due(is_live=is_live, has_source_ended=self._has_source_ended)
        ]
        is_free = self._outstanding is None
        is_final = self._has_source_ended or not is_live
        if due_trackers and is_free and self._limiter.acquire_token(offset, is_final=is_final):
            self._create_request(trackers, due_trackers)
        return self._update_statuses(due_trackers)

    def _get_trackers(self) -> list[VerdictTracker]:
        """Return the trackers of the current watches that have had a frame."""
        return [self._trackers[watch] for watch in self._watch_set if watch in self._trackers]

    def _finish_request(self, error: str) -> None:
        self._outstanding = None
        self._error = error
        if error:
            self._limiter.record_error(self._emitter.offset or 0)
        else:
            self._limiter.record_success()

    def _create_request(self, trackers: Sequence[VerdictTracker], due_trackers: Sequence[VerdictTracker]) -> None:
        """Ask for the due watch with the oldest verdict, and for every other watch that its window suits."""
        first = min(due_trackers, key=lambda tracker: tracker.verified_offset)
        if first.is_initial_due:
            start_offset = end_offset = first.min_start_offset
            candidates = [tracker for tracker in due_trackers if tracker.is_initial_due]
            included = [tracker for tracker in candidates if tracker.min_start_offset == start_offset]
        else:
            start_offsets = {
                tracker: tracker.get_start_offset()
                for tracker in trackers
                if not tracker.is_initial_due and (tracker in due_trackers or tracker.has_unverified_change)
            }
            start_offset = min(offset for offset in start_offsets.values() if offset >= first.min_start_offset)
            end_offset = self._timeline.latest.offset
            included = [
                tracker
                for tracker, required_offset in start_offsets.items()
                if tracker.min_start_offset <= start_offset <= required_offset
            ]
        # A slow verifier may answer only the first questions, so those are the ones that have waited longest.
        included.sort(key=lambda tracker: tracker.verified_offset)
        self._request_count += 1
        questions = tuple(filter(None, (build_question(tracker.watch) for tracker in included)))
        request = VerificationRequest(self._request_count, start_offset, end_offset, questions)
        self._outstanding = _OutstandingRequest(request, included, self._emitter.offset or 0)
        self._is_request_taken = False

    def _update_statuses(self, due_trackers: Sequence[VerdictTracker]) -> list[pb.VerificationChange]:
        waiting_trackers = {*due_trackers, *(self._outstanding.trackers if self._outstanding else ())}
        changes = []
        for tracker in self._get_trackers():
            watch = tracker.watch
            watch.has_unverified_change = tracker.has_unverified_change
            status = self._get_waiting_status() if tracker in waiting_trackers else pb.VERIFICATION_STATUS_IDLE
            error = self._error if status == pb.VERIFICATION_STATUS_UNAVAILABLE else ""
            if (status, error) != (watch.verification.status, watch.verification.error):
                watch.verification = pb.VerificationChange(watch_id=watch.spec.id, status=status, error=error)
                changes.append(watch.verification)
        return changes

    def _get_waiting_status(self) -> pb.VerificationStatus.ValueType:
        if self._error:
            return pb.VERIFICATION_STATUS_UNAVAILABLE
        if self._outstanding and (self._emitter.offset or 0) - self._outstanding.creation_offset > LATE_SECONDS:
            return pb.VERIFICATION_STATUS_LATE
        return pb.VERIFICATION_STATUS_PENDING
