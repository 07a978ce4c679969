"""Reads a camera that a LeRobot data set stores as one image file in each row of a Parquet file."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from statecast_engines.pictures import Layouts
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.decoding import decode_image
from statecast_streaming.ingest.sample_images import SampleScaler
from statecast_streaming.ingest.sampling import Sample, Sampler
from statecast_streaming.ingest.skipped_frames import SkippedFrames
from statecast_streaming.offline.labelling.episodes import EpisodeVideo
from statecast_streaming.offline.labelling.sources.lerobot_rows import open_parquet

BATCH_IMAGE_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class EpisodeImages(EpisodeVideo):
    """An episode's `frame_count` rows in the Parquet file `path`, whose column `camera` holds the images."""

    episode_index: int
    frame_count: int
    fps: float


def read_image_samples(images: EpisodeImages, layouts: Layouts, rate: float) -> Iterator[Sample]:
    """Yield `rate` samples a second and the last frame. Then raise `IncompleteReadError` if a frame was unreadable."""
    sampler = Sampler(rate, origin=0)
    scaler = SampleScaler(layouts, includes_jpeg=True)
    skipped_frames = SkippedFrames(str(images.path))
    with open_parquet(images.path) as file:
        for frame_index, content in enumerate(_read_image_files(file, images)):
            offset = frame_index / images.fps
            if not sampler.is_due(offset) and frame_index < images.frame_count - 1:
                continue
            try:
                frame = decode_image(content)
            except InvalidInput as error:
                skipped_frames.add_frame(offset, str(error))
            else:
                skipped_frames.end_range()
                yield sampler.create_sample(offset, scaler.convert_frame(frame))._replace(offset=round(offset, 6))
    skipped_frames.raise_if_any()


def _read_image_files(file: pq.ParquetFile, images: EpisodeImages) -> Iterator[bytes]:
    """Yield the content of each of the episode's images. It is empty for a row that has none."""
    for column in ("episode_index", images.camera):
        if column not in file.schema_arrow.names:
            raise InvalidInput(f"{images.path} has no column {column}")
    row_counts = [
        np.count_nonzero(file.read_row_group(index, ["episode_index"])[0].to_numpy() == images.episode_index)
        for index in range(file.num_row_groups)
    ]
    if sum(row_counts) != images.frame_count:
        raise InvalidInput(f"{images.path} has {sum(row_counts)} rows of the episode; expected {images.frame_count}")
    row_groups = np.flatnonzero(row_counts).tolist()
    for batch in file.iter_batches(BATCH_IMAGE_COUNT, row_groups, ["episode_index", images.camera], use_threads=False):
        cells = batch[images.camera].filter(batch["episode_index"].to_numpy() == images.episode_index)
        yield from (content or b"" for content in pc.struct_field(cells, "bytes").to_pylist())
