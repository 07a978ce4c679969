"""Listing the episodes of a table, a directory and a single file."""

import os
from pathlib import Path

import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.sources.file_lists import refuse_episode_directory
from statecast_streaming.offline.labelling.sources.loading import open_source
from support.lerobot import FIXTURES_DIRECTORY

WATCHES = ("open drawer",)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(*names, content=""):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def read_episodes(name, **options):
    source = open_source(Path(name), **options)
    episodes = list(source.read_episodes())
    assert source.episode_count == len(episodes)
    assert source.directory is None
    return episodes


def test_the_rows_of_one_file_become_one_episode():
    rows = "clips\\a.mp4,pour tea\nb.mp4,wipe table\n./clips/a.mp4,lid.change\nb.mp4,open drawer\nc.mp4,\n"
    create_files("data/table.csv", content=f"file,watch\n{rows}")
    episodes = read_episodes("data/table.csv", watches=WATCHES)
    assert [(episode.file, episode.watches) for episode in episodes] == [
        ("clips\\a.mp4", ("open drawer", "pour tea", str(Path.cwd() / "data/lid.change"))),
        ("b.mp4", ("open drawer", "wipe table")),
        ("c.mp4", ("open drawer",)),
    ]
    assert episodes[0].videos == (EpisodeVideo("", Path.cwd() / "data/clips/a.mp4"),)


def test_an_incomplete_row_affects_no_other(caplog):
    create_files("table.csv", content="file,watch\na.mp4,\n,pour tea\nb.mp4,wipe table\nb.mp4,\n")
    episodes = read_episodes("table.csv")
    assert [(episode.file, episode.error.partition(", ")[2]) for episode in episodes] == [
        ("a.mp4", "line 2: watch is empty"),
        ("b.mp4", ""),
        ("table.csv", "line 3: file is empty"),
    ]
    assert "line 5: watch is empty" in caplog.text


def test_a_directory_lists_its_episodes_in_natural_order():
    expected_names = ["2.mp4", "10.MOV", "bag", "day2/a.webm", "Day10/a.mkv", "frames", "run.mcap", "thumbs/a.mp4"]
    create_files(*(f"data/{name}" for name in expected_names if "." in name))
    create_files("data/bag/metadata.yaml", "data/bag/bag_0.mcap", content="rosbag2_bagfile_information:")
    create_files("data/frames/1.png", "data/frames/2.png", "data/thumbs/1.jpg", "data/1.jpg")
    create_files("data/._2.mp4", "data/.cache/3.mp4", "data/notes.txt", "data/metadata.yaml")
    episodes = read_episodes("data", watches=WATCHES)
    assert [episode.file for episode in episodes] == expected_names
    assert [episode.videos[0].path for episode in episodes] == [Path.cwd() / "data" / name for name in expected_names]


def test_symbolic_links_are_followed_once():
    create_files("data/a/1.mp4", "other/2.mp4")
    Path("data/a/cycle").symlink_to("..")
    Path("data/latest").symlink_to("a")
    Path("data/linked").symlink_to("../other")
    Path("data/missing.mp4").symlink_to("nowhere")
    names = [episode.file for episode in read_episodes("data", watches=WATCHES)]
    assert names == ["a/1.mp4", "linked/2.mp4", "missing.mp4"]


def test_a_single_video_is_one_episode():
    create_files("data/a.mp4")
    expected_videos = (EpisodeVideo("", Path.cwd() / "data/a.mp4"),)
    assert read_episodes("data/a.mp4", watches=WATCHES) == [
        Episode(file="a.mp4", videos=expected_videos, watches=WATCHES)
    ]


def test_a_name_that_is_not_utf_8_can_be_written_to_a_table():
    name = os.fsdecode(b"data/t\xfcr.mp4")
    create_files(name)
    (episode,) = read_episodes("data", watches=WATCHES)
    assert episode.file.encode().endswith(b"fcr.mp4")
    assert episode.videos[0].path.is_file()


def test_cameras_are_the_topics_of_bags():
    create_files("data/a.mcap", "data/b.mp4")
    episodes = read_episodes("data", watches=WATCHES, cameras=["/head", "/wrist"])
    assert [[video.camera for video in episode.videos] for episode in episodes] == [["/head", "/wrist"], [""]]


@pytest.mark.parametrize(
    ("name", "options", "expected_message"),
    [
        ("data", {}, "--watch"),
        ("data/a.mp4", {}, "--watch"),
        ("data", {"watches": WATCHES, "cameras": ["front"]}, "--camera selects from a LeRobot data set or a ROS bag"),
        ("data", {"watches": WATCHES, "episode_indices": [0]}, "only a LeRobot data set has episode indices"),
        ("notes", {"watches": WATCHES}, "holds no video"),
        ("data/b.mp4", {"watches": WATCHES}, r"cannot read data/b\.mp4: No such file or directory$"),
    ],
)
def test_an_unusable_source_is_refused(name, options, expected_message):
    create_files("data/a.mp4", "notes/a.txt")
    with pytest.raises(InvalidInput, match=expected_message):
        open_source(Path(name), **options)


def test_only_a_directory_of_episodes_is_referred_to_label():
    create_files("my clips/day1/a.mp4", "frames/1.png", "notes/a.txt")
    with pytest.raises(InvalidInput, match="use `statecast label 'my clips' --watch WATCH`"):
        refuse_episode_directory(Path("my clips"))
    with pytest.raises(InvalidInput, match=r"is a LeRobot data set; use `statecast label .*v3\.0'?`"):
        refuse_episode_directory(FIXTURES_DIRECTORY / "v3.0/videos")
    for name in ("my clips/day1/a.mp4", "frames", "notes", "missing"):
        refuse_episode_directory(Path(name))
