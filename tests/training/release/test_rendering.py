import csv

import av
import numpy as np
import pytest

from statecast_training.release.rendering.clips import FPS, HEIGHT, WIDTH, write_clips
from statecast_training.release.rendering.random_scenes import SUBJECT_SAMPLERS, sample_scene


def read_frames(path):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], dtype=np.int16)


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    write_clips(directory, count=1, seed=0)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "expected_equal"), [(0, True), (1, False)])
def test_seed_determines_the_frames(clip_directory, tmp_path, seed, expected_equal):
    write_clips(tmp_path, count=1, seed=seed)
    file_name = "000-open-drawer.mp4"
    assert np.array_equal(read_frames(clip_directory / file_name), read_frames(tmp_path / file_name)) == expected_equal


@pytest.mark.slow
def test_label_gives_the_box_and_the_interval_of_the_changed_pixels(clip_directory):
    (label,) = csv.DictReader((clip_directory / "labels.csv").read_text().splitlines())
    assert ",".join(label) == "file,watch,kind,starts,ends,left,top,right,bottom,place"
    assert (label["watch"], label["kind"], label["place"]) == ("open drawer", "change", "rendered-0")
    frames = read_frames(clip_directory / label["file"])
    assert frames.shape[1:] == (HEIGHT, WIDTH, 3)
    start_offset = float(label["starts"])
    end_offset = float(label["ends"])
    assert 2 <= start_offset < end_offset <= (len(frames) - 1) / FPS - 2
    left, right = (round(float(label[edge]) * WIDTH) for edge in ("left", "right"))
    top, bottom = (round(float(label[edge]) * HEIGHT) for edge in ("top", "bottom"))
    is_changed = np.abs(frames[int(end_offset * FPS) + 1] - frames[int(start_offset * FPS)]).max(axis=2) > 30
    assert is_changed[top:bottom, left:right].mean() > max(0.2, 2 * is_changed.mean())


@pytest.mark.parametrize("watch", SUBJECT_SAMPLERS)
@pytest.mark.parametrize(
    ("kind", "min_change", "max_change"), [("change", 1, 1), ("partial", 0.25, 0.5), ("stalled", 0, 0)]
)
def test_amount_changes_according_to_the_kind_and_only_within_the_interval(watch, kind, min_change, max_change):
    scene = sample_scene(np.random.default_rng(list(watch.encode())), watch, kind)
    motion = scene.motion
    initial_amount = motion.compute_amount(0)
    final_amount = motion.compute_amount(motion.end_offset)
    assert 6 <= scene.duration_seconds <= 10
    assert initial_amount == motion.compute_amount(motion.start_offset)
    assert final_amount == pytest.approx(motion.compute_amount(scene.duration_seconds))
    assert min_change <= abs(final_amount - initial_amount) <= max_change
    # The renderer compiles the geoms once, from the state at offset 0.
    initial_geom_types = [shape.geom_type for shape in scene.compute_state(0).shapes]
    assert [shape.geom_type for shape in scene.compute_state(motion.end_offset).shapes] == initial_geom_types
