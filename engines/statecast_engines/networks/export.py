"""Exports torch networks to ONNX."""

import json
import logging
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from statecast_engines.loading.export_config import LAYOUTS_FILE, ONNX_FILE, REFERENCE_FILE, EncoderExportConfig
from statecast_engines.loading.validation import generate_test_images
from statecast_engines.networks.image import load_image_tower
from statecast_engines.networks.precision import convert_to_fp16, convert_to_int8

OPSET_VERSION = 20
BATCH_AXIS = {0: "batch"}


def export_network(
    network: torch.nn.Module,
    example_inputs: Sequence[torch.Tensor],
    output_path: Path,
    dynamic_axes: tuple[dict[int, str], ...] | None = None,
) -> None:
    """Write `network` in evaluation mode. `dynamic_axes` names, for each input, the axes whose size may vary."""
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(example_inputs),
            output_path,
            dynamic_shapes=dynamic_axes,
            opset_version=OPSET_VERSION,
            verbose=False,
        )


def export_encoder(config: EncoderExportConfig, output_directory: Path) -> None:
    """Write the image tower's graph, its layouts, and fp32 torch's embeddings of the test images."""
    tower = load_image_tower(config.encoder_name, use_native_resolution=config.use_native_resolution)
    (output_directory / LAYOUTS_FILE).write_text(json.dumps(asdict(tower.layouts)))
    example_inputs = [torch.from_numpy(array) for array in tower.layouts.pack(generate_test_images(tower.layouts))]
    reference_embeddings = tower(*example_inputs)[0].numpy()
    np.save(output_directory / REFERENCE_FILE, reference_embeddings)
    if config.precision == "int8":
        convert_to_int8(tower, load_file(config.calibration_path))
    if config.precision == "fp16":
        convert_to_fp16(tower)
        export_network(tower, example_inputs, output_directory / ONNX_FILE, (BATCH_AXIS, BATCH_AXIS))
    else:
        tower.merges_tokens = not config.use_native_resolution
        export_network(tower, [tensor[:1] for tensor in example_inputs], output_directory / ONNX_FILE)
