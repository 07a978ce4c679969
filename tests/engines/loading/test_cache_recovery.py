"""Corrupt cache entries are detected and rebuilt."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from engines import toy_encoder
from statecast_engines.backends.tensorrt.build import ENGINE_FILE, METADATA_FILE
from statecast_engines.caching import checksums
from statecast_engines.caching.artifact_cache import get_or_build_entry
from statecast_engines.caching.checksums import CHECKSUMS_FILE
from statecast_engines.loading import export_config
from statecast_engines.loading.engine_selection import open_encoder
from statecast_engines.loading.export_config import LAYOUTS_FILE, ONNX_FILE, REFERENCE_FILE

# The sleep keeps the entry incomplete while a concurrent process requests it.
BUILDER_SCRIPT = """
import os, sys, time
from statecast_engines.caching.artifact_cache import get_or_build_entry

def build_entry(directory):
    print("built", end=" ", flush=True)
    (directory / "numbers").write_text("123")
    if sys.argv[1] == "crash":
        os._exit(1)
    time.sleep(0.3)
    (directory / "numbers").write_text("12345")

print((get_or_build_entry("examples", "key", build_entry) / "numbers").read_text())
"""


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-3])


def reverse_file(path):
    path.write_bytes(path.read_bytes()[::-1])


def corrupt_file_silently(path):
    """Change the content but neither the size nor the modification time, as a failing disk would."""
    status = path.stat()
    reverse_file(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def write_numbers(directory):
    (directory / "numbers").write_bytes(b"12345")


def open_and_close_encoder(engine_name):
    with closing(open_encoder(toy_encoder.NAME, engine_name)) as encoder:
        assert encoder.engine.description.startswith(engine_name)


@pytest.fixture
def all_files_large(monkeypatch):
    """Large files are not read at every start, so their corruption is harder to detect."""
    monkeypatch.setattr(checksums, "MAX_ALWAYS_VERIFIED_BYTES", 0)


@pytest.fixture
def exported_configs(empty_cache, all_files_large, monkeypatch):
    """Exports the toy encoder in this process, and lists the configuration of each export."""
    configs = []

    def export_toy_encoder(function_name, config, output_directory):
        configs.append(config)
        toy_encoder.write_export(config, output_directory)

    monkeypatch.setattr(export_config, "run_in_subprocess", export_toy_encoder)
    return configs


@pytest.mark.parametrize("corrupt_file", [truncate_file, reverse_file, corrupt_file_silently, os.remove])
@pytest.mark.parametrize("file_name", [ONNX_FILE, LAYOUTS_FILE, REFERENCE_FILE])
def test_corrupt_export_is_rebuilt_once(empty_cache, exported_configs, caplog, file_name, corrupt_file):
    open_and_close_encoder("openvino")
    corrupt_file(next(empty_cache.rglob(file_name)))
    open_and_close_encoder("openvino")
    open_and_close_encoder("openvino")
    assert len(exported_configs) == 2
    assert caplog.text.count("is damaged") == 1


@pytest.mark.parametrize("corrupt_file", [truncate_file, corrupt_file_silently])
@pytest.mark.parametrize("file_name", [ENGINE_FILE, METADATA_FILE])
def test_corrupt_engine_is_rebuilt_from_the_same_export(
    fake_gpu, empty_cache, exported_configs, file_name, corrupt_file
):
    open_and_close_encoder("tensorrt")
    corrupt_file(next(empty_cache.rglob(file_name)))
    open_and_close_encoder("tensorrt")
    assert len(exported_configs) == 1
    assert fake_gpu.operation_counts["build"] == 2


@pytest.mark.parametrize("file_name", ["numbers", CHECKSUMS_FILE])
def test_small_file_is_verified_even_if_it_would_load(empty_cache, file_name):
    corrupt_file_silently(get_or_build_entry("examples", "key", write_numbers) / file_name)
    entry = get_or_build_entry("examples", "key", write_numbers)
    assert (entry / "numbers").read_bytes() == b"12345"
    assert get_or_build_entry("examples", "key", pytest.fail) == entry


def test_warm_start_reads_no_large_file_and_a_copied_cache_is_read_once(
    empty_cache, all_files_large, tmp_path, monkeypatch
):
    entry = get_or_build_entry("examples", "key", write_numbers)
    read_paths = []
    compute_record = checksums._compute_record

    def record_read(path):
        read_paths.append(path)
        return compute_record(path)

    monkeypatch.setattr(checksums, "_compute_record", record_read)
    get_or_build_entry("examples", "key", pytest.fail)
    copied_entry = shutil.copytree(entry, tmp_path / "copy/examples/key")
    os.utime(copied_entry / "numbers", (1, 1))
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "copy"))
    for _ in range(3):
        assert get_or_build_entry("examples", "key", pytest.fail) == copied_entry
    assert read_paths == [copied_entry / "numbers"]


def test_processes_that_share_a_cache_rebuild_an_entry_once_even_after_a_crash(empty_cache):
    truncate_file(get_or_build_entry("examples", "key", write_numbers) / "numbers")
    command = [sys.executable, "-c", BUILDER_SCRIPT]
    assert subprocess.run([*command, "crash"], capture_output=True).stdout == b"built "
    processes = [subprocess.Popen([*command, "finish"], stdout=subprocess.PIPE) for _ in range(2)]
    assert sorted(process.communicate()[0].strip() for process in processes) == [b"12345", b"built 12345"]
