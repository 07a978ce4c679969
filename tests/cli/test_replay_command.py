"""`replay`, `teach` and the usage rules, in process with the fake models."""

import json

import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_streaming.offline import replay_runner
from statecast_streaming.runtime.models import Models
from support.media import create_phase_image, encode_png, write_scripted_video

SCRIPT = "iiiittttEEEE"
WATCH_FLAG = ("--watch", "open drawer")
HANDWRITTEN_PHASES = [("0.25s", "PHASE_INITIAL"), ("1.25s", "PHASE_TRANSITIONING"), ("2.25s", "PHASE_END")]


@pytest.fixture
def invoke_cli(models, monkeypatch, tmp_path):
    monkeypatch.setattr(Models, "load", lambda settings, **_: models)
    monkeypatch.chdir(tmp_path)
    write_scripted_video(tmp_path / "clip.mp4", SCRIPT)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def same_stem_paths(tmp_path):
    for directory, script in (("day1", SCRIPT), ("day2", "????")):
        (tmp_path / directory).mkdir()
        write_scripted_video(tmp_path / directory / "cam.mp4", script)
    return "day1/cam.mp4", "day2/cam.mp4"


def list_stream_names(result):
    return list(dict.fromkeys(json.loads(line)["stream"] for line in result.stdout.splitlines()))


def test_files_with_the_same_stem_have_distinct_names_in_all_outputs(invoke_cli, same_stem_paths, tmp_path):
    result = invoke_cli("replay", *same_stem_paths, "clip.mp4", *WATCH_FLAG, "--json")
    assert list_stream_names(result) == ["day1/cam", "day2/cam", "clip"]
    timeline = invoke_cli("replay", *same_stem_paths, *WATCH_FLAG, "--report", "page.html").stdout
    for name in ("day1/cam", "day2/cam"):
        assert f"\n{name} (" in timeline
        assert f"<h2>{name}</h2>" in (tmp_path / "page.html").read_text()


def test_expect_compares_stream_names_when_only_one_file_has_events(invoke_cli, same_stem_paths, tmp_path):
    lines = invoke_cli("replay", *same_stem_paths, *WATCH_FLAG, "--json").stdout
    (tmp_path / "expected").write_text(lines)
    assert invoke_cli("replay", *same_stem_paths, *WATCH_FLAG, "--expect", "expected").exit_code == 0
    (tmp_path / "expected").write_text(lines.replace("day1/", "day2/"))
    result = invoke_cli("replay", *same_stem_paths, *WATCH_FLAG, "--expect", "expected")
    assert result.exit_code == 1
    assert "unexpected day1/cam 2.25 s  open drawer: END" in result.stderr


def test_duplicate_file_is_replayed_once(invoke_cli, tmp_path, caplog):
    result = invoke_cli("replay", "clip.mp4", tmp_path / "clip.mp4", *WATCH_FLAG, "--json")
    assert result.stdout == invoke_cli("replay", "clip.mp4", *WATCH_FLAG, "--json").stdout
    assert "given more than once" in caplog.text


@pytest.mark.parametrize("function_name", ["read_duration_seconds", "replay_file"])
def test_any_exception_names_its_file_and_replay_continues(invoke_cli, monkeypatch, tmp_path, function_name):
    function = getattr(replay_runner, function_name)

    def fail_for_bad_file(path, *arguments, **options):
        if path.stem == "bad":
            raise ZeroDivisionError("division by zero")
        return function(path, *arguments, **options)

    monkeypatch.setattr(replay_runner, function_name, fail_for_bad_file)
    write_scripted_video(tmp_path / "bad.mp4", SCRIPT)
    result = invoke_cli("replay", "bad.mp4", "clip.mp4", *WATCH_FLAG, "--json")
    assert result.stderr == "statecast: bad.mp4: ZeroDivisionError: division by zero\n"
    assert (result.exit_code, list_stream_names(result)) == (1, ["clip"])


def test_camera_url_credentials_are_not_printed(invoke_cli):
    result = invoke_cli("replay", "rtsp://user:secret@127.0.0.1/cam.mcap")
    assert "statecast publish" in result.stderr
    assert "secret" not in result.output


@pytest.mark.parametrize(("payload", "message"), [("action", "history: open drawer"), ("step", "step open drawer")])
def test_expect_fails_on_actions_and_steps_that_the_file_omits(invoke_cli, tmp_path, payload, message):
    (tmp_path / "steps.yaml").write_text("- open drawer")
    arguments = ("replay", "clip.mp4", "--procedure", "steps.yaml")
    lines = invoke_cli(*arguments, "--json").stdout.splitlines()
    (tmp_path / "expected").write_text("\n".join(line for line in lines if payload not in json.loads(line)))
    result = invoke_cli(*arguments, "--expect", "expected")
    assert result.exit_code == 1
    assert f"unexpected clip 2.25 s  {message}" in result.stderr


def test_handwritten_phases_imply_the_actions_and_steps_that_they_cause(invoke_cli, tmp_path):
    (tmp_path / "steps.yaml").write_text("- open drawer")
    lines = [
        json.dumps({"offset": offset, "stateChanged": {"change": "open drawer", "phase": phase}})
        for offset, phase in HANDWRITTEN_PHASES
    ]
    (tmp_path / "expected").write_text("\n".join(lines))
    assert invoke_cli("replay", "clip.mp4", "--procedure", "steps.yaml", "--expect", "expected").exit_code == 0


@pytest.mark.parametrize(
    ("script", "differences"),
    [
        ("iiiiiiitEEEE", []),
        ("iiiitttttttt", ["missing"]),
        ("EEEEEEEEEEEE", ["missing"]),
        ("iiiittttttttEEEE", ["missing", "unexpected"]),
        (SCRIPT + 24 * "i" + SCRIPT, ["unexpected"]),
    ],
    ids=["moved phase", "unfinished", "not witnessed", "late", "spurious"],
)
@pytest.mark.parametrize("is_handwritten", [False, True])
def test_completions_only_compares_exactly_the_completions(invoke_cli, tmp_path, script, differences, is_handwritten):
    lines = invoke_cli("replay", "clip.mp4", *WATCH_FLAG, "--json").stdout
    if is_handwritten:
        lines = json.dumps({"offset": "2.25s", "stateChanged": {"change": "open drawer", "phase": "PHASE_END"}})
    (tmp_path / "expected").write_text(lines)
    write_scripted_video(tmp_path / "clip.mp4", script)
    arguments = ("replay", "clip.mp4", *WATCH_FLAG, "--json", "--expect", "expected")
    assert invoke_cli(*arguments).exit_code == 1
    result = invoke_cli(*arguments, "--completions-only")
    assert [line.split()[0] for line in result.stderr.splitlines()] == differences
    assert result.exit_code == bool(differences)


def write_scripted_frames(directory):
    """Write `SCRIPT` at 20 frames a second, as in clip.mp4."""
    directory.mkdir()
    for index in range(5 * len(SCRIPT)):
        (directory / f"frame_{index}.png").write_bytes(encode_png(create_phase_image(SCRIPT[index // 5], 128, 64)))


@pytest.mark.parametrize("source", ["frames", "frames/frame_%d.png", "table.csv"])
def test_frames_at_the_given_rate_replay_like_their_video(invoke_cli, tmp_path, caplog, source):
    write_scripted_frames(tmp_path / "frames")
    (tmp_path / "table.csv").write_text("file,watch\nframes/frame_%d.png,open drawer")
    (tmp_path / "expected").write_text(invoke_cli("replay", "clip.mp4", *WATCH_FLAG, "--json").stdout)
    arguments = ("replay", source, *WATCH_FLAG, "--expect", "expected", "--tolerance", 0)
    result = invoke_cli(*arguments)
    assert (result.exit_code, "give its frame rate with --fps" in result.stderr) == (1, True)
    assert invoke_cli(*arguments, "--fps", 10).exit_code == 1
    assert invoke_cli(*arguments, "--fps", 20, "--report", "page.html").exit_code == 0
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text()
    assert "no effect" not in caplog.text


def test_teach_reads_frames_at_the_given_rate(invoke_cli, tmp_path):
    write_scripted_frames(tmp_path / "frames")
    arguments = ("teach", "open drawer", "--clip", "frames", "--starts", 1, "--ends", 2, "--output", "drawer.change")
    assert "--fps" in str(invoke_cli(*arguments).exception)
    assert invoke_cli(*arguments, "--fps", 20).stdout.startswith("Taught open drawer.")


def test_a_directory_of_videos_is_referred_to_label(invoke_cli):
    assert "statecast label" in invoke_cli("replay", ".", *WATCH_FLAG).stderr


def test_existing_report_requires_overwrite(invoke_cli, tmp_path):
    (tmp_path / "page.html").write_text("notes")
    result = invoke_cli("replay", "clip.mp4", *WATCH_FLAG, "--report", "page.html")
    assert (result.exit_code, (tmp_path / "page.html").read_text()) == (2, "notes")
    assert "--overwrite" in result.stderr
    assert invoke_cli("replay", "clip.mp4", *WATCH_FLAG, "--report", "page.html", "--overwrite").exit_code == 0
    assert "open drawer" in (tmp_path / "page.html").read_text()


def test_teach_requires_overwrite_unless_it_refines_in_place(invoke_cli, tmp_path):
    path = tmp_path / "drawer.change"
    teach_flags = ("--clip", "clip.mp4", "--starts", 1, "--ends", 2, "--output", path)
    assert 'read as verb "open", object "drawer"' in invoke_cli("teach", "Opening the drawer", *teach_flags).stdout
    content = path.read_bytes()
    assert invoke_cli("teach", "close drawer", *teach_flags).exit_code == 2
    assert path.read_bytes() == content
    assert invoke_cli("teach", "drawer.change", *teach_flags).exit_code == 0
    assert len(path.read_bytes()) > len(content)
    for flag in ("--overwrite", "--force"):
        assert invoke_cli("teach", "close drawer", *teach_flags, flag).stdout.startswith("Taught close drawer.")


@pytest.mark.parametrize(
    "flag",
    [
        ["--tolerance", 1],
        ["--completions-only"],
        ["--topic", "/camera"],
        ["--fps", 5],
        ["--from-video"],
        ["--overwrite"],
    ],
)
def test_unused_flag_logs_a_warning(invoke_cli, caplog, flag):
    assert invoke_cli("replay", "clip.mp4", *WATCH_FLAG, *flag).exit_code == 0
    assert f"{flag[0]} has no effect" in caplog.text


@pytest.mark.parametrize(
    "arguments",
    [
        ["replay", "clip.mp4", "--procedure", "a.yaml", "--procedure=b.yaml"],
        ["publish", "missing.mp4", "--stream", "a", "--stream", "b"],
        ["eval", "states", "missing", "--model", "a", "--model", "b"],
    ],
)
def test_repeated_single_valued_option_is_rejected(invoke_cli, arguments):
    result = invoke_cli(*arguments)
    assert result.exit_code == 2
    assert "takes one value, but is given 2 times" in result.stderr


def test_repeatable_options_and_switches_may_repeat(invoke_cli):
    result = invoke_cli("replay", "clip.mp4", *WATCH_FLAG, "--watch", "close drawer", "--json", "--json")
    assert (result.exit_code, list_stream_names(result)) == (0, ["clip"])


def test_certificate_with_insecure_is_rejected(invoke_cli):
    result = invoke_cli("publish", "missing.mp4", "--stream", "a", "--insecure", "--certificate", "server.pem")
    assert result.exit_code == 2
    assert "--insecure uses no TLS" in result.stderr


def test_control_characters_in_file_names_are_escaped(invoke_cli, tmp_path):
    name = "a\nforged\x1b[2J"
    write_scripted_video(tmp_path / f"{name}.mp4", SCRIPT)
    (tmp_path / f"{name}.html").write_text("notes")
    for arguments in ([f"{name}.mp4", f"{name}.mkv"], ["clip.mp4", "--report", f"{name}.html"]):
        output = invoke_cli("replay", *arguments, *WATCH_FLAG).output
        assert r"a\nforged\x1b[2J" in output
        assert "\nforged" not in output
