"""`statecast replay TABLE.csv`, in process with the fake models."""

import json
import shutil
from collections import defaultdict

import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline import replay_runner
from statecast_streaming.runtime.models import Models
from support.media import write_scripted_video

TABLE_PATH = "data/trials.csv"


@pytest.fixture
def replay_table(models, monkeypatch, tmp_path):
    """A function that writes the table beside the videos `a.mp4` and `b.mp4`, and replays it from the parent."""
    monkeypatch.setattr(Models, "load", lambda settings, **_: models)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    write_scripted_video(tmp_path / "data/a.mp4", "iiiittttEEEE")
    shutil.copy(tmp_path / "data/a.mp4", tmp_path / "data/b.mp4")

    def replay_rows(rows, *flags, header="file,watch"):
        (tmp_path / TABLE_PATH).write_text("\n".join([header, *rows]))
        return CliRunner().invoke(app, ["replay", TABLE_PATH, "--json", *flags])

    return replay_rows


def list_completions(result):
    """Return the ids of the watches that reached END, by stream name."""
    watch_ids = defaultdict(list)
    for event in map(json.loads, result.stdout.splitlines()):
        if event.get("stateChanged", {}).get("phase") == "PHASE_END":
            watch_ids[event["stream"]].append(event["stateChanged"]["watchId"])
    return watch_ids


def test_each_file_is_replayed_once_with_its_rows_and_the_common_watches(replay_table, caplog):
    rows = ["a.mp4,open drawer", "b.mp4,peel banana", "../data/a.mp4,fold towel", "a.mp4,open the drawer"]
    result = replay_table(rows, "--watch", "close door")
    assert result.exit_code == 0
    assert list_completions(result) == {
        "a": ["close door", "open drawer", "fold towel"],
        "b": ["close door", "peel banana"],
    }
    assert "more than once" not in caplog.text


def test_events_equal_those_of_the_same_watch_as_a_flag(replay_table):
    expected = CliRunner().invoke(app, ["replay", "data/a.mp4", "--json", "--watch", "open drawer"]).stdout
    assert replay_table(["Open the drawer;a.mp4"], header="Instruction;Video").stdout == expected


def test_change_files_are_relative_to_the_table(replay_table, tmp_path):
    teach_flags = ["--clip", "data/a.mp4", "--starts", "1", "--ends", "2", "--output", "data/lid.change"]
    assert CliRunner().invoke(app, ["teach", "open lid", *teach_flags]).exit_code == 0
    (tmp_path / "data/damaged.change").write_text("text")
    result = replay_table(["a.mp4,lid.change", "a.mp4,damaged.change"])
    assert list_completions(result) == {"a": ["open lid"]}
    assert f"{TABLE_PATH}, line 3: " in result.stderr


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.mp4,do not open the door", "is negated"),
        ("a.mp4,do not open the door", "is negated"),
        ("b.mp4,", "watch is empty"),
        (",open door", "file is empty"),
        ("missing.mp4,open door", "missing.mp4"),
        ("rtsp://user:secret@127.0.0.1/cam,open door", "statecast publish"),
        ('a.mp4,"{""id"": ""open drawer"", ""change"": ""open door""}"', "a different watch has the id"),
    ],
)
def test_refused_row_is_named_and_other_rows_are_replayed(replay_table, row, cause):
    result = replay_table(["a.mp4,open drawer", row])
    assert result.exit_code == 1
    assert {json.loads(line)["stream"] for line in result.stdout.splitlines()} == {"a"}
    assert list_completions(result) == {"a": ["open drawer"]}
    assert result.stderr.startswith(f"statecast: {TABLE_PATH}, line 3: ")
    assert cause in result.stderr
    assert "secret" not in result.stderr


def test_watch_may_be_empty_with_a_common_watch(replay_table):
    result = replay_table(["a.mp4"], "--watch", "open drawer")
    assert (result.exit_code, list_completions(result)) == (0, {"a": ["open drawer"]})


def test_malformed_table_raises_before_any_replay(replay_table):
    result = replay_table(["a.mp4,open drawer", "b.mp4,open drawer, then close it"])
    assert isinstance(result.exception, InvalidInput)
    assert "line 3: 3 cells under 2 column names" in str(result.exception)
    assert not result.stdout


def test_all_text_is_embedded_in_one_call_before_any_replay(replay_table, models, monkeypatch):
    embed_text = models.encoder.embed_text
    replay_file = replay_runner.replay_file
    cached_phrases = set()
    calls = []

    def record_embedding(phrases):
        if not cached_phrases.issuperset(phrases):
            calls.append("embed")
        cached_phrases.update(phrases)
        return embed_text(phrases)

    def record_replay(*arguments, **options):
        calls.append("replay")
        return replay_file(*arguments, **options)

    monkeypatch.setattr(models.encoder, "embed_text", record_embedding)
    monkeypatch.setattr(replay_runner, "replay_file", record_replay)
    replay_table(["a.mp4,open drawer", "b.mp4,peel banana and slice it"], "--watch", "close door")
    assert calls == ["embed", "replay", "replay"]
