import os
from pathlib import Path

import pytest

from statecast_streaming.offline.stream_names import assign_stream_names


@pytest.mark.parametrize(
    "expected",
    [
        {"day1/cam.mp4": "day1/cam", "day2/cam.mp4": "day2/cam", "day2/wrist.mp4": "wrist"},
        {"a/left/cam.mp4": "a/left/cam", "b/left/cam.mp4": "b/left/cam", "b/right/cam.mp4": "right/cam"},
        {"a/cam.mp4": "cam.mp4", "a/cam.mkv": "cam.mkv"},
        {"a/cam.mp4": "a/cam.mp4", "a/cam.mkv": "cam.mkv", "b/cam.mp4": "b/cam.mp4", "b/cam.avi": "cam.avi"},
        {"run/metadata.yaml": "run", "other/other_0.mcap.zstd": "other_0"},
        {"/cam.mp4": "/cam", "/a/cam.mp4": "a/cam"},
        {"a/cam.mp4": "cam", "b/../a/cam.mp4": "cam"},
        {os.fsdecode(b"caf\xe8.mp4"): r"caf\xe8", os.fsdecode(b"caf\xe9.mp4"): r"caf\xe9"},
    ],
)
def test_only_colliding_stems_are_qualified(expected):
    assert assign_stream_names(map(Path, expected)) == {Path(path): name for path, name in expected.items()}


def test_directory_keeps_its_suffix_and_unique_preferred_name_is_used(tmp_path):
    bag = tmp_path / "run.1"
    bag.mkdir()
    preferred_names = {Path("sink-1.mcap"): "sink", Path("sink-2.mcap"): "sink", Path("hob-1.mcap"): "hob"}
    names = assign_stream_names([bag, *preferred_names], preferred_names)
    assert list(names.values()) == ["run.1", "sink-1", "sink-2", "hob"]
