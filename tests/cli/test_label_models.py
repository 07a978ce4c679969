"""The robot page's command, with the real models, on a data set that `lerobot` wrote."""

import csv
import json
import re
import shlex

import pytest

from statecast.sample import SAMPLE_VIDEO_PATH
from support.lerobot import FIXTURES_DIRECTORY, FRONT_CAMERA, copy_data_set
from support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def use_default_verifier(monkeypatch, tmp_path):
    monkeypatch.delenv("STATECAST_VERIFIER")
    monkeypatch.chdir(tmp_path)


def test_the_robot_page_goes_from_a_data_set_to_labels(run_statecast, tmp_path):
    copy_data_set("v3.0", tmp_path).rename("my-data-set")
    (command,) = re.findall("^statecast (label .*)", (REPOSITORY_ROOT / "docs/start-robot.md").read_text(), re.M)
    run_statecast(*shlex.split(command))
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["outcome"] for row in rows] == ["done", "not_done", "done", "cannot_tell"]
    assert [row["confirmed_by"] for row in rows] == ["demonstration", "", "local", ""]
    assert "data:image/jpeg" in (tmp_path / "labels.html").read_text()


def test_words_alone_label_a_data_set(run_statecast, tmp_path):
    """The drawer opens from 2 to 4 s of episode 0, and is only reached for in episode 1."""
    result = run_statecast("label", copy_data_set("v2.1", tmp_path), "--episodes=0,1", "--camera=front", "--json")
    opened, stopped = map(json.loads, result.stdout.splitlines())
    assert (opened["outcome"], stopped["outcome"]) == ("done", "not_done")
    assert 3.5 <= opened["offset"] <= 6


def test_a_demonstration_finds_the_failures_of_a_task_whose_words_mean_nothing(run_statecast, tmp_path):
    """Episodes 0 to 2 open the drawer, stop before it moves, and close it."""
    videos = tmp_path / "videos"
    (FIXTURES_DIRECTORY / "v2.1/videos/chunk-000" / FRONT_CAMERA).copy(videos)
    (videos / "episode_000003.mp4").unlink()
    SAMPLE_VIDEO_PATH.copy(videos / "sample.mp4")
    result = run_statecast("label", videos, "--watch=skill 17", "--teach=sample.mp4", "--json")
    is_rejected = [json.loads(line)["outcome"] == "not_done" for line in result.stdout.splitlines()]
    assert is_rejected == [False, True, True, False]
