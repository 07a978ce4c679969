import socket

import pytest

from statecast.sample import SAMPLE_VIDEO_PATH

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "missing.mp4"], "missing.mp4"),
        (["replay", __file__], "test_bad_input.py"),
        (["replay", SAMPLE_VIDEO_PATH, "--watch", ""], "a verb and an object"),
        (["replay", SAMPLE_VIDEO_PATH, "--watch", "missing.change"], "missing.change"),
        (["replay", SAMPLE_VIDEO_PATH, "--watch", '{"colour": 1}'], "colour"),
        (["replay", SAMPLE_VIDEO_PATH, "--rate", "0"], "--rate"),
        (["replay", SAMPLE_VIDEO_PATH, "--engine", "steam"], "--engine"),
        (["replay", SAMPLE_VIDEO_PATH, "--state-model", SAMPLE_VIDEO_PATH], "not a Statecast state model"),
        (["replay", SAMPLE_VIDEO_PATH, "--encoder", "ViT-B-32/openai"], "statecast train states"),
        (["demo", "missing.mp4"], "missing.mp4"),
        (["publish", "missing.mp4", "--stream", "bench"], "missing.mp4"),
        (["serve", "--host", "192.0.2.1"], "cannot listen"),
        (["serve", "--token", "short"], "16 or more"),
        (["serve", "--procedure", __file__], "test_bad_input.py: line"),
        (["serve", "--http-port=0", "--grpc-port=0", "--play", __file__], "line 1"),
        (["serve", "--http-port=0", "--grpc-port=0", "--certificate", __file__], "--private-key"),
        (["serve", "--http-port=0", "--grpc-port=0", "--certificate", __file__, "--private-key", __file__], "PEM"),
        (["serve", "--udp-ports", "9-1"], "--udp-ports"),
        (["serve", "--advertise", "127.0.0.1:9"], "--advertise"),
        (["serve", "--allow-origin", "localhost"], "--allow-origin"),
        (["eval", "states", "missing"], "labels.csv"),
    ],
)
def test_invalid_input_prints_one_line_with_the_cause(run_statecast, arguments, cause, monkeypatch):
    monkeypatch.delenv("STATECAST_CAPACITY")  # `--play` would log that it ignores this.
    result = run_statecast(*arguments, expected_status=1)
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert not result.stdout


@pytest.mark.parametrize(
    ("used_port_flag", "free_port_flag"), [("--http-port", "--grpc-port"), ("--grpc-port", "--http-port")]
)
def test_port_in_use_error_names_the_flag(run_statecast, used_port_flag, free_port_flag):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = run_statecast("serve", used_port_flag, listener.getsockname()[1], free_port_flag, 0, expected_status=1)
    (line,) = result.stderr.splitlines()
    assert "in use" in line
    assert used_port_flag in line


@pytest.mark.parametrize(
    "command", [["events", "bench", "--grpc-port"], ["publish", SAMPLE_VIDEO_PATH, "--stream", "a", "--http-port"]]
)
def test_unreachable_server_is_reported(run_statecast, command):
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        (line,) = run_statecast(*command, reserved_socket.getsockname()[1], expected_status=1).stderr.splitlines()
    assert "no Statecast server answers" in line
