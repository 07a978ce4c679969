"""Directories of frames, and patterns such as `frame_%06d.jpg`."""

import math
import pickle

import numpy as np
import pytest
from PIL import ExifTags, Image

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_complete_span, read_duration, read_samples, read_span
from statecast_streaming.ingest.image_sequences import attach_fps, is_image_sequence, warn_if_fps_unused
from statecast_streaming.ingest.skipped_frames import FramesSkippedError
from support.fakes import LAYOUTS
from support.media import write_scripted_video

GREY_STEP = 8


def write_ramp(directory, names):
    """Write an image for each of `names`, whose grey level is `GREY_STEP` times its position."""
    directory.mkdir(exist_ok=True)
    for position, name in enumerate(names):
        Image.new("RGB", (32, 16), (GREY_STEP * position,) * 3).save(directory / name)
    return directory


def format_names(template, numbers=range(24)):
    return [template.format(number) for number in numbers]


def summarize_samples(samples):
    """Return the offset of each sample, with the position of its image in `write_ramp`."""
    return [(sample.offset, round(sample.image.mean() / GREY_STEP)) for sample in samples]


def read_ramp(path, fps=8):
    return summarize_samples(read_samples(attach_fps(path, fps), LAYOUTS, 4))


EVERY_SECOND_FRAME = [(position / 8, position) for position in range(0, 24, 2)]


@pytest.mark.parametrize(
    "names",
    [
        format_names("frame_{}.jpg"),
        format_names("cam0_{:06d}_color.png", range(101, 125)),
        format_names("{}.jpg", range(0, 120, 5)),
        [f"{1403636579763555584 + index * 125_000_000 + index % 3 * 10**6}.png" for index in range(24)],
        format_names("{:.6f}.png", 1305031102.175 + np.arange(24) / 8),
        [f"12-{30 + (50 + index) // 60}-{(50 + index) % 60:02d}.jpg" for index in range(24)],
        [f"{index}.{('jpg', 'JPG', 'Jpeg', 'PNG')[index // 2 % 4]}" for index in range(24)],
        [f"{index}.{('bmp', 'webp', 'tif', 'ppm')[index // 2 % 4]}" for index in range(24)],
    ],
    ids=lambda names: names[2],
)
def test_a_directory_is_read_in_natural_order_at_the_given_rate(tmp_path, caplog, names):
    directory = write_ramp(tmp_path / "100%d frames", names)
    write_ramp(directory, [f"._{names[0]}", "thumbnail.jpg"])
    for name in ("notes_1.txt", ".DS_Store", "metadata.yaml"):
        (directory / name).write_text("camera: wrist")
    assert read_ramp(directory) == EVERY_SECOND_FRAME
    assert read_duration(attach_fps(directory, 8)) == 3
    assert not caplog.records


@pytest.mark.parametrize(
    ("template", "pattern"),
    [("frame_{:06d}.JPG", "frame_%06d.jpg"), ("({}).jpg", "(%d).jpg"), ("50%_{:02d}.jpg", "50%%_%02d.jpg")],
)
def test_a_pattern_selects_its_images(tmp_path, template, pattern):
    write_ramp(tmp_path, format_names(template, range(7, 31)))
    write_ramp(tmp_path, ["depth_000001.jpg", template.format(40).lower().replace(".jpg", ".png")])
    assert read_ramp(tmp_path / pattern) == EVERY_SECOND_FRAME


@pytest.mark.parametrize("name", ["", "frame_%06d.jpg"])
def test_without_a_frame_rate_the_error_asks_for_it(tmp_path, name):
    path = write_ramp(tmp_path, format_names("frame_{:06d}.jpg")) / name
    for read_path in (read_duration, lambda path: list(read_samples(path, LAYOUTS, 4))):
        with pytest.raises(InvalidInput, match="give its frame rate with --fps"):
            read_path(path)


@pytest.mark.parametrize("fps", [0, -1, math.nan, math.inf])
def test_an_invalid_frame_rate_is_refused(tmp_path, fps):
    with pytest.raises(InvalidInput, match="--fps is from"):
        attach_fps(tmp_path, fps)


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "not one of numbered images"), ("%d.jpg", "no image matches"), ("a/%d.jpg", "cannot list")],
)
def test_a_path_with_no_images_is_refused(tmp_path, name, message):
    with pytest.raises(InvalidInput, match=message):
        read_ramp(tmp_path / name)


@pytest.mark.parametrize(
    "templates", [("rgb_{}.png", "depth_{}.png"), ("cam0_{}.png", "cam1_{}.png"), ("{}.jpg", "{}.png")]
)
def test_two_sequences_in_one_directory_are_not_joined(tmp_path, templates):
    for template in templates:
        write_ramp(tmp_path, format_names(template))
    with pytest.raises(InvalidInput, match="more than one image sequence"):
        read_ramp(tmp_path)
    assert read_ramp(tmp_path / templates[0].format("%d")) == EVERY_SECOND_FRAME


def test_a_gap_in_the_numbering_stays_a_gap(tmp_path, caplog):
    write_ramp(tmp_path, format_names("{}.png", [1, 2, 3, 4, 41, 42, 43]))
    assert read_ramp(tmp_path) == [(0, 0), (0.25, 2), (5, 4), (5.25, 6)]
    assert "lacks 36 frames, the first after 4.png" in caplog.text


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_only_sampled_images_are_decoded_and_damaged_ones_are_reported(tmp_path, suffix):
    write_ramp(tmp_path, format_names(f"{{}}.{suffix}"))
    (tmp_path / f"3.{suffix}").write_bytes(b"not sampled")
    (tmp_path / f"4.{suffix}").write_bytes(b"")
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    truncated_path = tmp_path / f"8.{suffix}"
    Image.fromarray(noise).save(truncated_path)
    truncated_path.write_bytes(truncated_path.read_bytes()[:1500])
    samples = []
    with pytest.raises(FramesSkippedError, match=f"skipped 2 unreadable frames at 0.50 s, 1.00 s: 4.{suffix}: "):
        samples.extend(read_samples(attach_fps(tmp_path, 8), LAYOUTS, 4))
    assert [position for _, position in summarize_samples(samples)] == [0, 2, 5, 6, 9, *range(10, 24, 2)]


def test_a_span_has_the_offsets_of_the_whole_sequence(tmp_path):
    path = attach_fps(write_ramp(tmp_path, format_names("{}.png")), 8)
    assert summarize_samples(read_span(path, LAYOUTS, 4, 1, 2)) == EVERY_SECOND_FRAME[4:8]
    with pytest.raises(InvalidInput, match="from 5 s on: it lasts 3 s"):
        list(read_span(path, LAYOUTS, 4, 5, 6))


def test_a_complete_span_ends_with_the_last_image(tmp_path):
    path = attach_fps(write_ramp(tmp_path, format_names("{}.png")), 8)
    assert summarize_samples(read_complete_span(path, LAYOUTS, 4)) == [*EVERY_SECOND_FRAME, (23 / 8, 23)]


def test_size_orientation_depth_and_alpha_may_differ_between_images(tmp_path):
    grey = np.array([[40, 100], [160, 220]], np.uint8).repeat(32, 0).repeat(64, 1)
    upright = Image.fromarray(grey).convert("RGB")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(tmp_path / "0.png")
    upright.resize((254, 127)).save(tmp_path / "1.jpg")
    upright.rotate(90, expand=True).save(tmp_path / "2.jpg", exif=exif)
    upright.rotate(90, expand=True).save(tmp_path / "3.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "4.png")
    upright.convert("RGBA").save(tmp_path / "5.png")
    upright.convert("P", palette=Image.Palette.ADAPTIVE).save(tmp_path / "6.png")
    upright.save(tmp_path / "7.jpg", progressive=True)
    upright.save(tmp_path / "8.jpg", "PNG")
    images = [sample.image.astype(int) for sample in read_samples(attach_fps(tmp_path, 4), LAYOUTS, 4)]
    assert [abs(image - images[0]).mean() < 3 for image in images] == [True] * 9


def test_a_percent_sign_in_a_file_name_is_literal(tmp_path):
    write_ramp(tmp_path, ["0.png", "1.png", "2.png", "%d.png"])
    assert summarize_samples(read_samples(tmp_path / "%d.png", LAYOUTS, 4)) == [(0, 3)]
    video_path = write_scripted_video(tmp_path / "clip.mp4", "itE").rename(tmp_path / "50%done_%03d.mp4")
    assert not is_image_sequence(video_path)
    assert len(list(read_samples(video_path, LAYOUTS, 4))) == 3


def test_the_frame_rate_reaches_derived_and_pickled_paths(tmp_path):
    write_ramp(tmp_path / "frames", format_names("{}.png"))
    table_path = attach_fps(tmp_path / "table.csv", 12)
    assert read_duration(pickle.loads(pickle.dumps((table_path.parent / "frames").resolve()))) == 2


def test_a_frame_rate_for_a_video_is_reported_and_changes_nothing(tmp_path, caplog):
    video_path = write_scripted_video(tmp_path / "clip.mp4", "iitE")
    directory = write_ramp(tmp_path / "frames", ["0.png"])
    warn_if_fps_unused([video_path, attach_fps(directory, 8)])
    assert not caplog.records
    warn_if_fps_unused([attach_fps(video_path, 8), attach_fps(directory, 8)])
    assert f"--fps has no effect on {video_path}:" in caplog.text
    assert read_duration(attach_fps(video_path, 8)) == 1
