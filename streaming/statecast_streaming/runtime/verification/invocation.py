"""Calls a verifier, and converts each way in which it can fail to a `VerifierError`."""

import logging
from collections.abc import Sequence

from statecast_streaming.core.verification.messages import Question, Verdict
from statecast_streaming.core.verification.records import find_verdict_error
from statecast_streaming.runtime.verification.verifier import BufferedFrame, Verifier, VerifierError

log = logging.getLogger(__name__)


def call_verifier(verifier: Verifier, frames: Sequence[BufferedFrame], questions: Sequence[Question]) -> list[Verdict]:
    """Return a valid verdict for each question, or raise `VerifierError` with a message. Blocks."""
    verdicts: list[Verdict] = []
    while len(verdicts) < len(questions):
        verdicts += call_verifier_once(verifier, frames, questions[len(verdicts) :])
    return verdicts


def call_verifier_once(
    verifier: Verifier, frames: Sequence[BufferedFrame], questions: Sequence[Question]
) -> list[Verdict]:
    """Like `call_verifier`, but a slow verifier may answer only the first questions. It answers at least one."""
    if not frames:
        raise VerifierError("there is no usable frame to verify")
    try:
        verdicts = [_convert_scalars(verdict) for verdict in verifier.verify(frames, questions)]
    except VerifierError as error:
        raise VerifierError(str(error) or "the verifier failed") from error
    except Exception as error:
        log.debug("The verifier raised an exception", exc_info=True)
        raise VerifierError(f"{type(error).__name__}: {error}") from error
    answered_questions = questions[: len(verdicts)] or questions
    if message := find_verdict_error(answered_questions, verdicts):
        raise VerifierError(message)
    return verdicts


def _convert_scalars(verdict: Verdict) -> Verdict:
    """A recording stores Python's floats exactly, and a NumPy scalar would change the core's arithmetic."""
    return Verdict(tuple(map(float, verdict.probabilities)), int(verdict.part_count), bool(verdict.is_independent))
