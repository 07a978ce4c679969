"""`statecast label` with the real sources and labeller, and the fake models."""

import csv
import json
import re
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.verification.verifier import VerifierError
from support.lerobot import VERSIONS, copy_data_set, write_data_set
from support.media import write_scripted_video
from support.paths import REPOSITORY_ROOT
from support.verifiers import ScriptedVerifier

SUCCESS_SCRIPT = "i" * 8 + "t" * 8 + "E" * 12


@pytest.fixture(autouse=True)
def verifier(models, tmp_path, monkeypatch):
    verifier = ScriptedVerifier()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(Models, "load", lambda *_, **__: models.replace_verifier(verifier))
    return verifier


def invoke_statecast(*arguments, expected_status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expected_status, result.stderr
    return result


def read_file_versions(directory):
    return {path: path.stat().st_mtime_ns for path in (directory, *directory.rglob("*"))}


def test_the_documented_command_labels_a_data_set(tmp_path):
    scripts = [SUCCESS_SCRIPT, "i" * 16, "E" * 16]
    video_paths = [write_scripted_video(tmp_path / f"{script}.mp4", script) for script in scripts]
    write_data_set(tmp_path / "my-data-set", video_paths, ["open drawer"] * 3 + ["so100_test"], episode_count=4)
    command = re.findall("^statecast (.*)", (REPOSITORY_ROOT / "docs/label.md").read_text(), re.MULTILINE)[0]
    invoke_statecast(*shlex.split(command))
    rows = list(csv.DictReader(Path("labels.csv").read_text().splitlines()))
    assert [(row["episode_index"], row["outcome"]) for row in rows] == [
        ("0", "done"),
        ("1", "not_done"),
        ("2", "already_done"),
        ("3", "cannot_tell"),
    ]
    assert 4 <= float(rows[0]["offset"]) <= float(rows[0]["duration_seconds"])
    assert Path("labels.html").read_text().count("<img") == 6


@pytest.mark.parametrize("version", VERSIONS)
def test_progress_joins_with_the_frames_that_lerobot_wrote(version, tmp_path):
    directory = copy_data_set(version, tmp_path)
    file_versions = read_file_versions(directory)
    invoke_statecast("label", directory, "--camera", "wrist", "--progress", "progress.parquet")
    progress = pq.read_table("progress.parquet").to_pydict()
    frames = pq.read_table(directory / "data").to_pydict()
    for column in ("episode_index", "frame_index", "timestamp"):
        assert progress[column] == pytest.approx(frames[column], abs=1e-4)
    assert read_file_versions(directory) == file_versions


def test_a_failing_verifier_gives_cannot_tell_until_a_later_run_succeeds(verifier, tmp_path):
    arguments = ["label", write_scripted_video(tmp_path / "a.mp4", SUCCESS_SCRIPT), "--watch", "open drawer", "--json"]
    verifier.error = VerifierError("connection refused")
    assert json.loads(invoke_statecast(*arguments, expected_status=1).stdout)["outcome"] == "cannot_tell"
    verifier.error = None
    assert json.loads(invoke_statecast(*arguments).stdout)["outcome"] == "done"


def test_a_damaged_first_row_does_not_change_the_columns_of_progress(tmp_path):
    metadata_path = copy_data_set("v2.1", tmp_path) / "meta/episodes.jsonl"
    metadata_path.write_text("damaged" + metadata_path.read_text())
    invoke_statecast("label", "v2.1", "--camera", "wrist", "--progress", "progress.parquet")
    assert set(pq.read_table("progress.parquet")["episode_index"].to_pylist()) == {1, 2, 3}
