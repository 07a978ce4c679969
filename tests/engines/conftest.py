import json
import sys
from importlib.resources import files
from itertools import islice
from types import SimpleNamespace

import av
import pytest

from engines.fake_gpu import FakeGpu, create_fake_tensorrt
from statecast_engines.backends.tensorrt import build, driver
from statecast_engines.engine import EngineError
from statecast_engines.loading.export_config import DEFAULT_ENCODER


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STATECAST_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def no_gpu(monkeypatch):
    def raise_missing_driver():
        raise EngineError("no NVIDIA driver is installed")

    monkeypatch.setattr(driver, "_load_driver", raise_missing_driver)


@pytest.fixture
def fake_driver(monkeypatch):
    """Replaces only the CUDA driver, so that a GPU is detected. TensorRT and pycuda stay as they are installed."""
    gpu = FakeGpu()
    monkeypatch.setattr(driver, "_load_driver", lambda: gpu.driver)
    return gpu.driver


@pytest.fixture
def fake_gpu(fake_driver, monkeypatch, empty_cache):
    """A fake GPU, TensorRT, TensorRT-RTX and pycuda. The test fails if it violates CUDA's rules or leaks an object."""
    gpu = fake_driver.gpu

    def write_fake_engine(function_name, graph_path, target, output_directory):
        gpu.operation_counts["build"] += 1
        metadata = {"library": target.library, "inputs": list(gpu.inputs), "outputs": list(gpu.outputs)}
        metadata["max_batch"] = gpu.max_batch_size
        (output_directory / build.METADATA_FILE).write_text(json.dumps(metadata))
        (output_directory / build.ENGINE_FILE).write_bytes(b"engine")

    monkeypatch.setattr(build, "run_in_subprocess", write_fake_engine)
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "pycuda.driver", gpu.pycuda)
    monkeypatch.setitem(sys.modules, "tensorrt", create_fake_tensorrt(gpu, "11.4.0"))
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", create_fake_tensorrt(gpu, "1.7.1"))
    yield gpu
    assert gpu.violations == []
    assert +gpu.live_object_counts == {}


@pytest.fixture(scope="session")
def torch_tower():
    from statecast_engines.networks.image import load_image_tower

    return load_image_tower(DEFAULT_ENCODER, use_native_resolution=False)


@pytest.fixture(scope="session")
def sample_frames(torch_tower):
    """Three `images` from the demo clip, one for each grid, and fp32 torch's `expected_outputs` for them."""
    import torch

    layouts = torch_tower.layouts
    with av.open(str(files("statecast") / "sample.mp4")) as clip:
        frames = islice(clip.decode(video=0), 0, None, 20)
        sizes = [layouts.select_image_size(columns / rows) for columns, rows in layouts.grids]
        images = [next(frames).reformat(width, height, "rgb24").to_ndarray() for width, height in sizes]
    with torch.inference_mode():
        outputs = torch_tower(*map(torch.from_numpy, layouts.pack(images)))
    return SimpleNamespace(images=images, expected_outputs=[output.numpy() for output in outputs])
