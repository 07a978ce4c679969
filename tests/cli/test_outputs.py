import os

import pytest
from typer import BadParameter

from statecast.usage import check_output
from statecast_streaming.errors import AlreadyExists
from statecast_streaming.storage.outputs import write_output


def test_existing_file_requires_overwrite(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(b"old")
    with pytest.raises(BadParameter, match=r"model\.safetensors exists.*--overwrite"):
        check_output(path, False)
    check_output(path, True)
    assert path.read_bytes() == b"old"
    write_output(path, b"new", True)
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"new"]


def test_check_accepts_new_and_empty_paths_and_creates_nothing(tmp_path):
    check_output(tmp_path / "a" / "b.html", False)
    check_output(tmp_path, False, is_directory=True)
    assert not list(tmp_path.iterdir())
    (tmp_path / "empty").touch()
    check_output(tmp_path / "empty", False)
    with pytest.raises(BadParameter, match="--overwrite"):
        check_output(tmp_path, False, is_directory=True)


def test_unwritable_paths_are_rejected_even_with_overwrite(tmp_path):
    (tmp_path / "file").write_text("text")
    os.mkfifo(tmp_path / "pipe")
    for name, message in ("file/child", "cannot write"), ("pipe", "not a regular file"), (".", "not a regular file"):
        with pytest.raises(BadParameter, match=message):
            check_output(tmp_path / name, True)


def test_file_created_after_the_check_and_the_result_are_both_preserved(tmp_path):
    path = tmp_path / "table.csv"
    check_output(path, False)
    path.write_bytes(b"other")
    with pytest.raises(AlreadyExists, match="the result is in"):
        write_output(path, b"result", False)
    assert path.read_bytes() == b"other"
    assert sorted(entry.read_bytes() for entry in tmp_path.iterdir()) == [b"other", b"result"]


def test_output_is_written_to_the_target_of_a_symbolic_link(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_output(tmp_path / "link", b"new", False)
    assert (tmp_path / "target").read_bytes() == b"new"
