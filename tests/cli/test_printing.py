import logging

import pytest

from statecast.printing import print_error
from statecast.printing.events import EventPrinter, print_difference
from statecast.printing.tables import print_table
from statecast.printing.timeline import print_timeline
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.logs import set_up_logging

UNSAFE_TEXT = "a\nforged\r\x1b[2J\x9b\u2028\u202e[bold]"
ESCAPED_TEXT = r"a\nforged\r\x1b[2J\x9b\u2028\u202e[bold]"
COMPOUND_INTERPRETATION = pb.Interpretation(
    parts=[{"verb": "open", "noun": "drawer"}, {"verb": "put", "noun": "toy", "destination": "in drawer"}]
)


def print_events(capsys, *events):
    printer = EventPrinter(as_json=False)
    for event in events:
        printer.print_event(event)
    return [line.strip() for line in capsys.readouterr().out.splitlines()]


def assert_escaped(output):
    assert ESCAPED_TEXT in output
    assert output.count("forged") == output.count(ESCAPED_TEXT)


@pytest.mark.parametrize(
    "payload",
    [
        {"state_changed": {"watch_id": UNSAFE_TEXT, "phase": pb.PHASE_END, "interpretation": {"error": UNSAFE_TEXT}}},
        {"state_changed": {"change": UNSAFE_TEXT, "phase": pb.PHASE_END}},
        {"observation": {"watches": [{"watch_id": UNSAFE_TEXT}]}},
        {"anticipation": {"actions": [{"verb": UNSAFE_TEXT, "noun": UNSAFE_TEXT}]}},
        {"action": {"verb": UNSAFE_TEXT, "noun": UNSAFE_TEXT}},
        {"step": {"step": {"id": UNSAFE_TEXT, "interpretation": {"parts": [{"noun": UNSAFE_TEXT}]}}}},
        {"procedure": {"steps": [{"id": "a", "title": UNSAFE_TEXT}], "current_step_id": "a"}},
        {"stream_changed": {"removed_watch_id": UNSAFE_TEXT}},
        {"stream_changed": {"recording_error": UNSAFE_TEXT}},
        {"stream_changed": {"status": pb.STREAM_STATUS_LIVE}},
        {
            "snapshot": {
                "state": {"watches": [{"watch_id": UNSAFE_TEXT, "phase": pb.PHASE_END}], "recording_error": UNSAFE_TEXT}
            }
        },
    ],
)
def test_user_text_in_events_is_escaped(capsys, payload):
    event = pb.Event(stream=UNSAFE_TEXT, **payload)
    assert_escaped("\n".join(print_events(capsys, event)))
    print_difference("missing", event)
    assert_escaped(capsys.readouterr().err)


def test_user_text_in_errors_logs_tables_and_timelines_is_escaped(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    set_up_logging()
    logging.getLogger("statecast").warning("%s", UNSAFE_TEXT)
    print_error(ValueError(UNSAFE_TEXT))
    print_table("title", {UNSAFE_TEXT: {"count": 1}})
    print_timeline(UNSAFE_TEXT, [], 1)
    captured = capsys.readouterr()
    assert captured.err == f"{ESCAPED_TEXT}\nstatecast: {ESCAPED_TEXT}\n"
    assert captured.out.count(ESCAPED_TEXT) == 2


def test_interpretation_is_printed_once_and_parts_are_counted(capsys):
    watch = pb.WatchState(
        watch_id="tidy", phase=pb.PHASE_TRANSITIONING, confidence=0.5, interpretation=COMPOUND_INTERPRETATION
    )
    snapshot = pb.Event(stream="bench", snapshot={"state": {"status": pb.STREAM_STATUS_LIVE, "watches": [watch]}})
    watch.completed_part_count = 1
    assert print_events(capsys, snapshot, pb.Event(state_changed=watch)) == [
        "0.00 s  bench is live; tidy: TRANSITIONING (50%, 0 of 2 parts done)",
        'tidy: read as verb "open", object "drawer"; then verb "put", object "toy", destination "in drawer"',
        "0.00 s  tidy: TRANSITIONING (50%, 1 of 2 parts done)",
    ]


def test_timeline_prints_interpretations_and_video_warnings(capsys):
    events = [
        pb.Event(stream_changed={"status": pb.STREAM_STATUS_LIVE}),
        pb.Event(state_changed={"watch_id": "old", "phase": pb.PHASE_UNKNOWN, "interpretation": {"error": "negated"}}),
        pb.Event(stream_changed={"discontinuity": pb.DISCONTINUITY_SCENE_CUT}),
        pb.Event(stream_changed={"image_quality": pb.IMAGE_QUALITY_TOO_DARK}),
        pb.Event(stream_changed={"recording_error": "the disk is nearly full"}),
        pb.Event(observation={"image_quality": pb.IMAGE_QUALITY_BLURRED, "frozen_duration": {"seconds": 2}}),
    ]
    print_timeline("clip", events, 1)
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[3:]] == [
        "old: cannot be tracked: negated",
        "0.00 s  scene cut; no change across it is witnessed",
        "0.00 s  image is too dark",
        "0.00 s  recording stopped: the disk is nearly full",
        "0.00 s  image is blurred; image identical for 2.00 s",
    ]


def test_only_a_late_or_unavailable_verifier_gets_a_line(capsys):
    changes = [
        {"watch_id": "open box", "status": pb.VERIFICATION_STATUS_PENDING},
        {"watch_id": "open box", "status": pb.VERIFICATION_STATUS_LATE},
        {"watch_id": "open box", "status": pb.VERIFICATION_STATUS_UNAVAILABLE, "error": "refused"},
        {"watch_id": "open box", "status": pb.VERIFICATION_STATUS_IDLE},
    ]
    events = [pb.Event(stream_changed={"verification_changes": [change]}) for change in changes]
    assert print_events(capsys, *events) == [
        "0.00 s  open box: the verifier is late",
        "0.00 s  open box: the verifier is unavailable (refused)",
    ]
