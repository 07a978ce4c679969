"""The inspector's assessment of frames of the sample clip, with and without faults."""

import numpy as np
import pytest

from image_faults import CORRUPTIONS, LIGHTING_CHANGES, UNUSABLE_IMAGES, read_sample_images
from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.ingest.inspection import ImageInspector
from statecast_streaming.ingest.sampling import Sample


@pytest.fixture(scope="module")
def images():
    return read_sample_images()


def assess_images(images):
    inspector = ImageInspector()
    return [inspector.inspect(Sample(index / 4, image)).assessment for index, image in enumerate(images)]


def test_a_clean_clip_is_usable_under_one_lighting(images):
    assessments = assess_images(images)
    assert {(assessment.quality, assessment.lighting_changed) for assessment in assessments} == {
        (pb.IMAGE_QUALITY_USABLE, False)
    }


@pytest.mark.parametrize("name", UNUSABLE_IMAGES)
def test_an_unusable_frame_is_classified_and_is_no_reference(images, name):
    transform, expected_quality = UNUSABLE_IMAGES[name]
    _, unusable, after = assess_images([images[0], transform(images[0]), images[0]])
    assert unusable.quality == expected_quality
    assert (after.lighting_changed, after.correlation) == (False, pytest.approx(1, abs=1e-3))


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_error_concealment_is_corrupt_until_it_outlasts_a_keyframe_interval(images, name, quarter_turns):
    clean = np.rot90(images[0], quarter_turns).copy()
    corrupt = np.rot90(CORRUPTIONS[name](images[0]), quarter_turns).copy()
    qualities = [assessment.quality for assessment in assess_images([clean] + [corrupt] * 42)]
    assert qualities == [pb.IMAGE_QUALITY_USABLE] + [pb.IMAGE_QUALITY_CORRUPT] * 40 + [pb.IMAGE_QUALITY_USABLE] * 2


@pytest.mark.parametrize("name", LIGHTING_CHANGES)
def test_a_lighting_change_is_marked_once(images, name):
    changed = LIGHTING_CHANGES[name](images[0])
    assessments = assess_images([images[0], changed, changed])
    assert [assessment.lighting_changed for assessment in assessments] == [False, True, False]
    assert {assessment.quality for assessment in assessments} == {pb.IMAGE_QUALITY_USABLE}


def test_another_scene_with_a_plain_wall_is_usable(images):
    other_scene = np.random.default_rng(0).integers(0, 256, images[0].shape, np.uint8)
    other_scene[:72] = 180
    assessments = assess_images([images[0], other_scene, images[0]])
    assert {(assessment.quality, assessment.lighting_changed) for assessment in assessments} == {
        (pb.IMAGE_QUALITY_USABLE, False)
    }


def test_only_a_bit_identical_image_is_repeated(images):
    altered = images[0].copy()
    altered[0, 0, 0] ^= 1
    assessments = assess_images([images[0], images[0].copy(), altered])
    assert [assessment.is_repeated for assessment in assessments] == [False, True, False]


def test_a_change_of_size_starts_a_new_reference(images):
    _, portrait = assess_images([images[0], np.rot90(images[0]).copy()])
    assert (portrait.quality, portrait.correlation) == (pb.IMAGE_QUALITY_USABLE, 0)
