"""The default encoder's exports on the CPU, against fp32 torch. The first run downloads and exports it."""

import numpy as np
import pytest
import torch

from statecast_engines.backends import openvino_cpu
from statecast_engines.loading.engine_selection import open_encoder
from statecast_engines.loading.export_config import ONNX_FILE, EncoderExportConfig

pytestmark = pytest.mark.slow


def compute_min_cosines(actual_outputs, expected_outputs):
    """For each output, return the minimum over frames of the frame's mean cosine similarity."""
    return [
        (actual * expected).sum(-1).reshape(len(actual), -1).mean(1).min()
        for actual, expected in zip(actual_outputs, expected_outputs, strict=True)
    ]


def test_int8_matches_torch_on_one_core_and_on_all(sample_frames, torch_tower, monkeypatch):
    if not openvino_cpu.has_fast_int8():
        pytest.skip("this processor lacks VNNI")
    encoder = open_encoder(engine="openvino")
    assert "int8" in encoder.engine.description
    monkeypatch.setattr(torch_tower, "merges_tokens", True)
    inputs = map(torch.from_numpy, encoder.layouts.pack(sample_frames.images))
    merged_outputs = [output.numpy() for output in torch_tower(*inputs)]
    for use_all_cores in (False, True):
        frames = [encoder.encode_images([image], use_all_cores=use_all_cores)[0] for image in sample_frames.images]
        outputs = [np.stack([vars(frame)[name] for frame in frames]) for name in ("embedding", "meaning", "appearance")]
        embedding, meaning, appearance = compute_min_cosines(outputs, sample_frames.expected_outputs)
        assert min(embedding, appearance) > 0.95
        # Merging averages the patches of a cluster, and rounding can assign a patch to a different cluster.
        assert meaning > 0.85
        assert compute_min_cosines(outputs, merged_outputs)[1] > 0.9
        assert tuple(frame.grid for frame in frames) == encoder.layouts.grids


def test_frame_is_independent_of_its_batch_in_torch(torch_tower, sample_frames):
    with torch.inference_mode():
        single_outputs = torch_tower(*map(torch.from_numpy, torch_tower.layouts.pack(sample_frames.images[1:2])))
    for single, batched in zip(single_outputs, sample_frames.expected_outputs, strict=True):
        np.testing.assert_allclose(single[0], batched[1], atol=1e-4)


def test_fp16_graph_matches_torch_and_a_frame_is_independent_of_its_batch(sample_frames):
    """OpenVINO computes it in fp32, so this verifies the graph and its rounded weights, but not fp16 arithmetic."""
    config = EncoderExportConfig(precision="fp16")
    engine = openvino_cpu.OpenVinoEngine(config.get_or_build_export() / ONNX_FILE, "fp32")
    layouts = config.load_layouts()
    batch_outputs = engine.run_batch(layouts.pack(sample_frames.images))
    assert min(compute_min_cosines(batch_outputs, sample_frames.expected_outputs)) > 0.999
    last_image = sample_frames.images[-1]
    pair_outputs = engine.run_batch(layouts.pack([last_image, np.full_like(last_image, 255)]))
    for paired, batched in zip(pair_outputs, batch_outputs, strict=True):
        np.testing.assert_allclose(paired[0], batched[-1], atol=1e-4)
