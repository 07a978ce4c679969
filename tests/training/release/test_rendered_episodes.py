import csv

import av
import numpy as np
import pytest

from statecast_training.release.rendering.episodes.dataset import FPS, compute_success_offsets, write_episodes
from statecast_training.release.rendering.episodes.episode import ACTION_SAMPLERS, sample_episode
from statecast_training.release.rendering.episodes.head_motion import HeadCamera

SEEDS = range(8)
# The centre of an item that rests in a container is within this horizontal distance of the container's, in metres.
MAX_INSIDE_DISTANCE = 0.06


def is_item_inside(pose):
    displacement = pose.changing_shapes[0].position - pose.context_shapes[0].position
    return np.hypot(*displacement[:2]) < MAX_INSIDE_DISTANCE and displacement[2] < 0.07


def is_item_clear_of_container(pose):
    displacement = pose.changing_shapes[0].position - pose.context_shapes[0].position
    return np.hypot(*displacement[:2]) > 0.17


def is_item_lifted(pose):
    return pose.changing_shapes[0].position[2] > 0.1


def is_container_filled(pose):
    liquid, jet, *_ = pose.changing_shapes
    return liquid.colour[3] == 1 and jet.colour[3] == 0


def is_stain_removed(pose):
    return all(spot.colour[3] < 0.01 for spot in pose.changing_shapes)


GOAL_PREDICATES = {
    "put": is_item_inside,
    "take": is_item_clear_of_container,
    "pick": is_item_lifted,
    "pour": is_container_filled,
    "wipe": is_stain_removed,
}


def sample_episodes(verb, is_success):
    return [sample_episode(np.random.default_rng(seed), verb, is_success) for seed in SEEDS]


def compute_frame_offsets(episode):
    return np.arange(round(episode.duration_seconds * FPS)) / FPS


def compute_handle_travel(episode, offset):
    """Return the length of the handle's path up to `offset`."""
    positions = [episode.compute_subject_pose(time).grip_position for time in np.linspace(0, offset, 30)]
    return np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()


@pytest.mark.parametrize("verb", GOAL_PREDICATES)
def test_goal_is_unmet_up_to_unfinished_until_and_met_from_done_at(verb):
    for episode in sample_episodes(verb, is_success=True):
        unfinished_offset, done_offset = compute_success_offsets(episode)
        offsets = compute_frame_offsets(episode)
        is_met = np.array([GOAL_PREDICATES[verb](episode.compute_subject_pose(offset)) for offset in offsets])
        assert 0 < unfinished_offset < done_offset <= offsets[-1] - 0.6
        assert not is_met[offsets <= unfinished_offset].any()
        assert is_met[offsets >= done_offset].all()


@pytest.mark.parametrize("verb", GOAL_PREDICATES)
def test_near_miss_meets_the_goal_in_no_frame(verb):
    for episode in sample_episodes(verb, is_success=False):
        poses = map(episode.compute_subject_pose, compute_frame_offsets(episode))
        assert not any(map(GOAL_PREDICATES[verb], poses))


@pytest.mark.parametrize("verb", ["open", "close"])
@pytest.mark.parametrize("seed", range(3))
def test_labels_agree_with_the_travel_of_the_handle(verb, seed):
    success, near_miss = (sample_episode(np.random.default_rng(seed), verb, is_success) for is_success in (True, False))
    unfinished_offset, done_offset = compute_success_offsets(success)
    full_travel = compute_handle_travel(success, success.duration_seconds)
    assert compute_handle_travel(success, unfinished_offset) / full_travel < 0.51
    assert compute_handle_travel(success, done_offset) / full_travel > 0.98
    assert 0.24 < compute_handle_travel(near_miss, near_miss.duration_seconds) / full_travel < 0.51


@pytest.mark.parametrize("verb", ACTION_SAMPLERS)
def test_geom_types_are_constant_and_only_a_head_camera_moves(verb):
    for episode in sample_episodes(verb, is_success=False):
        offsets = (0, episode.compute_offset(0.5))
        # The renderer compiles the geoms once, from the state at offset 0.
        initial_types, later_types = ([shape.geom_type for shape in episode.compute_state(t).shapes] for t in offsets)
        (_, initial_rotation), (_, later_rotation) = map(episode.compute_camera_pose, offsets)
        assert initial_types == later_types
        assert np.array_equal(initial_rotation, later_rotation) != isinstance(episode.camera, HeadCamera)


@pytest.mark.slow
def test_table_describes_the_videos_and_the_seed_determines_them(tmp_path):
    for name, count, seed in (("first", 2, 0), ("repeated", 1, 0), ("other_seed", 1, 1)):
        write_episodes(tmp_path / name, count, seed)
    success, near_miss = csv.DictReader((tmp_path / "first" / "episodes.csv").read_text().splitlines())
    assert ",".join(success) == "file,instruction,wrong,start,unfinished_until,done_at,end,camera,place,outcome"
    assert (success["outcome"], near_miss["outcome"]) == ("success", "failure")
    assert float(success["unfinished_until"]) < float(success["done_at"]) < float(success["end"])
    assert (near_miss["unfinished_until"], near_miss["done_at"]) == (near_miss["end"], "")
    for row in (success, near_miss):
        with av.open(str(tmp_path / "first" / row["file"])) as container:
            *_, last_frame = container.decode(video=0)
        assert (last_frame.width, last_frame.height) == (320, 240)
        assert 4 <= last_frame.time == pytest.approx(float(row["end"]))
        assert row["wrong"] != row["instruction"]
    videos = {directory.name: (directory / success["file"]).read_bytes() for directory in tmp_path.iterdir()}
    assert videos["first"] == videos["repeated"] != videos["other_seed"]
