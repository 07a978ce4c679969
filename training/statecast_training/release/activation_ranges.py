"""Measures the activation ranges with which the default encoder is quantized to int8."""

from itertools import cycle, islice
from pathlib import Path

from safetensors.torch import save_file

from statecast_engines.engine import Array
from statecast_engines.loading.export_config import EncoderExportConfig
from statecast_engines.loading.validation import generate_test_images
from statecast_engines.networks.image import load_image_tower
from statecast_engines.networks.precision import measure_activation_ranges
from statecast_engines.pictures import Layouts
from statecast_streaming.ingest.files import decode_frames, open_video
from statecast_training.release.state_clips import assemble_training_clips

RENDERED_CLIP_STRIDE = 3
PHOTOGRAPH_STRIDE = 16


def calibrate_encoder(data_directory: Path) -> None:
    """Overwrite the shipped ranges. They change the encoder's features, so every model must then be refitted."""
    config = EncoderExportConfig(precision="int8")
    tower = load_image_tower(config.encoder_name, use_native_resolution=False)
    images = _read_calibration_images(data_directory, tower.layouts)
    ranges = measure_activation_ranges(tower, (tower.layouts.pack([image]) for image in images))
    save_file(ranges, config.calibration_path)


def _read_calibration_images(data_directory: Path, layouts: Layouts) -> list[Array]:
    """Return the test images and the first frame of a sample of files, which are scaled to each grid in turn."""
    video_paths = sorted((data_directory / "unlabelled").glob("*.mp4"))
    rendered_paths = sorted(assemble_training_clips(data_directory.resolve()).glob("[0-9]*.mp4"))
    photograph_paths = sorted((data_directory / "chop_and_learn").glob("*/*.jpg"))
    paths = [*video_paths, *rendered_paths[::RENDERED_CLIP_STRIDE], *photograph_paths[::PHOTOGRAPH_STRIDE]]
    images = generate_test_images(layouts)
    for path, grid in zip(paths, cycle(layouts.grids)):
        width, height = layouts.select_image_size(grid.columns / grid.rows)
        with open_video(path) as container:
            for _, frame in islice(decode_frames(container, path), 1):
                images.append(frame.to_ndarray(width=width, height=height, format="rgb24"))
    return images
