import csv

import pytest
from typer.testing import CliRunner

from drawers import DISABLED_PROGRESS
from statecast.main import app
from statecast_engines.caching.artifact_cache import compute_digest, get_cache_root
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.chat_replies import IncompleteReply
from statecast_streaming.storage.table_columns import Columns
from statecast_streaming.storage.tables import read_table
from statecast_training.data.footage.excerpts import read_changes_table, write_changes_table
from statecast_training.data.mining import miner as miner_module
from statecast_training.data.mining.change_extraction import extract_changes_by_verb, extract_changes_with_model
from statecast_training.data.mining.miner import ChangeMiner, mine_excerpts
from statecast_training.data.mining.transcripts import read_sentences
from support.chat_server import create_completion, create_error, start_chat_server

SRT = """1
00:00:05,000 --> 00:00:07,000
Now we peel

2
00:00:07,000 --> 00:00:09,000
<i>the apple.</i>

3
00:01:00,500 --> 00:01:02,000
Salt & pepper.
"""
VTT = """WEBVTT

NOTE made by a machine

intro
00:05.000 --> 00:07.000 align:start
<v Ann>Now<00:05.500><c> we peel</c>

NOTE the next one rolls

second line
00:07.000 --> 00:09.000
Now we peel
the apple.

00:30.000 --> 00:31.000
[Music]

01:00.500 --> 01:02.000
Salt &amp; pepper.
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def chat_server():
    """Replies "peel apple" if the sentence contains "apple", and "none" otherwise."""

    def create_response(body):
        return create_completion("peel apple" if "apple" in body["messages"][-1]["content"] else "none")

    with start_chat_server(create_response) as server:
        yield server


@pytest.mark.parametrize(
    "text",
    [SRT, VTT, "\ufeff" + SRT.replace("\n", "\r\n"), SRT.replace("\n\n", "\n"), SRT.replace("\n", "\n\n")],
    ids=["srt", "vtt", "windows", "no blank lines", "double spaced"],
)
def test_transcript_formats_give_the_same_sentences(tmp_path, text):
    (tmp_path / "talk").write_bytes(text.encode())
    assert read_sentences(tmp_path / "talk") == [(5, 9, "Now we peel the apple."), (60.5, 62, "Salt & pepper.")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"hello", "not SRT or WebVTT"), (b"1\n0:0 --> soon\nhi", "line 2"), (SRT.encode("utf-16"), "not UTF-8")],
)
def test_invalid_transcript_is_reported_with_its_cause(tmp_path, content, cause):
    (tmp_path / "talk.srt").write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        read_sentences(tmp_path / "talk.srt")


@pytest.mark.parametrize(
    "text",
    [
        SRT.replace("07,000 --> 00:00:09", "07,000 -> 00:00:09"),
        SRT.replace("00:01:00,500 -->", "00:01:00,500 \N{EM DASH}>"),
        SRT.replace("Now we peel", "\x1b[32mNow we\x1b[0m peel\0"),
        "\n\n".join(reversed(SRT.split("\n\n"))),
    ],
    ids=["short arrow", "dash", "control characters", "unsorted"],
)
def test_edited_transcript_keeps_its_times_and_text(tmp_path, text):
    (tmp_path / "talk.srt").write_text(text)
    assert read_sentences(tmp_path / "talk.srt") == [(5, 9, "Now we peel the apple."), (60.5, 62, "Salt & pepper.")]


def test_line_repeated_after_a_pause_is_a_new_sentence(tmp_path):
    (tmp_path / "talk.vtt").write_text("00:05.0 --> 00:07.0\nPeel it.\n\n02:00.0 --> 02:02.0\nPeel it.\n")
    assert read_sentences(tmp_path / "talk.vtt") == [(5, 7, "Peel it."), (120, 122, "Peel it.")]


def test_changes_that_the_sentence_does_not_mention_are_removed():
    reply = "Peeling apples; fry bacon; put bowl; sand board; ten minutes\nNone"
    sentence = "put the bowl down, peel the apple and sand the board for ten minutes"
    assert list(map(str, extract_changes_with_model(lambda _: reply, sentence))) == ["peel apples", "sand board"]
    assert list(map(str, extract_changes_by_verb(sentence))) == ["peel apple"]


def test_endpoint_replies_are_cached_and_overlapping_excerpts_are_merged(chat_server, tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_MINING_KEY", "fake-key")
    cues = {"00:10": "Peel the apple.", "00:40": "Keep peeling the apple.", "01:30": "Nice.", "03:00": "Peel an apple."}
    transcript_path = tmp_path / "a.vtt"
    transcript_path.write_text("".join(f"{time}.0 --> {time}.0\n{text}\n\n" for time, text in cues.items()))
    transcripts = {tmp_path / "missing.mp4": tmp_path / "missing.srt", tmp_path / "a.mp4": transcript_path}
    chat_server.script = [create_error(429, "slow down", {"Retry-After": 0.01})]
    excerpts = mine_excerpts(transcripts, ChangeMiner("tiny", chat_server.url), DISABLED_PROGRESS)
    spans = [(str(excerpt.change), excerpt.start_offset, excerpt.end_offset) for excerpt in excerpts]
    assert spans == [("peel apple", 0, 60), ("peel apple", 160, 200)]
    assert mine_excerpts(transcripts, ChangeMiner("tiny", chat_server.url), DISABLED_PROGRESS) == excerpts
    requests = [
        (request.path, request.headers["Authorization"], request.body["model"]) for request in chat_server.requests
    ]
    assert requests == [("/v1/chat/completions", "Bearer fake-key", "tiny")] * 5
    write_changes_table(tmp_path / "changes.csv", excerpts)
    assert read_changes_table(tmp_path / "changes.csv") == excerpts


def test_empty_reply_is_an_error_and_is_not_cached(chat_server, tmp_path):
    transcript = tmp_path / "talk.srt"
    transcript.write_text(SRT)
    transcripts = {tmp_path / "talk.mp4": transcript}
    chat_server.script = [create_completion("")]
    with pytest.raises(IncompleteReply, match=r"talk.srt, sentence at 5 s: the reply of tiny .* is empty"):
        mine_excerpts(transcripts, ChangeMiner("tiny", chat_server.url), DISABLED_PROGRESS)
    assert [
        str(excerpt.change)
        for excerpt in mine_excerpts(transcripts, ChangeMiner("tiny", chat_server.url), DISABLED_PROGRESS)
    ] == ["peel apple"]


@pytest.mark.parametrize(
    ("cached_reply", "request_count"),
    [("", 1), ("\n", 1), ("<think>unfinished", 1), ("<think>a</think>", 1), ("<think>a</think>peel apple", 0)],
)
def test_reply_cached_by_the_first_release_is_used_only_if_it_is_an_answer(chat_server, cached_reply, request_count):
    prompts = []

    def record_prompt(messages):
        prompts.append(messages)
        return "none"

    extract_changes_with_model(record_prompt, "peel the apple")
    path = get_cache_root() / "answers" / compute_digest("tiny", chat_server.url, prompts[0])
    path.parent.mkdir(parents=True)
    path.write_text(cached_reply)
    for _ in range(2):
        assert list(map(str, ChangeMiner("tiny", chat_server.url).extract_changes("peel the apple"))) == ["peel apple"]
    assert len(chat_server.requests) == request_count


def test_reply_cache_is_bounded_and_owner_only(chat_server, monkeypatch):
    monkeypatch.setattr(miner_module, "MAX_CACHED_REPLY_COUNT", 10)
    miner = ChangeMiner("tiny", chat_server.url)
    for index in range(25):
        miner.extract_changes(f"sentence {index}")
    paths = list((get_cache_root() / "answers").iterdir())
    assert 9 <= len(paths) <= 10
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}


@pytest.mark.parametrize("model", [None, "none"])
def test_endpoint_without_a_model_is_refused(chat_server, model):
    with pytest.raises(InvalidInput, match="--endpoint needs --language-model"):
        ChangeMiner(model, chat_server.url)


def run_mine_command(data_directory, *arguments):
    return CliRunner().invoke(app, ["mine", str(data_directory), "--language-model", "none", *arguments])


@pytest.mark.parametrize("stem", ["=1+1", "+1", "-1", "@SUM(1)"])
def test_file_name_is_written_as_text_and_reads_back(tmp_path, stem):
    (tmp_path / f"{stem}.mp4").touch()
    (tmp_path / f"{stem}.srt").write_text(SRT)
    assert run_mine_command(tmp_path).exit_code == 0
    _, row = csv.reader((tmp_path / "changes.csv").read_text().splitlines())
    assert row[0] == f"'{stem}.mp4"
    assert [row["file"] for row in read_table(tmp_path / "changes.csv", Columns(("file",)))] == [f"{stem}.mp4"]


@pytest.mark.parametrize("flag", ["--overwrite", "--force"])
def test_existing_table_is_replaced_only_on_request(tmp_path, caplog, flag):
    for name in ("talk.mp4", "silent.mp4"):
        (tmp_path / name).touch()
    (tmp_path / "talk.srt").write_text(SRT)
    table = tmp_path / "changes.csv"
    table.write_text("corrected")
    assert run_mine_command(tmp_path).exit_code == 2
    assert table.read_text() == "corrected"
    assert run_mine_command(tmp_path, flag).exit_code == 0
    assert table.read_text().splitlines() == ["file,change,from,to", "talk.mp4,peel apple,0,27.0"]
    assert "silent.mp4 has no .srt or .vtt file" in caplog.text
