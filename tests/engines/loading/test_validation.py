from types import SimpleNamespace

import numpy as np
import pytest

from engines import toy_encoder
from statecast_engines.engine import EngineError
from statecast_engines.loading.validation import generate_test_images, validate_engine


def validate_network(run_network, **options):
    """Validate an engine that computes `run_network` for batch sizes up to 8."""
    engine = SimpleNamespace(
        description="toy", max_batch_size=8, run_batch=lambda inputs, use_all_cores: run_network(*inputs)
    )
    return validate_engine(engine, toy_encoder.LAYOUTS, toy_encoder.compute_reference_embeddings(), **options)


def test_images_are_black_white_and_one_pattern_for_each_grid():
    black, white, *patterns = generate_test_images(toy_encoder.LAYOUTS)
    assert black.max() == 0
    assert white.min() == 255
    assert tuple(map(toy_encoder.LAYOUTS.compute_grid, patterns)) == toy_encoder.LAYOUTS.grids


def test_correct_engine_passes_and_receives_every_image_at_every_batch_size():
    sizes_and_images = set()

    def record_inputs(patches, layout):
        sizes_and_images.update((len(patches), row.tobytes()) for row in patches)
        return toy_encoder.run_network(patches, layout)

    assert validate_network(record_inputs) == pytest.approx(1)
    assert len(sizes_and_images) == 8 * len(generate_test_images(toy_encoder.LAYOUTS))


@pytest.mark.parametrize("output_index", range(3))
def test_overflow_on_white_at_one_batch_size_is_detected_in_any_output(output_index):
    def overflow_on_white(patches, layout):
        outputs = toy_encoder.run_network(patches, layout)
        if len(patches) == 7:
            outputs[output_index][patches.min(axis=(1, 2)) == 255] = np.inf
        return outputs

    with pytest.raises(EngineError, match="not finite at batch size 7"):
        validate_network(overflow_on_white)


def test_stale_row_from_the_previous_batch_is_detected():
    embeddings_by_batch_size = {}

    def return_stale_rows(patches, layout):
        outputs = toy_encoder.run_network(patches, layout)
        if len(patches) == 8:
            outputs[0][:7] = embeddings_by_batch_size[7]
        embeddings_by_batch_size[len(patches)] = outputs[0]
        return outputs

    with pytest.raises(EngineError, match="disagrees with the torch reference at batch size 8"):
        validate_network(return_stale_rows)


def test_min_cosine_can_be_raised():
    def scale_outputs(patches, layout):
        return [output * 0.95 for output in toy_encoder.run_network(patches, layout)]

    assert validate_network(scale_outputs) == pytest.approx(0.95)
    with pytest.raises(EngineError, match=r"cosine 0\.950"):
        validate_network(scale_outputs, min_cosine=0.99)
