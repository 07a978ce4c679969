import json
import os
import pty
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

from statecast.commands.label import parse_episode_indices
from statecast.main import app
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling import labeller
from support.labellers import CALL_LOG_VARIABLE, open_fake_labeller, write_fake_videos
from support.lerobot import copy_data_set
from support.paths import TESTS_DIRECTORY

FAKE_LABEL_COMMAND = [sys.executable, TESTS_DIRECTORY / "fake_label_command.py", "label"]
VIDEO_ARGUMENTS = ["videos", "--watch", "open drawer"]
OUTPUT_FLAGS = ["--output", "labels.csv", "--progress", "progress.parquet", "--report", "page.html"]


@pytest.fixture(autouse=True)
def fake_labeller(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv(CALL_LOG_VARIABLE, str(tmp_path / "calls.log"))
    monkeypatch.setattr(labeller, "open_labeller", open_fake_labeller)
    write_fake_videos(tmp_path / "videos", ["done", "not_done", "already_done", "done"])


def invoke_label(*arguments):
    return CliRunner().invoke(app, ["label", *map(str, arguments)])


def run_label_process(*arguments, expected_status=0):
    result = subprocess.run([*FAKE_LABEL_COMMAND, *arguments], capture_output=True, text=True, timeout=500)
    assert result.returncode == expected_status, result.stderr
    return result


def pop_calls(method_name):
    """Return the arguments of the labeller's calls to `method_name`, and forget all calls."""
    log_path = Path("calls.log")
    calls = [line.split() for line in log_path.read_text().splitlines()]
    log_path.unlink()
    return [argument for name, argument in calls if name == method_name]


def pop_outputs():
    contents = {name: Path(name).read_bytes() for name in OUTPUT_FLAGS[1::2]}
    for name in contents:
        Path(name).unlink()
    return contents


def list_checkpoint_paths():
    return list(Path("cache/labels").rglob("*"))


def test_json_has_one_line_for_each_episode_and_watch():
    result = invoke_label(*VIDEO_ARGUMENTS, "--watch", "close drawer", "--json")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert [(record["file"], record["watch"]) for record in records] == [
        (f"{index}.mp4", watch) for index in range(4) for watch in ("open drawer", "close drawer")
    ]
    assert (records[0]["outcome"], records[0]["confidence"], records[0]["offset"]) == ("done", 0.75, 1.5)
    assert not {"offset", "episode_index"} & records[2].keys()


def test_a_missing_video_is_a_label_and_text_is_escaped():
    Path("table.csv").write_text("file,watch\nvideos/0.mp4,open drawer\n\x1b[2J.mp4,open drawer\n")
    result = invoke_label("table.csv")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        'videos/0.mp4, "open drawer": done at 1.5 s (75%): it opened',
        '\\x1b[2J.mp4, "open drawer": cannot_tell: it opened',
        "Total 2: 1 done, 0 already_done, 0 not_done, 1 cannot_tell",
    ]
    assert not list_checkpoint_paths()


@pytest.mark.parametrize("fault", ["failure", "crash"])
def test_a_failure_exits_with_1_and_only_its_episode_is_retried(fault):
    Path("videos/1.mp4").write_text(fault)
    result = invoke_label(*VIDEO_ARGUMENTS, "--output", "labels.csv")
    assert result.exit_code == 1
    assert "failed for 1 of the labels" in result.stderr
    assert "1.mp4,,open drawer,cannot_tell" in Path("labels.csv").read_text()
    pop_calls("label")
    assert invoke_label(*VIDEO_ARGUMENTS, "--output", "labels.csv", "--overwrite").exit_code == 1
    assert pop_calls("label") == ["1.mp4"]


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--output", "labels.txt"], "must end in .csv or .parquet"),
        (["--progress", "progress"], "must end in .csv or .parquet"),
        (["--report", "page.csv"], "must end in .html"),
        (["--output", "existing.csv"], "add --overwrite"),
        (["--output", "same.csv", "--progress", "videos/../same.csv"], "also given as --output"),
        (["--episodes", "5-3"], "'5-3' is not an index"),
        (["--episodes", "1,,2"], "'' is not an index"),
        (["--episodes", "0-999999999999"], "more than 1,000,000"),
        (["--episodes", "0"], "only a LeRobot data set"),
        (["--watch", "missing.change"], "cannot read missing.change"),
        (["--cluster", "127.0.0.1:1"], "--cluster needs --workers"),
        (["--verifier", "local", "--verifier-model", "missing"], "no head file"),
    ],
)
def test_a_bad_argument_is_refused_before_models_load(flags, expected_message):
    Path("existing.csv").write_text("content")
    result = invoke_label(*VIDEO_ARGUMENTS, *flags)
    assert result.exit_code != 0
    assert expected_message in (str(result.exception) if isinstance(result.exception, InvalidInput) else result.stderr)
    assert not Path("calls.log").exists()


def test_the_source_table_is_never_overwritten():
    Path("table.csv").write_text("file,watch\nvideos/0.mp4,open drawer\n")
    assert "also given as SOURCE" in invoke_label("table.csv", "--output", "table.csv", "--overwrite").stderr


def test_an_output_inside_the_data_set_is_refused_even_through_a_link(tmp_path):
    Path("link").symlink_to(copy_data_set("v3.0", tmp_path) / "meta")
    assert "is inside the data set" in invoke_label("v3.0", "--report", "link/page.html").stderr


def test_episode_indices_are_distinct_and_sorted():
    assert parse_episode_indices("7, 0,3 - 5,4", "--episodes") == [0, 3, 4, 5, 7]


@pytest.mark.slow
def test_resuming_after_sigkill_and_sigint_gives_the_outputs_of_an_uninterrupted_run():
    arguments = [*VIDEO_ARGUMENTS, "--json", *OUTPUT_FLAGS]
    expected_lines = invoke_label(*arguments).stdout
    expected_outputs = pop_outputs()
    pop_calls("label")
    Path("videos/1.signals").write_text("K")
    Path("videos/3.signals").write_text("I")

    run_label_process(*arguments, expected_status=-signal.SIGKILL)
    assert pop_calls("label") == ["0.mp4", "1.mp4"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in list_checkpoint_paths()} == {0o700, 0o600}
    assert "to resume" in run_label_process(*arguments, expected_status=130).stderr
    assert pop_calls("label") == ["1.mp4", "2.mp4", "3.mp4"]
    assert invoke_label(*arguments).stdout == expected_lines
    assert pop_calls("label") == ["3.mp4"]
    assert pop_outputs() == expected_outputs
    assert not list_checkpoint_paths()


@pytest.mark.slow
def test_a_terminal_gets_the_progress_bar_and_a_pipe_only_the_labels():
    reader, writer = pty.openpty()
    command = [*FAKE_LABEL_COMMAND, *VIDEO_ARGUMENTS, "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=writer, env=environment) as process:
        os.close(writer)
        terminal_output = b""
        with os.fdopen(reader, "rb", 0) as terminal, suppress(OSError):  # EIO follows the last writer's exit.
            while chunk := terminal.read(4096):
                terminal_output += chunk
        assert len([json.loads(line) for line in process.stdout]) == 4
    assert b"Labelling" in terminal_output


@pytest.mark.slow
@pytest.mark.isolated
def test_workers_keep_the_order_and_retry_the_episodes_of_a_dead_worker():
    expected_lines = invoke_label(*VIDEO_ARGUMENTS, "--json").stdout.splitlines()
    pop_calls("label")
    Path("videos/0.signals").write_text("K")
    Path("videos/2.signals").write_text("KKK")
    lines = run_label_process(*VIDEO_ARGUMENTS, "--json", "--workers", "2", expected_status=1).stdout.splitlines()
    failure = json.loads(lines.pop(2))
    del expected_lines[2]
    assert lines == expected_lines
    assert (failure["file"], failure["outcome"]) == ("2.mp4", "cannot_tell")
    assert "load None" not in Path("calls.log").read_text(), "each worker has its share of the cores"
    assert sorted(pop_calls("label")) == ["0.mp4", "0.mp4", "1.mp4", "2.mp4", "2.mp4", "2.mp4", "3.mp4"]


@pytest.mark.slow
@pytest.mark.isolated
def test_an_error_in_a_worker_is_one_line():
    Path("videos/1.mp4").write_text("raise")
    result = run_label_process(*VIDEO_ARGUMENTS, "--workers", "1", expected_status=1)
    assert "statecast: 1.mp4 raised\n" in result.stderr
    assert "Traceback" not in result.stderr
