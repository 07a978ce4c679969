"""The training commands keep existing files, and refuse options that would have no effect."""

import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from typer.testing import CliRunner

from drawers import DISABLED_PROGRESS, write_drawer_dataset
from statecast.main import app
from statecast_streaming.errors import Conflict, InvalidInput
from statecast_streaming.ingest.image_sequences import attach_fps
from statecast_streaming.runtime.models import Models
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import encode_excerpts
from statecast_training.states import fine_tuning
from statecast_training.states.augmented_clips import load_augmented_clip
from statecast_training.states.clips import read_clips
from statecast_training.states.train import train_state_model
from statecast_training.states.training_config import StateTrainingConfig


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module", autouse=True)
def cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STATECAST_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def trained_model_path(tmp_path_factory, models):
    directory = tmp_path_factory.mktemp("trained")
    config = StateTrainingConfig(augmentation_count=1, episode_count=300, step_count=200)
    file = train_state_model(write_drawer_dataset(directory, range(8)), models.encoder, config, DISABLED_PROGRESS)
    (directory / "model.safetensors").write_bytes(file.to_bytes())
    return directory / "model.safetensors"


@pytest.fixture
def fake_encoder_options(models, monkeypatch):
    """Options with which `train states` uses the fake encoder, and produces a barely trained model."""
    monkeypatch.setattr("statecast_engines.loading.engine_selection.open_encoder", lambda *_: models.encoder)
    config = StateTrainingConfig(augmentation_count=1, episode_count=40, step_count=10, learning_rate=1e-5)
    monkeypatch.setattr(fine_tuning, "select_training_config", lambda *_: config)
    return "--encoder", models.encoder.name, "--device", "cpu", "--json"


@pytest.mark.parametrize("command", ["states", "anticipator", "next-state"])
def test_existing_output_is_refused_before_the_data_is_read(tmp_path, command):
    output_path = tmp_path / "model.safetensors"
    output_path.write_bytes(b"model")
    result = run_command("train", command, tmp_path / "missing", "--output", output_path)
    assert (result.exit_code, output_path.read_bytes()) == (2, b"model")
    assert "--overwrite" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("command", "name"), [("sample", "labels.csv"), ("clips", ".")])
def test_renderer_keeps_existing_files(tmp_path, command, name):
    (tmp_path / "labels.csv").write_text("labels")
    arguments = [sys.executable, "-m", "statecast_training.rendering", command, tmp_path / name]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    assert (result.returncode, (tmp_path / "labels.csv").read_text()) == (2, "labels")
    assert "--overwrite" in result.stderr


@pytest.mark.slow
def test_worse_state_model_does_not_replace_the_output(tmp_path, trained_model_path, fake_encoder_options):
    write_drawer_dataset(tmp_path / "data", range(8, 11))
    output_path = shutil.copy(trained_model_path, tmp_path / "model.safetensors")
    with pytest.raises(Conflict, match=r"model\.safetensors is unchanged"):
        run_command("train", "states", tmp_path / "data", "--output", output_path, "--overwrite", *fake_encoder_options)
    assert output_path.read_bytes() == trained_model_path.read_bytes()
    (rejected_path,) = tmp_path.glob("model-rejected-*.safetensors")
    with pytest.raises(InvalidInput, match="trained on all 3"):
        run_command("eval", "states", tmp_path / "data", "--model", rejected_path)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "expected_count"), [([8, 9, 10], 1), ([8], None), ([0, 1, 2], None)])
def test_check_uses_only_clips_that_neither_model_was_trained_on(
    tmp_path, trained_model_path, fake_encoder_options, seeds, expected_count
):
    write_drawer_dataset(tmp_path, [8, 9, 10])
    for seed in range(3):
        shutil.copy(trained_model_path.with_name(f"{seed}.mp4"), tmp_path)
    rows = "".join(f"{seed}.mp4,open drawer,change,2,4\n" for seed in seeds)
    (tmp_path / "labels.csv").write_text(f"file,watch,kind,starts,ends\n{rows}")
    output_path = tmp_path / "new.safetensors"
    result = run_command(
        "train", "states", tmp_path, "--output", output_path, "--base", trained_model_path, *fake_encoder_options
    )
    report = json.loads(result.stdout)
    assert output_path.exists()
    if expected_count:
        assert report["check"]["new"]["changes"] == expected_count
    else:
        assert report == {"worse": None}


@pytest.fixture
def frames_dataset(tmp_path):
    """Two labelled clips of 24 frames at 4 a second. The table names one by its directory, and one by a pattern."""
    for clip in write_drawer_dataset(tmp_path, [20, 21]):
        frames_directory = clip.path.with_suffix("")
        frames_directory.mkdir()
        with av.open(clip.path) as container:
            for index, frame in enumerate(container.decode(video=0)):
                frame.to_image().save(frames_directory / f"{index}.png")
        clip.path.unlink()
    table_path = tmp_path / "labels.csv"
    table_path.write_text(table_path.read_text().replace("20.mp4", "20").replace("21.mp4", "21/%d.png"))
    return tmp_path


@pytest.mark.slow
def test_a_table_of_image_sequences_is_trained_on_at_the_given_rate(frames_dataset, fake_encoder_options):
    output_path = frames_dataset / "model.safetensors"
    arguments = ("train", "states", frames_dataset, "--output", output_path, "--scratch", *fake_encoder_options)
    with pytest.raises(InvalidInput, match="give its frame rate with --fps"):
        run_command(*arguments)
    run_command(*arguments, "--fps", 4)
    with pytest.raises(InvalidInput, match="trained on all 2"):
        run_command("eval", "states", frames_dataset, "--model", output_path, "--fps", 8)


@pytest.mark.parametrize("fps", [4, 2])
def test_cached_features_of_an_image_sequence_depend_on_its_rate(frames_dataset, models, fps):
    clip, _ = read_clips(attach_fps(frames_dataset, fps))
    for augmentation_index in (0, 1):
        assert load_augmented_clip(clip, augmentation_index, models.encoder).offsets[-1] == 23 / fps
    (chunks,) = encode_excerpts([Excerpt(clip.path, None, 0, 3)], models.encoder, DISABLED_PROGRESS).values()
    assert len(chunks[0].offsets) == 3 * fps


def test_search_reads_image_sequences_at_the_given_rate(frames_dataset, models, monkeypatch):
    monkeypatch.setattr(Models, "load", lambda settings, **_: models)
    monkeypatch.setattr("statecast_training.states.retrieval.commands.require_hindsight_network", lambda _: None)
    arguments = ("search", frames_dataset, "--like", frames_dataset / "21/%d.png", "--at", 3, "--json")
    with pytest.raises(InvalidInput, match="give its frame rate with --fps"):
        run_command(*arguments)
    moments = json.loads(run_command(*arguments, "--fps", 4).stdout)["moments"]
    assert (moments["1"]["file"], moments["1"]["seconds"]) == (str(frames_dataset / "21"), 3)


@pytest.mark.slow
def test_step_model_is_replaced_unless_the_new_one_is_worse(tmp_path):
    (tmp_path / "features").mkdir()
    for index in range(3):
        features = np.eye(4)[np.repeat([0, 1], 20)] + np.random.default_rng(index).normal(0, 0.1, (40, 4))
        np.save(tmp_path / "features" / f"{index}.npy", features)
    output_path = tmp_path / "model.safetensors"
    output_path.write_bytes(b"not a model")

    rows = "".join(f"{index},0,20,wet\n{index},20,40,dry\n" for index in range(3))
    (tmp_path / "steps.csv").write_text(f"video,start,end,step\n{rows}")

    def train_model():
        run_command(
            "train", "states", tmp_path, "--output", output_path, "--overwrite", "--steps", 30, "--device", "cpu"
        )
        return output_path.read_bytes()

    content = train_model()
    assert content != b"not a model"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("statecast_training.states.steps.fit._train_member", lambda *_: None)
        with pytest.raises(Conflict, match="is unchanged"):
            train_model()
    assert output_path.read_bytes() == content


@pytest.mark.parametrize(
    ("table", "arguments"),
    [
        ("steps.csv", ["train", "--heads", "verb"]),
        ("steps.csv", ["train", "--tau", "0", "--delta", "0"]),
        ("steps.csv", ["train", "--no-temporal"]),
        ("steps.csv", ["eval", "--fold", "1"]),
        ("steps.csv", ["eval", "--exact"]),
        ("howtochange_eval.csv", ["eval", "--split", "val"]),
        ("labels.csv", ["train", "--known-only"]),
        ("labels.csv", ["train", "--no-ordering"]),
        ("labels.csv", ["train", "--cue", "model", "--cue", "words", "--scratch"]),
    ],
)
def test_option_without_effect_is_a_usage_error(tmp_path, table, arguments):
    (tmp_path / "a.mp4").touch()
    (tmp_path / table).write_text("file,watch,kind\na.mp4,open box,absent")
    group, *flags = arguments
    output_flags = ["--output", tmp_path / "model.safetensors"] if group == "train" else []
    result = run_command(group, "states", tmp_path, *flags, *output_flags)
    assert result.exit_code == 2
    assert flags[0] in result.stderr


def test_options_that_the_data_cannot_use_are_refused(tmp_path):
    output_path = tmp_path / "model.safetensors"
    table = tmp_path / "table.csv"
    table.write_text("video,start,verb\nv,1,take")
    with pytest.raises(InvalidInput, match="--features-from has no effect"):
        run_command("train", "anticipator", table, "--output", output_path, "--features-from", "ViT-B-32/openai")
    table.write_text("file,change\na.mp4,open box")
    with pytest.raises(InvalidInput, match="--language-model and --endpoint have no effect"):
        run_command("train", "states", table, "--output", output_path, "--language-model", "none")
    result = run_command("search", table, "--watch", "open box", "--phase", "end", "--at", 3)
    assert result.exit_code == 2
    assert "--at" in result.stderr
