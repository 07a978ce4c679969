import numpy as np
import pytest

from statecast_engines.formats.safetensors_file import deserialize_arrays, serialize_arrays
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.demonstrations import (
    AFTER,
    BEFORE,
    DURING,
    MAX_STAGE_PATCH_COUNT,
    POSITION_COLUMNS,
)
from statecast_streaming.errors import Conflict, InvalidInput
from statecast_streaming.offline.teaching import teach_from_clip
from statecast_streaming.storage.change_file import FORMAT_VERSION, serialize_change_file
from support.media import write_video

RED = (200, 30, 30)
YELLOW = (200, 200, 30)
GREEN = (30, 200, 30)


def create_lamp_image(colour):
    pixels = np.full((64, 128, 3), 90, np.uint8)
    pixels[16:48, 80:112] = colour
    return pixels


@pytest.fixture(scope="module")
def clip_path(tmp_path_factory):
    frames = [create_lamp_image(RED)] * 8 + [create_lamp_image(YELLOW)] * 8 + [create_lamp_image(GREEN)] * 8
    return write_video(tmp_path_factory.mktemp("teach") / "lamp.mp4", frames, 4)


@pytest.fixture
def untaught_spec(models):
    return models.build_watch_specs([api.Watch(change="switch on lamp")])[0]


@pytest.fixture
def taught_spec(models, untaught_spec, clip_path):
    return teach_from_clip(models, untaught_spec, clip_path, 1.9, 4, None)


def find_nearest_stage(models, spec, colour):
    (encoder_features,) = models.encoder.encode_images([create_lamp_image(colour)[::4, ::4]])
    frame_features = models.state_model.project_features(encoder_features)
    _, frame_scores = spec.query.demonstrations.compute_scores(frame_features.grid, frame_features.patch_descriptors)
    return frame_scores[1::2].argmax()


def test_demonstration_locates_the_object_and_its_stages(models, taught_spec):
    for patches in taught_spec.query.demonstrations.stages:
        positions = patches[:, POSITION_COLUMNS]
        assert ((positions > (80 / 128, 16 / 64)) & (positions < (112 / 128, 48 / 64))).all()
    stages = [find_nearest_stage(models, taught_spec, colour) for colour in (RED, YELLOW, GREEN)]
    assert stages == [BEFORE, DURING, AFTER]


def test_correction_reassigns_an_appearance_to_its_stage(models, taught_spec, tmp_path):
    pale_green = (70, 200, 70)
    assert find_nearest_stage(models, taught_spec, pale_green) == AFTER
    correction_path = write_video(tmp_path / "pale.mp4", [create_lamp_image(pale_green)] * 12, 4)
    corrected_spec = teach_from_clip(models, taught_spec, correction_path, 0, 3, DURING)
    assert [find_nearest_stage(models, corrected_spec, colour) for colour in (pale_green, GREEN)] == [DURING, AFTER]


def test_correction_requires_a_demonstration(models, untaught_spec, clip_path):
    with pytest.raises(Conflict):
        teach_from_clip(models, untaught_spec, clip_path, 0, 1, BEFORE)


def test_merging_bounds_the_patch_count(taught_spec):
    demonstrations = taught_spec.query.demonstrations
    for _ in range(8):
        demonstrations = demonstrations.merge(demonstrations)
    assert {len(patches) for patches in demonstrations.stages} == {MAX_STAGE_PATCH_COUNT}


@pytest.mark.parametrize(
    ("start_offset", "end_offset"), [(4, 2), (2, 2), (-1, 2), (2, 60), (50, 60), (float("nan"), 3), (1, float("inf"))]
)
def test_invalid_intervals_are_rejected(models, untaught_spec, clip_path, start_offset, end_offset):
    with pytest.raises(InvalidInput):
        teach_from_clip(models, untaught_spec, clip_path, start_offset, end_offset, None)


def test_change_file_round_trip_preserves_the_demonstrations(models, taught_spec):
    (loaded_spec,) = models.build_watch_specs([api.Watch(taught=models.serialize_change_file(taught_spec))])
    assert (loaded_spec.id, loaded_spec.descriptions) == ("switch on lamp", taught_spec.descriptions)
    for expected, actual in zip(
        taught_spec.query.demonstrations.stages, loaded_spec.query.demonstrations.stages, strict=True
    ):
        np.testing.assert_allclose(expected, actual, atol=2e-3)


def test_invalid_change_files_raise_with_the_reason(models, taught_spec):
    content = models.serialize_change_file(taught_spec)
    metadata, arrays = deserialize_arrays("change", FORMAT_VERSION, content)
    for invalid_content, reason in [
        (
            serialize_change_file(taught_spec, "ViT-L-14/openai", models.state_model.patch_probes),
            "encoder ViT-L-14/openai",
        ),
        (content[:-10], "damaged"),
        (b"", "not a Statecast change file"),
        (serialize_arrays("change", 99, {}, arrays), "format 99"),
        (serialize_arrays("anticipator", 1, {}, arrays), "not a change file"),
        (serialize_arrays("change", 1, metadata, arrays | {"after": arrays["after"][:, :5]}), "damaged"),
        (serialize_arrays("change", 1, metadata | {"descriptions": 3}, arrays), "damaged"),
    ]:
        with pytest.raises(InvalidInput, match=reason):
            models.build_watch_specs([api.Watch(taught=invalid_content)])
