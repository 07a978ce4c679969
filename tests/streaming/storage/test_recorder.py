"""The recorder's quota and errors, without a server."""

import shutil
import stat

import numpy as np
import pytest
from mcap.writer import Writer

from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command, ImageAssessment
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader
from statecast_streaming.storage.recording.recorder import Recorder
from support.events import get_phase_names
from support.fakes import FAKE_ENCODER_NAME
from support.media import create_phase_image, encode_jpeg
from support.waiting import wait_until

MODEL_METADATA = {"encoder": FAKE_ENCODER_NAME}
REPORT_COMMAND = Command(report_action={"verb": "take", "noun": "fork"})


def test_has_capacity_needs_a_margin_below_the_limit_and_notices_a_deletion_at_once(tmp_path):
    recorder = Recorder(Settings(record=tmp_path, record_limit_gb=1e-3), MODEL_METADATA)
    existing_recording = tmp_path / "old.mcap"
    existing_recording.write_bytes(bytes(950_000))
    assert not recorder.has_capacity()
    assert existing_recording.exists()
    existing_recording.write_bytes(bytes(850_000))
    assert recorder.has_capacity()


def test_has_capacity_recreates_a_deleted_directory_unless_a_file_took_its_name(tmp_path):
    directory = tmp_path / "recordings"
    recorder = Recorder(Settings(record=directory), MODEL_METADATA)
    directory.rmdir()
    assert recorder.has_capacity()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    directory.rmdir()
    directory.touch()
    assert not recorder.has_capacity()


@pytest.mark.parametrize(
    ("failure", "expected_error"),
    [
        ("file deleted", "its file was deleted"),
        ("directory deleted", "its file was deleted"),
        ("exception", "an internal error occurred; see the server's log"),
    ],
)
@pytest.mark.slow
async def test_error_gives_the_cause_without_a_path(tmp_path, monkeypatch, failure, expected_error):
    directory = tmp_path / "recordings"
    recording = Recorder(Settings(record=directory), MODEL_METADATA).start_recording("kitchen", 0)
    recording.add_command(REPORT_COMMAND)
    await wait_until(lambda: any(path.stat().st_size for path in directory.iterdir()))
    assert recording.error == ""
    if failure == "file deleted":
        next(directory.iterdir()).unlink()
    elif failure == "directory deleted":
        shutil.rmtree(directory)
    else:
        monkeypatch.setattr(Writer, "add_message", lambda *_: int(str(directory)))
    recording.add_command(REPORT_COMMAND)
    await wait_until(lambda: recording.error)
    recording.close()
    assert recording.error == expected_error


def test_a_frame_keeps_its_assessment_and_discontinuity(models, tmp_path):
    image = np.zeros((16, 32, 3), np.uint8)
    sample = Sample(0.25, image, assessment=ImageAssessment(is_repeated=True), is_discontinuous=True)
    recording = Recorder(Settings(record=tmp_path), MODEL_METADATA).start_recording("kitchen", 0)
    recording.add_frame(sample, *models.encoder.encode_images([image]))
    recording.close()
    (frame,) = RecordingReader(*tmp_path.iterdir()).read_messages(layout.FRAMES_TOPIC)
    assert frame.assessment == sample.assessment
    assert frame.is_discontinuous


def test_replay_from_video_starts_at_the_first_frame_that_has_an_image(models, tmp_path):
    """A file that continues a stopped recording has no decodable video before its first keyframe."""
    recording = Recorder(Settings(record=tmp_path), MODEL_METADATA).start_recording("kitchen", 0)
    for index, letter in enumerate("EEiiiittttEEEEE"):
        image = create_phase_image(letter)
        if index >= 2:
            recording.add_pushed_frame(api.PushFrameRequest(image=encode_jpeg(image)), index)
        recording.add_frame(Sample(index / 4, image, video_ns=index), *models.encoder.encode_images([image]))
    recording.close()
    events = []
    with pytest.raises(InvalidInput, match="missing or damaged"):
        events.extend(
            replay_file(
                *tmp_path.iterdir(), models, models.build_specs_from_arguments(["cut bread"]), 4, from_video=True
            )
        )
    offsets = [event.offset.ToMilliseconds() for event in events if event.HasField("observation")]
    assert offsets == list(range(500, 3750, 250))
    assert get_phase_names(events) == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
