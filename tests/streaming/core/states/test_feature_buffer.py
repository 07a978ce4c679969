import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from statecast_streaming.core.states import feature_buffer
from statecast_streaming.core.states.feature_buffer import MAX_FRAME_COUNT, MIN_FRAME_INTERVAL_SECONDS, FeatureBuffer
from support.scripted_stream import encode_phase_letter


def create_frame_features(models, width=32, height=16):
    return models.state_model.project_features(encode_phase_letter(models, "i", width, height))


def test_the_buffer_keeps_only_the_latest_frames(models):
    buffer = FeatureBuffer()
    frame_features = create_frame_features(models)
    for index in range(3 * MAX_FRAME_COUNT):
        buffer.add_frame(index / 4, frame_features)
    expected_offsets = [index / 4 for index in range(2 * MAX_FRAME_COUNT, 3 * MAX_FRAME_COUNT)]
    assert buffer.get_descriptor_sequence().offsets.tolist() == expected_offsets


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.floats(0.01, 3), st.booleans()), min_size=1, max_size=40))
def test_the_buffer_contains_the_latest_frames_of_one_grid_in_order(models, frames):
    landscape_features = create_frame_features(models, 32, 16)
    portrait_features = create_frame_features(models, 16, 32)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(feature_buffer, "MAX_FRAME_COUNT", 7)
        buffer = FeatureBuffer()
        expected_offsets = []
        offset = 0.0
        was_portrait = None
        for index, (gap_seconds, may_rotate) in enumerate(frames):
            offset += gap_seconds
            is_portrait = may_rotate and index % 9 == 0
            if is_portrait != was_portrait:
                expected_offsets = []
            was_portrait = is_portrait
            if not expected_offsets or offset - expected_offsets[-1] >= MIN_FRAME_INTERVAL_SECONDS:
                expected_offsets.append(offset)

            frame_features = portrait_features if is_portrait else landscape_features
            buffer.add_frame(offset, frame_features)
            sequence = buffer.get_descriptor_sequence()
            assert sequence.offsets.tolist() == expected_offsets[-7:]
            assert sequence.grid == frame_features.grid
