import shutil

import numpy as np
import pytest

from drawers import DISABLED_PROGRESS, write_drawer_video
from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples
from statecast_training.data.footage.excerpts import Excerpt, parse_change_label, read_changes_table
from statecast_training.data.footage.features import encode_excerpts
from statecast_training.data.footage.sources import detect_data_format, read_sources
from statecast_training.data.mining.miner import ChangeMiner
from support.fakes import FakeEncoder


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / ".cache"))


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Close the top drawer of the desk", "close drawer"),
        ("pour some of the water into a bowl", "pour water"),
        ("open right door, move the box", "open door"),
        ("peeling_dragon_fruit", "peel dragon fruit"),
        ("switch on the lamp", "switch on lamp"),
        ("wipe the top", "wipe top"),
    ],
)
def test_label_is_reduced_to_a_verb_and_an_object(label, expected):
    assert str(parse_change_label(label)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "file,change\na.mp4,open drawer\nb.mp4,none\n",
        "\ufeffFile;Instruction\r\n;\r\na.mp4; Open the Drawer\r\n\r\nb.mp4;None (moves a cup)\r\n",
        "My clips\nVIDEO\tWATCH\na.mp4\topening drawer\nb.mp4\tnone\na.mp4\topen drawer",
    ],
)
def test_csv_dialects_give_the_same_excerpts(tmp_path, text):
    (tmp_path / "custom.csv").write_bytes(text.encode())
    expected = [Excerpt(tmp_path / "a.mp4", Change("open", "drawer")), Excerpt(tmp_path / "b.mp4", None)]
    assert read_sources(tmp_path, None, DISABLED_PROGRESS) == ([], expected)


@pytest.mark.parametrize(
    ("row", "message"),
    [("a.mp4,", "change is empty"), ("a.mp4,open", "a verb and an object"), ("a.mp4,open box,9,2", "before to")],
)
def test_invalid_row_is_reported_with_its_line_number(tmp_path, row, message):
    (tmp_path / "changes.csv").write_text(f"file,change,from,to\n{row}")
    with pytest.raises(InvalidInput, match=f"line 2: .*{message}"):
        read_changes_table(tmp_path / "changes.csv")


def test_labels_override_transcripts_which_override_directory_names(tmp_path):
    create_empty_files(
        tmp_path, "peel apple/a.mp4", "peel apple/b.MOV", "peel apple/c.mp4", "peel apple/._c.mp4", "day one/d.mp4"
    )
    (tmp_path / "labels.csv").write_text("file,watch,kind\npeel apple/a.mp4,peel apple,stalled")
    (tmp_path / "peel apple/b.en.vtt").write_text("WEBVTT\n\n00:30.000 --> 00:32.000\nNow slice the pear.")
    clips, excerpts = read_sources(tmp_path, ChangeMiner("none"), DISABLED_PROGRESS)
    assert [clip.path.name for clip in clips] == ["a.mp4"]
    actual = [(excerpt.path.name, str(excerpt.change), excerpt.start_offset) for excerpt in excerpts]
    assert actual == [("c.mp4", "peel apple", 0), ("b.MOV", "slice pear", 11)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("steps.csv", "steps"), ("howtochange_eval.csv", "HowToChange"), ("annotations/tea/a.fps1.csv", "ChangeIt")],
)
def test_data_format_is_detected_from_file_names(tmp_path, name, expected):
    create_empty_files(tmp_path, name)
    assert detect_data_format(tmp_path) == expected


def test_directory_without_labels_is_refused(tmp_path):
    create_empty_files(tmp_path, "a.mp4")
    with pytest.raises(InvalidInput, match=r"needs a labels\.csv, a table"):
        read_sources(tmp_path, None, DISABLED_PROGRESS)


def test_cached_features_are_compact_accurate_and_keyed_by_file_content(tmp_path):
    encoder = FakeEncoder()
    path = tmp_path / "a.mp4"
    write_drawer_video(path, 0)
    ((chunk,),) = encode_excerpts([Excerpt(path, None)], encoder, DISABLED_PROGRESS).values()
    exact_features = encoder.encode_images([sample.image for sample in read_samples(path, encoder.layouts, 4)])
    expected = np.stack([features.meaning for features in exact_features])
    assert (chunk.read_features().meaning * expected).sum(-1).mean() > 0.99
    assert (chunk.directory / "meaning.npy").stat().st_size < expected.nbytes / 7
    encoder.encode_images = None
    ((cached_chunk,),) = encode_excerpts(
        [Excerpt(shutil.copy(path, tmp_path / "b.mp4"), None)], encoder, DISABLED_PROGRESS
    ).values()
    assert cached_chunk.directory == chunk.directory


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_long_video_is_sampled_once_a_second_in_chunks(tmp_path, models, suffix):
    path = tmp_path / f"long{suffix}"
    write_drawer_video(path, 0, initial_frame_count=600, end_frame_count=192)
    (chunks,) = encode_excerpts([Excerpt(path, None, 30, 190)], models.encoder, DISABLED_PROGRESS).values()
    assert len(chunks) == 2
    np.testing.assert_allclose(np.concatenate([chunk.offsets for chunk in chunks]), np.arange(30, 190))
    frame_distances = np.linalg.norm(np.diff(chunks[1].read_features().embedding, axis=0), axis=1)
    assert chunks[1].offsets[frame_distances.argmax()] in (150, 151)


def test_unreadable_video_is_logged_and_skipped(tmp_path, models, caplog):
    write_drawer_video(tmp_path / "valid.mp4", 0)
    (tmp_path / "corrupt.mp4").write_text("not a video")
    excerpts = [Excerpt(tmp_path / name, None) for name in ("corrupt.mp4", "missing.mp4", "valid.mp4")]
    assert list(encode_excerpts(excerpts, models.encoder, DISABLED_PROGRESS)) == excerpts[2:]
    assert "corrupt.mp4" in caplog.text
    assert "missing.mp4" in caplog.text
    with pytest.raises(InvalidInput, match="none of the 2 videos"):
        encode_excerpts(excerpts[:2], models.encoder, DISABLED_PROGRESS)


def test_long_labelled_clip_is_converted_to_an_excerpt_around_its_change(tmp_path):
    write_drawer_video(tmp_path / "long.mp4", 0, initial_frame_count=400)
    write_drawer_video(tmp_path / "short.mp4", 0)
    rows = "long.mp4,open drawer,change,100,102\nshort.mp4,open drawer,change,2,4"
    (tmp_path / "labels.csv").write_text(f"file,watch,kind,starts,ends\n{rows}")
    (clip,), (excerpt,) = read_sources(tmp_path, None, DISABLED_PROGRESS).convert_long_clips()
    assert clip.path.name == "short.mp4"
    assert (excerpt.start_offset, excerpt.end_offset, excerpt.labelled_clip.start_offset) == (80, 122, 100)
