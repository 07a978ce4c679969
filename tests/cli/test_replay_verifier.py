"""`statecast replay` with a verifier, in process with the fake models."""

import asyncio
import json
from dataclasses import dataclass, field

import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_streaming.offline import hindsight
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.verifier import VerifierError
from statecast_streaming.server.waiting import wait_for_verdicts
from support.media import write_scripted_video
from support.rpc import build_push_requests
from support.servers import start_test_server
from support.verifiers import ScriptedVerifier, add_scripted_verifier, read_phase_letter

SCRIPT = "iiiiiiiittttEEEEEEEE"


@dataclass
class Replayer:
    """Runs the command. Its verifier has another name than the one that the recordings were made with."""

    models: Models
    verifier: ScriptedVerifier = field(default_factory=ScriptedVerifier)
    has_loaded_verifier: bool = False

    def load_models(self, settings, *, needs_images, needs_verifier, is_live):
        self.verifier.name = "replayed"
        self.has_loaded_verifier = needs_verifier
        return self.models.replace_verifier(self.verifier if needs_verifier else None)

    def run_replay(self, *arguments):
        return CliRunner().invoke(app, ["replay", *map(str, arguments)], catch_exceptions=False)

    def list_completions(self, *arguments):
        """Return what confirmed each END, by watch id."""
        result = self.run_replay("--json", *arguments)
        assert result.exit_code == 0, result.stderr
        states = [json.loads(line).get("stateChanged", {}) for line in result.stdout.splitlines()]
        return {state["watchId"]: state.get("confirmedBy", "") for state in states if state.get("phase") == "PHASE_END"}


@pytest.fixture
def replayer(models, monkeypatch):
    replayer = Replayer(models)
    monkeypatch.setattr(Models, "load", replayer.load_models)
    monkeypatch.delenv("STATECAST_VERIFIER")
    monkeypatch.setenv("STATECAST_ENCODER", models.encoder.name)
    return replayer


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return write_scripted_video(tmp_path_factory.mktemp("video") / "clip.mp4", SCRIPT)


@pytest.fixture(scope="module")
def recording_paths(models, tmp_path_factory):
    """Recordings of one completion of "open drawer", by kind."""

    async def record_stream(server_models, **flags):
        directory = tmp_path_factory.mktemp("recordings")
        async with start_test_server(server_models, record=directory, **flags) as server:
            for request in build_push_requests(SCRIPT):
                await server.rpc.PushFrame(request)
                await wait_for_verdicts(server.get_cache(), 10)
        return next(directory.iterdir())

    return {
        "images": asyncio.run(record_stream(add_scripted_verifier(models))),
        "features": asyncio.run(record_stream(add_scripted_verifier(models), record_features_only=True)),
        "unverified": asyncio.run(record_stream(models)),
    }


def test_only_a_verdict_completes_a_watch_and_the_output_names_the_verifier(replayer, video_path):
    assert "completed, confirmed by replayed)" in replayer.run_replay(video_path, "--watch", "open drawer").stdout
    letters = "".join(read_phase_letter(frame.jpeg) for frame in replayer.verifier.calls[-1].frames)
    assert letters in SCRIPT
    assert "ittttE" in letters
    replayer.verifier.letter = "t"
    assert replayer.list_completions(video_path, "--watch", "open drawer") == {}


def test_a_replay_matches_its_earlier_output_with_no_tolerance(replayer, video_path, tmp_path):
    arguments = (video_path, "--watch", "open drawer", "--json")
    expected_path = tmp_path / "expected.jsonl"
    expected_path.write_text(replayer.run_replay(*arguments).stdout)
    result = replayer.run_replay(*arguments, "--expect", expected_path, "--tolerance", 0)
    assert (result.exit_code, result.stdout) == (0, expected_path.read_text())


def test_a_change_that_ends_with_the_video_is_verified(replayer, tmp_path):
    path = write_scripted_video(tmp_path / "clip.mp4", "iiiiiiiittttE")
    assert replayer.list_completions(path, "--watch", "open drawer") == {"open drawer": "replayed"}


def test_a_failing_verifier_is_reported_and_fails_the_command(replayer, video_path):
    replayer.verifier.error = VerifierError("connection refused")
    result = replayer.run_replay(video_path, "--watch", "open drawer")
    assert result.exit_code == 1
    assert "verification requests failed" in " ".join(result.stderr.split())
    assert "open drawer: the verifier is unavailable (connection refused)" in result.stdout
    assert "END" not in result.stdout


def test_a_replay_with_no_watch_loads_no_verifier(replayer, video_path):
    replayer.list_completions(video_path)
    assert not replayer.has_loaded_verifier


def test_hindsight_gives_the_verifier_its_frames_however_far_it_reads_ahead(replayer, monkeypatch, tmp_path):
    monkeypatch.setattr(hindsight, "require_hindsight_network", lambda model: None)
    monkeypatch.setattr(hindsight, "_attach_predictions", lambda *arguments: list(arguments[-1]))
    path = write_scripted_video(tmp_path / "clip.mp4", SCRIPT + "E" * 180, fps=4)
    assert replayer.list_completions(path, "--watch", "open drawer", "--hindsight") == {"open drawer": "replayed"}


ADDED_WATCH = ("--watch", "open box")


@pytest.mark.parametrize(
    ("kind", "flags", "expected_completions"),
    [
        ("images", (), {"open drawer": "scripted"}),
        ("images", ("--verifier", "none"), {"open drawer": "scripted"}),
        ("images", ("--from-video",), {"open drawer": "replayed"}),
        ("images", ADDED_WATCH, {"open drawer": "replayed", "open box": "replayed"}),
        ("features", ADDED_WATCH, {"open drawer": "scripted"}),
        ("features", (*ADDED_WATCH, "--verifier", "none"), {"open drawer": "", "open box": ""}),
        ("unverified", ADDED_WATCH, {"open drawer": "", "open box": ""}),
        ("unverified", ("--from-video",), {"open drawer": "replayed"}),
    ],
)
def test_what_confirms_a_recordings_completions(replayer, recording_paths, caplog, kind, flags, expected_completions):
    assert replayer.list_completions(recording_paths[kind], *flags) == expected_completions
    assert replayer.has_loaded_verifier == ("replayed" in expected_completions.values())
    assert ("add --verifier none" in caplog.text) == ((kind, flags) == ("features", ADDED_WATCH))
