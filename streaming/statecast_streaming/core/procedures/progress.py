"""The status of each step of a procedure, as actions start and complete."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.language import Change
from statecast_streaming.core.procedures.procedure import Procedure, Step
from statecast_streaming.errors import NotFound

type StepStatus = pb.StepStatus.ValueType

BLOCKED = pb.STEP_STATUS_BLOCKED
READY = pb.STEP_STATUS_READY
STARTED = pb.STEP_STATUS_STARTED
COMPLETED = pb.STEP_STATUS_COMPLETED
OUT_OF_ORDER = pb.STEP_STATUS_OUT_OF_ORDER
SKIPPED = pb.STEP_STATUS_SKIPPED

AVAILABLE_STATUSES = (STARTED, READY)
PERFORMED_STATUSES = (COMPLETED, OUT_OF_ORDER)
FINISHED_STATUSES = (*PERFORMED_STATUSES, SKIPPED)
UNFINISHED_STATUSES = (*AVAILABLE_STATUSES, BLOCKED)

# The weights of a step as the next action, relative to a required step that is READY.
STARTED_STEP_WEIGHT = 4
OPTIONAL_STEP_WEIGHT = 0.5
# The prior for the fraction of actions that follow the procedure, as pseudo-counts.
PRIOR_EXPECTED_ACTION_COUNT = 3
PRIOR_ACTION_COUNT = 4


@dataclass(frozen=True)
class ProgressSnapshot:
    """The saved form of `ProcedureProgress`."""

    state: pb.ProcedureState
    action_count: int
    expected_action_count: int
    """The number of actions that completed a step in order."""
    part_counts: Mapping[str, int]
    """For each compound step in progress, by id, the number of its parts that are done."""


class ProcedureProgress:
    """Tracks the steps of one procedure. Its methods return the step changes to announce, in order.

    One completion out of order may be a false detection, so it skips nothing. Steps are skipped when a second
    completion depends on it.
    """

    def __init__(self, procedure: Procedure) -> None:
        self._procedure = procedure
        self._round = 1
        self._step_statuses: dict[str, StepStatus] = {}
        """The started and finished steps. READY and BLOCKED are derived."""
        self._action_count = 0
        self._expected_action_count = 0
        self._manual_step_id = ""
        self._part_counts: dict[str, int] = {}

    def create_snapshot(self) -> ProgressSnapshot:
        """Return the state to persist."""
        return ProgressSnapshot(
            self.get_state(), self._action_count, self._expected_action_count, dict(self._part_counts)
        )

    def restore_snapshot(self, snapshot: ProgressSnapshot) -> None:
        """Continue from `snapshot`, or ignore it if its steps are not this procedure's."""
        state = snapshot.state
        steps = self._procedure.steps
        if len(state.steps) != len(steps) or not all(map(_is_same_step, state.steps, steps, strict=True)):
            return
        step_ids = {saved_step.id: step.id for saved_step, step in zip(state.steps, steps, strict=True)}
        self._step_statuses = {
            step_ids[step.id]: step.status for step in state.steps if step.status in (STARTED, *FINISHED_STATUSES)
        }
        self._round = state.round
        self._manual_step_id = step_ids.get(state.current_step_id, "")
        self._action_count = snapshot.action_count
        self._expected_action_count = snapshot.expected_action_count
        self._part_counts = dict(snapshot.part_counts)

    def get_state(self) -> pb.ProcedureState:
        """Return the progress as the API shows it."""
        return pb.ProcedureState(
            name=self._procedure.name,
            steps=map(self._build_step_message, self._procedure.steps),
            current_step_id=next((step.id for step in self.get_steps_by_status(*AVAILABLE_STATUSES)), ""),
            round=self._round,
        )

    def get_status(self, step: Step) -> StepStatus:
        """Return the status of `step` in the current round."""
        if step.id in self._step_statuses:
            return self._step_statuses[step.id]
        return BLOCKED if self._get_unfinished_steps(step.required_ids) else READY

    def get_steps_by_status(self, *statuses: StepStatus) -> list[Step]:
        """Return the steps with any of `statuses`, in the order of the statuses and then of the file."""
        return [step for status in statuses for step in self._procedure.steps if self.get_status(step) == status]

    def get_restart_steps(self) -> list[Step]:
        """Return the first steps that the work has moved past, so that doing one again begins the next round."""
        if not self._procedure.repeat:
            return []
        first_steps = [step for step in self.get_steps_by_status(*FINISHED_STATUSES) if not step.required_ids]
        if all(step.optional for step in self.get_steps_by_status(*UNFINISHED_STATUSES)):
            return first_steps
        performed_steps = self.get_steps_by_status(*PERFORMED_STATUSES)
        return [step for step in first_steps if any(step.id in later.ancestor_ids for later in performed_steps)]

    def compute_next_probabilities(self) -> dict[Change, float]:
        """Return the probability that each available step's next part comes next. These sum to less than 1."""
        steps = self.get_steps_by_status(*AVAILABLE_STATUSES)
        weights = [self._get_weight(step) for step in steps]
        expected_count = self._expected_action_count + PRIOR_EXPECTED_ACTION_COUNT
        adherence = expected_count / (self._action_count + PRIOR_ACTION_COUNT)
        probabilities = dict.fromkeys(map(self._get_next_part, steps), 0.0)
        for step, weight in zip(steps, weights, strict=True):
            probabilities[self._get_next_part(step)] += adherence * weight / sum(weights)
        return probabilities

    def start_step(self, change: Change) -> list[pb.StepChange]:
        """Start the first READY step with `change`, unless such a step is already STARTED."""
        step = self._find_step(change, *AVAILABLE_STATUSES)
        if step is None or self.get_status(step) != READY:
            return []
        return [self._set_status(step, STARTED)]

    def abandon_step(self, change: Change) -> None:
        """Return the STARTED step with `change` to READY, unless it was set by hand or has a finished part."""
        step = self._find_step(change, STARTED)
        if step and step.id != self._manual_step_id and step.id not in self._part_counts:
            del self._step_statuses[step.id]

    def complete_action(self, change: Change) -> list[pb.StepChange]:
        """Apply one finished action. It may complete a step, or the next part of an available compound step."""
        available_steps = self.get_steps_by_status(*AVAILABLE_STATUSES)
        step = next((step for step in available_steps if self._get_next_part(step) == change), None)
        if step is None:
            return self._complete_step(change)
        part_count = self._part_counts.get(step.id, 0) + 1
        if part_count == len(step.change.parts):
            return self._complete_step(step.change)
        self._part_counts[step.id] = part_count
        return self.start_step(step.change)

    def set_step(self, step_id: str, *, completed: bool) -> list[pb.StepChange]:
        """Start or complete a step by hand, skipping its ancestors and resetting its descendants. Raises NotFound."""
        target_step = next((step for step in self._procedure.steps if step.id == step_id), None)
        if target_step is None:
            raise NotFound(f"the procedure has no step {step_id[:200]!r}")
        for step in self._procedure.steps:
            if step_id in step.ancestor_ids or self.get_status(step) == STARTED:
                self._step_statuses.pop(step.id, None)
                self._part_counts.pop(step.id, None)
        self._manual_step_id = step_id
        step_changes = self._advance_to_step(target_step, COMPLETED if completed else STARTED)
        for step_change in step_changes:
            step_change.by_hand = True
        self._start_next_round_if_finished()
        return step_changes

    def _complete_step(self, change: Change) -> list[pb.StepChange]:
        self._action_count += 1
        if step := self._find_step(change, *AVAILABLE_STATUSES):
            self._expected_action_count += 1
            step_changes = self._advance_to_step(step, COMPLETED)
            self._start_next_round_if_finished()
            return step_changes

        # The end of the previous round was not observed.
        if step := next((step for step in self.get_restart_steps() if step.change == change), None):
            self._expected_action_count += 1
            step_changes = self._skip_steps(self.get_steps_by_status(*UNFINISHED_STATUSES))
            self._start_next_round_if_finished()
            step_changes += self._advance_to_step(step, COMPLETED)
            return step_changes

        step = self._find_step(change, SKIPPED)
        # Repeating a performed step does not count as doing a later step with the same change early.
        if step is None and self._find_step(change, *PERFORMED_STATUSES) is None:
            step = self._find_step(change, BLOCKED)
        if step is None:
            return []
        missing_ids = [
            ancestor.id for ancestor in self._get_unfinished_steps(step.ancestor_ids) if not ancestor.optional
        ]
        step_change = self._set_status(step, OUT_OF_ORDER, missing_ids)
        self._start_next_round_if_finished()
        return [step_change]

    def _find_step(self, change: Change, *statuses: StepStatus) -> Step | None:
        return next((step for step in self.get_steps_by_status(*statuses) if step.change == change), None)

    def _get_next_part(self, step: Step) -> Change:
        return step.change.parts[self._part_counts.get(step.id, 0)]

    def _get_weight(self, step: Step) -> float:
        weight = STARTED_STEP_WEIGHT if self.get_status(step) == STARTED else 1
        return weight * OPTIONAL_STEP_WEIGHT if step.optional else weight

    def _get_unfinished_steps(self, step_ids: frozenset[str]) -> list[Step]:
        return [
            step
            for step in self._procedure.steps
            if step.id in step_ids and self._step_statuses.get(step.id) not in FINISHED_STATUSES
        ]

    def _advance_to_step(self, step: Step, status: StepStatus) -> list[pb.StepChange]:
        """Skip the unfinished ancestors of `step`, and give it `status`."""
        step_changes = self._skip_steps(self._get_unfinished_steps(step.ancestor_ids))
        step_changes.append(self._set_status(step, status))
        return step_changes

    def _skip_steps(self, steps: list[Step]) -> list[pb.StepChange]:
        return [self._set_status(step, SKIPPED) for step in steps]

    def _start_next_round_if_finished(self) -> None:
        if self._procedure.repeat and len(self.get_steps_by_status(*FINISHED_STATUSES)) == len(self._procedure.steps):
            self._round += 1
            self._step_statuses = {}
            self._manual_step_id = ""

    def _set_status(self, step: Step, status: StepStatus, missing_ids: Iterable[str] = ()) -> pb.StepChange:
        self._step_statuses[step.id] = status
        if status in FINISHED_STATUSES:
            self._part_counts.pop(step.id, None)
        return pb.StepChange(step=self._build_step_message(step), missing_step_ids=missing_ids)

    def _build_step_message(self, step: Step) -> pb.Step:
        return pb.Step(
            id=step.id,
            title=step.title,
            change=str(step.change),
            status=self.get_status(step),
            after_step_ids=step.after_ids,
            interpretation=step.change.to_interpretation(),
        )


def _is_same_step(saved_step: pb.Step, step: Step) -> bool:
    """Compare by id or by title: a default id depends on the parser, and a default title is the text as typed."""
    if saved_step.id == step.id and Change.parse_stored(saved_step.change) == step.change:
        return True
    return saved_step.title == step.title and Change.parse_stored(saved_step.title) == step.change
