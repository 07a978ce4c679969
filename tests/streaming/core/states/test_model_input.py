import numpy as np
import pytest

from statecast_engines.engine import l2_normalize
from statecast_engines.pictures import Grid
from statecast_streaming.core.states.anchor import Anchor
from statecast_streaming.core.states.frame_features import PROBE_NAMES, FrameFeatures
from statecast_streaming.core.states.geometry import compute_bounding_box, compute_patch_coverage
from statecast_streaming.core.states.model_input import PatchChannel, build_model_input
from statecast_streaming.core.states.query import WatchQuery

GRID = Grid(16, 9)
QUERY = WatchQuery(np.eye(8, 4, dtype=np.float32), "+open", is_reversible=True)


@pytest.fixture
def scene():
    """Patch descriptors for an area larger than `GRID`."""
    return l2_normalize(np.random.default_rng(0).normal(size=(12, 24, 32)))


def crop_scene(scene, left=0, top=0):
    return scene[top : top + GRID.rows, left : left + GRID.columns].reshape(-1, 32).copy()


def create_frame_features(patch_descriptors):
    patch_embeddings = l2_normalize(patch_descriptors[..., :8])
    embedding = l2_normalize(patch_embeddings.mean(-2))
    probe_scores = patch_descriptors[..., : len(PROBE_NAMES)]
    return FrameFeatures(GRID, embedding, patch_embeddings, patch_descriptors, probe_scores)


def test_only_a_changed_patch_has_a_distance_when_the_camera_pans(scene):
    anchor = Anchor.from_frame_features(create_frame_features(crop_scene(scene)), QUERY)
    scene[5, 8] = -scene[5, 8]
    model_input = build_model_input(create_frame_features(crop_scene(scene, 3, 1)), QUERY, anchor)
    distances = model_input.patches[:, PatchChannel.ALIGNED_DISTANCE].reshape(GRID.rows, GRID.columns)
    assert np.argwhere(distances[:-1, :-3] > 0.01).tolist() == [[4, 5]]


def test_a_batch_of_frames_gives_the_same_input_as_each_frame(scene):
    frame_features = create_frame_features(np.stack([crop_scene(scene, left) for left in range(3)]))
    anchor = Anchor.from_frame_features(frame_features[0], QUERY)
    batch_input = build_model_input(frame_features, QUERY, anchor)
    for index in range(3):
        single_input = build_model_input(frame_features[index], QUERY, anchor)
        np.testing.assert_allclose(batch_input.patches[index], single_input.patches, atol=1e-4)
        np.testing.assert_allclose(batch_input.frame[index], single_input.frame, atol=1e-4)


@pytest.mark.parametrize(("region", "inside_count"), [((0, 0, 0.25, 1 / 3), 12), ((0.51, 0.51, 0.511, 0.511), 1)])
def test_a_fixed_region_marks_the_remaining_patches_as_outside(scene, region, inside_count):
    query = WatchQuery(QUERY.text_vectors, "", is_reversible=False, region=region)
    frame_features = create_frame_features(crop_scene(scene))
    model_input = build_model_input(frame_features, query, Anchor.from_frame_features(frame_features, query))
    assert (model_input.patches[:, PatchChannel.OUTSIDE_REGION] == 0).sum() == inside_count


def test_the_last_patch_channels_are_where_the_network_reads_them(scene):
    frame_features = create_frame_features(crop_scene(scene))
    model_input = build_model_input(frame_features, QUERY, Anchor.from_frame_features(frame_features, QUERY))
    channel_count = model_input.patches.shape[-1]
    assert (channel_count - 2, channel_count - 1) == (PatchChannel.SALIENCE, PatchChannel.OUTSIDE_REGION)


def test_a_box_is_recovered_from_its_coverage():
    expected = (0.25, 1 / 3, 0.75, 2 / 3)
    actual = compute_bounding_box(GRID, compute_patch_coverage(GRID, expected), trim_fraction=1e-4)
    assert actual == pytest.approx(expected, abs=0.002)
