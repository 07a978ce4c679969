from dataclasses import replace

import pytest

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_engines.pictures import Grid, Layouts
from statecast_streaming.core.language import Change
from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.tables import read_table
from statecast_training.release.verifier_head import TEST_TABLE_PATH, TRAINING_TABLE_PATH
from statecast_training.verifier.episodes import COLUMNS, Episode, read_episodes
from statecast_training.verifier.variants import Variant, select_frames

LAYOUTS = Layouts(16, (Grid(4, 4),))
EPISODE = Episode(
    SAMPLE_VIDEO_PATH,
    Change.parse("open drawer"),
    is_success=True,
    start_offset=1,
    end_offset=7,
    unfinished_offset=4,
    done_offset=5,
)


def read_rows(tmp_path, text):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "episodes.csv").write_text(text)
    return read_episodes(tmp_path / "episodes.csv")


def select_offsets(variant, episode=EPISODE):
    return [frame.offset for frame in select_frames(episode, variant, LAYOUTS)]


def test_a_table_needs_no_times(tmp_path):
    episodes = read_rows(tmp_path, "video;task;success\na.mp4;Open the drawer;TRUE\na.mp4;open drawer;0\n")
    assert [(str(episode.change), episode.is_success) for episode in episodes] == [
        ("open drawer", True),
        ("open drawer", False),
    ]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("b.mp4,open drawer,success,,", "no file"),
        ("a.mp4,open drawer,maybe,,", "outcome is 'maybe'"),
        ("a.mp4,open drawer,success,5,3", "out of order"),
        ("a.mp4,open drawer,failure,1,3", "done_at is 3"),
        ("a.mp4,do not open the drawer,success,,", "instruction is"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(tmp_path, row, expected_message):
    with pytest.raises(InvalidInput, match=f"line 2: .*{expected_message}"):
        read_rows(tmp_path, f"file,instruction,outcome,unfinished_until,done_at\n{row}\n")


def test_variants_end_on_the_right_side_of_the_labelled_times():
    assert 4.9 <= select_offsets(Variant.WHOLE)[-1] <= 7.1
    assert 2 <= select_offsets(Variant.STOPPED)[-1] <= 4.1
    assert select_offsets(Variant.REVERSED)[-1] < 2
    assert 4 < select_offsets(Variant.REVERSED_STOPPED)[-1] < 5
    withdrawn_offsets = select_offsets(Variant.WITHDRAWN)
    assert withdrawn_offsets[-1] < 2 < max(withdrawn_offsets) < 4


def test_an_interval_outside_the_video_is_refused():
    with pytest.raises(InvalidInput, match="fewer than 3 frames from 100 s"):
        select_offsets(Variant.WHOLE, replace(EPISODE, start_offset=100, end_offset=200))


def test_the_shipped_tables_share_no_lab():
    training_places, test_places = (
        {row["place"] for row in read_table(path, COLUMNS)} for path in (TRAINING_TABLE_PATH, TEST_TABLE_PATH)
    )
    assert len(test_places) == 3
    assert training_places.isdisjoint(test_places)
