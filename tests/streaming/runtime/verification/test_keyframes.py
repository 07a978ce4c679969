import pytest

from statecast_streaming.runtime.verification.boxes import scale_box
from statecast_streaming.runtime.verification.keyframes import (
    compute_changed_region,
    compute_thumbnails,
    select_keyframes,
)
from support.jpeg_frames import render_frames

MOTION = list(range(0, 140, 10))


def select_positions(positions, count):
    return [positions[round(4 * frame.offset)] for frame in select_keyframes(render_frames(positions), count)]


def test_pauses_do_not_change_the_keyframes():
    paused = [0] * 20 + MOTION[:5] + [40] * 15 + MOTION[5:] + [130] * 20
    assert select_positions(paused, 4) == select_positions(MOTION, 4)
    assert select_positions(MOTION, 4) == pytest.approx([0, 43, 87, 130], abs=10)


def test_trembling_takes_no_keyframes():
    positions = select_positions([0, 10] * 20 + MOTION, 4)
    assert positions == pytest.approx([0, 43, 87, 130], abs=15)


@pytest.mark.parametrize("frame_count", [1, 12])
def test_a_still_noisy_window_gives_only_its_last_frame(frame_count):
    frames = render_frames([50] * frame_count, noise_levels=8)
    assert select_keyframes(frames, 4) == frames[-1:]


def test_a_change_that_is_undone_is_not_still():
    assert max(select_positions(MOTION + MOTION[::-1], 5)) >= 120


def test_the_changed_region_contains_the_motion_and_omits_the_rest():
    left, top, right, bottom = compute_changed_region(compute_thumbnails(render_frames(MOTION)))
    assert (left, top) == (0, 0)
    assert 170 / 320 < right < 0.75
    assert 60 / 240 < bottom < 0.6


def test_motion_outside_a_region_is_not_seen():
    thumbnails = compute_thumbnails(render_frames(MOTION), (0, 0.5, 1, 1))
    assert abs(thumbnails - thumbnails[0]).max() < 1


def test_a_tiny_box_keeps_a_pixel():
    assert scale_box((0.5, 0.9999, 0.5001, 1), (80, 60)) == (40, 59, 41, 60)
