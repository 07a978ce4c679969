"""Decides one camera's outcome from a verifier's verdicts. It reads no clock, and does no I/O of its own.

A verifier expresses doubt by probabilities near even, as the local one does for a single frame, so each decision
needs a margin.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.phases import BACKGROUND, END, INITIAL, TRANSITIONING
from statecast_streaming.core.verification.messages import PhaseProbabilities, Question, Verdict
from statecast_streaming.runtime.verification.outcomes import Judgement
from statecast_streaming.runtime.verification.verifier import BufferedFrame, VerifierError
from statecast_streaming.runtime.verification.windows import Window

# Every outcome but CANNOT_TELL must be more probable than this.
EVEN_PROBABILITY = 0.5
# NOT_DONE makes a robot repeat an action, so it also needs END to be less probable than this. The local verifier is
# calibrated against false completions, and gives 8% of real successes an END under 0.1, but 45% one under 0.35.
MAX_NOT_DONE_END_PROBABILITY = 0.1
# The state at the start of a window is known if a single frame shows it with this probability.
MIN_START_PROBABILITY = 0.7
# Positions in a window, as fractions of its frames. The first at which the object is in view gives the start's state.
START_FRAME_FRACTIONS = (0, 0.25, 0.5, 0.75)

UNCERTAIN = Judgement(api.REASON_CODE_UNCERTAIN, "the verifier is uncertain")
FOUND_DONE = Judgement(api.REASON_CODE_FOUND_DONE, "the object is in its end state; the change was not seen")
WITNESSED = Judgement(api.REASON_CODE_WITNESSED, "the change was seen, and is complete")

type VerifyFrames = Callable[[Sequence[BufferedFrame], Sequence[Question]], Awaitable[list[Verdict]]]
"""`call_verifier`, as a coroutine function. Its verdicts are valid, so each END advances by at least one part."""


async def judge_window(window: Window, question: Question, verify_frames: VerifyFrames) -> Judgement:
    """Return the outcome of `question` at the end of `window`. A `VerifierError` gives CANNOT_TELL."""
    try:
        end = await _judge_last_frame(window.frames, question, verify_frames, MAX_NOT_DONE_END_PROBABILITY)
        if not end.is_in_end_state:
            return end
        start = await _judge_start(window.frames, question, verify_frames)
    except VerifierError as error:
        return create_unavailable_judgement(str(error))
    return _judge_completion(window, start, end) if start else end


def create_unavailable_judgement(cause: str) -> Judgement:
    """Return the CANNOT_TELL for a verifier that gave no verdict."""
    return Judgement(api.REASON_CODE_VERIFIER_UNAVAILABLE, f"the verifier is unavailable: {cause}")


async def _judge_last_frame(
    frames: Sequence[BufferedFrame], question: Question, verify_frames: VerifyFrames, max_end_probability: float
) -> Judgement:
    """Ask about each unconfirmed part of the instruction until one is not END. If all are, return FOUND_DONE."""
    part_count = len(question.change.parts)
    part_index = question.part_index
    confidence = 1.0
    while part_index < part_count:
        (verdict,) = await verify_frames(frames, [replace(question, part_index=part_index)])
        if verdict.probabilities[END] <= EVEN_PROBABILITY:
            return judge_incomplete_part(verdict.probabilities, part_index, part_count, max_end_probability)
        confidence *= verdict.probabilities[END]
        part_index = verdict.part_count
    if confidence <= EVEN_PROBABILITY:
        return UNCERTAIN
    return replace(FOUND_DONE, confidence=confidence)


def judge_incomplete_part(
    probabilities: PhaseProbabilities,
    part_index: int,
    part_count: int,
    max_end_probability: float = MAX_NOT_DONE_END_PROBABILITY,
) -> Judgement:
    """Return NOT_DONE or CANNOT_TELL for an instruction whose part `part_index` is not in END."""
    if probabilities[BACKGROUND] > EVEN_PROBABILITY:
        return Judgement(api.REASON_CODE_NOT_IN_VIEW, "the object is not in view")
    confidence = probabilities[INITIAL] + probabilities[TRANSITIONING]
    if confidence <= EVEN_PROBABILITY or probabilities[END] >= max_end_probability:
        return UNCERTAIN
    if part_index:
        reason = f"the change is unfinished: {part_index} of {part_count} parts done"
        return Judgement(api.REASON_CODE_UNFINISHED, reason, confidence)
    if probabilities[TRANSITIONING] > probabilities[INITIAL]:
        return Judgement(api.REASON_CODE_UNFINISHED, "the change has started, and is unfinished", confidence)
    return Judgement(api.REASON_CODE_NOT_STARTED, "the object is in its initial state", confidence)


async def _judge_start(
    frames: Sequence[BufferedFrame], question: Question, verify_frames: VerifyFrames
) -> Judgement | None:
    """Judge an early frame alone. Returns None if no frame before the last shows the object."""
    if len(frames) == 1:
        return None
    for index in sorted({int(fraction * (len(frames) - 1)) for fraction in START_FRAME_FRACTIONS}):
        judgement = await _judge_last_frame([frames[index]], question, verify_frames, EVEN_PROBABILITY)
        if judgement.reason_code != api.REASON_CODE_NOT_IN_VIEW:
            return judgement
    return None


def _judge_completion(window: Window, start: Judgement, end: Judgement) -> Judgement:
    """Tell DONE from ALREADY_DONE, for a window whose `end` is in the end state."""
    is_start_known = start.confidence >= MIN_START_PROBABILITY
    if is_start_known and start.is_in_end_state:
        confidence = min(start.confidence, end.confidence)
        return Judgement(api.REASON_CODE_DONE_AT_START, "the object was in its end state from the start", confidence)
    if not is_start_known and window.is_still:
        return end
    if not is_start_known and window.follows_break:
        return Judgement(api.REASON_CODE_VIDEO_BREAK, "a break in the video hides the start of the attempt")
    confidence = end.confidence
    if start.is_in_end_state:
        # A start at even odds is no evidence. Beyond that, the confidence falls in proportion.
        confidence *= (1 - start.confidence) / EVEN_PROBABILITY
    if confidence <= EVEN_PROBABILITY:
        return UNCERTAIN
    return replace(WITNESSED, confidence=confidence)
