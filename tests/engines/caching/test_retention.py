"""Limits and permissions of the cache's directories."""

import os
import subprocess
import sys
import time

import pytest

from statecast_engines.caching import retention
from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.caching.retention import evict_idle_entries
from statecast_engines.encoder import Encoder

DAY_SECONDS = 24 * 3600
ENTRY_BYTES = 10_000


@pytest.fixture(autouse=True)
def permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def create_entry(kind, name, idle_days=0):
    entry = get_or_build_entry(
        kind, compute_digest(name), lambda directory: (directory / "data").write_bytes(bytes(ENTRY_BYTES))
    )
    access_time = time.time() - idle_days * DAY_SECONDS
    os.utime(entry, (access_time, access_time))
    return entry


def get_mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("kind", ["features", "footage", "seconds", "clips", "briefs"])
def test_entries_with_user_data_are_owner_only(empty_cache, kind):
    entry = create_entry(kind, "clip")
    assert list(map(get_mode, (entry.parent, entry, entry / "data"))) == [0o700, 0o700, 0o600]


def test_exports_stay_readable_by_other_users(empty_cache):
    entry = create_entry("encoders", "export")
    assert list(map(get_mode, (entry.parent, entry, entry / "data"))) == [0o755, 0o755, 0o644]


def test_opening_an_encoder_restricts_all_existing_private_entries(empty_cache):
    paths = [
        empty_cache / kind / compute_digest(kind) / "data" for kind in ("text", "answers", "features", "checkpoints")
    ]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    Encoder.create_text_only("any")
    assert {(get_mode(path.parents[1]), get_mode(path.parent), get_mode(path)) for path in paths} == {
        (0o700, 0o700, 0o600)
    }


@pytest.mark.parametrize(
    ("limit_in_entries", "expected_idle_days"), [(5, [0, 29, 40, 50]), (3.5, [0, 29, 40]), (0, [0, 29])]
)
def test_only_idle_entries_over_the_limit_are_evicted(empty_cache, monkeypatch, limit_in_entries, expected_idle_days):
    monkeypatch.setitem(retention.MAX_BYTES_BY_KIND, "features", limit_in_entries * ENTRY_BYTES)
    entries = {idle_days: create_entry("features", idle_days, idle_days) for idle_days in (0, 29, 40, 50)}
    user_file = empty_cache / "features" / "video.npy"
    user_file.touch()
    os.utime(user_file, (1, 1))
    evict_idle_entries(empty_cache / "features")
    assert [idle_days for idle_days, entry in entries.items() if entry.exists()] == expected_idle_days
    assert user_file.exists()


def test_eviction_at_exit_keeps_an_old_entry_that_the_run_read_last(empty_cache):
    used_entry = create_entry("features", "used", idle_days=90)
    unused_entry = create_entry("features", "unused", idle_days=60)
    program = """
from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_engines.caching import retention
retention.MAX_BYTES_BY_KIND["features"] = 0
for name in ("new", "used"):
    get_or_build_entry("features", compute_digest(name), lambda directory: None)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (used_entry / "data").exists()
    assert not unused_entry.exists()
