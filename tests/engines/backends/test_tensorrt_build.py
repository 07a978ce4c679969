"""Real builds with TensorRT-RTX, which needs no GPU. No test here loads an engine."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from engines import toy_encoder
from statecast.commands.engine import app
from statecast_engines.backends.tensorrt import build
from statecast_engines.backends.tensorrt.library import (
    RTX_LIBRARY,
    BuildTarget,
    create_portable_target,
    detect_local_target,
)
from statecast_engines.engine import EngineError
from statecast_engines.loading import export_config
from statecast_engines.loading.export_config import ONNX_FILE, EncoderExportConfig, TextExportConfig


@pytest.fixture
def trt(monkeypatch):
    """The real TensorRT-RTX, on a machine without standard TensorRT."""
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    return pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def target(trt):
    return create_portable_target("8.9")


@pytest.mark.slow
def test_real_encoder_builds_and_the_output_directory_is_a_cache(trt, tmp_path, monkeypatch, fake_driver):
    config = EncoderExportConfig(precision="fp16")
    export_directory = config.get_or_build_export()
    cache_directory = tmp_path / "cache"
    output_directory = tmp_path / "output"
    (cache_directory / "encoders").mkdir(parents=True)
    for directory in (export_directory, TextExportConfig().get_or_build_export()):
        (cache_directory / "encoders" / directory.name).symlink_to(directory)
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(cache_directory))
    arguments = ["build", "--engine", "tensorrt", "--compute-capability", "8.9", "--output", str(output_directory)]
    stdout = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    (engine_path,) = output_directory.rglob("*.engine")
    assert str(engine_path) in stdout
    assert "not yet" in stdout
    export_bytes = sum(path.stat().st_size for path in export_directory.iterdir())
    assert 0.9 < engine_path.stat().st_size / export_bytes < 1.3  # Weights in fp32 would double it.
    metadata = json.loads(engine_path.with_name(build.METADATA_FILE).read_text())
    assert metadata["inputs"] == ["patches", "layout"]
    assert len(metadata["outputs"]) == 3

    # A machine with such a GPU and only TensorRT-RTX finds both entries, and has nothing to export or build.
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(output_directory))
    for module in (build, export_config):
        monkeypatch.delattr(module, "run_in_subprocess")
    graph_path = config.get_or_build_export() / ONNX_FILE
    assert build.get_or_build_engine(graph_path, detect_local_target()) == engine_path.parent
    assert TextExportConfig().get_or_build_export().is_relative_to(output_directory)


@pytest.mark.parametrize(
    ("graph_options", "message"),
    [
        ({"matmul_dtype": np.float32}, "MATRIX_MULTIPLY layer .* is FLOAT, and must be HALF"),
        ({"norm_dtype": np.float16}, "NORMALIZATION layer .* is HALF, and must be FLOAT"),
        ({"batch_size": 2}, "patches has a fixed batch size of 2"),
    ],
)
def test_graph_with_wrong_dtypes_or_a_fixed_batch_size_is_rejected(target, tmp_path, graph_options, message):
    graph_path = toy_encoder.write_graph(tmp_path / ONNX_FILE, **graph_options)
    with pytest.raises(EngineError, match=message):
        build.build_engine(graph_path, target, tmp_path)


def test_corrupt_graph_raises_and_leaves_no_entry(target, tmp_path, empty_cache):
    graph_path = tmp_path / ONNX_FILE
    graph_path.write_bytes(b"not a graph")
    with pytest.raises(EngineError, match="could not read"):
        build.get_or_build_engine(graph_path, target)
    assert not (empty_cache / "tensorrt" / build.compute_engine_key(graph_path, target)).exists()


@pytest.mark.parametrize("capability", ["9.0", "89", "", "ada"])
def test_error_for_an_unknown_compute_capability_lists_the_known_ones(trt, capability):
    with pytest.raises(EngineError, match=r"knows compute capabilities .*8\.9, 12\.0"):
        create_portable_target(capability)


@pytest.mark.parametrize(
    ("version", "expected_capability", "expected_gpu", "expected_member"),
    [((8, 9), "8.9", None, "SM89"), ((9, 0), "9.0", "Fake GPU", "CURRENT")],
)
def test_only_an_unlisted_compute_capability_is_built_for_the_local_gpu(
    trt, fake_driver, monkeypatch, tmp_path, version, expected_capability, expected_gpu, expected_member
):
    """The real library parses the graph and accepts the configuration. Compiling is faked: CURRENT needs a GPU."""
    fake_driver.compute_capability = version
    target = detect_local_target()
    assert target == BuildTarget(RTX_LIBRARY, trt.__version__, expected_capability, expected_gpu)

    def serialize_capabilities(builder, network, config):
        members = [config.get_compute_capability(index) for index in range(config.num_compute_capabilities)]
        return " ".join(member.name for member in members).encode()

    monkeypatch.setattr(trt.Builder, "build_serialized_network", serialize_capabilities)
    build.build_engine(toy_encoder.write_graph(tmp_path / ONNX_FILE), target, tmp_path)
    assert (tmp_path / build.ENGINE_FILE).read_text() == expected_member
    metadata = json.loads((tmp_path / build.METADATA_FILE).read_text())
    assert (metadata["capability"], metadata["gpu"]) == (expected_capability, expected_gpu)


def test_cache_key_depends_on_the_target_the_graph_and_the_weights(tmp_path):
    graph_path = tmp_path / ONNX_FILE
    graph_path.write_text("graph")
    weights_path = tmp_path / f"{ONNX_FILE}.data"
    weights_path.write_text("weights")
    target = BuildTarget("tensorrt", "10.8.0", "8.9", "L4")
    overrides = [{}, {"library": RTX_LIBRARY}, {"version": "10.8.1"}, {"capability": "8.6"}, {"gpu": "L40"}]
    keys = [build.compute_engine_key(graph_path, replace(target, **fields)) for fields in overrides]
    for path in (graph_path, weights_path):
        path.write_text("changed")
        keys.append(build.compute_engine_key(graph_path, target))
    assert len(set(keys)) == len(keys)
