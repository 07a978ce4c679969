import numpy as np
import pytest

from statecast_engines.pictures import Grid, Layouts


@pytest.mark.parametrize(
    ("aspect_ratio", "expected_size"),
    [(16 / 9, (256, 144)), (100, (256, 144)), (1.2, (192, 192)), (1 / 1.2, (192, 192)), (9 / 16, (144, 256))],
)
def test_image_size_has_the_nearest_aspect_ratio(aspect_ratio, expected_size):
    assert Layouts(16, (Grid(16, 9), Grid(12, 12), Grid(9, 16))).select_image_size(aspect_ratio) == expected_size


def test_batch_mixes_grids_and_holds_patches_in_row_major_order():
    random = np.random.default_rng(0)
    portrait = random.integers(256, size=(6, 4, 3), dtype=np.uint8)
    landscape = np.rot90(portrait)  # Not contiguous, like any rotated frame.
    patches, layout = Layouts(2, (Grid(3, 2), Grid(2, 3))).pack([portrait, landscape])
    assert (patches.shape, patches.dtype) == ((2, 6, 12), np.uint8)
    assert (list(layout), layout.dtype) == ([1, 0], np.int32)
    for image, actual_patches in zip([portrait, landscape], patches, strict=True):
        corners = [(y, x) for y in range(0, image.shape[0], 2) for x in range(0, image.shape[1], 2)]
        np.testing.assert_array_equal(actual_patches, [image[y : y + 2, x : x + 2].ravel() for y, x in corners])


def test_image_of_an_unsupported_shape_is_rejected():
    with pytest.raises(ValueError):
        Layouts(2, (Grid(3, 2),)).pack([np.zeros((6, 4, 3), np.uint8)])
