"""Reading timed actions from tables and from Ego4D's annotations."""

import json

import numpy as np
import pytest

from statecast_streaming.errors import InvalidInput
from statecast_training.anticipation.dataset import read_test_set, read_training_set

TABLE = "video,start,verb,noun\nv,9,Cutting,bread\nv,1.5,take,knife\nw,0,mix,\n"
FRAME_TYPES = ("pre_frame", "post_frame")


def read_actions(path, split="train"):
    dataset = read_training_set([path]) if split == "train" else read_test_set([path], ())
    return [[record.action for record in video] for video in dataset.videos]


def create_narration(
    start_seconds, verb, transition, *, pnr_frame=None, box_size=20, visible_in=FRAME_TYPES, **overrides
):
    object_box = {
        "object_type": "object_of_change",
        "structured_noun": "cup_(mug,_tumbler)",
        "freeform_noun": None,
        "bbox": {"x": 1, "y": 1, "width": box_size, "height": box_size},
    }
    hand_box = object_box | {"object_type": "left_hand", "structured_noun": None}
    frames = [
        {"frame_type": frame_type, "boxes": [hand_box, object_box] if frame_type in visible_in else [hand_box]}
        for frame_type in FRAME_TYPES
    ]
    return {
        "start_sec": start_seconds,
        "end_sec": start_seconds + 8,
        "critical_frames": {"pnr_frame": pnr_frame or 30 * start_seconds + 120},
        "structured_verb": verb,
        "state_transition": transition,
        "frames": frames,
        **overrides,
    }


def write_ego4d(directory, narrations):
    """Write the videos `a`, `b` and `c`, each with all of `narrations`."""
    videos = [{"video_uid": uid, "annotated_intervals": [{"narrated_actions": narrations}]} for uid in "abc"]
    path = directory / "fho_main.json"
    path.write_text(json.dumps({"version": "2.0", "videos": videos}))
    return path


@pytest.mark.parametrize(
    "text", [TABLE, "\ufeff" + TABLE.replace("\n", "\r\n"), TABLE.replace(",", "; ").title() + "\n\n"]
)
def test_csv_dialects_give_the_same_actions(tmp_path, text):
    (tmp_path / "actions.csv").write_text(text, newline="")
    assert read_actions(tmp_path / "actions.csv") == [
        [("take", "knife", "remove"), ("cut", "bread", "deconstruct")],
        [("mix", "", "construct")],
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [("v,2,mix,training,", "split"), ("v,2,cut,,sliced", "change is 'sliced'"), (",2,cut,,", "video is empty")],
)
def test_invalid_row_is_reported_with_its_line_number(tmp_path, row, message):
    (tmp_path / "actions.csv").write_text(f"video,start,verb,split,change\nv,1,take,train,\n{row}\n")
    with pytest.raises(InvalidInput, match=f"line 3: {message}"):
        read_actions(tmp_path / "actions.csv")


def test_mean_embedding_excludes_frames_of_the_next_action(tmp_path):
    (tmp_path / "features").mkdir()
    (tmp_path / "steps.csv").write_text("video,start,end,verb,text\nv,0,4,chop,Chop the leek\nv,2,6,mix,\nw,0,1,mix,\n")
    np.save(tmp_path / "features" / "v.npy", np.eye(6))
    (chop_record, mix_record), (record_without_features,) = read_training_set([tmp_path]).videos
    assert np.flatnonzero(chop_record.mean_embedding).tolist() == [0, 1]
    assert np.flatnonzero(mix_record.mean_embedding).tolist() == [2, 3, 4, 5]
    assert chop_record.action.noun == "leek"
    assert record_without_features.mean_embedding is None
    (tmp_path / "features" / "w.npy").write_text("no array")
    with pytest.raises(InvalidInput, match=r"w\.npy as a NumPy array"):
        read_training_set([tmp_path])


def test_ego4d_is_read_with_the_papers_filters_and_its_official_split(tmp_path):
    narrations = [
        create_narration(0, "take_(pick,_grab,_get)", "remove"),
        create_narration(1, "overlap", "deform", pnr_frame=100),
        create_narration(2, "occlude", "deform", visible_in=["pre_frame"]),
        create_narration(3, "shrink", "deform", box_size=9.9),
        create_narration(4, "reject", "deform", is_rejected=True),
        create_narration(5, "[other]", "deposit", box_size=10, freeform_verb="decant"),
        create_narration(6, "turn_off_(switch_off)", None, frames=None, critical_frames=None),
    ]
    path = write_ego4d(tmp_path, narrations)
    expected = [("take", "cup", "remove"), ("decant", "cup", "deposit"), ("turn off", "", "none")]
    assert read_actions(path) == [expected] * 2
    assert read_actions(path, "test") == [expected]
    videos = [{"video_uid": uid, "split_fho": split} for uid, split in {"a": "val", "b": "val", "c": "train"}.items()]
    (tmp_path / "ego4d.json").write_text(json.dumps({"videos": videos}))
    assert read_actions(path) == [expected]
    assert read_actions(path, "test") == [expected] * 2


def test_invalid_ego4d_file_is_reported_with_its_cause(tmp_path):
    path = write_ego4d(tmp_path, [create_narration(0, "cut", "deform", start_sec="soon")])
    with pytest.raises(InvalidInput, match=r"video 1: .*narrated_actions\.0\.start_sec"):
        read_actions(path)
    write_ego4d(tmp_path, [create_narration(0, "cut", "melted")])
    with pytest.raises(InvalidInput, match="video a: state_transition is 'melted'"):
        read_actions(path)
    for text, message in (('{"videos": [{', "not whole JSON"), ('{"clips": []}', r"give fho_main\.json")):
        path.write_text(text)
        with pytest.raises(InvalidInput, match=message):
            read_actions(path)
