"""The state store's bounds, modes and handling of damaged files."""

import os
import stat

import pytest

from statecast_proto.durations import create_timestamp
from statecast_proto.v1.storage_pb2 import SavedStream, Setup
from statecast_streaming.errors import InvalidInput, LoadError, Unavailable
from statecast_streaming.storage import state_database, stream_store
from statecast_streaming.storage.state_database import FILE_NAME, PAGE_BYTES
from statecast_streaming.storage.stream_store import SqliteStreamStore


def save_taught_stream(store, name, taught=b"taught"):
    store.save(SavedStream(stream=name, setup=Setup(watches=[{"id": "fill jug", "taught": taught}])))


def save_history(store, name, source, save_time_ns):
    history = [{"verb": "open", "source": source}]
    store.save(SavedStream(stream=name, setup=Setup(), history=history, save_time=create_timestamp(save_time_ns)))
    store.release(name)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_only_the_oldest_unloaded_video_only_streams_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setattr(stream_store, "MAX_VIDEO_ONLY_STREAM_COUNT", 3)
    store = SqliteStreamStore(tmp_path)
    save_taught_stream(store, "taught")
    store.release("taught")
    save_history(store, "reported", "reported", 1)
    save_history(store, "loaded", "watched", 2)
    store.load("loaded")
    for index in range(9, -1, -1):
        save_history(store, f"video-{index}", "recognised", 100 - index)
    store.close()
    monkeypatch.setattr(stream_store, "MAX_VIDEO_ONLY_STREAM_COUNT", 1)
    store = SqliteStreamStore(tmp_path)
    assert set(store.get_summaries()) == {"taught", "reported", "loaded", "video-0", "video-1", "video-2"}
    store.close()


def test_state_in_memory_is_bounded_and_a_deletion_frees_capacity(monkeypatch):
    monkeypatch.setattr(state_database, "MAX_MEMORY_BYTES", 1 << 20)
    store = SqliteStreamStore(None)
    save_taught_stream(store, "first", bytes(600_000))
    with pytest.raises(Unavailable, match="state in memory takes at most 1 MiB"):
        save_taught_stream(store, "second", bytes(600_000))
    store.delete("first")
    assert "at most 1 MiB" in store.error
    store.flush()
    assert (store.error, len(store.load("second").setup.watches[0].taught)) == ("", 600_000)
    store.close()


def test_new_directories_and_new_or_existing_files_are_owner_only(tmp_path):
    directory = tmp_path / "parent" / "state"
    previous_umask = os.umask(0)
    try:
        for _ in range(2):
            store = SqliteStreamStore(directory)
            save_taught_stream(store, "bench")
            modes = {path.name: get_mode(path) for path in tmp_path.rglob("*")}
            store.close()
            assert modes == {"parent": 0o700, "state": 0o700, FILE_NAME: 0o600, f"{FILE_NAME}-wal": 0o600}
            (directory / FILE_NAME).chmod(0o644)
    finally:
        os.umask(previous_umask)


def test_streams_on_damaged_pages_fail_individually_and_can_be_deleted(tmp_path):
    store = SqliteStreamStore(tmp_path)
    for name, filler in (("bad", b"B"), ("good", b"G"), ("worse", b"W")):
        save_taught_stream(store, name, filler * 10 * PAGE_BYTES)
    store.close()
    content = bytearray((tmp_path / FILE_NAME).read_bytes())
    for filler in (b"B", b"W"):
        page_start = content.index(filler * (PAGE_BYTES - 4)) // PAGE_BYTES * PAGE_BYTES
        content[page_start : page_start + PAGE_BYTES] = b"\xff" * PAGE_BYTES
    (tmp_path / FILE_NAME).write_bytes(content)

    store = SqliteStreamStore(tmp_path)
    with pytest.raises(LoadError, match="'bad' cannot be loaded: its data is damaged"):
        store.load("bad")
    store.delete("bad")
    save_taught_stream(store, "new")
    store.close()
    store = SqliteStreamStore(tmp_path)
    has_error = {name: bool(summary.load_error) for name, summary in store.get_summaries().items()}
    assert has_error == {"good": False, "new": False, "worse": True}
    assert store.load("good").setup.watches[0].taught == b"G" * 10 * PAGE_BYTES
    store.close()
    (backup_path,) = tmp_path.glob(f"{FILE_NAME}.damaged-*")
    assert (backup_path.read_bytes(), get_mode(backup_path)) == (content, 0o600)


def test_a_deleted_stream_leaves_no_data_in_the_files(tmp_path):
    store = SqliteStreamStore(tmp_path)
    for name in ("private", "kept"):
        save_taught_stream(store, name, f"{name} data".encode() * 1000)
    store.delete("private")
    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    store.close()
    assert (b"private" in content, b"kept data" in content) == (False, True)


def test_a_flush_that_runs_after_closing_changes_no_file(tmp_path):
    store = SqliteStreamStore(tmp_path)
    save_taught_stream(store, "bench")
    store.close()
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}
    store.flush()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[: len(content) // 2], lambda content: b"junk" + content[4:]],
    ids=["truncated", "header"],
)
def test_a_database_that_cannot_be_opened_is_refused_and_unchanged(tmp_path, damage):
    store = SqliteStreamStore(tmp_path)
    save_taught_stream(store, "bench", bytes(10 * PAGE_BYTES))
    store.close()
    content = damage((tmp_path / FILE_NAME).read_bytes())
    (tmp_path / FILE_NAME).write_bytes(content)
    with pytest.raises(InvalidInput, match=r"streams\.sqlite: it is damaged .* move it away"):
        SqliteStreamStore(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == content


@pytest.mark.parametrize("pattern", [FILE_NAME, "*-wal", "*"])
def test_files_deleted_from_the_state_directory_are_written_again(tmp_path, pattern):
    store = SqliteStreamStore(tmp_path)
    save_taught_stream(store, "first")
    for path in list(tmp_path.glob(pattern)):
        path.unlink()
    with pytest.raises(Unavailable, match="deleted"):
        save_taught_stream(store, "second")
    store.flush()
    assert store.error == ""
    store.close()
    store = SqliteStreamStore(tmp_path)
    assert [store.load(name).setup.watches[0].taught for name in ("first", "second")] == [b"taught", b"taught"]
    store.close()
