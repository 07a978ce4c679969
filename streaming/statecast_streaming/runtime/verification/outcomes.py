"""The outcomes of an instruction with their reasons, and the rule that combines those of several cameras."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean

from statecast_proto.v1 import service_pb2 as api

OUTCOMES_BY_REASON_CODE = {
    api.REASON_CODE_WITNESSED: api.OUTCOME_DONE,
    api.REASON_CODE_DONE_AT_START: api.OUTCOME_ALREADY_DONE,
    api.REASON_CODE_FOUND_DONE: api.OUTCOME_ALREADY_DONE,
    api.REASON_CODE_UNFINISHED: api.OUTCOME_NOT_DONE,
    api.REASON_CODE_NOT_STARTED: api.OUTCOME_NOT_DONE,
}
# Among cameras, the first of these that any camera gives decides.
REASON_CODE_PRECEDENCE = (
    # The camera with no verdict might have contradicted the others.
    api.REASON_CODE_VERIFIER_UNAVAILABLE,
    api.REASON_CODE_DONE_AT_START,
    api.REASON_CODE_WITNESSED,
    api.REASON_CODE_FOUND_DONE,
    api.REASON_CODE_UNFINISHED,
    api.REASON_CODE_NOT_STARTED,
    api.REASON_CODE_UNCERTAIN,
    api.REASON_CODE_VIDEO_BREAK,
    api.REASON_CODE_NOT_IN_VIEW,
    api.REASON_CODE_VIDEO_UNUSABLE,
    api.REASON_CODE_VIDEO_FROZEN,
    api.REASON_CODE_VIDEO_STALE,
    api.REASON_CODE_NO_VIDEO,
)


@dataclass(frozen=True)
class Judgement:
    """Whether an instruction is done, and why."""

    reason_code: api.ReasonCode.ValueType
    reason: str
    """A short sentence for a person."""
    confidence: float = 0
    """The probability that `outcome` is right. It is 0 for CANNOT_TELL."""

    @property
    def outcome(self) -> api.Outcome.ValueType:
        """The outcome to which `reason_code` belongs."""
        return OUTCOMES_BY_REASON_CODE.get(self.reason_code, api.OUTCOME_CANNOT_TELL)

    @property
    def is_in_end_state(self) -> bool:
        """Whether the outcome is DONE or ALREADY_DONE."""
        return self.outcome in (api.OUTCOME_DONE, api.OUTCOME_ALREADY_DONE)


def combine_judgements(judgements: Mapping[str, Judgement]) -> Judgement:
    """Return the judgement of one scene from those of its cameras, by name. A camera that cannot tell abstains.

    Cameras share their errors, so the confidence is the mean over those with the outcome, and agreement adds nothing.
    """
    end_names = [name for name, judgement in judgements.items() if judgement.is_in_end_state]
    unfinished_names = [name for name, judgement in judgements.items() if judgement.outcome == api.OUTCOME_NOT_DONE]
    if end_names and unfinished_names:
        reason = f"the cameras disagree: {end_names[0]!r} shows the end state, and {unfinished_names[0]!r} does not"
        return Judgement(api.REASON_CODE_CAMERAS_DISAGREE, reason)
    deciding = min(judgements.values(), key=lambda judgement: REASON_CODE_PRECEDENCE.index(judgement.reason_code))
    confidences = [judgement.confidence for judgement in judgements.values() if judgement.outcome == deciding.outcome]
    return replace(deciding, confidence=fmean(confidences))


def format_outcome(outcome: api.Outcome.ValueType) -> str:
    """Return `done`, `already_done`, `not_done` or `cannot_tell`."""
    return api.Outcome.Name(outcome).removeprefix("OUTCOME_").lower()
