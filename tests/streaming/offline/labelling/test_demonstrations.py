from pathlib import Path

import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.offline.labelling.episodes import Episode, EpisodeVideo
from statecast_streaming.offline.labelling.sources.demonstrations import select_demonstrations


def create_episode(file="day1/a.mp4", watches=("open drawer",), **fields):
    return Episode(file=file, videos=(EpisodeVideo("", Path("videos", file).absolute()),), watches=watches, **fields)


def test_a_data_set_episode_is_named_by_its_index():
    episodes = [create_episode(episode_index=index) for index in range(4)]
    assert select_demonstrations(episodes, {3, 1}) == (episodes[1], episodes[3])


@pytest.mark.parametrize("name", ["day1/a.mp4", "./videos/day1/a.mp4"])
def test_a_file_is_named_relative_to_the_source_or_the_working_directory(name):
    episodes = [create_episode("day1/a.mp4"), create_episode("day2/a.mp4")]
    assert select_demonstrations(episodes, {Path(name)}) == (episodes[0],)


@pytest.mark.parametrize(
    ("fields", "names", "expected_message"),
    [
        ({}, {0, 5}, "has no episode 5"),
        ({}, set(range(100)), "at most 64"),
        ({"watches": ()}, {0}, "episode 0: it has 0 watches or tasks"),
        ({"watches": ("open drawer", "close drawer")}, {0}, "one --watch"),
        ({"error": "its metadata is damaged"}, {0}, "episode 0: its metadata is damaged"),
    ],
)
def test_an_unusable_demonstration_is_refused(fields, names, expected_message):
    with pytest.raises(InvalidInput, match=expected_message):
        select_demonstrations([create_episode(episode_index=0, **fields)], names)


def test_a_name_that_matches_two_episodes_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    episodes = [create_episode("videos/a.mp4"), create_episode("a.mp4")]
    with pytest.raises(InvalidInput, match=r"matches both videos/a\.mp4 and a\.mp4"):
        select_demonstrations(episodes, {Path("videos/a.mp4")})
    assert select_demonstrations(episodes, {tmp_path / "videos/a.mp4"}) == (episodes[1],)
