"""A stream's watches, who added each, and the recogniser that runs while there is none."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.events import EventEmitter, Events
from statecast_streaming.core.language import Change
from statecast_streaming.core.states.estimator import StateEstimator
from statecast_streaming.core.states.frames import EvidenceFrame, Frame
from statecast_streaming.core.states.geometry import Box
from statecast_streaming.core.states.recognition import ActionRecogniser, RecognitionResult
from statecast_streaming.core.states.watch import Watch, WatchUpdate, settle_watches, update_watches
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import AlreadyExists, Conflict, LimitReached, NotFound

MAX_WATCH_COUNT = 32


class FrameResult(NamedTuple):
    """What frames changed, not yet announced. The recogniser runs only with no watch, so one field is always empty."""

    recognition: RecognitionResult
    updates: list[WatchUpdate]


class WatchSet:
    """Owns a stream's watches, in the order in which they were added.

    A watch is a default, which the server gives every stream; or a client's; or procedure-managed. Only clients'
    watches, and their removals of defaults, are saved.
    """

    def __init__(self, estimator: StateEstimator, emitter: EventEmitter, *, uses_verifier: bool = False) -> None:
        self._uses_verifier = uses_verifier
        self._estimator = estimator
        self._emitter = emitter
        self._watches: dict[str, Watch] = {}
        self._recogniser: ActionRecogniser | None = None
        self._default_ids: set[str] = set()
        self._removed_default_ids: set[str] = set()
        self._client_ids: set[str] = set()
        self._completion_offsets: dict[tuple[Change, Box | None], float] = {}

    def __iter__(self) -> Iterator[Watch]:
        return iter(self._watches.values())

    @property
    def watches(self) -> Mapping[str, Watch]:
        """The watches by id."""
        return self._watches

    @property
    def client_specs(self) -> tuple[WatchSpec, ...]:
        """The specs of the watches that clients added or taught."""
        return tuple(watch.spec for watch in self if watch.spec.id in self._client_ids)

    @property
    def removed_default_ids(self) -> frozenset[str]:
        """The ids of the default watches that a client removed, and has not added again."""
        return frozenset(self._removed_default_ids - self._client_ids)

    def get_spec(self, watch_id: str) -> WatchSpec:
        """Return the spec of a watch. Raises NotFound."""
        if watch := self._watches.get(watch_id):
            return watch.spec
        raise NotFound(f"stream {self._emitter.stream_name!r} has no watch {watch_id!r}")

    def add_watch(self, spec: WatchSpec, *, is_default: bool) -> Events:
        """Start a watch, or keep an equivalent one and return no event. Raises AlreadyExists or LimitReached."""
        existing = self._watches.get(spec.id)
        events = []
        if existing and existing.spec.is_equivalent_to(spec):
            if existing.spec.is_procedure_managed:
                existing.spec = spec  # The procedure will no longer remove it.
        elif existing and not existing.spec.is_procedure_managed:
            raise AlreadyExists(f"a different watch has the id {spec.id!r}; remove it first, or choose another id")
        else:
            events = self.start_watch(spec)
        owner_ids = self._default_ids if is_default else self._client_ids
        owner_ids.add(spec.id)
        return events

    def replace_watch(self, spec: WatchSpec) -> Events:
        """Start a client's watch in place of any with its id. Raises LimitReached."""
        events = self.start_watch(spec)
        self._client_ids.add(spec.id)
        return events

    def remove_watch(self, watch_id: str) -> Events:
        """Remove a watch at a client's request. Raises NotFound, or Conflict if it is procedure-managed."""
        if self.get_spec(watch_id).is_procedure_managed:
            raise Conflict(f"the procedure needs the watch {watch_id!r}; remove the procedure instead")
        self._client_ids.discard(watch_id)
        if watch_id in self._default_ids:
            self._removed_default_ids.add(watch_id)
        return self.stop_watch(watch_id)

    def start_watch(self, spec: WatchSpec) -> Events:
        """Start a watch, or the next cycle of the one with its id, leaving ownership as it is. Raises LimitReached."""
        existing = self._watches.get(spec.id)
        if not existing and len(self._watches) >= MAX_WATCH_COUNT:
            raise LimitReached(f"a stream takes at most {MAX_WATCH_COUNT} watches")
        cycle = existing.cycle + 1 if existing else 1
        watch = Watch(spec, self._estimator, cycle, uses_verifier=self._uses_verifier)
        self._watches[spec.id] = watch
        return [self.announce_phase(watch)]

    def stop_watch(self, watch_id: str) -> Events:
        """Delete a watch, leaving ownership as it is."""
        del self._watches[watch_id]
        return [self._emitter.emit_stream_change(removed_watch_id=watch_id)]

    def announce_phase(self, watch: Watch) -> pb.Event:
        """Return the event with which `watch` enters its current phase."""
        watch.entered_sequence = self._emitter.sequence + 1
        return self._emitter.emit_event(state_changed=watch.get_state())

    def reset_debounce(self) -> None:
        """Restart every watch's debounce, because video stopped or resumed."""
        for watch in self:
            watch.action_tracker.phase_tracker.reset_debounce()

    def process_frame(self, evidence_frame: EvidenceFrame) -> FrameResult:
        """Advance the watches by one frame, or the recogniser if there is no watch."""
        if self._watches:
            self._recogniser = None
            return FrameResult(RecognitionResult([], []), update_watches(self._estimator, list(self), evidence_frame))
        if self._recogniser is None:
            self._recogniser = ActionRecogniser(self._estimator)
        if evidence_frame.discontinuity:
            self._recogniser.break_continuity()
        elif evidence_frame.before_lighting_change:
            self._recogniser.handle_lighting_change()
        frame = evidence_frame.frame
        return FrameResult(self._recogniser.process_frame_features(frame.offset, frame.frame_features), [])

    def repeat_last_frame(self, last_frame: Frame, offsets: Sequence[float]) -> FrameResult:
        """Decide pending phases by repeating a source's last frame at the later `offsets`, in seconds."""
        if self._recogniser and not self._watches:
            return FrameResult(self._recogniser.repeat_last_frame(last_frame.frame_features, offsets), [])
        return FrameResult(RecognitionResult([], []), settle_watches(self._estimator, list(self), last_frame, offsets))

    def register_completion(self, change: Change, update: WatchUpdate) -> bool:
        """Note that `update` completed `change`, and return False if another watch already witnessed that action.

        A compound watch and a watch for its first part, for example, both witness that part.
        """
        key = (change, update.watch.spec.query.region)
        if update.start_offset < self._completion_offsets.get(key, -math.inf):
            return False
        # Reinserted, so that the first key is the least recently completed.
        self._completion_offsets.pop(key, None)
        self._completion_offsets[key] = update.end_offset
        if len(self._completion_offsets) > MAX_WATCH_COUNT:
            del self._completion_offsets[next(iter(self._completion_offsets))]
        return True

    def restore_setup(self, client_specs: Sequence[WatchSpec], removed_default_ids: frozenset[str]) -> Events:
        """Apply what clients asked for to a set that has only defaults.

        A client's watch replaces a default with its id, and as many other defaults as exceed `MAX_WATCH_COUNT`.
        """
        self._removed_default_ids = set(removed_default_ids)
        replaced_ids = removed_default_ids | {spec.id for spec in client_specs}
        kept_ids = [watch_id for watch_id in self._watches if watch_id not in replaced_ids]
        kept_ids = kept_ids[: MAX_WATCH_COUNT - len(client_specs)]
        events = []
        for watch_id in list(self._watches):
            if watch_id not in kept_ids:
                events += self.stop_watch(watch_id)
        for spec in client_specs:
            events += self.add_watch(spec, is_default=False)
        return events

    def restore_states(self, states: Iterable[pb.WatchState], unwitnessed_ids: frozenset[str]) -> Events:
        """Restore saved states. A watch that is not a client's is skipped if its id now names another change."""
        events = []
        for state in states:
            watch = self._watches.get(state.watch_id)
            if watch is None:
                continue
            if state.watch_id in self._client_ids or Change.parse_stored(state.change) == watch.spec.change:
                watch.restore_state(state, has_unwitnessed_part=state.watch_id in unwitnessed_ids)
                events.append(self._emitter.emit_event(state_changed=watch.get_state()))
        return events
