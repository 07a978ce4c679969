"""The video model on each back end, with a small random checkpoint in place of the published one."""

import hashlib
import json
import pkgutil
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import astuple
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from huggingface_hub.file_download import repo_folder_name

from engines import toy_video_model
from engines.toy_video_model import FRAME_COUNT, IMAGE_SIZE, TEMPLATE_COUNT, WIDTH, create_clip
from statecast_engines.backends import openvino_background, openvino_cpu
from statecast_engines.backends.openvino_background import BackgroundEngine
from statecast_engines.backends.tensorrt import build
from statecast_engines.backends.tensorrt.library import create_portable_target
from statecast_engines.caching import checksums
from statecast_engines.caching.revisions import PINNED_REVISIONS, VIDEO_REPOSITORY
from statecast_engines.engine import EngineError, l2_normalize
from statecast_engines.loading import export_config, video_selection
from statecast_engines.loading.export_config import ONNX_FILE, VideoExportConfig
from statecast_engines.loading.prepare import prepare_video_engine
from statecast_engines.networks import video, video_export
from statecast_engines.video_encoder import VideoEncoder, open_video_encoder

pytestmark = pytest.mark.slow

INT8_CONFIG = VideoExportConfig(FRAME_COUNT, IMAGE_SIZE, "int8")
FP16_CONFIG = VideoExportConfig(FRAME_COUNT, IMAGE_SIZE, "fp16")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture(scope="module")
def transformers_model():
    return toy_video_model.create_transformers_model()


@pytest.fixture(scope="module")
def checkpoint_path(transformers_model, tmp_path_factory):
    """The checkpoint, at the pinned revision in an offline Hugging Face cache."""
    hub_directory = tmp_path_factory.mktemp("hub")
    repository_directory = hub_directory / repo_folder_name(repo_id=VIDEO_REPOSITORY, repo_type="model")
    path = repository_directory / "snapshots" / PINNED_REVISIONS[VIDEO_REPOSITORY] / video_export.WEIGHTS_FILE
    path.parent.mkdir(parents=True)
    content = safetensors.torch.save(transformers_model.state_dict())
    blob_path = repository_directory / hashlib.sha256(content).hexdigest()
    blob_path.write_bytes(content)
    path.symlink_to(blob_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_CACHE", str(hub_directory))
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        yield path


@pytest.fixture(scope="module")
def exported_cache(checkpoint_path, tmp_path_factory):
    """A cache with the int8 and fp16 exports. They are made in this process, which has already imported torch."""
    directory = tmp_path_factory.mktemp("exports")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STATECAST_CACHE_DIR", str(directory))
        patch.setattr(export_config, "run_in_subprocess", lambda name, *values: pkgutil.resolve_name(name)(*values))
        INT8_CONFIG.get_or_build_export()
        FP16_CONFIG.get_or_build_export()
    return directory


@pytest.fixture
def exports(exported_cache, empty_cache, monkeypatch):
    """Fills the test's cache, and lists the configuration of each later export."""
    configs = []

    def copy_export(function_name, config, output_directory):
        configs.append(config)
        source = exported_cache / export_config.CACHE_KIND / config.cache_key
        shutil.copytree(source, output_directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))

    shutil.copytree(exported_cache, empty_cache)
    monkeypatch.setattr(export_config, "run_in_subprocess", copy_export)
    return configs


@pytest.fixture(scope="module")
def run_tower(checkpoint_path):
    tower = video.load_video_tower(checkpoint_path, FRAME_COUNT, IMAGE_SIZE)
    return lambda clips: [output.numpy() for output in tower(torch.from_numpy(clips))]


@pytest.fixture
def video_gpu(fake_gpu, exports, run_tower):
    fake_gpu.run_network = run_tower
    fake_gpu.max_batch_size = 1
    fake_gpu.inputs = {"clips": (create_clip().shape, np.uint8)}
    shapes = {"logits": (TEMPLATE_COUNT,), "embedding": (WIDTH,), "tubelets": (FRAME_COUNT // 2, WIDTH)}
    fake_gpu.outputs = {name: (shape, np.float32) for name, shape in shapes.items()}
    return fake_gpu


def open_toy_encoder(engine_name="openvino", **options):
    return closing(open_video_encoder(FRAME_COUNT, IMAGE_SIZE, engine_name, **options))


def assert_features_correct(features, expected_outputs):
    for actual, (expected,) in zip(astuple(features), expected_outputs, strict=True):
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def get_worker_process(encoder):
    return psutil.Process(encoder.engine._executor._process.pid)


def get_nice_values(process):
    return {psutil.Process(thread.id).nice() for thread in process.threads()}


def test_tower_matches_transformers(transformers_model, checkpoint_path):
    tower = video.load_video_tower(checkpoint_path, FRAME_COUNT, IMAGE_SIZE, position_span=IMAGE_SIZE // 16)
    clips = torch.from_numpy(create_clip()[None])
    pixels = (clips / 255 - torch.tensor(video.PIXEL_MEAN)) / torch.tensor(video.PIXEL_DEVIATION)
    pixels = pixels.permute(0, 1, 4, 2, 3)
    tokens = transformers_model.vjepa2(pixels, skip_predictor=True).last_hidden_state
    expected_outputs = (
        transformers_model(pixels).logits,
        transformers_model.pooler(tokens),
        tokens.unflatten(1, (FRAME_COUNT // 2, -1)).mean(2),
    )
    torch.testing.assert_close(tower(clips), expected_outputs, atol=1e-4, rtol=1e-4)


def test_positions_are_scaled_in_space_but_not_in_time():
    coarse = video.compute_rotation(tubelet_count=2, grid_size=5).unflatten(1, (2, 5, 5))
    unscaled = video.compute_rotation(tubelet_count=2, grid_size=15, position_span=15).unflatten(1, (2, 15, 15))
    torch.testing.assert_close(coarse, unscaled[:, :, ::3, ::3])


@pytest.mark.parametrize(
    ("engine_name", "has_vnni", "expected_description"),
    [
        ("openvino", False, "openvino int8 weights on"),
        ("openvino", True, "openvino int8 on"),
        ("torch", False, "torch"),
    ],
)
def test_concurrent_clips_match_torch(exports, run_tower, monkeypatch, engine_name, has_vnni, expected_description):
    """On a processor without VNNI, OpenVINO accepts the int8 settings but computes in fp32."""
    monkeypatch.setattr(openvino_cpu, "has_fast_int8", lambda: has_vnni)
    clips = [(create_clip(seed) >> seed)[::-1] for seed in range(4)]  # Distinct brightness, and not contiguous.
    with open_toy_encoder(engine_name) as encoder, ThreadPoolExecutor(4) as executor:
        assert encoder.engine.description.startswith(expected_description)
        for clip, features in zip(clips, executor.map(encoder.encode_clip, clips), strict=True):
            assert_features_correct(features, run_tower(clip[None].copy()))


def test_int8_weights_reach_the_kernels_that_can_quantize_activations(exports):
    """OpenVINO quantizes activations only in a FullyConnected node whose weights are still int8."""
    model = openvino_cpu.compile_model(INT8_CONFIG.export_directory / ONNX_FILE, thread_count=1)
    weight_types = [
        node.input(1).get_element_type().get_type_name()
        for node in model.get_runtime_model().get_ops()
        if node.get_rt_info()["layerType"].astype(str) == "FullyConnected"
    ]
    assert weight_types.count("f32") <= len(video_export.FP32_LAYER_NAMES)
    assert weight_types.count("i8") == 16


def test_inaccurate_int8_arithmetic_falls_back_to_fp32_arithmetic(exports, monkeypatch, caplog):
    run_batch = BackgroundEngine.run_batch

    def negate_int8_outputs(engine, inputs, **options):
        sign = 1 if "weights" in engine.description else -1
        return [sign * output for output in run_batch(engine, inputs, **options)]

    monkeypatch.setattr(openvino_cpu, "has_fast_int8", lambda: True)
    monkeypatch.setattr(BackgroundEngine, "run_batch", negate_int8_outputs)
    earlier_children = set(psutil.Process().children())
    with open_toy_encoder() as encoder:
        assert encoder.engine.description.startswith("openvino int8 weights")
        assert set(psutil.Process().children()) - earlier_children == {get_worker_process(encoder)}
    assert "disagrees with the video model's torch reference" in caplog.text


@linux_only
def test_worker_has_the_lowest_priority_holds_no_weights_and_is_replaced_if_it_dies(exports, run_tower, monkeypatch):
    monkeypatch.setattr(openvino_cpu, "has_fast_int8", lambda: False)
    with open_toy_encoder() as encoder:
        worker = get_worker_process(encoder)
        encoder.encode_clip(create_clip(), low_priority=False)
        assert get_nice_values(worker) == {psutil.Process().nice()}
        encoder.encode_clip(create_clip())
        assert get_nice_values(worker) == {19}
        assert [region.rss for region in worker.memory_maps() if region.path.endswith(".onnx.data")] == [0]
        worker.kill()
        encoder.engine._executor._process.wait(30)
        assert_features_correct(encoder.encode_clip(create_clip()), run_tower(create_clip()[None]))
        worker = get_worker_process(encoder)
        assert get_nice_values(worker) == {19}
    assert not worker.is_running()
    with pytest.raises(EngineError, match="closed"):
        encoder.encode_clip(create_clip())


def test_validation_runs_once_for_each_processor_and_openvino_version(exports, run_tower, monkeypatch):
    validate_video_engine = Mock(wraps=video_selection.validate_video_engine)
    monkeypatch.setattr(video_selection, "validate_video_engine", validate_video_engine)
    for _ in range(2):
        with open_toy_encoder() as encoder:
            assert get_worker_process(encoder).is_running()
            assert_features_correct(encoder.encode_clip(create_clip()), run_tower(create_clip()[None]))
    assert validate_video_engine.call_count == 1
    monkeypatch.setattr(openvino_cpu, "OPENVINO_VERSION", "another version")
    with open_toy_encoder():
        assert validate_video_engine.call_count == 2
    monkeypatch.setattr(openvino_background, "get_processor_name", lambda: "another processor")
    with open_toy_encoder():
        assert validate_video_engine.call_count == 3


def test_corrupt_weights_are_exported_again_even_after_a_validated_start(exports, monkeypatch):
    with open_toy_encoder():
        assert exports == []
    monkeypatch.setattr(checksums, "_is_large_and_unmodified", lambda *_: True)
    weights_path = INT8_CONFIG.export_directory / f"{ONNX_FILE}.data"
    weights_path.write_bytes(weights_path.read_bytes()[::-1])
    with open_toy_encoder():
        assert exports == [INT8_CONFIG]


def test_warm_start_imports_no_torch(exports):
    script = f"""
import sys
from statecast_engines.video_encoder import open_video_encoder
open_video_encoder({FRAME_COUNT}, {IMAGE_SIZE}, "openvino").close()
print(sorted({{"torch", "onnx", "huggingface_hub"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "[]\n"


def test_exact_selects_fp32_even_with_a_gpu(video_gpu, exports):
    with pytest.raises(FileNotFoundError):  # The fixture has no such export.
        open_toy_encoder("auto", exact=True)
    assert exports == [VideoExportConfig(FRAME_COUNT, IMAGE_SIZE, "fp32")]


def test_tensorrt_runs_one_clip_from_one_cuda_graph(video_gpu, run_tower):
    assert len(prepare_video_engine(FRAME_COUNT, IMAGE_SIZE, "auto").cache_entries) == 2
    with open_toy_encoder("auto") as encoder:
        assert encoder.engine.description == "tensorrt 11.4.0 fp16 on Fake GPU"
        assert video_gpu.live_object_counts["graph"] == 1
        assert_features_correct(encoder.encode_clip(create_clip()), run_tower(create_clip()[None]))
    assert video_gpu.operation_counts["build"] == 1


def test_overflow_on_the_gpu_fails_tensorrt_and_makes_auto_fall_back(video_gpu, run_tower):
    video_gpu.run_network = lambda clips: [output * np.inf for output in run_tower(clips)]
    with pytest.raises(EngineError, match="not finite"):
        open_toy_encoder("tensorrt")
    with open_toy_encoder("auto") as encoder:
        assert encoder.engine.description.startswith("openvino int8")
        assert encoder.reason.startswith("TensorRT failed")


def test_fp16_graph_matches_torch(exports, run_tower):
    """OpenVINO computes it in fp32, so this verifies the graph and its rounded weights, but not fp16 arithmetic."""
    clips = create_clip()[None]
    engine = openvino_cpu.SingleThreadEngine(FP16_CONFIG.export_directory / ONNX_FILE)
    for actual, expected in zip(engine.run_batch([clips]), run_tower(clips), strict=True):
        np.testing.assert_allclose(l2_normalize(actual), l2_normalize(expected), atol=0.005)


def test_fp16_graph_builds_with_tensorrt_rtx(exports, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    build.build_engine(FP16_CONFIG.export_directory / ONNX_FILE, create_portable_target("8.9"), tmp_path)
    metadata = json.loads((tmp_path / build.METADATA_FILE).read_text())
    assert (metadata["inputs"], len(metadata["outputs"]), metadata["max_batch"]) == (["clips"], 3, 1)


@pytest.mark.parametrize(
    ("frame_count", "image_size", "message"), [(7, 160, "frame_count"), (0, 160, "frame_count"), (8, 150, "image_size")]
)
def test_invalid_clip_shape_is_rejected(frame_count, image_size, message):
    with pytest.raises(EngineError, match=f"{message} must be a positive multiple"):
        open_video_encoder(frame_count, image_size)


@pytest.mark.parametrize("clip", [create_clip()[:2], create_clip()[..., 0], create_clip() / 255])
def test_malformed_clip_is_rejected(clip):
    with pytest.raises(EngineError, match=r"must be uint8 of shape \(4, 64, 64, 3\)"):
        VideoEncoder(FRAME_COUNT, IMAGE_SIZE, engine=None).encode_clip(clip)
