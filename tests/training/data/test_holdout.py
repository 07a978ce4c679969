"""Evaluation excludes training data, and pseudo-labels are assigned only where a change can be located."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

from drawers import DISABLED_PROGRESS, write_drawer_video
from statecast.main import app
from statecast_engines.formats.anticipator_file import AnticipatorFile
from statecast_engines.formats.state_file import StateFile
from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput
from statecast_streaming.settings import Settings
from statecast_training.anticipation import fit
from statecast_training.anticipation.dataset import read_test_set, read_training_set
from statecast_training.data.footage.excerpts import Excerpt
from statecast_training.data.footage.features import encode_excerpts
from statecast_training.data.footage.sources import read_sources, read_test_clips
from statecast_training.data.provenance import compute_file_digest
from statecast_training.next_state.dataset import read_corpus
from statecast_training.states.clips import read_clips
from statecast_training.states.cues import CueScorer
from statecast_training.states.labelling import PseudoLabeller
from statecast_training.states.loading import prepare_queries
from statecast_training.states.steps.recordings import read_step_dataset
from statecast_training.states.train import get_training_digests

VIDEO_COUNT = 7


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / ".cache"))


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def write_steps(directory, get_split=lambda index: ""):
    """Write `VIDEO_COUNT` videos of three steps each, with features."""
    (directory / "features").mkdir(parents=True, exist_ok=True)
    lines = ["video,start,end,verb,step,text,split"]
    for index in range(VIDEO_COUNT):
        np.save(directory / "features" / f"v{index}.npy", np.random.default_rng(index).normal(size=(30, 4)))
        for start_offset, verb in [(0, "take"), (10, "cut"), (20, "mix")]:
            lines.append(f"v{index},{start_offset},{start_offset + 10},{verb},{verb},{verb} leek,{get_split(index)}")
    (directory / "steps.csv").write_text("\n".join(lines))
    return directory


@pytest.mark.slow
def test_anticipator_is_scored_only_on_the_held_out_video(tmp_path, monkeypatch):
    create_config = partial(fit.AnticipatorTrainingConfig, member_count=1, epoch_count=1, min_step_count=0)
    monkeypatch.setattr(fit, "AnticipatorTrainingConfig", create_config)
    monkeypatch.setattr(fit, "MIN_SYNTHETIC_ACTION_COUNT", 50)
    dataset_directory = write_steps(tmp_path / "data")
    model_path = tmp_path / "model.safetensors"
    run_command("train", "anticipator", dataset_directory, "--output", model_path)
    assert (
        json.loads(run_command("eval", "anticipator", dataset_directory, "--model", model_path, "--json").stdout)[
            "actions"
        ]
        == 3
    )
    write_steps(dataset_directory, lambda index: "test")
    assert (
        json.loads(run_command("eval", "anticipator", dataset_directory, "--model", model_path, "--json").stdout)[
            "actions"
        ]
        == 3
    )

    write_steps(dataset_directory)
    model_path.write_bytes(replace(AnticipatorFile.from_bytes(model_path.read_bytes()), training_digests=()).to_bytes())
    with pytest.raises(InvalidInput, match="does not record its training data"):
        run_command("eval", "anticipator", dataset_directory, "--model", model_path)


def test_separate_action_table_is_scored_whole_and_an_edited_training_table_is_not(tmp_path):
    table = tmp_path / "actions.csv"
    table.write_text("video,start,verb\nv,1,take\nv,2,cut\nv,3,mix")
    digests = read_training_set([table]).training_digests
    table.write_text("video,start,verb\nv,1,take\nv,2.5,cut\nv,3,pour")
    with pytest.raises(InvalidInput, match="trained on all 1 of these videos"):
        read_test_set([table], digests)
    table.write_text("video,start,verb\nv,7,take\nw,8,cut")
    assert len(read_test_set([table], digests).videos) == 2


def test_video_without_a_split_is_only_trained_on(tmp_path):
    write_steps(tmp_path, lambda index: "test" if index == 0 else "")
    assert len(read_training_set([tmp_path]).videos) == 6
    assert len(read_test_set([tmp_path], ()).videos) == 1


def test_step_splits_are_disjoint_without_a_split_column(tmp_path):
    dataset = read_step_dataset(write_steps(tmp_path))
    paths = [recording.path for split in ("train", "val", "test") for recording in dataset.get_split(split)]
    assert len(dataset.get_split("train")) == 5
    assert len(paths) == len(set(paths)) == VIDEO_COUNT
    with pytest.raises(InvalidInput, match="does not record its training data"):
        dataset.get_held_out("test", ())
    with pytest.raises(InvalidInput, match="trained on all 1"):
        dataset.get_held_out("test", [compute_file_digest(path) for path in paths])


def test_next_state_test_split_excludes_videos_that_were_trained_or_tuned_on(tmp_path, models):
    digests = read_corpus(write_steps(tmp_path), models.encoder, DISABLED_PROGRESS).training_digests
    (expected,) = read_step_dataset(tmp_path).get_split("test")
    corpus = read_corpus(write_steps(tmp_path, lambda index: "test"), models.encoder, DISABLED_PROGRESS, digests)
    assert {step.video for step in corpus.test.steps} == {expected.path.stem}


def test_split_and_fold_of_clip_tables_are_held_out(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.mp4").touch()
    (tmp_path / "labels.csv").write_text("file,watch,kind,split\na.mp4,open box,absent,test\nb.mp4,open box,absent,")
    (tmp_path / "changes.csv").write_text("file,change,fold\nc.mp4,open box,1\nd.mp4,open box,2")
    sources = read_sources(tmp_path, None, DISABLED_PROGRESS)
    clips, excerpts = sources.select_training_set("1")
    assert [item.path.stem for item in (*clips, *excerpts)] == ["b", "d"]
    assert [clip.path.stem for clip in read_test_clips(tmp_path, DISABLED_PROGRESS)] == ["a"]
    with pytest.raises(InvalidInput, match="no clip is in fold '3'"):
        sources.select_training_set("3")


@pytest.mark.slow
def test_shipped_model_is_not_scored_on_its_training_clips(data_directory, tmp_path):
    digests = get_training_digests(StateFile.from_bytes(Settings().state_model.read_bytes()))
    clips = read_clips(data_directory / "clips")
    held_out_names = [clip.path.name for clip in clips if compute_file_digest(clip.path) not in digests]
    assert {name.partition("_")[0] for name in held_out_names} == {"vost", "epic"}
    shutil.copy(next(clip.path for clip in clips if clip.path.name not in held_out_names), tmp_path / "renamed.mp4")
    (tmp_path / "labels.csv").write_text("file,watch,kind\nrenamed.mp4,open box,absent")
    with pytest.raises(InvalidInput, match="trained on all 1"):
        run_command("eval", "states", tmp_path)


def test_long_video_without_times_is_refused(tmp_path):
    write_drawer_video(tmp_path / "open drawer" / "long.mp4", 0, initial_frame_count=500)
    with pytest.raises(InvalidInput, match=r"longer than 120 s, such as .*long\.mp4"):
        run_command("train", "states", tmp_path, "--output", tmp_path / "model.safetensors")
    assert not (tmp_path / "model.safetensors").exists()


def test_long_excerpt_gets_one_pseudo_labelled_change(tmp_path, models):
    path = tmp_path / "long.mp4"
    write_drawer_video(path, 0, initial_frame_count=600, end_frame_count=392)
    chunks_by_excerpt = encode_excerpts(
        [Excerpt(path, Change("open", "drawer"), 0, 250)], models.encoder, DISABLED_PROGRESS
    )
    labeller = PseudoLabeller(CueScorer(models.encoder, ["movement"]))
    (augmented_clip,) = labeller.build_clips(
        chunks_by_excerpt, [], prepare_queries(list(chunks_by_excerpt), models.encoder), DISABLED_PROGRESS
    )
    assert 146 <= augmented_clip.clip.start_offset < augmented_clip.clip.end_offset <= 156
    np.testing.assert_array_equal(
        augmented_clip.read_rows("embedding", [len(augmented_clip) - 1, 0]), augmented_clip.load_embeddings()[[-1, 0]]
    )
