"""Downloads the video model, and exports it to ONNX."""

from pathlib import Path

import numpy as np
import torch

from statecast_engines.caching.hub import download_file, repair_cached_files
from statecast_engines.caching.revisions import VIDEO_REPOSITORY
from statecast_engines.loading.export_config import ONNX_FILE, VIDEO_REFERENCE_FILE, VideoExportConfig
from statecast_engines.loading.validation import generate_test_clips
from statecast_engines.networks.export import export_network
from statecast_engines.networks.precision import convert_to_fp16
from statecast_engines.networks.video import VideoTower, load_video_tower
from statecast_engines.networks.weight_quantization import convert_weights_to_int8

WEIGHTS_FILE = "model.safetensors"
# These hold under 1% of the weights. The input of `pool.query` is a constant, with which OpenVINO fails to compile a
# product of int8 weights.
FP32_LAYER_NAMES = ("embed", "pool.query", "classifier")


def load_pretrained_tower(config: VideoExportConfig) -> VideoTower:
    """Return the fp32 tower for the clip shape of `config`, after downloading its weights if they are not cached."""
    return load_video_tower(download_file(VIDEO_REPOSITORY, WEIGHTS_FILE), config.frame_count, config.image_size)


def export_video_model(config: VideoExportConfig, output_directory: Path) -> None:
    """Repair the downloaded weights, then write the graph and fp32 torch's outputs for the test clip."""
    repair_cached_files(VIDEO_REPOSITORY)
    tower = load_pretrained_tower(config)
    test_clips = torch.from_numpy(generate_test_clips(config.frame_count, config.image_size))
    np.savez(output_directory / VIDEO_REFERENCE_FILE, *(output.numpy() for output in tower(test_clips)))
    if config.precision == "int8":
        convert_weights_to_int8(tower, FP32_LAYER_NAMES)
    if config.precision == "fp16":
        convert_to_fp16(tower)
    export_network(tower, [test_clips], output_directory / ONNX_FILE)
