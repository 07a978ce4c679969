"""The commands as users run them, with the real encoder and the shipped weights."""

import json
import re
import signal

import pytest

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_proto.json_format import format_json
from statecast_streaming.storage.event_files import read_events

pytestmark = pytest.mark.slow


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def select_phase_events(events, phase):
    return [event for event in events if event.get("stateChanged", {}).get("phase") == phase]


def assert_drawer_opens(events):
    """In the sample video, the drawer is pulled open from 3 s to 5 s."""
    assert float(select_phase_events(events, "PHASE_INITIAL")[0]["offset"][:-1]) < 3
    (end_event,) = select_phase_events(events, "PHASE_END")
    assert 4 <= float(end_event["offset"][:-1]) <= 8
    assert end_event["stateChanged"]["witnessed"]
    assert [event["anticipation"]["historyLength"] for event in events if "anticipation" in event] == [0, 1]


def test_demo_reports_the_completion(run_statecast):
    assert_drawer_opens(parse_json_lines(run_statecast("demo", "--json").stdout))


def test_replay_is_deterministic_for_equivalent_watch_text(run_statecast):
    first_output, second_output = (
        run_statecast("replay", SAMPLE_VIDEO_PATH, "--watch", watch, "--json", "--observations").stdout
        for watch in ("open drawer", "Opening the drawer")
    )
    assert first_output == second_output
    assert_drawer_opens(parse_json_lines(first_output))


def test_replay_with_warm_cache_imports_no_torch_and_prints_a_timeline(run_statecast):
    run_statecast("engine", "build")
    result = run_statecast("replay", SAMPLE_VIDEO_PATH, "--watch", "open drawer", python_flags=["-X", "importtime"])
    assert re.search(r"\| +statecast_engines\.loading\.engine_selection$", result.stderr, re.MULTILINE)
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)
    assert re.search("open drawer +·*░+▒*█+", result.stdout)


def test_replay_without_a_watch_recognises_the_change(run_statecast):
    events = parse_json_lines(run_statecast("replay", SAMPLE_VIDEO_PATH, "--json").stdout)
    (end_event,) = select_phase_events(events, "PHASE_END")
    # The sample shows a chest of drawers.
    assert end_event["stateChanged"]["change"] in ("open drawer", "open cabinet")
    assert end_event["stateChanged"]["watchId"] == ""


def test_inverse_and_out_of_vocabulary_watches_never_complete(run_statecast):
    result = run_statecast(
        "replay", SAMPLE_VIDEO_PATH, "--watch", "close drawer", "--watch", "polish trumpet", "--json"
    )
    events = parse_json_lines(result.stdout)
    watched_changes = {event["stateChanged"]["change"] for event in select_phase_events(events, "PHASE_UNKNOWN")}
    assert watched_changes == {"close drawer", "polish trumpet"}
    assert not [event for event in events if "action" in event]


def test_taught_file_works_as_a_watch_and_is_not_overwritten(run_statecast, tmp_path):
    path = tmp_path / "my drawer.change"
    teach_flags = ["--clip", SAMPLE_VIDEO_PATH, "--starts", 3, "--ends", 5, "--output", path]
    run_statecast("teach", "open drawer", *teach_flags)
    original_content = path.read_bytes()
    assert_drawer_opens(parse_json_lines(run_statecast("replay", SAMPLE_VIDEO_PATH, "--watch", path, "--json").stdout))
    run_statecast("teach", "close drawer", *teach_flags, expected_status=2)
    assert path.read_bytes() == original_content
    run_statecast("teach", path, *teach_flags)
    assert len(path.read_bytes()) > len(original_content)


def test_replay_continues_after_a_missing_file(run_statecast, tmp_path):
    result = run_statecast(
        "replay", tmp_path / "missing.mp4", SAMPLE_VIDEO_PATH, "--watch", "open drawer", "--json", expected_status=1
    )
    assert "missing.mp4" in result.stderr
    assert_drawer_opens(parse_json_lines(result.stdout))


def publish_and_collect_events(run_statecast, start_statecast, clip_path, watch):
    server = start_statecast("serve", "--http-port", 0, "--grpc-port", 0)
    http_port, grpc_port = re.findall(r":(\d+)", server.stdout.readline())
    subscriber = start_statecast("events", "bench", "--watch", watch, "--grpc-port", grpc_port, "--json")
    assert "snapshot" in subscriber.stdout.readline()
    run_statecast("publish", clip_path, "--stream", "bench", "--http-port", http_port)
    server.send_signal(signal.SIGTERM)
    assert (server.wait(30), subscriber.wait(30)) == (0, 0)
    events = parse_json_lines(subscriber.stdout.read())
    assert events[-1]["streamChanged"]["status"] == "STREAM_STATUS_CLOSED"
    return events


def test_serve_publish_and_events_report_the_completion(run_statecast, start_statecast):
    assert_drawer_opens(publish_and_collect_events(run_statecast, start_statecast, SAMPLE_VIDEO_PATH, "open drawer"))


@pytest.mark.parametrize("input_mode", ["replayed", "published"])
def test_real_clip_yields_state_and_anticipation_events(run_statecast, start_statecast, data_directory, input_mode):
    clip_path = data_directory / "clips" / "bridge_105_open_drawer.mp4"
    if input_mode == "replayed":
        events = parse_json_lines(run_statecast("replay", clip_path, "--watch", "open drawer", "--json").stdout)
    else:
        events = publish_and_collect_events(run_statecast, start_statecast, clip_path, "open drawer")
    assert select_phase_events(events, "PHASE_INITIAL")
    assert select_phase_events(events, "PHASE_TRANSITIONING") + select_phase_events(events, "PHASE_END")
    assert [event for event in events if "anticipation" in event]


def test_recording_replays_exactly_without_an_image_encoder(run_statecast, start_statecast, tmp_path):
    server = start_statecast("serve", "--http-port=0", "--grpc-port=0", "--watch=open drawer", f"--record={tmp_path}")
    banner_words = server.stdout.readline().split()
    run_statecast("publish", SAMPLE_VIDEO_PATH, "--stream=bench", "--http-port", banner_words[3].rpartition(":")[2])
    server.terminate()
    assert server.wait(20) == 0
    (path,) = tmp_path.iterdir()
    live_events = list(read_events(path))
    result = run_statecast("replay", path, "--json", "--observations")
    assert any(event.state_changed.witnessed for event in live_events)
    assert result.stdout.splitlines() == list(map(format_json, live_events))
    assert "Engine: none" in result.stderr
    run_statecast("replay", path, "--from-video", "--expect", path)
