"""Joins a request and its result into the message that the core applies and a recording stores."""

import math
from collections.abc import Sequence

from statecast_engines.formats.state_file import PHASE_COUNT
from statecast_proto.v1.storage_pb2 import VerificationRecord
from statecast_streaming.core.verification.messages import Question, Verdict, VerificationRequest, VerificationResult


def create_verification_record(request: VerificationRequest, result: VerificationResult) -> VerificationRecord:
    """Return `result` with the window and the questions of `request`. Malformed verdicts become an error."""
    record = VerificationRecord(
        request_id=request.id,
        verifier_name=result.verifier_name,
        start_offset=request.start_offset,
        end_offset=request.end_offset,
        error=result.error or find_verdict_error(request.questions, result.verdicts),
    )
    for index, question in enumerate(request.questions):
        entry = record.verdicts.add(
            watch_id=question.watch_id, change=str(question.change), part_index=question.part_index
        )
        if not record.error:
            verdict = result.verdicts[index]
            entry.probabilities.extend(verdict.probabilities)
            entry.part_count = verdict.part_count
            entry.repeats_estimator = not verdict.is_independent
    return record


def find_verdict_error(questions: Sequence[Question], verdicts: Sequence[Verdict]) -> str:
    """Return why `verdicts` are no valid answer to `questions`, or an empty string."""
    if len(verdicts) != len(questions):
        return f"the verifier gave {len(verdicts)} verdicts for {len(questions)} questions"
    for question, (probabilities, part_count, _) in zip(questions, verdicts, strict=True):
        is_normalized = math.isclose(sum(probabilities), 1, abs_tol=0.01)
        if len(probabilities) != PHASE_COUNT or not is_normalized or min(probabilities) < 0:
            return f"a verdict needs {PHASE_COUNT} probabilities that sum to 1; got {probabilities}"
        if part_count <= question.part_index:
            return f"a verdict's part_count must exceed part_index {question.part_index}; got {part_count}"
    return ""
