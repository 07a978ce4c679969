"""An encoder small enough to export and build in milliseconds, implemented in NumPy and in ONNX."""

import json
from dataclasses import asdict

import numpy as np
import onnx

from statecast_engines.caching.artifact_cache import get_or_build_entry
from statecast_engines.engine import l2_normalize
from statecast_engines.loading.export_config import LAYOUTS_FILE, ONNX_FILE, REFERENCE_FILE, EncoderExportConfig
from statecast_engines.loading.validation import generate_test_images
from statecast_engines.pictures import Grid, Layouts

NAME = "toy/test"
LAYOUTS = Layouts(4, (Grid(4, 2), Grid(2, 4)))
WEIGHT = np.random.default_rng(0).normal(size=(48, 8)).astype(np.float32)
# Each tensor's shape without the batch axis, and its dtype.
INPUTS = {"patches": ((8, 48), np.uint8), "layout": ((), np.int32)}
OUTPUTS = {"embedding": ((64,), np.float32), "meaning": ((8, 8), np.float32), "appearance": ((8, 8), np.float32)}


def run_network(patches, layout):
    appearance = (patches.astype(np.float32) - 100 + layout[:, None, None]) @ WEIGHT
    meaning = (appearance - appearance.mean(-1, keepdims=True)) / appearance.std(-1, keepdims=True)
    return [l2_normalize(meaning.reshape(-1, 64)), meaning.astype(np.float32), appearance.astype(np.float32)]


def create_batch(row_count, seed=0):
    random = np.random.default_rng(seed)
    patches = random.integers(256, size=(row_count, 8, 48), dtype=np.uint8)
    layout = random.integers(2, size=row_count, dtype=np.int32)
    return [patches, layout]


def write_graph(path, matmul_dtype=np.float16, norm_dtype=np.float32, batch_size="N"):
    """Write `run_network` as an ONNX graph, and return `path`."""
    matmul_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(matmul_dtype))
    norm_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(norm_dtype))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        toy (uint8[{batch_size},8,48] patches, int32[{batch_size}] layout)
            => (float[{batch_size},64] embedding, float[{batch_size},8,8] meaning, float[{batch_size},8,8] appearance)
            <float centre = {{100}}, float length = {{8}}, int64[2] axes = {{1, 2}}> {{
            pixels = Cast<to=1>(patches)
            offset = Cast<to=1>(layout)
            offsets = Unsqueeze(offset, axes)
            centred = Sub(pixels, centre)
            shifted = Add(centred, offsets)
            matmul_input = Cast<to={matmul_type}>(shifted)
            projected = MatMul(matmul_input, weight)
            appearance = Cast<to=1>(projected)
            norm_input = Cast<to={norm_type}>(projected)
            normalized = LayerNormalization(norm_input, gain)
            meaning = Cast<to=1>(normalized)
            flattened = Flatten(meaning)
            embedding = Div(flattened, length)
        }}""")
    weights = {"weight": WEIGHT.astype(matmul_dtype), "gain": np.ones(8, norm_dtype)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, path)
    return path


def compute_reference_embeddings():
    return run_network(*LAYOUTS.pack(generate_test_images(LAYOUTS)))[0]


def write_export(config, output_directory):
    write_graph(output_directory / ONNX_FILE, np.float16 if config.precision == "fp16" else np.float32)
    (output_directory / LAYOUTS_FILE).write_text(json.dumps(asdict(LAYOUTS)))
    np.save(output_directory / REFERENCE_FILE, compute_reference_embeddings())


def create_cached_export(precision, use_native_resolution=False):
    """Create the cache entry that exporting an encoder called `NAME` would, and return its directory."""
    config = EncoderExportConfig(NAME, precision, use_native_resolution)
    return get_or_build_entry("encoders", config.cache_key, lambda directory: write_export(config, directory))
