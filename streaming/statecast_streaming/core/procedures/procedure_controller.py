"""Runs a stream's procedure: advances its steps, and starts and stops the watches that they need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.events import EventEmitter, Events
from statecast_streaming.core.language import Change
from statecast_streaming.core.procedures.anticipation_mixture import mix_anticipation
from statecast_streaming.core.procedures.procedure import Procedure
from statecast_streaming.core.procedures.progress import (
    AVAILABLE_STATUSES,
    BLOCKED,
    PERFORMED_STATUSES,
    SKIPPED,
    ProcedureProgress,
    ProgressSnapshot,
)
from statecast_streaming.core.states.phases import END, INITIAL, TRANSITIONING
from statecast_streaming.core.states.watch import Watch
from statecast_streaming.core.states.watch_set import MAX_WATCH_COUNT, WatchSet
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.errors import Conflict

TARGET_STEP_WATCH_COUNT = 8
"""The number of watches that a procedure runs, unless it has more available steps."""


@dataclass(frozen=True, eq=False)
class ProcedureSpec:
    """A procedure with a watch for each of its changes."""

    procedure: Procedure
    watches: Mapping[Change, WatchSpec]


class _ProcedureRun:
    """The state of an attached procedure, which is discarded with it."""

    def __init__(self, spec: ProcedureSpec) -> None:
        self.spec = spec
        self.progress = ProcedureProgress(spec.procedure)
        self.emitted_state = pb.ProcedureState()
        self.last_performed_changes: list[Change] = []
        self._available_keys: set[tuple[int, str]] = set()

    def select_required_watches(self, unmanaged_specs: Sequence[WatchSpec]) -> dict[str, WatchSpec]:
        """Return the watches to run by id, for changes that `unmanaged_specs` do not cover.

        In order of priority: the available steps, the last performed step so that its END holds, and later steps.
        """
        available_changes = [step.change for step in self.progress.get_steps_by_status(*AVAILABLE_STATUSES)]
        later_steps = [*self.progress.get_restart_steps(), *self.progress.get_steps_by_status(BLOCKED, SKIPPED)]
        changes = [*available_changes, *self.last_performed_changes, *(step.change for step in later_steps)]
        covered_changes = {spec.change for spec in unmanaged_specs}
        specs = [self.spec.watches[change] for change in dict.fromkeys(changes) if change not in covered_changes]
        target_count = max(TARGET_STEP_WATCH_COUNT, len(available_changes) + 1)
        watch_count = min(target_count, MAX_WATCH_COUNT - len(unmanaged_specs))
        return {spec.id: spec for spec in specs[:watch_count]}

    def pop_newly_available_changes(self) -> set[Change]:
        """Return the changes of the steps that have become available, or entered a new round, since the last call."""
        steps = self.progress.get_steps_by_status(*AVAILABLE_STATUSES)
        steps_by_key = {(self.emitted_state.round, step.id): step for step in steps}
        changes = {step.change for key, step in steps_by_key.items() if key not in self._available_keys}
        self._available_keys = set(steps_by_key)
        return changes


class ProcedureController:
    """Owns a stream's procedure, if it has one. Pass the step changes that its methods return to `emit_changes`."""

    def __init__(self, watch_set: WatchSet, emitter: EventEmitter) -> None:
        self.is_overridden = False
        """Whether a client has set a procedure, or removed the default one."""
        self.needs_watch_sync = False
        """Whether the procedure's state has changed since `sync_watches`."""
        self._watch_set = watch_set
        self._emitter = emitter
        self._run: _ProcedureRun | None = None
        self._has_default = False

    @property
    def spec(self) -> ProcedureSpec | None:
        """The attached procedure."""
        return self._run.spec if self._run else None

    @property
    def emitted_state(self) -> pb.ProcedureState | None:
        """The state of the attached procedure that clients last received."""
        return self._run.emitted_state if self._run else None

    def is_attached(self, spec: ProcedureSpec) -> bool:
        """Return whether the attached procedure has the same file content as `spec`."""
        return self._run is not None and self._run.spec.procedure.source == spec.procedure.source

    def set_ownership(self, spec: ProcedureSpec | None, *, is_default: bool) -> None:
        """Record whether the server's settings or a client chose `spec`."""
        if is_default:
            self._has_default = spec is not None
        else:
            self.is_overridden = spec is not None or self._has_default

    def replace_procedure(self, spec: ProcedureSpec | None) -> Events:
        """Attach `spec` at its first step. With None, detach any procedure, which emits an empty state."""
        is_detaching = self._run is not None and spec is None
        self._run = _ProcedureRun(spec) if spec else None
        if not is_detaching:
            return []
        return [self._emitter.emit_event(procedure=pb.ProcedureState())]

    def create_snapshot(self) -> ProgressSnapshot | None:
        """Return the progress to persist, or None if there is no procedure."""
        return self._run.progress.create_snapshot() if self._run else None

    def restore_snapshot(self, snapshot: ProgressSnapshot, watch_states: Sequence[pb.WatchState]) -> None:
        """Restore the attached procedure's progress. The saved `watch_states` show which step was performed last."""
        run = self._require_run()
        run.progress.restore_snapshot(snapshot)
        watched_changes = {Change.parse_stored(state.change) for state in watch_states}
        performed_steps = run.progress.get_steps_by_status(*PERFORMED_STATUSES)
        run.last_performed_changes = [step.change for step in performed_steps if step.change in watched_changes][-1:]

    def set_step(self, step_id: str, *, completed: bool) -> list[pb.StepChange]:
        """Start or complete a step by hand. Raises NotFound, or Conflict if there is no procedure."""
        return self._require_run().progress.set_step(step_id, completed=completed)

    def handle_phase(self, change: Change, phase: int) -> list[pb.StepChange]:
        """Start or abandon a step, because the watch for `change` entered `phase` without a completion."""
        if self._run is None:
            return []
        if phase == TRANSITIONING:
            return self._run.progress.start_step(change)
        if phase == INITIAL:
            self._run.progress.abandon_step(change)
        return []

    def handle_completion(self, change: Change) -> list[pb.StepChange]:
        """Advance the procedure by a watched or reported action."""
        if self._run is None:
            return []
        step_changes = self._run.progress.complete_action(change)
        performed_ids = {
            step_change.step.id for step_change in step_changes if step_change.step.status in PERFORMED_STATUSES
        }
        if performed_ids:
            steps = self._run.spec.procedure.steps
            self._run.last_performed_changes = [step.change for step in steps if step.id in performed_ids]
        return step_changes

    def emit_changes(self, step_changes: Sequence[pb.StepChange]) -> Events:
        """Return an event for each step change, then one for the procedure's state if that has changed."""
        events = [self._emitter.emit_event(step=step_change) for step_change in step_changes]
        if self._run is None:
            return events
        state = self._run.progress.get_state()
        if state != self._run.emitted_state:
            self._run.emitted_state = state
            self.needs_watch_sync = True
            events.append(self._emitter.emit_event(procedure=state))
        return events

    def blend_anticipation(self, anticipation: pb.Anticipation) -> pb.Anticipation:
        """Return the mixture of `anticipation` and the available steps, or `anticipation` if there are none."""
        if self._run is None:
            return anticipation
        return mix_anticipation(anticipation, self._run.progress.compute_next_probabilities())

    def sync_watches(self) -> Events:
        """Stop the managed watches that are no longer required, restart those of new steps, and start the missing."""
        self.needs_watch_sync = False
        required_specs = {}
        newly_available_changes = set()
        if self._run:
            unmanaged_specs = [watch.spec for watch in self._watch_set if not watch.spec.is_procedure_managed]
            required_specs = self._run.select_required_watches(unmanaged_specs)
            newly_available_changes = self._run.pop_newly_available_changes()
        events = []
        for watch in list(self._watch_set):
            if watch.spec.is_procedure_managed and watch.spec.id not in required_specs:
                events += self._watch_set.stop_watch(watch.spec.id)
            # The frame at which a step becomes available is its best anchor.
            elif watch.spec.change in newly_available_changes and _can_restart(watch):
                events += self._watch_set.start_watch(watch.spec)
        for spec in required_specs.values():
            if spec.id not in self._watch_set.watches:
                events += self._watch_set.start_watch(spec)
        return events

    def _require_run(self) -> _ProcedureRun:
        if self._run is None:
            raise Conflict(f"stream {self._emitter.stream_name!r} has no procedure")
        return self._run


def _can_restart(watch: Watch) -> bool:
    """Return whether `watch` is at END, or is procedure-managed and has no action in progress."""
    may_be_in_progress = watch.phase == TRANSITIONING or watch.has_unverified_change
    return watch.phase == END or (watch.spec.is_procedure_managed and not may_be_in_progress)
