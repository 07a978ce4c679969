import av
import numpy as np
import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.offline.replay import replay_file
from support.events import get_phase_names
from support.fakes import LAYOUTS
from support.media import write_scripted_video, write_video

SCRIPT = "iiiiiiiittttttttEEEEEEEE"


def replay_events(models, path):
    return list(replay_file(path, models, models.build_specs_from_arguments(["open drawer"]), 4))


def get_phase_change_milliseconds(events):
    return [event.offset.ToMilliseconds() for event in events if event.HasField("state_changed")]


@pytest.mark.parametrize("fps", [7, 30, 60])
def test_frame_rate_shifts_events_by_at_most_one_sample(models, tmp_path, fps):
    expected = replay_events(models, write_scripted_video(tmp_path / "20.mp4", SCRIPT, 20))
    actual = replay_events(models, write_scripted_video(tmp_path / f"{fps}.mp4", SCRIPT, fps))
    assert get_phase_names(actual) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
    assert get_phase_change_milliseconds(actual) == pytest.approx(get_phase_change_milliseconds(expected), abs=250)
    assert sum(event.HasField("observation") for event in actual) == len(SCRIPT)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a b:c%d.mkv", "libx264"), ("видео.webm", "libvpx"), ("x.ts", "mpeg2video"), ("b.avi", "libx264")],
)
def test_container_and_file_name_do_not_affect_events(models, tmp_path, name, codec):
    expected = replay_events(models, write_scripted_video(tmp_path / "reference.mp4", SCRIPT))
    actual = replay_events(models, write_scripted_video(tmp_path / name, SCRIPT, codec=codec))
    assert get_phase_change_milliseconds(actual) == get_phase_change_milliseconds(expected)
    assert {event.stream for event in actual} == {name.rpartition(".")[0]}


@pytest.mark.parametrize("quarter_turn_count", [1, 2, 3])
def test_rotation_metadata_is_applied(tmp_path, quarter_turn_count):
    upright_image = np.zeros((64, 128, 3), np.uint8)
    upright_image[:32, :32] = 255
    rotated_image = np.rot90(upright_image, -quarter_turn_count)
    path = write_video(tmp_path / "phone.mp4", [rotated_image] * 4, 4, rotation=90 * quarter_turn_count)
    assert abs(next(read_samples(path, LAYOUTS, 4)).image.astype(int) - upright_image[::4, ::4]).mean() < 5


@pytest.mark.parametrize("content", [None, b"", b"not a video at all"])
def test_invalid_file_raises_before_any_event(models, tmp_path, content):
    path = tmp_path / "clip.mp4"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidInput, match=r"clip\.mp4"):
        next(replay_file(path, models, models.build_specs_from_arguments(["open drawer"]), 4))


def test_truncated_file_yields_its_events_and_reports_the_offset(models, tmp_path):
    path = write_scripted_video(tmp_path / "truncated.mkv", SCRIPT * 4)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    events = []
    with pytest.raises(InvalidInput, match=r"stops at \d+\.\d s"):
        events.extend(replay_file(path, models, models.build_specs_from_arguments(["open drawer"]), 4))
    assert get_phase_names(events)[:4] == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]


def test_concatenated_transport_streams_have_continuous_offsets(tmp_path):
    path = write_scripted_video(tmp_path / "joined.ts", SCRIPT)
    path.write_bytes(path.read_bytes() * 2)
    offsets = [sample.offset for sample in read_samples(path, LAYOUTS, 4)]
    assert offsets == [index / 4 for index in range(2 * len(SCRIPT))]


def test_damaged_file_resumes_at_the_next_keyframe_and_reports_the_offset(tmp_path):
    path = write_scripted_video(tmp_path / "damaged.mp4", "i" * 80)
    samples = []
    with av.open(path) as container:
        byte_offset = [packet.pos for packet in container.demux()][40]
    content = path.read_bytes()
    path.write_bytes(content[:byte_offset] + b"\xff" * 8 + content[byte_offset + 8 :])
    with pytest.raises(InvalidInput, match="damaged at 2"):
        samples.extend(read_samples(path, LAYOUTS, 4))
    assert samples[-1].offset == 19.75
    assert not [sample for sample in samples if 3 < sample.offset < 12]
