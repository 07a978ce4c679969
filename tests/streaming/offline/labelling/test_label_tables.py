import csv

import pyarrow.parquet as pq
import pytest

from statecast_streaming.offline.labelling import label_tables
from statecast_streaming.offline.labelling.checkpoint import LabelledEpisode
from statecast_streaming.offline.labelling.label_tables import write_label_table, write_progress_table
from support.labellers import create_label


def write_progress(path, episodes):
    write_progress_table(path, ".parquet", iter(episodes))
    return pq.read_table(path).to_pydict()


def test_csv_text_is_no_formula_and_any_file_name_is_written(tmp_path):
    path = tmp_path / "labels.csv"
    write_label_table(path, ".csv", [create_label(file="\udcff.mp4", watch='=1+1, "é"', offset=0.1 + 0.2)])
    (row,) = csv.DictReader(path.read_text("utf-8").splitlines())
    assert (row["file"], row["watch"], row["offset"]) == ("\\udcff.mp4", '\'=1+1, "é"', "0.3")


def test_parquet_keeps_types_and_text_across_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(label_tables, "ROW_GROUP_ROW_COUNT", 2)
    path = tmp_path / "labels.parquet"
    labels = [
        create_label(episode_index=index, watch="=1", offset=offset) for index, offset in enumerate([None, None, 2])
    ]
    write_label_table(path, ".PARQUET", labels)
    columns = pq.read_table(path).to_pydict()
    assert (columns["episode_index"], columns["offset"], columns["watch"]) == ([0, 1, 2], [None, None, 2.0], ["=1"] * 3)


def test_a_data_set_has_a_progress_row_for_every_frame(tmp_path):
    columns = write_progress(
        tmp_path / "progress.parquet",
        [
            LabelledEpisode([create_label(episode_index=2, outcome="cannot_tell")], fps=10),
            LabelledEpisode([create_label(episode_index=3, progress=((0.1, 0), (0.3, 1)))], frame_count=5, fps=10),
            LabelledEpisode([create_label(episode_index=7, outcome="cannot_tell")], frame_count=2, fps=10),
        ],
    )
    assert columns["episode_index"] == [3] * 5 + [7] * 2
    assert columns["frame_index"] == [0, 1, 2, 3, 4, 0, 1]
    assert columns["timestamp"] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0, 0.1])
    assert columns["progress"] == [0, 0, 0.5, 1, 1, None, None]


def test_a_video_has_a_progress_row_for_every_sample(tmp_path):
    episode = LabelledEpisode([create_label(progress=((0, 0.25), (0.5, 1)))])
    assert write_progress(tmp_path / "progress.parquet", [episode]) == {
        "file": ["a.mp4"] * 2,
        "timestamp": [0, 0.5],
        "watch": ["open drawer"] * 2,
        "progress": [0.25, 1],
    }
