"""The real encoder on a real GPU. If one is present, a missing TensorRT or pycuda is a failure and not a skip."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from statecast_engines.backends.tensorrt.driver import find_gpu
from statecast_engines.engine import EngineError
from statecast_engines.loading.engine_selection import open_encoder, select_engine
from statecast_engines.loading.export_config import DEFAULT_ENCODER


def get_skip_reason():
    try:
        find_gpu()
    except EngineError as error:
        return str(error)
    return ""


SKIP_REASON = get_skip_reason()

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(bool(SKIP_REASON), reason=SKIP_REASON),
    pytest.mark.timeout(3600),
]


@pytest.fixture(scope="module", params=["tensorrt", "torch"])
def encoder(request):
    encoder = open_encoder(engine=request.param)
    with closing(encoder.engine):
        assert "fp16" in encoder.engine.description
        yield encoder


def assert_batch_matches_torch(encoder, sample_frames, batch_size, start_index=0):
    """Encode a batch that cycles through the sample frames, a black image and a white image."""
    real_images = sample_frames.images
    images = [*real_images, np.zeros_like(real_images[0]), np.full_like(real_images[0], 255)]
    image_indices = (start_index + np.arange(batch_size)) % len(images)
    outputs = encoder.engine.run_batch(encoder.layouts.pack([images[index] for index in image_indices]))
    is_real = image_indices < len(real_images)
    for actual, expected in zip(outputs, sample_frames.expected_outputs, strict=True):
        assert np.isfinite(actual).all()
        cosines = (actual[is_real] * expected[image_indices[is_real]]).sum(-1)
        assert all(frame_cosines.mean() > 0.995 for frame_cosines in cosines)


def test_auto_selects_tensorrt():
    selection = select_engine(DEFAULT_ENCODER, "auto")
    assert selection.engine_name == "tensorrt", selection.reason


def test_real_black_and_white_frames_match_torch_at_every_batch_size(encoder, sample_frames):
    for batch_size in range(1, encoder.engine.max_batch_size + 1):
        for start_index in range(0, 5, batch_size):
            assert_batch_matches_torch(encoder, sample_frames, batch_size, start_index)


def test_frame_is_independent_of_its_batch(encoder, sample_frames):
    image = sample_frames.images[0]
    among_black = encoder.encode_images([image] + [np.full_like(image, 0)] * 4)[0]
    among_white = encoder.encode_images([image] + [np.full_like(image, 255)] * 4)[0]
    for name in ("embedding", "meaning", "appearance"):
        np.testing.assert_allclose(getattr(among_black, name), getattr(among_white, name), atol=1e-3)


def test_outputs_are_correct_with_concurrent_workers(encoder, sample_frames):
    def check_batch(index):
        assert_batch_matches_torch(encoder, sample_frames, 1 + index * 7 % 32, index)

    with ThreadPoolExecutor(encoder.engine.worker_count) as executor:
        list(executor.map(check_batch, range(200)))


def test_engine_is_fp16_and_uses_cuda_graphs():
    with closing(open_encoder(engine="tensorrt").engine) as engine:
        assert engine.precision_counts["fp16"] > engine.precision_counts["fp32"]
        assert engine.has_all_cuda_graphs


@pytest.mark.parametrize("last_statement", ["encoder.engine.close()", ""])
def test_process_exits_cleanly_whether_or_not_the_engine_is_closed(last_statement):
    script = f"""
from statecast_engines.loading.engine_selection import open_encoder
encoder = open_encoder(engine="tensorrt")
{last_statement}
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "pycuda" not in result.stderr.lower()
