"""Judges a video by replaying it through the core, for all that one run of the verifier cannot decide."""

from collections.abc import Sequence
from dataclasses import replace

from statecast_proto.durations import seconds_of
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.states.watch import Watch
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.verification.questions import build_question
from statecast_streaming.errors import Unavailable
from statecast_streaming.offline.labelling.judging.camera_video import CameraVideo
from statecast_streaming.offline.labelling.judging.results import CameraResult
from statecast_streaming.offline.labelling.judging.verification import judge_questions
from statecast_streaming.offline.replay import process_frames, read_frames
from statecast_streaming.offline.replay_verifier import ReplayVerifier
from statecast_streaming.runtime.commands import build_initial_commands
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.judgement import (
    FOUND_DONE,
    UNCERTAIN,
    WITNESSED,
    create_unavailable_judgement,
    judge_incomplete_part,
)
from statecast_streaming.runtime.verification.windows import DEFAULT_LOOK_BACK_SECONDS, select_window


def judge_by_replay(models: Models, video: CameraVideo, specs: Sequence[WatchSpec]) -> list[CameraResult]:
    """Return the result for each spec at the end of `video`. Raises `InvalidInput` if the video is damaged."""
    specs = [replace(spec, id=str(index)) for index, spec in enumerate(specs)]
    stream = models.create_stream("episode")
    verifier = ReplayVerifier(models.verifier)
    frames = read_frames(models, video.read_samples(), verifier)
    completion_offsets: dict[str, float] = {}
    try:
        for event in process_frames(stream, build_initial_commands(models, specs, None), frames, verifier):
            if event.state_changed.phase == pb.PHASE_END:
                completion_offsets[event.state_changed.watch_id] = seconds_of(event.offset)
    except Unavailable as error:
        return [CameraResult(create_unavailable_judgement(str(error)))] * len(specs)
    if fault := video.find_fault():
        return [CameraResult(fault)] * len(specs)

    results = []
    for spec in specs:
        watch = stream.watches[spec.id]
        state = watch.get_state()
        if state.phase == pb.PHASE_END:
            judgement = replace(WITNESSED if state.witnessed else FOUND_DONE, confidence=state.confidence)
            results.append(CameraResult(judgement, completion_offsets[spec.id], state.confirmed_by))
        else:
            results.append(_judge_unfinished_watch(models, video, watch, stream.continuous_since_offset))
    return results


def _judge_unfinished_watch(
    models: Models, video: CameraVideo, watch: Watch, continuous_since_offset: float
) -> CameraResult:
    """A watch misses many completions, so NOT_DONE needs evidence from the end of the video."""
    question = build_question(watch)
    assert question is not None
    if models.verifier is None:
        probabilities = question.estimator_probabilities
        part_count = len(watch.part_changes)
        judgement = judge_incomplete_part(probabilities, watch.part_index, part_count) if probabilities else UNCERTAIN
        return CameraResult(judgement)
    window = select_window(video.recent_frames.get_frames(), DEFAULT_LOOK_BACK_SECONDS, continuous_since_offset)
    (result,) = judge_questions(models.verifier, window, [question])
    return CameraResult(UNCERTAIN) if result.judgement.is_in_end_state else result
