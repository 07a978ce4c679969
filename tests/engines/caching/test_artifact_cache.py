import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from statecast_engines.caching import artifact_cache
from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry


def list_file_names(entry):
    return sorted(path.name for path in entry.glob("[!.]*"))


def test_digest_depends_on_content_order_and_boundaries(tmp_path):
    first_path = tmp_path / "first"
    first_path.write_text("same")
    second_path = tmp_path / "second"
    second_path.write_text("same")
    assert compute_digest(first_path) == compute_digest(second_path)
    second_path.write_text("different")
    assert compute_digest(first_path) != compute_digest(second_path)
    assert len({compute_digest("ab", "c"), compute_digest("a", "bc"), compute_digest("c", "ab")}) == 3


def test_concurrent_requests_build_once_and_none_sees_a_partial_entry(empty_cache, monkeypatch):
    """Two threads request the entry before its build starts, and two when it is half written."""
    build_directories = []
    is_half_written = threading.Event()
    lock_requests = threading.Semaphore(0)
    create_lock = artifact_cache._create_lock

    def count_lock_request(entry):
        lock_requests.release()
        return create_lock(entry)

    def build_entry(directory):
        build_directories.append(directory)
        (directory / "first").touch()
        is_half_written.set()
        for _ in range(4):
            assert lock_requests.acquire(timeout=30)
        (directory / "second").touch()

    def request_entry(is_late):
        if is_late:
            assert is_half_written.wait(30)
        return list_file_names(get_or_build_entry("examples", "key", build_entry))

    monkeypatch.setattr(artifact_cache, "_create_lock", count_lock_request)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(request_entry, [False, False, True, True])) == [["first", "second"]] * 4
    assert len(build_directories) == 1
    assert build_directories[0].is_relative_to(empty_cache)


def test_failed_build_leaves_no_file_in_the_next_one(empty_cache):
    def fail_build(directory):
        (directory / "partial").touch()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        get_or_build_entry("examples", "key", fail_build)
    entry = get_or_build_entry("examples", "key", lambda directory: (directory / "complete").touch())
    assert list_file_names(entry) == ["complete"]
