"""The size, accuracy and stability of compressed features in recordings."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from statecast.sample import SAMPLE_VIDEO_PATH
from statecast_engines.engine import l2_normalize
from statecast_engines.formats.state_file import StateFile
from statecast_engines.loading.export_config import DEFAULT_ENCODER
from statecast_engines.pictures import Features, Grid
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.files import read_samples
from statecast_streaming.ingest.sampling import Sample
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.runtime.commands import prepare_add_watch
from statecast_streaming.runtime.models import Models
from statecast_streaming.runtime.pipelining import encode_samples
from statecast_streaming.settings import Settings
from statecast_streaming.storage import feature_codec
from statecast_streaming.storage.recording import layout
from statecast_streaming.storage.recording.reader import RecordingReader
from statecast_streaming.storage.recording.recorder import Recorder
from support.events import get_phase_names

MAX_BYTES_PER_FRAME = 0.5e9 / (4 * 3600)


@pytest.fixture(scope="module")
def real_models():
    with Models.load(Settings()) as models:
        yield models


@pytest.fixture(scope="module")
def sample_frames(real_models):
    return list(encode_samples(real_models.encoder, read_samples(SAMPLE_VIDEO_PATH, real_models.encoder.layouts, 4)))


def run_stream(models, frames, recording=None):
    """The events of a watch for "open drawer", with the calls that a live stream makes on its recording."""
    stream = models.create_stream("kitchen")
    add_watch = prepare_add_watch(models, *models.build_specs_from_arguments(["open drawer"]))
    events = add_watch.apply(stream)
    if recording:
        recording.add_command(add_watch.command)
    for sample, features in frames:
        if recording:
            features = recording.add_frame(sample, features)
        events += stream.process_encoder_features(sample.offset, features)
    if recording:
        recording.add_events(events)
        recording.close()
    return events


def get_probabilities(events):
    watches = [event.observation.watches[0] for event in events if event.HasField("observation")]
    return np.array([(watch.background, watch.initial, watch.transitioning, watch.end) for watch in watches])


def create_random_features(patch_count=144):
    """Rows with no redundancy at all, which is the worst case for the size."""
    meaning, appearance = l2_normalize(np.random.default_rng(0).normal(size=(2, patch_count, 768)).astype(np.float32))
    return Features(meaning[0], meaning, appearance, Grid(patch_count, 1))


def record_frames(directory, features, frame_count, encoder=DEFAULT_ENCODER, **settings):
    recording = Recorder(Settings(record=directory, **settings), {"encoder": encoder}).start_recording("kitchen", 0)
    stored = [recording.add_frame(Sample(index / 4, None), features) for index in range(frame_count)]
    recording.close()
    (path,) = directory.glob("*.mcap")
    return path, stored[-1]


@pytest.mark.slow
def test_real_features_take_under_half_a_gigabyte_an_hour_and_replay_exactly(real_models, sample_frames, tmp_path):
    recording = Recorder(Settings(record=tmp_path), real_models.get_metadata()).start_recording("kitchen", 0)
    live_events = run_stream(real_models, sample_frames, recording)
    (path,) = tmp_path.iterdir()
    assert path.stat().st_size / len(sample_frames) < MAX_BYTES_PER_FRAME
    assert RecordingReader(path).metadata["version"] == "2"
    assert list(replay_file(path, real_models, [], 4)) == live_events

    unrecorded_events = run_stream(real_models, sample_frames)
    assert (
        get_phase_names(live_events)
        == get_phase_names(unrecorded_events)
        == ["UNKNOWN", "INITIAL", "TRANSITIONING", "END"]
    )
    assert abs(get_probabilities(live_events) - get_probabilities(unrecorded_events)).max(-1).mean() < 0.01

    replayed = replay_file(
        path, real_models, real_models.build_specs_from_arguments(['{"id": "new", "change": "open drawer"}']), 4
    )
    assert get_phase_names(event for event in replayed if event.state_changed.watch_id == "new") == get_phase_names(
        live_events
    )


@pytest.mark.slow
def test_unmerged_patches_fit_the_same_size_and_keep_the_probe_projections(real_models, sample_frames, tmp_path):
    # Patches of three frames, of which no two have the same meaning, as from an encoder that does not merge.
    meaning = np.concatenate([features.meaning for _, features in sample_frames[::8]])
    appearance = np.concatenate([features.appearance for _, features in sample_frames[::8]])
    indices = np.unique(meaning[:, 0], return_index=True)[1][:144]
    features = replace(sample_frames[0][1], meaning=meaning[indices], appearance=appearance[indices])
    path, stored = record_frames(tmp_path, features, 8)
    assert path.stat().st_size / 8 < MAX_BYTES_PER_FRAME
    expected = real_models.state_model.project_features(features)
    actual = real_models.state_model.project_features(stored)
    assert (expected.patch_descriptors * actual.patch_descriptors).sum(-1).mean() > 0.99
    assert (expected.probe_scores - actual.probe_scores).std() < 0.06


@pytest.mark.parametrize("patch_count", [1, 144, 196])
def test_no_features_exceed_the_payload_limit(patch_count):
    features = create_random_features(patch_count)
    codec = feature_codec.load_codec(1)
    payload = codec.compress_patches(features.meaning, features.appearance)
    assert len(payload) <= feature_codec.MAX_PAYLOAD_BYTES
    step = feature_codec.HEADER.unpack_from(payload)[1]
    meaning, _ = feature_codec.decompress_patches(payload, patch_count)
    expected_coefficients = np.rint(codec.meaning.compute_coefficients(features.meaning) / step) * step
    np.testing.assert_allclose(meaning, codec.meaning.reconstruct_rows(expected_coefficients), atol=2e-3)


@pytest.mark.parametrize("difference", ["encoder", "patch probes", "network"])
def test_only_the_encoder_and_patch_probes_of_the_transform_get_compressed_features(tmp_path, difference):
    state_file = StateFile.from_bytes(Settings().state_model.read_bytes())
    changed_array = {"patch probes": "lens.basis", "network": "network.trust"}.get(difference)
    arrays = {name: array * 2 if name == changed_array else array for name, array in state_file.arrays.items()}
    model_path = tmp_path / "states.safetensors"
    model_path.write_bytes(replace(state_file, arrays=arrays).to_bytes())
    encoder = "another/encoder" if difference == "encoder" else DEFAULT_ENCODER
    features = create_random_features()
    path, stored = record_frames(tmp_path, features, 1, encoder, state_model=model_path)
    (frame,) = RecordingReader(path).read_messages(layout.FRAMES_TOPIC)
    assert bool(frame.compressed_features) == (difference == "network")
    assert np.allclose(stored.appearance, features.appearance, atol=2e-3) == (difference != "network")


@pytest.mark.slow
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda payload: payload[:3],
        lambda payload: payload[:5000],
        lambda payload: b"\x63" + payload[1:],
        lambda payload: payload[:1] + bytes(4) + payload[5:],
        lambda payload: payload[:5] + b"not zstd",
    ],
)
def test_a_damaged_payload_is_reported_with_its_offset(real_models, tmp_path, monkeypatch, corrupt):
    store_features = layout.store_features

    def store_corrupt_features(frame, *arguments):
        store_features(frame, *arguments)
        frame.compressed_features = corrupt(frame.compressed_features)

    with monkeypatch.context() as patch:
        patch.setattr(layout, "store_features", store_corrupt_features)
        patch.setattr(layout, "load_features", lambda frame: None)
        path, _ = record_frames(tmp_path, create_random_features(), 1)
    with pytest.raises(InvalidInput, match=r"damaged frame at 0\.00 s"):
        list(replay_file(path, real_models, [], 4))


def test_a_later_recording_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(layout, "FORMAT_VERSION", 3)
        path, _ = record_frames(tmp_path, create_random_features(), 1)
    with pytest.raises(InvalidInput, match="format 3, but this release reads formats 1 to 2"):
        RecordingReader(path)


def test_a_released_transform_never_changes():
    """Users' recordings cannot be decoded without it. Give a refitted transform a new id."""
    assert hashlib.sha256(feature_codec.TRANSFORM_PATHS[1].read_bytes()).hexdigest()[:16] == "38d6b5f1ce362aa4"
