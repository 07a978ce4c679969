"""`statecast label --teach` with the real sources and labeller, and the fake models."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from statecast.main import app
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from support.lerobot import FRONT_CAMERA, WRIST_CAMERA, write_data_set
from support.media import SAMPLES_PER_SECOND, create_phase_image, encode_jpeg, write_video
from support.verifiers import ScriptedVerifier

SUCCESS_SCRIPT = "i" * 8 + "t" * 8 + "E" * 12
STOPPED_SCRIPT = "i" * 8 + "t" * 8


@pytest.fixture(autouse=True)
def verifier(models, tmp_path, monkeypatch):
    verifier = ScriptedVerifier()

    def load_models(settings, **_):
        return models.replace_verifier(None if settings.verifier == "none" else verifier)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STATECAST_VERIFIER", "local")
    monkeypatch.setattr(Models, "load", load_models)
    return verifier


def create_moving_image(letter):
    """Return a phase's image with a bar whose position depends on the phase, since a demonstration must move."""
    image = create_phase_image(letter, 128, 64)
    left = 32 * "itE".index(letter)
    image[:32, left : left + 32] += 20
    image[32:, left : left + 32] -= 20
    return image


def write_moving_video(name, script):
    return write_video(Path(name), list(map(create_moving_image, script)), SAMPLES_PER_SECOND)


def write_attempts(tasks, **options):
    """Write a data set whose even episodes succeed, and whose odd ones stop."""
    video_paths = [write_moving_video("success.mp4", SUCCESS_SCRIPT), write_moving_video("stopped.mp4", STOPPED_SCRIPT)]
    return write_data_set(Path("data-set"), video_paths, tasks, episode_count=4, **options)


def label_source(*arguments):
    result = CliRunner().invoke(app, ["label", *map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


@pytest.mark.parametrize("verifier_name", ["local", "none"])
def test_a_demonstration_teaches_its_task_and_no_other(verifier_name):
    directory = write_attempts(["so100_test"] * 3 + ["koch_test"], cameras=(FRONT_CAMERA, WRIST_CAMERA))
    labels = label_source(directory, "--teach", "0", "--verifier", verifier_name)
    assert [label["outcome"] for label in labels] == ["done", "not_done", "done", "cannot_tell"]
    assert [label.get("confirmed_by") == "demonstration" for label in labels] == [True, False, False, False]
    assert labels[0]["offset"] == 4
    assert label_source(directory, "--teach", "0", "--verifier", verifier_name, "--episodes", "1-2") == labels[1:3]


def test_a_demonstration_needs_each_camera():
    directory = write_attempts(["so100_test"], cameras=(FRONT_CAMERA, WRIST_CAMERA))
    shutil.rmtree(directory / "videos" / WRIST_CAMERA)
    with pytest.raises(InvalidInput, match=f"cannot teach from episode 0 .camera {WRIST_CAMERA}.* is missing"):
        label_source(directory, "--teach", "0")
    assert label_source(directory, "--teach", "0", "--camera", "front")[2]["outcome"] == "done"


def test_a_task_of_one_word_cannot_be_taught_but_still_reaches_a_chat_verifier(verifier):
    verifier.accepts_any_text = True
    directory = write_attempts(["open drawer", "open drawer", "cleanup"])
    assert label_source(directory, "--teach", "0")[2]["outcome"] == "done"
    with pytest.raises(InvalidInput, match=r"cannot teach from episode 2 .--watch"):
        label_source(directory, "--teach", "2")


def test_a_number_names_a_directory_of_frames():
    for name in ("1", "2"):
        Path("attempts", name).mkdir(parents=True)
        for index, letter in enumerate(SUCCESS_SCRIPT):
            Path("attempts", name, f"{index}.jpg").write_bytes(encode_jpeg(create_moving_image(letter)))
    labels = label_source("attempts", "--watch", "open drawer", "--fps", "4", "--teach", "2")
    assert [label["confirmed_by"] for label in labels] == ["scripted", "demonstration"]


def test_a_demonstration_does_not_replace_the_region_of_another_watch(verifier):
    rows = ["file\twatch"]
    for name, left in (("a.mp4", 0), ("b.mp4", 0.5)):
        write_moving_video(name, SUCCESS_SCRIPT)
        region = {"left": left, "top": 0, "right": left + 0.5, "bottom": 1}
        rows.append(f"{name}\t{json.dumps({'change': 'open drawer', 'region': region})}")
    Path("watches.tsv").write_text("\n".join(rows))
    label_source("watches.tsv", "--teach", "a.mp4")
    assert {question.region for call in verifier.calls for question in call.questions} == {(0.5, 0, 1, 1)}
