"""Which engine is selected, and the reason that is reported. The GPU is a fake."""

import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from engines import toy_encoder
from engines.fake_gpu import CUDA_ERROR_NO_DEVICE
from statecast.commands.engine import app
from statecast_engines.backends import openvino_cpu
from statecast_engines.engine import EngineError
from statecast_engines.loading.engine_selection import open_encoder, select_engine
from statecast_engines.loading.export_config import DEFAULT_ENCODER, REFERENCE_FILE
from statecast_engines.text.models import TorchTextModel


@pytest.fixture
def exports(empty_cache, monkeypatch):
    monkeypatch.setattr(TorchTextModel, "embed_phrases", lambda self, phrases: None)  # The toy has no text tower.
    return {
        "fp16": toy_encoder.create_cached_export("fp16"),
        "fp32": toy_encoder.create_cached_export("fp32"),
        "exact": toy_encoder.create_cached_export("fp32", use_native_resolution=True),
    }


def describe_opened_engine(engine_name="auto", **options):
    """Open the toy encoder, and return its engine's description and the reason for the selection."""
    encoder = open_encoder(toy_encoder.NAME, engine_name, **options)
    with closing(encoder.engine):
        return encoder.engine.description, encoder.reason


def run_engine_command(*arguments, **environment):
    """Return the standard output of `statecast engine`."""
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False).stdout


def test_auto_selects_tensorrt_and_builds_once(fake_gpu, exports):
    for _ in range(2):
        description, reason = describe_opened_engine()
        assert description == "tensorrt 11.4.0 fp16 on Fake GPU"
        assert reason == "found an NVIDIA GPU, tensorrt and pycuda"
    assert fake_gpu.operation_counts["build"] == 1


def test_rtx_is_selected_if_tensorrt_is_missing(fake_gpu, exports, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    description, _ = describe_opened_engine()
    assert description == "tensorrt_rtx 1.7.1 fp16 on Fake GPU"


@pytest.mark.parametrize(
    ("missing_modules", "init_status", "version", "message"),
    [
        ([], CUDA_ERROR_NO_DEVICE, "11.4.0", "CUDA_ERROR_NO_DEVICE .check nvidia-smi"),
        (["tensorrt", "tensorrt_rtx"], 0, "11.4.0", "Fake GPU is here, but tensorrt is not installed .pip install"),
        (["tensorrt_rtx"], 0, "10.3.0", "tensorrt 10.3.0 is too old .pip install"),
        (["pycuda.driver"], 0, "11.4.0", "pycuda is not installed .*nvcc"),
    ],
)
def test_missing_requirement_fails_tensorrt_and_is_reported_by_auto(
    fake_gpu, exports, monkeypatch, missing_modules, init_status, version, message
):
    fake_gpu.driver.init_status = init_status
    sys.modules["tensorrt"].__version__ = version
    for module_name in missing_modules:
        monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(EngineError, match=message) as error:
        describe_opened_engine("tensorrt")
    description, reason = describe_opened_engine()
    assert description.startswith("openvino fp32")
    assert str(error.value) in reason


def test_engine_that_permutes_rows_is_rejected_and_auto_reports_its_fallback(fake_gpu, exports, caplog):
    def reverse_large_batches(patches, layout):
        return toy_encoder.run_network(patches[::-1] if len(patches) > 16 else patches, layout)

    fake_gpu.run_network = reverse_large_batches
    with pytest.raises(EngineError, match="disagrees with the torch reference at batch size 17"):
        describe_opened_engine("tensorrt")
    description, reason = describe_opened_engine()
    assert description.startswith("openvino")
    assert "disagrees" in reason
    assert "disagrees" in caplog.text


def test_exact_never_selects_tensorrt(fake_gpu, exports):
    description, _ = describe_opened_engine(exact=True)
    assert description.startswith("openvino fp32")
    with pytest.raises(EngineError, match="exact means fp32"):
        describe_opened_engine("tensorrt", exact=True)


def test_openvino_is_validated_too(empty_cache, monkeypatch):
    negated_embeddings = -toy_encoder.compute_reference_embeddings()
    monkeypatch.setattr(toy_encoder, "compute_reference_embeddings", lambda: negated_embeddings)
    toy_encoder.create_cached_export("fp32")
    with pytest.raises(EngineError, match=r"openvino .* disagrees"):
        describe_opened_engine("openvino")


@pytest.mark.parametrize(
    ("has_vnni", "expected_precision", "expected_reason"),
    [(True, "int8", "asked for"), (False, "fp32", "asked for; fp32 because this processor lacks VNNI")],
)
def test_int8_requires_vnni(monkeypatch, has_vnni, expected_precision, expected_reason):
    monkeypatch.setattr(openvino_cpu, "has_fast_int8", lambda: has_vnni)
    selection = select_engine(DEFAULT_ENCODER, "openvino")
    assert selection.export_config.precision == expected_precision
    assert selection.reason == expected_reason


def test_unknown_engine_is_rejected():
    with pytest.raises(EngineError, match="give one of auto, tensorrt"):
        open_encoder(toy_encoder.NAME, "cuda")


def test_warm_start_without_a_gpu_imports_no_large_library(exports, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = f"""
import sys
import statecast.commands.engine
assert not {{"numpy", "statecast_engines"}} & set(sys.modules)
from statecast_engines.loading.engine_selection import open_encoder
print(open_encoder({toy_encoder.NAME!r}).reason)
print(sorted({{"torch", "open_clip", "onnx", "tensorrt", "tensorrt_rtx", "pycuda"}} & set(sys.modules)))
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)
    reason, imported_libraries = stdout.splitlines()
    assert reason.startswith("TensorRT cannot run: no ")
    assert imported_libraries == "[]"


def test_info_reads_the_environment_and_builds_nothing(fake_gpu, empty_cache):
    info = json.loads(run_engine_command("info", "--json", STATECAST_ENCODER=toy_encoder.NAME))
    assert (info["encoder"], info["engine"], info["precision"]) == (toy_encoder.NAME, "tensorrt", "fp16")
    assert info["gpu"] == "Fake GPU, compute capability 8.9"
    assert json.loads(run_engine_command("info", "--json", STATECAST_ENGINE="openvino"))["engine"] == "openvino"
    assert not empty_cache.exists()


def test_info_without_a_gpu_prints_none(no_gpu, empty_cache):
    rows = [line.split() for line in run_engine_command("info").splitlines()]
    assert ["engine", "openvino"] in rows
    assert ["gpu", "none"] in rows


@pytest.mark.slow
def test_build_prepares_what_serve_would_use_and_may_overwrite_its_output(no_gpu, exports, monkeypatch, tmp_path):
    for output_directory in (tmp_path / "output", tmp_path / "output", tmp_path / "cache"):
        stdout = run_engine_command("build", "--encoder", toy_encoder.NAME, "--output", output_directory)
        copied_path = output_directory / "encoders" / exports["fp32"].name / REFERENCE_FILE
        assert "openvino fp32" in stdout
        assert str(copied_path) in stdout
        np.testing.assert_array_equal(np.load(copied_path), toy_encoder.compute_reference_embeddings())
    (tmp_path / "file").touch()
    with pytest.raises(EngineError, match="cannot write to"):
        run_engine_command("build", "--encoder", toy_encoder.NAME, "--output", tmp_path / "file" / "output")


@pytest.mark.slow
def test_build_needs_no_pycuda(fake_gpu, exports, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    stdout = run_engine_command("build", "--engine", "tensorrt", "--encoder", toy_encoder.NAME)
    assert "model.engine" in stdout
    assert "pycuda is not installed" in stdout


def test_compute_capability_is_only_for_tensorrt():
    with pytest.raises(EngineError, match="not for openvino"):
        run_engine_command("build", "--engine", "openvino", "--compute-capability", "8.9")
