import pytest

from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.ingest.skipped_frames import IncompleteReadError
from statecast_streaming.offline.recorded_video import read_recorded_samples
from statecast_streaming.settings import Settings
from statecast_streaming.storage.recording.reader import RecordingReader
from statecast_streaming.storage.recording.recorder import Recorder
from support.fakes import LAYOUTS
from support.media import GREY_LEVEL_STEP, PHASE_LETTERS, create_phase_image, encode_jpeg


@pytest.fixture
def damaged_recording(models, tmp_path):
    """Eight analysed frames. The image at 0.25 s is damaged, and the image at 1 s is missing."""
    recording = Recorder(Settings(record=tmp_path), models.get_metadata()).start_recording("bench", 0)
    for index, letter in enumerate("iiiitttE"):
        time_ns = (index + 1) * 10**9
        jpeg_content = encode_jpeg(create_phase_image(letter))
        if index == 1:
            jpeg_content = jpeg_content[:30]
        if index != 4:
            recording.add_pushed_frame(api.PushFrameRequest(image=jpeg_content), time_ns)
        sample = Sample(index / 4, create_phase_image(letter), video_ns=time_ns)
        recording.add_frame(sample, models.encoder.encode_images([sample.image])[0])
    recording.close()
    return next(tmp_path.glob("*.mcap"))


def test_unreadable_images_are_skipped_counted_and_reported(damaged_recording):
    samples = []
    with pytest.raises(IncompleteReadError, match=r"skipped 2 unreadable frames at 0.25 s, 1.00 s"):
        samples.extend(read_recorded_samples(RecordingReader(damaged_recording), LAYOUTS))
    letters_by_offset = {
        sample.offset: PHASE_LETTERS[int(sample.image.mean() // GREY_LEVEL_STEP)] for sample in samples
    }
    assert letters_by_offset == {0: "i", 0.5: "i", 0.75: "i", 1.25: "t", 1.5: "t", 1.75: "E"}
