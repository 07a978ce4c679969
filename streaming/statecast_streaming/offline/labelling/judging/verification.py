"""Judges a whole attempt as `Verify` would at its end. That takes one run of the verifier, and few encoded frames."""

import asyncio
from collections.abc import Sequence
from functools import cache

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.verification.messages import Question, Verdict
from statecast_streaming.offline.labelling.judging.results import CameraResult
from statecast_streaming.offline.labelling.judging.timing import find_change_interval
from statecast_streaming.runtime.verification.invocation import call_verifier
from statecast_streaming.runtime.verification.judgement import judge_window
from statecast_streaming.runtime.verification.verifier import BufferedFrame, Verifier
from statecast_streaming.runtime.verification.windows import Window


def judge_questions(verifier: Verifier, window: Window, questions: Sequence[Question]) -> list[CameraResult]:
    """Return a result for each question. All are asked together, so that the verifier encodes the window once."""

    @cache
    def verify_window() -> dict[Question, Verdict]:
        return dict(zip(questions, call_verifier(verifier, window.frames, questions), strict=True))

    @cache
    def find_end_offset() -> float:
        _, end_offset = find_change_interval(window.frames)
        return end_offset

    async def verify_frames(frames: Sequence[BufferedFrame], asked_questions: Sequence[Question]) -> list[Verdict]:
        if frames is window.frames and set(asked_questions).issubset(questions):
            return [verify_window()[question] for question in asked_questions]
        return call_verifier(verifier, frames, asked_questions)

    def judge_question(question: Question) -> CameraResult:
        judgement = asyncio.run(judge_window(window, question, verify_frames))
        if judgement.outcome != api.OUTCOME_DONE:
            return CameraResult(judgement)
        confirmed_by = verifier.name if verify_window()[question].is_independent else ""
        return CameraResult(judgement, find_end_offset(), confirmed_by)

    return [judge_question(question) for question in questions]
