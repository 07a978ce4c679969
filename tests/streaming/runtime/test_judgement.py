"""The rules from verdicts to outcomes, for one camera and for several."""

import numpy as np
import pytest

from statecast_proto.durations import create_duration
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.verification.messages import Verdict
from statecast_streaming.runtime.verification.judgement import judge_window
from statecast_streaming.runtime.verification.outcomes import Judgement, combine_judgements, format_outcome
from statecast_streaming.runtime.verification.questions import build_question
from statecast_streaming.runtime.verification.verifier import BufferedFrame
from statecast_streaming.runtime.verification.windows import Window, find_video_fault, select_window
from support.media import encode_jpeg

# The probabilities of BACKGROUND, INITIAL, TRANSITIONING and END, for each letter of a script.
PROBABILITIES_BY_LETTER = {
    "_": (0.9, 0.1, 0, 0),
    "i": (0.05, 0.8, 0.1, 0.05),
    "t": (0.15, 0.1, 0.7, 0.05),
    "u": (0, 0.7, 0.1, 0.2),
    "E": (0, 0.05, 0.05, 0.9),
    "e": (0, 0.2, 0.2, 0.6),
    "?": (0, 0.3, 0.3, 0.4),
    "=": (0.25, 0.25, 0.25, 0.25),
}


def create_window(script, **fields):
    return Window([BufferedFrame(index, letter.encode()) for index, letter in enumerate(script)], **fields)


def summarize_judgement(judgement):
    reason_name = api.ReasonCode.Name(judgement.reason_code).removeprefix("REASON_CODE_")
    return format_outcome(judgement.outcome), reason_name, round(judgement.confidence, 3)


async def verify_last_letter(frames, questions):
    return [Verdict(PROBABILITIES_BY_LETTER[frames[-1].jpeg.decode()], 1)]


@pytest.mark.parametrize(
    ("script", "window_fields", "expected"),
    [
        ("itE", {}, ("done", "WITNESSED", 0.9)),
        ("?tE", {}, ("done", "WITNESSED", 0.9)),
        ("etE", {}, ("done", "WITNESSED", 0.72)),
        ("ete", {}, ("cannot_tell", "UNCERTAIN", 0)),
        ("EtE", {}, ("already_done", "DONE_AT_START", 0.9)),
        ("Ete", {}, ("already_done", "DONE_AT_START", 0.6)),
        ("E", {}, ("already_done", "FOUND_DONE", 0.9)),
        ("??E", {"is_still": True}, ("already_done", "FOUND_DONE", 0.9)),
        ("iiE", {"is_still": True}, ("done", "WITNESSED", 0.9)),
        ("?tE", {"follows_break": True}, ("cannot_tell", "VIDEO_BREAK", 0)),
        ("itE", {"follows_break": True}, ("done", "WITNESSED", 0.9)),
        ("EEE", {"follows_break": True}, ("already_done", "DONE_AT_START", 0.9)),
        ("__itE", {}, ("done", "WITNESSED", 0.9)),
        ("__EEE", {}, ("already_done", "DONE_AT_START", 0.9)),
        ("____E", {}, ("already_done", "FOUND_DONE", 0.9)),
        ("Eii", {}, ("not_done", "NOT_STARTED", 0.9)),
        ("iit", {}, ("not_done", "UNFINISHED", 0.8)),
        ("itu", {}, ("cannot_tell", "UNCERTAIN", 0)),
        ("utE", {"follows_break": True}, ("done", "WITNESSED", 0.9)),
        ("it?", {}, ("cannot_tell", "UNCERTAIN", 0)),
        ("it=", {}, ("cannot_tell", "UNCERTAIN", 0)),
        ("iE_", {}, ("cannot_tell", "NOT_IN_VIEW", 0)),
    ],
)
async def test_the_outcome_of_a_window(script, window_fields, expected):
    question = build_question("open the drawer", accepts_any_text=False)
    judgement = await judge_window(create_window(script, **window_fields), question, verify_last_letter)
    assert summarize_judgement(judgement) == expected


@pytest.mark.parametrize(
    ("letters_by_part", "part_counts", "expected_part_indices", "expected"),
    [
        ("EEE", (1, 2, 3), [0, 1, 2], ("done", "WITNESSED", 0.729)),
        ("EEE", (2, 2, 3), [0, 2], ("done", "WITNESSED", 0.81)),
        ("EEE", (3, 3, 3), [0], ("done", "WITNESSED", 0.9)),
        ("EiE", (1, 2, 3), [0, 1], ("not_done", "UNFINISHED", 0.9)),
        ("eee", (1, 2, 3), [0, 1, 2], ("cannot_tell", "UNCERTAIN", 0)),
    ],
)
async def test_every_part_of_a_compound_instruction_must_be_end(
    letters_by_part, part_counts, expected_part_indices, expected
):
    part_indices = []

    async def verify_part(frames, questions):
        if len(frames) == 1:
            return await verify_last_letter(frames, questions)
        part_index = questions[0].part_index
        part_indices.append(part_index)
        return [Verdict(PROBABILITIES_BY_LETTER[letters_by_part[part_index]], part_counts[part_index])]

    question = build_question("open the drawer, then wipe the table, then fold the towel", accepts_any_text=False)
    judgement = await judge_window(create_window("itE"), question, verify_part)
    assert (part_indices, summarize_judgement(judgement)) == (expected_part_indices, expected)


@pytest.mark.parametrize(
    ("cameras", "expected"),
    [
        ([("WITNESSED", 0.8)] * 3, ("done", "WITNESSED", 0.8)),
        ([("WITNESSED", 0.9), ("WITNESSED", 0.7), ("NOT_IN_VIEW", 0)], ("done", "WITNESSED", 0.8)),
        ([("FOUND_DONE", 0.99), ("WITNESSED", 0.7)], ("done", "WITNESSED", 0.7)),
        ([("WITNESSED", 0.99), ("DONE_AT_START", 0.7)], ("already_done", "DONE_AT_START", 0.7)),
        ([("WITNESSED", 0.99), ("WITNESSED", 0.99), ("UNFINISHED", 0.7)], ("cannot_tell", "CAMERAS_DISAGREE", 0)),
        ([("FOUND_DONE", 0.9), ("NOT_STARTED", 0.9)], ("cannot_tell", "CAMERAS_DISAGREE", 0)),
        ([("WITNESSED", 0.99), ("VERIFIER_UNAVAILABLE", 0)], ("cannot_tell", "VERIFIER_UNAVAILABLE", 0)),
        ([("NOT_STARTED", 0.9), ("UNFINISHED", 0.7), ("VIDEO_STALE", 0)], ("not_done", "UNFINISHED", 0.8)),
        ([("NO_VIDEO", 0), ("NOT_IN_VIEW", 0)], ("cannot_tell", "NOT_IN_VIEW", 0)),
    ],
)
def test_the_outcome_of_several_cameras(cameras, expected):
    judgements = {
        f"camera {index}": Judgement(api.ReasonCode.Value(f"REASON_CODE_{name}"), name, confidence)
        for index, (name, confidence) in enumerate(cameras)
    }
    assert summarize_judgement(combine_judgements(judgements)) == expected


def test_one_camera_decides_alone_with_any_reason():
    excluded_codes = {api.REASON_CODE_UNSPECIFIED, api.REASON_CODE_CAMERAS_DISAGREE}
    for reason_code in set(api.ReasonCode.values()) - excluded_codes:
        judgement = Judgement(reason_code, "a reason")
        assert combine_judgements({"head": judgement}) == judgement


def create_bar_frame(offset, column):
    image = np.zeros((32, 32, 3), np.uint8)
    image[:, column : column + 8] = 255
    return BufferedFrame(offset, encode_jpeg(image))


@pytest.mark.parametrize(
    ("look_back_seconds", "continuous_since_offset", "expected_offsets", "is_still", "follows_break"),
    [
        (20, 0, [0, 1, 2, 3], False, False),
        (1, 0, [2, 3], True, False),
        (0, 0, [3], True, False),
        (20, 1, [1, 2, 3], False, True),
        (2, 1, [1, 2, 3], False, False),
    ],
)
def test_a_window_ends_with_the_last_frame_and_spans_no_break(
    look_back_seconds, continuous_since_offset, expected_offsets, is_still, follows_break
):
    frames = [create_bar_frame(offset, column) for offset, column in enumerate((0, 8, 16, 16))]
    window = select_window(frames, look_back_seconds, continuous_since_offset)
    assert [frame.offset for frame in window.frames] == expected_offsets
    assert (window.is_still, window.follows_break) == (is_still, follows_break)


@pytest.mark.parametrize(
    ("frame_offsets", "quality", "frozen_seconds", "expected_reason"),
    [
        ([], pb.IMAGE_QUALITY_UNSPECIFIED, 0, "the stream has no video"),
        ([], pb.IMAGE_QUALITY_TOO_DARK, 0, "the image is too dark"),
        ([28], pb.IMAGE_QUALITY_BLURRED, 0, "the image is blurred"),
        ([29.5], pb.IMAGE_QUALITY_BLURRED, 0, None),
        ([30], pb.IMAGE_QUALITY_USABLE, 9, None),
        ([30], pb.IMAGE_QUALITY_USABLE, 11, "the video is frozen: identical for 11.0 s; max_frame_age is 10 s"),
    ],
)
def test_video_that_does_not_show_the_present_is_a_fault(frame_offsets, quality, frozen_seconds, expected_reason):
    frames = [BufferedFrame(offset, b"") for offset in frame_offsets]
    state = pb.StreamState(
        offset=create_duration(30), image_quality=quality, frozen_duration=create_duration(frozen_seconds)
    )
    fault = find_video_fault(frames, state, max_frozen_seconds=10)
    assert (fault and fault.reason) == expected_reason
