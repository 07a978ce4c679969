"""Each kind of table, with the column names and mistakes that users write."""

import numpy as np
import pytest

from drawers import DISABLED_PROGRESS, write_drawer_video
from statecast_streaming.errors import InvalidInput
from statecast_training.anticipation.dataset import read_training_set
from statecast_training.data.footage.excerpts import read_changes_table
from statecast_training.data.footage.sources import read_sources, read_test_clips
from statecast_training.data.steps_table import read_steps_table
from statecast_training.next_state.dataset import read_corpus
from statecast_training.states.clips import read_clips
from statecast_training.states.loading import load_augmented_clips
from statecast_training.states.protocols import how_to_change
from statecast_training.states.steps.recordings import read_step_dataset


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / ".cache"))


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_changes_table_reads_decimal_commas_and_clock_times(tmp_path):
    (excerpt,) = read_changes_table(
        write_file(tmp_path / "changes.csv", "file;change;from;to\na.mp4;open box;1,5;1:05")
    )
    assert (excerpt.start_offset, excerpt.end_offset) == (1.5, 65)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,change,start,end\na.mp4,open box,1,2", "line 1: the column 'start' is ambiguous; .*'starts' or 'from'"),
        ('file,change\na.mp4,"open box\nb.mp4,open jar', "line 2: .*quote is not closed"),
        ("file,change,from\na.mp4,open box,-1", "line 2: from is '-1'"),
        ("file,change,starts,ends\na.mp4,none,1,2", "line 2: .*starts and ends must be empty"),
        ("file,chnage\na.mp4,open box", "line 1: unknown column 'chnage'"),
    ],
)
def test_invalid_changes_table_is_refused_under_any_name(tmp_path, text, message):
    write_file(tmp_path / "custom.csv", text)
    with pytest.raises(InvalidInput, match=rf"custom\.csv, {message}"):
        read_sources(tmp_path, None, DISABLED_PROGRESS)


def test_labels_table_reads_aliases_and_refuses_a_partial_box(tmp_path):
    write_file(tmp_path / "a.mp4")
    write_file(tmp_path / "labels.csv", "video,change,kind,start,end,fold\na.mp4,open box,Change,0:01,2,1.0 + 2")
    (clip,) = read_clips(tmp_path)
    assert (clip.start_offset, clip.end_offset, clip.folds) == (1, 2, {"1", "2"})
    write_file(tmp_path / "labels.csv", "file,watch,kind,left,top,right,bottom\na.mp4,open box,absent,,0.1,0.5,0.5")
    with pytest.raises(InvalidInput, match="line 2: left is empty"):
        read_clips(tmp_path)


def test_spellings_of_one_name_are_equal(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        write_file(tmp_path / name)
    rows = "a.mp4,open box,absent,Caf\u00e9\nb.mp4,open box,absent,cafe\u0301"
    write_file(tmp_path / "labels.csv", f"```csv\nfile,watch,kind,place\n{rows}\n```")
    assert [clip.location_id for clip in read_clips(tmp_path)] == ["caf\u00e9"] * 2
    write_file(tmp_path / "steps.csv", "video,start,end,step\n1.0,0,1,11.0\n1,1,2,11")
    (tmp_path / "features").mkdir()
    np.save(tmp_path / "features" / "1.npy", np.eye(2))
    (recording,) = read_step_dataset(tmp_path).get_split("train")
    assert recording.build_labels(["11"]).tolist() == [1, 1]


def test_scored_clip_is_cut_to_from_and_to(tmp_path, models):
    write_drawer_video(tmp_path / "a.mp4", 0, initial_frame_count=40, end_frame_count=40)
    table = write_file(tmp_path / "changes.csv", "file,change,from,to,starts,ends\na.mp4,open drawer,8,14,10,12")
    (augmented_clip,) = load_augmented_clips(
        read_test_clips(table, DISABLED_PROGRESS), 1, models.encoder, DISABLED_PROGRESS
    )
    np.testing.assert_allclose(augmented_clip.offsets, np.arange(8, 14, 0.25))


def test_label_beyond_the_end_of_its_video_is_not_used(tmp_path, models, caplog):
    write_drawer_video(tmp_path / "a.mp4", 0)
    write_file(tmp_path / "labels.csv", "file,watch,kind,starts,ends\na.mp4,open drawer,change,2:00,4:00")
    with pytest.raises(InvalidInput, match="none of the 1 clips"):
        load_augmented_clips(read_clips(tmp_path), 2, models.encoder, DISABLED_PROGRESS)
    assert "but starts is 120" in caplog.text


def test_videos_that_a_table_omits_are_counted(tmp_path, caplog):
    for name in ("a.mp4", "b.mp4"):
        write_file(tmp_path / name)
    write_file(tmp_path / "changes.csv", "file,change\na.mp4,open box")
    read_sources(tmp_path, None, DISABLED_PROGRESS)
    assert f"1 videos that have no label, such as {tmp_path / 'b.mp4'}" in caplog.text


def test_action_table_reads_object_as_noun(tmp_path):
    table = write_file(tmp_path / "actions.csv", "video,start,verb,object\nv,1:05,cut,bread")
    ((record,),) = read_training_set([table]).videos
    assert (record.action.noun, record.start_offset) == ("bread", 65)


@pytest.mark.parametrize("reader", ["actions", "steps", "next state"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("v,9,2,mix,1,mix,", r"line 2: start \(9\) must come before end \(2\)"),
        ("v,-1,2,mix,1,mix,", "line 2: start is '-1'"),
        ("v,1,nan,mix,1,mix,", "line 2: end is 'nan'"),
        ("v,1,2,mix,1,mix,train\nV,2,3,mix,1,mix,test", "line 3: v is in both train and test"),
    ],
)
def test_every_reader_of_steps_refuses_the_same_rows(tmp_path, models, reader, rows, message):
    write_file(tmp_path / "steps.csv", f"video,start,end,verb,step,text,split\n{rows}")
    readers = {
        "actions": lambda: read_training_set([tmp_path]),
        "steps": lambda: read_step_dataset(tmp_path),
        "next state": lambda: read_corpus(tmp_path, models.encoder, DISABLED_PROGRESS),
    }
    with pytest.raises(InvalidInput, match=message):
        readers[reader]()


def test_videos_with_one_stem_have_separate_features(tmp_path):
    write_file(tmp_path / "steps.csv", "video,start,end,verb\nday1/cam.mp4,0,2,mix\nday2\\cam,0,2,mix")
    for index, day in enumerate(("day1", "day2")):
        (tmp_path / "features" / day).mkdir(parents=True)
        np.save(tmp_path / "features" / day / "cam.npy", np.eye(2)[[index, index]])
    assert [video[0].mean_embedding.tolist() for video in read_training_set([tmp_path]).videos] == [[1, 0], [0, 1]]
    write_file(tmp_path / "steps.csv", "video,start\nday1/cam.mp4,0\nday1/cam.mov,0")
    with pytest.raises(InvalidInput, match=r"cam\.npy matches both"):
        read_steps_table(tmp_path, ())


def test_benchmark_refuses_two_videos_with_one_stem(tmp_path):
    for name in ("day1/cam.mp4", "day2/cam.mp4"):
        write_file(tmp_path / name)
    write_file(
        tmp_path / how_to_change.TRAINING_TABLE_NAME,
        "video_name,video_id,start_time,duration,osc\nx,cam,0,9,peeling_apple",
    )
    with pytest.raises(InvalidInput, match=r"line 2: video_id is 'cam', which matches both .*day1.*day2"):
        how_to_change.read_training_set(tmp_path)


def test_refused_label_is_an_error_and_refused_free_text_is_counted(tmp_path, caplog):
    rows = "a.mp4,open box\nb.mp4,Do not cut the onion\nc.mp4,no change"
    with pytest.raises(InvalidInput, match="line 3: change is 'Do not cut the onion'"):
        read_changes_table(write_file(tmp_path / "changes.csv", f"file,change\n{rows}"))
    open_excerpt, no_change_excerpt = read_changes_table(
        write_file(tmp_path / "changes.csv", f"file,instruction\n{rows}")
    )
    assert (str(open_excerpt.change), no_change_excerpt.change) == ("open box", None)
    assert "1 rows whose instruction names no change" in caplog.text


def test_compound_clip_label_and_negated_action_are_refused(tmp_path):
    write_file(tmp_path / "labels.csv", "file,watch,kind\na.mp4,open the box and pour the rice,absent")
    with pytest.raises(InvalidInput, match=r"line 2: .*names 2 changes"):
        read_clips(tmp_path)
    table = write_file(tmp_path / "actions.csv", "video,start,verb,text\nv,0,fry,fry until soft\nv,1,do not cut,onion")
    with pytest.raises(InvalidInput, match="line 3: verb is 'do not cut'"):
        read_training_set([table])


@pytest.mark.slow
def test_public_tables_are_read_completely(data_directory, caplog):
    expected_counts = {"epic100.csv": 67217, "egoexolearn.csv": 48518, "breakfast.csv": 7075}
    for name, expected_count in expected_counts.items():
        assert sum(map(len, read_training_set([data_directory / "actions" / name]).videos)) == expected_count
    assert sum(map(len, read_training_set([data_directory / "captaincook4d"]).videos)) == 2987
    assert len(read_clips(data_directory / "clips")) == 41
    assert len(read_changes_table(data_directory / "unlabelled" / "instructions.csv")) == 152
    # These instructions are free text, and some describe a whole task or undo their own change.
    excerpt_count = len(read_changes_table(data_directory / "episodes" / "train" / "instructions.csv"))
    assert excerpt_count > 1100
    assert f"Left out: {1378 - excerpt_count} rows" in caplog.text
